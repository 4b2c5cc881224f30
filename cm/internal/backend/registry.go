package backend

import (
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// A Registry knows everything that a backend and its users have under way, so
// that a close or the removal of a port can end it, and a close can wait for it:
//
//   - tasks, which are aborted (this file), and among them calls (call.go);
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
