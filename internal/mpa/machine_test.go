package mpa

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

func started(role trigger, offer Offer) *Machine {
	m := &Machine{remote: Remote(netip.MustParseAddrPort("192.0.2.2:7174"))}
	m.step(event{trigger: role, offer: offer})
	return m
}

// feed gives m as much of b as it asks for, in pieces of at most size bytes,
// and returns the rest.
func feed(m *Machine, b []byte, size int) []byte {
	for len(b) > 0 && m.need > 0 {
		n := min(len(b), m.need, size)
		m.step(event{trigger: received, data: b[:n]})
		b = b[n:]
	}
	return b
}

func sent(m *Machine) []byte {
	out := bytes.Clone(m.Output())
	m.Written(len(out))
	return out
}

// machineIn returns a machine in state s, and the bytes that it awaits there.
func machineIn(s State) (*Machine, []byte) {
	switch s {
	case Idle:
		return &Machine{}, requestAll
	case AwaitReply:
		return started(initiate, Offer{}), replyWrite
	case AwaitRequest:
		return started(respond, Offer{}), requestAll
	case Closed:
		m, _ := machineIn(AwaitReply)
		m.step(event{trigger: broken, err: io.EOF})
		return m, replyWrite
	case Withdrawn:
		m, _ := machineIn(AwaitReply)
		sent(m)
		m.Abandon(context.Canceled)
		return m, replyWrite
	case Established:
		m, _ := machineIn(AwaitNop)
		sent(m)
		feed(m, writeNop, 1)
		return m, writeNop
	case AwaitNop:
		m, _ := machineIn(AwaitAnswer)
		m.step(event{trigger: accept, offer: Offer{}})
		return m, writeNop
	default:
		m, input := machineIn(s - 1)
		feed(m, input, len(input))
		return m, writeNop
	}
}

