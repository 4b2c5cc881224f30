package conformance

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// wantHeaders checks that term quotes the offending segment, or nothing if
// that is nil, and the Read Request in it only if withRequest.
func wantHeaders(t testing.TB, term sp.Terminate, offender *sp.Segment, withRequest bool) {
	t.Helper()
	want := sp.Terminate{Cause: term.Cause}
	if offender != nil {
		want.LengthValid, want.Length, want.DDPHeader = true, uint16(len(offender.Bytes())), offender.Header()
	}
	if withRequest {
		want.RDMAHeader = offender.Payload
	}
	wantBytes(t, "Terminate body", term.Segment().Payload, want.Segment().Payload)
}

// targetSize is the size of every buffer in a target.
const targetSize = 64

// A target is a rig with memory of every kind for the peer to aim at, none of
// which an offence may change.
type target struct {
	*rig
	buffers [][]byte
}

func (g *target) buffer() []byte {
	buf := guarded(g.t, targetSize)
	g.buffers = append(g.buffers, buf)
	return buf
}

func (g *target) region(on registrar, access transport.Access, base uint64) *transport.MR {
	mr, err := on.RegisterAt(g.buffer(), access, base)
	must(g.t, err)
	return mr
}

func (g *target) granting(access transport.Access) uint32 {
	return g.region(g.pd, access, 0).Remote().STag
}
func (g *target) open() uint32 { return g.granting(allAccess) }
func (g *target) based(base uint64) uint32 {
	return g.region(g.pd, allAccess, base).Remote().STag
}
func (g *target) own() uint32 { return g.region(g.qp, allAccess, 0).Remote().STag }

func (g *target) otherPD() uint32 { return g.region(transport.NewPD(), allAccess, 0).Remote().STag }

func (g *target) otherQP() uint32 {
	return g.region(blocking(g.t, g.pd, transport.QPConfig{}).qp, allAccess, 0).Remote().STag
}

func (g *target) closed() uint32 {
	mr := g.region(g.pd, allAccess, 0)
	stag := mr.Remote().STag
	must(g.t, mr.Close())
	return stag
}

// reading posts a Read and returns its request.
func (g *target) reading() sp.ReadRequest {
	g.post(transport.SendWR{Op: transport.Read, Buf: g.buffer(), Remote: anywhere})
	return g.hearRead(1)
}

// adding posts a FetchAdd and returns its request.
func (g *target) adding() sp.AtomicRequest {
	g.post(transport.SendWR{Op: transport.FetchAdd, Remote: anywhere})
	request, err := g.recv().AtomicRequest()
	must(g.t, err)
	return request
}

func junk(n int) []byte { return bytes.Repeat([]byte{0x55}, n) }

func readOf(stag uint32, to uint64, size uint32) sp.Segment {
	return sp.ReadRequest{SinkSTag: 9, SinkTO: 1000, Size: size, SourceSTag: stag, SourceTO: to}.Segment(1)
}

func addTo(stag uint32, to uint64) sp.Segment {
	return sp.AtomicRequest{ID: 9, STag: stag, TO: to, Data: 1, CompareMask: math.MaxUint64}.Segment(1)
}

func with(s sp.Segment, change func(*sp.Segment)) sp.Segment {
	change(&s)
	return s
}

// top is the base of a region that ends just short of 2^64.
const top = math.MaxUint64 - targetSize - 7

// An offence is one bad segment, with the causes that the RFCs allow for it.
type offence struct {
	name    string
	causes  []sp.Cause
	segment func(*target) sp.Segment
}

