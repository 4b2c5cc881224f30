package conformance

import (
	"context"
	"errors"
	"io"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// afterNop returns an initiator that has sent a Write nop, and its silent responder.
func afterNop(t testing.TB, ord int) *rig {
	h := established()
	h.HoldClose, h.ORD, h.Sent.Offset = true, ord, 20
	return posting(t, nil, transport.QPConfig{}).script(socketPath, h)
}

// hearEnd has the peer read nudges until the stream ends, and returns how it did.
func (r *rig) hearEnd() error {
	r.t.Helper()
	for {
		s, err := r.peer.Recv()
		if err != nil {
			return err
		}
		if s.Opcode != sp.OpWrite || len(s.Payload) > 0 {
			r.t.Fatalf("the peer got %v, want only empty Writes", s)
		}
	}
}

// endings begin to end a QP without waiting for the peer, and say what the peer sees at last.
var endings = map[string]struct {
	begin func(*transport.QP)
	want  error
}{
	"Close":     {func(qp *transport.QP) { go qp.Close() }, io.EOF},
	"CloseSend": {(*transport.QP).CloseSend, io.EOF},
	"Abort":     {func(qp *transport.QP) { qp.Abort(nil) }, syscall.ECONNRESET},
	"CancelledShutdown": {func(qp *transport.QP) {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = qp.Shutdown(ctx)
	}, io.EOF},
}

func TestStreamIsHeldUntilTheResponderAnswers(t *testing.T) {
	t.Parallel()
	for name, ending := range endings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := afterNop(t, 1)
			ending.begin(r.qp)
			probe := r.hearRead(1)
			if probe.Size != 0 || r.nudges(3*lull) == 0 { // which fails if the stream ends
				t.Errorf("the probe asks for %d bytes, or no nudge follows it", probe.Size)
			}
			ctx, cancel := context.WithTimeout(t.Context(), lull)
			defer cancel()
			wantErr(t, "WaitClosed during the hold", r.qp.WaitClosed(ctx), cmerr.Timeout)

			r.send(probe.Response(nil))
			wantErr(t, "the peer", r.hearEnd(), ending.want)
			must(t, errors.Join(r.peer.Conn.Close(), r.qp.WaitClosed(bounded(t))))
		})
	}
}

// No Read can ask with an ORD of 0, and a peer may ignore one.
func TestHoldIsBounded(t *testing.T) {
	t.Parallel()
	for ord := range 2 {
		for name, ending := range endings {
			r := afterNop(t, ord)
			ending.begin(r.qp)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				if r.t = t; ord > 0 {
					r.hearRead(1)
				}
				wantErr(t, "the peer", r.hearEnd(), ending.want)
			})
		}
	}
}

func TestNoHoldOnceThePeerHasSpoken(t *testing.T) {
	t.Parallel()
	r := afterNop(t, 1)
	r.settle()
	closed := background(r.qp.Close)
	must(t, errors.Join(r.peer.ExpectClose(), r.peer.Conn.Close(), <-closed))
}

func TestAbandonActsOnNoMessage(t *testing.T) {
	near, far := sockets(t)
	peer := sp.New(far)
	peer.Out = sp.Stream{CRC: true}
	must(t, peer.Send(sp.Write(anywhere.STag, anywhere.Offset, []byte("early"))))
	h := established()
	h.HoldClose = true
	transport.Abandon(near, h)
	if sent, err := io.ReadAll(far); len(sent) > 0 || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the peer got %x and %v, want only a reset", sent, err)
	}
}
