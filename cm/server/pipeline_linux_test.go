package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// pairWith is pair with the settings of both ends.
func (u *user) pairWith(m *cm.Manager, first *pb.OpenRequest, config transport.QPConfig) (*stream, *cm.Conn) {
	u.t.Helper()
	l := must(m.Listen(u.ctx, "127.0.0.1:0", cm.ListenConfig{}))(u.t)
	defer l.Close()
	first.Operation = connect(l.Addr().String()).Operation
	s := u.open(first)
	qp := must(transport.NewPD().NewQP(config))(u.t)
	conn := must(must(l.Next(u.ctx))(u.t).Accept(u.ctx, cm.Params{QP: qp}))(u.t)
	return s.established(), conn
}

func batch(requests ...*pb.OpenRequest) *pb.OpenRequest {
	return &pb.OpenRequest{Operation: &pb.OpenRequest_Batch{Batch: &pb.Operations{Requests: requests}}}
}

func fetchAdd(id uint64, stag uint32, offset, add uint64) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_FetchAdd{FetchAdd: &pb.FetchAdd{Stag: stag, Offset: offset, Add: add}}}
}

func receive(id uint64, span *pb.Span, partial bool) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_Receive{Receive: &pb.Receive{Span: span, Partial: partial}}}
}

func cancelReceive(id uint64) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_CancelReceive{CancelReceive: &pb.CancelReceive{}}}
}

func unsignaled(m *pb.OpenRequest) *pb.OpenRequest { m.Unsignaled = true; return m }

// answer returns the next message, or part of one, which must be for the given Receive.
func (s *stream) answer(id uint64) *pb.Message {
	s.t.Helper()
	m := must(s.Recv())(s.t)
	if m.GetMessage() == nil || m.GetMessage().ReceiveId != id {
		s.t.Fatalf("got %.200v, want the answer to Receive %d", m, id)
	}
	return m.GetMessage()
}

// sync returns once the daemon has taken all that was posted. No message may be waiting.
func (s *stream) sync() {
	s.t.Helper()
	const id = 1 << 40
	s.post(receive(id, nil, false), cancelReceive(id))
	if m := s.answer(id); !m.Canceled || m.More {
		s.t.Fatalf("got %v, want no message", m)
	}
}

func TestReadsAndAtomicsAreInFlightTogether(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	s, peer := u.scriptedPair(0)
	const count = 16
	for i := range uint64(count) {
		s.post(read(i, 1, 0, 8))
	}
	for range count { // with none answered
		must(peer.Recv())(t)
	}
	s, peer = u.scriptedPair(0)
	write := write(count, 1, 0, []byte("x"))
	write.Unfenced = true
	s.post(batch(append(slices.Repeat([]*pb.OpenRequest{fetchAdd(1, 1, 0, 1)}, count), write)...))
	for range count + 1 {
		must(peer.Recv())(t)
	}
}

func TestPipelinedOperationsActAndCompleteInOrder(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	for _, batched := range []bool{false, true} {
		s, peer := u.pairWith(m, &pb.OpenRequest{BatchEvents: batched, QueueDepth: 7}, transport.QPConfig{})
		const rounds, size = 100, 300 << 10 // a Read of several batches of the peer's
		stag := must(peer.QP().Register(make([]byte, size), allAccess))(t).Remote().STag
		posted := async(func() error {
			for i := range uint64(rounds) { // each Read is followed by what changes its last bytes
				round := []*pb.OpenRequest{
					read(4*i, stag, 0, size), fetchAdd(4*i+1, stag, size-16, 1),
					read(4*i+2, stag, 0, size), write(4*i+3, stag, size-1, []byte{byte(i + 1)}),
				}
				if batched {
					round = []*pb.OpenRequest{batch(round...)}
				}
				s.post(round...)
			}
			return s.CloseSend()
		})
		for id := uint64(0); id < 4*rounds; {
			events := []*pb.OpenResponse{must(s.Recv())(t)}
			if batch := events[0].GetBatch(); batch != nil && batched {
				events = batch.Responses
			}
			for _, e := range events {
				c, round := e.GetCompletion(), id/4
				switch {
				case c == nil || c.Id != id || c.More:
					t.Fatalf("got %.100v, want the completion of %d", e, id)
				case id%4 == 1 && c.Original != round:
					t.Fatalf("atomic %d found %d", round, c.Original)
				case id%2 == 0 && (len(c.Data) != size || uint64(c.Data[size-1]) != round || uint64(slices.Max(c.Data[size-16:size-8])) != round+id%4/2):
					t.Fatalf("Read %d fetched %d bytes that end in %v", id, len(c.Data), c.Data[len(c.Data)-16:])
				}
				id++
			}
		}
		labtest.Check(t, errors.Join(<-posted, s.end()))
	}
	labtest.Eventually(t, u.holdsNothing)
}

