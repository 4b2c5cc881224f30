package wire

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
)

func TestParseTerminate(t *testing.T) {
	for _, c := range []struct {
		name, payload string
		want          Cause
	}{
		{"plain", "20070000", NoSharedNop},
		{"with headers", "1202c000 0012", NoBuffer},
		{"Linux's bad CRC", "02020000", BadCRC},
		{"Linux's no buffer", "21020300", NoBuffer},
		{"Linux's bad source STag", "10000700", SourceSTag},
		{"Linux's bad opcode", "20060300", BadOpcode},
		{"either way, so as the RFC has it", "02070000", Malformed},
		{"unknown either way", "7f330000 ffff", 0x7f33},
	} {
		if got, ok := ParseTerminate(unhex(c.payload)); !ok || got != c.want {
			t.Errorf("%s: got %v, %v; want %v", c.name, got, ok, c.want)
		}
	}
	if _, ok := ParseTerminate(unhex("200700")); ok {
		t.Error("three bytes were taken for a cause")
	}
}

// TestMaskedAdd compares FetchAdd with the bit-by-bit adder of RFC 7306, section 5.1.1.
func TestMaskedAdd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10000 {
		word := random.Uint64()
		r := AtomicRequest{Op: FetchAdd, Data: random.Uint64(), Mask: random.Uint64() & random.Uint64()}
		var want, carry uint64
		for bit := range 64 {
			sum := carry + word>>bit&1 + r.Data>>bit&1
			want |= sum & 1 << bit
			carry = sum >> 1 &^ (r.Mask >> bit & 1)
		}
		if got := r.Apply(word); got != want {
			t.Fatalf("%#x + %#x with mask %#x = %#x, want %#x", word, r.Data, r.Mask, got, want)
		}
	}
}

type codec interface {
	Parse([]byte) error
	Append([]byte) []byte
}

// FuzzSegment covers every parser of a segment: what parses encodes to the same
// bytes, reserved bits apart, and what does not parse yields a Terminate that does.
func FuzzSegment(f *testing.F) {
	for _, v := range fpduVectors {
		f.Add(v.segment)
	}
	f.Add((&AtomicRequest{Op: CompareSwap, ID: 7}).Append((&Header{Opcode: OpAtomicRequest}).Append(nil)))
	f.Add((&AtomicResponse{ID: 7}).Append((&Header{Opcode: OpAtomicResponse}).Append(nil)))
	f.Add(append((&Header{Opcode: OpImmediate}).Append(nil), "12345678"...))
	f.Add([]byte{0xff})
	f.Fuzz(func(t *testing.T, segment []byte) {
		var h, again Header
		payload, err := h.Parse(segment)
		if err != nil {
			cause, _ := errors.AsType[Cause](err)
			payload, err = h.Parse(AppendTerminate(nil, cause, segment))
			if got, _ := ParseTerminate(payload); err != nil || got != cause || !cause.registered() {
				t.Fatalf("the Terminate for %v reads as %v, %v", cause, got, err)
			}
			return
		}
		encoded := h.Append(nil)
		if _, err := again.Parse(encoded); err != nil || again != h || !bytes.Equal(encoded[2:], segment[2:h.Len()]) {
			t.Fatalf("header %x encodes as %x (%v)", segment[:h.Len()], encoded, err)
		}
		for c, reserved := range map[codec]int{new(ReadRequest): 0, new(AtomicRequest): 4, new(AtomicResponse): 0} {
			if c.Parse(payload) == nil && !bytes.Equal(c.Append(nil)[reserved:], payload[reserved:]) {
				t.Fatalf("%T %x encodes as %x", c, payload, c.Append(nil))
			}
		}
		if _, err := ParseImmediate(payload); (err == nil) != (len(payload) == 8) {
			t.Fatalf("immediate data of %d bytes: %v", len(payload), err)
		}
		if _, ok := ParseTerminate(payload); ok != (len(payload) >= 4) {
			t.Fatalf("a Terminate of %d bytes: %v", len(payload), ok)
		}
	})
}
