package conformance

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

func TestSTagsAreUnpredictable(t *testing.T) {
	t.Parallel()
	const n = 4096
	pd, buf := transport.NewPD(), make([]byte, 8)
	kept := register(t, pd, buf, allAccess)
	for name, fresh := range map[string]func() uint32{
		"Register": func() uint32 {
			mr := register(t, pd, buf, allAccess)
			defer mr.Close()
			return mr.Remote().STag
		},
		"Rekey": func() uint32 {
			remote, err := kept.Rekey(buf)
			must(t, err)
			return remote.STag
		},
		"NewPD": func() uint32 { return register(t, transport.NewPD(), buf, allAccess).Remote().STag },
	} {
		// Random 32-bit values repeat once in 500 such runs, and three times in none.
		stags, steps := map[uint32]bool{}, map[uint32]bool{}
		var flips [32]int
		var last uint32
		for range n {
			stag := fresh()
			if stag == 0 {
				t.Fatalf("%s gave STag 0, which some adapters treat specially", name)
			}
			stags[stag], steps[stag-last] = true, true
			for bit := range flips {
				flips[bit] += int((stag ^ last) >> bit & 1)
			}
			last = stag
		}
		if len(stags) < n-2 || len(steps) < n-2 {
			t.Errorf("%s: %d distinct STags and %d distinct steps between them, of %d", name, len(stags), len(steps), n)
		}
		for bit, count := range flips {
			if count < n*4/10 || count > n*6/10 {
				t.Errorf("%s: bit %d changed %d times in %d", name, bit, count, n)
			}
		}
	}
}

// Each right works alone, up to the region's last byte, wherever it is based.
func TestRegionBaseAndRights(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), pattern(1, targetSize)
		plain, err := r.pd.Register(data, transport.RemoteRead)
		must(t, err)
		if got := plain.Remote(); got.Offset != 0 || got.Length != targetSize {
			t.Errorf("got %+v, want offset 0, which reveals no address, and length %d", got, targetSize)
		}
		for _, base := range []uint64{0, 3, 0x7f0000001000, top} {
			buf := guarded(t, targetSize)
			writable, err := r.pd.RegisterAt(buf, transport.RemoteWrite, base)
			must(t, err)
			readable, err := r.qp.RegisterAt(buf, transport.RemoteRead, base)
			must(t, err)
			if got := readable.Remote(); got.Offset != base {
				t.Errorf("got %+v, want offset %#x", got, base)
			}
			read := sp.ReadRequest{Size: targetSize - 1, SourceSTag: readable.Remote().STag, SourceTO: base + 1}
			r.send(append(sp.Write(writable.Remote().STag, base, data).Split(targetSize-1), read.Segment(r.requestMSN()))...)
			r.hear(read.Response(data[1:]))
		}
	})
}

func TestRegionServesWholePD(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		writer := newRig(t, p)
		reader := posting(t, writer.pd, transport.QPConfig{}).script(p, established())
		stag := register(t, writer.pd, guarded(t, 4), allAccess).Remote().STag
		writer.send(sp.Write(stag, 0, []byte("both")))
		writer.settle()

		// A failed attempt to invalidate it costs one connection, not the region.
		writer.postRecv(1, 0)
		writer.send(sp.SendInvalidate(1, stag, nil))
		writer.terminated(sp.Cause{0, 1, 9}, sp.Cause{0, 2, 9})
		read := sp.ReadRequest{Size: 4, SourceSTag: stag}
		reader.send(read.Segment(1))
		reader.hear(read.Response([]byte("both")))
	})
}

// revocations are the owner's ways to take a region back.
var revocations = map[string]func(*rig, *transport.MR){
	"Close":      func(r *rig, mr *transport.MR) { must(r.t, mr.Close()) },
	"Invalidate": func(_ *rig, mr *transport.MR) { mr.Invalidate() },
	"Rekey": func(r *rig, mr *transport.MR) {
		_, err := mr.Rekey(make([]byte, mr.Len()))
		must(r.t, err)
	},
}

