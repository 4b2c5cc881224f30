package client

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// grace is how long a call whose context has ended waits for the daemon's own
// error, which names the step that was interrupted.
const grace = 250 * time.Millisecond

var errNoDescriptor = cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "the socket from the daemon was lost, because this process has no descriptor free: %w", syscall.EMFILE)

// timeLeft returns the timeout to give the daemon, or 0 for its default.
func timeLeft(ctx context.Context) time.Duration {
	if end, ok := ctx.Deadline(); ok {
		return max(time.Until(end), time.Microsecond)
	}
	return 0
}

// A promise passes a call's first answer to its caller, unless that has left.
type promise struct {
	claimed atomic.Bool
	answer  answer
	kept    chan struct{} // closed once answer is set
}

func newPromise() *promise { return &promise{kept: make(chan struct{})} }

// keep reports whether a was passed on.
func (p *promise) keep(a answer) bool {
	if p.claimed.Swap(true) {
		return false
	}
	p.answer = a
	close(p.kept)
	return true
}

// wait reports whether p is kept by the time that ctx ends.
func (p *promise) wait(ctx context.Context) bool {
	select {
	case <-p.kept:
	case <-ctx.Done():
		if !p.claimed.Load() {
			return false
		}
		<-p.kept
	}
	return true
}

// call makes a call that has one answer. If ctx has a deadline and m can carry
// a timeout, it should.
func (s *session) call(ctx context.Context, m *pb.AttachRequest, socket backend.Socket) answer {
	p := newPromise()
	id := s.begin(m, socket, func(a answer) {
		if !p.keep(a) {
			s.discard(a, context.Canceled)
		}
	})
	defer s.forget(id)
	return s.await(ctx, id, p)
}

// await waits for a call's first answer, and cancels the call if ctx ends.
func (s *session) await(ctx context.Context, id uint64, p *promise) answer {
	if p.wait(ctx) {
		return p.answer
	}
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) { // the daemon knows the deadline
		s.cancel(id)
	}
	last, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if !p.wait(last) {
		s.cancel(id)
		p.keep(answer{err: s.gaveUp(ctx.Err())})
		<-p.kept // whoever was first is about to finish
	}
	return p.answer
}

// setUp makes a call that is answered by a hand-off.
func (b *daemonBackend) setUp(ctx context.Context, s *session, m *pb.AttachRequest, socket backend.Socket) (backend.Link, error) {
	start := time.Now()
	a := s.call(ctx, m, socket)
	var d rpc.Decoder
	if a.err != nil {
		return d.Connection(a.GetFailed().GetConnection()), a.err
	}
	h := a.GetHandoff()
	link := d.Handoff(h)
	if d.Err() != nil || h == nil || a.socket == nil {
		err := s.garbled(d.Err())
		s.discard(a, err)
		return backend.Link{}, err
	}
	link.Info.Steps.Daemon = max(time.Since(start)-rpc.Duration(h.GetElapsedUs()), time.Microsecond)
	link.Info.Device = rpc.DeviceOf(a.socket)
	link.Socket, link.Tracker = a.socket, b.track(s, h.GetConnection())
	return link, nil
}

// garbled returns the error for an answer that makes no sense.
func (c *channel) garbled(fault error) error {
	if fault == nil {
		fault = errors.New("it is of the wrong kind")
	}
	return cmerr.New(cmerr.Protocol, cmerr.PhaseDaemon, "cannot use the answer of the daemon at %s: %v", c.socket, fault)
}

// decoded returns a call's result, unless d met a fault in it.
func decoded[T any](c *channel, d *rpc.Decoder, v T) (T, error) {
	if d.Err() != nil {
		var zero T
		return zero, c.garbled(d.Err())
	}
	return v, nil
}
