package poll

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// leaseTime is how long the busy set stays with the spinners after the last call
// of Spin. They renew the lease well before that, so that no other thread wakes.
const (
	leaseTime  = time.Millisecond
	renewAfter = leaseTime / 2
)

// A busySet holds the sockets that callers may spin on. It is one member of the main
// set, and is muted there while they do: spinning gains nothing if each packet also
// wakes the dispatcher.
type busySet struct {
	open    atomic.Bool  // the descriptors exist, and never change again
	renewAt atomic.Int64 // when a spinner is to renew the lease; 0 if there is none

	mu    sync.Mutex // guards opening, and changes of the lease
	fds   descriptors
	set   epoll
	timer timerFD

	detached detachment
}

var epoch = time.Now()

// Spin is Help for a caller that polls without pause. It gives turns to the busy
// sockets, which nobody else then watches until StopSpinning or for up to 1 ms.
func Spin() {
	p := current.Load()
	if !p.acquire() {
		return
	}
	if b := &p.busy; b.open.Load() {
		if now := time.Since(epoch); int64(now) >= b.renewAt.Load() {
			p.renewLease(now)
			p.collect(p.set)
		}
		p.reattachIfUnread()
		p.collect(b.set)
		p.spinTurns()
	} else {
		p.help()
	}
	p.release()
}

// spinTurns is the spinner's share of the work. Its core is taken anyway, so it serves one
// socket of the backlog itself, and leaves only the others to workers.
func (p *poller) spinTurns() {
	if p.queued.Load() == 0 {
		return
	}
	p.runReady()
	s := p.pop(&p.backlog)
	p.startWorkers()
	if p.run(s, Long); p.busy.renewAt.Load() == 0 { // the lease has ended meanwhile
		p.startWorkers()
	}
}

// StopSpinning gives the busy sockets back to the dispatcher, for a caller that is
// about to sleep.
func StopSpinning() {
	if p := current.Load(); p != nil && p.busy.renewAt.Load() != 0 && p.acquire() {
		p.endLease()
		p.startWorkers()
		p.release()
	}
}

func (p *poller) renewLease(now time.Duration) {
	b := &p.busy
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.renewAt.Swap(int64(now+renewAfter)) == 0 {
		_ = p.set.control(unix.EPOLL_CTL_MOD, int(b.set), 0, busySetID) // changing a member cannot fail
	} else {
		b.detached.allowed.Store(true)
	}
	b.timer.set(leaseTime)
}

func (p *poller) endLease() {
	b := &p.busy
	b.mu.Lock()
	defer b.mu.Unlock()
	b.detached.allowed.Store(false)
	if p.reattach(); b.renewAt.Swap(0) != 0 {
		_ = p.set.control(unix.EPOLL_CTL_MOD, int(b.set), unix.EPOLLIN, busySetID)
	}
}

// openBusySet returns the busy set, which is made for its first socket.
func (p *poller) openBusySet() (epoll, error) {
	b := &p.busy
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open.Load() {
		return b.set, nil
	}
	var fds descriptors
	set, timer := fds.newEpoll(), fds.newTimer(p.set, leaseID)
	if fds.add(p.set, int(set), unix.EPOLLIN, busySetID); fds.err != nil {
		fds.close()
		return 0, fds.err
	}
	b.fds, b.set, b.timer = fds, set, timer
	b.open.Store(true)
	return set, nil
}
