package transport

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// kernelSleep is how long a waiter sleeps in the kernel with nothing
	// happening, before it frees its thread for a busier one and parks.
	kernelSleep = 20 * time.Millisecond

	// reclaimTick is how often the background checks whether a busy-polling
	// caller has stayed away.
	reclaimTick = time.Millisecond
)

// A source is a descriptor in an epoll set: a socket, or a CQ's set of sockets.
//
// The background serves it, until a caller that would otherwise sleep borrows
// it. The caller mutes it in the background's set and polls it itself, so that
// the kernel wakes just the thread that wants the data.
type source struct {
	fd     int
	target interface{ ready(readiness) }
	set    *epoll
	id     int32

	mu       sync.Mutex // guards the fields below
	interest readiness  // what the target wants
	armed    readiness  // what the set watches for
	muted    bool
	retired  bool // the descriptor is closed, or about to be
	borrowed bool
	sleeper  *bell // rings the borrower out of the kernel; nil unless it is there

	// A busy-polling caller leaves the source muted, and reclaim unmutes it.
	reclaim    *time.Timer
	reclaiming bool // the timer is running
	visited    bool // a caller has been here since the last tick
}

func (s *source) watch(interest readiness) {
	s.mu.Lock()
	if s.interest != interest {
		s.interest = interest
		s.arm()
		s.interrupt()
	}
	s.mu.Unlock()
}

func (s *source) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = true
	stopTimer(s.reclaim)
	s.interrupt()
}

func (s *source) interrupt() {
	if s.sleeper != nil {
		s.sleeper.ring()
	}
}

// arm brings the set in line with the source's state.
func (s *source) arm() {
	want := s.interest
	if s.muted {
		want = 0
	}
	if want != s.armed && !s.retired {
		s.armed = want
		_ = s.set.control(unix.EPOLL_CTL_MOD, s) // changing a member allocates nothing, and cannot fail
	}
}

func (s *source) borrow() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.borrowed || s.retired {
		return false
	}
	s.borrowed, s.muted = true, true
	s.arm()
	return true
}

// giveBack ends a loan. If the caller is expected back soon, the source stays
// muted until it has been away for a whole tick.
func (s *source) giveBack(soon bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.borrowed, s.visited = false, true
	switch {
	case !soon:
		s.muted = false
		s.arm()
	case s.reclaiming || s.retired:
	case s.reclaim == nil:
		s.reclaiming, s.reclaim = true, time.AfterFunc(reclaimTick, s.tick)
	default:
		s.reclaiming = true
		s.reclaim.Reset(reclaimTick)
	}
}

func (s *source) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.borrowed || s.retired:
		s.reclaiming = false
	case s.visited:
		s.visited = false
		s.reclaim.Reset(reclaimTick)
	default:
		s.reclaiming, s.muted = false, false
		s.arm()
	}
}

// poll does the work that is ready, without waiting. A nil source has none.
func (s *source) poll(busy bool) {
	if s == nil {
		return
	}
	if busy && s.borrow() {
		defer s.giveBack(true)
	}
	s.probe()
}

// probe tries for work that may not be there. Reading a socket outright is
// quicker than asking first, so in a set it tries the last active member.
func (s *source) probe() {
	if set, ok := s.target.(*epoll); ok {
		if last := set.last.Load(); last != nil {
			if last.probe(); set.size.Load() == 1 {
				return
			}
		}
	}
	s.mu.Lock()
	interest := s.interest
	s.mu.Unlock()
	s.target.ready(interest &^ hangup)
}

// wait returns when w is woken or ctx ends. If it can, it does the source's work
// meanwhile, spinning at first for up to spin. The source may be nil.
func (s *source) wait(ctx context.Context, w *waiter, spin time.Duration) {
	if s != nil {
		s.drive(ctx, w, spin)
	}
	if ctx.Err() == nil {
		w.park(ctx)
	}
}

func (s *source) drive(ctx context.Context, w *waiter, spin time.Duration) {
	if spin > 0 {
		if !s.borrow() {
			return
		}
		defer func() { s.giveBack(w.woken()) }()
		for start := time.Since(epoch); ctx.Err() == nil && time.Since(epoch)-start < spin; {
			if s.probe(); w.woken() {
				return
			}
		}
	}

	b := background.lendBell()
	if b == nil {
		return
	}
	defer background.returnBell(b)
	if spin == 0 {
		if !s.borrow() {
			return
		}
		defer s.giveBack(false)
	}
	b.follow(ctx)
	w.bell = b
	for ctx.Err() == nil && w.state.CompareAndSwap(running, polling) {
		events, active := s.sleep(b)
		w.state.CompareAndSwap(polling, running)
		if events != 0 {
			s.target.ready(events)
		}
		if !active {
			return
		}
	}
}

// sleep waits in the kernel for the source or the bell, and returns what the
// source is ready for. Active is false if there is no point in sleeping again.
func (s *source) sleep(b *bell) (events readiness, active bool) {
	fds := [...]unix.PollFd{{Fd: int32(b.fd), Events: unix.POLLIN}, {Fd: -1}}
	s.mu.Lock()
	if s.retired {
		s.mu.Unlock()
		return 0, false
	}
	if s.interest != 0 {
		fds[1] = unix.PollFd{Fd: int32(s.fd), Events: int16(s.interest.events())}
	}
	s.sleeper = b
	s.mu.Unlock()

	n, _ := unix.Poll(fds[:], int(kernelSleep/time.Millisecond)) // -1 after a signal

	s.mu.Lock()
	s.sleeper = nil
	s.mu.Unlock()
	if fds[0].Revents != 0 {
		b.silence()
	}
	return readinessOf(uint32(fds[1].Revents)), n != 0
}
