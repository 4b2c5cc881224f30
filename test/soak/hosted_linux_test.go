//go:build soak

package soak

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	warpcmv1 "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/transport"
)

// A hostedSession is the active side of a connection whose engine runs in the
// daemon, driven as a program in another language would. It offers no region.
type hostedSession struct {
	plan
	stream   warpcmv1.ConnectionManagerService_OpenClient
	received int
	final    *warpcmv1.Disconnected
}

func (n *node) dialHosted(p plan, target string, hello []byte) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// Each fault is far shorter than this, so the daemon has ended the stream by then.
	defer watchdog("a hosted session", 2*patience)()
	stream, err := n.hosted.Open(ctx)
	if err != nil {
		return failedSetUp(cmerr.New(cmerr.NoDaemon, cmerr.PhaseDaemon, "%w", err))
	}
	s := &hostedSession{plan: p, stream: stream}
	s.send(&warpcmv1.OpenRequest{Operation: &warpcmv1.OpenRequest_Connect{Connect: &warpcmv1.Connect{
		Remote: target, TimeoutUs: p.deadline.Microseconds() + 1,
		Offer: &warpcmv1.Offer{PrivateData: hello, DeadPeerTimeoutUs: deadPeer.Microseconds()},
	}}})
	first, err := s.next()
	if first.GetEstablished() == nil {
		if why := s.final.GetError().GetReject().GetPrivateData(); len(why) > 0 {
			return p.rejected(why, hello)
		}
		return failedSetUp(s.ending(err))
	}
	var remote transport.Remote
	if err := remote.UnmarshalBinary(first.GetEstablished().GetPeer().GetPrivateData()); err != nil || p.reject {
		violated("session %#x was accepted with %v: %v", p.seed, first, err)
	}
	return outcome(countHosted, s.converse(remote))
}

// send leaves errors to next, which gets the stream's status.
func (s *hostedSession) send(requests ...*warpcmv1.OpenRequest) {
	for _, request := range requests {
		_ = s.stream.Send(request)
	}
}

// next returns the next event, once it has checked any message in it.
func (s *hostedSession) next() (*warpcmv1.OpenResponse, error) {
	event, err := s.stream.Recv()
	if err != nil {
		return nil, err
	}
	if s.final != nil {
		violated("session %#x: event %v follows the final one", s.seed, event)
	}
	if message := event.GetMessage(); message != nil {
		s.check("the message", s.received, message.GetData(), s.message(passive, s.received))
		s.received++
	}
	s.final = event.GetDisconnected()
	return event, nil
}

// ending reads the stream to its end, unless err is that, and returns why the
// connection is over. Only a daemon that has died may leave out the final event.
func (s *hostedSession) ending(err error) error {
	for err == nil {
		_, err = s.next()
	}
	switch failure := s.final.GetError(); {
	case s.final == nil && errors.Is(err, io.EOF):
		violated("session %#x: the stream ended without a final event", s.seed)
	case s.final == nil:
		return cmerr.New(cmerr.NoDaemon, cmerr.PhaseDaemon, "%w", err)
	case failure != nil:
		code := strings.ToLower(strings.TrimPrefix(failure.GetCode().String(), "CODE_"))
		e := &cmerr.Error{Code: cmerr.Code(code), Message: failure.GetMessage()}
		if t := failure.GetTerminate(); t != nil {
			e.Terminate = &cmerr.Terminate{Layer: uint8(t.GetLayer()), Type: uint8(t.GetType()), Code: uint8(t.GetCode())}
		}
		return e
	}
	return io.EOF
}

func (s *hostedSession) converse(remote transport.Remote) error {
	for round := range s.rounds {
		if time.Sleep(s.think); round == s.abortAt[active] {
			return errAborted // which cancels the stream
		}
		id, data, slot := uint64(4*round), s.written(active, round), remote.Offset+8
		s.send(
			&warpcmv1.OpenRequest{Id: id, Operation: &warpcmv1.OpenRequest_Write{Write: &warpcmv1.Write{Stag: remote.STag, Offset: slot, Data: data}}},
			&warpcmv1.OpenRequest{Id: id + 1, Operation: &warpcmv1.OpenRequest_Read{Read: &warpcmv1.Read{Stag: remote.STag, Offset: slot, Length: uint64(len(data))}}},
			&warpcmv1.OpenRequest{Id: id + 2, Operation: &warpcmv1.OpenRequest_FetchAdd{FetchAdd: &warpcmv1.FetchAdd{Stag: remote.STag, Offset: remote.Offset, Add: 1}}},
			&warpcmv1.OpenRequest{Id: id + 3, Operation: &warpcmv1.OpenRequest_Send{Send: &warpcmv1.Send{Data: s.message(active, round)}}})
		var done []*warpcmv1.Completion
		for len(done) < 4 || s.received <= round {
			event, err := s.next()
			if err != nil {
				return s.ending(err)
			}
			if c := event.GetCompletion(); c != nil {
				if c.GetId() != id+uint64(len(done)) || len(done) == 4 {
					violated("session %#x, round %d: completion %d is out of order", s.seed, round, c.GetId())
				}
				done = append(done, c)
				count(countCompleted, 1)
			}
		}
		s.check("the Read", round, done[1].GetData(), data)
		s.checkCounter(round, done[2].GetOriginal())
	}
	_ = s.stream.CloseSend() // never fails
	if err := s.ending(nil); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
