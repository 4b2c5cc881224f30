package local

import (
	"cmp"
	"context"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/deadline"
	"github.com/warpcm/warpcm/internal/poll"
)

// A handshake is a machine with its socket, and what has been learnt so far.
type handshake struct {
	machine
	socket     *poll.Socket
	descriptor descriptor // socket's
	info       backend.Info
	spoke      bool // some of the machine's output has been written
}

func (h *handshake) own(d descriptor) { h.socket, h.descriptor = d.socket(), d }

// drive moves bytes until the machine needs no more or ctx ends. The caller then
// calls finish.
func (h *handshake) drive(ctx context.Context) { h.await(ctx, h.begin(ctx)) }

// begin is the part of drive that does not wait. It returns what to wait for.
func (h *handshake) begin(ctx context.Context) poll.Readiness {
	if ctx.Err() != nil {
		return 0
	}
	if err := h.socket.Join(); err != nil {
		h.giveUpFor(err)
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
	if err = cmp.Or(err, causeOf(ctx)); err != nil {
		h.giveUpFor(err)
	}
}

// Step implements [poll.Task].
func (h *handshake) Step() poll.Readiness {
	for h.state != closed {
		speaking := len(h.out) > 0
		err := h.flush()
		switch {
		case err != nil:
		case len(h.out) > 0:
			return poll.Writable
		case h.settled():
			return 0
		case speaking: // the answer cannot be here yet
			return poll.Readable | poll.Hangup
		default:
			var more bool
			if more, err = h.read(); !more && err == nil {
				return poll.Readable | poll.Hangup
			}
		}
		if err != nil {
			h.stop(event{trigger: broken, err: err})
		}
	}
	return 0
}

// settled reports whether the machine has had all that it needs from the peer.
func (h *handshake) settled() bool { return h.state == established || h.state == awaitAnswer }

// read gives the machine what has arrived, and reports whether anything had.
func (h *handshake) read() (bool, error) {
	buf := h.space()
	n, err := h.socket.Read(buf)
	if n > 0 {
		h.step(event{trigger: received, data: buf[:n]})
	}
	return n > 0, err
}

// giveUpFor fails the handshake for a reason of this side's.
func (h *handshake) giveUpFor(cause error) {
	if h.handover.Passive && !h.spoke {
		h.retract(interrupted(cause, cmerr.PhaseHandshake, "did not accept %v", h.remote))
		return
	}
	// An initiator whose reply has arrived still sends its nop. A failure while
	// Linux awaits the nop can fail an assertion in its iw_cm.
	for more := len(h.out) == 0; more && h.state == awaitReply; {
		more, _ = h.read()
	}
	h.stop(event{trigger: abandon, err: cause})
}

// stop fails the handshake with e, unless it has failed already.
func (h *handshake) stop(e event) {
	if h.state == awaitReply {
		h.out = h.out[:0] // the rest of a request is of no use now
	}
	if h.step(e); h.settled() {
		h.withdraw(interrupted(e.err, cmerr.PhaseHandshake, "cannot finish the handshake with %v", h.remote))
	}
}

// flush writes the machine's output in one piece, as Linux needs it. What it
// cannot write stays, so that last words never follow a gap.
func (h *handshake) flush() error {
	if len(h.out) == 0 {
		return nil
	}
	if h.state == established && !h.handover.Passive {
		start := deadline.Now()
		defer func() { h.info.Steps.Nop += deadline.Now() - start }()
	}
	n, err := h.socket.Write(h.out)
	h.out, h.spoke = h.out[:copy(h.out, h.out[n:])], h.spoke || n > 0
	return err
}

// finish returns the link of an established handshake, and disposes of the
// socket of a failed one.
func (b *Backend) finish(h *handshake) (backend.Link, error) {
	h.info.Peer, h.info.Nop = h.peer, h.nop
	if h.state != established {
		b.takeLeave(h.socket, h.out)
		return backend.Link{Info: h.info}, h.err
	}
	return backend.Link{Socket: h.socket, Handover: h.handover, Info: h.info}, nil
}
