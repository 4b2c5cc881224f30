package backend

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/trace"
	"github.com/warpcm/warpcm/transport"
)

// A Registry knows everything that a backend and its users have under way, so
// that a close or the removal of a port can end it, and a close can wait for it:
//
//   - tasks and calls, which are aborted (this file);
//   - queue pairs that have been given a link (connection.go);
//   - sockets that are held open for the peer's sake (hold.go).
//
// It calls nothing else with its lock held.
type Registry struct {
	mu          sync.Mutex // guards the fields below
	removed     sync.Cond  // signalled when something leaves
	shut        bool
	tasks       map[*Task]struct{}
	connections map[*transport.QP]*connection
	holds       int
}

// NewRegistry returns an empty registry.
func NewRegistry() *Registry {
	r := &Registry{tasks: map[*Task]struct{}{}, connections: map[*transport.QP]*connection{}}
	r.removed.L = &r.mu
	return r
}

// A Task is whatever must stop when the backend closes or a port vanishes: a
// call, a listener, an unanswered request or a lingering socket.
type Task struct {
	Owner Aborter

	mu         sync.Mutex // guards dependence
	dependence Dependence
}

// DependOn says from now on which removals of a port are to abort the task.
func (t *Task) DependOn(d Dependence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dependence = d
}

func (t *Task) endsWith(r *removal) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return r.ends(t.dependence)
}

// An Aborter owns a task.
type Aborter interface {
	// Abort does not block, and leads to a call of [Registry.Remove].
	Abort(cause error)
}

// Add registers t, and reports false if the registry is shut.
func (r *Registry) Add(t *Task) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.shut {
		r.tasks[t] = struct{}{}
	}
	return !r.shut
}

// Remove ends t, if it was registered.
func (r *Registry) Remove(t *Task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.tasks, t)
	r.removed.Broadcast()
}

// Check fails with cmerr.Closed if the registry is shut.
func (r *Registry) Check(phase cmerr.Phase) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shut {
		return ManagerClosed(phase)
	}
	return nil
}

// Shut aborts every task with cmerr.Closed, and refuses new tasks and queue
// pairs. Those that are running are left to their owners. It does not wait.
func (r *Registry) Shut() {
	r.mu.Lock()
	var owners []Aborter
	yielded := map[*Call]*Link{}
	for t := range r.tasks {
		owners = append(owners, t.Owner)
		if c, ok := t.Owner.(*Call); ok && c.yielded != nil {
			yielded[c], c.yielded = c.yielded, nil
		}
	}
	r.shut = true
	r.mu.Unlock()
	for c, link := range yielded {
		c.evict(link)
	}
	for _, o := range owners {
		o.Abort(ManagerClosed(cmerr.PhaseHandshake))
	}
}

// Wait waits until every task has been removed and every socket is closed.
func (r *Registry) Wait() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.tasks)+len(r.connections)+r.holds > 0 {
		r.removed.Wait()
	}
}

// removePort aborts the tasks and queue pairs that cannot do without a port that
// has vanished. TCP alone would wait for the dead-peer limit.
func (r *Registry) removePort(gone *removal) {
	r.mu.Lock()
	var owners []Aborter
	for t := range r.tasks {
		if t.endsWith(gone) {
			owners = append(owners, t.Owner)
		}
		if c, ok := t.Owner.(*Call); ok {
			c.removals = append(c.removals, gone)
		}
	}
	for _, c := range r.connections {
		if gone.ends(c.dependence) {
			go c.abortForPort(gone)
		}
	}
	r.mu.Unlock()
	for _, o := range owners {
		o.Abort(cmerr.New(cmerr.PortRemoved, cmerr.PhaseHandshake, "port %s was removed", gone.port.Name))
	}
}

// A Call is a task with a context, which ends when the task is aborted.
type Call struct {
	Task
	registry  *Registry
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // nil without a time limit

	// These are for the trace.
	ClientPID int // of a daemon's client, for which the call is made
	began     time.Time
	failure   *trace.Conn // the latest, unless the call has succeeded since

	// The registry's lock guards these.
	removals []*removal // during the call, which may learn only later what it depends on
	yielded  *Link      // during Yield, until the registry is shut
}

// Begin starts c, with a time limit unless that is 0, and returns its context.
// The caller must call [Call.End].
func (r *Registry) Begin(ctx context.Context, c *Call, limit time.Duration) context.Context {
	c.registry, c.Owner = r, c
	if trace.On() {
		c.began = time.Now()
	}
	if limit != 0 {
		ctx, c.stopTimer = context.WithTimeout(ctx, limit)
	}
	ctx, c.cancel = context.WithCancelCause(ctx)
	if !r.Add(&c.Task) {
		c.Abort(ManagerClosed(cmerr.PhaseHandshake))
	}
	return ctx
}

// Abort ends the call's context. [CauseOf] then returns cause.
func (c *Call) Abort(cause error) { c.cancel(abortCause{cause}) }

// Cancel ends the call's context as its parent could, with a cause that only
// context.Cause shows.
func (c *Call) Cancel(cause error) { c.cancel(cause) }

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
	c.cancel(nil)
	if c.stopTimer != nil {
		c.stopTimer()
	}
	c.registry.Remove(&c.Task)
	if c.failure != nil {
		c.failure.Sync()
	}
}

// An abortCause marks a context's cause as one that [Call.Abort] gave.
type abortCause struct{ error }

// CauseOf returns why a call's context has ended, or nil. A cause that the
// application chose is passed over, because it would hide the code.
func CauseOf(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	if a, ok := errors.AsType[abortCause](context.Cause(ctx)); ok {
		return a.error
	}
	return ctx.Err()
}
