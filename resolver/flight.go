package resolver

import (
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// maxFlights bounds the neighbours being asked for at once. Each costs a
// goroutine, and the kernel's table holds a quarter as many by default.
const maxFlights = 4096

// A goal is what a caller needs of a flight.
type goal int

const (
	anyAddress       goal = iota // nothing is known
	confirmedAddress             // the kernel's entry is stale
	freshAnswer                  // Config.AlwaysProbe
)

// metBy reports whether n leaves nothing to ask.
func (g goal) metBy(n neighbor) bool {
	return n.known() && (g == anyAddress || g == confirmedAddress && !n.state.Unconfirmed())
}

// A flight is one sequence of requests for one neighbour, shared by everyone
// who needs it. It belongs to no caller, and runs until it has an answer, its
// time is up or the resolver closes.
type flight struct {
	route *route // of the caller that started it
	goal  goal

	answers chan routing.Neighbor // the reply to our own probe
	changes chan struct{}         // the kernel's entry has changed

	overdue     chan struct{} // closed when an answer should have come, and callers should try TCP
	markOverdue func()

	done   chan struct{} // closed once the fields below are set
	found  neighbor
	origin Origin
	err    error
}

type flights struct {
	mu     sync.Mutex // guards active
	active map[hop]*flight
}

// join returns the flight for the route's next hop, and starts it if need be.
func (r *Resolver) join(rt *route, g goal) (*flight, error) {
	fs := &r.flights
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.active[rt.hop]; f != nil {
		return f, nil
	}
	if len(fs.active) >= maxFlights {
		return nil, cmerr.New(cmerr.Limit, cmerr.PhaseNeighbor,
			"cannot ask for %v: %d other neighbours have yet to answer", rt.hop.addr, maxFlights)
	}
	f := &flight{
		route: rt, goal: g,
		answers: make(chan routing.Neighbor, 1), changes: make(chan struct{}, 1),
		overdue: make(chan struct{}), done: make(chan struct{}),
	}
	f.markOverdue = sync.OnceFunc(func() { close(f.overdue) })
	started := r.spawn(func() {
		f.found, f.origin, f.err = r.fly(f)
		fs.mu.Lock()
		delete(fs.active, rt.hop)
		fs.mu.Unlock()
		close(f.done)
	})
	if !started {
		return nil, errClosed
	}
	if fs.active == nil {
		fs.active = make(map[hop]*flight)
	}
	fs.active[rt.hop] = f
	return f, nil
}

// succeeded reports whether the flight has ended with an answer.
func (f *flight) succeeded() bool {
	select {
	case <-f.done:
		return f.found.known()
	default:
		return false
	}
}

func (fs *flights) find(h hop) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.active[h]
}

// wake tells a neighbour's flight, if it has one, to read the kernel's entry.
func (fs *flights) wake(h hop) {
	if f := fs.find(h); f != nil {
		offer(f.changes, struct{}{})
	}
}

// deliver hands a reply to the flight that asked for it, if any did.
func (fs *flights) deliver(portIndex int, reply reply) {
	f := fs.find(hop{portIndex, reply.addr})
	if f == nil || !reply.answers(f.route) {
		return
	}
	offer(f.answers, routing.Neighbor{PortIndex: portIndex, Addr: reply.addr, HardwareAddr: reply.hardwareAddr, Router: reply.router})
}

// offer sends v unless the channel is full.
func offer[T any](c chan<- T, v T) {
	select {
	case c <- v:
	default:
	}
}
