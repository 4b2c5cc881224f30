package conformance

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// These tests are of what the engine has for programs that were written for RoCE.

func confirmedWrite(id uint64) transport.SendWR {
	return transport.SendWR{ID: id, Op: transport.Write, Flags: transport.Confirm, Buf: []byte("data"), Remote: anywhere}
}

var (
	heardWrite = sp.Write(anywhere.STag, anywhere.Offset, []byte("data"))
	wrote      = func(id uint64) transport.Completion { return transport.Completion{ID: id, Op: transport.Write, Len: 4} }
)

func TestConfirmedWritesShareOneRead(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.ORD = 1
		r := posting(t, nil, transport.QPConfig{}).script(p, h)
		r.post(confirmedWrite(1), confirmedWrite(2))
		r.hear(heardWrite, heardWrite)
		first := r.hearRead(1)

		// At the ORD a Write still leaves, but a message waits until it can be asked about.
		r.post(confirmedWrite(3), transport.SendWR{ID: 4, Op: transport.Send})
		r.hear(heardWrite)
		r.hearNothing()
		r.expectNone()
		r.send(first.Response(nil))
		r.expect(wrote(1), wrote(2))
		second := r.hearRead(2)
		r.hear(sp.Send(1, nil))
		r.expectNone()
		r.send(second.Response(nil))
		r.expect(wrote(3), transport.Completion{ID: 4, Op: transport.Send})
		if first.Size != 0 || second.Size != 0 {
			t.Errorf("the Reads were of %d and %d bytes", first.Size, second.Size)
		}
	})
}

func TestConfirmedWriteEnds(t *testing.T) {
	t.Run("refused", func(t *testing.T) {
		a, _ := pair(t, socketPath, posting)
		a.post(confirmedWrite(1))
		c := a.next()
		wantErr(t, "the Write", c.Err, transport.ErrFlushedFirst)
		wantCause(t, c.Err, sp.Cause{1, 1, 0}, true)
	})
	t.Run("the peer closes", func(t *testing.T) {
		r := newRig(t, socketPath)
		r.post(confirmedWrite(1))
		r.hear(heardWrite)
		r.hearRead(1)
		must(t, r.peer.Conn.Close())
		r.expect(transport.Completion{ID: 1, Op: transport.Write, Err: transport.ErrFlushedFirst})
		wantErr(t, "Close", r.qp.Close(), cmerr.Reset)
	})
	t.Run("no ORD", func(t *testing.T) {
		r := posting(t, nil, transport.QPConfig{}).script(socketPath, transport.Handover{IRD: 1})
		r.post(confirmedWrite(1))
		r.hear(heardWrite)
		r.expect(wrote(1))
		r.settle()
	})
}

func TestHeldMessageIsNotConfirmed(t *testing.T) {
	for _, received := range []bool{true, false} {
		config := transport.QPConfig{WaitForRecv: true}
		a, b := posting(t, nil, config), posting(t, nil, config)
		send := transport.SendWR{ID: 1, Op: transport.Send, Flags: transport.Confirm}
		a.post(send) // with a Read of its own outstanding, each side holds the other's message
		b.post(send)
		join(socketPath, a, b)
		eventually(t, "both Reads", func() bool { return a.qp.Stats().Received.Reads+b.qp.Stats().Received.Reads == 2 })
		time.Sleep(lull)
		a.expectNone()
		a.postRecv(2, 0)
		a.expect(transport.Completion{ID: 2, Op: transport.Recv})
		b.expect(transport.Completion{ID: 1, Op: transport.Send})
		if received {
			b.postRecv(2, 0)
			a.expect(transport.Completion{ID: 1, Op: transport.Send})
		} else {
			must(t, b.qp.Close())
			a.expect(transport.Completion{ID: 1, Op: transport.Send, Err: transport.ErrFlushed})
		}
	}
}

func TestTerminateConfirmsWhatCameBefore(t *testing.T) {
	a, b := pair(t, socketPath, posting)
	target := register(t, b.pd, guarded(t, 1<<20), allAccess).Remote()
	good := confirmedWrite(1)
	good.Remote = target
	b.postRecv(1, 0)
	a.post(good,
		transport.SendWR{ID: 2, Op: transport.Read, Buf: junk(1 << 20), Remote: target},
		transport.SendWR{ID: 3, Op: transport.Send, Flags: transport.Confirm},
		good, confirmedWrite(4), good)
	a.expect(wrote(1), transport.Completion{ID: 2, Op: transport.Read, Len: 1 << 20}, transport.Completion{ID: 3, Op: transport.Send}, wrote(1),
		transport.Completion{ID: 4, Op: transport.Write, Err: transport.ErrFlushedFirst},
		transport.Completion{ID: 1, Op: transport.Write, Err: transport.ErrFlushed})

	t.Run("but not behind a Write that may be the refused one", func(t *testing.T) {
		a, b := pair(t, socketPath, posting)
		good.Remote = register(t, b.pd, guarded(t, 8), allAccess).Remote()
		a.post(transport.SendWR{Op: transport.Write, Flags: transport.Unsignaled, Buf: junk(4), Remote: anywhere}, good, confirmedWrite(2))
		a.expect(transport.Completion{ID: 1, Op: transport.Write, Err: transport.ErrFlushedFirst})
	})
}