func TestBatches(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	s, peer := u.pairWith(m, &pb.OpenRequest{BatchEvents: true, QueueDepth: 1024}, transport.QPConfig{})
	const count = 1024
	var requests []*pb.OpenRequest
	for i := range uint64(count) {
		requests = append(requests, send(i, fmt.Append(nil, i), false))
		requests[i].Unsignaled = i%2 == 0
	}
	s.post(batch(requests...), batch())
	for range count {
		labtest.Check(t, peer.Send(u.ctx, must(peer.RecvMessage(u.ctx))(t)))
	}
	responses := 0
	for completed, received := uint64(1), 0; completed < count || received < count; responses++ {
		for _, e := range must(s.Recv())(t).GetBatch().GetResponses() {
			switch {
			case e.GetCompletion().GetId() == completed:
				completed += 2
			case string(e.GetMessage().GetData()) == fmt.Sprint(received):
				received++
			default:
				t.Fatalf("got %v, want completion %d or message %d", e, completed, received)
			}
		}
	}
	if responses >= count/2+count {
		t.Error("no response held two events")
	}

	// What comes before a failure in a batch is done, and what follows is not.
	s, peer = u.pair(m, 0)
	s.post(batch(send(1, []byte("a"), true), send(1, []byte("b"), false), fetchAdd(2, 1, 3, 0), send(3, []byte("c"), false)))
	s.completion(1)
	wantStatus(t, s.end(), codes.InvalidArgument, "operation 2 failed")
	if got := must(peer.RecvMessage(u.ctx))(t); string(got) != "ab" {
		t.Errorf("the peer got %q", got)
	}
	wantError(t, errorOf(peer.RecvMessage(u.ctx)), cmerr.Reset)
}

func TestAFailureAmongUnsignaledOperationsIsNamed(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	r := u.share(u.domain(), 16)
	s, peer := u.pair(embedded(t), 0)
	stag := must(peer.QP().Register([]byte("fetched!"), allAccess))(t).Remote().STag
	s.post(batch(unsignaled(readSpan(1, stag, 0, r.span(0, 8))), unsignaled(send(2, nil, false)), send(3, nil, false)))
	if s.completion(3); string(r.b[:8]) != "fetched!" {
		t.Errorf("the region holds %q", r.b)
	}
	s.post(batch(unsignaled(readSpan(4, stag, 0, r.span(0, 8))), unsignaled(readSpan(5, stag, 1, r.span(8, 8))), send(6, nil, false)))
	wantStatus(t, s.end(), codes.Aborted, "operation 5 failed")
}

