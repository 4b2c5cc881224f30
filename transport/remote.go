package transport

import (
	"encoding/binary"
	"math"
)

// RemoteSize is the length of a [Remote] in its binary form.
const RemoteSize = 16

// A Remote names registered memory, as a peer needs to know it. Whoever holds
// one, on a connection in the region's scope, has the region's rights.
type Remote struct {
	STag   uint32
	Offset uint64 // the tagged offset of the first byte
	Length uint64
}

// Slice returns the part of r that starts off bytes in and is n bytes long. What
// lies outside r is cut off, so that an operation on it fails when it is posted.
func (r Remote) Slice(off, n int) Remote {
	if off < 0 || n < 0 || uint64(off) > r.Length {
		return Remote{STag: r.STag, Offset: r.Offset}
	}
	return Remote{STag: r.STag, Offset: r.Offset + uint64(off), Length: min(uint64(n), r.Length-uint64(off))}
}

// AppendBinary appends the binary form to b: a 64-bit offset, a 32-bit STag and
// a 32-bit length, all big-endian, as rping sends them. It fails for a length of
// 4 GiB or more; advertise such a region in slices.
func (r Remote) AppendBinary(b []byte) ([]byte, error) {
	if r.Length > math.MaxUint32 {
		return b, invalid("a remote region of %d bytes does not fit the binary form's 32-bit length", r.Length)
	}
	b = binary.BigEndian.AppendUint64(b, r.Offset)
	b = binary.BigEndian.AppendUint32(b, r.STag)
	return binary.BigEndian.AppendUint32(b, uint32(r.Length)), nil
}

// MarshalBinary returns the form that [Remote.AppendBinary] describes.
func (r Remote) MarshalBinary() ([]byte, error) { return r.AppendBinary(make([]byte, 0, RemoteSize)) }

// UnmarshalBinary decodes exactly [RemoteSize] bytes.
func (r *Remote) UnmarshalBinary(b []byte) error {
	if len(b) != RemoteSize {
		return invalid("a remote region is described by %d bytes, not %d", RemoteSize, len(b))
	}
	*r = Remote{
		Offset: binary.BigEndian.Uint64(b),
		STag:   binary.BigEndian.Uint32(b[8:]),
		Length: uint64(binary.BigEndian.Uint32(b[12:])),
	}
	return nil
}
