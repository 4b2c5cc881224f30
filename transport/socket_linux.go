package transport

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/tcpinfo"
	"github.com/warpcm/warpcm/internal/wire"
)

// A socket is the link over a descriptor of our own.
type socket struct {
	*poll.Socket
	handler poll.Handler
	lastMSS atomic.Int32
	written int64
	window  windowWait
}

// attach makes conn qp's link. It closes conn if it fails.
func attach(conn io.ReadWriteCloser, qp *QP) (_ link, err error) {
	s := &socket{handler: (*handler)(qp)}
	switch conn := conn.(type) { // not any syscall.Conn: a type that wraps a socket may change its bytes
	case *poll.Socket:
		s.Socket = conn
	case *net.TCPConn:
		s.Socket, err = adopt(poll.TakeOver(conn))
	case *os.File:
		s.Socket, err = adopt(poll.TakeOver(conn))
	default:
		return newPump(conn, s.handler), nil
	}
	if err != nil {
		return nil, err
	}
	s.lastMSS.Store(wire.MinMULPDU)
	if err := s.Serve(s.handler, qp.config.mode()); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func adopt(fd int, err error) (*poll.Socket, error) {
	if err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // succeeds on any TCP socket
	return poll.Adopt(fd), nil
}

func (s *socket) mss() int {
	mss, err := unix.GetsockoptInt(s.FD(), unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	if err != nil || mss <= 0 {
		return fallbackMSS
	}
	s.lastMSS.Store(int32(mss))
	return mss
}

func (s *socket) unacked() (int, bool) {
	var n int32
	_, _, _ = syscall.RawSyscall(unix.SYS_IOCTL, uintptr(s.FD()), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&n)))
	return int(n), true
}

func (s *socket) tcpInfo() (tcpinfo.Info, bool) { return tcpinfo.Of(s.FD()) }

func (s *socket) closeWrite() {
	_, _, _ = syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(s.FD()), unix.SHUT_WR, 0) // a dead socket fails its next read
}

func (s *socket) close(reset bool) {
	if s.window.timer != nil {
		s.window.timer.Stop()
	}
	if reset {
		_ = unix.SetsockoptLinger(s.FD(), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	_ = s.Close()
}
