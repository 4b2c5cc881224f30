package local

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/deadline"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// A Backend sets up connections in this process. It implements
// [backend.Backend].
//
// Locks are taken in the order listener.mu, request.mu, Backend.mu.
type Backend struct {
	resolver  *resolver.Resolver
	lingering atomic.Int32   // sockets that wait for the peer's close
	running   sync.WaitGroup // counts tasks
	ports     portWatch

	mu     sync.Mutex // guards the fields below
	closed bool
	tasks  map[*task]struct{}
}

// A task is whatever must stop when the backend closes or a port vanishes: a
// set-up, a listener, an unanswered request or a lingering socket.
type task struct {
	port  atomic.Int64 // the index of the port that it depends on, or 0
	owner aborter
}

type aborter interface {
	// abort does not block, and leads to a call of untrack.
	abort(cause error)
}

// Open returns a backend with a resolver of its own. The caller must close it.
func Open(cfg resolver.Config) (*Backend, error) {
	r, err := resolver.New(cfg)
	if err != nil {
		return nil, err
	}
	b := &Backend{resolver: r, tasks: map[*task]struct{}{}}
	if err := b.watchPorts(); err != nil {
		r.Close()
		return nil, err
	}
	return b, nil
}

// Resolver returns the backend's resolver, which closes with it.
func (b *Backend) Resolver() *resolver.Resolver { return b.resolver }

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.abort(backend.ManagerClosed(cmerr.PhaseHandshake), func(*task) bool { return true })
	b.running.Wait()
	return b.resolver.Close()
}

// Resolve implements [backend.Backend].
func (b *Backend) Resolve(ctx context.Context, dst netip.Addr, q resolver.Query) (resolver.Path, error) {
	return b.resolver.Resolve(ctx, dst, q)
}

// Ports implements [backend.Backend].
func (b *Backend) Ports(context.Context) ([]routing.Port, error) { return b.resolver.Ports() }

// Neighbors implements [backend.Backend].
func (b *Backend) Neighbors(context.Context) ([]resolver.Neighbor, error) {
	return b.resolver.Neighbors()
}

// FlushNeighbors implements [backend.Backend].
func (b *Backend) FlushNeighbors(_ context.Context, addr netip.Addr) (int, error) {
	if err := b.checkOpen(cmerr.PhaseNeighbor); err != nil {
		return 0, err
	}
	return b.resolver.Flush(addr), nil
}

func (b *Backend) checkOpen(phase cmerr.Phase) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return backend.ManagerClosed(phase)
	}
	return nil
}

// track registers t, and reports false if the backend is closed.
func (b *Backend) track(t *task) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.tasks[t] = struct{}{}
		b.running.Add(1)
	}
	return !b.closed
}

// untrack ends t, if it was registered.
func (b *Backend) untrack(t *task) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.tasks[t]; ok {
		delete(b.tasks, t)
		b.running.Done()
	}
}

func (b *Backend) abort(cause error, match func(*task) bool) {
	var matched []*task
	b.mu.Lock()
	for t := range b.tasks {
		if match(t) {
			matched = append(matched, t)
		}
	}
	b.mu.Unlock()
	for _, t := range matched {
		t.owner.abort(cause)
	}
}

// A call is a task with a context, which also ends, with the cause, when the
// task is aborted.
type call struct {
	task
	ctx deadline.Context
}

func (c *call) abort(cause error) { c.ctx.Cancel(abortion{cause}) }

// begin starts c, with a time limit unless that is 0, and returns its context.
// The caller must call end.
func (b *Backend) begin(ctx context.Context, c *call, limit time.Duration) context.Context {
	c.ctx.Begin(ctx, limit)
	if c.owner = c; !b.track(&c.task) {
		c.abort(backend.ManagerClosed(cmerr.PhaseHandshake))
	}
	return &c.ctx
}

func (b *Backend) end(c *call) {
	c.ctx.Cancel(nil)
	b.untrack(&c.task)
}

// An abortion marks a context's cause as the backend's own.
type abortion struct{ error }

// causeOf returns why ctx, which came from begin, has ended. A cause that the
// caller chose is passed over, because it would hide the code.
func causeOf(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	if a, ok := errors.AsType[abortion](context.Cause(ctx)); ok {
		return a.error
	}
	return ctx.Err()
}
