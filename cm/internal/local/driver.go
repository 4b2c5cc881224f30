package local

import (
	"cmp"
	"context"
	"time"

	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/transport"
)

// A handshake is a machine with its socket, and what has been learnt so far.
type handshake struct {
	mpa.Machine
	socket    conn
	info      backend.Info
	connected time.Time // when this side made the TCP connection; zero if it did not
}

// drive moves bytes until the machine needs no more or ctx ends. The caller then
// calls finish.
func (h *handshake) drive(ctx context.Context) { h.await(ctx, h.begin(ctx)) }

// begin is the part of drive that does not wait. It returns what to wait for.
func (h *handshake) begin(ctx context.Context) poll.Readiness {
	if ctx.Err() != nil {
		return 0
	}
	if err := h.socket.Join(); err != nil {
		h.Abandon(err)
		return 0
	}
	return h.Step()
}

// await is the rest of drive.
func (h *handshake) await(ctx context.Context, want poll.Readiness) {
	var err error
	if want != 0 {
		err = h.socket.Drive(ctx, want, h)
	}
	if err = cmp.Or(err, backend.CauseOf(ctx)); err != nil {
		h.Abandon(err)
	}
}

// Step implements [poll.Task].
func (h *handshake) Step() poll.Readiness {
	for h.State() != mpa.Closed {
		speaking := len(h.Output()) > 0
		h.flush()
		switch {
		case len(h.Output()) > 0:
			return poll.Writable
		case len(h.Buffer()) == 0:
			return 0
		case speaking, !h.read(): // just after a write, the answer cannot be here yet
			return poll.Readable | poll.Hangup
		}
	}
	return 0
}

// read gives the machine the bytes or the end that have arrived, and reports
// whether anything had.
func (h *handshake) read() bool {
	buf := h.Buffer()
	n, err := h.socket.Read(buf)
	if n > 0 {
		h.Received(buf[:n])
	} else if err != nil {
		h.Broken(err)
	}
	return n > 0 || err != nil
}

// flush writes the machine's output in one piece, as Linux needs it. What it
// cannot write stays, so that a Terminate never follows a gap.
func (h *handshake) flush() {
	if len(h.Output()) == 0 {
		return
	}
	if h.State() == mpa.Established && !h.Terms().Passive {
		start := time.Now()
		defer func() { h.info.Steps.Nop += time.Since(start) }()
	}
	n, err := h.socket.Write(h.Output())
	if h.Written(n); err != nil {
		h.Broken(err)
	}
}

// finish returns the link of an established handshake, and disposes of the
// socket of a failed one. The caller must not use h again.
func (b *Handshaker) finish(h *handshake) (backend.Link, error) {
	link, err := h.link(), h.Err()
	if h.State() == mpa.Established {
		return link, nil
	}
	b.dispose(h)
	return backend.Link{Info: link.Info}, err
}

// link returns the socket with what the handshake has learnt and agreed.
func (h *handshake) link() backend.Link {
	t := h.Terms()
	link := h.socket.newLink()
	link.Info, link.Handover = h.info, transport.Handover{
		Passive:        t.Passive,
		CRC:            t.CRC,
		MarkersIn:      t.MarkersIn,
		MarkersOut:     t.MarkersOut,
		LargeSegments:  t.LargeSegments,
		IRD:            t.IRD,
		ORD:            t.ORD,
		Sent:           transport.Position(t.Sent),
		Received:       transport.Position(t.Received),
		ReadNopDue:     t.ReadNopDue,
		AwaitFirstFPDU: t.AwaitFirstFPDU,
		FirstSendDelay: t.FirstSendDelay,
		Nudge:          t.Nudge,
	}
	link.Info.Peer, link.Info.Nop = h.Peer(), t.Nop
	link.Handover.HoldClose = link.SentNop()
	return link
}
