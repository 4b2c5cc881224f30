package conformance

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// hearAtomic has the peer read an Atomic Request with this MSN.
func (r *rig) hearAtomic(msn uint32) sp.AtomicRequest {
	r.t.Helper()
	message := r.recv()
	request, err := message.AtomicRequest()
	if err != nil || message.MSN != msn {
		r.t.Fatalf("the peer got %v, want an Atomic Request with MSN %d: %v", message, msn, err)
	}
	return request
}

func TestImmediateOut(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), pattern(1, 100_000)
		r.post(
			transport.SendWR{ID: 1, Op: transport.Immediate, Immediate: 0x0102030405060708},
			transport.SendWR{ID: 2, Op: transport.WriteImmediate, Flags: transport.Solicited, Buf: data, Remote: anywhere, Immediate: 9},
			transport.SendWR{ID: 3, Op: transport.Send})
		r.hear(
			sp.Untagged(sp.OpImmediate, sp.QueueSend, 1, []byte{1, 2, 3, 4, 5, 6, 7, 8}),
			sp.Write(anywhere.STag, anywhere.Offset, data),
			sp.Untagged(sp.OpImmediateSolicited, sp.QueueSend, 2, []byte{0, 0, 0, 0, 0, 0, 0, 9}),
			sp.Send(3, nil))
		r.expect(
			transport.Completion{ID: 1, Op: transport.Immediate},
			transport.Completion{ID: 2, Op: transport.WriteImmediate, Len: len(data)},
			transport.Completion{ID: 3, Op: transport.Send})
	})
}

func TestImmediateIn(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		buf := r.postRecv(1, 16)
		r.postRecv(2, 16)
		r.postRecv(3, 0)
		r.send(
			sp.Untagged(sp.OpImmediate, sp.QueueSend, 1, []byte{1, 2, 3, 4, 5, 6, 7, 8}),
			sp.Send(2, junk(2)),
			with(sp.Immediate(3, 9), func(s *sp.Segment) { s.Opcode, s.STag = sp.OpImmediateSolicited, 0xbad }))
		r.expect(
			transport.Completion{ID: 1, Op: transport.RecvImmediate, Immediate: 0x0102030405060708},
			transport.Completion{ID: 2, Op: transport.Recv, Len: 2},
			transport.Completion{ID: 3, Op: transport.RecvImmediate, Immediate: 9, Solicited: true})
		if !pristine(buf) {
			t.Errorf("the receive buffer changed to %x", buf)
		}
	})
}

// onWire returns the operands that RFC 7306, section 5.2.1, gives a request.
func onWire(op transport.Op, a transport.Atomic) sp.AtomicRequest {
	const ones = math.MaxUint64
	switch {
	case op == transport.FetchAdd && a.Masked:
		return sp.AtomicRequest{Op: sp.FetchAdd, Data: a.Value, Mask: a.Mask, CompareMask: ones}
	case op == transport.FetchAdd:
		return sp.AtomicRequest{Op: sp.FetchAdd, Data: a.Value, CompareMask: ones}
	case a.Masked:
		return sp.AtomicRequest{Op: sp.CmpSwap, Data: a.Value, Mask: a.Mask, Compare: a.Compare, CompareMask: a.CompareMask}
	}
	return sp.AtomicRequest{Op: sp.CmpSwap, Data: a.Value, Mask: ones, Compare: a.Compare, CompareMask: ones}
}

func TestAtomicsOut(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		var msn uint32
		for _, op := range []transport.Op{transport.FetchAdd, transport.CompareSwap} {
			for _, masked := range []bool{false, true} {
				msn++
				operands := transport.Atomic{Value: 0x0102, Compare: 0x0304, Mask: 0x0506, CompareMask: 0x0708, Masked: masked}
				r.post(transport.SendWR{ID: 1, Op: op, Remote: anywhere, Atomic: operands})
				got, want := r.hearAtomic(msn), onWire(op, operands)
				want.ID, want.STag, want.TO = got.ID, anywhere.STag, anywhere.Offset
				if got != want {
					t.Errorf("got %+v, want %+v", got, want)
				}
				r.send(sp.AtomicResponse{ID: got.ID, Original: 0x1122334455667788}.Segment(msn))
				r.expect(transport.Completion{ID: 1, Op: op, Len: 8, Original: 0x1122334455667788})
			}
		}
	})
}

func TestMaskedAtomicsIn(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, random := newRig(t, p), rand.New(rand.NewPCG(1, 2))
		mr, err := r.pd.RegisterAt(guarded(t, 8), transport.RemoteAtomic, 1<<40)
		must(t, err)
		mask := func() uint64 {
			return []uint64{0, math.MaxUint64, 0x8080808080808080, 1 << 31, random.Uint64(), random.Uint64() & random.Uint64()}[random.IntN(6)]
		}
		word := binary.NativeEndian.Uint64(contents(t, mr))
		for i := range uint32(1000) {
			request := sp.AtomicRequest{
				Op: random.Uint32()<<4 | i%2*sp.CmpSwap, ID: random.Uint32(), STag: mr.Remote().STag, TO: 1 << 40,
				Data: random.Uint64(), Mask: mask(), Compare: word ^ mask(), CompareMask: mask(),
			}
			r.send(request.Segment(r.requestMSN()))
			r.hear(sp.AtomicResponse{ID: request.ID, Original: word}.Segment(i + 1))
			word = request.Apply(word)
			if got := binary.NativeEndian.Uint64(contents(t, mr)); got != word {
				t.Fatalf("%+v left %#x, want %#x", request, got, word)
			}
		}
		r.expectNone()
	})
}

// Each connection reaches the one word through a PD and a region of its own.
func TestAtomicsSpanStreams(t *testing.T) {
	const streams, rounds = 4, 500
	onEachPath(t, func(t *testing.T, p path) {
		word := make([]byte, 8)
		originals := make(chan uint64, streams*rounds)
		var results []<-chan error
		for range streams {
			client, server := pair(t, p, blocking)
			add := transport.SendWR{
				Op: transport.FetchAdd, Atomic: transport.Atomic{Value: 1},
				Remote: register(t, server.pd, word, transport.RemoteAtomic).Remote(),
			}
			ctx := bounded(t)
			results = append(results, background(func() error {
				for range rounds {
					c, err := client.qp.Do(ctx, add)
					if err != nil {
						return fmt.Errorf("FetchAdd: %w", err)
					}
					originals <- c.Original
				}
				return nil
			}))
		}
		for _, result := range results {
			must(t, <-result)
		}
		close(originals)
		seen := map[uint64]bool{}
		for original := range originals {
			if seen[original] || original >= streams*rounds {
				t.Fatalf("FetchAdd returned %d twice, or too early", original)
			}
			seen[original] = true
		}
	})
}