var taggedOffences = []offence{
	{"WriteUnknownSTag", []sp.Cause{{1, 1, 0}}, func(g *target) sp.Segment { return sp.Write(g.open()^0x10000, 0, junk(8)) }},
	{"WriteSTagZero", []sp.Cause{{1, 1, 0}}, func(*target) sp.Segment { return sp.Write(0, 0, junk(8)) }},
	{"WriteClosedRegion", []sp.Cause{{1, 1, 0}}, func(g *target) sp.Segment { return sp.Write(g.closed(), 0, junk(8)) }},
	{"WriteWithoutRight", []sp.Cause{{1, 1, 0}}, func(g *target) sp.Segment {
		return sp.Write(g.granting(transport.RemoteRead|transport.RemoteAtomic), 0, junk(8))
	}},
	{"WriteOtherPD", []sp.Cause{{1, 1, 0}, {1, 1, 2}}, func(g *target) sp.Segment { return sp.Write(g.otherPD(), 0, junk(8)) }},
	{"WriteOtherQP", []sp.Cause{{1, 1, 2}}, func(g *target) sp.Segment { return sp.Write(g.otherQP(), 0, junk(8)) }},
	{"WriteOneByteOver", []sp.Cause{{1, 1, 1}}, func(g *target) sp.Segment { return sp.Write(g.open(), 0, junk(targetSize+1)) }},
	{"WriteAtEnd", []sp.Cause{{1, 1, 1}}, func(g *target) sp.Segment { return sp.Write(g.open(), targetSize, junk(1)) }},
	{"WriteBelowBase", []sp.Cause{{1, 1, 1}}, func(g *target) sp.Segment { return sp.Write(g.based(4096), 4095, junk(8)) }},
	{"WriteOffsetOver32Bits", []sp.Cause{{1, 1, 1}}, func(g *target) sp.Segment { return sp.Write(g.open(), 1<<32, junk(8)) }},
	{"WriteWraps", []sp.Cause{{1, 1, 3}, {1, 1, 1}}, func(g *target) sp.Segment { return sp.Write(g.based(top), top+60, junk(32)) }},
	{"WriteWrapsIntoRegion", []sp.Cause{{1, 1, 3}, {1, 1, 1}}, func(g *target) sp.Segment { return sp.Write(g.open(), math.MaxUint64-3, junk(8)) }},
	{"TaggedDDPVersion", []sp.Cause{{1, 1, 4}}, func(g *target) sp.Segment {
		return with(sp.Write(g.open(), 0, junk(8)), func(s *sp.Segment) { s.DDPVersion = 2 })
	}},
	{"TaggedRDMAPVersion", []sp.Cause{{0, 2, 5}}, func(g *target) sp.Segment {
		return with(sp.Write(g.open(), 0, junk(8)), func(s *sp.Segment) { s.RDMAPVersion = 2 })
	}},
	{"TaggedSend", []sp.Cause{{0, 2, 6}}, func(g *target) sp.Segment { return sp.Tagged(sp.OpSend, g.open(), 0, junk(8)) }},

	{"WriteToReadSink", []sp.Cause{{1, 1, 0}}, func(g *target) sp.Segment {
		request := g.reading()
		return sp.Write(request.SinkSTag, request.SinkTO, junk(8))
	}},
	{"ResponseUnasked", []sp.Cause{{1, 1, 0}, {0, 2, 6}}, func(g *target) sp.Segment {
		return sp.Tagged(sp.OpReadResponse, g.open(), 0, junk(8))
	}},
	{"ResponseIntoRegion", []sp.Cause{{1, 1, 0}}, func(g *target) sp.Segment {
		g.reading()
		return sp.Tagged(sp.OpReadResponse, g.open(), 0, junk(targetSize))
	}},
	{"ResponseTooLong", []sp.Cause{{1, 1, 1}}, func(g *target) sp.Segment { return g.reading().Response(junk(targetSize + 1)) }},
	{"ResponseShifted", []sp.Cause{{1, 1, 1}}, func(g *target) sp.Segment {
		return with(g.reading().Response(junk(targetSize)), func(s *sp.Segment) { s.TO++ })
	}},
	{"ResponseWraps", []sp.Cause{{1, 1, 3}, {1, 1, 1}}, func(g *target) sp.Segment {
		return with(g.reading().Response(junk(8)), func(s *sp.Segment) { s.TO = math.MaxUint64 - 3 })
	}},
	{"EmptyResponseUnasked", []sp.Cause{{0, 2, 6}}, func(*target) sp.Segment { return sp.Tagged(sp.OpReadResponse, 1, 0, nil) }},
	{"ResponseEndsEarly", []sp.Cause{{1, 1, 1}, {0, 2, 7}}, func(g *target) sp.Segment { return g.reading().Response(nil) }},
	{"ResponseToAtomic", []sp.Cause{{1, 1, 0}, {0, 2, 6}}, func(g *target) sp.Segment {
		g.adding()
		return sp.Tagged(sp.OpReadResponse, 0, 0, junk(8))
	}},
}

