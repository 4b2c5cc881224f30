package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

func TestScatterGather(t *testing.T) {
	sizes := []int{0, 1, 70_000, 0, 0, 3, 1429, 7, 0}
	list := func(t *testing.T) (bufs [][]byte) {
		for _, size := range sizes {
			bufs = append(bufs, guarded(t, size))
		}
		return bufs
	}
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), pattern(1, 71_440)
		received, read := list(t), list(t)
		must(t, r.qp.PostRecv(transport.RecvWR{ID: 1, Bufs: received}))
		r.post(transport.SendWR{ID: 2, Op: transport.Read, Bufs: read, Remote: anywhere})
		r.send(append(sp.Send(1, data).Split(1000), r.hearRead(1).Response(data).Split(1000)...)...)
		r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: len(data)}, transport.Completion{ID: 2, Op: transport.Read, Len: len(data)})
		wantBytes(t, "scattered message", bytes.Join(received, nil), data)
		wantBytes(t, "scattered Read", bytes.Join(read, nil), data)

		r.post(
			transport.SendWR{ID: 3, Op: transport.Send, Bufs: received},
			transport.SendWR{ID: 4, Op: transport.Write, Bufs: read, Remote: anywhere})
		r.hear(sp.Send(1, data), sp.Write(anywhere.STag, anywhere.Offset, data))
		r.expect(transport.Completion{ID: 3, Op: transport.Send, Len: len(data)}, transport.Completion{ID: 4, Op: transport.Write, Len: len(data)})
		for i, size := range sizes {
			if len(received[i]) != size || len(read[i]) != size {
				t.Errorf("the engine changed element %d of the caller's list", i)
			}
		}
	})
}

func wantPostError(t testing.TB, err error, index int, code cmerr.Code) {
	t.Helper()
	if e, ok := errors.AsType[*transport.PostError](err); !ok || e.Index != index || !errors.Is(err, code) {
		t.Fatalf("got %v (%#v), want a PostError for request %d with code %s", err, err, index, code)
	}
}

func TestChainNamesFirstBadRequest(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		for i, bad := range []transport.SendWR{
			{Op: 99},
			{Op: transport.Recv},
			{Op: transport.Send, Buf: junk(1), Bufs: [][]byte{junk(1)}},
			{Op: transport.Write, Buf: junk(9), Remote: anywhere.Slice(0, 8)},
			{Op: transport.Read, Buf: junk(9), Remote: anywhere.Slice(0, 8)},
			{Op: transport.FetchAdd, Remote: anywhere.Slice(0, 7)},
			{Op: transport.FetchAdd, Remote: anywhere.Slice(4, 8)},
			{Op: transport.Write, Buf: junk(1), Remote: anywhere.Slice(-1, 8)},
			{Op: transport.Send, Flags: 0x80},
			{Op: transport.Send, Bufs: make([][]byte, transport.MaxBufs+1)},
			{Op: transport.Send, Flags: transport.Inline, Buf: junk(transport.MaxInline + 1)},
			{Op: transport.Read, Flags: transport.Inline, Buf: junk(1), Remote: anywhere},
			{Op: transport.Immediate, Buf: junk(1)},
			{Op: transport.LocalInvalidate, STag: register(t, blocking(t, r.pd, transport.QPConfig{}).qp, junk(1), allAccess).Remote().STag},
		} {
			good := transport.SendWR{ID: 1, Op: transport.Send, Buf: []byte("before")}
			wantPostError(t, r.qp.PostSend(good, bad, transport.SendWR{Op: transport.Send}, bad), 1, cmerr.Invalid)
			r.hear(sp.Send(uint32(i+1), good.Buf))
			r.expect(transport.Completion{ID: 1, Op: transport.Send, Len: 6})
			r.settle()
			r.expectNone()
		}
	})
}

