package poll

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An eventBatch holds what one epoll_wait returns.
type eventBatch [32]unix.EpollEvent

// An epoll is a level-triggered set of sources.
type epoll struct {
	fd   int
	last atomic.Pointer[Source] // the member that was ready most recently

	mu      sync.Mutex        // guards the fields below
	members map[int32]*Source // by an id, since descriptors are reused while old events are in flight
	lastID  int32
	closed  bool
}

func newEpoll() (*epoll, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &epoll{fd: fd, members: make(map[int32]*Source)}, nil
}

// add takes a source that is in no set. The kernel does not hear of a muted one yet.
func (e *epoll) add(s *Source) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for e.lastID++; e.members[e.lastID] != nil; {
		e.lastID++
	}
	if s.id = e.lastID; !s.muted {
		if err := e.enter(s); err != nil {
			return err
		}
	}
	s.set, e.members[s.id] = e, s
	return nil
}

// remove takes s out before its descriptor is closed. Closing alone would not,
// while another process has a copy.
func (e *epoll) remove(s *Source) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	e.leave(s)
	s.set = nil
	delete(e.members, s.id)
	e.last.CompareAndSwap(s, nil)
}

// census returns the number of members, and the member if there is only one.
func (e *epoll) census() (n int, only *Source) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.members) == 1 {
		for _, only = range e.members {
			break
		}
	}
	return len(e.members), only
}

// enter gives the kernel a member that it does not have.
func (e *epoll) enter(s *Source) error {
	s.armed = s.wants()
	if errno := e.control(unix.EPOLL_CTL_ADD, s); errno != 0 {
		return os.NewSyscallError("epoll_ctl", errno)
	}
	s.entered = true
	return nil
}

// leave takes a member away from the kernel, if that has it.
func (e *epoll) leave(s *Source) {
	if s.entered {
		s.entered = false
		_ = e.control(unix.EPOLL_CTL_DEL, s)
	}
}

func (e *epoll) control(op int, s *Source) syscall.Errno {
	event := unix.EpollEvent{Events: s.armed.events(), Fd: s.id}
	if s.armed == 0 {
		event.Events = unix.EPOLLONESHOT // errors cannot be masked, so let them fire only once
	}
	_, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(e.fd), uintptr(op), uintptr(s.fd), uintptr(unsafe.Pointer(&event)), 0, 0)
	return errno
}

func (e *epoll) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	_ = unix.Close(e.fd)
}

// Ready serves the members that are ready now. It makes a set the handler of a source.
func (e *epoll) Ready(Readiness) {
	var batch eventBatch
	e.serve(e.pending(&batch))
}

// pending returns the events that there are now.
func (e *epoll) pending(batch *eventBatch) []unix.EpollEvent {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil
	}
	return Pending(e.fd, batch[:])
}

// Pending returns what an epoll set has to report, in events. It does not wait.
func Pending(epollFD int, events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epollFD), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 { // not even EINTR can happen without a timeout
		return nil
	}
	return events[:n]
}

func (e *epoll) serve(events []unix.EpollEvent) {
	for _, event := range events {
		e.mu.Lock()
		s := e.members[event.Fd]
		if s != nil {
			e.last.Store(s)
		}
		e.mu.Unlock()
		if s != nil {
			s.handler.Ready(readinessOf(event.Events))
		}
	}
}

// events returns r as epoll's event bits, which are poll's too.
func (r Readiness) events() uint32 {
	var events uint32
	if r&Readable != 0 {
		events |= unix.EPOLLIN
	}
	if r&Writable != 0 {
		events |= unix.EPOLLOUT
	}
	if r&Hangup != 0 {
		events |= unix.EPOLLRDHUP
	}
	return events
}

func readinessOf(events uint32) Readiness {
	if events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
		return Readable | Writable | Hangup
	}
	var r Readiness
	for kind := Readable; kind <= Hangup; kind <<= 1 {
		if events&kind.events() != 0 {
			r |= kind
		}
	}
	return r
}
