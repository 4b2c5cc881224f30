package local

import (
	"cmp"
	"container/list"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/poll"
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
// One goroutine serves them all from an epoll set, so a connection that stays
// silent costs a descriptor and about a kilobyte. Only wake may be called from
// another goroutine.
type acceptor struct {
	listener *listener
	socket   descriptor
	query    resolver.Query
	spare    *pendingConn // for reuse, or nil

	epollFD int
	epoll   *os.File // epollFD, in Go's poller
	events  [64]unix.EpollEvent

	pending map[int]*pendingConn // by descriptor
	order   list.List            // of *pendingConn, oldest first

	resumeAt time.Time // when to accept again; zero while accepting
	deadline time.Time // the one that epoll has
	failing  bool      // accepting has failed, and has not worked since
}

// A pendingConn is a connection whose request is not yet whole.
type pendingConn struct {
	handshake
	arrived time.Time
	place   *list.Element // in acceptor.order; nil until it has had to wait
}

func newAcceptor(l *listener, socket descriptor) (*acceptor, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	a := &acceptor{listener: l, socket: socket, query: queryFor(&l.spec.SocketOptions), epollFD: fd, pending: map[int]*pendingConn{}}
	if err := cmp.Or(unix.SetNonblock(fd, true), a.watch(unix.EPOLL_CTL_ADD, socket, unix.EPOLLIN)); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	a.epoll = os.NewFile(uintptr(fd), "epoll")
	return a, nil
}

func (a *acceptor) watch(op int, d descriptor, events uint32) error {
	return unix.EpollCtl(a.epollFD, op, d.fd, &unix.EpollEvent{Events: events, Fd: int32(d.fd)})
}

// wake makes run notice that the listener has failed.
func (a *acceptor) wake() { _ = a.epoll.SetReadDeadline(longAgo) }

// run returns when the listener has failed and all sockets are closed.
func (a *acceptor) run() {
	defer a.close()
	raw, _ := a.epoll.SyscallConn()
	var events []unix.EpollEvent
	look := func(uintptr) bool {
		events = poll.Pending(a.epollFD, a.events[:])
		return len(events) > 0
	}
	for {
		// The deadline is set before the check, so that it cannot undo a wake.
		a.setDeadline()
		select {
		case <-a.listener.failed:
			return
		default:
		}
		switch err := raw.Read(look); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			a.timeOut()
		case err != nil:
			a.listener.Abort(err)
		default:
			a.handle(events)
		}
	}
}

// close rejects the pending connections, and those that are in the kernel's queue by now.
func (a *acceptor) close() {
	for _, c := range a.pending {
		a.reject(c)
	}
	var info unix.TCPInfo
	if a.socket.tcpInfo(&info) == nil {
		for range info.Unacked { // of a listener, the length of its queue
			if c, err := a.nextConn(); err == nil {
				a.reject(c)
			}
		}
	}
	a.socket.close()
	a.pending = nil
	a.order.Init()
	a.epoll.Close()
}

// reject closes c, with a reject if its request is whole. A mere close would
// make the peer fall back to revision 1.
func (a *acceptor) reject(c *pendingConn) {
	c.readRequest()
	c.Reject(&backend.Offer{})
	a.listener.backend.lingerClose(&c.handshake)
}

func (a *acceptor) handle(events []unix.EpollEvent) {
	for _, e := range events {
		// An event may be for a connection that has been removed since.
		// Reading from whichever has its descriptor now does no harm.
		if fd := int(e.Fd); fd == a.socket.fd {
			a.accept()
		} else if c := a.pending[fd]; c != nil {
			a.serve(c)
		}
	}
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
		_ = a.epoll.SetReadDeadline(due)
	}
}

