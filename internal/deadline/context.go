package deadline

import (
	"context"
	"sync"
	"time"
)

// A Context ends with its parent, at its deadline, or when it is cancelled. It
// becomes one of the standard library's when somebody first needs its channel
// or its values, which those who wait by [Follow] never do.
type Context struct {
	parent   context.Context
	deadline time.Time // its own, or zero
	timer    Timer

	mu       sync.Mutex // guards the fields below
	err      error
	cause    error // if it was cancelled itself
	follower Waker
	standard context.Context // nil until it is needed
	cancel   context.CancelCauseFunc
	release  context.CancelFunc // of standard's deadline, or nil
}

// A Waker is somebody who waits.
type Waker interface {
	// Wake ends the wait. It does not block, and may be called more than once.
	Wake()
}

// Begin makes the zero Context a child of parent, which ends after limit unless
// that is 0. The caller must cancel it.
func (c *Context) Begin(parent context.Context, limit time.Duration) {
	c.parent = parent
	if limit != 0 {
		c.deadline = time.Now().Add(limit)
		c.timer.Start(limit, (*expiry)(c))
	}
}

// Cancel ends c, if nothing has yet. A nil cause means context.Canceled.
func (c *Context) Cancel(cause error) {
	c.timer.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.standard != nil {
		c.cancel(cause)
		if c.release != nil {
			c.release()
		}
	}
	if c.ended() == nil {
		if c.err, c.cause = context.Canceled, cause; cause == nil {
			c.cause = context.Canceled
		}
	}
	c.wake()
}

// An expiry is a context as its own timer sees it.
type expiry Context

func (e *expiry) Expire() {
	c := (*Context)(e)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.standard != nil {
		<-c.standard.Done() // its own timer is due too
	}
	if c.ended() == nil {
		c.err, c.cause = context.DeadlineExceeded, context.DeadlineExceeded
	}
	c.wake()
}

func (c *Context) wake() {
	if c.follower != nil {
		c.follower.Wake()
	}
}

// Deadline implements [context.Context].
func (c *Context) Deadline() (time.Time, bool) {
	inherited, ok := c.parent.Deadline()
	if c.deadline.IsZero() || ok && inherited.Before(c.deadline) {
		return inherited, ok
	}
	return c.deadline, true
}

// Err implements [context.Context].
func (c *Context) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended()
}

func (c *Context) ended() error {
	switch {
	case c.err != nil:
	case c.standard != nil:
		if c.parent.Err() != nil {
			<-c.standard.Done() // a follower can hear of the parent's end before its children do
		}
		c.err = c.standard.Err()
	default:
		c.err = c.parent.Err()
	}
	return c.err
}

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} { return c.standardize().Done() }

// Value implements [context.Context].
func (c *Context) Value(key any) any { return c.standardize().Value(key) }

func (c *Context) standardize() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.standard != nil:
	case c.cause != nil: // what the parent has done since must not show
		c.standard, c.cancel = context.WithCancelCause(context.WithoutCancel(c.parent))
		c.cancel(c.cause)
	case c.deadline.IsZero():
		c.standard, c.cancel = context.WithCancelCause(c.parent)
	default:
		var limited context.Context
		limited, c.release = context.WithDeadline(c.parent, c.deadline)
		c.standard, c.cancel = context.WithCancelCause(limited)
	}
	return c.standard
}

// Follow has w woken when ctx is cancelled or expires, as far as it is made of
// this package's contexts. It returns the context beneath those, which the caller
// must watch itself, after a look at ctx.Err. A Context has one follower at a
// time. With a nil w, Follow ends the arrangement, and no Wake comes after it.
func Follow(ctx context.Context, w Waker) context.Context {
	for {
		c, ok := ctx.(*Context)
		if !ok {
			return ctx
		}
		c.mu.Lock()
		c.follower = w
		c.mu.Unlock()
		ctx = c.parent
	}
}
