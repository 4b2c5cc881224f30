package poll

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A timer is a timerfd. Unlike one of Go's it can be put off without waking a
// thread, and goes off on time while the application computes.
type timer int

const atOnce = time.Nanosecond

func newTimer() (timer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	return timer(fd), os.NewSyscallError("timerfd_create", err)
}

// set makes t readable after d and not before, or never if d is 0.
func (t timer) set(d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	_, _, _ = syscall.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(t), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0) // the arguments are valid
}

func (t timer) close() { _ = unix.Close(int(t)) }
