package scriptpeer

import "fmt"

// An Opcode says what an RDMAP message is.
type Opcode byte

// The opcodes (RFC 5040, section 4.1; RFC 7306, section 4.1).
const (
	OpWrite Opcode = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSolicited
	OpSendSolicitedInvalidate
	OpTerminate
	OpImmediate
	OpImmediateSolicited
	OpAtomicRequest
	OpAtomicResponse
)

// The untagged queues (RFC 5040, section 4.1; RFC 7306, section 4.1).
const (
	QueueSend = iota
	QueueRequest
	QueueTerminate
	QueueAtomicResponse
)

// The sizes of the two DDP headers (RFC 5041, section 4).
const (
	TaggedHeader   = 14
	UntaggedHeader = 18
)

// A Segment is one DDP segment with its RDMAP control field: the ULPDU of one
// FPDU. The constructors return valid messages of one segment; change a field
// to spoil one.
type Segment struct {
	Tagged, Last bool
	DDPVersion   byte
	RDMAPVersion byte
	Reserved     uint16 // the reserved bits of the two control bytes, in place: 0x3c30 is all of them
	Opcode       Opcode
	STag         uint32 // the buffer if Tagged, and otherwise the STag to invalidate
	TO           uint64 // if Tagged
	QN, MSN, MO  uint32 // if not Tagged
	Payload      []byte // all that follows the DDP header
}

// Tagged returns a tagged message.
func Tagged(op Opcode, stag uint32, to uint64, payload []byte) Segment {
	return Segment{Tagged: true, Last: true, DDPVersion: 1, RDMAPVersion: 1, Opcode: op, STag: stag, TO: to, Payload: payload}
}

// Untagged returns an untagged message.
func Untagged(op Opcode, qn, msn uint32, payload []byte) Segment {
	return Segment{Last: true, DDPVersion: 1, RDMAPVersion: 1, Opcode: op, QN: qn, MSN: msn, Payload: payload}
}

// Send returns a Send. With MSN 1 and no payload it is RFC 6581's Send nop.
func Send(msn uint32, payload []byte) Segment { return Untagged(OpSend, QueueSend, msn, payload) }

// SendInvalidate returns a Send that invalidates stag.
func SendInvalidate(msn, stag uint32, payload []byte) Segment {
	s := Untagged(OpSendInvalidate, QueueSend, msn, payload)
	s.STag = stag
	return s
}

// Immediate returns an Immediate Data message.
func Immediate(msn uint32, data uint64) Segment {
	return Untagged(OpImmediate, QueueSend, msn, be.AppendUint64(nil, data))
}

// Write returns an RDMA Write. With no payload it is RFC 6581's Write nop.
func Write(stag uint32, to uint64, payload []byte) Segment { return Tagged(OpWrite, stag, to, payload) }

// Header returns the DDP header, with the RDMAP control field in it.
func (s Segment) Header() []byte {
	b := []byte{
		bit[byte](s.Tagged, 7) | bit[byte](s.Last, 6) | byte(s.Reserved>>8) | s.DDPVersion&3,
		s.RDMAPVersion<<6 | byte(s.Reserved) | byte(s.Opcode)&0xf,
	}
	b = be.AppendUint32(b, s.STag)
	if s.Tagged {
		return be.AppendUint64(b, s.TO)
	}
	return be.AppendUint32(be.AppendUint32(be.AppendUint32(b, s.QN), s.MSN), s.MO)
}

// Bytes returns the ULPDU.
func (s Segment) Bytes() []byte { return append(s.Header(), s.Payload...) }

// Split cuts a message into segments of at most size payload bytes.
func (s Segment) Split(size int) []Segment {
	var parts []Segment
	for len(s.Payload) > size {
		part := s
		part.Last, part.Payload = false, s.Payload[:size]
		parts = append(parts, part)
		s.Payload = s.Payload[size:]
		if s.Tagged {
			s.TO += uint64(size)
		} else {
			s.MO += uint32(size)
		}
	}
	return append(parts, s)
}

// String gives the header's fields and the payload's length.
func (s Segment) String() string {
	if s.Tagged {
		return fmt.Sprintf("tagged opcode %d STag %#x TO %#x last %t, %d bytes", s.Opcode, s.STag, s.TO, s.Last, len(s.Payload))
	}
	return fmt.Sprintf("untagged opcode %d STag %#x QN %d MSN %d MO %d last %t, %d bytes",
		s.Opcode, s.STag, s.QN, s.MSN, s.MO, s.Last, len(s.Payload))
}

// ParseSegment decodes a ULPDU. The payload shares b's memory, and is nil if
// it is empty.
func ParseSegment(b []byte) (Segment, error) {
	if len(b) == 0 || len(b) < headerSize(b[0]) {
		return Segment{}, fmt.Errorf("ULPDU %x is shorter than its DDP header", b)
	}
	s := Segment{
		Tagged: b[0]&0x80 != 0, Last: b[0]&0x40 != 0, DDPVersion: b[0] & 3,
		RDMAPVersion: b[1] >> 6, Opcode: Opcode(b[1] & 0xf),
		Reserved: be.Uint16(b) & 0x3c30, STag: be.Uint32(b[2:]),
	}
	if s.Tagged {
		s.TO = be.Uint64(b[6:])
	} else {
		s.QN, s.MSN, s.MO = be.Uint32(b[6:]), be.Uint32(b[10:]), be.Uint32(b[14:])
	}
	if payload := b[headerSize(b[0]):]; len(payload) > 0 {
		s.Payload = payload
	}
	return s, nil
}

// headerSize returns the size of the DDP header that starts with control.
func headerSize(control byte) int {
	if control&0x80 != 0 {
		return TaggedHeader
	}
	return UntaggedHeader
}