var untaggedOffences = []offence{
	{"UnknownQueue", []sp.Cause{{1, 2, 1}}, func(*target) sp.Segment { return sp.Untagged(sp.OpSend, 4, 1, junk(8)) }},
	{"SendOnRequestQueue", []sp.Cause{{1, 2, 1}, {0, 2, 6}}, func(*target) sp.Segment { return sp.Untagged(sp.OpSend, 1, 1, junk(28)) }},
	{"ReadOnSendQueue", []sp.Cause{{1, 2, 1}, {0, 2, 6}}, func(g *target) sp.Segment {
		return with(readOf(g.open(), 0, 8), func(s *sp.Segment) { s.QN = 0 })
	}},
	{"OldMSN", []sp.Cause{{1, 2, 3}}, func(*target) sp.Segment { return sp.Send(0, junk(8)) }},
	{"MSNGap", []sp.Cause{{1, 2, 3}, {1, 2, 2}}, func(*target) sp.Segment { return sp.Send(3, junk(8)) }},
	{"ReadMSNGap", []sp.Cause{{1, 2, 3}, {1, 2, 2}}, func(g *target) sp.Segment {
		return with(readOf(g.open(), 0, 8), func(s *sp.Segment) { s.MSN = 1000 })
	}},
	{"OffsetPastBuffer", []sp.Cause{{1, 2, 4}}, func(*target) sp.Segment {
		return with(sp.Send(1, junk(8)), func(s *sp.Segment) { s.MO = targetSize + 1 })
	}},
	{"OffsetWraps", []sp.Cause{{1, 2, 4}}, func(*target) sp.Segment {
		return with(sp.Send(1, junk(8)), func(s *sp.Segment) { s.MO = math.MaxUint32 - 3 })
	}},
	{"SendTooLong", []sp.Cause{{1, 2, 5}}, func(*target) sp.Segment { return sp.Send(1, junk(targetSize+1)) }},
	{"UntaggedDDPVersion", []sp.Cause{{1, 2, 6}}, func(*target) sp.Segment {
		return with(sp.Send(1, junk(8)), func(s *sp.Segment) { s.DDPVersion = 0 })
	}},
	{"UntaggedRDMAPVersion", []sp.Cause{{0, 2, 5}}, func(*target) sp.Segment {
		return with(sp.Send(1, junk(8)), func(s *sp.Segment) { s.RDMAPVersion = 3 })
	}},
	{"UnknownOpcode", []sp.Cause{{0, 2, 6}}, func(*target) sp.Segment { return sp.Untagged(12, 0, 1, junk(8)) }},
	{"UntaggedWrite", []sp.Cause{{0, 2, 6}}, func(*target) sp.Segment { return sp.Untagged(sp.OpWrite, 0, 1, junk(8)) }},

	{"ReadUnknownSTag", []sp.Cause{{0, 1, 0}}, func(g *target) sp.Segment { return readOf(g.open()^0x10000, 0, 8) }},
	{"ReadClosedRegion", []sp.Cause{{0, 1, 0}}, func(g *target) sp.Segment { return readOf(g.closed(), 0, 8) }},
	{"ReadOfReadSink", []sp.Cause{{0, 1, 0}, {0, 1, 2}}, func(g *target) sp.Segment {
		request := g.reading()
		return readOf(request.SinkSTag, request.SinkTO, 8)
	}},
	{"ReadOneByteOver", []sp.Cause{{0, 1, 1}}, func(g *target) sp.Segment { return readOf(g.open(), 1, targetSize) }},
	{"ReadHuge", []sp.Cause{{0, 1, 1}}, func(g *target) sp.Segment { return readOf(g.open(), 1, math.MaxUint32) }},
	{"ReadBelowBase", []sp.Cause{{0, 1, 1}}, func(g *target) sp.Segment { return readOf(g.based(4096), 4095, 8) }},
	{"ReadWithoutRight", []sp.Cause{{0, 1, 2}}, func(g *target) sp.Segment {
		return readOf(g.granting(transport.RemoteWrite|transport.RemoteAtomic), 0, 8)
	}},
	{"ReadOtherPD", []sp.Cause{{0, 1, 0}, {0, 1, 3}}, func(g *target) sp.Segment { return readOf(g.otherPD(), 0, 8) }},
	{"ReadOtherQP", []sp.Cause{{0, 1, 3}}, func(g *target) sp.Segment { return readOf(g.otherQP(), 0, 8) }},
	{"ReadWraps", []sp.Cause{{0, 1, 4}, {0, 1, 1}}, func(g *target) sp.Segment { return readOf(g.based(top), top+60, 32) }},
	{"ReadRequestShort", malformed, func(g *target) sp.Segment {
		return with(readOf(g.open(), 0, 8), func(s *sp.Segment) { s.Payload = s.Payload[:27] })
	}},
	{"ReadRequestOffset", []sp.Cause{{1, 2, 4}}, func(g *target) sp.Segment {
		return with(readOf(g.open(), 0, 8), func(s *sp.Segment) { s.MO = 28 })
	}},
	{"ReadRequestGoesOn", malformed, func(g *target) sp.Segment {
		return with(readOf(g.open(), 0, 8), func(s *sp.Segment) { s.Last = false })
	}},
	{"ReadRequestLong", malformed, func(g *target) sp.Segment {
		return with(readOf(g.open(), 0, 8), func(s *sp.Segment) { s.Payload = append(s.Payload, 0) })
	}},

	{"InvalidateUnknownSTag", []sp.Cause{{0, 1, 0}, {0, 1, 9}, {0, 2, 9}}, func(g *target) sp.Segment { return sp.SendInvalidate(1, g.own()^0x10000, nil) }},
	{"InvalidateSharedSTag", []sp.Cause{{0, 1, 9}, {0, 2, 9}}, func(g *target) sp.Segment { return sp.SendInvalidate(1, g.open(), nil) }},
	{"InvalidateOtherQP", []sp.Cause{{0, 1, 3}, {0, 1, 9}, {0, 2, 9}}, func(g *target) sp.Segment { return sp.SendInvalidate(1, g.otherQP(), nil) }},

	{"ImmediateShort", malformed, func(*target) sp.Segment { return sp.Untagged(sp.OpImmediate, 0, 1, junk(7)) }},
	{"ImmediateLong", malformed, func(*target) sp.Segment { return sp.Untagged(sp.OpImmediate, 0, 1, junk(9)) }},
	{"ImmediateGoesOn", malformed, func(*target) sp.Segment { return with(sp.Immediate(1, 0), func(s *sp.Segment) { s.Last = false }) }},
	{"AtomicUnknownSTag", []sp.Cause{{0, 1, 0}}, func(g *target) sp.Segment { return addTo(g.open()^0x10000, 0) }},
	{"AtomicAtEnd", []sp.Cause{{0, 1, 1}}, func(g *target) sp.Segment { return addTo(g.open(), targetSize) }},
	{"AtomicWithoutRight", []sp.Cause{{0, 1, 2}}, func(g *target) sp.Segment {
		return addTo(g.granting(transport.RemoteRead|transport.RemoteWrite), 0)
	}},
	{"AtomicOtherQP", []sp.Cause{{0, 1, 3}}, func(g *target) sp.Segment { return addTo(g.otherQP(), 0) }},
	{"AtomicUnaligned", []sp.Cause{{0, 2, 7}}, func(g *target) sp.Segment { return addTo(g.open(), 4) }},
	{"AtomicUnknownOperation", []sp.Cause{{0, 2, 6}, {0, 2, 7}}, func(g *target) sp.Segment {
		return sp.AtomicRequest{Op: 1, STag: g.open(), Data: 1, Mask: math.MaxUint64}.Segment(1)
	}},
	{"AtomicRequestShort", malformed, func(g *target) sp.Segment {
		return with(addTo(g.open(), 0), func(s *sp.Segment) { s.Payload = s.Payload[:51] })
	}},
	{"AtomicResponseUnasked", []sp.Cause{{1, 2, 2}, {0, 2, 6}}, func(*target) sp.Segment { return sp.AtomicResponse{}.Segment(1) }},
	{"AtomicResponseToRead", []sp.Cause{{1, 2, 2}, {0, 2, 6}}, func(g *target) sp.Segment {
		g.reading()
		return sp.AtomicResponse{}.Segment(1)
	}},
	{"AtomicResponseWrongID", []sp.Cause{{0, 2, 7}, {0, 2, 0xff}}, func(g *target) sp.Segment {
		return sp.AtomicResponse{ID: g.adding().ID + 1}.Segment(1)
	}},
	{"AtomicResponseWrongMSN", []sp.Cause{{1, 2, 3}, {1, 2, 2}}, func(g *target) sp.Segment {
		return sp.AtomicResponse{ID: g.adding().ID}.Segment(2)
	}},
	{"AtomicResponseShort", malformed, func(g *target) sp.Segment {
		return with(sp.AtomicResponse{ID: g.adding().ID}.Segment(1), func(s *sp.Segment) { s.Payload = s.Payload[:11] })
	}},
}

