package local

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/transport"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// Linux sends or accepts these, except the Send nop and the Terminate, whose
// CRCs tshark has checked.
var (
	requestAll   = append([]byte("MPA ID Req Frame"), unhex("50 02 0004 c001c001")...)
	replyWrite   = append([]byte("MPA ID Rep Frame"), unhex("50 02 0004 80018001")...)
	writeNop     = unhex("000e c140 00000001 0000000000000000 ebd34c5f")
	sendNop      = unhex("0012 4143 00000000 00000000 00000001 00000000 587be8c4")
	readNop      = unhex("002e 4141 00000000 00000001 00000001 00000000 00000001 0000000000000000 00000000 00000001 0000000000000000 27dbd7e7")
	readResponse = unhex("000e c142 00000001 0000000000000000 21a3e83e")
	noSharedNop  = unhex("0016 4147 00000000 00000002 00000001 00000000 20070000 1bd2babe")
)

func started(role trigger, offer backend.Offer) *machine {
	m := &machine{remote: netip.MustParseAddrPort("192.0.2.2:7174")}
	m.step(event{trigger: role, offer: &offer})
	return m
}

// feed gives m as much of b as it asks for, in pieces of at most size bytes,
// and returns the rest.
func feed(m *machine, b []byte, size int) []byte {
	for len(b) > 0 && m.need > 0 {
		n := min(len(b), m.need, size)
		m.step(event{trigger: received, data: b[:n]})
		b = b[n:]
	}
	return b
}

func sent(m *machine) []byte {
	out := m.out
	m.out = nil
	return out
}

// machineIn returns a machine in state s, and the bytes that it awaits there.
func machineIn(s state) (*machine, []byte) {
	switch s {
	case idle:
		return &machine{}, requestAll
	case awaitReply:
		return started(initiate, backend.Offer{}), replyWrite
	case awaitRequest:
		return started(respond, backend.Offer{}), requestAll
	case closed:
		m, _ := machineIn(awaitReply)
		m.step(event{trigger: broken, err: io.EOF})
		return m, replyWrite
	case awaitNop:
		m, _ := machineIn(awaitAnswer)
		m.step(event{trigger: accept, offer: &backend.Offer{}})
		return m, writeNop
	default:
		m, input := machineIn(s - 1)
		feed(m, input, len(input))
		return m, writeNop
	}
}

func TestEveryStateAndEvent(t *testing.T) {
	type pair struct {
		state
		trigger
	}
	legal := map[pair]struct {
		next  state
		sends bool
		code  cmerr.Code
	}{
		{idle, initiate}:         {awaitReply, true, ""},
		{idle, respond}:          {awaitRequest, false, ""},
		{awaitReply, received}:   {established, true, ""},
		{awaitReply, broken}:     {closed, false, cmerr.Reset},
		{awaitReply, abandon}:    {closed, false, cmerr.Canceled},
		{awaitRequest, received}: {awaitAnswer, false, ""},
		{awaitRequest, broken}:   {closed, false, cmerr.Reset},
		{awaitRequest, abandon}:  {closed, false, cmerr.Canceled},
		{awaitAnswer, accept}:    {awaitNop, true, ""},
		{awaitAnswer, reject}:    {closed, true, ""},
		{awaitNop, received}:     {established, false, ""},
		{awaitNop, broken}:       {closed, false, cmerr.Reset},
		{awaitNop, abandon}:      {closed, true, cmerr.Canceled},
	}
	for s := range states {
		for tr := range triggers {
			m, input := machineIn(s)
			if sent(m); m.state != s {
				t.Fatalf("wanted a machine in state %d, got %d", s, m.state)
			}
			before := *m
			e := event{trigger: tr, offer: &backend.Offer{}, data: input, err: io.EOF}
			if tr == abandon {
				e.err = context.Canceled
			}
			want, isLegal := legal[pair{s, tr}]
			switch moved := m.step(e); {
			case moved != isLegal:
				t.Errorf("state %d, event %d: legal = %v", s, tr, moved)
			case !moved && !reflect.DeepEqual(before, *m):
				t.Errorf("state %d, event %d: an illegal move changed the machine", s, tr)
			case moved && (m.state != want.next || (len(m.out) > 0) != want.sends || cmerr.CodeOf(m.err) != want.code):
				t.Errorf("state %d, event %d: got state %d, output %x, error %v; want %+v", s, tr, m.state, m.out, m.err, want)
			}
		}
	}
}