func TestBadBatchesSpansAndReceives(t *testing.T) {
	u, m := withBystander(t)
	r := u.share(u.domain(), 100)
	withData, inParts, longer := sendSpan(1, r.span(0, 1)), sendSpan(1, r.span(0, 1)), readSpan(1, 1, 0, r.span(0, 1))
	withData.GetSend().Data, inParts.GetSend().More, longer.GetRead().Length = []byte("x"), true, 2
	const bad = codes.InvalidArgument
	for name, tt := range map[string]struct {
		m       *pb.OpenRequest
		code    codes.Code
		pattern string
	}{
		"nested batch":      {batch(batch()), bad, "may not hold a batch"},
		"long batch":        {batch(slices.Repeat([]*pb.OpenRequest{{}}, 1<<20)...), bad, "1048576 requests"},
		"batch with a flag": {unsignaled(batch()), bad, "no other field"},
		"connect in batch":  {batch(connect("127.0.0.1:1")), codes.FailedPrecondition, "only the first"},
		"late setting":      {batch(&pb.OpenRequest{QueueDepth: 1}), codes.FailedPrecondition, "only the first"},
		"past the end":      {sendSpan(1, r.span(99, 2)), bad, "which has 100"},
		"wrapping span":     {readSpan(1, 1, 0, &pb.Span{RegionId: r.RegionId, Position: 1<<64 - 1, Length: 2}), bad, "which has 100"},
		"no region":         {writeSpan(1, 1, 0, &pb.Span{}), codes.NotFound, "no region"},
		"data and span":     {withData, bad, "both data and a span"},
		"span in parts":     {inParts, bad, "takes no span"},
		"two lengths":       {longer, bad, "the span has 1"},
		"unsignaled Read":   {unsignaled(read(1, 1, 0, 1)), bad, "cannot be unsignaled"},
		"unsignaled atomic": {unsignaled(fetchAdd(1, 1, 0, 1)), bad, "cannot be unsignaled"},
		"unsignaled fails":  {unsignaled(readSpan(9, 1, 0, r.span(0, 1))), codes.Aborted, "operation 9 failed: .*STag"},
		"receive outside":   {receive(1, r.span(0, 101), false), bad, "which has 100"},
		"empty partial":     {receive(1, nil, true), bad, "at least one byte"},
		"too many receives": {batch(slices.Repeat([]*pb.OpenRequest{receive(1, nil, false)}, 65)...), codes.ResourceExhausted, "queue_depth"},
	} {
		s, _ := u.pairWith(m, &pb.OpenRequest{PostedReceives: true}, transport.QPConfig{})
		s.post(tt.m)
		t.Run(name, func(t *testing.T) { wantStatus(t, s.end(), tt.code, tt.pattern) })
	}
	s, _ := u.pair(m, 0)
	s.post(receive(1, nil, false))
	wantStatus(t, s.end(), codes.FailedPrecondition, "needs posted_receives")
	s, _ = u.pair(m, 0)
	_ = s.SendMsg(raw([]byte{0x22, 0x02, 0x0a, 0xff})) // a Send whose data is cut short
	wantStatus(t, s.end(), codes.Internal, "unmarshal")
	deep := connect("127.0.0.1:1")
	deep.QueueDepth = 4097
	wantStatus(t, u.open(deep).end(), bad, "queue_depth is 4097")
}

