//go:build dropin

package main

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

var (
	opening     sync.Mutex                 // held to set openManager
	openManager atomic.Pointer[cm.Manager] // nil until something needs it

	// allEvents takes the events of every id. The C half sorts them into the program's channels.
	allEvents = rdmacm.CreateEventChannel()
)

// manager returns the process's manager, which it opens if need be.
func manager() (*cm.Manager, error) {
	opening.Lock()
	defer opening.Unlock()
	if m := openManager.Load(); m != nil {
		return m, nil
	}
	m, err := chooseManager()
	if err == nil {
		openManager.Store(m)
		go forwardEvents()
	}
	return m, err
}

func chooseManager() (*cm.Manager, error) {
	if settings.embedded {
		return cm.Open(cm.Config{})
	}
	return client.OpenOrEmbed(context.Background(), client.Config{Socket: settings.socket}, cm.Config{})
}
