package scriptpeer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
)

const markerInterval = 512

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Stream frames or unframes one direction of a connection (RFC 5044,
// section 4).
type Stream struct {
	CRC     bool
	Markers bool
	Offset  uint64 // bytes since the start-up frame, markers included
}

// Damage says what to get wrong in an FPDU. Each value is XORed into its
// field, so the zero Damage leaves the FPDU correct. Only CRC spoils the CRC,
// which is computed after the other damage is done.
type Damage struct {
	Length uint16 // ULPDU_Length
	Pad    byte   // each padding byte
	Marker uint32 // each marker: the reserved half, then FPDUPTR
	CRC    uint32
}

// Encode returns the FPDU that carries ulpdu at the stream's offset, and
// advances the offset.
func (s *Stream) Encode(ulpdu []byte, d Damage) []byte {
	plain := be.AppendUint16(make([]byte, 0, len(ulpdu)+5), uint16(len(ulpdu))^d.Length)
	plain = append(plain, ulpdu...)
	for len(plain)%4 != 0 {
		plain = append(plain, d.Pad)
	}

	out := make([]byte, 0, len(plain)+len(plain)/120+12)
	lengthAt := 0
	for {
		if s.markerDue(len(out)) {
			out = be.AppendUint32(out, uint32(len(out)-lengthAt)^d.Marker)
			if len(out) == 4 {
				lengthAt = 4
			}
		}
		if len(plain) == 0 {
			break
		}
		n := s.run(len(out), len(plain))
		out, plain = append(out, plain[:n]...), plain[n:]
	}

	var sum uint32
	if s.CRC {
		sum = crc32.Checksum(out, castagnoli)
	}
	out = binary.LittleEndian.AppendUint32(out, sum^d.CRC)
	s.Offset += uint64(len(out))
	return out
}

// Decode reads one FPDU from r, and not a byte more, and returns its ULPDU. It
// holds the sender to every rule: the padding and the reserved half of each
// marker must be zero, and each marker and the CRC must be right. It returns
// io.EOF if r ends before the FPDU begins.
func (s *Stream) Decode(r io.Reader) ([]byte, error) {
	d := decoder{Stream: s, r: r}
	length, err := d.read(2)
	if err != nil {
		return nil, err
	}
	n := int(be.Uint16(length))
	body, err := d.read(n + (4-(2+n)%4)%4)
	if err != nil {
		return nil, err
	}
	if err := d.skipMarker(); err != nil {
		return nil, err
	}
	want := d.sum
	var trailer [4]byte
	if err := d.fill(trailer[:]); err != nil {
		return nil, err
	}
	if got := binary.LittleEndian.Uint32(trailer[:]); s.CRC && got != want {
		return nil, fmt.Errorf("FPDU at offset %d has CRC %08x, want %08x", s.Offset, got, want)
	}
	if pad := body[n:]; len(bytes.Trim(pad, "\x00")) > 0 {
		return nil, fmt.Errorf("FPDU at offset %d has padding %x, want zeros", s.Offset, pad)
	}
	s.Offset += uint64(d.at)
	return body[:n:n], nil
}

// markerDue reports whether a marker starts at bytes into the current FPDU.
func (s *Stream) markerDue(at int) bool {
	return s.Markers && (s.Offset+uint64(at))%markerInterval == 0
}

// run returns how many of n bytes, starting at bytes into the current FPDU,
// come before the next marker.
func (s *Stream) run(at, n int) int {
	if !s.Markers {
		return n
	}
	return min(n, markerInterval-int((s.Offset+uint64(at))%markerInterval))
}

// A decoder is the state of reading one FPDU.
type decoder struct {
	*Stream
	r        io.Reader
	at       int    // bytes read
	lengthAt int    // where the length field starts
	sum      uint32 // the CRC of the bytes read
}

// read returns the next n bytes that are not markers.
func (d *decoder) read(n int) ([]byte, error) {
	b := make([]byte, n)
	for rest := b; len(rest) > 0; {
		if err := d.skipMarker(); err != nil {
			return nil, err
		}
		run := d.run(d.at, len(rest))
		if err := d.fill(rest[:run]); err != nil {
			return nil, err
		}
		rest = rest[run:]
	}
	return b, nil
}

func (d *decoder) skipMarker() error {
	if !d.markerDue(d.at) {
		return nil
	}
	at := d.at
	var marker [4]byte
	if err := d.fill(marker[:]); err != nil {
		return err
	}
	if got, want := be.Uint32(marker[:]), uint32(at-d.lengthAt); got != want {
		return fmt.Errorf("marker at offset %d is %08x, want %08x", d.Offset+uint64(at), got, want)
	}
	if at == 0 {
		d.lengthAt = 4
	}
	return nil
}

func (d *decoder) fill(b []byte) error {
	if _, err := io.ReadFull(d.r, b); err != nil {
		if d.at > 0 {
			return midway(err)
		}
		return err
	}
	d.at += len(b)
	d.sum = crc32.Update(d.sum, castagnoli, b)
	return nil
}