func TestFullQueueFailsAtPost(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := posting(t, nil, transport.QPConfig{SendDepth: 3, RecvDepth: 2}).script(p, established())
		send, recv := transport.SendWR{Op: transport.Send}, transport.RecvWR{}
		wantPostError(t, r.qp.PostSend(send, send, send, send, send), 3, cmerr.Limit)
		r.hear(sp.Send(1, nil), sp.Send(2, nil), sp.Send(3, nil))
		wantPostError(t, r.qp.PostSend(send), 0, cmerr.Limit) // until a completion is polled
		r.expect(transport.Completion{Op: transport.Send})
		wantPostError(t, r.qp.PostSend(send, send), 1, cmerr.Limit)

		wantPostError(t, r.qp.PostRecv(recv, recv, recv), 2, cmerr.Limit)
	})
}

func TestPostSendAllPostsAllOrNone(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := posting(t, nil, transport.QPConfig{SendDepth: 3}).script(p, established())
		send := func(text string) transport.SendWR { return transport.SendWR{Op: transport.Send, Buf: []byte(text)} }
		r.post(send("a"))
		wantPostError(t, r.qp.PostSendAll(send("x"), send("y"), send("z")), 2, cmerr.Limit)
		wantPostError(t, r.qp.PostSendAll(send("x"), transport.SendWR{Op: transport.Recv}), 1, cmerr.Invalid)
		must(t, r.qp.PostSendAll(send("b"), send("c")))
		r.hear(sp.Send(1, []byte("a")), sp.Send(2, []byte("b")), sp.Send(3, []byte("c")))
	})
}

func TestUnsignaled(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := posting(t, nil, transport.QPConfig{SendDepth: 4}).script(p, established())
		quiet := transport.SendWR{ID: 1, Op: transport.Write, Flags: transport.Unsignaled, Remote: anywhere}
		write := sp.Write(anywhere.STag, anywhere.Offset, nil)
		for i := range uint32(10) { // each completion frees the three slots before it too
			r.post(quiet, quiet, quiet, transport.SendWR{ID: 2, Op: transport.Send})
			r.hear(write, write, write, sp.Send(i+1, nil))
			r.expect(transport.Completion{ID: 2, Op: transport.Send})
		}

		r.post(transport.SendWR{ID: 3, Op: transport.Read, Flags: transport.Unsignaled, Remote: anywhere})
		must(t, r.peer.Reset())
		r.expect(transport.Completion{ID: 3, Op: transport.Read, Err: transport.ErrFlushed})
	})
}

func TestInlineIsCopiedAtPost(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		e, buf := posting(t, nil, transport.QPConfig{}), []byte("original")
		e.post(
			transport.SendWR{Op: transport.Send, Flags: transport.Inline, Buf: buf},
			transport.SendWR{Op: transport.Write, Flags: transport.Inline, Bufs: [][]byte{buf[4:], buf[:4]}, Remote: anywhere})
		clear(buf)
		e.script(p, established()).hear(sp.Send(1, []byte("original")), sp.Write(anywhere.STag, anywhere.Offset, []byte("inalorig")))
	})
}

func TestNotify(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		for id := range uint64(4) {
			r.postRecv(id, 0)
		}
		armed := r.cq.Notify(false)
		r.send(sp.Send(1, nil))
		await(t, "a notification", armed)
		r.expect(transport.Completion{ID: 0, Op: transport.Recv})

		armed = r.cq.Notify(true)
		r.send(sp.Send(2, nil))
		r.settle()
		select {
		case <-armed:
			t.Fatal("a plain Send raised a solicited event")
		case <-time.After(lull):
		}
		r.send(sp.Untagged(sp.OpSendSolicited, sp.QueueSend, 3, nil))
		await(t, "a solicited event", armed)
		r.expect(transport.Completion{ID: 1, Op: transport.Recv}, transport.Completion{ID: 2, Op: transport.Recv, Solicited: true})

		armed = r.cq.Notify(true)
		must(t, r.peer.Reset())
		await(t, "an event for a failed completion", armed)
	})
}

