//go:build !portable

package local

import (
	"cmp"
	"math"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

// A listeningSocket waits for new connections, and for the input of pending ones, in
// one epoll set. So a silent connection costs a descriptor and about a kilobyte.
type listeningSocket struct {
	socket  descriptor
	watched map[int]*pendingConn // by descriptor

	epollFD int
	epoll   *os.File // epollFD, in Go's poller
	raw     syscall.RawConn
	look    func(uintptr) bool // fills events, and reports whether there are any
	events  []unix.EpollEvent
}

// listen returns a socket that listens as spec says, and its address.
func (b *Backend) listen(spec *backend.ListenSpec) (s *listeningSocket, addr netip.AddrPort, err error) {
	var d descriptor
	if spec.Bound != nil {
		d, err = b.adoptBound(spec.Bound, queryFor(&spec.SocketOptions))
	} else {
		d, err = b.bind(&backend.BindSpec{Local: spec.Local, SocketOptions: spec.SocketOptions, ReuseAddr: true, IPv6Only: spec.IPv6Only})
	}
	if err != nil {
		return nil, addr, err
	}
	d.sendAtOnce() // accepted sockets inherit the options
	d.limitSilence(0)
	// The kernel cuts its queue to net.core.somaxconn.
	if err := unix.Listen(d.fd, math.MaxUint16); err != nil {
		d.close()
		return nil, addr, bindError(err, spec.Local)
	}
	d.delayACKs() // listen has cleared it
	if addr, err = b.localAddr(d); err == nil {
		s, err = newListeningSocket(d)
	}
	if err != nil {
		d.close()
		return nil, addr, cmerr.Wrap(err, cmerr.PhaseBind, "cannot listen on %v", addr)
	}
	return s, addr, nil
}

func newListeningSocket(d descriptor) (*listeningSocket, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	s := &listeningSocket{socket: d, watched: map[int]*pendingConn{}, epollFD: fd}
	if err := cmp.Or(unix.SetNonblock(fd, true), s.control(unix.EPOLL_CTL_ADD, d, unix.EPOLLIN)); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	s.epoll = os.NewFile(uintptr(fd), "epoll")
	s.raw, _ = s.epoll.SyscallConn()
	var room [64]unix.EpollEvent
	s.look = func(uintptr) bool {
		s.events = poll.Pending(fd, room[:])
		return len(s.events) > 0
	}
	return s, nil
}

func (s *listeningSocket) control(op int, d descriptor, events uint32) error {
	return unix.EpollCtl(s.epollFD, op, d.fd, &unix.EpollEvent{Events: events, Fd: int32(d.fd)})
}

// wait waits for new connections or for input, and calls a.accept or a.serve. At
// the deadline it fails with os.ErrDeadlineExceeded.
func (s *listeningSocket) wait(a *acceptor) error {
	if err := s.raw.Read(s.look); err != nil {
		return err
	}
	for _, e := range s.events {
		// An event may be for a connection that has been removed since.
		// Reading from whichever has its descriptor now does no harm.
		if fd := int(e.Fd); fd == s.socket.fd {
			a.accept()
		} else if c := s.watched[fd]; c != nil {
			a.serve(c)
		}
	}
	return nil
}

// setDeadline sets wait's deadline, from any goroutine. The zero time is none.
func (s *listeningSocket) setDeadline(t time.Time) { _ = s.epoll.SetReadDeadline(t) }

// pause makes wait ignore new connections, or heed them again.
func (s *listeningSocket) pause(paused bool) {
	events := uint32(unix.EPOLLIN)
	if paused {
		events = 0
	}
	_ = s.control(unix.EPOLL_CTL_MOD, s.socket, events)
}

// watch makes wait heed c's input, until unwatch.
func (s *listeningSocket) watch(c *pendingConn) error {
	err := s.control(unix.EPOLL_CTL_ADD, c.tcp.descriptor, unix.EPOLLIN)
	if err == nil {
		s.watched[c.tcp.fd] = c
	}
	return err
}

func (s *listeningSocket) unwatch(c *pendingConn) {
	_ = s.control(unix.EPOLL_CTL_DEL, c.tcp.descriptor, 0)
	delete(s.watched, c.tcp.fd)
}

// accept returns the next connection and its peer's address, or fails with EAGAIN.
func (s *listeningSocket) accept(b *Backend) (*tcpConn, netip.AddrPort, error) {
	d, from, err := s.socket.accept()
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	return b.newConn(d), b.addrOf(from), nil
}

// settle prepares for close, and returns how many connections accept has yet to return.
func (s *listeningSocket) settle(*acceptor) (queued int) {
	var info unix.TCPInfo
	_ = s.socket.tcpInfo(&info)
	return int(info.Unacked) // of a listener, the length of its queue
}

func (s *listeningSocket) close() {
	s.socket.close()
	s.epoll.Close()
	s.watched = nil
}

// age returns how old an accepted connection is, or 0. It counts the time in the
// kernel's queue, so that a long queue of silent connections is cleared at once.
// Nothing has been sent, so the time of the last sending is that of its creation.
func (c *tcpConn) age() time.Duration {
	var info unix.TCPInfo
	_ = c.tcpInfo(&info)
	return time.Duration(info.Last_data_sent) * time.Millisecond
}

// accepted takes in a connection that has made its request. Given its listener's
// address and query, it puts the connection's own address in info, and returns
// what steers its packets.
func (b *Backend) accepted(c *tcpConn, info *backend.Info, q resolver.Query) (_ resolver.Query, err error) {
	if info.Local.Addr().IsUnspecified() {
		info.Local, err = b.localAddr(c.descriptor)
	}
	if err == nil && q.HasUID {
		// The owner is not inherited from the listener.
		err = b.resolver.Control(poll.Descriptor(c.fd), resolver.Query{UID: q.UID, HasUID: true})
	}
	// The kernel may have given it others than the listener's, by tcp_fwmark_accept,
	// tcp_l3mdev_accept or a BPF program.
	q.Mark = c.mark()
	q.Device, _ = c.device()
	return q, err
}
