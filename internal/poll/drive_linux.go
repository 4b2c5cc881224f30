package poll

import (
	"context"

	"github.com/warpcm/warpcm/internal/deadline"
)

// A Task is work on a socket that takes turns with the peer.
type Task interface {
	// Step does what it can without blocking, and returns what it must wait for
	// next, or 0 when it is finished.
	Step() Readiness
}

// A dispatcher is a socket as the handler of its own source.
type dispatcher Socket

func (s *dispatcher) Ready(r Readiness) {
	if s.served.Load() {
		s.source.engine.Ready(r)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.served.Load(): // the event will be reported again
	case s.task == nil: // it must wait for its next owner
		s.source.watch(0)
	default:
		if want := s.task.Step(); want != 0 {
			s.source.watch(want)
			return
		}
		s.task = nil
		s.source.watch(Readable | Hangup) // what comes next will want that
		s.waiter.Wake()
	}
}

// Drive waits until the socket is ready for want, and then has the task take
// steps until it is finished or ctx ends. The steps may run in any goroutine,
// but not after Drive has returned. It fails only if it cannot wait.
func (s *Socket) Drive(ctx context.Context, want Readiness, task Task) error {
	if s.private {
		return s.await(ctx, want, task)
	}
	for ; want != 0; want = task.Step() {
		if err := s.await(ctx, want, nothing{}); err != nil || ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// nothing is the task that is finished as soon as the socket is ready.
type nothing struct{}

func (nothing) Step() Readiness { return 0 }

func (s *Socket) await(ctx context.Context, want Readiness, task Task) error {
	if err := s.Join(); err != nil {
		return err
	}
	w := NewWaiter()
	defer w.Free()
	s.mu.Lock()
	s.task, s.waiter = task, w
	s.source.watch(want)
	s.mu.Unlock()

	var err error
	base := deadline.Follow(ctx, w)
	if s.attended = ctx.Err() != nil || s.source.attend(base, w, 0, false); !s.attended {
		if err = s.register(); err == nil {
			s.source.park(base, w)
		}
	}
	deadline.Follow(ctx, nil)
	s.mu.Lock()
	s.task, s.waiter = nil, nil
	s.mu.Unlock()
	return err
}
