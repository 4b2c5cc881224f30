package wire

import (
	"encoding/binary"
	"slices"
)

// A run is the middle of a long message: FPDUs of one size, on a stream without
// markers, whose headers differ only in their offsets.
type run struct {
	// The first 20 bytes of each FPDU are its length and header, and after a
	// tagged header some of its payload.
	head    [lengthLen + UntaggedHeaderLen]byte
	headLen int
	body    int // the bytes that the CRC covers
}

func (r *run) init(h *Header, size int) {
	r.headLen = lengthLen + h.put((*[UntaggedHeaderLen]byte)(r.head[lengthLen:]))
	binary.BigEndian.PutUint16(r.head[:], uint16(r.headLen-lengthLen+size))
	r.body = (r.headLen + size + 3) &^ 3
}

func (r *run) tagged() bool { return r.headLen < len(r.head) }

// AppendRun is the quick way through the middle of a long message. It appends
// payload to b as FPDUs that carry size bytes each, and moves h.Offset on. The size
// must divide the payload and be at least 4, and the stream must have no markers.
func (s *Stream) AppendRun(b []byte, h *Header, payload []byte, size int) []byte {
	var r run
	r.init(h, size)
	start, total := len(b), len(payload)/size*(r.body+crcLen)
	b = slices.Grow(b, total)[:start+total]
	// Each FPDU is summed while the payload of the next is copied. The sum is of the
	// copy, so it is right even if the payload changes meanwhile.
	var before []byte
	for fpdu := b[start:]; len(payload) > 0; fpdu, payload = fpdu[r.body+crcLen:], payload[size:] {
		*(*[len(r.head)]byte)(fpdu) = r.head
		if r.tagged() {
			binary.BigEndian.PutUint64(fpdu[8:], h.Offset)
		} else {
			binary.BigEndian.PutUint32(fpdu[16:], uint32(h.Offset))
		}
		h.Offset += uint64(size)
		binary.BigEndian.PutUint64(fpdu[r.body-4:], 0) // the padding, and the CRC if there is none
		if before == nil {
			copy(fpdu[r.headLen:], payload[:size])
		} else {
			binary.LittleEndian.PutUint32(before[r.body:], bestCRC.sumAndCopy(0, before[:r.body], fpdu[r.headLen:], payload[:size]))
		}
		if s.CRC {
			before = fpdu
		}
	}
	if before != nil {
		binary.LittleEndian.PutUint32(before[r.body:], checksum(before[:r.body]))
	}
	s.Offset += uint32(total)
	return b
}

// OpenRun is the reverse of [Stream.AppendRun]. For as long as the next FPDU in b
// is whole and sound, has the header h and size bytes of payload, and dst has room
// for those, it copies them and moves h.Offset on. It returns how many FPDUs it
// took, and how many bytes of b. What it leaves may be anything.
func (s *Stream) OpenRun(dst, b []byte, h *Header, size int) (count, taken int) {
	if s.Markers || size == 0 {
		return 0, 0
	}
	var r run
	r.init(h, size)
	// Each payload is copied while the next FPDU is summed, and so only once it is known to be sound.
	var to, from []byte
	for fpdu := b; len(fpdu) >= r.body+crcLen && len(dst) >= size; fpdu, dst = fpdu[r.body+crcLen:], dst[size:] {
		var same bool
		if r.tagged() {
			same = [8]byte(fpdu) == [8]byte(r.head[:]) && binary.BigEndian.Uint64(fpdu[8:]) == h.Offset
		} else {
			same = [16]byte(fpdu) == [16]byte(r.head[:]) && uint64(binary.BigEndian.Uint32(fpdu[16:])) == h.Offset
		}
		if !same {
			break
		}
		if !s.CRC {
			copy(to, from)
		} else if bestCRC.sumAndCopy(0, fpdu[:r.body], to, from) != binary.LittleEndian.Uint32(fpdu[r.body:]) {
			from = nil
			break
		}
		to, from = dst, fpdu[r.headLen:][:size]
		h.Offset += uint64(size)
		count++
	}
	copy(to, from)
	taken = count * (r.body + crcLen)
	s.Offset += uint32(taken)
	return count, taken
}