func TestWireVectors(t *testing.T) {
	if got := sent(started(initiate, backend.Offer{IRD: 1, ORD: 1})); !bytes.Equal(got, requestAll) {
		t.Errorf("request: %x", got)
	}
	for _, c := range []struct {
		active, passive backend.Nop
		first, answer   []byte
		position        transport.Position
	}{
		{backend.NopAll, backend.NopAll, writeNop, nil, transport.Position{Offset: 20}},
		{backend.NopAll, backend.NopSend, sendNop, nil, transport.Position{Offset: 24, Sends: 1}},
		{backend.NopAll, backend.NopRead, readNop, readResponse, transport.Position{Offset: 52, Reads: 1}},
		{backend.NopRead, backend.NopWrite, noSharedNop, nil, transport.Position{}},
	} {
		a, p := started(initiate, backend.Offer{Nop: c.active, IRD: 1, ORD: 1}), started(respond, backend.Offer{})
		feed(p, sent(a), 1)
		p.step(event{trigger: accept, offer: &backend.Offer{Nop: c.passive, IRD: 1, ORD: 1}})
		feed(a, sent(p), 1)
		first := sent(a)
		if rest := feed(p, append(first, "later"...), 64); !bytes.Equal(first, c.first) || string(rest) != "later" {
			t.Errorf("%v and %v: first FPDU %x, left unread %q", c.active, c.passive, first, rest)
		}
		if got := sent(p); !bytes.Equal(got, c.answer) {
			t.Errorf("%v and %v: the responder answers %x", c.active, c.passive, got)
		}
		if a.handover.Sent != c.position || p.handover.Received != c.position || a.handover.ReadNopDue != (c.answer != nil) {
			t.Errorf("%v and %v: hand-overs %+v and %+v", c.active, c.passive, a.handover, p.handover)
		}
	}
}

// FuzzMachine plays arbitrary bytes to each role. Whatever they are, the
// machine asks for a bounded amount, does not depend on how they are cut up,
// and fails only with a proper error.
func FuzzMachine(f *testing.F) {
	f.Add(replyWrite, false, uint8(0))
	for _, nop := range [][]byte{writeNop, sendNop, readNop, noSharedNop} {
		for kinds := range uint8(8) {
			f.Add(append(bytes.Clone(requestAll), nop...), true, kinds)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, passive bool, bits uint8) {
		offer := backend.Offer{Nop: backend.Nop(bits & 7), Markers: bits&8 != 0, NoCRC: bits&16 != 0, IRD: -int(bits >> 7)}
		play := func(size int) *machine {
			m := started(initiate, offer)
			if passive {
				m = started(respond, offer)
			}
			rest := feed(m, input, size)
			m.step(event{trigger: accept, offer: &offer})
			if feed(m, rest, size); len(m.in)+m.need > 532 {
				t.Fatalf("holds %d bytes and wants %d more", len(m.in), m.need)
			}
			m.step(event{trigger: broken, err: io.EOF})
			return m
		}
		whole, dribbled := play(1024), play(1)
		if whole.state != dribbled.state || !bytes.Equal(whole.out, dribbled.out) || whole.handover != dribbled.handover {
			t.Fatalf("whole: %+v\ndribbled: %+v", whole, dribbled)
		}
		if _, proper := errors.AsType[*cmerr.Error](whole.err); proper == (whole.state == established) {
			t.Fatalf("state %d with error %v", whole.state, whole.err)
		}
	})
}
