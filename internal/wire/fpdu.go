// Package wire encodes and decodes iWARP: MPA (RFC 5044 and 6581), DDP (RFC
// 5041) and RDMAP (RFC 5040 and 7306). It does no I/O and never allocates
// beyond growing the buffer that it appends to.
package wire

import (
	"encoding/binary"
	"slices"
)

// Bounds on the largest ULPDU that a sender may frame (RFC 5044, section 3).
const (
	MinMULPDU = 128
	MaxMULPDU = 64768
)

// FramingLen is what MPA adds to a ULPDU, apart from padding and markers.
const FramingLen = lengthLen + crcLen

// MaxFPDU is the most stream bytes that one FPDU can span, whatever its length
// field says, markers included.
const MaxFPDU = maxUnmarked + markerLen*(maxUnmarked/(markerInterval-markerLen)+1)

const (
	lengthLen      = 2
	crcLen         = 4
	markerLen      = 4
	markerInterval = 512
	maxUnmarked    = lengthLen + 0xffff + 3 + crcLen
)

// MULPDU returns the largest ULPDU whose FPDU fits a TCP segment of emss bytes
// (RFC 5044, section 4.5).
func MULPDU(emss int, markers bool) int {
	n := emss - FramingLen - emss%4
	if markers {
		n -= markerLen * ((emss + markerInterval - 1) / markerInterval)
	}
	return min(max(n, MinMULPDU), MaxMULPDU)
}

// A Stream frames or unframes the FPDUs of one direction of a connection
// (RFC 5044, section 4).
type Stream struct {
	CRC     bool
	Markers bool

	// Offset counts the bytes since this direction's request or reply,
	// markers included. It is a multiple of four, and may wrap.
	Offset uint32
}

// Append appends the FPDU that carries ulpdu to b.
func (s *Stream) Append(b, ulpdu []byte) []byte {
	start := len(b)
	return s.Seal(append(Begin(b), ulpdu...), start)
}

// Begin starts an FPDU at the end of b. The caller appends the ULPDU, and then
// calls [Stream.Seal].
func Begin(b []byte) []byte { return append(b, 0, 0) }

// Seal completes the FPDU that was begun at b[start], with its length, padding,
// markers and CRC.
func (s *Stream) Seal(b []byte, start int) []byte {
	binary.BigEndian.PutUint16(b[start:], uint16(len(b)-start-lengthLen))
	for (len(b)-start)%4 != 0 {
		b = append(b, 0)
	}
	b = append(b, 0, 0, 0, 0)
	if s.Markers {
		b = s.insertMarkers(b, start)
	}
	if s.CRC {
		// The CRC is the only little-endian field (RFC 5044, section 4.4).
		end := len(b) - crcLen
		binary.LittleEndian.PutUint32(b[end:], checksum(b[start:end]))
	}
	s.Offset += uint32(len(b) - start)
	return b
}

// AppendAround appends a segment's FPDU to b, but leaves a gap for the payload. The
// stream must have no markers.
func (s *Stream) AppendAround(b []byte, h *Header, payload []byte) ([]byte, Gap) {
	start := len(b)
	b = h.Append(binary.BigEndian.AppendUint16(b, uint16(h.Len()+len(payload))))
	gap, padding := Gap{len(b), payload}, Padding(h.Len()+len(payload))
	end := gap.At + len(payload)
	b = slices.Grow(b, len(payload)+padding+crcLen)[:end+padding+crcLen]
	if clear(b[end:]); s.CRC {
		words := len(payload) &^ 3 // the quick forms take only whole words
		sum := bestCRC.sumAndCopy(checksum(b[start:gap.At]), payload[:words], nil, nil)
		copy(b[gap.At+words:], payload[words:])
		binary.LittleEndian.PutUint32(b[end+padding:], bestCRC.sumAndCopy(sum, b[gap.At+words:end+padding], nil, nil))
	}
	s.Offset += uint32(len(b) - start)
	return b, gap
}

// Need returns how many bytes the FPDU at the front of b spans. If b is too
// short to tell, it returns the number that would tell. So the FPDU is whole
// once Need(b) <= len(b), and a reader that asks for no more than Need never
// reads past it.
func (s *Stream) Need(b []byte) int {
	at := s.lengthAt()
	if len(b) < at+lengthLen {
		return at + lengthLen
	}
	n := bodyLen(b[at:]) + crcLen
	if s.Markers {
		n += markerLen * s.countMarkers(n)
	}
	return n
}

// Open checks one whole FPDU, of the size that [Stream.Need] gave, and returns
// its ULPDU. It removes markers in place. The error is [BadCRC] or [BadMarker].
func (s *Stream) Open(fpdu []byte) ([]byte, error) {
	end := len(fpdu) - crcLen
	if s.CRC && checksum(fpdu[:end]) != binary.LittleEndian.Uint32(fpdu[end:]) {
		return nil, BadCRC
	}
	if s.Markers && !s.removeMarkers(fpdu) {
		return nil, BadMarker
	}
	s.Offset += uint32(len(fpdu))
	return fpdu[lengthLen : lengthLen+int(binary.BigEndian.Uint16(fpdu))], nil
}

// firstMarker returns the distance from the start of the next FPDU to the next
// place for a marker.
func (s *Stream) firstMarker() int { return int(-s.Offset % markerInterval) }

// lengthAt returns where the next FPDU has its length field: behind the marker
// if one falls between two FPDUs.
func (s *Stream) lengthAt() int {
	if s.Markers && s.firstMarker() == 0 {
		return markerLen
	}
	return 0
}

// countMarkers returns how many markers fall in the next FPDU, if it has n
// bytes without them.
func (s *Stream) countMarkers(n int) int {
	const between = markerInterval - markerLen
	return (n - s.firstMarker() + between - 1) / between
}

// pointer returns the FPDUPTR of the marker at byte at of the next FPDU.
func (s *Stream) pointer(at int) uint16 { return uint16(max(at-s.lengthAt(), 0)) }

func (s *Stream) insertMarkers(b []byte, start int) []byte {
	end := len(b) - start
	count := s.countMarkers(end)
	for range count {
		b = append(b, 0, 0, 0, 0)
	}
	fpdu := b[start:]
	for i := count - 1; i >= 0; i-- {
		at := s.firstMarker() + i*markerInterval
		from := at - i*markerLen
		copy(fpdu[at+markerLen:], fpdu[from:end])
		binary.BigEndian.PutUint32(fpdu[at:], uint32(s.pointer(at)))
		end = from
	}
	return b
}

func (s *Stream) removeMarkers(fpdu []byte) bool {
	to := s.firstMarker()
	for at := to; at < len(fpdu); at += markerInterval {
		// The first half and the pointer's low two bits are reserved.
		if binary.BigEndian.Uint16(fpdu[at+2:])&^3 != s.pointer(at) {
			return false
		}
		to += copy(fpdu[to:], fpdu[at+markerLen:min(at+markerInterval, len(fpdu))])
	}
	return true
}
