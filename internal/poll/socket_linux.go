package poll

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Socket owns a non-blocking stream socket, which is in no epoll set until
// somebody has to watch it. Its owner may [Socket.Drive] it through a handshake,
// and then give it to the handler that will [Socket.Serve] it for good. Neither
// may use it during or after Close.
type Socket struct {
	source   Source
	demand   demand
	closed   bool
	attended bool // the owner did the work of its last wait

	// Another process with a copy of the descriptor can make any call on it block,
	// by holding the socket's lock or setting it to linger. Until it is served, such
	// a socket must hold up neither Go's scheduler nor the background.
	private bool

	served atomic.Bool // set under mu, after source.engine, which never changes again

	mu     sync.Mutex // guards the fields below, and is held during a step
	task   Task       // nil outside Drive
	waiter *Waiter
}

// An Engine is the handler that serves a socket for good.
type Engine interface {
	Handler
	// Lost is called, in a goroutine of its own, if the kernel refuses to go on
	// watching the socket.
	Lost(cause error)
}

// NewSocket takes over a non-blocking socket that this process has just made.
func NewSocket(fd int) *Socket {
	s := Adopt(fd)
	s.private = true
	return s
}

// Adopt takes over a non-blocking socket that another process may have too.
func Adopt(fd int) *Socket {
	s := new(Socket)
	s.source.fd, s.source.handler, s.source.demand = fd, (*dispatcher)(s), &s.demand
	return s
}

// trusted reports whether calls on the socket may go around Go's scheduler.
func (s *Socket) trusted() bool { return s.private || s.served.Load() }

// FD returns the descriptor, for the owner's own calls.
func (s *Socket) FD() int { return s.source.fd }

// Read never blocks. It returns 0 and no error if nothing has arrived.
func (s *Socket) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	var n int
	var errno syscall.Errno
	if s.trusted() {
		n, errno = Recv(s.source.fd, b)
	} else {
		n, errno = s.warily(unix.SYS_RECVFROM, b, unix.MSG_DONTWAIT)
	}
	switch {
	case errno != 0:
		return 0, failure(errno)
	case n == 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

// Write never blocks. It returns how much the kernel had room for, and so can
// be short without an error.
func (s *Socket) Write(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	var n int
	var errno syscall.Errno
	if s.trusted() {
		n, errno = send(s.source.fd, b)
	} else {
		n, errno = s.warily(unix.SYS_SENDTO, b, sendFlags)
	}
	if errno != 0 {
		return 0, failure(errno)
	}
	return n, nil
}

const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL

func (s *Socket) warily(call uintptr, b []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.Syscall6(call, uintptr(s.source.fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags, 0, 0)
	return int(n), errno
}

func failure(errno syscall.Errno) error {
	if errno == unix.EAGAIN || errno == unix.EINTR {
		return nil
	}
	return errno
}

// SyscallConn implements [syscall.Conn]. The result cannot wait.
func (s *Socket) SyscallConn() (syscall.RawConn, error) {
	if s.closed {
		return nil, net.ErrClosed
	}
	s.private = false
	return Descriptor(s.source.fd), nil
}

// A Descriptor is a syscall.RawConn that cannot wait.
type Descriptor int

// Control calls f with the descriptor.
func (d Descriptor) Control(f func(uintptr)) error { f(uintptr(d)); return nil }

// Read is not supported.
func (Descriptor) Read(func(uintptr) bool) error { return errors.ErrUnsupported }

// Write is not supported.
func (Descriptor) Write(func(uintptr) bool) error { return errors.ErrUnsupported }

// Serve has h called from now on when the socket, which must not be set to linger,
// is readable or has hung up. It returns the source to wait on, which is the
// group's if g is not nil. After a failure the socket can only be closed.
//
// If nothing but a wait is likely to need the socket soon, say so with patient. An
// owner that did the work of its last Drive then keeps it, as after any other wait.
func (s *Socket) Serve(h Engine, g *Group, patient bool) (*Source, error) {
	if err := s.Join(); err != nil {
		return nil, err
	}
	if g != nil {
		s.unregister()
	}
	s.source.mu.Lock()
	s.source.engine = h
	s.source.mu.Unlock()
	s.mu.Lock()
	s.served.Store(true)
	s.mu.Unlock()
	s.source.watch(Readable | Hangup)
	if g != nil {
		return g.add(&s.source)
	}
	if patient && s.attended && s.source.borrow() {
		defer s.source.giveBack(true)
	}
	return &s.source, s.register()
}

// Watch changes what the handler is called for. Its calls must not overlap.
func (s *Socket) Watch(interest Readiness) { s.source.watch(interest) }

// Join gets what waiting needs, such as descriptors. Drive and Serve call it, and
// so may an owner that would rather fail before it has said anything to the peer.
func (s *Socket) Join() (err error) {
	switch {
	case s.closed:
		err = net.ErrClosed
	case s.source.poller == nil:
		s.source.poller, err = holdBackground()
	}
	return err
}

// register puts the socket in the background's set, unless it is there. Only the
// owner changes source.set, so it may read that without the lock.
func (s *Socket) register() error {
	if s.source.set != nil {
		return nil
	}
	return s.source.poller.set.add(&s.source)
}

func (s *Socket) unregister() {
	switch source := &s.source; {
	case source.group != nil:
		source.group.remove(source)
	case source.set != nil:
		source.set.remove(source)
	}
}

// release lets go of everything but the descriptor.
func (s *Socket) release() {
	s.closed = true
	if s.source.poller != nil {
		s.source.retire()
		s.unregister()
		releaseBackground()
	}
}

// File moves the socket to Go's netpoller. The file owns it from then on.
func (s *Socket) File() *os.File {
	s.release()
	return os.NewFile(uintptr(s.source.fd), "tcp")
}

// Close closes the socket. It always returns nil, and may be called again.
func (s *Socket) Close() error {
	if s.closed {
		return nil
	}
	if s.release(); s.trusted() {
		_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(s.source.fd), 0, 0)
	} else {
		_ = unix.Close(s.source.fd)
	}
	return nil
}
