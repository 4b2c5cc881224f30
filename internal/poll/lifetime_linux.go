package poll

import (
	"sync"
	"sync/atomic"
	"time"
)

// idleLinger keeps the poller between connections that follow each other.
const idleLinger = 100 * time.Millisecond

// The poller exists only while there are sockets, so that a program that has closed
// them all has no goroutine or descriptor left.
var (
	current atomic.Pointer[poller]

	lifetime struct {
		mu      sync.Mutex // guards the fields below, and changes of current
		sockets int
		idle    *time.Timer
	}
)

// join returns the poller, which then runs until a call of leave.
func join() (*poller, error) {
	lifetime.mu.Lock()
	defer lifetime.mu.Unlock()
	if current.Load() == nil {
		p, err := startPoller()
		if err != nil {
			return nil, err
		}
		current.Store(p)
		go p.dispatch()
	}
	lifetime.sockets++
	return current.Load(), nil
}

func leave() {
	lifetime.mu.Lock()
	defer lifetime.mu.Unlock()
	if lifetime.sockets--; lifetime.sockets > 0 {
		return
	}
	if lifetime.idle == nil {
		lifetime.idle = time.AfterFunc(idleLinger, stopIfIdle)
	} else {
		lifetime.idle.Reset(idleLinger)
	}
}

func stopIfIdle() {
	lifetime.mu.Lock()
	defer lifetime.mu.Unlock()
	if p := current.Load(); p != nil && lifetime.sockets == 0 {
		current.Store(nil)
		p.wake()
		p.dispatcher.timer.set(1) // a leader may take that wake-up
		p.netpoll.stop()
		p.release()
	}
}

// acquire keeps the poller's descriptors open until release, and reports false if
// it is too late. Being current counts as one user, and so does each dispatcher.
func (p *poller) acquire() bool {
	for p != nil {
		if n := p.users.Load(); n == 0 {
			break
		} else if p.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (p *poller) release() {
	if p.users.Add(-1) == 0 {
		p.close()
	}
}
