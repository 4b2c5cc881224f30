package poll

import (
	"cmp"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An epoll is the descriptor of an epoll set.
type epoll int

// An eventBatch holds what one epoll_wait returns.
type eventBatch [32]unix.EpollEvent

// eventsFor returns what a socket is watched for. Writability is only for one that
// needs it, since any other would report it at once.
func eventsFor(writable bool) uint32 {
	const always = unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET
	if writable {
		return always | unix.EPOLLOUT
	}
	return always
}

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

// A timerFD is a timerfd. Unlike one of Go's timers, it ends a sleep in the kernel,
// and can be put off without waking a thread.
type timerFD int

// set makes t report an event after d, and no sooner.
func (t timerFD) set(d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	_, _, _ = syscall.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(t), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0) // the arguments are valid
}

// descriptors are made one after another and closed together. The first error is kept.
type descriptors struct {
	open []int
	err  error
}

func (d *descriptors) keep(call string, fd int, err error) int {
	if err == nil {
		d.open = append(d.open, fd)
	}
	d.err = cmp.Or(d.err, os.NewSyscallError(call, err))
	return fd
}

func (d *descriptors) add(set epoll, fd int, events uint32, id int32) int {
	d.err = cmp.Or(d.err, set.control(unix.EPOLL_CTL_ADD, fd, events, id))
	return fd
}

func (d *descriptors) newEpoll() epoll {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return epoll(d.keep("epoll_create1", fd, err))
}

func (d *descriptors) newEventFD(in epoll, id int32) int {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return d.add(in, d.keep("eventfd", fd, err), unix.EPOLLIN, id)
}

func (d *descriptors) newTimer(in epoll, id int32) timerFD {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	return timerFD(d.add(in, d.keep("timerfd_create", fd, err), unix.EPOLLIN|unix.EPOLLET, id))
}

func (d *descriptors) close() {
	for _, fd := range d.open {
		_ = unix.Close(fd)
	}
}
