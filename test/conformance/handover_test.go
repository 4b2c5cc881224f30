package conformance

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

func TestWorkPostedBeforeStart(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		e := posting(t, nil, transport.QPConfig{RecvWait: -1})
		buf := e.postRecv(1, 5)
		e.post(transport.SendWR{ID: 2, Op: transport.Send, Buf: []byte("ready")})
		e.expectNone()

		// The peer's first FPDU is in the socket before the engine is.
		near, far := sockets(t)
		must(t, sp.New(far).Send(sp.Send(1, []byte("early"))))
		r := e.scriptOn(p(near), far, established())
		r.hear(sp.Send(1, []byte("ready")))
		if first, second := r.next(), r.next(); first.Err != nil || second.Err != nil || first.ID+second.ID != 3 {
			t.Errorf("got completions %+v and %+v", first, second)
		}
		wantBytes(t, "message", buf, []byte("early"))

		again, other := sockets(t)
		wantErr(t, "a second Start", e.qp.Start(p(again), established()), cmerr.Invalid)
		must(t, sp.New(other).ExpectClose())
		r.settle()
	})
}

// The Read nop took MSN 1, and holds one of the ORD until it is answered.
func TestReadNopDue(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.ReadNopDue, h.ORD, h.Sent = true, 1, transport.Position{Offset: 52, Reads: 1}
		r, sink := posting(t, nil, transport.QPConfig{}).script(p, h), guarded(t, 4)
		r.post(transport.SendWR{ID: 1, Op: transport.Send}, transport.SendWR{ID: 2, Op: transport.Read, Buf: sink, Remote: anywhere})
		r.hear(sp.Send(1, nil))
		r.expect(transport.Completion{ID: 1, Op: transport.Send})
		r.hearNothing()

		r.send(sp.Tagged(sp.OpReadResponse, 1, 0, nil))
		read := r.hearRead(2)
		r.expectNone()
		r.send(read.Response([]byte("real")))
		r.expect(transport.Completion{ID: 2, Op: transport.Read, Len: 4})
		wantBytes(t, "sink", sink, []byte("real"))

		r = posting(t, nil, transport.QPConfig{}).script(p, h)
		r.send(sp.Tagged(sp.OpReadResponse, 1, 0, junk(1)))
		r.terminated(sp.Cause{1, 1, 0}, sp.Cause{1, 1, 1})
	})
}

func TestPassiveSideAwaitsFirstFPDU(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.Passive, h.AwaitFirstFPDU, h.MarkersOut = true, true, true
		start := func() *rig {
			r := posting(t, nil, transport.QPConfig{}).script(p, h)
			r.post(transport.SendWR{ID: 1, Op: transport.Send, Buf: []byte("held")})
			r.hearNothing()
			return r
		}

		r := start()
		first := r.peer.Encode(sp.Write(0, 0, nil))
		must(t, r.peer.SendRaw(first[:len(first)-1]))
		r.hearNothing()
		r.expectNone()
		must(t, r.peer.SendRaw(first[len(first)-1:]))
		r.hear(sp.Send(1, []byte("held")))

		r = start() // an FPDU that is not valid releases nothing
		must(t, r.peer.SendDamaged(sp.Write(0, 0, nil), sp.Damage{CRC: 1}))
		r.terminated(sp.Cause{2, 0, 2})
		r.expect(transport.Completion{ID: 1, Op: transport.Send, Err: transport.ErrFlushed})

		r = start()
		r.send(sp.Terminate{Cause: sp.Cause{2, 0, 6}}.Segment())
		must(t, errors.Join(r.peer.ExpectClose(), r.peer.Conn.Close()))
		wantCause(t, r.ended(), sp.Cause{2, 0, 6}, true)
	})
}

func TestFirstSendDelay(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.Passive, h.FirstSendDelay = true, 3*lull
		start := time.Now()
		r := posting(t, nil, transport.QPConfig{}).script(p, h)
		r.post(transport.SendWR{Op: transport.Send})
		r.hear(sp.Send(1, nil))
		if took := time.Since(start); took < h.FirstSendDelay {
			t.Errorf("the first FPDU left after %v, want at least %v", took, h.FirstSendDelay)
		}

		h.FirstSendDelay = time.Hour // which the peer's first FPDU cuts short
		r = posting(t, nil, transport.QPConfig{}).script(p, h)
		r.post(transport.SendWR{Op: transport.Send})
		r.hearNothing()
		r.send(sp.Write(0, 0, nil))
		r.hear(sp.Send(1, nil))
	})
}

// nudges has the peer read empty Writes until none has come for quiet, and
// returns how many there were.
func (r *rig) nudges(quiet time.Duration) int {
	r.t.Helper()
	r.peer.Timeout = quiet
	defer func() { r.peer.Timeout = patience }()
	for n := 0; ; n++ {
		s, err := r.peer.Recv()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return n
		}
		if err != nil || s.Opcode != sp.OpWrite || !s.Last || len(s.Payload) > 0 || n > 10 {
			r.t.Fatalf("after %d nudges: got %v, %v", n, s, err)
		}
	}
}

func TestNudges(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.Nudge, h.MarkersOut, h.Sent.Offset = true, true, 24 // after a Write nop
		silent, answered := posting(t, nil, transport.QPConfig{}).script(p, h), posting(t, nil, transport.QPConfig{}).script(p, h)
		h.Nudge = false
		off := posting(t, nil, transport.QPConfig{}).script(p, h)

		answered.postRecv(1, 0)
		answered.send(sp.Send(1, nil))
		answered.expect(transport.Completion{ID: 1, Op: transport.Recv})
		answered.nudges(10 * lull) // those that left before the answer came

		if s := silent.recv(); s.Opcode != sp.OpWrite || len(s.Payload) > 0 {
			t.Fatalf("got %v, want an empty Write", s)
		}
		if silent.nudges(2*time.Second) == 0 {
			t.Error("only one nudge came")
		}
		silent.expectNone()
		answered.hearNothing()
		off.hearNothing()
	})
}
