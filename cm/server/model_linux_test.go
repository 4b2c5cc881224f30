package server_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// These tests run random work on several connections at once, with much memory to
// spare and with none, and compare the outcome with that of one operation at a time.

var modelRuns = flag.Int("model.runs", 3, "how many seeds the random tests of hosted connections try")

const (
	modelSize     = 2 << 20 // of the peer's region and the client's, and the longest message
	modelClients  = 3
	longestInline = 64 << 10 // of a request that is never refused
)

// A trial is one connection's part in a run.
type trial struct {
	*user
	*rand.Rand
	conn   *stream
	peer   *cm.Conn
	region sharedRegion
	cancel context.CancelFunc
	text   []byte
}

// size is spread evenly over the powers of two, and is often next to one.
func (tr *trial) size() int {
	n := 1 << tr.IntN(21)
	if tr.IntN(2) == 0 {
		return n - 1 + tr.IntN(3)
	}
	return tr.IntN(n)
}

func (tr *trial) data() []byte {
	n := tr.size()
	return tr.text[tr.IntN(modelSize-n):][:n]
}

// eachTrial runs f for each connection of each seed, and checks that nothing is left.
func eachTrial(t *testing.T, first func(*rand.Rand) *pb.OpenRequest, f func(*trial) error) {
	text := random(modelSize)
	for seed := range uint64(*modelRuns) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			spare := [...]int64{0, 3 << 20, 1 << 30}[seed%3]
			daemon := startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 16<<20 + spare}})
			daemon.ExtendQuietPeriod(labtest.Patience)
			u, m := connectNarrowly(t, daemon.Socket()), embedded(t)
			owner, leave := u.cancelable()
			domain := owner.domain()
			var trials []*trial
			for i := range uint64(modelClients) {
				tr := &trial{Rand: rand.New(rand.NewPCG(seed, i)), text: text, region: u.share(domain, modelSize)}
				tr.user, tr.cancel = u.cancelable()
				tr.conn, tr.peer = tr.pairWith(m, first(tr.Rand), transport.QPConfig{})
				trials = append(trials, tr)
			}
			u.fillTo(domain, 16<<20-3584)
			var outcomes []<-chan error
			for _, tr := range trials {
				outcomes = append(outcomes, async(func() error { return f(tr) }))
			}
			for i, outcome := range outcomes {
				if err := <-outcome; err != nil {
					t.Errorf("connection %d: %v", i, err)
				}
				trials[i].cancel()
			}
			leave()
			labtest.Eventually(t, u.holdsNothing)
		})
	}
}

// events calls f with each completion and message until the call ends, and returns its status.
func (tr *trial) events(f func(*pb.OpenResponse) error) error {
	for {
		m, err := tr.conn.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		list := m.GetBatch().GetResponses()
		if m.GetBatch() == nil && m.GetDisconnected() == nil {
			list = append(list, m)
		}
		for _, event := range list {
			if err := f(event); err != nil {
				return err
			}
		}
	}
}

// A script is random operations, and what doing them one at a time would give.
type script struct {
	requests    []*pb.OpenRequest
	completions []*pb.Completion
	sent        [][]byte
	near, far   []byte // the client's region and the peer's
}

// add appends m, in one batch with the previous request if that is wanted and short enough.
func (s *script) add(m *pb.OpenRequest, together bool) {
	last := len(s.requests) - 1
	switch {
	case !together || last < 0 || proto.Size(s.requests[last])+proto.Size(m) > longestInline:
		s.requests = append(s.requests, m)
	case s.requests[last].GetBatch() == nil:
		s.requests[last] = batch(s.requests[last], m)
	default:
		s.requests[last] = batch(append(s.requests[last].GetBatch().Requests, m)...)
	}
}

