package conformance

import (
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// These tests are of what the engine has so that it can stand in for an adapter.

var (
	errBadKey  = errors.New("a bad local key")
	localFault = sp.Cause{0, 2, 7}
)

func TestRequestFailsInItsTurn(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, buf := newRig(t, p), guarded(t, 4)
		r.post(
			transport.SendWR{ID: 1, Op: transport.Read, Buf: buf, Remote: anywhere},
			transport.SendWR{ID: 2, Op: transport.Send, Buf: []byte("sent")},
			transport.SendWR{ID: 3, Op: transport.Write, Flags: transport.Unsignaled, Fail: errBadKey},
			transport.SendWR{ID: 4, Op: transport.Send, Buf: []byte("never")})
		read := r.hearRead(1)
		r.hear(sp.Send(1, []byte("sent")))
		r.hearNothing()
		r.send(read.Response([]byte("data")))
		r.expect(
			transport.Completion{ID: 1, Op: transport.Read, Len: 4},
			transport.Completion{ID: 2, Op: transport.Send, Len: 4},
			transport.Completion{ID: 3, Op: transport.Write, Err: errBadKey},
			transport.Completion{ID: 4, Op: transport.Send, Err: transport.ErrFlushed})
		r.terminated(localFault)
	})
}

func TestReceiveFailsWhenItsMessageComes(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, bad := newRig(t, p), guarded(t, 8)
		r.postRecv(1, 8)
		must(t, r.qp.PostRecv(transport.RecvWR{ID: 2, Buf: bad, Fail: errBadKey}))
		r.postRecv(3, 8)
		r.send(sp.Send(r.sendMSN(), []byte("one")))
		r.settle()
		r.send(sp.Send(r.sendMSN(), []byte("two")), sp.Send(r.sendMSN(), []byte("three")))
		r.expect(
			transport.Completion{ID: 1, Op: transport.Recv, Len: 3},
			transport.Completion{ID: 2, Op: transport.Recv, Err: errBadKey},
			transport.Completion{ID: 3, Op: transport.Recv, Err: transport.ErrFlushed})
		r.terminated(localFault)
		if !pristine(bad) {
			t.Errorf("the failed receive has %x", bad)
		}
	})
}

func TestFailedBuffersAreNotTouched(t *testing.T) {
	every := func([]byte) bool { return true }
	data := pattern(1, 3000)
	for name, tt := range map[string]struct {
		op    transport.Op
		begin func(r *rig, buf []byte) []sp.Segment
	}{
		"a receive": {transport.Recv, func(r *rig, buf []byte) []sp.Segment {
			must(r.t, r.qp.PostRecv(transport.RecvWR{Bufs: [][]byte{buf[:1000], buf[1000:]}}))
			return sp.Send(r.sendMSN(), data).Split(1000)
		}},
		"a Read": {transport.Read, func(r *rig, buf []byte) []sp.Segment {
			r.post(transport.SendWR{Op: transport.Read, Buf: buf, Remote: anywhere})
			return r.hearRead(1).Response(data).Split(1000)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r, buf := newRig(t, socketPath), guarded(t, len(data))
			segments := tt.begin(r, buf)
			r.qp.FailBuffers(func([]byte) bool { return false }, io.ErrUnexpectedEOF)
			r.send(segments[0])
			eventually(t, "the first segment", func() bool { return r.qp.Stats().Received.FPDUs == 1 })
			r.qp.FailBuffers(every, errBadKey)
			r.send(segments[1:]...)
			r.expect(transport.Completion{Op: tt.op, Err: errBadKey})
			r.terminated(localFault)
			if wantBytes(t, "the first part", buf[:1000], data[:1000]); !pristine(buf[1000:]) {
				t.Error("the rest of the buffer was written")
			}
		})
	}
	t.Run("a shared receive", func(t *testing.T) {
		pd, buf := transport.NewPD(), guarded(t, 8)
		srq, err := pd.NewSRQ(4)
		must(t, err)
		r := posting(t, pd, transport.QPConfig{SRQ: srq}).script(socketPath, established())
		must(t, srq.PostRecv(transport.RecvWR{Buf: buf}))
		srq.FailBuffers(every, errBadKey)
		r.send(sp.Send(r.sendMSN(), []byte("late")))
		if r.expect(transport.Completion{Op: transport.Recv, Err: errBadKey}); !pristine(buf) {
			t.Errorf("the failed receive has %x", buf)
		}
	})
}

func TestRefusedReadIsFlushedFirst(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		a, b := pair(t, p, posting)
		data, buf := pattern(1, 3<<20), guarded(t, 3<<20)
		good := register(t, b.pd, data, transport.RemoteRead).Remote()
		a.post(
			transport.SendWR{ID: 1, Op: transport.Read, Buf: buf, Remote: good},
			transport.SendWR{ID: 2, Op: transport.Read, Buf: junk(1), Remote: anywhere},
			transport.SendWR{ID: 3, Op: transport.Read, Buf: junk(1), Remote: good})
		a.expect(
			transport.Completion{ID: 1, Op: transport.Read, Len: len(data)},
			transport.Completion{ID: 2, Op: transport.Read, Err: transport.ErrFlushedFirst})
		wantBytes(t, "the good Read", buf, data)
		if c := a.next(); !errors.Is(c.Err, transport.ErrFlushed) || errors.Is(c.Err, transport.ErrFlushedFirst) {
			t.Errorf("the Read behind the bad one gave %+v", c)
		}
	})
}

