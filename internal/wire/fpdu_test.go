package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// tshark finds each CRC good, and Linux sends or accepts all but the first and last.
var fpduVectors = []struct {
	name    string
	segment []byte
	fpdu    string
}{
	{"Send nop", (&Header{Opcode: OpSend, Last: true, MSN: 1}).Append(nil),
		"0012 4143 00000000 00000000 00000001 00000000 587be8c4"},
	{"Write nop", (&Header{Opcode: OpWrite, Last: true, STag: 1}).Append(nil),
		"000e c140 00000001 0000000000000000 ebd34c5f"},
	{"Read nop", (&ReadRequest{SinkSTag: 1, SourceSTag: 1}).Append((&Header{Opcode: OpReadRequest, Last: true, MSN: 1}).Append(nil)),
		"002e 4141 00000000 00000001 00000001 00000000 00000001 0000000000000000 00000000 00000001 0000000000000000 27dbd7e7"},
	{"Read Response", (&Header{Opcode: OpReadResponse, Last: true, STag: 1}).Append(nil),
		"000e c142 00000001 0000000000000000 21a3e83e"},
	{"Terminate", AppendTerminate(nil, NoSharedNop, nil),
		"0016 4147 00000000 00000002 00000001 00000000 20070000 1bd2babe"},
}

func TestFPDUVectors(t *testing.T) {
	for _, v := range fpduVectors {
		out, in := Stream{CRC: true}, Stream{CRC: true}
		want := unhex(v.fpdu)
		if got := out.Append(nil, v.segment); !bytes.Equal(got, want) {
			t.Errorf("%s: framed as %x, want %x", v.name, got, want)
		}
		if got, err := in.Open(want[:in.Need(want)]); err != nil || !bytes.Equal(got, v.segment) {
			t.Errorf("%s: opened as %x, %v; want %x", v.name, got, err, v.segment)
		}
		want[3] ^= 1
		if _, err := in.Open(want); !errors.Is(err, BadCRC) {
			t.Errorf("%s with a flipped bit: %v, want a bad CRC", v.name, err)
		}
	}
}

func TestMULPDUFitsTheSegment(t *testing.T) {
	for _, c := range []struct {
		emss    int
		markers bool
		want    int
	}{{1448, false, 1442}, {1448, true, 1430}, {1451, false, 1442}, {88, false, 128}, {65483, false, 64768}} {
		if got := MULPDU(c.emss, c.markers); got != c.want {
			t.Errorf("MULPDU(%d, %v) = %d, want %d", c.emss, c.markers, got, c.want)
		}
	}
	for emss := 140; emss < 3000; emss++ {
		for offset := uint32(0); offset < 512; offset += 52 {
			s := Stream{Markers: true, Offset: offset}
			if n := len(s.Append(nil, make([]byte, MULPDU(emss, true)))); n > emss {
				t.Fatalf("EMSS %d at offset %d: the FPDU has %d bytes", emss, offset, n)
			}
		}
	}
}

func TestMaxFPDUHoldsAtEveryOffset(t *testing.T) {
	for offset := uint32(0); offset < 512; offset += 4 {
		s := Stream{Markers: true, Offset: offset}
		if n := s.Need(bytes.Repeat([]byte{0xff}, 6)); n > MaxFPDU {
			t.Fatalf("offset %d: an FPDU of %d bytes, beyond MaxFPDU %d", offset, n, MaxFPDU)
		}
	}
}

func TestAppendRunEqualsOneAtATime(t *testing.T) {
	payload := bytes.Repeat([]byte("abcdefg"), 1000)
	for _, opcode := range []Opcode{OpWrite, OpSend} {
		for size := 108; size < 276; size++ {
			for _, crc := range []bool{true, false} {
				quick, slow := Stream{CRC: crc, Offset: 8}, Stream{CRC: crc, Offset: 8}
				h := Header{Opcode: opcode, STag: 1, MSN: 2, Offset: 3}
				each, want := h, []byte("xy")
				for i := range 5 {
					want = slow.Append(want, append(each.Append(nil), payload[i*size:][:size]...))
					each.Offset += uint64(size)
				}
				dirty := bytes.Repeat([]byte("xy"), 1000)[:2]
				if got := quick.AppendRun(dirty, &h, payload[:5*size], size); !bytes.Equal(got, want) || h != each || quick != slow {
					t.Fatalf("opcode %d, size %d, CRC %v:\n got %x\nwant %x", opcode, size, crc, got, want)
				}
			}
		}
	}
}