// Arm, poll, sleep: the loop of every verbs program must lose no wake-up.
func TestNotifyLosesNoWakeUp(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, one := newRig(t, p), make([]transport.Completion, 1)
		for range 2000 {
			must(t, r.qp.PostRecv(transport.RecvWR{}))
			r.send(sp.Send(r.sendMSN(), nil))
			for armed := r.cq.Notify(false); r.cq.Poll(one) == 0; armed = r.cq.Notify(false) {
				await(t, "a notification", armed)
			}
			must(t, one[0].Err)
		}
	})
}

func TestWaitEnds(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, one := newRig(t, p), make([]transport.Completion, 1)
		ctx, cancel := context.WithTimeout(t.Context(), lull)
		defer cancel()
		_, err := r.cq.Wait(ctx, one)
		wantErr(t, "Wait past its deadline", err, context.DeadlineExceeded)

		waited := background(func() error { _, err := r.cq.Wait(t.Context(), one); return err })
		r.settle()
		must(t, r.cq.Close())
		wantErr(t, "Wait on a closed CQ", await(t, "Wait", waited), cmerr.Closed)

		r.postRecv(1, 0) // the connection lives on, and loses no completion
		r.send(sp.Send(1, nil))
		r.settle()
		r.expect(transport.Completion{ID: 1, Op: transport.Recv})
	})
}

func TestSharedCQLosesNothing(t *testing.T) {
	const qps, messages = 4, 200
	onEachPath(t, func(t *testing.T, p path) {
		cq, bystander := transport.NewCQ(1), newRig(t, p)
		var r *rig
		for rank := range qps {
			r = posting(t, nil, transport.QPConfig{SendCQ: cq, Context: rank}).script(p, established())
			for id := range uint64(messages) {
				must(t, r.qp.PostRecv(transport.RecvWR{ID: id}))
				r.send(sp.Send(r.sendMSN(), nil))
			}
			r.settle()
		}
		bystander.settle()

		var next [qps]uint64
		for range qps * messages {
			c := r.next()
			rank := c.QP.Context().(int)
			if c.Err != nil || c.ID != next[rank] {
				t.Fatalf("rank %d: got %+v, want ID %d", rank, c, next[rank])
			}
			next[rank]++
		}
		r.expectNone()
	})
}

func TestSRQ(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		pd, cq := transport.NewPD(), transport.NewCQ(8)
		srq, err := pd.NewSRQ(4)
		must(t, err)
		config := transport.QPConfig{SendCQ: cq, SRQ: srq, ReportEnd: true, RecvWait: patience}
		a, b := posting(t, pd, config).script(p, established()), posting(t, pd, config).script(p, established())
		wantErr(t, "PostRecv on a QP with an SRQ", a.qp.PostRecv(transport.RecvWR{}), cmerr.Invalid)
		var bufs [5][]byte
		var wrs []transport.RecvWR
		for id := range bufs {
			bufs[id] = guarded(t, 4)
			wrs = append(wrs, transport.RecvWR{ID: uint64(id), Buf: bufs[id]})
		}
		wantPostError(t, srq.PostRecv(wrs...), 4, cmerr.Limit)

		// A message keeps the buffer that its first segment took.
		parts := sp.Send(1, []byte("aaaa")).Split(2)
		a.send(parts[0])
		a.settle()
		b.send(sp.Send(1, []byte("bbbb")))
		b.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: 4})
		a.send(parts[1])
		a.expect(transport.Completion{ID: 0, Op: transport.Recv, Len: 4})
		wantBytes(t, "buffers", bytes.Join(bufs[:2], nil), []byte("aaaabbbb"))

		// A QP that ends flushes only the buffer that it had taken.
		a.send(sp.Send(2, []byte("aaaa")).Split(2)[0])
		a.settle()
		must(t, a.peer.Reset())
		a.expect(
			transport.Completion{ID: 2, Op: transport.Recv, Err: transport.ErrFlushed},
			transport.Completion{Op: transport.End, Err: cmerr.Reset})

		// The second of these waits for a late buffer.
		b.send(sp.Send(2, nil), sp.Send(3, []byte("late")))
		b.expect(transport.Completion{ID: 3, Op: transport.Recv})
		b.hearNothing()
		must(t, srq.PostRecv(wrs[4]))
		b.expect(transport.Completion{ID: 4, Op: transport.Recv, Len: 4})

		must(t, b.peer.Conn.Close())
		b.expect(transport.Completion{Op: transport.End, Err: io.EOF})
	})
}

