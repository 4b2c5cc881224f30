package poll

import (
	"context"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/deadline"
)

// Poll does the work that is ready, without waiting. A busy caller will poll
// again soon. s may be nil.
func (s *Source) Poll(busy bool) {
	if s == nil {
		return
	}
	if s = s.direct(); busy && s.borrow() {
		defer s.giveBack(true)
		s.poller.keeper.tend(deadline.Now())
	}
	s.probe(0)
}

// probe tries for work that may not be there. Reading a socket outright is
// quicker than asking first, so in a set it tries the last active member.
func (s *Source) probe(how Readiness) {
	if set, ok := s.handler.(*epoll); ok {
		if last := set.last.Load(); last != nil {
			last.probe(0)
		}
	}
	s.handler.Ready(s.wants()&^Hangup | how)
}

// Wait returns when w is woken or ctx ends. If it can, it does the source's work
// meanwhile, spinning at first for up to spin. s may be nil.
func (s *Source) Wait(ctx context.Context, w *Waiter, spin time.Duration) {
	switch {
	case s == nil:
		w.park(ctx)
	case !s.direct().attend(ctx, w, spin, true):
		s.park(ctx, w)
	}
}

// park waits, and leaves the source's work to others.
func (s *Source) park(ctx context.Context, w *Waiter) {
	s.demand.parked.Add(1)
	s.reclaimAll()
	ticket := s.poller.crowd.enter()
	w.park(ctx)
	s.poller.crowd.leave(ticket)
	s.demand.parked.Add(-1)
}

// attend does the source's work for as long as it may, and reports whether the
// wait is over. With keep, a caller that was woken is expected back.
func (s *Source) attend(ctx context.Context, w *Waiter, spin time.Duration, keep bool) bool {
	now := deadline.Now()
	var b *bell
	if spin == 0 {
		if b = s.poller.lendBell(now); b == nil {
			return false
		}
	}
	if s.borrow() {
		s.poller.keeper.tend(now)
		if spin > 0 && !s.spin(ctx, w, now, spin) {
			b = s.poller.lendBell(deadline.Now())
		}
		if b != nil {
			s.doze(ctx, w, b)
		}
		s.giveBack(keep && w.Woken())
	}
	if b != nil {
		b.giveBack()
	}
	return w.Woken() || ctx.Err() != nil
}

func (s *Source) worthAttending() bool { return !s.retired.Load() && s.whole() }

// spin probes until limit after start, and reports whether w was woken.
func (s *Source) spin(ctx context.Context, w *Waiter, start, limit time.Duration) bool {
	for now := start; now-start < limit && ctx.Err() == nil && s.worthAttending(); now = deadline.Now() {
		if s.probe(Spinning); w.Woken() {
			return true
		}
	}
	return false
}

// doze sleeps in the kernel and does the source's work in turns, until the wait
// is over, the source is not worth it or the bell is recalled.
func (s *Source) doze(ctx context.Context, w *Waiter, b *bell) {
	b.follow(ctx)
	w.bell = b
	for ctx.Err() == nil && w.state.CompareAndSwap(running, polling) {
		events := s.sleep(b)
		w.state.CompareAndSwap(polling, running)
		if events != 0 {
			if s.handler.Ready(events); w.Woken() {
				return
			}
			now := deadline.Now()
			b.heard(now)
			s.poller.keeper.tend(now)
		}
		if !s.worthAttending() || b.recalled() {
			return
		}
	}
}

// sleep waits in the kernel for the source or the bell, and returns what the
// source is ready for.
func (s *Source) sleep(b *bell) Readiness {
	fds := [...]unix.PollFd{{Fd: int32(b.fd), Events: unix.POLLIN}, {Fd: -1}}
	s.sleeper.Store(b) // whoever changes what is read next finds the bell
	if interest := s.wants(); interest != 0 {
		fds[1] = unix.PollFd{Fd: int32(s.fd), Events: int16(interest.events())}
	}
	if s.worthAttending() {
		_, _, _ = syscall.Syscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds)), uintptr(len(fds)), 0, 0, 0, 0) // fails only after a signal
	}
	s.sleeper.Store(nil)
	if fds[0].Revents != 0 {
		b.silence()
	}
	return readinessOf(uint32(fds[1].Revents))
}
