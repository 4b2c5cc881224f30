package wire

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// mpaBytes returns a frame's key followed by the bytes that rest spells in hex.
func mpaBytes(reply bool, rest string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(rest, " ", ""))
	if err != nil {
		panic(err)
	}
	if reply {
		return append([]byte("MPA ID Rep Frame"), b...)
	}
	return append([]byte("MPA ID Req Frame"), b...)
}

// Linux sends or accepts the first four.
var mpaVectors = []struct {
	rest  string
	frame MPAFrame
}{
	{"40 01 0000", MPAFrame{Revision: 1, CRC: true}},
	{"40 01 0000", MPAFrame{Reply: true, Revision: 1, CRC: true}},
	{"50 02 0004 c001c001", MPAFrame{Revision: 2, CRC: true, Enhanced: true, IRD: 1, ORD: 1, PeerToPeer: true, SendRTR: true, WriteRTR: true, ReadRTR: true}},
	{"50 02 0004 80018001", MPAFrame{Reply: true, Revision: 2, CRC: true, Enhanced: true, IRD: 1, ORD: 1, PeerToPeer: true, WriteRTR: true}},
	{"10 02 0004 80034007", MPAFrame{Revision: 2, Enhanced: true, IRD: 3, ORD: 7, PeerToPeer: true, ReadRTR: true}},
	{"b0 02 0006 3fff0000 6e6f", MPAFrame{Reply: true, Revision: 2, Markers: true, Reject: true, Enhanced: true, IRD: 0x3FFF, PrivateData: []byte("no")}},
	{"00 02 0002 6869", MPAFrame{Revision: 2, PrivateData: []byte("hi")}},
}

func TestMPAFrameVectors(t *testing.T) {
	for _, v := range mpaVectors {
		want := mpaBytes(v.frame.Reply, v.rest)
		if got, err := v.frame.AppendBinary(nil); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%+v encodes as %x, %v; want %x", v.frame, got, err, want)
		}
		got, need, err := ParseMPAFrame(want, v.frame.Reply)
		if diff := cmp.Diff(v.frame, got); diff != "" || need != 0 || err != nil {
			t.Errorf("%s: need %d, error %v, difference:\n%s", v.rest, need, err, diff)
		}
	}
}

func TestMPAFrameIgnoresReservedBits(t *testing.T) {
	for rest, want := range map[string]MPAFrame{
		"27 02 0000":          {Revision: 2},                                 // R in a request, and the low bits but that for large segments
		"10 01 0001 07":       {Revision: 1, PrivateData: []byte{7}},         // S in revision 1
		"10 02 0004 4001c002": {Revision: 2, Enhanced: true, IRD: 1, ORD: 2}, // B, C and D without A
	} {
		got, _, err := ParseMPAFrame(mpaBytes(false, rest), false)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%s: error %v, difference:\n%s", rest, err, diff)
		}
	}
}

func TestMPAFrameParseErrors(t *testing.T) {
	for _, c := range []struct {
		in    []byte
		reply bool
		want  string
	}{
		{[]byte("H"), true, `"H", which is not MPA`},
		{[]byte("\x1b[2J"), false, `"\x1b[2J"`},
		{mpaBytes(false, ""), true, "both ends took the active role"},
		{mpaBytes(true, ""), false, "it is an MPA reply"},
		{mpaBytes(false, "00 00 0000"), false, "revision 0"},
		{mpaBytes(false, "00 03 0000"), false, "revision 3"},
		{mpaBytes(false, "00 01 0201"), false, "513 bytes"},
		{mpaBytes(false, "10 02 0003"), false, "cannot hold IRD and ORD"},
	} {
		if _, _, err := ParseMPAFrame(c.in, c.reply); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.in, err, c.want)
		}
	}
}

func TestMPAFrameAppendErrors(t *testing.T) {
	for _, f := range []MPAFrame{
		{Revision: 0},
		{Revision: 1, Enhanced: true},
		{Revision: 1, PrivateData: make([]byte, 513)},
		{Revision: 2, Enhanced: true, PrivateData: make([]byte, 509)},
		{Revision: 2, Enhanced: true, ORD: 0x4000},
	} {
		if b, err := f.AppendBinary(nil); err == nil || len(b) != 0 {
			t.Errorf("%+v: got %d bytes and error %v", f, len(b), err)
		}
	}
}

// FuzzParseMPAFrame checks that no prefix of a frame asks for bytes beyond its
// end, and that what was parsed survives being sent again.
func FuzzParseMPAFrame(f *testing.F) {
	for _, v := range mpaVectors {
		f.Add(mpaBytes(v.frame.Reply, v.rest), v.frame.Reply)
	}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), false)
	f.Fuzz(func(t *testing.T, in []byte, reply bool) {
		frame, need, err := ParseMPAFrame(in, reply)
		if err != nil || need > 0 {
			return
		}
		out, err := frame.AppendBinary(nil)
		if err != nil {
			t.Fatal(err)
		}
		for n := range out {
			if _, need, err := ParseMPAFrame(in[:n], reply); err != nil || need == 0 || n+need > len(out) {
				t.Fatalf("after %d of %d bytes: need %d, error %v", n, len(out), need, err)
			}
		}
		again, _, err := ParseMPAFrame(out, reply)
		if diff := cmp.Diff(frame, again); diff != "" || err != nil {
			t.Fatalf("error %v, difference:\n%s", err, diff)
		}
	})
}

// Linux's siw makes its reply from the request, reserved bits and all.
func TestEchoedFlagsDoNotAgreeToLargeSegments(t *testing.T) {
	request, _ := (&MPAFrame{Revision: 2, LargeSegments: true}).AppendBinary(nil)
	agreed, _ := (&MPAFrame{Revision: 2, LargeSegments: true, Reply: true}).AppendBinary(nil)
	echo := append([]byte(mpaReplyKey), request[16:]...)
	if request[16] != 0x08 || agreed[16] != 0x0c {
		t.Errorf("the flags are %#x and %#x", request[16], agreed[16])
	}
	for _, c := range []struct {
		frame       []byte
		reply, want bool
	}{{request, false, true}, {agreed, true, true}, {echo, true, false}} {
		if f, _, err := ParseMPAFrame(c.frame, c.reply); err != nil || f.LargeSegments != c.want {
			t.Errorf("%q: got %+v, %v", c.frame, f, err)
		}
	}
}
