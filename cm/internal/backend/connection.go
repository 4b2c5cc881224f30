package backend

import (
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/transport"
)

// A connection is a queue pair in a registry. It stays there until its socket
// is closed, which may be a while after its end.
type connection struct {
	registry   *Registry
	qp         *transport.QP
	tracker    Tracker // may be nil
	remote     mpa.Remote
	dependence Dependence

	starting sync.Mutex // held while qp is being started; guards started
	started  bool
}

// Start gives qp the link that the call has made, and registers it. It fails if
// the registry is shut, if the link's port has vanished during the call, or if qp
// has been connected or closed meanwhile. It then abandons the link, and leaves qp
// as it was. Either way the link's tracker hears of the end.
func (c *Call) Start(link *Link, qp *transport.QP) error {
	r := c.registry
	conn := &connection{registry: r, qp: qp, tracker: link.Tracker, remote: mpa.Remote(link.Info.Remote), dependence: link.Info.Dependence()}
	conn.starting.Lock()
	defer conn.starting.Unlock()
	err := conn.checkQP()
	if err == nil {
		err = c.register(conn)
	}
	if err != nil {
		r.Abandon(link, err)
		return err
	}
	link.Handover.Peer = link.Info.Remote
	if t := qp.Trace(); t != nil {
		c.failure = nil
		t.SetUp(c.traced(link.Info.Traced(link.Handover.Passive)))
	}
	if err := qp.Start(link.conn(), link.Handover); err != nil {
		if lost := conn.checkQP(); lost != nil {
			err = lost
		}
		conn.report(err)
		conn.unregister()
		return err
	}
	conn.started = true
	qp.WatchEnd(conn.ended)
	return nil
}

// register claims the queue pair, so that of two set-ups that were given the
// same one, the loser still has its socket to abandon.
func (c *Call) register(conn *connection) error {
	r := c.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	switch i := slices.IndexFunc(c.removals, func(gone *removal) bool { return gone.ends(conn.dependence) }); {
	case r.shut:
		return ManagerClosed(cmerr.PhaseHandshake)
	case i >= 0:
		return conn.portRemoved(c.removals[i])
	case r.connections[conn.qp] != nil:
		return conn.taken()
	}
	r.connections[conn.qp] = conn
	return nil
}

// CloseQPs starts to close the registered queue pairs, each within its own time
// limit, and returns those that had not ended.
func (r *Registry) CloseQPs() (live []*transport.QP) {
	r.mu.Lock()
	connections := slices.Collect(maps.Values(r.connections))
	r.mu.Unlock()
	for _, c := range connections {
		if !c.awaitStart() {
			continue
		}
		err := c.qp.Err()
		if err == nil {
			live = append(live, c.qp)
		}
		// A Shutdown may have no limit, and a QP that defers its end waits to be closed.
		if errors.Is(err, cmerr.Closed) || c.qp.State() != transport.Ended {
			c.qp.StartClose()
		}
	}
	return live
}

// awaitStart reports whether the queue pair got the link. One that did not is
// still the application's.
func (c *connection) awaitStart() bool {
	c.starting.Lock()
	defer c.starting.Unlock()
	return c.started
}

func (c *connection) abortForPort(gone *removal) {
	if c.awaitStart() {
		c.qp.Abort(c.portRemoved(gone))
	}
}

// ended reports a failure at once, and an orderly end when it has proved to be one.
// So by the time that a Close returns, a daemon's quota has room for the next set-up.
func (c *connection) ended(cause error, closed bool) {
	if orderly := errors.Is(cause, cmerr.Closed) || errors.Is(cause, io.EOF); closed || !orderly {
		c.report(cause)
	}
	if closed {
		c.unregister()
	}
}

func (c *connection) report(cause error) {
	if c.tracker != nil {
		c.tracker.Ended(cause)
	}
}

func (c *connection) unregister() {
	r := c.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.connections, c.qp)
	r.removed.Broadcast()
}

// checkQP fails if the queue pair was lost during the handshake. The code is
// not cmerr.Invalid, which promises that nothing was sent.
func (c *connection) checkQP() error {
	switch c.qp.State() {
	case transport.Unconnected:
		return nil
	case transport.Ended:
		return cmerr.New(cmerr.Closed, cmerr.PhaseHandshake, "the queue pair ended during the set-up with %v", c.remote)
	default:
		return c.taken()
	}
}

func (c *connection) taken() error {
	return cmerr.New(cmerr.InUse, cmerr.PhaseHandshake, "another connection took the queue pair during the set-up with %v", c.remote)
}

func (c *connection) portRemoved(gone *removal) error {
	return cmerr.New(cmerr.PortRemoved, cmerr.PhaseData, "the connection to %v is lost: port %s was removed", c.remote, gone.port.Name)
}
