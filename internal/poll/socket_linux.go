package poll

import (
	"cmp"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Socket owns a non-blocking stream socket, which is in no epoll set until
// somebody has to watch it. Its owner may [Socket.Drive] it through a handshake,
// and then give it to the handler that will [Socket.Serve] it for good. It is for
// one goroutine at a time, except for Schedule.
type Socket struct {
	fd     int
	closed bool

	// Another process with a copy of the descriptor can make any call on it block,
	// by holding the socket's lock or setting it to linger. Until it is served, calls
	// on such a socket must not hold up Go's scheduler.
	private bool

	poller *poller // nil until Join
	set    epoll   // the one that it is in or, if id is 0, that Drive would put it in
	id     int32
	busy   bool // it is served in the mode Busy

	news      atomic.Uint32 // the Readiness that has been reported before Serve
	reported  Flag          // these two tell Drive of news
	wake      chan struct{}
	asleep    atomic.Bool // Drive waits for wake, in the main set
	driveMode Mode

	// poller.mu guards these. The handler does not change once it is set.
	handler Handler
	queued  bool
}

// NewSocket takes over a non-blocking socket that this process has just made.
func NewSocket(fd int) *Socket { return &Socket{fd: fd, private: true} }

// Adopt takes over a non-blocking socket that another process may have too.
func Adopt(fd int) *Socket { return &Socket{fd: fd} }

// TakeOver moves conn's descriptor out of Go's netpoller, and closes conn even if
// it fails. Neither reading, writing nor closing the result blocks.
func TakeOver(conn interface {
	syscall.Conn
	io.Closer
}) (fd int, err error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err = cmp.Or(err, os.NewSyscallError("dup", dupErr)); err != nil {
		return -1, err
	}
	// These succeed on any socket.
	_ = unix.SetNonblock(fd, true)
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, new(unix.Linger))
	return fd, nil
}

// FD returns the descriptor, for the owner's own calls.
func (s *Socket) FD() int { return s.fd }

// SyscallConn implements [syscall.Conn]. The result cannot wait.
func (s *Socket) SyscallConn() (syscall.RawConn, error) {
	if s.closed {
		return nil, net.ErrClosed
	}
	s.private = false
	return Descriptor(s.fd), nil
}

// Join gets what waiting needs, such as descriptors. Drive and Serve call it, and
// so may an owner that would rather fail before it has said anything to the peer.
func (s *Socket) Join() (err error) {
	switch {
	case s.closed:
		err = net.ErrClosed
	case s.poller == nil:
		s.poller, err = join()
	}
	if err == nil && s.id == 0 {
		s.set, err = s.poller.setFor(s.driveMode)
	}
	return err
}

// Serve gives the socket, which must not be set to linger, to h for good. h is to
// take it for readable and writable at first. After a failure the socket can only be closed.
func (s *Socket) Serve(h Handler, mode Mode) error {
	if err := s.Join(); err != nil {
		return err
	}
	p := s.poller
	set, err := p.setFor(mode)
	if err != nil {
		return err
	}
	if set != s.set {
		s.unwatch()
	}
	s.busy = mode == Busy
	p.mu.Lock()
	s.handler, s.wake, s.private = h, nil, true
	p.mu.Unlock()
	h.Notify(Readiness(s.news.Load()))
	return s.watch(set, Readable)
}

// setFor returns the set that holds the sockets of a mode.
func (p *poller) setFor(mode Mode) (epoll, error) {
	switch mode {
	case Busy:
		return p.openBusySet()
	case Netpoll:
		return p.openNetpollSet()
	default:
		return p.set, nil
	}
}

// Mute stops the events of a served socket, for a handler that is in the middle of much
// work. Each packet would otherwise wake the dispatcher.
func (s *Socket) Mute() {
	_ = s.set.control(unix.EPOLL_CTL_MOD, s.fd, unix.EPOLLET, s.id) // fails only if it is detached, and so has no events
}

// Watch undoes Mute. With writable it also has the handler told once a write would not block.
func (s *Socket) Watch(writable bool) {
	s.reattachNow()
	_ = s.set.control(unix.EPOLL_CTL_MOD, s.fd, eventsFor(writable), s.id)
}

// Schedule has the handler of a served socket take a turn soon, on another goroutine
// or in a call of [Help].
func (s *Socket) Schedule(turn Turn) {
	p := s.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.queued {
		return
	}
	if turn == Short {
		p.enqueue(s, &p.ready)
	} else {
		p.enqueue(s, &p.backlog)
	}
	p.startWorker()
}

// notify passes an event on, and reports whether it calls for a turn. poller.mu is held.
func (s *Socket) notify(r Readiness) bool {
	if s.handler != nil {
		s.handler.Notify(r)
		return true
	}
	s.news.Or(uint32(r))
	if s.reported.Set(); s.asleep.Load() {
		s.poller.wokenTasks.Add(1)
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return false
}

// watch puts the socket in set, unless it is there, and has want reported.
func (s *Socket) watch(set epoll, want Readiness) error {
	events := eventsFor(want&Writable != 0)
	switch {
	case s.id == 0:
		p := s.poller
		p.mu.Lock()
		for p.lastID = max(p.lastID+1, 1); p.sockets[p.lastID] != nil; {
			p.lastID = max(p.lastID+1, 1)
		}
		s.set, s.id, p.sockets[p.lastID] = set, p.lastID, s
		p.mu.Unlock()
		return set.control(unix.EPOLL_CTL_ADD, s.fd, events, s.id)
	case want&Writable != 0:
		return set.control(unix.EPOLL_CTL_MOD, s.fd, events, s.id)
	default:
		return nil
	}
}

// unwatch takes the socket out of its set. Closing alone would not, while another
// process has a copy.
func (s *Socket) unwatch() {
	if s.id == 0 {
		return
	}
	s.forgetDetached()
	_ = s.set.control(unix.EPOLL_CTL_DEL, s.fd, 0, 0) // fails only if it is not there
	s.poller.mu.Lock()
	delete(s.poller.sockets, s.id)
	s.poller.mu.Unlock()
	s.id = 0
}

// release lets go of everything but the descriptor.
func (s *Socket) release() {
	if s.closed = true; s.poller != nil {
		s.unwatch()
		leave()
	}
}

// File moves the socket to Go's netpoller. The file owns it from then on.
func (s *Socket) File() *os.File {
	s.release()
	return os.NewFile(uintptr(s.fd), "tcp")
}

// Close closes the socket. It always returns nil, and may be called again.
func (s *Socket) Close() error {
	if !s.closed {
		s.release()
		_, _ = s.call(unix.SYS_CLOSE, nil, 0, 0)
	}
	return nil
}
