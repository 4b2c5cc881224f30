package poll

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An epoll is the descriptor of an epoll set.
type epoll int

// socketEvents is what every socket is watched for. Writability is added only for
// one that needs it, since a new socket would report it at once.
const socketEvents = unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET

func (e epoll) control(op, fd int, events uint32, id int32) error {
	event := unix.EpollEvent{Events: events, Fd: id}
	_, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(e), uintptr(op), uintptr(fd), uintptr(unsafe.Pointer(&event)), 0, 0)
	if errno != 0 {
		return os.NewSyscallError("epoll_ctl", errno)
	}
	return nil
}

// Pending returns what an epoll set has to report, in events. It does not wait.
func Pending(epollFD int, events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epollFD), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 { // not even EINTR can happen without a timeout
		return nil
	}
	return events[:n]
}

func readinessOf(events uint32) (r Readiness) {
	if events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
		return Readable | Writable | Hangup
	}
	if events&unix.EPOLLIN != 0 {
		r |= Readable
	}
	if events&unix.EPOLLOUT != 0 {
		r |= Writable
	}
	if events&unix.EPOLLRDHUP != 0 {
		r |= Readable | Hangup
	}
	return r
}
