package mpa

import (
	"errors"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/wire"
)

const (
	// shortestFPDU is the size of a Write nop: length, header and CRC. No valid
	// FPDU is shorter, so this much can be read unseen.
	shortestFPDU = 2 + wire.TaggedHeaderLen + 4
	// longestFirstFPDU is well above any nop or Terminate.
	longestFirstFPDU = 512

	// nopSTag is never checked (RFC 5041, section 5.2). It is not 0, which some
	// adapters treat specially.
	nopSTag = 1
)

// sendNop sends the initiator's nop, if there is to be one (RFC 6581, section
// 9.2). A Send or a Read takes its queue's first sequence number.
func (m *Machine) sendNop() {
	switch m.terms.Nop {
	case NopWrite:
		m.sendSegment(wire.Header{Opcode: wire.OpWrite, STag: nopSTag}, nil)
	case NopSend:
		m.sendSegment(wire.Header{Opcode: wire.OpSend, MSN: 1}, nil)
		m.terms.Sent.Sends = 1
	case NopRead:
		read := wire.ReadRequest{SinkSTag: nopSTag, SourceSTag: nopSTag}
		m.sendSegment(wire.Header{Opcode: wire.OpReadRequest, MSN: 1}, read.Append(nil))
		m.terms.Sent.Reads, m.terms.ReadNopDue = 1, true
	}
}

func (m *Machine) sendSegment(h wire.Header, payload []byte) {
	h.Last = true
	m.out = m.tx.AppendSegment(m.out, &h, payload)
}

// readNop takes the initiator's first FPDU, which is the nop that the reply
// named or else a Terminate (RFC 6581, section 9.3).
func (m *Machine) readNop(e event) {
	m.in = append(m.in, e.data...)
	size := m.rx.Need(m.in)
	var err error
	switch {
	case size > longestFirstFPDU:
		err = wire.NoSharedNop
	case size > len(m.in):
		m.need = max(size, shortestFPDU) - len(m.in)
	default:
		err = m.takeFirstFPDU(m.in[:size])
	}
	if cause, ok := errors.AsType[wire.Cause](err); ok {
		m.terminate(cause, cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "the first message from %v is not the agreed %v nop: sent Terminate %v", m.remote, m.terms.Nop, cause))
	}
}

// takeFirstFPDU ends the handshake, unless it returns a wire.Cause to send.
func (m *Machine) takeFirstFPDU(fpdu []byte) error {
	segment, err := m.rx.Open(fpdu)
	if err != nil {
		return err
	}
	var h wire.Header
	payload, err := h.Parse(segment)
	var read wire.ReadRequest
	switch first := h.MSN == 1 && h.Offset == 0; {
	case err != nil:
		return err
	case h.Opcode == wire.OpTerminate:
		m.terminated(payload)
		return nil
	case !h.Last:
		return wire.NoSharedNop
	case m.terms.Nop == NopWrite && h.Opcode == wire.OpWrite && len(payload) == 0:
	case m.terms.Nop == NopSend && (h.Opcode == wire.OpSend || h.Opcode == wire.OpSendSE) && first && len(payload) == 0:
		m.terms.Received.Sends = 1
	case m.terms.Nop == NopRead && h.Opcode == wire.OpReadRequest && first && read.Parse(payload) == nil && read.Size == 0:
		m.terms.Received.Reads = 1
		m.sendSegment(wire.Header{Opcode: wire.OpReadResponse, STag: read.SinkSTag, Offset: read.SinkOffset}, nil)
	default:
		return wire.NoSharedNop
	}
	m.establish()
	return nil
}

// terminated reports the peer's Terminate, which gets no answer (RFC 5040,
// section 5.4).
func (m *Machine) terminated(payload []byte) {
	cause, ok := wire.ParseTerminate(payload)
	if !ok {
		m.fail(cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v sent a Terminate without a cause in place of its nop", m.remote))
		return
	}
	err := cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v sent Terminate %v in place of its nop", m.remote, cause)
	err.Terminate = cause.Terminate(true)
	m.fail(err)
}
