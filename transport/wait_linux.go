package transport

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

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
	s.target.ready(s.wants() &^ hangup)
}

// wait returns when w is woken or ctx ends. If it can, it does the source's work
// meanwhile, spinning at first for up to spin. The source may be nil.
func (s *source) wait(ctx context.Context, w *waiter, spin time.Duration) {
	if s != nil {
		if s.drive(ctx, w, spin); w.woken() || ctx.Err() != nil {
			return
		}
		s.countParked(1)
		defer s.countParked(-1)
	}
	w.park(ctx)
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
		defer func() { s.giveBack(w.woken()) }()
	}
	b.follow(ctx)
	w.bell = b
	for ctx.Err() == nil && w.state.CompareAndSwap(running, polling) {
		events, active := s.sleep(b)
		w.state.CompareAndSwap(polling, running)
		if events != 0 {
			s.serve(events)
			b.heard()
		}
		if !active || b.recalled() {
			return
		}
	}
}

// serve does the work that the source is ready for. A set of one socket that
// waits only for input need not be asked which.
func (s *source) serve(events readiness) {
	if set, ok := s.target.(*epoll); ok && set.size.Load() == 1 {
		if only := set.last.Load(); only != nil && only.wants() == readable|hangup {
			only.target.ready(readable)
			return
		}
	}
	s.target.ready(events)
}

func (s *source) wants() readiness {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.interest
}

// sleep waits in the kernel for the source or the bell, and returns what the
// source is ready for. Active is false if the source is retired.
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

	_, _ = unix.Poll(fds[:], -1) // fails only after a signal

	s.mu.Lock()
	s.sleeper = nil
	s.mu.Unlock()
	if fds[0].Revents != 0 {
		b.silence()
	}
	return readinessOf(uint32(fds[1].Revents)), true
}