func TestRevokeDuringWrite(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for name, revoke := range revocations {
			for _, crc := range []bool{true, false} {
				t.Run(fmt.Sprint(name, ",CRC=", crc), func(t *testing.T) {
					h := established()
					h.CRC = crc
					r := posting(t, nil, transport.QPConfig{}).script(p, h)
					buf := guarded(t, 120_000)
					mr := register(t, r.qp, buf, allAccess)
					stream := r.peer.Encode(sp.Write(mr.Remote().STag, 0, junk(len(buf))).Split(60_000)...)
					must(t, r.peer.SendRaw(stream[:90_000])) // one FPDU and a half
					eventually(t, "the first segment", func() bool { return contents(t, mr)[0] != untouched })

					revoke(r, mr)
					copy(buf, bytes.Repeat([]byte{untouched}, len(buf)))
					must(t, r.peer.SendRaw(stream[90_000:]))
					r.terminated(sp.Cause{1, 1, 0})
					if !pristine(buf) {
						t.Error("bytes were placed after the revocation")
					}
				})
			}
		}
	})
}

// The peer has stopped reading in the middle of a response. That must not hold
// up the owner, and what the owner then puts in the buffer must stay private.
func TestRevokeDuringRead(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		buf := make([]byte, overSocketBuffers)
		for name, revoke := range revocations {
			t.Run(name, func(t *testing.T) {
				clear(buf)
				r := posting(t, nil, transport.QPConfig{CloseTimeout: patience}).script(p, established())
				mr := register(t, r.pd, buf, transport.RemoteRead)
				r.send(sp.ReadRequest{Size: overSocketBuffers, SourceSTag: mr.Remote().STag}.Segment(1))
				_, err := r.peer.Recv()
				must(t, err)
				time.Sleep(lull)

				revoke(r, mr)
				for block, rest := junk(1<<20), buf; len(rest) > 0; {
					rest = rest[copy(rest, block):]
				}
				term := r.skipToTerminate(sp.OpReadResponse, func(s sp.Segment) {
					if bytes.Contains(s.Payload, junk(1)) {
						t.Fatalf("%v holds bytes written after the revocation", s)
					}
				})
				if term.Cause != (sp.Cause{0, 1, 0}) {
					t.Errorf("got Terminate %v, want 0/1/0", term.Cause)
				}
			})
		}
	})
}

func TestSendInvalidateRevokesFirst(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, buf := newRig(t, p), guarded(t, 8)
		stag := register(t, r.qp, buf, allAccess).Remote().STag
		r.postRecv(1, 16)
		// The key must outlive the message's first segment, and not its last.
		parts := sp.SendInvalidate(1, stag, junk(16)).Split(8)
		r.send(parts[0], sp.Write(stag, 0, []byte("in time!")), parts[1], sp.Write(stag, 0, []byte("too late")))
		r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: 16, Invalidated: stag})
		wantBytes(t, "region", buf, []byte("in time!"))
		r.terminated(sp.Cause{1, 1, 0})
		wantBytes(t, "region", buf, []byte("in time!"))
	})
}

func TestLocalInvalidate(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, buf := newRig(t, p), guarded(t, 8)
		stag := register(t, r.qp, buf, allAccess).Remote().STag
		r.post(
			transport.SendWR{ID: 1, Op: transport.Read, Remote: anywhere},
			transport.SendWR{ID: 2, Op: transport.LocalInvalidate, Flags: transport.Fence, STag: stag},
			transport.SendWR{ID: 3, Op: transport.Send})
		r.send(sp.Write(stag, 0, []byte("in time!")), r.hearRead(1).Response(nil))
		r.hear(sp.Send(1, nil))
		r.expect(
			transport.Completion{ID: 1, Op: transport.Read},
			transport.Completion{ID: 2, Op: transport.LocalInvalidate},
			transport.Completion{ID: 3, Op: transport.Send})
		r.send(sp.Write(stag, 0, []byte("too late")))
		r.terminated(sp.Cause{1, 1, 0})
		wantBytes(t, "region", buf, []byte("in time!"))
	})
}

