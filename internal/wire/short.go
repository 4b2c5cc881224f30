package wire

import (
	"encoding/binary"
	"slices"
)

// This file has the quick ways through many messages of one segment each, on a
// stream without markers.

// AppendUnsummed is [Stream.AppendSegment], but leaves the CRC to [Stream.SumEach]. Summing
// bytes that have only just been stored would wait for each store.
func (s *Stream) AppendUnsummed(b []byte, h *Header, payload []byte) []byte {
	const longestHead = lengthLen + UntaggedHeaderLen
	start, headLen := len(b), lengthLen+h.Len()
	size := (headLen+len(payload)+3)&^3 + crcLen
	b = slices.Grow(b, size)[:start+size]
	fpdu := b[start:]
	binary.BigEndian.PutUint64(fpdu[size-8:], 0) // the padding, and the CRC if there is none
	binary.BigEndian.PutUint16(fpdu, uint16(headLen-lengthLen+len(payload)))
	h.put((*[UntaggedHeaderLen]byte)(fpdu[lengthLen:longestHead]))
	copy(fpdu[headLen:], payload)
	s.Offset += uint32(size)
	return b
}

// SumEach fills in the CRCs of whole FPDUs.
func (s *Stream) SumEach(fpdus []byte) {
	for s.CRC && len(fpdus) > 0 {
		body := bodyLen(fpdus)
		binary.LittleEndian.PutUint32(fpdus[body:], checksum(fpdus[:body]))
		fpdus = fpdus[body+crcLen:]
	}
}

// OpenSend takes the FPDU at the front of b, and returns its payload and its size. It must be
// whole and sound, and hold all of the plain Send with this number, of at most room bytes.
// Otherwise the size is 0, and nothing has changed.
func (s *Stream) OpenSend(b []byte, msn uint32, room int) (payload []byte, size int) {
	const (
		headLen = lengthLen + UntaggedHeaderLen
		control = (flagLast|version)<<8 | version<<6 | uint16(OpSend)
	)
	if len(b) < headLen || binary.BigEndian.Uint16(b[2:]) != control ||
		binary.BigEndian.Uint32(b[8:]) != QueueSend || binary.BigEndian.Uint64(b[12:]) != uint64(msn)<<32 {
		return nil, 0
	}
	end, body := lengthLen+int(binary.BigEndian.Uint16(b)), bodyLen(b)
	if end < headLen || end-headLen > room || len(b) < body+crcLen ||
		s.CRC && checksum(b[:body]) != binary.LittleEndian.Uint32(b[body:]) {
		return nil, 0
	}
	s.Offset += uint32(body + crcLen)
	return b[headLen:end], body + crcLen
}

// bodyLen returns how many bytes the CRC covers, of an FPDU without markers.
func bodyLen(fpdu []byte) int { return (lengthLen + int(binary.BigEndian.Uint16(fpdu)) + 3) &^ 3 }
