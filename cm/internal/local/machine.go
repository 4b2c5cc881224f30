package local

import (
	"errors"
	"io"
	"net/netip"
	"slices"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/wire"
	"github.com/warpcm/warpcm/transport"
)

// A state is a place in the handshake (RFC 5044, section 7.1; RFC 6581,
// section 9.3). Each one that awaits something can also move to closed.
//
//	idle ─ initiate ─► awaitReply ─ reply ──────────────────────────► established
//	  │                                                                ▲   ▲
//	  └ respond ─► awaitRequest ─ request ─► awaitAnswer ─ accept ─────┘   │
//	                                              └─ accept ─► awaitNop ─ nop
type state uint8

const (
	idle state = iota
	awaitReply
	awaitRequest
	awaitAnswer
	awaitNop
	established
	closed
	states // how many there are
)

// A trigger is a kind of event.
type trigger uint8

const (
	initiate trigger = iota // take the active role, with offer
	respond                 // take the passive role, up to offer.MaxRevision
	accept                  // the application says yes, with offer
	reject                  // the application says no, with offer
	received                // data arrived: at most machine.need bytes
	broken                  // the stream ended, with err
	abandon                 // this side gives up, because of err
	triggers                // how many there are
)

type event struct {
	trigger trigger
	offer   *backend.Offer // has passed Check
	data    []byte
	err     error
}

// moves lists the legal moves. Any other pair changes nothing.
var moves = [states][triggers]func(*machine, event){
	idle: {
		initiate: (*machine).sendRequest,
		respond:  (*machine).expectRequest,
	},
	awaitReply: {
		received: (*machine).readReply,
		broken:   (*machine).streamEnded,
		abandon:  (*machine).giveUp,
	},
	awaitRequest: {
		received: (*machine).readRequest,
		broken:   (*machine).streamEnded,
		abandon:  (*machine).giveUp,
	},
	awaitAnswer: {
		accept: (*machine).sendAccept,
		reject: (*machine).sendReject,
	},
	awaitNop: {
		received: (*machine).readNop,
		broken:   (*machine).streamEnded,
		abandon:  (*machine).giveUp,
	},
}

// A machine is one side of a handshake. It touches no socket and no clock:
// events go in through step, and its driver then writes out and reads need
// bytes.
type machine struct {
	state  state
	remote netip.AddrPort // for messages

	out  []byte // to be written, even in state closed
	need int    // how many bytes can be read without passing the end of a frame
	in   []byte // the frame so far

	offer    backend.Offer
	peer     backend.Peer
	nop      backend.Nop
	tx, rx   wire.Stream
	handover transport.Handover

	err     error // in state closed, why; nil if this side rejected
	snubbed bool  // the peer closed on the request without sending a byte
}

// step applies e, and reports whether the move was legal.
func (m *machine) step(e event) bool {
	move := moves[m.state][e.trigger]
	if move != nil {
		move(m, e)
	}
	return move != nil
}

// space returns a buffer for the next read.
func (m *machine) space() []byte {
	const usual = 64 // holds most frames, and a nop behind
	if cap(m.in)-len(m.in) < m.need {
		m.in = slices.Grow(m.in, max(m.need, usual-len(m.in)))
	}
	return m.in[len(m.in):][:m.need]
}

// await moves to a state that reads a new frame of at least need bytes.
func (m *machine) await(s state, need int) { m.state, m.need, m.in = s, need, m.in[len(m.in):] }

func (m *machine) sendRequest(e event) {
	m.offer = *e.offer
	m.await(awaitReply, wire.MPAHeaderSize)
	m.sendFrame(requestFor(e.offer))
}

func (m *machine) expectRequest(e event) {
	m.offer.MaxRevision = e.offer.MaxRevision
	m.await(awaitRequest, wire.MPAHeaderSize)
}

// readFrame adds data to the peer's frame, and reports whether that is now
// whole and usable. A bad one draws no Terminate (RFC 5044, section 7.1.1).
func (m *machine) readFrame(data []byte) (wire.MPAFrame, bool) {
	m.in = append(m.in, data...)
	f, need, err := wire.ParseMPAFrame(m.in, m.state == awaitReply)
	m.need = need
	switch {
	case err != nil:
		m.fail(cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "%v did not send a valid %s: %v", m.remote, m.awaited(), err))
	case need > 0:
	case f.Revision > 1 && !m.offer.Enhanced():
		m.fail(cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "the %s from %v is of revision 2, and this side is held to revision 1", m.awaited(), m.remote))
	default:
		m.peer = peerFrom(&f)
		return f, true
	}
	return f, false
}

func (m *machine) readRequest(e event) {
	if _, ok := m.readFrame(e.data); ok {
		m.await(awaitAnswer, 0)
	}
}

func (m *machine) readReply(e event) {
	reply, ok := m.readFrame(e.data)
	if !ok {
		return
	}
	if reply.Reject {
		m.fail(rejection(m.remote, &m.peer))
		return
	}
	m.agreeOnFraming()
	m.handover.Nudge = !m.offer.NoNudge
	if m.adoptDepths() && m.chooseNop() {
		m.sendNop()
		m.establish()
	}
}

