package transport

import (
	"context"
	"sync"
	"sync/atomic"
)

// A waiter is a goroutine that waits for one event, asleep on a channel or in
// the kernel. It is woken under the lock of the QP or CQ that it waits on, and
// takes that lock again before it is freed.
type waiter struct {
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

var waiterPool = sync.Pool{New: func() any { return &waiter{ch: make(chan struct{}, 1)} }}

func newWaiter() *waiter {
	w, _ := waiterPool.Get().(*waiter)
	return w
}

func (w *waiter) free() {
	w.state.Store(running)
	w.bell = nil
	waiterPool.Put(w)
}

func (w *waiter) woken() bool { return w.state.Load() == woken }

// wake ends the wait. It is free if the waiter made the event happen itself.
func (w *waiter) wake() {
	switch w.state.Swap(woken) {
	case parked:
		w.ch <- struct{}{}
	case polling:
		w.bell.ring()
	}
}

// park sleeps until w is woken or ctx ends.
func (w *waiter) park(ctx context.Context) {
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
