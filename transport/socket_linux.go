package transport

import (
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A socket is the link over a descriptor of our own. It stays out of Go's
// netpoller, which would wake a thread of its own for every packet.
type socket struct {
	source
	group *group
}

// attach makes conn qp's link, and returns the source that its callers wait on.
// It closes conn if it fails.
func attach(conn io.ReadWriteCloser, qp *QP) (link, *source, error) {
	// Not any syscall.Conn: a type that wraps a socket may change its bytes.
	var bare syscall.Conn
	switch conn := conn.(type) {
	case *net.TCPConn:
		bare = conn
	case *os.File:
		bare = conn
	default:
		return newPump(conn, qp), nil, nil
	}
	fd, err := duplicate(bare)
	_ = conn.Close()
	if err != nil {
		return nil, nil, err
	}

	s := &socket{source: source{fd: fd, target: qp, interest: readable | hangup}}
	waitOn := &s.source
	if cq := qp.config.homeCQ(); cq != nil {
		s.group = &cq.sockets
		waitOn, err = s.group.add(&s.source)
		if other := qp.config.SendCQ; err == nil && other != nil && other != cq {
			waitOn.share()
		}
	} else {
		err = background.add(&s.source)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, nil, err
	}
	return s, waitOn, nil
}

// duplicate returns a non-blocking copy of conn's descriptor.
func duplicate(conn syscall.Conn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	if controlErr := raw.Control(func(original uintptr) {
		fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0)
	}); controlErr != nil {
		return 0, controlErr
	}
	if err != nil {
		return 0, os.NewSyscallError("dup", err)
	}
	// Both succeed on any TCP socket.
	_ = unix.SetNonblock(fd, true)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	return fd, nil
}

func (s *socket) read(b []byte) (int, error) {
	n, err := recv(s.fd, b)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, again(err)
}

func (s *socket) write(b []byte) (int, error) {
	n, err := send(s.fd, b)
	return n, again(err)
}

func again(err error) error {
	if errno, ok := err.(syscall.Errno); ok && (errno == syscall.EAGAIN || errno == syscall.EINTR) { //nolint:errorlint // never wrapped, and a spinner asks often
		return errAgain
	}
	return err
}

func (s *socket) mss() int {
	mss, err := unix.GetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	if err != nil || mss <= 0 {
		return fallbackMSS
	}
	return mss
}

func (s *socket) closeWrite() {
	_ = unix.Shutdown(s.fd, unix.SHUT_WR) // a dead socket fails its next read
}

func (s *socket) delivered() bool {
	unacknowledged, _ := unix.IoctlGetUint32(s.fd, unix.SIOCOUTQ)
	return unacknowledged <= 1 // the FIN counts as a byte
}

func (s *socket) close(reset bool) {
	if s.group != nil {
		s.group.remove(&s.source)
	} else {
		background.remove(&s.source)
	}
	if reset {
		_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	_ = unix.Close(s.fd)
}
