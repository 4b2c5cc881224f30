package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// A sample is what could be learnt of a connection at one moment.
type sample struct {
	transport.Snapshot
	time        time.Time
	hasEngine   bool  // if not, the snapshot has only TCP's figures and the waits
	noTCP       error // why the kernel has not made up for a missing engine
	owner       pb.OwnerState
	undelivered int
}

// sample adds a sample to each inspection, on behalf of c. It asks all the owners of
// handed-off connections at once, and waits for them for at most answerTimeout.
func (s *Server) sample(ctx context.Context, c *caller, list []*inspection) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var hosted []*inspection
	handedOff := map[*attachment][]*inspection{}
	for _, in := range list {
		switch {
		case in.hosted != nil:
			hosted = append(hosted, in)
		case in.attachment != nil:
			handedOff[in.attachment] = append(handedOff[in.attachment], in)
		default:
			in.add(sample{})
		}
	}
	var asking sync.WaitGroup
	for a, list := range handedOff {
		asking.Go(func() { a.sample(ctx, c, list) })
	}
	stopped := map[int]bool{}
	for _, in := range hosted {
		pid := in.owner.pid
		if _, known := stopped[pid]; !known {
			stopped[pid], _ = processState(pid)
		}
		in.add(in.hosted.sample(stopped[pid]))
	}
	asking.Wait()
}

// sample describes a hosted connection as its client would understand it. The daemon polls
// for the client, and unless the client posts receives it does that too. When the daemon
// falls behind with those, it is because the client is not reading.
func (h *hosted) sample(stopped bool) sample {
	s := sample{Snapshot: h.qp.Inspect(), hasEngine: true, undelivered: h.stream.undelivered()}
	s.Waits = slices.DeleteFunc(s.Waits, func(w transport.Wait) bool {
		return w == transport.WaitPoll || w == transport.WaitReceive && (s.undelivered > 0 || !h.receives.allowed)
	})
	if s.undelivered > 0 {
		s.Waits = slices.Insert(s.Waits, 0, transport.WaitClient)
	}
	if stopped {
		s.owner = pb.OwnerState_OWNER_STATE_STOPPED
	}
	return s
}

// sample asks the client about its connections, and the kernel about those that it does not
// describe. Only numbers and known waits are taken from the answer.
func (a *attachment) sample(ctx context.Context, c *caller, list []*inspection) {
	var fault pb.OwnerState
	if stopped, _ := processState(a.scope.pid); stopped {
		fault = pb.OwnerState_OWNER_STATE_STOPPED
	} else if !a.answersQuestions() {
		fault = pb.OwnerState_OWNER_STATE_TOO_OLD
	}
	for batch := range slices.Chunk(list, maxQuestion) {
		var answer *pb.Inspected
		if fault == pb.OwnerState_OWNER_STATE_UNSPECIFIED {
			if answer = a.ask(ctx, rpc.Map(batch, func(in *inspection) uint64 { return in.id })); answer == nil {
				fault = a.silence()
			}
		}
		for _, in := range batch {
			if i := slices.IndexFunc(answer.GetSnapshots(), func(m *pb.Snapshot) bool { return m.GetId() == in.id }); i >= 0 {
				in.add(sample{Snapshot: rpc.SnapshotOf(answer.Snapshots[i]), hasEngine: true})
			} else {
				in.add(a.s.sampleTCP(c, &in.record, fault))
			}
		}
	}
}

// silence explains why the client has not answered.
func (a *attachment) silence() pb.OwnerState {
	if stopped, traced := processState(a.scope.pid); stopped || traced {
		return pb.OwnerState_OWNER_STATE_STOPPED
	}
	return pb.OwnerState_OWNER_STATE_SILENT
}

var errForeignSocket = errors.New("the kernel does not show the socket as this user's")

// sampleTCP asks the kernel about a handed-off connection, by its addresses.
func (s *Server) sampleTCP(c *caller, r *record, owner pb.OwnerState) sample {
	info, uid, err := s.backend.FindTCP(&r.link.Info)
	// A daemon without CAP_CHOWN stays the owner of the sockets that it hands off. But the
	// addresses of a restored connection are only its client's word, and may be anyone's.
	if err == nil && !c.sees(uid) && (uid != ownUID || r.restored) {
		err = errForeignSocket
	}
	result := sample{owner: owner, noTCP: err}
	if err != nil {
		return result
	}
	if result.TCP = (*transport.TCPStats)(&info); info.Unread > 0 {
		result.Waits = append(result.Waits, transport.WaitClient)
	}
	if w := result.TCP.Wait(); w != "" {
		result.Waits = append(result.Waits, w)
	}
	return result
}