func TestSRQStarvedByManyQPs(t *testing.T) {
	const qps, messages = 8, 100
	onEachPath(t, func(t *testing.T, p path) {
		pd, cq := transport.NewPD(), transport.NewCQ(8)
		srq, err := pd.NewSRQ(2)
		must(t, err)
		var r *rig
		for rank := range byte(qps) {
			r = posting(t, pd, transport.QPConfig{SendCQ: cq, SRQ: srq, RecvWait: patience, Context: rank}).script(p, established())
			for i := range byte(messages) {
				r.send(sp.Send(r.sendMSN(), []byte{rank, i}).Split(1)...)
			}
		}
		bufs := [][]byte{guarded(t, 2), guarded(t, 2)}
		must(t, srq.PostRecv(transport.RecvWR{ID: 0, Buf: bufs[0]}, transport.RecvWR{ID: 1, Buf: bufs[1]}))
		var next [qps]byte
		for range qps * messages {
			c := r.next()
			must(t, c.Err)
			rank := c.QP.Context().(byte)
			wantBytes(t, "message", bufs[c.ID], []byte{rank, next[rank]})
			next[rank]++
			must(t, srq.PostRecv(transport.RecvWR{ID: c.ID, Buf: bufs[c.ID]}))
		}
	})
}

func TestDrain(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, ctx := newRig(t, p), bounded(t)
		must(t, r.qp.Drain(ctx))
		sink := guarded(t, 4)
		r.post(transport.SendWR{Op: transport.Read, Flags: transport.Unsignaled, Buf: sink, Remote: anywhere})
		read := r.hearRead(1)
		drained := background(func() error { return r.qp.Drain(ctx) })
		r.hearNothing()
		if len(drained) > 0 {
			t.Fatalf("Drain returned %v with a Read outstanding", <-drained)
		}
		r.send(read.Response([]byte("done")))
		must(t, <-drained)
		wantBytes(t, "sink", sink, []byte("done"))
		r.settle()
		r.expectNone()
	})
}

func TestCounters(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		stag := register(t, r.pd, make([]byte, 8), allAccess).Remote().STag
		r.postRecv(1, 8)
		r.postRecv(2, 8)
		r.send(sp.Write(stag, 0, junk(8)).Split(4)...)
		r.send(sp.Send(1, nil), sp.Immediate(2, 0), addTo(stag, 0))
		r.recv()
		for _, op := range []transport.Op{transport.Send, transport.Write, transport.Write, transport.Read, transport.Read, transport.Read} {
			r.post(transport.SendWR{Op: op, Buf: junk(8), Remote: anywhere})
			r.recv()
		}
		want := transport.Stats{
			Sent:     transport.Traffic{Bytes: r.peer.In.Offset, FPDUs: 7, Sends: 1, Writes: 2, Reads: 3},
			Received: transport.Traffic{Bytes: r.peer.Out.Offset, FPDUs: 5, Sends: 2, Writes: 1, Atomics: 1},
		}
		eventually(t, "the bytes to be counted", func() bool { return r.qp.Stats().Sent.Bytes >= want.Sent.Bytes })
		got := r.qp.Stats()
		want.Sent.Syscalls, want.Received.Syscalls = max(1, got.Sent.Syscalls), max(1, got.Received.Syscalls)
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
