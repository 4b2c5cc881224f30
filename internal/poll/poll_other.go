//go:build !linux

package poll

import (
	"context"
	"time"
)

// A Source is what a caller waits on. Here it is always nil.
type Source struct{}

// Wait parks until w is woken or ctx ends.
func (*Source) Wait(ctx context.Context, w *Waiter, _ time.Duration) { w.park(ctx) }

// Poll does nothing.
func (*Source) Poll(bool) {}

// ExpectUnattended does nothing.
func (*Source) ExpectUnattended() {}

// A Group is a set of sockets. Here it is always empty.
type Group struct{}

// Source returns nil.
func (*Group) Source() *Source { return nil }
