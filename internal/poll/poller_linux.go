package poll

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/fifo"
)

// idleLinger keeps the poller between connections that follow each other.
const idleLinger = 100 * time.Millisecond

// The ids of the members of the main set that are not sockets.
const (
	wakeID int32 = -1 - iota
	busySetID
	leaseID
)

// A poller is the process's epoll sets, and the queues of sockets that are due a turn.
type poller struct {
	set     epoll    // the main set
	file    *os.File // the same, in Go's netpoller
	wakeFD  int      // an eventfd in the main set, which wakes the dispatcher
	busy    busySet
	workMax int
	worker  func() // work, kept so that starting it allocates nothing

	users  atomic.Int32 // see acquire
	queued atomic.Int32 // the length of ready and backlog together

	mu      sync.Mutex        // guards the fields below, and each socket's place
	sockets map[int32]*Socket // by an id, since descriptors are reused while old events are in flight
	lastID  int32
	ready   fifo.Queue[*Socket] // due a short turn
	backlog fifo.Queue[*Socket] // due a long turn
	workers int
}

// The poller exists only while there are sockets, so that a program that has closed
// them all has no goroutine or descriptor left.
var (
	current atomic.Pointer[poller]

	lifetime struct {
		mu      sync.Mutex // guards the fields below, and changes of current
		sockets int
		idle    *time.Timer
	}
)

// join returns the poller, which then runs until a call of leave.
func join() (*poller, error) {
	lifetime.mu.Lock()
	defer lifetime.mu.Unlock()
	if current.Load() == nil {
		p, err := startPoller()
		if err != nil {
			return nil, err
		}
		current.Store(p)
	}
	lifetime.sockets++
	return current.Load(), nil
}

func leave() {
	lifetime.mu.Lock()
	defer lifetime.mu.Unlock()
	if lifetime.sockets--; lifetime.sockets > 0 {
		return
	}
	if lifetime.idle == nil {
		lifetime.idle = time.AfterFunc(idleLinger, stopIfIdle)
	} else {
		lifetime.idle.Reset(idleLinger)
	}
}

func stopIfIdle() {
	lifetime.mu.Lock()
	defer lifetime.mu.Unlock()
	if p := current.Load(); p != nil && lifetime.sockets == 0 {
		current.Store(nil)
		p.release()
	}
}

// acquire keeps the poller's descriptors open until release, and reports false if
// it is too late. The poller's being current counts as one user.
func (p *poller) acquire() bool {
	for p != nil {
		if n := p.users.Load(); n == 0 {
			break
		} else if p.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (p *poller) release() {
	if p.users.Add(-1) == 0 {
		go p.close() // which waits for the dispatcher
	}
}

func startPoller() (*poller, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(set, true) // which makes NewFile give it to the netpoller
	p := &poller{set: epoll(set), file: os.NewFile(uintptr(set), "epoll"), workMax: runtime.GOMAXPROCS(0), sockets: map[int32]*Socket{}}
	if p.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		p.file.Close()
		return nil, os.NewSyscallError("eventfd", err)
	}
	// A deadline can be set only on a file that the netpoller has taken.
	if err := errors.Join(p.file.SetDeadline(time.Time{}), p.set.control(unix.EPOLL_CTL_ADD, p.wakeFD, unix.EPOLLIN|unix.EPOLLET, wakeID)); err != nil {
		p.close()
		return nil, err
	}
	p.worker = p.work
	p.users.Store(1)
	go p.dispatch()
	return p, nil
}

func (p *poller) close() {
	p.file.Close()
	_ = unix.Close(p.wakeFD)
	p.busy.close()
}

// dispatch gives short turns whenever the netpoller reports the main set, and
// starts workers for the backlog.
func (p *poller) dispatch() {
	raw, _ := p.file.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(uintptr) bool {
		for p.collect(p.set) {
			p.serve()
			runtime.Gosched()
		}
		p.serve()
		return false // wait again; closing the file ends the loop
	})
}

// collect queues the sockets that have events in a set, and reports whether there
// may be more.
func (p *poller) collect(set epoll) (more bool) {
	var batch [64]unix.EpollEvent
	events := Pending(int(set), batch[:])
	for _, e := range events {
		switch e.Fd {
		case wakeID:
		case busySetID:
			more = p.busy.open.Load() && p.collect(p.busy.set) || more
		case leaseID:
			p.endLease()
		default:
			p.mu.Lock()
			if s := p.sockets[e.Fd]; s != nil && s.notify(readinessOf(e.Events)) {
				p.enqueue(s, &p.ready)
			}
			p.mu.Unlock()
		}
	}
	return more || len(events) == len(batch)
}
