package wire

import (
	"bytes"
	"testing"
)

func TestShortFPDUsEqualThoseMadeSingly(t *testing.T) {
	payload := random(300)
	for _, crc := range []bool{true, false} {
		quick, general := Stream{CRC: crc}, Stream{CRC: crc}
		got, want := bytes.Repeat([]byte{0xff}, 1<<17)[:0], []byte(nil) // as a buffer that has been used
		for n := range payload {
			for _, op := range []Opcode{OpSend, OpWrite} {
				h := Header{Opcode: op, Last: true, STag: 0x01020304, MSN: uint32(n), Offset: 0x1112131415161718}
				got, want = quick.AppendUnsummed(got, &h, payload[:n]), general.AppendSegment(want, &h, payload[:n])
			}
		}
		if quick.SumEach(got); !bytes.Equal(got, want) || quick != general {
			t.Errorf("CRC %v: the %d bytes differ from the %d expected, or %+v from %+v", crc, len(got), len(want), quick, general)
		}
	}
}

// OpenSend must take nothing that Open and Parse would judge otherwise, whichever bit is wrong.
func TestOpenSendAgreesWithOpenAndParse(t *testing.T) {
	const msn = 7
	for _, crc := range []bool{true, false} {
		for n := range 10 {
			fpdu := (&Stream{CRC: crc}).AppendSegment(nil, &Header{Opcode: OpSend, Last: true, MSN: msn}, random(n))
			if payload, size := (&Stream{CRC: crc}).OpenSend(fpdu, msn, n); size != len(fpdu) || !bytes.Equal(payload, random(n)) {
				t.Fatalf("CRC %v, %d bytes: took %d of %d, with %x", crc, n, size, len(fpdu), payload)
			}
			refuses := func(what string, b []byte, room int) {
				s := Stream{CRC: crc}
				if _, size := s.OpenSend(b, msn, room); size != 0 || s.Offset != 0 {
					t.Errorf("CRC %v, %d bytes: took %s", crc, n, what)
				}
			}
			refuses("more than there is room for", fpdu, n-1)
			for short := range fpdu {
				refuses("a part", fpdu[:short:short], n)
			}

			for bit := range 8 * len(fpdu) {
				b := append(bytes.Clone(fpdu), make([]byte, MaxFPDU)...)
				b[bit/8] ^= 1 << (bit % 8)
				quick, general := Stream{CRC: crc}, Stream{CRC: crc}
				payload, size := quick.OpenSend(b, msn, MaxFPDU)
				if size == 0 {
					continue
				}
				var h Header
				segment, openErr := general.Open(b[:general.Need(b)])
				want, err := h.Parse(segment)
				if h.STag = 0; openErr != nil || err != nil || h != (Header{Opcode: OpSend, Last: true, MSN: msn}) || !bytes.Equal(payload, want) || quick != general {
					t.Errorf("CRC %v, %d bytes, bit %d: took %+v, for which the errors are %v and %v", crc, n, bit, h, openErr, err)
				}
			}
		}
	}
}
