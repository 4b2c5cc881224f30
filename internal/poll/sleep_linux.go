package poll

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A goroutine in an ordinary system call keeps its P, the right to run Go code, until
// the runtime's monitor notices, and a busy one keeps it for good. That starves the
// application. But giving the P up costs a small message half its time again, and so
// does sleeping in Go's netpoller. So a sleeper that has been woken may keep its P,
// unless it is the only one, for half as long as Go lets any goroutine compute.
const keepTime = 5 * time.Millisecond

// A sleeper is a place for one goroutine at a time to sleep in the kernel.
type sleeper struct {
	set     epoll
	timer   timerFD     // in set; it ends the keeping
	keeping atomic.Bool // sleeps keep the P
	batch   eventBatch
}

// sleep returns the set's next events, which may be none.
func (s *sleeper) sleep(mayKeepP bool) []unix.EpollEvent {
	if !mayKeepP {
		return s.batch[:sleepWithoutP(s.set, &s.batch)]
	}
	if !s.keeping.Load() {
		events := s.batch[:sleepWithoutP(s.set, &s.batch)]
		s.keeping.Store(true)
		s.timer.set(keepTime)
		return events
	}
	n, _, errno := syscall.Syscall6(unix.SYS_EPOLL_PWAIT, uintptr(s.set), uintptr(unsafe.Pointer(&s.batch)), uintptr(len(s.batch)), ^uintptr(0), 0, 0)
	if errno != 0 { // a signal
		return nil
	}
	return s.batch[:n]
}

//go:nosplit
//go:norace
//go:nocheckptr
func sleepWithoutP(set epoll, batch *eventBatch) int {
	for {
		entersyscallblock()
		n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(set), uintptr(unsafe.Pointer(batch)), uintptr(len(batch)), ^uintptr(0), 0, 0)
		exitsyscall()
		if errno == 0 {
			return int(n)
		}
	}
}

// The runtime keeps these two for use from outside it (go.dev/issue/67401).

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
