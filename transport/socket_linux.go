package transport

import (
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/poll"
)

// A socket is the link over a descriptor of our own.
type socket struct{ *poll.Socket }

// A handler is a QP as package poll sees it.
type handler QP

func (h *handler) Ready(r poll.Readiness) { (*QP)(h).ready(r) }

func (h *handler) Lost(cause error) {
	(*QP)(h).Abort(cmerr.Wrap(cause, cmerr.PhaseData, "the kernel cannot watch the socket any more"))
}

// attach makes conn qp's link, and returns the source that its callers wait on.
// It closes conn if it fails.
func attach(conn io.ReadWriteCloser, qp *QP) (_ link, waitOn *poll.Source, err error) {
	var s *poll.Socket
	switch conn := conn.(type) { // not any syscall.Conn: a type that wraps a socket may change its bytes
	case *poll.Socket:
		s = conn
	case *net.TCPConn:
		s, err = takeOver(conn)
	case *os.File:
		s, err = takeOver(conn)
	default:
		return newPump(conn, qp), nil, nil
	}
	if err != nil {
		return nil, nil, err
	}

	var group *poll.Group
	if cq := qp.config.homeCQ(); cq != nil {
		group = &cq.sockets
		if other := qp.config.SendCQ; other != nil && other != cq {
			group.Share()
		}
	}
	if waitOn, err = s.Serve((*handler)(qp), group, qp.pd.empty()); err != nil {
		_ = s.Close()
		return nil, nil, err
	}
	return socket{s}, waitOn, nil
}

// takeOver moves conn's descriptor out of Go's netpoller, and closes conn.
func takeOver(conn interface {
	syscall.Conn
	io.Closer
}) (*poll.Socket, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if controlErr := raw.Control(func(original uintptr) {
		fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0)
	}); controlErr != nil {
		return nil, controlErr
	}
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	// These succeed on any TCP socket.
	_ = unix.SetNonblock(fd, true)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, new(unix.Linger)) // closing must not block
	return poll.Adopt(fd), nil
}

func (s socket) mss() int {
	mss, err := unix.GetsockoptInt(s.FD(), unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	if err != nil || mss <= 0 {
		return fallbackMSS
	}
	return mss
}

func (s socket) closeWrite() {
	_, _, _ = syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(s.FD()), unix.SHUT_WR, 0) // a dead socket fails its next read
}

func (s socket) delivered() bool {
	unacknowledged, _ := unix.IoctlGetUint32(s.FD(), unix.SIOCOUTQ)
	return unacknowledged <= 1 // the FIN counts as a byte
}

func (s socket) close(reset bool) {
	if reset {
		_ = unix.SetsockoptLinger(s.FD(), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	_ = s.Close()
}
