package bench

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// spin is how long a busy-polling end spins before it sleeps.
const spin = time.Millisecond

// A session is one end of a latency or bandwidth run.
type session struct {
	Plan
	pattern pattern
	memory  []byte // the message buffers, side by side

	qp          *transport.QP
	cq          *transport.CQ
	completions []transport.Completion
	region      *transport.MR // what the peer may reach, if anything
	peer        transport.Remote
	ended       error // why the connection ended, once wait has seen that
}

func newSession(p Plan, server bool) (*session, error) {
	depth := p.window() + 4 // room for the messages that confirm
	s := &session{
		Plan:        p,
		pattern:     newPattern(p.Size),
		memory:      make([]byte, p.buffers(server)*p.Size),
		completions: make([]transport.Completion, depth),
	}
	if p.BusyPoll {
		s.cq = transport.NewBusyCQ(2*depth, spin)
	} else {
		s.cq = transport.NewCQ(2 * depth)
	}
	var err error
	s.qp, err = transport.NewPD().NewQP(transport.QPConfig{
		SendCQ: s.cq, RecvCQ: s.cq, SendDepth: depth, RecvDepth: depth, ReportEnd: true,
		RecvWait: idleLimit, // a stream of Sends is paced by TCP, not by credits
	})
	if err != nil {
		return nil, errors.Join(err, s.cq.Close())
	}
	switch {
	case p.Op == Read && server:
		s.region, err = s.qp.Register(s.pattern, transport.RemoteRead)
	case p.Op == Write && (server || p.Kind == Latency):
		s.region, err = s.qp.Register(s.memory, transport.RemoteWrite)
	}
	if err != nil {
		return nil, s.close(err)
	}
	return s, nil
}

// close ends the connection, in good order unless the run failed. It returns
// failure, or else an error if the peer may lack something that was sent.
func (s *session) close(failure error) error {
	if failure != nil {
		s.qp.Abort(failure)
	}
	lost := s.qp.Close()
	if s.region != nil {
		_ = s.region.Close()
	}
	_ = s.cq.Close()
	return cmp.Or(failure, lost)
}

// local describes this end's region to the peer.
func (s *session) local() transport.Remote {
	if s.region == nil {
		return transport.Remote{}
	}
	return s.region.Remote()
}

// buffer returns the buffer whose turn comes with message n.
func (s *session) buffer(n int64) []byte {
	return s.memory[int(n%int64(len(s.memory)/s.Size))*s.Size:][:s.Size]
}

// wait returns the next completions, all of them successful. It takes no
// context, which would cost every message a little: [session.watch] ends a
// wait that lasts too long. It returns io.EOF once the peer has disconnected.
func (s *session) wait() ([]transport.Completion, error) {
	if s.ended != nil {
		return nil, s.ended
	}
	n, err := s.cq.Wait(context.Background(), s.completions)
	for i := range s.completions[:n] {
		if c := &s.completions[i]; c.Err != nil || c.Op == transport.End {
			s.ended = cmp.Or(s.qp.Err(), c.Err)
			return s.completions[:i], nil
		}
	}
	return s.completions[:n], err
}

// watch aborts the connection if nothing crosses it for limit, or if it is
// still there grace after ctx has ended. It returns when the connection ends.
func (s *session) watch(ctx context.Context, limit, grace time.Duration) {
	tick := time.NewTicker(limit)
	defer tick.Stop()
	var expired <-chan time.Time
	for last, canceled := s.qp.Stats(), ctx.Done(); ; {
		select {
		case <-s.qp.Done():
			return
		case <-canceled:
			canceled, expired = nil, time.After(grace)
		case <-expired:
			s.qp.Abort(cmerr.New(cmerr.Canceled, cmerr.PhaseData, "interrupted before the run was over"))
		case <-tick.C:
			now := s.qp.Stats()
			if now == last {
				s.qp.Abort(cmerr.New(cmerr.Timeout, cmerr.PhaseData, "the peer has been silent for %v", limit))
			}
			last = now
		}
	}
}

// early turns a disconnect into the failure that it is for a client.
func early(err error) error {
	if errors.Is(err, io.EOF) {
		return cmerr.New(cmerr.Closed, cmerr.PhaseData, "the server disconnected before the run was over")
	}
	return err
}
