package scriptpeer

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func unhex(t *testing.T, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// Linux's siw accepted or sent each of these frames.
func TestFrameVectors(t *testing.T) {
	const request, reply = "4d504120494420526571204672616d65", "4d504120494420526570204672616d65"
	for wire, f := range map[string]Frame{
		request + "40 01 0000":          Request(nil, nil),
		reply + "40 01 0000":            Reply(nil, nil),
		request + "50 02 0004 c001c001": Request(&Enhanced{true, true, true, true, 1, 1}, nil),
		reply + "50 02 0004 80018001":   Reply(&Enhanced{PeerToPeer: true, WriteNop: true, IRD: 1, ORD: 1}, nil),
	} {
		want := unhex(t, wire)
		if got := f.Bytes(); !bytes.Equal(got, want) {
			t.Errorf("encoded %x, want %x", got, want)
		}
		got, err := ReadFrame(bytes.NewReader(want))
		if diff := cmp.Diff(f, got); err != nil || diff != "" {
			t.Errorf("decoding %s: %v\n%s", wire, err, diff)
		}
	}
}

// Wireshark finds the CRCs of the vectors without markers good; those with
// markers are figures 5 and 6 of RFC 5044.
func TestFPDUVectors(t *testing.T) {
	readNop := ReadRequest{SinkSTag: 1, SourceSTag: 1}
	zeros := strings.Repeat("00", 24)
	for _, tt := range []struct {
		stream  Stream
		segment Segment
		wire    string
	}{
		{Stream{}, Send(1, nil), "0012 4143 00000000 00000000 00000001 00000000 587be8c4"},
		{Stream{}, Write(1, 0, nil), "000e c140 00000001 0000000000000000 ebd34c5f"},
		{Stream{}, readNop.Segment(1), "002e 4141 00000000 00000001 00000001 00000000 " +
			"00000001 0000000000000000 00000000 00000001 0000000000000000 27dbd7e7"},
		{Stream{}, readNop.Response(nil), "000e c142 00000001 0000000000000000 21a3e83e"},
		{Stream{}, Terminate{Cause: Cause{2, 0, 7}}.Segment(), "0016 4147 00000000 00000002 00000001 00000000 20070000 1bd2babe"},
		{Stream{Markers: true}, Send(1, make([]byte, 24)),
			"00000000 002a 4143 00000000 00000000 00000001 00000000" + zeros + "52239983"},
		{Stream{Markers: true, Offset: 492}, Send(2, make([]byte, 24)),
			"002a 4143 00000000 00000000 00000002 00000000 00000014" + zeros + "84925898"},
	} {
		tt.stream.CRC = true
		in, out, want := tt.stream, tt.stream, unhex(t, tt.wire)
		if got := out.Encode(tt.segment.Bytes(), Damage{}); !bytes.Equal(got, want) {
			t.Errorf("encoded %x, want %x", got, want)
		}
		ulpdu, err := in.Decode(bytes.NewReader(want))
		if err != nil {
			t.Fatalf("decoding %s: %v", tt.wire, err)
		}
		got, err := ParseSegment(ulpdu)
		if diff := cmp.Diff(tt.segment, got); err != nil || diff != "" || in != out {
			t.Errorf("decoding %s: %v, stream %+v, want %+v\n%s", tt.wire, err, in, out, diff)
		}
	}
}

func TestMarkerPlacement(t *testing.T) {
	s := Stream{Markers: true}
	// After a leading marker, 508 bytes of length field and ULPDU put the next
	// marker just ahead of the CRC.
	b := s.Encode(make([]byte, 506), Damage{})
	if len(b) != 520 || be.Uint32(b) != 0 || be.Uint32(b[512:]) != 508 {
		t.Errorf("%d bytes with markers %d and %d, want 520 with 0 and 508", len(b), be.Uint32(b), be.Uint32(b[512:]))
	}
	for offset := uint64(0); offset < 512; offset += 4 {
		for _, size := range []int{14, 15, 16, 17, 506, 1500} {
			in := Stream{CRC: true, Markers: true, Offset: offset}
			out, want := in, bytes.Repeat([]byte{0xa5}, size)
			got, err := in.Decode(bytes.NewReader(out.Encode(want, Damage{})))
			if err != nil || !bytes.Equal(got, want) || in != out {
				t.Fatalf("%d bytes at offset %d: %v, stream %+v, want %+v", size, offset, err, in, out)
			}
		}
	}
}

func TestDecodeNoticesDamage(t *testing.T) {
	for want, d := range map[string]Damage{
		"has CRC": {CRC: 1}, "has padding": {Pad: 1}, "marker at": {Marker: 4}, "unexpected EOF": {Length: 0x100},
	} {
		in := Stream{CRC: true, Markers: true}
		out := in
		_, err := in.Decode(bytes.NewReader(out.Encode(Send(1, []byte{1}).Bytes(), d)))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", d, err, want)
		}
	}
}

func TestApply(t *testing.T) {
	for _, tt := range []struct {
		r              AtomicRequest
		original, want uint64
	}{
		{AtomicRequest{Data: 1}, 0xffffffff, 0x100000000},
		{AtomicRequest{Data: 0x0101, Mask: 0x80}, 0x01ff, 0x0200},
		{AtomicRequest{Op: CmpSwap, Data: 0xabcd, Mask: 0xff, Compare: 0x1200, CompareMask: 0xff00}, 0x1234, 0x12cd},
		{AtomicRequest{Op: CmpSwap, Data: 0xabcd, Mask: 0xff, Compare: 0x1200, CompareMask: 0xffff}, 0x1234, 0x1234},
	} {
		if got := tt.r.Apply(tt.original); got != tt.want {
			t.Errorf("%+v on %#x gives %#x, want %#x", tt.r, tt.original, got, tt.want)
		}
	}
}

func TestConversation(t *testing.T) {
	a, b := net.Pipe()
	defer b.Close()
	message := Send(1, bytes.Repeat([]byte("abc"), 500))
	read := ReadRequest{Size: 9}.Segment(1)
	term := Terminate{Cause{0, 1, 0}, true, 46, read.Header(), read.Payload}

	done := make(chan error, 1)
	go func() {
		p := New(a)
		p.Split = func(int) int { return 7 }
		_, err := p.Initiate(Request(nil, []byte("hi")))
		done <- errors.Join(err, p.Send(message.Split(700)...), p.Send(term.Segment()), a.Close())
	}()

	p := New(b)
	reply := Reply(nil, nil)
	reply.Flags |= FlagMarkers
	if request, err := p.Respond(reply); err != nil || string(request.PrivateData) != "hi" || !p.In.Markers || p.Out.Markers {
		t.Fatalf("Respond: %+v, %v, in %+v, out %+v", request, err, p.In, p.Out)
	}
	got, sizes, err := p.RecvMessage()
	if diff := cmp.Diff(message, got) + cmp.Diff([]int{718, 718, 118}, sizes); err != nil || diff != "" {
		t.Fatalf("RecvMessage: %v\n%s", err, diff)
	}
	gotTerm, err := p.RecvTerminate()
	if diff := cmp.Diff(term, gotTerm); err != nil || diff != "" {
		t.Errorf("RecvTerminate: %v\n%s", err, diff)
	}
	if err := p.ExpectSilence(time.Second); !errors.Is(err, io.EOF) {
		t.Errorf("ExpectSilence after a close: %v", err)
	}
	if err := <-done; err != nil {
		t.Error(err)
	}
}
