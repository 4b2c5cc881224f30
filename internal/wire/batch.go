package wire

import "encoding/binary"

// A Batch is a run of whole FPDUs on their way to a TCP socket.
type Batch struct {
	FPDUs   []byte
	Written int    // how many of those bytes the socket has taken
	Stream  Stream // as it was before the first FPDU
	Padded  bool   // some FPDU has padding
	Gaps    []Gap  // in order; none once any byte is written
}

// A Gap is a part of a batch's FPDUs that is not filled in, because its bytes are elsewhere.
type Gap struct {
	At    int
	Bytes []byte
}

// Pieces yields the bytes of a batch of which none is written, with each gap's in its place.
func (b *Batch) Pieces(yield func([]byte) bool) {
	at := 0
	for _, gap := range b.Gaps {
		if !yield(b.FPDUs[at:gap.At]) || !yield(gap.Bytes) {
			return
		}
		at = gap.At + len(gap.Bytes)
	}
	yield(b.FPDUs[at:])
}

// FillGaps copies in the bytes of the gaps, as far as they are not written.
func (b *Batch) FillGaps() {
	for _, gap := range b.Gaps {
		if done := max(b.Written-gap.At, 0); done < len(gap.Bytes) {
			copy(b.FPDUs[gap.At+done:], gap.Bytes[done:])
		}
	}
}

// Rest returns the bytes that are still to be written.
func (b *Batch) Rest() []byte { return b.FPDUs[b.Written:] }

// A Sender is what is known of how a TCP will cut the bytes that it is given next.
// It starts a new segment with each record, and then cuts after every MSS bytes.
// Past the peer's window it also cuts wherever that window happens to end.
type Sender struct {
	MSS    int
	Window int // how many more bytes the peer's window admits; may be negative

	// WordAligned says that the MSS and every window are multiples of four.
	WordAligned bool
}

// NeedsRecords reports whether one write of the rest could make s end a segment
// inside a trailer. Without padding, a cut at a multiple of four cannot.
func (b *Batch) NeedsRecords(s Sender) bool { return b.Padded || !s.WordAligned }

// Records divides the rest into records, such that no segment of s ends inside
// an FPDU's trailer, which is its padding and CRC. Linux's siw takes a trailer
// that arrives in two pieces for a bad CRC.
//
// A record starts with an FPDU (RFC 5044, section 5.1). It is as long as
// possible, since each costs the kernel about as much as 30 KB of data. Records
// appends the end of each, as an index of the rest, until ends is full.
func (b *Batch) Records(ends []int, s Sender) []int {
	var (
		stream = b.Stream
		record = 0     // where the open record starts
		single = false // it must fit one segment
	)
	cutAt := func(at int) {
		if at > record && len(ends) < cap(ends) {
			ends, record, single = append(ends, at), at, false
		}
	}
	for end := -b.Written; end < len(b.Rest()) && len(ends) < cap(ends); {
		start := end
		size, trailer := stream.skip(b.FPDUs[b.Written+start:])
		end += size
		if single && end-record > s.MSS {
			cutAt(start)
		}
		if end <= 0 || s.WordAligned && trailer == crcLen {
			continue
		}
		// Cutting before the FPDU is enough, unless it is longer than a segment.
		for _, at := range [...]int{start, end - (trailer+3)&^3} {
			lastCut := end - 1 - (end-1-record)%s.MSS
			if lastCut > record && (end > s.Window || lastCut > end-trailer) {
				cutAt(at)
			}
		}
		single = single || end > s.Window
	}
	cutAt(len(b.Rest()))
	return ends
}

// skip moves past the whole FPDU at the front of b. It returns its size, and that
// of its trailer, with room for a marker if one could fall inside.
func (s *Stream) skip(b []byte) (size, trailer int) {
	size = s.Need(b)
	trailer = crcLen + Padding(int(binary.BigEndian.Uint16(b[s.lengthAt():])))
	if s.Markers && trailer > crcLen {
		trailer += markerLen
	}
	s.Offset += uint32(size)
	return size, trailer
}

// Padding returns how many bytes follow a ULPDU of n to fill its last word.
func Padding(n int) int { return -(lengthLen + n) & 3 }
