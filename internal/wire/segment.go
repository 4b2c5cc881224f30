package wire

import (
	"encoding/binary"
	"slices"
)

// An Opcode names an RDMAP message (RFC 5040, section 4.2; RFC 7306, section 4.1).
type Opcode uint8

// The RDMAP messages. SE stands for a solicited event.
const (
	OpWrite Opcode = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSE
	OpSendSEInvalidate
	OpTerminate
	OpImmediate
	OpImmediateSE
	OpAtomicRequest
	OpAtomicResponse
)

// The untagged queues. Each has its own sequence numbers.
const (
	QueueSend           = 0 // Sends and Immediate Data
	QueueRequest        = 1 // Read and Atomic Requests
	QueueTerminate      = 2
	QueueAtomicResponse = 3
	Queues              = 4
)

// Sizes of a DDP header, RDMAP's control byte included.
const (
	TaggedHeaderLen   = 14
	UntaggedHeaderLen = 18
)

const (
	flagTagged = 0x80
	flagLast   = 0x40
	version    = 1 // of both DDP and RDMAP
)

// Tagged reports whether the message is placed by STag and offset.
func (op Opcode) Tagged() bool { return op == OpWrite || op == OpReadResponse }

// Solicited reports whether the message asks for a solicited event.
func (op Opcode) Solicited() bool {
	return op == OpSendSE || op == OpSendSEInvalidate || op == OpImmediateSE
}

// Invalidates reports whether the message names an STag to invalidate.
func (op Opcode) Invalidates() bool { return op == OpSendInvalidate || op == OpSendSEInvalidate }

// Queue returns the queue that an untagged message travels on.
func (op Opcode) Queue() uint32 {
	switch op {
	case OpReadRequest, OpAtomicRequest:
		return QueueRequest
	case OpTerminate:
		return QueueTerminate
	case OpAtomicResponse:
		return QueueAtomicResponse
	default:
		return QueueSend
	}
}

// A Header is the DDP and RDMAP header of one segment (RFC 5041, section 4).
// The opcode decides whether it is tagged, and its queue.
type Header struct {
	Opcode Opcode
	Last   bool   // the message ends with this segment
	STag   uint32 // tagged: the target; untagged: the STag to invalidate
	MSN    uint32 // untagged only
	Offset uint64 // tagged: the TO; untagged: the MO, which has 32 bits
}

// Len returns the size of the encoded header.
func (h *Header) Len() int {
	if h.Opcode.Tagged() {
		return TaggedHeaderLen
	}
	return UntaggedHeaderLen
}

// Append appends the encoded header to b.
func (h *Header) Append(b []byte) []byte {
	var encoded [UntaggedHeaderLen]byte
	return append(b, encoded[:h.put(&encoded)]...)
}

// put encodes the header, and returns its size.
func (h *Header) put(b *[UntaggedHeaderLen]byte) int {
	control := uint16(version<<8|version<<6) | uint16(h.Opcode)
	if h.Last {
		control |= flagLast << 8
	}
	binary.BigEndian.PutUint32(b[2:], h.STag)
	if h.Opcode.Tagged() {
		binary.BigEndian.PutUint16(b[:], control|flagTagged<<8)
		binary.BigEndian.PutUint64(b[6:], h.Offset)
		return TaggedHeaderLen
	}
	binary.BigEndian.PutUint16(b[:], control)
	binary.BigEndian.PutUint32(b[6:], h.Opcode.Queue())
	binary.BigEndian.PutUint32(b[10:], h.MSN)
	binary.BigEndian.PutUint32(b[14:], uint32(h.Offset))
	return UntaggedHeaderLen
}

// AppendSegment appends to b the FPDU that carries h and payload.
func (s *Stream) AppendSegment(b []byte, h *Header, payload []byte) []byte {
	start := len(b)
	b = slices.Grow(b, lengthLen+UntaggedHeaderLen+len(payload))
	ulpdu := b[start+lengthLen : cap(b)]
	n := h.put((*[UntaggedHeaderLen]byte)(ulpdu))
	n += copy(ulpdu[n:], payload)
	return s.Seal(b[:start+lengthLen+n], start)
}

// Parse decodes the header of a segment into h and returns the payload. It
// checks what needs no state: the length, both versions, the queue number and
// that the opcode belongs there. The error is a [Cause].
func (h *Header) Parse(segment []byte) ([]byte, error) {
	n := headerLen(segment)
	if n == 0 {
		return nil, ShortSegment
	}
	tagged := n == TaggedHeaderLen
	*h = Header{
		Opcode: Opcode(segment[1] & 0x0f),
		Last:   segment[0]&flagLast != 0,
		STag:   binary.BigEndian.Uint32(segment[2:]),
	}
	var queue uint32
	if tagged {
		h.Offset = binary.BigEndian.Uint64(segment[6:])
	} else {
		queue = binary.BigEndian.Uint32(segment[6:])
		h.MSN = binary.BigEndian.Uint32(segment[10:])
		h.Offset = uint64(binary.BigEndian.Uint32(segment[14:]))
	}
	switch {
	case segment[0]&3 != version && tagged:
		return nil, TaggedVersion
	case segment[0]&3 != version:
		return nil, UntaggedVersion
	case queue >= Queues:
		return nil, BadQueue
	case segment[1]>>6 != version:
		return nil, RDMAPVersion
	case h.Opcode > OpAtomicResponse, h.Opcode.Tagged() != tagged, h.Opcode.Queue() != queue:
		return nil, BadOpcode
	}
	return segment[n:], nil
}

// headerLen returns the size of the segment's header, or 0 if it is not whole.
func headerLen(segment []byte) int {
	switch {
	case len(segment) >= TaggedHeaderLen && segment[0]&flagTagged != 0:
		return TaggedHeaderLen
	case len(segment) >= UntaggedHeaderLen:
		return UntaggedHeaderLen
	default:
		return 0
	}
}