func (tr *trial) newScript(stag uint32) *script {
	const operations = 150
	s := &script{near: slices.Clone(tr.text), far: make([]byte, modelSize)}
	for id := range uint64(operations) {
		n := tr.size()
		here, there := tr.IntN(modelSize-n), tr.IntN(min(modelSize-n, 1<<tr.IntN(22))) // often the same few bytes
		span, offset, inline := tr.region.span(here, n), uint64(there), tr.text[here:][:min(n, longestInline)]
		var m *pb.OpenRequest
		c := &pb.Completion{Id: id}
		switch tr.IntN(7) {
		case 0:
			m, s.sent = send(id, inline, false), append(s.sent, inline)
		case 1:
			m, s.sent = sendSpan(id, span), append(s.sent, slices.Clone(s.near[here:][:n]))
		case 2:
			m = write(id, stag, offset, inline)
			copy(s.far[there:], inline)
		case 3:
			m = writeSpan(id, stag, offset, span)
			copy(s.far[there:], s.near[here:][:n])
		case 4:
			m, c.Data = read(id, stag, offset, uint64(n)), slices.Clone(s.far[there:][:n])
		case 5:
			m = readSpan(id, stag, offset, span)
			copy(s.near[here:], s.far[there:][:n])
		default:
			word := s.far[min(there, modelSize-8)&^7:]
			m, c.Original = fetchAdd(id, stag, uint64(modelSize-len(word)), id), binary.NativeEndian.Uint64(word)
			binary.NativeEndian.PutUint64(word, c.Original+id)
		}
		answered := m.GetFetchAdd() != nil || m.GetRead() != nil && m.GetRead().Span == nil
		if m.Unsignaled = !answered && tr.IntN(3) == 0; !m.Unsignaled {
			s.completions = append(s.completions, c)
		}
		s.add(m, tr.IntN(3) > 0)
	}
	return s
}

// play runs a script while the peer sends messages, and closes the client's side after it.
func (tr *trial) play() error {
	far := make([]byte, modelSize)
	mr, err := tr.peer.QP().Register(far, allAccess)
	if err != nil {
		return err
	}
	copy(tr.region.b, tr.text)
	s := tr.newScript(mr.Remote().STag)
	var messages [][]byte
	for range 30 {
		messages = append(messages, tr.data())
	}
	sending := async(func() error { return tr.peerSends(messages) })
	go func() { tr.conn.post(s.requests...); <-sending; _ = tr.conn.CloseSend() }()
	received := async(func() error {
		for i, want := range s.sent {
			if got, err := tr.peer.RecvMessage(tr.ctx); err != nil {
				return err
			} else if !bytes.Equal(got, want) {
				return fmt.Errorf("%w: Send %d", errWrong, i)
			}
		}
		return nil
	})

	var fetched, message []byte
	due, expected := s.completions, messages
	err = tr.events(func(event *pb.OpenResponse) error {
		if c := event.GetCompletion(); c != nil {
			if fetched = append(fetched, c.Data...); c.More {
				return nil
			}
			if len(due) == 0 || c.Id != due[0].Id || c.Original != due[0].Original || !bytes.Equal(fetched, due[0].Data) {
				return fmt.Errorf("%w: the completion of %d", errWrong, c.Id)
			}
			fetched, due = nil, due[1:]
		} else if message = append(message, event.GetMessage().Data...); !event.GetMessage().More {
			if len(expected) == 0 || !bytes.Equal(message, expected[0]) {
				return fmt.Errorf("%w: message %d", errWrong, len(messages)-len(expected))
			}
			message, expected = nil, expected[1:]
		}
		return nil
	})
	if err != nil {
		tr.cancel()
		return errors.Join(err, <-received)
	}
	if err := <-received; errors.Is(err, errWrong) || len(due) > 0 {
		return fmt.Errorf("%w: the status is OK with %d completions due, and the peer has %w", errWrong, len(due), err)
	} else if err != nil || len(expected) > 0 {
		return fmt.Errorf("%d messages did not come, and the peer has the error %w", len(expected), err)
	}
	if mr.Close(); !bytes.Equal(far, s.far) || !bytes.Equal(tr.region.b, s.near) {
		return fmt.Errorf("%w: a region's bytes", errWrong)
	}
	return nil
}

