package local

import (
	"container/list"
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/resolver"
)

const (
	// minPendingTime is how long a connection is safe from being dropped to make
	// room. It covers one lost segment at Linux's least retransmission timeout.
	minPendingTime = 250 * time.Millisecond
	// pauseTime is how long new connections are left in the kernel's queue when
	// there is no room or no descriptor for them.
	pauseTime = 5 * time.Millisecond
)

// An acceptor accepts TCP connections and holds each until its request is whole.
// One goroutine serves them all, as the listening socket's wait tells it to. Only
// wake may be called from another goroutine.
type acceptor struct {
	listener *listener
	socket   *listeningSocket
	query    resolver.Query
	spare    *pendingConn // for reuse, or nil
	pending  list.List    // of *pendingConn, oldest first

	resumeAt time.Time // when to accept again; zero while accepting
	deadline time.Time // the one that the socket has
	closing  bool      // what is accepted now is only to be rejected
	failing  bool      // accepting has failed, and has not worked since
}

// A pendingConn is a connection whose request is not yet whole.
type pendingConn struct {
	handshake
	tcp     *tcpConn // the handshake's socket
	arrived time.Time
	place   *list.Element // in acceptor.pending; nil unless it waits there
}

// wake makes run notice that the listener has failed.
func (a *acceptor) wake() { a.socket.setDeadline(longAgo) }

// run returns when the listener has failed and all sockets are closed.
func (a *acceptor) run() {
	defer a.close()
	for {
		// The deadline is set before the check, so that it cannot undo a wake.
		a.setDeadline()
		select {
		case <-a.listener.failed:
			return
		default:
		}
		switch err := a.socket.wait(a); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			a.timeOut()
		case err != nil:
			a.listener.Abort(err)
		}
	}
}

// close rejects the pending connections, and those that are in the kernel's queue by now.
func (a *acceptor) close() {
	a.closing = true
	queued := a.socket.settle(a)
	for a.pending.Len() > 0 {
		a.reject(a.pending.Remove(a.pending.Front()).(*pendingConn))
	}
	for range queued {
		if c, err := a.nextConn(); err == nil {
			a.reject(c)
		}
	}
	a.socket.close()
}

// reject closes c, with a reject if its request is whole. A mere close would
// make the peer fall back to revision 1.
func (a *acceptor) reject(c *pendingConn) {
	c.readRequest()
	c.Reject(&backend.Offer{})
	a.listener.backend.lingerClose(&c.handshake)
}

// setDeadline arranges a wake-up for the next thing that is due. One that comes
// too early is left in place, so a busy listener seldom touches its timer.
func (a *acceptor) setDeadline() {
	due := a.resumeAt
	if c := a.oldest(); c != nil {
		if end := c.arrived.Add(a.listener.spec.HandshakeTimeout); due.IsZero() || end.Before(due) {
			due = end
		}
	}
	if !due.IsZero() && (a.deadline.IsZero() || due.Before(a.deadline)) {
		a.deadline = due
		a.socket.setDeadline(due)
	}
}

// timeOut does what has fallen due.
func (a *acceptor) timeOut() {
	a.deadline = time.Time{}
	a.socket.setDeadline(a.deadline)
	now := time.Now()
	if !a.resumeAt.IsZero() && !now.Before(a.resumeAt) {
		a.resumeAt = time.Time{}
		a.socket.pause(false)
	}
	for c := a.oldest(); c != nil && now.Sub(c.arrived) >= a.listener.spec.HandshakeTimeout; c = a.oldest() {
		a.evict(c, os.ErrDeadlineExceeded)
	}
}

func (a *acceptor) oldest() *pendingConn {
	if e := a.pending.Front(); e != nil {
		return e.Value.(*pendingConn)
	}
	return nil
}

// accept takes one connection from the kernel's queue, if there is room.
func (a *acceptor) accept() {
	if a.pending.Len()+a.listener.overflow() >= a.listener.spec.MaxHandshakes && !a.closing {
		a.makeRoom()
		return
	}
	c, err := a.nextConn()
	switch {
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.EINTR), errors.Is(err, syscall.ECONNABORTED):
		return
	case err != nil:
		if !a.failing {
			a.report(netip.AddrPort{}, cmerr.Wrap(err, cmerr.PhaseTCP, "the listener on %v cannot accept for now", a.listener.addr))
		}
		a.failing = true
		a.makeRoom()
		return
	}
	a.failing = false
	if a.serve(c) {
		a.spare = c
		return
	}
	if err := a.socket.watch(c); err != nil {
		a.evict(c, err)
		return
	}
	c.place = a.pending.PushBack(c)
}

// nextConn takes the first connection in the kernel's queue.
func (a *acceptor) nextConn() (*pendingConn, error) {
	tcp, from, err := a.socket.accept(a.listener.backend)
	if err != nil {
		return nil, err
	}
	c := a.spare
	if a.spare = nil; c == nil {
		c = new(pendingConn)
	}
	*c = pendingConn{tcp: tcp, arrived: time.Now()}
	c.socket, c.info.Remote = tcp, from
	c.Respond(c.info.Remote, a.listener.spec.MaxRevision)
	return c, nil
}

// makeRoom drops the oldest connection if it has had minPendingTime, and otherwise
// stops accepting for a moment.
func (a *acceptor) makeRoom() {
	if c := a.oldest(); c != nil && (time.Since(c.arrived) >= minPendingTime || c.tcp.age() >= minPendingTime) {
		a.evict(c, cmerr.New(cmerr.Limit, cmerr.PhaseHandshake, "the listener is full, and needs the room for a newer connection"))
		return
	}
	a.resumeAt = time.Now().Add(pauseTime)
	a.socket.pause(true)
}

// evict drops c, unless a last look finds its request whole.
func (a *acceptor) evict(c *pendingConn, cause error) {
	if !a.serve(c) {
		c.Abandon(cause)
		a.remove(c)
	}
}

// serve reads what c has sent, and reports whether it is no longer pending.
func (a *acceptor) serve(c *pendingConn) bool {
	if c.readRequest(); c.State() == mpa.AwaitRequest {
		return false
	}
	a.remove(c)
	return true
}

// readRequest takes as much of the request as has arrived.
func (c *pendingConn) readRequest() {
	for c.State() == mpa.AwaitRequest && c.read() {
	}
}

// remove passes c to the listener if its request is whole, and closes it otherwise.
func (a *acceptor) remove(c *pendingConn) {
	if c.place != nil {
		a.socket.unwatch(c)
		a.pending.Remove(c.place)
		c.place = nil
	}
	err := c.Err()
	if err == nil {
		err = a.admit(c)
	}
	if err != nil {
		a.listener.backend.lingerClose(&c.handshake)
		a.report(c.info.Remote, err)
	}
}

// admit makes a request of c, with its addresses and path, and queues it.
func (a *acceptor) admit(c *pendingConn) error {
	b := a.listener.backend
	r := &request{backend: b.Handshaker, handshake: c.handshake}
	h := &r.handshake
	h.info.Local = a.listener.addr
	h.info.Steps.Handshake = time.Since(c.arrived)
	q, err := b.accepted(c.tcp, &h.info, a.query)
	if err != nil {
		return cmerr.Wrap(err, cmerr.PhaseTCP, "cannot take the connection from %v", h.info.Remote)
	}
	b.confirm(&r.task, &h.info, q)
	a.listener.enqueue(r)
	return nil
}

func (a *acceptor) report(remote netip.AddrPort, err error) {
	if f := a.listener.spec.OnFailure; f != nil {
		f(remote, err)
	}
}
