package poll

import "sync/atomic"

// A Flag is what a caller of [Lead] waits for. The zero Flag is not set.
type Flag struct {
	set    atomic.Bool
	leader atomic.Pointer[poller] // where its waiter sleeps, or nil
}

// IsSet reports whether the flag is set.
func (f *Flag) IsSet() bool { return f.set.Load() }

// Clear undoes Set.
func (f *Flag) Clear() { f.set.Store(false) }

// Set sets the flag, and ends a Lead for it. It is free if the leader did the work itself.
func (f *Flag) Set() {
	f.set.Store(true)
	if p := f.leader.Load(); p != nil {
		p.wake()
	}
}
