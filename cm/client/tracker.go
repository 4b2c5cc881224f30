package client

import (
	"sync"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// A tracker keeps the daemon's list true of one handed-off connection, in
// whichever session is the latest.
type tracker struct {
	backend *daemonBackend
	listing *pb.Connection // as the first daemon described it

	mu      sync.Mutex // guards the fields below; taken before a session's
	session *session
	id      uint64 // in session, or 0 until the daemon has given one
	ended   bool
	cause   error
	asked   bool          // the daemon has asked for a close
	qp      *transport.QP // nil until it has started
}

func (b *daemonBackend) track(s *session, listing *pb.Connection) *tracker {
	t := &tracker{backend: b, listing: listing, session: s}
	t.listed(s, listing.GetId())
	b.mu.Lock()
	b.trackers[t] = struct{}{}
	latest := b.session
	b.mu.Unlock()
	t.restore(latest) // in case the daemon has been replaced already
	return t
}

// listed notes the id that the daemon has given the connection in s.
func (t *tracker) listed(s *session, id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.session != s:
	case t.ended:
		s.noteEnded(id, t.cause)
	default:
		t.id = id
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.err == nil {
			s.trackers[id] = t
		}
	}
}

// restore tells s of the connection, unless it knows. The connection does not
// depend on the outcome.
func (t *tracker) restore(s *session) {
	t.mu.Lock()
	needed := t.session != s && !t.session.live() && !t.ended
	if needed {
		t.session, t.id = s, 0
	}
	t.mu.Unlock()
	if !needed {
		return
	}
	m := &pb.AttachRequest{Call: &pb.AttachRequest_Restore{Restore: t.listing}}
	s.begin(m, nil, func(a answer) {
		if a.err == nil {
			t.listed(s, a.GetRestored())
		}
	})
}

func (t *tracker) askToClose() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.asked && t.qp != nil {
		go t.qp.StartClose()
	}
	t.asked = true
}

func (t *tracker) Started(qp *transport.QP) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.qp = qp; t.asked {
		go qp.StartClose()
	}
}

// queuePair returns nil until the connection has one. t may be nil.
func (t *tracker) queuePair() *transport.QP {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.qp
}

func (t *tracker) Ended(cause error) {
	t.backend.mu.Lock()
	delete(t.backend.trackers, t)
	t.backend.mu.Unlock()

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return
	}
	t.ended, t.cause = true, cause
	if t.id != 0 {
		t.session.noteEnded(t.id, cause)
	}
}

// answerInspect describes the given connections to the daemon. It waits for their locks.
func (s *session) answerInspect(ids []uint64) {
	answer := new(pb.Inspected)
	for _, id := range ids {
		s.mu.Lock()
		t := s.trackers[id]
		s.mu.Unlock()
		if qp := t.queuePair(); qp != nil {
			answer.Snapshots = append(answer.Snapshots, rpc.Snapshot(id, qp.Inspect()))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.unsent = append(s.unsent, outgoing{m: &pb.AttachRequest{Inspected: answer}})
		s.wakeWriter()
	}
}
