package scriptpeer

import (
	"encoding/binary"
	"fmt"
)

// A ReadRequest is the body of an RDMA Read Request (RFC 5040, section 4.4).
// With Size 0 and MSN 1 it is RFC 6581's Read nop.
type ReadRequest struct {
	SinkSTag   uint32
	SinkTO     uint64
	Size       uint32
	SourceSTag uint32
	SourceTO   uint64
}

// Segment returns the request as a message.
func (r ReadRequest) Segment(msn uint32) Segment {
	return Untagged(OpReadRequest, QueueRequest, msn, pack(r))
}

// Response returns the message that answers the request with data.
func (r ReadRequest) Response(data []byte) Segment {
	return Tagged(OpReadResponse, r.SinkSTag, r.SinkTO, data)
}

// ReadRequest decodes s, which must be a well-formed Read Request.
func (s Segment) ReadRequest() (ReadRequest, error) {
	return unpack[ReadRequest](s, OpReadRequest, QueueRequest)
}

// The atomic operation codes (RFC 7306, figure 5).
const (
	FetchAdd = 0
	CmpSwap  = 2
)

// An AtomicRequest is the body of an Atomic Request (RFC 7306, figure 4).
type AtomicRequest struct {
	Op                   uint32 // 28 reserved bits, then the operation code
	ID                   uint32
	STag                 uint32
	TO                   uint64
	Data, Mask           uint64
	Compare, CompareMask uint64
}

// Segment returns the request as a message.
func (r AtomicRequest) Segment(msn uint32) Segment {
	return Untagged(OpAtomicRequest, QueueRequest, msn, pack(r))
}

// Apply returns what the operation leaves in a word that held original. It
// follows the pseudocode of RFC 7306, section 5.1, bit by bit.
func (r AtomicRequest) Apply(original uint64) uint64 {
	if r.Op&0xf == CmpSwap {
		if (r.Compare^original)&r.CompareMask != 0 {
			return original
		}
		return original&^r.Mask | r.Data&r.Mask
	}
	var result, carry uint64
	for i := range 64 {
		sum := carry + original>>i&1 + r.Data>>i&1
		result |= sum & 1 << i
		carry = sum >> 1 &^ (r.Mask >> i & 1)
	}
	return result
}

// AtomicRequest decodes s, which must be a well-formed Atomic Request.
func (s Segment) AtomicRequest() (AtomicRequest, error) {
	return unpack[AtomicRequest](s, OpAtomicRequest, QueueRequest)
}

// An AtomicResponse is the body of an Atomic Response (RFC 7306, figure 6).
type AtomicResponse struct {
	ID       uint32
	Original uint64
}

// Segment returns the response as a message.
func (r AtomicResponse) Segment(msn uint32) Segment {
	return Untagged(OpAtomicResponse, QueueAtomicResponse, msn, pack(r))
}

// AtomicResponse decodes s, which must be a well-formed Atomic Response.
func (s Segment) AtomicResponse() (AtomicResponse, error) {
	return unpack[AtomicResponse](s, OpAtomicResponse, QueueAtomicResponse)
}

// A Cause is a Terminate's layer, error type and error code.
type Cause [3]byte

// String returns the three numbers, as in "1/2/2".
func (c Cause) String() string { return fmt.Sprintf("%d/%d/%d", c[0], c[1], c[2]) }

// A Terminate is the body of a Terminate message (RFC 5040, section 4.8).
type Terminate struct {
	Cause       Cause
	LengthValid bool   // M
	Length      uint16 // of the offending segment; on the wire only with DDPHeader
	DDPHeader   []byte // D is set if it is not nil
	RDMAHeader  []byte // R is set if it is not nil
}

// Segment returns the Terminate as the first message of its queue.
func (t Terminate) Segment() Segment {
	b := []byte{
		t.Cause[0]<<4 | t.Cause[1]&0xf,
		t.Cause[2],
		bit[byte](t.LengthValid, 7) | bit[byte](t.DDPHeader != nil, 6) | bit[byte](t.RDMAHeader != nil, 5),
		0,
	}
	if t.DDPHeader != nil {
		b = append(be.AppendUint16(b, t.Length), t.DDPHeader...)
	}
	return Untagged(OpTerminate, QueueTerminate, 1, append(b, t.RDMAHeader...))
}

// Terminate decodes s, which must be a well-formed Terminate: the first
// message of its queue, with zero reserved bits and exactly the headers that
// it announces.
func (s Segment) Terminate() (Terminate, error) {
	if err := s.is(OpTerminate, QueueTerminate); err != nil {
		return Terminate{}, err
	}
	b := s.Payload
	malformed := fmt.Errorf("malformed Terminate: MSN %d, body %x", s.MSN, b)
	if s.MSN != 1 || len(b) < 4 || be.Uint16(b[2:])&0x1fff != 0 {
		return Terminate{}, malformed
	}
	t := Terminate{Cause: Cause{b[0] >> 4, b[0] & 0xf, b[1]}, LengthValid: b[2]&0x80 != 0}
	rest := b[4:]
	if b[2]&0x40 != 0 {
		if len(rest) < 3 || len(rest) < 2+headerSize(rest[2]) {
			return t, malformed
		}
		end := 2 + headerSize(rest[2])
		t.Length, t.DDPHeader, rest = be.Uint16(rest), rest[2:end], rest[end:]
	}
	if size := binary.Size(ReadRequest{}); b[2]&0x20 != 0 {
		if len(rest) < size {
			return t, malformed
		}
		t.RDMAHeader, rest = rest[:size], rest[size:]
	}
	if len(rest) > 0 {
		return t, malformed
	}
	return t, nil
}

// is checks that s is a whole untagged message with this opcode and queue, and
// that every field without a meaning is zero.
func (s Segment) is(op Opcode, qn uint32) error {
	if want := Untagged(op, qn, s.MSN, nil); string(s.Header()) != string(want.Header()) {
		return fmt.Errorf("got header %x (%v), want %x", s.Header(), s, want.Header())
	}
	return nil
}

func pack[T ReadRequest | AtomicRequest | AtomicResponse](body T) []byte {
	b, _ := binary.Append(nil, be, body) // fails only for a type without a fixed size
	return b
}

func unpack[T any](s Segment, op Opcode, qn uint32) (T, error) {
	var body T
	if err := s.is(op, qn); err != nil {
		return body, err
	}
	if size := binary.Size(body); len(s.Payload) != size {
		return body, fmt.Errorf("opcode %d with a body of %d bytes, want %d", op, len(s.Payload), size)
	}
	_, err := binary.Decode(s.Payload, be, &body)
	return body, err
}
