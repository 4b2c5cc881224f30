package transport

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// eventBatch is how many events one epoll_wait returns.
const eventBatch = 32

// An epoll is a level-triggered set of sources.
type epoll struct {
	fd   int
	size atomic.Int32
	last atomic.Pointer[source] // the member that was ready most recently

	mu      sync.Mutex        // guards the fields below
	members map[int32]*source // by an id, since descriptors are reused while old events are in flight
	lastID  int32
	closed  bool
}

func newEpoll() (*epoll, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &epoll{fd: fd, members: make(map[int32]*source)}, nil
}

func (e *epoll) add(s *source) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.lastID++; e.members[e.lastID] != nil; {
		e.lastID++
	}
	s.set, s.id, s.armed = e, e.lastID, s.interest
	if err := e.control(unix.EPOLL_CTL_ADD, s); err != nil {
		return os.NewSyscallError("epoll_ctl", err)
	}
	e.members[s.id] = s
	e.size.Add(1)
	return nil
}

// remove takes s out before its descriptor is closed. Closing alone would not,
// while another process has a copy.
func (e *epoll) remove(s *source) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.retire()
	_ = e.control(unix.EPOLL_CTL_DEL, s) // it is a member
	delete(e.members, s.id)
	e.last.CompareAndSwap(s, nil)
	e.size.Add(-1)
}

func (e *epoll) control(op int, s *source) error {
	event := unix.EpollEvent{Events: s.armed.events(), Fd: s.id}
	if s.armed == 0 {
		event.Events = unix.EPOLLONESHOT // errors cannot be masked, so let them fire only once
	}
	return unix.EpollCtl(e.fd, op, s.fd, &event)
}

func (e *epoll) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	_ = unix.Close(e.fd)
}

// ready serves the members that are ready now. It makes a set the target of a source.
func (e *epoll) ready(readiness) {
	var events [eventBatch]unix.EpollEvent
	n := 0
	e.mu.Lock()
	if !e.closed {
		n, _ = unix.EpollWait(e.fd, events[:], 0) // after EINTR, the set is still ready
	}
	e.mu.Unlock()
	e.serve(events[:max(n, 0)])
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
			s.target.ready(readinessOf(event.Events))
		}
	}
}

// events returns r as epoll's event bits, which are poll's too.
func (r readiness) events() uint32 {
	var events uint32
	if r&readable != 0 {
		events |= unix.EPOLLIN
	}
	if r&writable != 0 {
		events |= unix.EPOLLOUT
	}
	if r&hangup != 0 {
		events |= unix.EPOLLRDHUP
	}
	return events
}

func readinessOf(events uint32) readiness {
	if events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
		return readable | writable | hangup
	}
	var r readiness
	for _, kind := range [...]readiness{readable, writable, hangup} {
		if events&kind.events() != 0 {
			r |= kind
		}
	}
	return r
}