// timeOut does what has fallen due.
func (a *acceptor) timeOut() {
	a.deadline = time.Time{}
	_ = a.epoll.SetReadDeadline(a.deadline)
	now := time.Now()
	if !a.resumeAt.IsZero() && !now.Before(a.resumeAt) {
		a.resumeAt = time.Time{}
		_ = a.watch(unix.EPOLL_CTL_MOD, a.socket, unix.EPOLLIN)
	}
	for c := a.oldest(); c != nil && now.Sub(c.arrived) >= a.listener.spec.HandshakeTimeout; c = a.oldest() {
		a.evict(c, os.ErrDeadlineExceeded)
	}
}

func (a *acceptor) oldest() *pendingConn {
	if e := a.order.Front(); e != nil {
		return e.Value.(*pendingConn)
	}
	return nil
}

// accept takes one connection from the kernel's queue, if there is room.
func (a *acceptor) accept() {
	spec := &a.listener.spec
	if len(a.pending)+a.listener.overflow() >= spec.MaxHandshakes {
		a.makeRoom()
		return
	}
	c, err := a.nextConn()
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR), errors.Is(err, unix.ECONNABORTED):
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
	if err := a.watch(unix.EPOLL_CTL_ADD, c.descriptor, unix.EPOLLIN); err != nil {
		a.evict(c, err)
		return
	}
	a.pending[c.descriptor.fd], c.place = c, a.order.PushBack(c)
}

// nextConn takes the first connection in the kernel's queue.
func (a *acceptor) nextConn() (*pendingConn, error) {
	d, from, err := a.socket.accept()
	if err != nil {
		return nil, err
	}
	c := a.spare
	if a.spare = nil; c == nil {
		c = new(pendingConn)
	}
	*c = pendingConn{arrived: time.Now()}
	c.own(d)
	c.info.Remote = a.listener.backend.addrOf(from)
	c.Respond(c.info.Remote, a.listener.spec.MaxRevision)
	return c, nil
}

// makeRoom drops the oldest connection if it has had minPendingTime, and otherwise
// stops accepting for a moment.
func (a *acceptor) makeRoom() {
	if c := a.oldest(); c != nil && c.age() >= minPendingTime {
		a.evict(c, cmerr.New(cmerr.Limit, cmerr.PhaseHandshake, "the listener is full, and needs the room for a newer connection"))
		return
	}
	a.resumeAt = time.Now().Add(pauseTime)
	_ = a.watch(unix.EPOLL_CTL_MOD, a.socket, 0)
}

// age counts the time in the kernel's queue too, so that a long queue of silent
// connections is cleared at once. Nothing has been sent on the socket, so the
// time of the last sending is still that of its creation.
func (c *pendingConn) age() time.Duration {
	age := time.Since(c.arrived)
	if age < minPendingTime {
		var info unix.TCPInfo
		if c.descriptor.tcpInfo(&info) == nil {
			return max(age, time.Duration(info.Last_data_sent)*time.Millisecond)
		}
	}
	return age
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
		_ = a.watch(unix.EPOLL_CTL_DEL, c.descriptor, 0)
		a.order.Remove(c.place)
		delete(a.pending, c.descriptor.fd)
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
func (a *acceptor) admit(c *pendingConn) (err error) {
	b := a.listener.backend
	r := &request{backend: b, handshake: c.handshake}
	h := &r.handshake
	h.info.Local = a.listener.addr
	h.info.Steps.Handshake = time.Since(c.arrived)
	if h.info.Local.Addr().IsUnspecified() {
		h.info.Local, err = b.localAddr(c.descriptor)
	}
	if err == nil && a.query.HasUID {
		// The owner is the one thing that is not inherited from the listener.
		err = b.resolver.Control(poll.Descriptor(c.descriptor.fd), resolver.Query{UID: a.query.UID, HasUID: true})
	}
	if err != nil {
		return cmerr.Wrap(err, cmerr.PhaseTCP, "cannot take the connection from %v", h.info.Remote)
	}
	b.confirm(&r.task, &h.info, a.query)
	a.listener.enqueue(r)
	return nil
}

func (a *acceptor) report(remote netip.AddrPort, err error) {
	if f := a.listener.spec.OnFailure; f != nil {
		f(remote, err)
	}
}