// This is how storage protocols use a region: a new key and buffer for each
// I/O, which the peer fills and then invalidates.
func TestNewKeyForEachIO(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		mr := register(t, r.qp, guarded(t, 8), transport.RemoteWrite)
		for i := range uint64(200) {
			buf := guarded(t, 300-int(i))
			remote, err := mr.Rekey(buf)
			must(t, err)
			if remote != mr.Remote() || remote.Length != uint64(len(buf)) {
				t.Fatalf("Rekey gave %+v and Remote %+v, for %d bytes", remote, mr.Remote(), len(buf))
			}
			data := pattern(i, len(buf))
			r.postRecv(i, 0)
			r.send(sp.Write(remote.STag, remote.Offset, data), sp.SendInvalidate(r.sendMSN(), remote.STag, nil))
			r.expect(transport.Completion{ID: i, Op: transport.Recv, Invalidated: remote.STag})
			wantBytes(t, "buffer", buf, data)
		}
		remote, err := mr.Rekey(guarded(t, 8))
		must(t, err)
		r.send(sp.Write(remote.STag, 0, junk(9))) // within every earlier buffer
		r.terminated(sp.Cause{1, 1, 1})
	})
}

func TestReadSinkClosesWithItsResponse(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, another := range []bool{false, true} {
			r, first, second := newRig(t, p), guarded(t, 4), guarded(t, 4)
			r.post(transport.SendWR{ID: 1, Op: transport.Read, Buf: first, Remote: anywhere})
			request := r.hearRead(1)
			r.send(request.Response([]byte("once")))
			r.expect(transport.Completion{ID: 1, Op: transport.Read, Len: 4})
			if another {
				r.post(transport.SendWR{ID: 2, Op: transport.Read, Buf: second, Remote: anywhere})
				r.hearRead(2)
			}
			r.send(request.Response([]byte("more")))
			r.terminated(sp.Cause{1, 1, 0}, sp.Cause{1, 1, 1}, sp.Cause{0, 2, 6})
			wantBytes(t, "first sink", first, []byte("once"))
			if !pristine(second) {
				t.Error("the first Read's response reached the second Read's buffer")
			}
		}
	})
}

// The owner uses ReadAt and WriteAt while the peer reads, writes and adds. The
// race detector judges the first two, and the peer checks every CRC.
func TestOwnerAndPeerShareRegion(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		mr := register(t, r.pd, guarded(t, 256<<10), allAccess)
		scratch := make([]byte, mr.Len())
		r.readWhileChanging(mr, func(round byte) error {
			if _, err := mr.ReadAt(scratch, 0); err != nil {
				return err
			}
			_, err := mr.WriteAt(bytes.Repeat([]byte{round}, len(scratch)), 0)
			return err
		})
	})
}

// keepChanging runs change in a loop until stop is called.
func (r *rig) keepChanging(change func(round byte) error) (stop func()) {
	var stopped atomic.Bool
	changer := background(func() error {
		for round := byte(0); !stopped.Load(); round++ {
			if err := change(round); err != nil {
				return err
			}
			time.Sleep(10 * time.Microsecond)
		}
		return nil
	})
	return func() {
		stopped.Store(true)
		must(r.t, <-changer)
	}
}

// readWhileChanging has the peer use all of mr while change runs in a loop.
func (r *rig) readWhileChanging(mr *transport.MR, change func(round byte) error) {
	r.t.Helper()
	defer r.keepChanging(change)()
	stag := mr.Remote().STag
	for i := range uint32(100) {
		r.send(
			sp.ReadRequest{Size: uint32(mr.Len()), SourceSTag: stag}.Segment(r.requestMSN()),
			sp.Write(stag, 0, junk(4096)),
			sp.AtomicRequest{STag: stag, Data: 1}.Segment(r.requestMSN()))
		if got := r.recv(); got.Opcode != sp.OpReadResponse || len(got.Payload) != mr.Len() {
			r.t.Fatalf("got %v, want the whole region", got)
		}
		if got := r.recv(); got.Opcode != sp.OpAtomicResponse || got.MSN != i+1 {
			r.t.Fatalf("got %v, want Atomic Response %d", got, i+1)
		}
	}
}

// The package promises that a Read of up to 114 bytes never tears.
func TestSmallReadNeverTears(t *testing.T) {
	const size = 114
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		mr := register(t, r.pd, make([]byte, size), transport.RemoteRead)
		defer r.keepChanging(func(round byte) error {
			_, err := mr.WriteAt(bytes.Repeat([]byte{round}, size), 0)
			return err
		})()
		for range 1000 {
			r.send(sp.ReadRequest{Size: size, SourceSTag: mr.Remote().STag}.Segment(r.requestMSN()))
			got := r.recv().Payload
			wantBytes(t, "Read", got, bytes.Repeat(got[:1], size))
		}
	})
}
