package wire

import "encoding/binary"

// Sizes of the RDMAP messages whose payload is fixed.
const (
	ReadRequestLen    = 28
	ImmediateLen      = 8
	AtomicRequestLen  = 52
	AtomicResponseLen = 12
)

// checkLen returns the Cause for a fixed-size payload of the wrong size.
func checkLen(payload []byte, want int) error {
	switch {
	case len(payload) > want:
		return TooLong
	case len(payload) < want:
		return Malformed
	default:
		return nil
	}
}

// A ReadRequest is the payload of an RDMA Read Request (RFC 5040, section 4.4).
type ReadRequest struct {
	SinkSTag     uint32
	SinkOffset   uint64
	Size         uint32
	SourceSTag   uint32
	SourceOffset uint64
}

// Append appends the encoded request to b.
func (r *ReadRequest) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, r.SinkSTag)
	b = binary.BigEndian.AppendUint64(b, r.SinkOffset)
	b = binary.BigEndian.AppendUint32(b, r.Size)
	b = binary.BigEndian.AppendUint32(b, r.SourceSTag)
	return binary.BigEndian.AppendUint64(b, r.SourceOffset)
}

// Parse decodes payload into r. The error is a [Cause].
func (r *ReadRequest) Parse(payload []byte) error {
	if err := checkLen(payload, ReadRequestLen); err != nil {
		return err
	}
	*r = ReadRequest{
		SinkSTag:     binary.BigEndian.Uint32(payload),
		SinkOffset:   binary.BigEndian.Uint64(payload[4:]),
		Size:         binary.BigEndian.Uint32(payload[12:]),
		SourceSTag:   binary.BigEndian.Uint32(payload[16:]),
		SourceOffset: binary.BigEndian.Uint64(payload[20:]),
	}
	return nil
}

// ParseImmediate decodes the payload of an Immediate Data message (RFC 7306,
// section 6.2). The error is a [Cause].
func ParseImmediate(payload []byte) (uint64, error) {
	if err := checkLen(payload, ImmediateLen); err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(payload), nil
}

// The atomic operations (RFC 7306, figure 5).
const (
	FetchAdd    = 0
	CompareSwap = 2
)

// An AtomicRequest is the payload of an Atomic Request (RFC 7306, section 5.2.1).
type AtomicRequest struct {
	Op          uint8 // FetchAdd or CompareSwap
	ID          uint32
	STag        uint32
	Offset      uint64
	Data        uint64 // what to add, or to swap in
	Mask        uint64
	Compare     uint64
	CompareMask uint64
}

// Append appends the encoded request to b.
func (r *AtomicRequest) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(r.Op))
	b = binary.BigEndian.AppendUint32(b, r.ID)
	b = binary.BigEndian.AppendUint32(b, r.STag)
	for _, v := range [...]uint64{r.Offset, r.Data, r.Mask, r.Compare, r.CompareMask} {
		b = binary.BigEndian.AppendUint64(b, v)
	}
	return b
}

// Parse decodes payload into r. The error is a [Cause].
func (r *AtomicRequest) Parse(payload []byte) error {
	if err := checkLen(payload, AtomicRequestLen); err != nil {
		return err
	}
	*r = AtomicRequest{
		Op:          payload[3] & 0x0f,
		ID:          binary.BigEndian.Uint32(payload[4:]),
		STag:        binary.BigEndian.Uint32(payload[8:]),
		Offset:      binary.BigEndian.Uint64(payload[12:]),
		Data:        binary.BigEndian.Uint64(payload[20:]),
		Mask:        binary.BigEndian.Uint64(payload[28:]),
		Compare:     binary.BigEndian.Uint64(payload[36:]),
		CompareMask: binary.BigEndian.Uint64(payload[44:]),
	}
	if r.Op != FetchAdd && r.Op != CompareSwap {
		return BadOpcode
	}
	return nil
}

// Apply returns what the operation leaves in a word that held original (RFC
// 7306, section 5.1).
func (r *AtomicRequest) Apply(original uint64) uint64 {
	if r.Op == FetchAdd {
		// A masked bit is the top of a field. Adding without those bits lets
		// a carry reach each but never leave it.
		return (original&^r.Mask + r.Data&^r.Mask) ^ (original^r.Data)&r.Mask
	}
	if (original^r.Compare)&r.CompareMask != 0 {
		return original
	}
	return original&^r.Mask | r.Data&r.Mask
}

// An AtomicResponse is the payload of an Atomic Response (RFC 7306, section 5.2.2).
type AtomicResponse struct {
	ID       uint32
	Original uint64
}

// Append appends the encoded response to b.
func (r *AtomicResponse) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, r.ID), r.Original)
}

// Parse decodes payload into r. The error is a [Cause].
func (r *AtomicResponse) Parse(payload []byte) error {
	if err := checkLen(payload, AtomicResponseLen); err != nil {
		return err
	}
	*r = AtomicResponse{ID: binary.BigEndian.Uint32(payload), Original: binary.BigEndian.Uint64(payload[4:])}
	return nil
}
