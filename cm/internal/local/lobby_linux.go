package local

import (
	"cmp"
	"container/list"
	"errors"
	"io"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

const (
	// fairTime is how long a connection is safe from being dropped to make
	// room. It covers one lost segment at Linux's least retransmission timeout.
	fairTime = 250 * time.Millisecond
	// pauseTime is how long new connections are left in the kernel's queue when
	// there is no room or no descriptor for them.
	pauseTime = 5 * time.Millisecond
)

// A lobby accepts TCP connections and holds each until its request is whole.
// One goroutine serves them all from an epoll set, so a connection that stays
// silent costs a descriptor and about a kilobyte. Only wake may be called from
// another goroutine.
type lobby struct {
	listener *listener
	socket   descriptor
	query    resolver.Query
	offer    backend.Offer // what limits a request
	spare    *guest        // one that has left, or nil

	epollFD int
	epoll   *os.File // epollFD, in Go's poller
	events  [64]unix.EpollEvent

	guests map[int]*guest // by descriptor
	order  list.List      // of *guest, oldest first

	resumeAt time.Time // when to accept again; zero while accepting
	deadline time.Time // the one that epoll has
	starved  bool      // accepting has failed, and has not worked since
}

// A guest is a connection whose request is not yet whole.
type guest struct {
	machine
	socket  descriptor
	arrived time.Time
	place   *list.Element // in lobby.order; nil until it has had to wait
}

func newLobby(l *listener, socket descriptor) (*lobby, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	y := &lobby{listener: l, socket: socket, query: queryFor(&l.spec.SocketOptions), epollFD: fd, guests: map[int]*guest{}}
	if err := cmp.Or(unix.SetNonblock(fd, true), y.watch(unix.EPOLL_CTL_ADD, socket, unix.EPOLLIN)); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	y.offer.MaxRevision = l.spec.MaxRevision
	y.epoll = os.NewFile(uintptr(fd), "epoll")
	return y, nil
}

func (y *lobby) watch(op int, d descriptor, events uint32) error {
	return unix.EpollCtl(y.epollFD, op, d.fd, &unix.EpollEvent{Events: events, Fd: int32(d.fd)})
}

// wake makes run notice that the listener has failed.
func (y *lobby) wake() { _ = y.epoll.SetReadDeadline(longAgo) }

// run returns when the listener has failed and all sockets are closed.
func (y *lobby) run() {
	defer y.close()
	raw, _ := y.epoll.SyscallConn()
	var events []unix.EpollEvent
	look := func(uintptr) bool {
		events = poll.Pending(y.epollFD, y.events[:])
		return len(events) > 0
	}
	for {
		// The deadline is set before the check, so that it cannot undo a wake.
		y.setDeadline()
		select {
		case <-y.listener.failed:
			return
		default:
		}
		switch err := raw.Read(look); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			y.timeOut()
		case err != nil:
			y.listener.abort(err)
		default:
			y.handle(events)
		}
	}
}

// close turns away the guests, and those who are in the kernel's queue by now.
func (y *lobby) close() {
	for _, g := range y.guests {
		y.turnAway(g)
	}
	var info unix.TCPInfo
	if y.socket.tcpInfo(&info) == nil {
		for range info.Unacked { // of a listener, the length of its queue
			if g, err := y.nextGuest(); err == nil {
				y.turnAway(g)
			}
		}
	}
	y.socket.close()
	y.guests = nil
	y.order.Init()
	y.epoll.Close()
}

// turnAway closes g, with a reject if its request is whole. A mere close would
// make the peer fall back to revision 1.
func (y *lobby) turnAway(g *guest) {
	if g.read(); g.step(event{trigger: reject, offer: &backend.Offer{}}) {
		y.listener.backend.takeLeave(g.socket.socket(), g.out)
		return
	}
	g.socket.close()
}

func (y *lobby) handle(events []unix.EpollEvent) {
	for _, e := range events {
		// An event may be for a guest that has left since. Reading from
		// whoever has its descriptor now does no harm.
		if fd := int(e.Fd); fd == y.socket.fd {
			y.accept()
		} else if g := y.guests[fd]; g != nil {
			y.serve(g)
		}
	}
}

// setDeadline arranges a wake-up for the next thing that is due. One that comes
// too early is left in place, so a busy listener seldom touches its timer.
func (y *lobby) setDeadline() {
	due := y.resumeAt
	if g := y.oldest(); g != nil {
		if end := g.arrived.Add(y.listener.spec.HandshakeTimeout); due.IsZero() || end.Before(due) {
			due = end
		}
	}
	if !due.IsZero() && (y.deadline.IsZero() || due.Before(y.deadline)) {
		y.deadline = due
		_ = y.epoll.SetReadDeadline(due)
	}
}

// timeOut does what has fallen due.
func (y *lobby) timeOut() {
	y.deadline = time.Time{}
	_ = y.epoll.SetReadDeadline(y.deadline)
	now := time.Now()
	if !y.resumeAt.IsZero() && !now.Before(y.resumeAt) {
		y.resumeAt = time.Time{}
		_ = y.watch(unix.EPOLL_CTL_MOD, y.socket, unix.EPOLLIN)
	}
	for g := y.oldest(); g != nil && now.Sub(g.arrived) >= y.listener.spec.HandshakeTimeout; g = y.oldest() {
		y.evict(g, os.ErrDeadlineExceeded)
	}
}

