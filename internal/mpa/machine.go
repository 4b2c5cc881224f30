package mpa

import (
	"net/netip"
	"slices"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/wire"
)

// A State is a place in the handshake (RFC 5044, section 7.1; RFC 6581, section
// 9.3). Every state but Idle can also move to Closed.
//
//	                         ┌─ abandon ─► Withdrawn ─ reply ─────────► Abandoned
//	                         │                                              ▲
//	                         │                                           abandon
//	                         │                                              │
//	Idle ─ initiate ─► AwaitReply ─ reply ───────────────────────────► Established
//	  │                                                                  ▲   ▲
//	  └ respond ─► AwaitRequest ─ request ─► AwaitAnswer ─ accept ───────┘   │
//	                                              └─ accept ─► AwaitNop ─ nop┘
type State uint8

// The states. In the last three, the handshake has failed.
const (
	Idle         State = iota
	AwaitReply         // the initiator has made its request
	AwaitRequest       // the responder has no whole request yet
	AwaitAnswer        // the application is to accept or reject
	AwaitNop           // the responder has made a reply that names a nop
	Established        // the stream is ready for an engine, once the output is written

	// Withdrawn is AwaitReply after the application has given up. The responder
	// may yet accept, and must then get its nop. The driver bounds the wait.
	Withdrawn
	// Abandoned is Established as the peer sees it, with no application on this
	// side. The driver writes the output, and ends the stream under the Terms.
	Abandoned
	// Closed has nothing more to read. The driver writes the output, and closes.
	Closed

	states // how many there are
)

// A trigger is a kind of event.
type trigger uint8

const (
	initiate trigger = iota // take the active role, with offer
	respond                 // take the passive role, up to offer.MaxRevision
	accept                  // the application says yes, with offer
	reject                  // the application says no, with offer
	received                // data arrived: at most Machine.need bytes
	broken                  // the stream ended, with err
	abandon                 // this side gives up, because of err
	triggers                // how many there are
)

type event struct {
	trigger trigger
	offer   Offer // has passed Check
	data    []byte
	err     error
}

// moves lists the legal moves. Any other pair changes nothing.
var moves = [states][triggers]func(*Machine, event){
	Idle: {
		initiate: (*Machine).sendRequest,
		respond:  (*Machine).expectRequest,
	},
	AwaitReply: {
		received: (*Machine).readReply,
		broken:   (*Machine).streamEnded,
		abandon:  (*Machine).withdrawRequest,
	},
	AwaitRequest: {
		received: (*Machine).readRequest,
		broken:   (*Machine).streamEnded,
		abandon:  (*Machine).stopWaiting,
	},
	AwaitAnswer: {
		accept:  (*Machine).sendAccept,
		reject:  (*Machine).sendReject,
		abandon: (*Machine).rejectForCause,
	},
	AwaitNop: {
		received: (*Machine).readNop,
		broken:   (*Machine).streamEnded,
		abandon:  (*Machine).stopWaitingForNop,
	},
	Established: {
		broken:  (*Machine).cutShort,
		abandon: (*Machine).abandonConnection,
	},
	Withdrawn: {
		received: (*Machine).readReply,
		broken:   (*Machine).cutShort,
		abandon:  (*Machine).cutShort,
	},
	Abandoned: {
		broken:  (*Machine).cutShort,
		abandon: (*Machine).stopWriting,
	},
}

// A Remote names the peer in messages. It is the zero AddrPort for a stream whose
// addresses are not IP's.
type Remote netip.AddrPort

// String returns the address, or "the peer".
func (r Remote) String() string {
	if addr := netip.AddrPort(r); addr.IsValid() {
		return addr.String()
	}
	return "the peer"
}

// A Machine is one side of a handshake. The zero Machine is [Idle]. A call that
// makes no sense in the present state changes nothing.
type Machine struct {
	state  State
	remote Remote

	out   []byte // to be written, even in state Closed
	spoke bool   // some output has been written
	need  int    // how many bytes can be read without passing the end of a frame
	in    []byte // the frame so far

	offer  Offer
	peer   wire.MPAFrame
	tx, rx wire.Stream
	terms  Terms

	err               error // the first failure; nil if the application rejected
	closedBeforeReply bool
	gaveUpUnanswered  bool
}

// Initiate takes the active role, and makes the request. Like every offer that
// a machine is given, this one has passed [Offer.Check].
func (m *Machine) Initiate(remote netip.AddrPort, offer *Offer) {
	m.remote = Remote(remote)
	m.step(event{trigger: initiate, offer: *offer})
}

// Respond takes the passive role. maxRevision is as in [Offer].
func (m *Machine) Respond(remote netip.AddrPort, maxRevision int) {
	m.remote = Remote(remote)
	m.step(event{trigger: respond, offer: Offer{MaxRevision: maxRevision}})
}

// Accept answers the request with yes.
func (m *Machine) Accept(offer *Offer) { m.step(event{trigger: accept, offer: *offer}) }

// Reject answers the request with no.
func (m *Machine) Reject(offer *Offer) { m.step(event{trigger: reject, offer: *offer}) }

// Buffer returns the space for the next read. It is empty if the machine needs
// nothing from the peer.
func (m *Machine) Buffer() []byte {
	const usual = 64 // holds most frames, and a nop behind
	if cap(m.in)-len(m.in) < m.need {
		m.in = slices.Grow(m.in, max(m.need, usual-len(m.in)))
	}
	return m.in[len(m.in):][:m.need]
}