// malformed lists the causes that fit a body of the wrong size, for which the
// RFCs name none.
var malformed = []sp.Cause{{0, 2, 7}, {0, 2, 0xff}, {1, 2, 5}}

func TestTerminateTagged(t *testing.T)   { testOffences(t, taggedOffences) }
func TestTerminateUntagged(t *testing.T) { testOffences(t, untaggedOffences) }

// testOffences sends each offence with a valid Write, a valid Send and a second
// offence close behind it, all of which the engine must discard.
func testOffences(t *testing.T, offences []offence) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, o := range offences {
			t.Run(o.name, func(t *testing.T) {
				g := &target{rig: newRig(t, p)}
				must(t, g.qp.PostRecv(transport.RecvWR{Buf: g.buffer()}))
				bad := o.segment(g)
				g.send(bad, sp.Write(g.open(), 0, junk(8)), sp.Send(1, junk(8)), sp.Untagged(15, 9, 9, nil))

				term := g.terminated(o.causes...)
				aboutRead := bad.Opcode == sp.OpReadRequest && term.Cause[0] == 0 && term.Cause[1] == 1
				wantHeaders(t, term, &bad, aboutRead)
				for i, buf := range g.buffers {
					if !pristine(buf) {
						t.Errorf("buffer %d changed to %x", i, buf)
					}
				}
				completions := make([]transport.Completion, 8)
				n := g.cq.Poll(completions)
				if n == 0 {
					t.Error("the receive did not complete")
				}
				for _, c := range completions[:n] {
					wantCause(t, c.Err, term.Cause, false)
				}
			})
		}
	})
}

