package mpa

import (
	"cmp"
	"errors"
	"io"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/wire"
)

// This file holds the ways in which a handshake fails.
//
// Several of them work around one fault. Linux's siw reports a peer-to-peer
// connection as established when it has read a good first FPDU. If the stream
// ends between its reply and that report, or the first FPDU is a Terminate, its
// kernel hits a BUG in iw_cm.

// ClosedBeforeReply reports whether the responder closed or reset the stream
// without sending a byte.
func (m *Machine) ClosedBeforeReply() bool { return m.closedBeforeReply }

// ShouldFallBack reports whether to try revision 1 on a new connection. A peer
// that knows nothing else closes on an enhanced request (RFC 6581, section 10).
func (m *Machine) ShouldFallBack() bool {
	return m.closedBeforeReply && m.offer.Enhanced() && !m.offer.RequireNop
}

// GaveUpUnanswered reports whether the initiator closed the machine before the
// responder had sent a byte, and so perhaps before it had taken the connection.
func (m *Machine) GaveUpUnanswered() bool { return m.gaveUpUnanswered }

// PeerAwaitsNop reports whether the responder has accepted in peer-to-peer mode
// and gets no nop. The driver must then leave it to close first, within a bound.
func (m *Machine) PeerAwaitsNop() bool {
	return m.peer.Reply && !m.peer.Reject && m.peer.PeerToPeer && m.terms.Nop == 0
}

// fail closes the machine. An earlier failure keeps its place.
func (m *Machine) fail(err error) {
	m.await(Closed, 0)
	m.err = cmp.Or(m.err, err)
}

// terminate fails, and tells the peer why (RFC 6581, section 8).
func (m *Machine) terminate(cause wire.Cause, err *cmerr.Error) {
	m.out = m.tx.Append(m.out, wire.AppendTerminate(nil, cause, nil))
	err.Terminate = cause.Terminate(false)
	m.fail(err)
}

// streamEnded fails a wait for the peer.
func (m *Machine) streamEnded(e event) {
	code := cmerr.CodeOf(e.err)
	m.closedBeforeReply = m.state == AwaitReply && len(m.in) == 0 && code == cmerr.Reset
	m.out = m.out[:0]
	switch {
	case !errors.Is(e.err, io.EOF):
		m.fail(cmerr.Wrap(e.err, m.phase(), "the connection with %v broke before its %s had arrived", m.remote, m.awaited()))
	case len(m.in) > 0:
		m.fail(cmerr.New(code, m.phase(), "%v closed the connection %d bytes into its %s", m.remote, len(m.in), m.awaited()))
	default:
		m.fail(cmerr.New(code, m.phase(), "%v closed the connection without sending its %s", m.remote, m.awaited()))
	}
}

// cutShort closes a handshake whose last steps can no longer be taken.
func (m *Machine) cutShort(e event) {
	m.out = m.out[:0]
	m.fail(m.unfinished(e.err))
}

// stopWriting gives up on output that the stream has no room for. With none
// left, the peer has its nop, and only the Terms say how the stream may end.
func (m *Machine) stopWriting(e event) {
	if len(m.out) > 0 {
		m.cutShort(e)
	}
}

// stopWaiting closes without a word, as either side may before the reply (RFC
// 5044, section 7.1.2).
func (m *Machine) stopWaiting(e event) {
	m.gaveUpUnanswered = m.state == AwaitReply && len(m.in) == 0
	m.out = m.out[:0] // the rest of a request is of no use now
	m.fail(m.waitError(e.err))
}

// withdrawRequest goes on reading if the responder has a whole request that
// offers a nop, because it may be about to accept.
func (m *Machine) withdrawRequest(e event) {
	if len(m.out) > 0 || offeredNops(&m.offer) == NopNone {
		m.stopWaiting(e)
		return
	}
	m.err = m.waitError(e.err)
	m.state = Withdrawn
}

// rejectForCause rejects the request, in place of any reply that is still
// wholly unwritten. A mere close would draw a second request, in revision 1.
func (m *Machine) rejectForCause(e event) {
	m.out = m.out[:0]
	m.sendReject(event{})
	m.err = Interrupted(e.err, cmerr.PhaseHandshake, "did not accept %v", m.remote)
}

// stopWaitingForNop sends a Terminate if the reply has left, because the
// initiator then takes the connection for established (RFC 6581, section 9.3).
func (m *Machine) stopWaitingForNop(e event) {
	if !m.spoke {
		m.rejectForCause(e)
		return
	}
	m.terminate(wire.MPALocal, m.waitError(e.err))
}

// abandonConnection fails a handshake that had succeeded.
func (m *Machine) abandonConnection(e event) {
	if m.terms.Passive && !m.spoke {
		m.rejectForCause(e)
		return
	}
	m.state, m.err = Abandoned, m.unfinished(e.err)
}

func (m *Machine) unfinished(cause error) error {
	return Interrupted(cause, cmerr.PhaseHandshake, "cannot finish the handshake with %v", m.remote)
}

// waitError explains why this side has stopped waiting for the peer.
func (m *Machine) waitError(cause error) *cmerr.Error {
	switch {
	case cmerr.CodeOf(cause) != cmerr.Timeout:
		return Interrupted(cause, m.phase(), "stopped waiting for the %s from %v", m.awaited(), m.remote)
	case m.state == AwaitReply && len(m.in) == 0:
		return cmerr.New(cmerr.Timeout, m.phase(), "%v took the TCP connection but sent no MPA reply in time: it does not speak iWARP, or is slow to accept", m.remote)
	default:
		return cmerr.New(cmerr.Timeout, m.phase(), "%v did not send its whole %s in time (%d bytes arrived)", m.remote, m.awaited(), len(m.in))
	}
}

// awaited names what the peer is to send next.
func (m *Machine) awaited() string {
	switch m.state {
	case AwaitRequest:
		return "MPA request"
	case AwaitNop:
		return "nop"
	default:
		return "MPA reply"
	}
}

func (m *Machine) phase() cmerr.Phase {
	if m.state == AwaitNop {
		return cmerr.PhaseNop
	}
	return cmerr.PhaseHandshake
}

// Interrupted is cmerr.Wrap for a cause that came from outside a step of the
// set-up, so that the step's own phase counts.
func Interrupted(cause error, phase cmerr.Phase, format string, args ...any) *cmerr.Error {
	err := cmerr.Wrap(cause, phase, format, args...)
	err.Phase = phase
	return err
}
