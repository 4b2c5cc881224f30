package conformance

import (
	"errors"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// Both sides queue far more than the sockets hold, before either runs.
func TestMutualFlood(t *testing.T) {
	const size, rounds = 2 << 20, 24
	onEachPath(t, func(t *testing.T, p path) {
		ends := [2]*end{posting(t, nil, transport.QPConfig{}), posting(t, nil, transport.QPConfig{})}
		var source, written, read [2][]byte
		for i := range ends {
			source[i], written[i], read[i] = pattern(uint64(i), size), guarded(t, size), guarded(t, size)
		}
		for i, e := range ends {
			from := register(t, ends[1-i].pd, source[1-i], transport.RemoteRead).Remote()
			to := register(t, ends[1-i].pd, written[1-i], transport.RemoteWrite).Remote()
			for id := range uint64(rounds) {
				e.post(
					transport.SendWR{ID: id, Op: transport.Write, Buf: source[i], Remote: to},
					transport.SendWR{ID: id, Op: transport.Read, Buf: read[i], Remote: from})
			}
		}
		join(p, ends[0], ends[1])
		for _, e := range ends {
			for id := range uint64(rounds) {
				e.expect(transport.Completion{ID: id, Op: transport.Write, Len: size}, transport.Completion{ID: id, Op: transport.Read, Len: size})
			}
		}
		for i, e := range ends {
			e.qp.Abort(errors.New("done"))
			_ = e.ended()
			wantBytes(t, "what was read", read[i], source[1-i])
			wantBytes(t, "what was written", written[i], source[1-i])
		}
	})
}

func TestMutualBlockingWrites(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		a, b := pair(t, p, blocking)
		ctx, data := bounded(t), make([]byte, overSocketBuffers/2)
		flood := func(from, to *end) <-chan error {
			remote := register(t, to.pd, make([]byte, len(data)), allAccess).Remote()
			return background(func() error { return errors.Join(from.qp.Write(ctx, data, remote), from.qp.Read(ctx, nil, remote)) })
		}
		first, second := flood(a, b), flood(b, a)
		must(t, errors.Join(<-first, <-second))
	})
}

// Responses and the owner's own work share the wire: neither waits for the
// other's queue to empty.
func TestNeitherQueueStarves(t *testing.T) {
	const size, count = 1 << 20, 128
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.IRD = count
		data := make([]byte, size)
		position := func(r *rig, wanted sp.Opcode) (before int) {
			for r.recv().Opcode != wanted {
				before++
			}
			return before
		}

		r := posting(t, nil, transport.QPConfig{}).script(p, h)
		for range count {
			r.post(transport.SendWR{Op: transport.Write, Flags: transport.Unsignaled, Buf: data, Remote: anywhere})
		}
		r.postRecv(1, 0)
		r.send(sp.ReadRequest{}.Segment(1), sp.Send(1, nil))
		r.expect(transport.Completion{ID: 1, Op: transport.Recv})
		if before := position(r, sp.OpReadResponse); before > count/2 {
			t.Errorf("a response waited for %d of %d Writes", before, count)
		}

		r = posting(t, nil, transport.QPConfig{}).script(p, h)
		read := sp.ReadRequest{Size: size, SourceSTag: register(t, r.pd, data, transport.RemoteRead).Remote().STag}
		for range count {
			r.send(read.Segment(r.requestMSN()))
		}
		r.postRecv(1, 0)
		r.send(sp.Send(1, nil))
		r.expect(transport.Completion{ID: 1, Op: transport.Recv})
		r.post(transport.SendWR{Op: transport.Send})
		if before := position(r, sp.OpSend); before > count/2 {
			t.Errorf("a Send waited for %d of %d responses", before, count)
		}
	})
}

// heapGrowth returns how much more memory is live after f than before. Its
// callers must not be parallel tests.
func heapGrowth(f func()) int64 {
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := live()
	f()
	return live() - before
}

func TestStalledPeerCostsBoundedMemory(t *testing.T) {
	for _, p := range []path{socketPath, streamPath} {
		r := newRig(t, p)
		data := make([]byte, overSocketBuffers)
		read := sp.ReadRequest{Size: overSocketBuffers, SourceSTag: register(t, r.pd, data, transport.RemoteRead).Remote().STag}
		grew := heapGrowth(func() {
			for range 16 { // 2 GiB in all
				r.send(read.Segment(r.requestMSN()))
				r.post(transport.SendWR{Op: transport.Write, Buf: data, Remote: anywhere})
			}
			time.Sleep(10 * lull)
		})
		if must(t, r.qp.Err()); grew > 4<<20 {
			t.Errorf("the heap grew by %d bytes", grew)
		}
	}
}

// The default QP holds messages that nobody has asked for yet, up to a bound,
// and then stops reading. Empty messages count too.
func TestEarlyMessagesAreBounded(t *testing.T) {
	for _, size := range []int{0, 100, 60_000} {
		r := blocking(t, nil, transport.QPConfig{EarlyBytes: 256 << 10}).script(socketPath, established())
		data := pattern(1, size)
		var unsent []byte
		grew := heapGrowth(func() {
			for total := 0; len(unsent) == 0; {
				for len(unsent) < 64<<10 {
					unsent = append(unsent, r.peer.Encode(sp.Send(r.sendMSN(), data))...)
				}
				must(t, r.peer.Conn.SetWriteDeadline(time.Now().Add(10*lull)))
				n, err := r.peer.Conn.Write(unsent)
				if total += n; total > overSocketBuffers || err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Fatalf("no back-pressure after %d bytes: %v", total, err)
				}
				unsent = unsent[n:]
			}
		})
		if grew > 4<<20 {
			t.Errorf("messages of %d bytes grew the heap by %d", size, grew)
		}

		sent := background(func() error { return errors.Join(r.peer.SendRaw(unsent), r.peer.Conn.Close()) })
		ctx, buf := bounded(t), make([]byte, size)
		for range r.sends {
			n, err := r.qp.Recv(ctx, buf)
			must(t, err)
			wantBytes(t, "message", buf[:n], data)
		}
		_, err := r.qp.Recv(ctx, buf)
		wantErr(t, "the next receive", err, io.EOF)
		must(t, <-sent)
	}
}