func TestAtomicFillsItsBuffer(t *testing.T) {
	a, b := pair(t, socketPath, posting)
	word, result := guarded(t, 8), guarded(t, 8)
	binary.NativeEndian.PutUint64(word, 0x0102030405060708)
	wr := transport.SendWR{Op: transport.FetchAdd, Bufs: [][]byte{result[:3], result[3:]}, Remote: register(t, b.pd, word, allAccess).Remote()}
	a.post(wr)
	a.expect(transport.Completion{Op: transport.FetchAdd, Len: 8, Original: 0x0102030405060708})
	wantBytes(t, "the result", result, binary.NativeEndian.AppendUint64(nil, 0x0102030405060708))
	wr.Bufs = [][]byte{result[:7]}
	wantPostError(t, a.qp.PostSend(wr), 0, cmerr.Invalid)
}

func TestImmediateReportsItsWrite(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		a, b := posting(t, nil, transport.QPConfig{}), posting(t, nil, transport.QPConfig{ReportWriteLen: true})
		join(p, a, b)
		target := register(t, b.pd, guarded(t, 1<<20), allAccess).Remote()
		for _, n := range []int{1, 0, 1 << 20, 5000} {
			b.postRecv(1, 0)
			b.postRecv(2, 0)
			a.post(
				transport.SendWR{Op: transport.Write, Buf: junk(7), Remote: target},
				transport.SendWR{Op: transport.WriteImmediate, Buf: junk(n), Remote: target, Immediate: 9},
				transport.SendWR{Op: transport.Immediate})
			b.expect(transport.Completion{ID: 1, Op: transport.RecvImmediate, Len: n, Immediate: 9}, transport.Completion{ID: 2, Op: transport.RecvImmediate})
		}
	})
}

func TestWaitForRecv(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := posting(t, nil, transport.QPConfig{WaitForRecv: true, RecvWait: time.Millisecond}).script(p, established())
		r.send(sp.Send(r.sendMSN(), []byte("first")), sp.Send(r.sendMSN(), []byte("second")))
		eventually(t, "the stall", func() bool { return r.qp.Stats().RecvStalls > 0 })
		r.hearNothing() // for many times RecvWait

		r.post(transport.SendWR{ID: 1, Op: transport.Read, Buf: junk(4), Remote: anywhere})
		r.send(r.hearRead(1).Response([]byte("data")), sp.Send(r.sendMSN(), []byte("third")))
		r.expect(transport.Completion{ID: 1, Op: transport.Read, Len: 4})
		must(t, r.peer.Conn.Close())
		wantErr(t, "the end", r.ended(), io.EOF)
		for _, want := range []string{"first", "second", "third"} {
			buf := r.postRecv(2, len(want))
			r.expect(transport.Completion{ID: 2, Op: transport.Recv, Len: len(want)})
			wantBytes(t, "a message that waited", buf, []byte(want))
		}
	})
}

func TestQPLimitsItsPeersRights(t *testing.T) {
	a, b := pair(t, socketPath, blocking)
	mr := register(t, b.pd, guarded(t, 8), allAccess)
	b.qp.SetAccess(transport.RemoteRead)
	must(t, a.qp.Read(bounded(t), junk(8), mr.Remote()))
	must(t, a.qp.Write(bounded(t), []byte("refused"), mr.Remote()))
	if wantCause(t, a.ended(), sp.Cause{1, 1, 0}, true); !pristine(contents(t, mr)) {
		t.Error("the Write was placed")
	}
}

func TestOnNextFiresOnceForANewEntry(t *testing.T) {
	r := newRig(t, socketPath)
	var fired atomic.Int32
	count := func() { fired.Add(1) }
	deliver := func(solicited bool, want int32) {
		t.Helper()
		r.postRecv(1, 0)
		message := sp.Send(r.sendMSN(), nil)
		if solicited {
			message.Opcode = sp.OpSendSolicited
		}
		r.send(message)
		if r.settle(); fired.Load() != want {
			t.Fatalf("%d calls, want %d", fired.Load(), want)
		}
	}
	deliver(true, 0)
	r.cq.OnNext(true, count)
	deliver(false, 0)
	deliver(true, 1)
	deliver(true, 1)
	r.cq.OnNext(false, count)
	r.cq.OnNext(true, count)
	deliver(false, 2)
	r.cq.OnNext(false, count)
	r.cq.OnNext(false, nil)
	deliver(false, 2)
	if n := r.cq.Take(make([]transport.Completion, 8)); n != 6 {
		t.Errorf("took %d entries, want 6", n)
	}
}

func TestSRQReportsThatItIsLow(t *testing.T) {
	pd := transport.NewPD()
	srq, err := pd.NewSRQ(4)
	must(t, err)
	r := posting(t, pd, transport.QPConfig{SRQ: srq}).script(socketPath, established())
	must(t, srq.PostRecv(make([]transport.RecvWR, 4)...))
	var fired atomic.Int32
	srq.OnLow(3, func() { fired.Add(1) })
	for i, want := range []int32{0, 1, 1} {
		r.send(sp.Send(r.sendMSN(), nil))
		if r.expect(transport.Completion{Op: transport.Recv}); fired.Load() != want {
			t.Fatalf("%d calls after %d messages, want %d", fired.Load(), i+1, want)
		}
	}
}

func TestStopReporting(t *testing.T) {
	r := posting(t, nil, transport.QPConfig{ReportEnd: true}).script(socketPath, established())
	r.postRecv(1, 8)
	r.qp.StopReporting()
	r.post(transport.SendWR{Op: transport.Send, Buf: []byte("still sent")})
	r.hear(sp.Send(1, []byte("still sent")))
	r.qp.Abort(nil)
	r.expectNone()
}
