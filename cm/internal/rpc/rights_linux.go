package rpc

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/poll"
)

// sendRights sends a frame and the descriptor fd on a Unix socket, without waiting.
func sendRights(to uintptr, frame []byte, fd uintptr) error {
	return os.NewSyscallError("sendmsg", unix.Sendmsg(int(to), frame, unix.UnixRights(int(fd)), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL))
}

// takeRights returns the first descriptor in the control messages, if there is
// one, and closes the others.
func takeRights(oob []byte) (first Passed) {
	messages, _ := unix.ParseSocketControlMessage(oob)
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			if first == nil {
				first = poll.Adopt(fd)
			} else {
				unix.Close(fd)
			}
		}
	}
	return first
}

// DeviceOf returns the index of the port that a socket is bound to, or 0.
func DeviceOf(s syscall.Conn) (index int) {
	if raw, err := s.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { index, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX) })
	}
	return index
}

// DefaultDevice returns the name of the port that this process's new sockets are bound
// to, as "ip vrf exec" arranges, or "".
func DefaultDevice() string {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	name, _ := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
	return name
}