func (y *lobby) oldest() *guest {
	if e := y.order.Front(); e != nil {
		return e.Value.(*guest)
	}
	return nil
}

// accept takes one connection from the kernel's queue, if there is room.
func (y *lobby) accept() {
	spec := &y.listener.spec
	if len(y.guests)+y.listener.overflow() >= spec.MaxHandshakes {
		y.makeRoom()
		return
	}
	g, err := y.nextGuest()
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR), errors.Is(err, unix.ECONNABORTED):
		return
	case err != nil:
		if !y.starved {
			y.report(netip.AddrPort{}, cmerr.Wrap(err, cmerr.PhaseTCP, "the listener on %v cannot accept for now", y.listener.addr))
		}
		y.starved = true
		y.makeRoom()
		return
	}
	y.starved = false
	if y.serve(g) {
		y.spare = g
		return
	}
	if err := y.watch(unix.EPOLL_CTL_ADD, g.socket, unix.EPOLLIN); err != nil {
		y.evict(g, err)
		return
	}
	y.guests[g.socket.fd], g.place = g, y.order.PushBack(g)
}

// nextGuest takes the first connection in the kernel's queue.
func (y *lobby) nextGuest() (*guest, error) {
	d, from, err := y.socket.accept()
	if err != nil {
		return nil, err
	}
	g := y.spare
	if y.spare = nil; g == nil {
		g = new(guest)
	}
	*g = guest{socket: d, arrived: time.Now()}
	g.remote = y.listener.backend.addrOf(from)
	g.step(event{trigger: respond, offer: &y.offer})
	return g, nil
}

// makeRoom drops the oldest guest if it has had a fair time, and otherwise
// stops accepting for a moment.
func (y *lobby) makeRoom() {
	if g := y.oldest(); g != nil && g.age() >= fairTime {
		y.evict(g, cmerr.New(cmerr.Limit, cmerr.PhaseHandshake, "the listener is full, and needs the room for a newer connection"))
		return
	}
	y.resumeAt = time.Now().Add(pauseTime)
	_ = y.watch(unix.EPOLL_CTL_MOD, y.socket, 0)
}

// age counts the time in the kernel's queue too, so that a long queue of silent
// connections is cleared at once. Nothing has been sent on the socket, so the
// time of the last sending is still that of its creation.
func (g *guest) age() time.Duration {
	age := time.Since(g.arrived)
	if age < fairTime {
		var info unix.TCPInfo
		if g.socket.tcpInfo(&info) == nil {
			return max(age, time.Duration(info.Last_data_sent)*time.Millisecond)
		}
	}
	return age
}

// evict drops g, unless a last look finds its request whole.
func (y *lobby) evict(g *guest, cause error) {
	if !y.serve(g) {
		g.step(event{trigger: abandon, err: cause})
		y.seeOut(g)
	}
}

// serve reads what g has sent, and reports whether it has left the lobby.
func (y *lobby) serve(g *guest) bool {
	if g.read(); g.state == awaitRequest {
		return false
	}
	y.seeOut(g)
	return true
}

// read takes as much of the request as has arrived.
func (g *guest) read() {
	for g.state == awaitRequest {
		buf := g.space()
		switch n, errno := poll.Recv(g.socket.fd, buf); {
		case errno == unix.EAGAIN:
			return
		case n > 0:
			g.step(event{trigger: received, data: buf[:n]})
		default:
			g.step(event{trigger: broken, err: cmp.Or(errorOf(errno), io.EOF)})
		}
	}
}

// seeOut passes g to the listener if its request is whole, and closes it otherwise.
func (y *lobby) seeOut(g *guest) {
	if g.place != nil {
		_ = y.watch(unix.EPOLL_CTL_DEL, g.socket, 0)
		y.order.Remove(g.place)
		delete(y.guests, g.socket.fd)
	}
	err := g.err
	if err == nil {
		err = y.admit(g)
	}
	if err != nil {
		g.socket.discardInput()
		g.socket.close()
		y.report(g.remote, err)
	}
}

// admit makes a request of a guest, with its addresses and path, and queues it.
func (y *lobby) admit(g *guest) (err error) {
	b := y.listener.backend
	r := &request{backend: b, handshake: handshake{machine: g.machine}}
	h := &r.handshake
	h.info.Local, h.info.Remote = y.listener.addr, h.remote
	h.info.Steps.Handshake = time.Since(g.arrived)
	if h.info.Local.Addr().IsUnspecified() {
		h.info.Local, err = b.localAddr(g.socket)
	}
	if err == nil && y.query.HasUID {
		// The owner is the one thing that is not inherited from the listener.
		err = b.resolver.Control(poll.Descriptor(g.socket.fd), resolver.Query{UID: y.query.UID, HasUID: true})
	}
	if err != nil {
		return cmerr.Wrap(err, cmerr.PhaseTCP, "cannot take the connection from %v", h.remote)
	}
	b.confirm(&r.task, &h.info, y.query)
	h.own(g.socket)
	y.listener.offer(r)
	return nil
}

func (y *lobby) report(remote netip.AddrPort, err error) {
	if f := y.listener.spec.OnFailure; f != nil {
		f(remote, err)
	}
}
