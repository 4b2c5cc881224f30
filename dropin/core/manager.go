//go:build dropin

package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

var (
	opening     sync.Mutex                 // held to set openManager
	openManager atomic.Pointer[cm.Manager] // nil until something needs it
	openTimeout sharedTimeout              // guarded by opening

	// allEvents takes the events of every id. The C half sorts them into the program's channels.
	allEvents = rdmacm.CreateEventChannel()
)

// manager returns the process's manager, which it opens if need be.
func manager() (*cm.Manager, error) {
	arrived := time.Now()
	opening.Lock()
	defer opening.Unlock()
	if m := openManager.Load(); m != nil {
		return m, nil
	}
	m, err := unlessTimedOut(&openTimeout, arrived, chooseManager)
	if err == nil {
		openManager.Store(m)
		go forwardEvents()
	}
	return m, err
}

// A sharedTimeout is the latest timeout of a call to the daemon that is made under a lock.
type sharedTimeout struct {
	at  time.Time
	err error
}

// unlessTimedOut makes such a call for a thread that began to wait for the lock at arrived. If
// another's call has timed out since, it fails too, so that the threads' waits do not add up.
func unlessTimedOut[T any](last *sharedTimeout, arrived time.Time, call func() (T, error)) (v T, err error) {
	if last.at.After(arrived) {
		return v, last.err
	}
	if v, err = call(); errors.Is(err, cmerr.Timeout) {
		*last = sharedTimeout{time.Now(), err}
	}
	return v, err
}

func chooseManager() (*cm.Manager, error) {
	if settings.embedded {
		return cm.Open(cm.Config{})
	}
	return client.OpenOrEmbed(context.Background(), client.Config{Socket: settings.socket}, cm.Config{})
}
