package backend

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/trace"
)

// A Call is a task with a context, which ends when the task is aborted.
type Call struct {
	Task
	registry *Registry
	ctx      *callContext // own, unless the call is a part of another
	own      callContext
	timer    *time.Timer // for the time limit of a part, or nil

	// These are for the trace.
	ClientPID int // of a daemon's client, for which the call is made
	began     time.Time
	failure   *trace.Conn // the latest, unless the call has succeeded since

	// The registry's lock guards these.
	removals []*removal // during the call, which may learn only later what it depends on
	yielded  *Link      // during Yield, until the registry is shut
}

// A callContext is a context that can tell why its call was aborted. One of
// [context.WithCancelCause] could too, but a time limit would then need another context.
type callContext struct {
	context.Context
	cancel context.CancelFunc
	cause  atomic.Pointer[error]
}

// causeKey is the key of a callContext's cause.
type causeKey struct{}

func (c *callContext) Value(key any) any {
	if cause := c.cause.Load(); cause != nil && key == (causeKey{}) {
		return *cause
	}
	return c.Context.Value(key)
}

// Begin starts c, with a time limit unless that is 0, and returns its context.
// The caller must call [Call.End].
func (r *Registry) Begin(ctx context.Context, c *Call, limit time.Duration) context.Context {
	if limit != 0 {
		c.own.Context, c.own.cancel = context.WithTimeout(ctx, limit)
	} else {
		c.own.Context, c.own.cancel = context.WithCancel(ctx)
	}
	return r.begin(&c.own, c)
}

// BeginPart is Begin for a call whose failure is also its caller's. If ctx is itself
// the context of a call, the two share it, and aborting either aborts both.
func (r *Registry) BeginPart(ctx context.Context, c *Call, limit time.Duration) context.Context {
	shared, ok := ctx.(*callContext)
	if !ok {
		return r.Begin(ctx, c, limit)
	}
	if limit != 0 {
		c.timer = time.AfterFunc(limit, func() { shared.abort(context.DeadlineExceeded) })
	}
	return r.begin(shared, c)
}

func (r *Registry) begin(ctx *callContext, c *Call) context.Context {
	c.registry, c.ctx, c.Owner = r, ctx, c
	if trace.On() {
		c.began = time.Now()
	}
	if !r.Add(&c.Task) {
		c.Abort(ManagerClosed(cmerr.PhaseHandshake))
	}
	return ctx
}

// Abort ends the call's context. [CauseOf] then returns cause.
func (c *Call) Abort(cause error) { c.ctx.abort(cause) }

func (c *callContext) abort(cause error) {
	if c.Err() == nil {
		c.cause.CompareAndSwap(nil, &cause)
	}
	c.cancel()
}

// Yield runs f, which is the application's and so may close the backend. A close
// therefore does not wait for f. It abandons link, if that has a socket, and
// Yield then returns a cmerr.Closed error.
func (c *Call) Yield(link Link, f func()) error {
	r := c.registry
	r.mu.Lock()
	shut := r.shut
	if !shut {
		c.yielded = &link
	}
	r.mu.Unlock()
	if shut {
		c.evict(&link)
	}
	f()
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.yielded == nil {
		return ManagerClosed(cmerr.PhaseHandshake)
	}
	c.yielded = nil
	return nil
}

// evict leaves a shut registry nothing of c's to wait for but the link's hold.
func (c *Call) evict(link *Link) {
	if link.Socket != nil {
		c.registry.Abandon(link, ManagerClosed(cmerr.PhaseHandshake))
	}
	c.registry.Remove(&c.Task)
}

// End frees what the call holds.
func (c *Call) End() {
	if c.ctx == &c.own {
		c.own.cancel()
	} else if c.timer != nil {
		c.timer.Stop()
	}
	c.registry.Remove(&c.Task)
	if c.failure != nil {
		c.failure.Sync()
	}
}

// CauseOf returns why a call's context has ended, or nil. A cause that the
// application chose is passed over, because it would hide the code.
func CauseOf(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	if cause, ok := ctx.Value(causeKey{}).(error); ok {
		return cause
	}
	return ctx.Err()
}