func TestTerminateTruncatedHeader(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, whole := range [][]byte{sp.Write(1, 0, nil).Bytes(), sp.Send(1, nil).Bytes()} {
			for size := range whole {
				r := newRig(t, p)
				must(t, r.peer.SendRaw(r.peer.Out.Encode(whole[:size], sp.Damage{})))
				wantHeaders(t, r.terminated(sp.Cause{1, 0, 0}, sp.Cause{0, 2, 7}, sp.Cause{0, 2, 0xff}), nil, false)
			}
		}
	})
}

// A later segment of a message is checked as closely as the first.
func TestTerminateMidMessage(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for name, tt := range map[string]struct {
			change func(*sp.Segment)
			causes []sp.Cause
		}{
			"TooLong": {func(s *sp.Segment) { s.Payload = junk(33) }, []sp.Cause{{1, 2, 5}}},
			"Hole":    {func(s *sp.Segment) { s.MO++ }, []sp.Cause{{1, 2, 4}}},
			"Opcode":  {func(s *sp.Segment) { s.Opcode = sp.OpSendSolicited }, []sp.Cause{{0, 2, 6}}},
			"NextMSN": {func(s *sp.Segment) { s.MSN++ }, []sp.Cause{{1, 2, 3}, {1, 2, 2}}},
		} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, p)
				buf := r.postRecv(1, 64)
				parts := sp.Send(1, junk(40)).Split(32)
				tt.change(&parts[1])
				r.send(parts...)
				term := r.terminated(tt.causes...)
				wantHeaders(t, term, &parts[1], false)
				wantCause(t, r.next().Err, term.Cause, false)
				if !pristine(buf[32:]) {
					t.Errorf("part of the bad segment was placed: %x", buf[32:])
				}
			})
		}
	})
}

// Closing a socket with unread input resets it, which can lose the Terminate.
func TestTerminateSurvivesUnreadInput(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := posting(t, nil, transport.QPConfig{CloseTimeout: patience}).script(p, established())
		r.send(sp.Write(1, 0, junk(8<<20)).Split(60000)...)
		r.terminated(sp.Cause{1, 1, 0})
	})
}

