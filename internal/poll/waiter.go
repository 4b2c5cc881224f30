package poll

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Waiter is a goroutine that waits for one event, asleep on a channel or in
// the kernel. It is woken under the lock of whatever it waits for, and takes that
// lock again before it is freed.
type Waiter struct {
	state atomic.Int32
	ch    chan struct{}
	bell  interface{ ring() } // ends its sleep in the kernel; set before state is polling
}

// The states of a waiter. The last is final.
const (
	running int32 = iota
	parked
	polling
	woken
)

var waiterPool = sync.Pool{New: func() any { return &Waiter{ch: make(chan struct{}, 1)} }}

// NewWaiter returns a waiter that has not been woken.
func NewWaiter() *Waiter {
	w, _ := waiterPool.Get().(*Waiter)
	return w
}

// Free gives w up, for another wait.
func (w *Waiter) Free() {
	w.state.Store(running)
	w.bell = nil
	waiterPool.Put(w)
}

// Woken reports whether Wake has been called.
func (w *Waiter) Woken() bool { return w.state.Load() == woken }

// Wake ends the wait. It is free if the waiter made the event happen itself.
func (w *Waiter) Wake() {
	switch w.state.Swap(woken) {
	case parked:
		w.ch <- struct{}{}
	case polling:
		w.bell.ring()
	}
}

// park sleeps until w is woken or ctx ends.
func (w *Waiter) park(ctx context.Context) {
	if !w.state.CompareAndSwap(running, parked) {
		return
	}
	select {
	case <-w.ch:
	case <-ctx.Done():
		if !w.state.CompareAndSwap(parked, running) {
			<-w.ch
		}
	}
}