func TestPostedReceives(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	owner, closeDomain := u.cancelable()
	r := u.share(owner.domain(), 1<<20)
	s, peer := u.pairWith(m, &pb.OpenRequest{PostedReceives: true}, transport.QPConfig{})

	// A message waits to be asked for, and holds up no completion.
	labtest.Check(t, errors.Join(peer.Send(u.ctx, []byte("early")), peer.Read(u.ctx, nil, transport.Remote{})))
	s.post(read(1, 1, 0, 0))
	s.completion(1)
	s.post(receive(2, r.span(10, 100), false))
	if got := s.answer(2); got.Length != 5 || got.More || len(got.Data) > 0 || string(r.b[10:15]) != "early" {
		t.Errorf("got %v and %q", got, r.b[10:15])
	}

	// Inline receives and spans are used in order, and a withdrawn one is passed over.
	s.post(batch(receive(3, nil, false), receive(4, r.span(0, 8), false), receive(5, r.span(0, 8), false), receive(6, r.span(0, 0), false), cancelReceive(4), cancelReceive(99)))
	if got := s.answer(4); !got.Canceled {
		t.Errorf("got %v", got)
	}
	data := random(large)
	labtest.Check(t, errors.Join(peer.Send(u.ctx, data), peer.Send(u.ctx, []byte("next"))))
	must(peer.QP().Do(u.ctx, transport.SendWR{Op: transport.Immediate, Immediate: 7}))(t)
	if got := s.message(); got.ReceiveId != 3 || !bytes.Equal(got.Data, data) {
		t.Errorf("Receive %d got %d bytes", got.ReceiveId, len(got.Data))
	}
	if s.answer(5); string(r.b[:4]) != "next" || s.answer(6).Immediate.GetValue() != 7 {
		t.Errorf("the region holds %q, or the immediate data is wrong", r.b[:4])
	}

	// A long message passes through short spans and inline receives, however they are canceled.
	sent := async(func() error { return peer.Send(u.ctx, data) })
	var got []byte
	for id, whole := uint64(10), false; !whole; id++ {
		if id%3 == 0 && id < 40 {
			s.post(batch(receive(id, nil, false), cancelReceive(id)))
		} else if s.post(receive(id, r.span(0, 300_001), true)); id%3 == 1 {
			s.post(cancelReceive(id))
		}
		for answered := false; !answered; {
			part := s.answer(id)
			got = append(append(got, part.Data...), r.b[:part.Length]...)
			whole, answered = !part.More && !part.Canceled, !part.More || part.Canceled || len(part.Data) == 0
		}
	}
	if labtest.Check(t, <-sent); !bytes.Equal(got, data) {
		t.Errorf("got %d bytes that differ from the %d sent", len(got), len(data))
	}

	// What is left when the peer closes comes unasked.
	labtest.Check(t, errors.Join(peer.Send(u.ctx, []byte("last")), peer.Close()))
	if got := s.answer(0); string(got.Data) != "last" {
		t.Errorf("got %v", got)
	}
	labtest.Check(t, s.end())

	// An unused Receive is no failure, and one that is too short is.
	s, peer = u.pairWith(m, &pb.OpenRequest{PostedReceives: true}, transport.QPConfig{})
	s.post(receive(1, r.span(0, 8), false), receive(2, nil, false), receive(3, r.span(0, 8), false))
	labtest.Check(t, errors.Join(s.CloseSend(), s.end()))
	wantError(t, errorOf(peer.RecvMessage(u.ctx)), io.EOF)
	s, peer = u.pairWith(m, &pb.OpenRequest{PostedReceives: true}, transport.QPConfig{})
	s.post(receive(1, r.span(0, 8), false))
	labtest.Check(t, peer.Send(u.ctx, make([]byte, 9)))
	wantStatus(t, s.end(), codes.Aborted, "9 bytes met a receive of 8")
	closeDomain()
	labtest.Eventually(t, u.holdsNothing)
}

func TestMessagesOfEverySizeUpToTheLongest(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	data := random(2<<20 + 2)
	for _, longest := range []int{1, 4 << 10, 4<<10 + 1, 64 << 10, 256<<10 + 1, 1 << 20, 2<<20 + 1} {
		s, peer := u.pairWith(m, &pb.OpenRequest{MaxMessageSize: uint32(longest)}, transport.QPConfig{})
		for _, size := range []int{0, longest - 1, longest} {
			labtest.Check(t, peer.Send(u.ctx, data[:size]))
			got := s.answer(0)
			if size > 1<<20 { // only such a one comes in parts
				got.Data = append(got.Data, s.message().Data...)
			}
			if !bytes.Equal(got.Data, data[:size]) {
				t.Fatalf("got %d bytes that differ from the %d sent", len(got.Data), size)
			}
		}
		_ = peer.Send(u.ctx, data[:longest+1]) // the Terminate may come first
		if got := must(s.Recv())(t).GetDisconnected(); got.GetError().GetCode() != pb.Code_CODE_TERMINATED {
			t.Errorf("a message of %d bytes gave %v", longest+1, got)
		}
	}
}