// FuzzStream reads the input as an FPDU, and also sends it through one.
func FuzzStream(f *testing.F) {
	for i, v := range fpduVectors {
		f.Add(unhex(v.fpdu), uint32(512-4*i), i%2 == 0, i > 1)
	}
	f.Add(make([]byte, 1100), uint32(1<<32-8), true, true)
	f.Fuzz(func(t *testing.T, data []byte, offset uint32, crc, markers bool) {
		data = data[:min(len(data), 0xffff)]
		start := Stream{CRC: crc, Markers: markers, Offset: offset &^ 3}

		in := start
		if n := in.Need(data); n <= len(data) {
			if ulpdu, err := in.Open(bytes.Clone(data[:n])); err == nil && len(ulpdu) > n-lengthLen-crcLen {
				t.Fatalf("a ULPDU of %d bytes in an FPDU of %d", len(ulpdu), n)
			}
		}

		in, out := start, start
		fpdu := out.Append([]byte("xyz"), data)[3:]
		for _, have := range []int{0, 1, 2, 5, len(fpdu) - 1} {
			if n := in.Need(fpdu[:have]); n <= have || n > len(fpdu) {
				t.Fatalf("with %d of %d bytes, Need is %d", have, len(fpdu), n)
			}
		}
		if n := in.Need(fpdu); n != len(fpdu) {
			t.Fatalf("Need is %d for an FPDU of %d bytes", n, len(fpdu))
		}
		if got, err := in.Open(fpdu); err != nil || !bytes.Equal(got, data) || in != out {
			t.Fatalf("%x came back as %x, %v; the streams are at %d and %d", data, got, err, out.Offset, in.Offset)
		}
	})
}

// Whichever bit of the third FPDU is changed, OpenRun stops before it, unless that
// is a bit of data or padding and there is no CRC.
func TestOpenRunTakesOnlyWhatContinuesTheRun(t *testing.T) {
	const size, count = 269, 4
	payload := bytes.Repeat([]byte("abcdefg"), 200)[:size*count]
	for _, opcode := range []Opcode{OpWrite, OpSend} {
		for _, crc := range []bool{true, false} {
			first := Header{Opcode: opcode, STag: 1, MSN: 2, Offset: 3}
			h, out := first, Stream{CRC: crc}
			sound := out.AppendRun(nil, &h, payload, size)
			each := len(sound) / count
			check := func(b []byte, room, want int) []byte {
				t.Helper()
				h, in, dst := first, Stream{CRC: crc}, make([]byte, room)
				n, taken := in.OpenRun(dst, b, &h, size)
				if n != want || taken != n*each || int(in.Offset) != taken || h.Offset != first.Offset+uint64(n*size) || len(bytes.Trim(dst[n*size:], "\x00")) > 0 {
					t.Fatalf("opcode %d, CRC %v: took %d FPDUs of %d, in %d bytes, up to offset %d, from %x", opcode, crc, n, want, taken, h.Offset, b)
				}
				return dst
			}
			if got := check(sound, len(payload), count); !bytes.Equal(got, payload) {
				t.Fatalf("got %q", got)
			}
			check(sound[:len(sound)-1], len(payload), count-1)
			check(sound, len(payload)-1, count-1)
			for bit := range 8 * each {
				b, want := bytes.Clone(sound), 2
				if b[2*each+bit/8] ^= 1 << (bit % 8); !crc && bit/8 >= lengthLen+first.Len() {
					want = count
				}
				check(b, len(payload), want)
			}
		}
	}
}