func (m *machine) sendAccept(e event) {
	if e.offer.RequireNop && m.peer.Nop == backend.NopNone {
		m.sendReject(event{offer: &backend.Offer{}})
		m.err = cmerr.New(cmerr.Protocol, cmerr.PhaseNop, "rejected %v: it does not offer peer-to-peer mode, and a nop is required", m.remote)
		return
	}
	m.offer = *e.offer
	m.agreeOnFraming()
	m.handover.Passive = true
	m.nop = nopFor(&m.offer, &m.peer)
	m.handover.IRD, m.handover.ORD = responderDepths(&m.offer, &m.peer, m.nop)
	if m.nop == backend.NopNone {
		m.holdFirstSend()
		m.establish()
	} else {
		m.await(awaitNop, shortestFPDU)
	}
	m.sendFrame(replyTo(&m.peer, &m.offer, m.nop, m.handover.IRD, m.handover.ORD))
}

// sendReject states this side's own depths, so that the peer can learn what
// would have been enough (RFC 6581, section 9.1).
func (m *machine) sendReject(e event) {
	reply := replyTo(&m.peer, e.offer, nopFor(e.offer, &m.peer), depth(e.offer.IRD), depth(e.offer.ORD))
	reply.Reject = true
	m.fail(nil)
	m.sendFrame(reply)
}

func (m *machine) sendFrame(f wire.MPAFrame) {
	const nopRoom = 56 // the buffer is used again for the nop
	var err error
	if m.out, err = f.AppendBinary(slices.Grow(m.out, nopRoom+len(f.PrivateData))); err != nil {
		m.fail(cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, "cannot make the frame for %v: %v", m.remote, err))
	}
}

func (m *machine) establish() {
	m.handover.Sent.Offset, m.handover.Received.Offset = m.tx.Offset, m.rx.Offset
	m.await(established, 0)
}

func (m *machine) fail(err error) {
	m.await(closed, 0)
	m.err = err
}

// terminate fails, and tells the peer why.
func (m *machine) terminate(cause wire.Cause, err *cmerr.Error) {
	m.out = m.tx.Append(m.out, wire.AppendTerminate(nil, cause, nil))
	err.Terminate = cause.Terminate(false)
	m.fail(err)
}

// withdraw fails a handshake that had succeeded. It tells the peer on the same
// terms as [backend.Link.Abandon].
func (m *machine) withdraw(err *cmerr.Error) {
	if m.handover.Passive && m.nop != backend.NopNone {
		m.terminate(wire.MPALocal, err)
		return
	}
	m.fail(err)
}

// retract fails, and puts a reject in place of a reply of which nothing has
// been written.
func (m *machine) retract(err error) {
	m.out = m.out[:0]
	m.sendReject(event{offer: &backend.Offer{}})
	m.err = err
}

func (m *machine) streamEnded(e event) {
	code := cmerr.CodeOf(e.err)
	m.snubbed = m.state == awaitReply && len(m.in) == 0 && code == cmerr.Reset
	switch {
	case !errors.Is(e.err, io.EOF):
		m.fail(cmerr.Wrap(e.err, m.phase(), "the connection with %v broke before its %s had arrived", m.remote, m.awaited()))
	case len(m.in) > 0:
		m.fail(cmerr.New(code, m.phase(), "%v closed the connection %d bytes into its %s", m.remote, len(m.in), m.awaited()))
	default:
		m.fail(cmerr.New(code, m.phase(), "%v closed the connection without sending its %s", m.remote, m.awaited()))
	}
}

func (m *machine) giveUp(e event) {
	var err *cmerr.Error
	switch {
	case cmerr.CodeOf(e.err) != cmerr.Timeout:
		err = interrupted(e.err, m.phase(), "stopped waiting for the %s from %v", m.awaited(), m.remote)
	case m.state == awaitReply && len(m.in) == 0:
		err = cmerr.New(cmerr.Timeout, m.phase(), "%v took the TCP connection but sent no MPA reply in time: it does not speak iWARP, or is slow to accept", m.remote)
	default:
		err = cmerr.New(cmerr.Timeout, m.phase(), "%v did not send its whole %s in time (%d bytes arrived)", m.remote, m.awaited(), len(m.in))
	}
	if m.state == awaitNop {
		// The peer takes the connection for established (RFC 6581, section 9.3).
		m.terminate(wire.MPALocal, err)
		return
	}
	m.fail(err)
}

// awaited names what the peer is to send next.
func (m *machine) awaited() string {
	switch m.state {
	case awaitReply:
		return "MPA reply"
	case awaitRequest:
		return "MPA request"
	default:
		return "nop"
	}
}

func (m *machine) phase() cmerr.Phase {
	if m.state == awaitNop {
		return cmerr.PhaseNop
	}
	return cmerr.PhaseHandshake
}

// interrupted is cmerr.Wrap for a cause that came from outside the step, so
// that the step's own phase counts.
func interrupted(cause error, phase cmerr.Phase, format string, args ...any) *cmerr.Error {
	err := cmerr.Wrap(cause, phase, format, args...)
	err.Phase = phase
	return err
}