// The Terminate must start on an FPDU boundary even when a write was blocked
// in the middle of one.
func TestTerminateDuringLargeWrite(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.MarkersOut = true
		r := posting(t, nil, transport.QPConfig{CloseTimeout: patience}).script(p, h)
		r.post(transport.SendWR{ID: 1, Op: transport.Write, Buf: make([]byte, overSocketBuffers), Remote: anywhere})
		time.Sleep(lull)
		r.send(sp.Write(1, 0, junk(1)))
		eventually(t, "the engine to notice", func() bool { return r.qp.State() != transport.Connected })

		if term := r.skipToTerminate(sp.OpWrite, nil); term.Cause != (sp.Cause{1, 1, 0}) {
			t.Errorf("got Terminate %v, want 1/1/0", term.Cause)
		}
		wantErr(t, "the Write", r.next().Err, cmerr.Terminated)
	})
}

// overSocketBuffers is more than a loopback connection can hold in flight.
const overSocketBuffers = 64 << 20

// skipToTerminate has the peer read segments with this opcode, passing each to
// check if that is not nil, then a Terminate and an orderly close.
func (r *rig) skipToTerminate(op sp.Opcode, check func(sp.Segment)) sp.Terminate {
	r.t.Helper()
	for {
		s, err := r.peer.Recv()
		must(r.t, err)
		if s.Opcode != op {
			term, err := s.Terminate()
			must(r.t, err)
			must(r.t, r.peer.ExpectClose())
			must(r.t, r.peer.Conn.Close())
			wantCause(r.t, r.ended(), term.Cause, false)
			return term
		}
		if check != nil {
			check(s)
		}
	}
}

func TestTerminateFromPeer(t *testing.T) {
	read := readOf(1, 2, 3)
	raw := func(body ...byte) sp.Segment { return sp.Untagged(sp.OpTerminate, sp.QueueTerminate, 1, body) }
	onEachPath(t, func(t *testing.T, p path) {
		for name, tt := range map[string]struct {
			message sp.Segment
			want    sp.Cause
		}{
			"Bare":          {sp.Terminate{Cause: sp.Cause{2, 0, 2}}.Segment(), sp.Cause{2, 0, 2}},
			"AllHeaders":    {sp.Terminate{Cause: sp.Cause{0, 1, 1}, LengthValid: true, Length: 46, DDPHeader: read.Header(), RDMAHeader: read.Payload}.Segment(), sp.Cause{0, 1, 1}},
			"NoExtensions":  {sp.Terminate{Cause: sp.Cause{0, 2, 6}}.Segment(), sp.Cause{0, 2, 6}},
			"UnknownCause":  {sp.Terminate{Cause: sp.Cause{9, 9, 9}}.Segment(), sp.Cause{9, 9, 9}},
			"TrailingBytes": {raw(0x12, 5, 0, 0, 1, 2, 3), sp.Cause{1, 2, 5}},
			"MissingHeader": {raw(0x12, 5, 0xe0, 0), sp.Cause{1, 2, 5}},
			// Linux's siw on x86 swaps layer and type, and reverses the header bits.
			"LinuxBadCRC": {raw(0x02, 2, 0, 0), sp.Cause{2, 0, 2}},
			"LinuxBadMSN": {raw(append([]byte{0x21, 3, 0x03, 0, 0, 18}, sp.Send(9, nil).Header()...)...), sp.Cause{1, 2, 3}},
			"LinuxBadRead": {
				raw(append([]byte{0x10, 0, 0x07, 0, 0, 46}, read.Bytes()...)...), sp.Cause{0, 1, 0},
			},
		} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, p)
				buf := r.postRecv(1, 8)
				r.send(tt.message, sp.Send(1, junk(8)))
				must(t, r.peer.ExpectClose()) // a Terminate is never answered
				must(t, r.peer.Conn.Close())
				wantCause(t, r.ended(), tt.want, true)
				wantCause(t, r.next().Err, tt.want, true)
				if !pristine(buf) {
					t.Error("a Send after the Terminate was placed")
				}
			})
		}
	})
}

func TestMalformedTerminateIsNotAnswered(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		r.send(sp.Untagged(sp.OpTerminate, sp.QueueTerminate, 1, []byte{0x12}))
		must(t, r.peer.ExpectClose())
		must(t, r.peer.Conn.Close())
		wantErr(t, "the QP", r.ended(), cmerr.Terminated)
	})
}