func TestSendWithImmediate(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		a, b := posting(t, nil, transport.QPConfig{}), posting(t, nil, transport.QPConfig{SendImmediate: true})
		join(p, a, b)
		for _, n := range []int{5, 0, 300_000} {
			data, buf := pattern(1, n), b.postRecv(1, n)
			b.postRecv(2, 0)
			a.post(transport.SendWR{Op: transport.Send, Flags: transport.WithImmediate, Buf: data, Immediate: 0xffeeddcc}, transport.SendWR{Op: transport.Send})
			b.expect(
				transport.Completion{ID: 1, Op: transport.RecvWithImmediate, Len: n, Immediate: 0xffeeddcc},
				transport.Completion{ID: 2, Op: transport.Recv})
			wantBytes(t, "the message", buf, data)
		}
		if n := b.qp.Stats().Received.Reads; n != 1 {
			t.Errorf("the peer was asked %d times", n)
		}
		wantPostError(t, a.qp.PostSend(transport.SendWR{Op: transport.Write, Flags: transport.WithImmediate}), 0, cmerr.Invalid)
	})
}

func TestSendWithImmediateIsNeverSentUnasked(t *testing.T) {
	wr := transport.SendWR{ID: 1, Op: transport.Send, Flags: transport.WithImmediate, Buf: []byte("never")}
	failed := transport.Completion{ID: 1, Op: transport.Send, Err: cmerr.Invalid}
	t.Run("a plain peer", func(t *testing.T) {
		r := newRig(t, socketPath)
		r.post(wr)
		query := r.hearRead(1)
		r.hearNothing()
		r.send(query.Response(nil))
		r.expect(failed)
		r.terminated(localFault)
	})
	t.Run("a QP that has not asked for it", func(t *testing.T) {
		a, b := pair(t, socketPath, posting)
		b.postRecv(2, 8)
		a.post(wr)
		a.expect(failed)
		b.expect(transport.Completion{ID: 2, Op: transport.Recv, Err: transport.ErrFlushed})
	})
}

func TestDeferEnd(t *testing.T) {
	flushedRecv := func(id uint64) transport.Completion {
		return transport.Completion{ID: id, Op: transport.Recv, Err: transport.ErrFlushed}
	}
	for name, release := range map[string]func(*end){
		"a send": func(e *end) {
			e.post(transport.SendWR{ID: 9, Op: transport.Send})
			e.expect(transport.Completion{ID: 9, Op: transport.Send, Err: transport.ErrFlushedFirst})
		},
		"Close": func(e *end) { must(e.t, e.qp.Close()) },
		"Abort": func(e *end) { e.qp.Abort(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := pair(t, socketPath, posting)
			a.qp.DeferEnd(func(cause error) bool { return errors.Is(cause, io.EOF) }, 0)
			a.postRecv(1, 8)
			must(t, b.qp.Close())
			eventually(t, "the end", func() bool { return a.qp.Err() != nil })
			a.postRecv(2, 8)
			if a.expectNone(); a.qp.State() != transport.Connected {
				t.Errorf("the state is %v", a.qp.State())
			}
			release(a)
			a.expect(flushedRecv(1), flushedRecv(2))
			wantErr(t, "the end", a.ended(), io.EOF)
		})
	}
	t.Run("another cause", func(t *testing.T) {
		a, b := pair(t, socketPath, posting)
		a.qp.DeferEnd(func(cause error) bool { return errors.Is(cause, io.EOF) }, 0)
		a.postRecv(1, 8)
		b.qp.Abort(nil)
		a.expect(flushedRecv(1))
	})
}

func TestDeferEndRetriesARequest(t *testing.T) {
	for _, retry := range []time.Duration{time.Millisecond, time.Hour} {
		a, b := pair(t, socketPath, posting)
		a.qp.DeferEnd(func(error) bool { return true }, retry)
		a.postRecv(1, 8)
		must(t, b.qp.Close())
		eventually(t, "the end", func() bool { return a.qp.Err() != nil })
		must(t, a.qp.PostSend(transport.SendWR{ID: 8, Op: transport.Send}, transport.SendWR{ID: 9, Op: transport.Send}))
		if retry == time.Hour {
			a.expectNone()
			a.qp.StartClose()
		}
		a.expect(
			transport.Completion{ID: 8, Op: transport.Send, Err: transport.ErrFlushedFirst},
			transport.Completion{ID: 9, Op: transport.Send, Err: transport.ErrFlushed},
			transport.Completion{ID: 1, Op: transport.Recv, Err: transport.ErrFlushed},
		)
	}
}

func TestSetRecvWait(t *testing.T) {
	for _, wait := range []time.Duration{-1, time.Millisecond} {
		r := posting(t, nil, transport.QPConfig{WaitForRecv: true, RecvWait: time.Hour}).script(socketPath, established())
		r.send(sp.Send(r.sendMSN(), nil))
		eventually(t, "the stall", func() bool { return r.qp.Stats().RecvStalls > 0 })
		r.qp.SetRecvWait(wait)
		r.terminated(sp.Cause{1, 2, 2})
	}
}