var errWrong = errors.New("wrong")

func (tr *trial) peerSends(messages [][]byte) (err error) {
	for i := 0; i < len(messages) && err == nil; i++ {
		err = tr.peer.Send(tr.ctx, messages[i])
	}
	return err
}

func anySettings(r *rand.Rand) *pb.OpenRequest {
	return &pb.OpenRequest{BatchEvents: r.IntN(2) == 0, QueueDepth: uint32(r.IntN(3) * r.IntN(100))}
}

func TestRandomOperationsActAsIfOneAtATime(t *testing.T) { eachTrial(t, anySettings, (*trial).play) }

// Whatever cuts the work short, what is delivered is right, the call ends, and all is freed.
func TestRandomOperationsAreCutShort(t *testing.T) {
	eachTrial(t, anySettings, func(tr *trial) error {
		cut := [...]func(){
			tr.cancel,
			func() { tr.peer.QP().Abort(nil) },
			func() { tr.peer.QP().CloseSend() },
			func() { _, _ = tr.Disconnect(tr.ctx, &pb.DisconnectRequest{Id: tr.conn.info.Id}) },
			func() { _, _ = tr.Deregister(tr.ctx, &pb.DeregisterRequest{RegionId: tr.region.RegionId}) },
		}[tr.IntN(5)]
		defer time.AfterFunc(time.Duration(tr.IntN(30_000))*time.Microsecond, cut).Stop()
		if err := tr.play(); errors.Is(err, errWrong) || errors.Is(tr.ctx.Err(), context.DeadlineExceeded) {
			return err
		}
		return nil
	})
}

// Receives of every kind, some of them canceled, lose no byte and are each answered once.
func TestRandomReceives(t *testing.T) {
	const slots = 8
	settings := func(r *rand.Rand) *pb.OpenRequest {
		return &pb.OpenRequest{PostedReceives: true, BatchEvents: r.IntN(2) == 0}
	}
	eachTrial(t, settings, func(tr *trial) error {
		var expected [][]byte
		for range 60 {
			expected = append(expected, tr.data())
		}
		messages := expected
		sent := async(func() error { return tr.peerSends(messages) })

		// A Receive's id tells its slot of the region.
		open, lastID := map[uint64]bool{}, uint64(0)
		ask := func(slot uint64) {
			lastID += slots
			id := lastID + slot
			m := receive(id, nil, false)
			if open[id] = true; tr.IntN(3) > 0 {
				m = receive(id, tr.region.span(int(slot)*modelSize/slots, 1+tr.size()%(modelSize/slots-1)), true)
			}
			if tr.conn.post(m); tr.IntN(3) == 0 {
				tr.conn.post(cancelReceive(id - uint64(tr.IntN(2*slots)))) // any recent one, or none
			}
		}
		for slot := range uint64(slots) {
			ask(slot)
		}
		var message []byte
		err := tr.events(func(event *pb.OpenResponse) error {
			m := event.GetMessage()
			slot := m.ReceiveId % slots
			if !open[m.ReceiveId] {
				return fmt.Errorf("Receive %d is answered, but is not open", m.ReceiveId)
			}
			message = append(append(message, m.Data...), tr.region.b[slot*modelSize/slots:][:m.Length]...)
			if !m.More && !m.Canceled {
				if len(expected) == 0 || !bytes.Equal(message, expected[0]) {
					return fmt.Errorf("message %d is wrong", len(messages)-len(expected))
				}
				if message, expected = nil, expected[1:]; len(expected) == 0 {
					_ = tr.conn.CloseSend()
				}
			}
			if goesOn := m.More && !m.Canceled && len(m.Data) > 0; !goesOn && len(expected) > 0 {
				delete(open, m.ReceiveId)
				ask(slot)
			}
			return nil
		})
		if err == nil && len(expected) > 0 {
			err = fmt.Errorf("%d messages did not come", len(expected))
		}
		tr.cancel()
		return errors.Join(err, <-sent)
	})
}