// Received takes the peer's next bytes, which are no more than fit in [Machine.Buffer].
func (m *Machine) Received(data []byte) { m.step(event{trigger: received, data: data}) }

// Output returns the bytes that are to be written.
func (m *Machine) Output() []byte { return m.out }

// Written drops the first n bytes of the output.
func (m *Machine) Written(n int) {
	m.out, m.spoke = m.out[:copy(m.out, m.out[n:])], m.spoke || n > 0
}

// Broken reports that the stream has failed, or with io.EOF that it has ended.
func (m *Machine) Broken(err error) { m.step(event{trigger: broken, err: err}) }

// Abandon fails the handshake for a reason of this side's, such as a timeout.
// The state then says what the peer is still owed.
func (m *Machine) Abandon(cause error) { m.step(event{trigger: abandon, err: cause}) }

// State returns the present state.
func (m *Machine) State() State { return m.state }

// Err returns why the handshake has failed. It is nil after [Machine.Reject].
func (m *Machine) Err() error { return m.err }

// Peer returns the peer's request or reply, or the zero frame until it is whole.
func (m *Machine) Peer() wire.MPAFrame { return m.peer }

// Terms returns what has been agreed so far.
func (m *Machine) Terms() Terms { return m.terms }

// step applies e, and reports whether the move was legal.
func (m *Machine) step(e event) bool {
	move := moves[m.state][e.trigger]
	if move != nil {
		move(m, e)
	}
	return move != nil
}

// await moves to a state that reads a new frame of at least need bytes.
func (m *Machine) await(s State, need int) { m.state, m.need, m.in = s, need, m.in[len(m.in):] }

// sendRequest opens the handshake: the initiator speaks first (RFC 5044,
// section 7.1.2).
func (m *Machine) sendRequest(e event) {
	m.offer = e.offer
	m.await(AwaitReply, wire.MPAHeaderSize)
	m.sendFrame(requestFor(&m.offer))
}

// expectRequest leaves the responder silent until it has a whole, valid request
// (RFC 5044, section 7.1.2).
func (m *Machine) expectRequest(e event) {
	m.offer = e.offer
	m.await(AwaitRequest, wire.MPAHeaderSize)
}

// readFrame adds data to the peer's frame, and reports whether that is now
// whole and usable. A bad one draws no Terminate (RFC 5044, section 7.1.1).
func (m *Machine) readFrame(data []byte) bool {
	m.in = append(m.in, data...)
	f, need, err := wire.ParseMPAFrame(m.in, m.state != AwaitRequest)
	m.need = need
	switch {
	case err != nil:
		m.fail(cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "%v did not send a valid %s: %v", m.remote, m.awaited(), err))
	case need > 0:
	case f.Revision > 1 && !m.offer.Enhanced():
		m.fail(cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "the %s from %v is of revision 2, and this side is held to revision 1", m.awaited(), m.remote))
	default:
		m.peer = f
		return true
	}
	return false
}

func (m *Machine) readRequest(e event) {
	if m.readFrame(e.data) {
		m.await(AwaitAnswer, 0)
	}
}

// readReply finishes the initiator's side (RFC 6581, section 9.3).
func (m *Machine) readReply(e event) {
	if !m.readFrame(e.data) {
		return
	}
	if m.peer.Reject {
		m.fail(rejection(m.remote, &m.peer))
		return
	}
	m.agreeOnFraming()
	m.terms.Nudge = !m.offer.NoNudge
	if m.adoptDepths() && m.chooseNop() {
		m.sendNop()
		m.establish()
	}
}

// sendAccept makes the reply. In peer-to-peer mode the responder is established
// only by the nop (RFC 6581, section 9.3).
func (m *Machine) sendAccept(e event) {
	if e.offer.RequireNop && !m.peer.PeerToPeer {
		m.sendReject(event{})
		m.err = cmerr.New(cmerr.Protocol, cmerr.PhaseNop, "rejected %v: it does not offer peer-to-peer mode, and a nop is required", m.remote)
		return
	}
	t := &m.terms
	m.offer = e.offer
	m.agreeOnFraming()
	t.Passive, t.Nop = true, nopFor(&m.offer, &m.peer)
	t.IRD, t.ORD = responderDepths(&m.offer, &m.peer, t.Nop)
	if t.Nop == NopNone {
		m.holdFirstSend()
		m.establish()
	} else {
		m.await(AwaitNop, shortestFPDU)
	}
	m.sendFrame(replyTo(&m.peer, &m.offer, t.Nop, t.IRD, t.ORD))
}

// sendReject states this side's own depths, so that the peer can learn what
// would have been enough (RFC 6581, section 9.1).
func (m *Machine) sendReject(e event) {
	reply := replyTo(&m.peer, &e.offer, nopFor(&e.offer, &m.peer), depth(e.offer.IRD), depth(e.offer.ORD))
	reply.Reject = true
	m.fail(nil)
	m.sendFrame(reply)
}

func (m *Machine) sendFrame(f wire.MPAFrame) {
	const nopRoom = 56 // the buffer is used again for the nop
	var err error
	if m.out, err = f.AppendBinary(slices.Grow(m.out, nopRoom+len(f.PrivateData))); err != nil {
		m.fail(cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, "cannot make the frame for %v: %v", m.remote, err))
	}
}

// establish ends the exchange, which the application may have given up by now.
func (m *Machine) establish() {
	m.terms.Sent.Offset, m.terms.Received.Offset = m.tx.Offset, m.rx.Offset
	if m.err != nil {
		m.await(Abandoned, 0)
		return
	}
	m.await(Established, 0)
}