func TestEveryStateAndEvent(t *testing.T) {
	type pair struct {
		State
		trigger
	}
	legal := map[pair]struct {
		next  State
		sends bool
		code  cmerr.Code
	}{
		{Idle, initiate}:         {AwaitReply, true, ""},
		{Idle, respond}:          {AwaitRequest, false, ""},
		{AwaitReply, received}:   {Established, true, ""},
		{AwaitReply, broken}:     {Closed, false, cmerr.Reset},
		{AwaitReply, abandon}:    {Withdrawn, false, cmerr.Canceled},
		{AwaitRequest, received}: {AwaitAnswer, false, ""},
		{AwaitRequest, broken}:   {Closed, false, cmerr.Reset},
		{AwaitRequest, abandon}:  {Closed, false, cmerr.Canceled},
		{AwaitAnswer, accept}:    {AwaitNop, true, ""},
		{AwaitAnswer, reject}:    {Closed, true, ""},
		{AwaitAnswer, abandon}:   {Closed, true, cmerr.Canceled},
		{AwaitNop, received}:     {Established, false, ""},
		{AwaitNop, broken}:       {Closed, false, cmerr.Reset},
		{AwaitNop, abandon}:      {Closed, true, cmerr.Canceled},
		{Established, broken}:    {Closed, false, cmerr.Reset},
		{Established, abandon}:   {Abandoned, false, cmerr.Canceled},
		{Withdrawn, received}:    {Abandoned, true, cmerr.Canceled},
		{Withdrawn, broken}:      {Closed, false, cmerr.Canceled},
		{Withdrawn, abandon}:     {Closed, false, cmerr.Canceled},
		{Abandoned, broken}:      {Closed, false, cmerr.Canceled},
		{Abandoned, abandon}:     {Abandoned, false, cmerr.Canceled},
	}
	for s := range states {
		for tr := range triggers {
			m, input := machineIn(s)
			if sent(m); m.state != s {
				t.Fatalf("wanted a machine in state %d, got %d", s, m.state)
			}
			before := *m
			e := event{trigger: tr, offer: Offer{}, data: input, err: io.EOF}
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
	if got := sent(started(initiate, Offer{IRD: 1, ORD: 1})); !bytes.Equal(got, requestAll) {
		t.Errorf("request: %x", got)
	}
	for _, c := range []struct {
		active, passive Nop
		first, answer   []byte
		position        Position
	}{
		{NopAll, NopAll, writeNop, nil, Position{Offset: 20}},
		{NopAll, NopSend, sendNop, nil, Position{Offset: 24, Sends: 1}},
		{NopAll, NopRead, readNop, readResponse, Position{Offset: 52, Reads: 1}},
		{NopRead, NopWrite, noSharedNop, nil, Position{}},
	} {
		a, p := started(initiate, Offer{Nop: c.active, IRD: 1, ORD: 1}), started(respond, Offer{})
		feed(p, sent(a), 1)
		p.step(event{trigger: accept, offer: Offer{Nop: c.passive, IRD: 1, ORD: 1}})
		feed(a, sent(p), 1)
		first := sent(a)
		if rest := feed(p, append(first, "later"...), 64); !bytes.Equal(first, c.first) || string(rest) != "later" {
			t.Errorf("%v and %v: first FPDU %x, left unread %q", c.active, c.passive, first, rest)
		}
		if got := sent(p); !bytes.Equal(got, c.answer) {
			t.Errorf("%v and %v: the responder answers %x", c.active, c.passive, got)
		}
		if a.terms.Sent != c.position || p.terms.Received != c.position || a.terms.ReadNopDue != (c.answer != nil) {
			t.Errorf("%v and %v: hand-overs %+v and %+v", c.active, c.passive, a.terms, p.terms)
		}
	}
}

// Only a responder that has a whole request with a nop can come to await one.
func TestWhichRequestsAreWithdrawn(t *testing.T) {
	for _, c := range []struct {
		offer     Offer
		unwritten int
		want      State
	}{
		{Offer{}, 0, Withdrawn},
		{Offer{}, 1, Closed},
		{Offer{Nop: NopNone}, 0, Closed},
		{Offer{MaxRevision: 1}, 0, Closed},
	} {
		m := started(initiate, c.offer)
		m.Written(len(m.Output()) - c.unwritten)
		if m.Abandon(context.Canceled); m.State() != c.want || len(m.Output()) > 0 || m.ShouldFallBack() {
			t.Errorf("%+v: got state %d and output %x", c, m.State(), m.Output())
		}
	}
}

func TestWhenToFallBack(t *testing.T) {
	for _, c := range []struct {
		offer Offer
		reply string
		end   error
		want  bool
	}{
		{Offer{}, "", io.EOF, true},
		{Offer{}, "M", io.EOF, false},
		{Offer{}, "", context.DeadlineExceeded, false},
		{Offer{RequireNop: true}, "", io.EOF, false},
		{Offer{MaxRevision: 1}, "", io.EOF, false},
	} {
		m := started(initiate, c.offer)
		sent(m)
		feed(m, []byte(c.reply), 1)
		if m.Broken(c.end); m.ShouldFallBack() != c.want {
			t.Errorf("%+v: got the opposite", c)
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
		offer := Offer{Nop: Nop(bits & 7), Markers: bits&8 != 0, NoCRC: bits&16 != 0, IRD: -int(bits >> 7)}
		play := func(size int) *Machine {
			m := started(initiate, offer)
			if passive {
				m = started(respond, offer)
			}
			rest := feed(m, input, size)
			m.step(event{trigger: accept, offer: offer})
			if feed(m, rest, size); len(m.in)+m.need > 532 {
				t.Fatalf("holds %d bytes and wants %d more", len(m.in), m.need)
			}
			if m.need > 0 {
				m.step(event{trigger: broken, err: io.EOF})
			}
			return m
		}
		whole, dribbled := play(1024), play(1)
		if whole.state != dribbled.state || !bytes.Equal(whole.out, dribbled.out) || whole.terms != dribbled.terms {
			t.Fatalf("whole: %+v\ndribbled: %+v", whole, dribbled)
		}
		if _, proper := errors.AsType[*cmerr.Error](whole.err); proper == (whole.state == Established) {
			t.Fatalf("state %d with error %v", whole.state, whole.err)
		}
	})
}
