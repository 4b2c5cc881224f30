package conformance

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// wantLoss checks that err, from a Close, cannot be taken for an orderly end.
func wantLoss(t testing.TB, err error, code cmerr.Code) {
	t.Helper()
	if !errors.Is(err, code) || errors.Is(err, io.EOF) {
		t.Fatalf("Close gave %v, want a loss with code %s", err, code)
	}
}

// deafPeer returns a rig whose peer's TCP takes only a few KiB, and ours a megabyte.
func deafPeer(t testing.TB, p path, config transport.QPConfig) *rig {
	near, far := sockets(t)
	must(t, errors.Join(near.SetWriteBuffer(1<<20), far.SetReadBuffer(4096)))
	return posting(t, nil, config).scriptOn(p(near), far, established())
}

// The sender has long gone when the receiver gets to its messages, so the answers
// draw a reset. The receiver is also slower than RecvWait allows a live peer.
func TestSlowReceiverGetsAllBeforeTheEnd(t *testing.T) {
	const messages = 6
	onEachPath(t, func(t *testing.T, p path) {
		for name, pause := range map[string]time.Duration{"InTime": 0, "Late": 20 * lull} {
			for _, shared := range []bool{false, true} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					pd, config := transport.NewPD(), transport.QPConfig{ReportEnd: true, RecvWait: patience}
					if pause > 0 {
						config.RecvWait = pause / 2
					}
					if shared {
						config.SRQ, _ = pd.NewSRQ(1)
					}
					near, far := sockets(t)
					peer := sp.New(far)
					peer.Out.CRC = true
					for i := range byte(messages) {
						must(t, peer.Send(sp.Send(uint32(i+1), []byte{i})))
					}
					must(t, far.Close())
					e := posting(t, pd, config)
					must(t, e.qp.Start(p(near), established()))

					post := e.qp.PostRecv
					if shared {
						post = config.SRQ.PostRecv
					}
					for i := range byte(messages) {
						_ = e.qp.Send(bounded(t), []byte("ok")) // it fails sooner or later, and must not block
						if i < 2 {
							time.Sleep(lull + pause)
						}
						buf := guarded(t, 1)
						must(t, post(transport.RecvWR{ID: uint64(i), Buf: buf}))
						e.expect(transport.Completion{ID: uint64(i), Op: transport.Recv, Len: 1})
						wantBytes(t, "message", buf, []byte{i})
					}
					e.expect(transport.Completion{Op: transport.End, Err: io.EOF})
				})
			}
		}
	})
}

func TestCloseReportsEveryLoss(t *testing.T) {
	t.Parallel()
	brief, data := transport.QPConfig{CloseTimeout: 5 * lull}, make([]byte, 200<<10)
	send := func(r *rig, b []byte) { must(r.t, r.qp.Send(bounded(r.t), b)) }
	for name, tt := range map[string]struct {
		path   path
		config transport.QPConfig
		before func(*rig)
		during func(*rig)
		want   cmerr.Code
	}{
		"PeerHalfClosesDuring": {
			path:   socketPath,
			before: func(r *rig) { send(r, data) },
			during: func(r *rig) { must(r.t, r.peer.Conn.(*net.TCPConn).CloseWrite()) },
			want:   cmerr.Reset,
		},
		"PeerHalfClosesBefore": {path: socketPath, want: cmerr.Reset, before: func(r *rig) {
			send(r, data)
			must(r.t, r.peer.Conn.(*net.TCPConn).CloseWrite())
			wantErr(r.t, "the QP", r.ended(), io.EOF)
		}},
		"PeerTerminatesBefore": {path: socketPath, want: cmerr.Terminated, before: func(r *rig) {
			send(r, nil)
			r.send(sp.Terminate{Cause: sp.Cause{1, 2, 2}}.Segment())
			_ = r.ended()
		}},
		"PeerResetsBefore": {path: socketPath, want: cmerr.Reset, before: func(r *rig) {
			send(r, nil)
			must(r.t, r.peer.Reset())
			_ = r.ended()
		}},
		"PostAfterThePeerClosed": {path: socketPath, want: cmerr.Reset, before: func(r *rig) {
			must(r.t, r.peer.Conn.Close())
			_ = r.ended()
			r.post(transport.SendWR{Flags: transport.Unsignaled})
		}},
		"Abort":                {path: socketPath, want: cmerr.Closed, before: func(r *rig) { send(r, data); r.qp.Abort(nil) }},
		"StreamTimesOutUnread": {path: streamPath, config: brief, want: cmerr.Timeout, before: func(r *rig) { send(r, data) }},
		// The Send has completed, and the reset destroys it behind a response.
		"ResetBehindAResponse": {path: socketPath, config: brief, want: cmerr.Timeout, before: func(r *rig) {
			send(r, data)
			region := register(r.t, r.pd, make([]byte, overSocketBuffers), transport.RemoteRead).Remote()
			r.send(sp.ReadRequest{Size: overSocketBuffers, SourceSTag: region.STag}.Segment(1))
			eventually(r.t, "the Read to arrive", func() bool { return r.qp.Stats().Received.Reads == 1 })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := deafPeer(t, tt.path, tt.config)
			tt.before(r)
			closed := background(r.qp.Close)
			if tt.during != nil {
				eventually(t, "Close to begin", func() bool { return r.qp.State() != transport.Connected })
				tt.during(r)
			}
			wantLoss(t, await(t, "Close", closed), tt.want)
			must(t, r.qp.Close())
		})
	}
}

func TestCloseAfterThePeerHasEverything(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		a, b := pair(t, p, blocking)
		must(t, a.qp.Send(bounded(t), junk(100_000)))
		_, err := b.qp.RecvMessage(bounded(t))
		must(t, errors.Join(err, b.qp.Close()))
		wantErr(t, "the sender", a.ended(), io.EOF)
		must(t, a.qp.Close())
	})
}

func TestShutdownWaitsForASlowPeer(t *testing.T) {
	t.Parallel()
	r, data := deafPeer(t, socketPath, transport.QPConfig{CloseTimeout: lull}), pattern(1, 100<<10)
	must(t, r.qp.Send(bounded(t), data))
	done := background(func() error { return r.qp.Shutdown(bounded(t)) })
	time.Sleep(5 * lull)
	must(t, r.peer.Conn.(*net.TCPConn).SetReadBuffer(1<<20))
	r.hear(sp.Send(1, data))
	must(t, errors.Join(r.peer.ExpectClose(), r.peer.Conn.Close(), await(t, "Shutdown", done)))
}

// The peer answers each response with a new Read, and always has one outstanding.
func TestCloseOutlastsThePeersReads(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		const size, depth = 8 << 20, 8
		r := posting(t, nil, transport.QPConfig{CloseTimeout: patience}).script(p, established())
		read := sp.ReadRequest{Size: size, SourceSTag: register(t, r.pd, make([]byte, size), transport.RemoteRead).Remote().STag}
		for range depth {
			r.send(read.Segment(r.requestMSN()))
		}
		eventually(t, "the Reads to arrive", func() bool { return r.qp.Stats().Received.Reads == depth })
		closed := background(r.qp.Close)
		eventually(t, "Close to begin", func() bool { return r.qp.State() == transport.Closing })
		for range depth {
			r.recv()
			r.send(read.Segment(r.requestMSN()))
		}
		must(t, errors.Join(r.peer.ExpectClose(), r.peer.Conn.Close(), await(t, "Close", closed)))
	})
}

func TestCloseSendKeepsReceiving(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{}).script(p, established())
		must(t, r.qp.Send(bounded(t), []byte("last")))
		r.qp.CloseSend()
		r.hear(sp.Send(1, []byte("last")))
		must(t, r.peer.ExpectClose())
		wantErr(t, "a Send after CloseSend", r.qp.Send(bounded(t), nil), cmerr.Closed)
		r.send(sp.Send(1, []byte("answer")))
		got, err := r.qp.RecvMessage(bounded(t))
		must(t, err)
		wantBytes(t, "message", got, []byte("answer"))
		if state := r.qp.State(); state != transport.Closing {
			t.Errorf("the QP is %v", state)
		}
		must(t, r.peer.Conn.Close())
		_, err = r.qp.RecvMessage(bounded(t))
		wantErr(t, "the next receive", err, io.EOF)
		must(t, errors.Join(r.qp.WaitClosed(bounded(t)), r.qp.Close()))
	})
}

func TestDrainAfterCloseSend(t *testing.T) {
	t.Parallel()
	r := newRig(t, socketPath)
	r.post(transport.SendWR{Op: transport.Read, Flags: transport.Unsignaled, Remote: anywhere})
	r.qp.CloseSend()
	drained := background(func() error { return r.qp.Drain(bounded(t)) })
	r.send(r.hearRead(1).Response(nil))
	must(t, errors.Join(await(t, "Drain", drained), r.peer.ExpectClose()))
}

// The QP cannot end, since a message waits. No post may be left without its completion.
func TestSendsFailWhileAMessageWaits(t *testing.T) {
	t.Parallel()
	r := posting(t, nil, transport.QPConfig{RecvWait: 2 * patience}).script(socketPath, established())
	r.send(sp.Send(1, nil))
	eventually(t, "the message to wait", func() bool { return r.qp.Stats().RecvStalls == 1 })
	must(t, r.peer.Reset())
	time.Sleep(lull)
	for id := range uint64(3) {
		r.post(transport.SendWR{ID: id})
	}
	for id := range uint64(3) {
		r.expect(transport.Completion{ID: id, Err: cmerr.Reset})
	}
	r.postRecv(3, 0)
	r.expect(transport.Completion{ID: 3, Op: transport.Recv})
}

func TestMessageDroppedAfterTheEndIsNoEOF(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{}).script(p, established())
		r.send(sp.Send(1, junk(9)), sp.Send(2, junk(1)))
		must(t, r.peer.Conn.Close())
		wantErr(t, "the QP", r.ended(), io.EOF)
		for range 2 {
			_, err := r.qp.Recv(bounded(t), guarded(t, 8))
			wantErr(t, "Recv", err, cmerr.Limit)
		}
	})
}

// With one place in the send queue, each post needs the completion of the last.
func TestSendCompletesBeforeItsAnswer(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		a, b := posting(t, nil, transport.QPConfig{SendDepth: 1}), blocking(t, nil, transport.QPConfig{})
		join(p, a, b)
		ctx := bounded(t)
		go func() {
			for _, err := b.qp.Recv(ctx, nil); err == nil; _, err = b.qp.Recv(ctx, nil) {
				_ = b.qp.Send(ctx, nil) // the other side notices
			}
		}()
		for id := range uint64(5000) {
			must(t, a.qp.PostRecv(transport.RecvWR{ID: id}))
			a.post(transport.SendWR{ID: id})
			a.expect(transport.Completion{ID: id, Op: transport.Send}, transport.Completion{ID: id, Op: transport.Recv})
		}
	})
}

func TestCancelledSendDoesNotReleaseAnEarlierRead(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, sink := newRig(t, p), guarded(t, 4)
		r.post(transport.SendWR{Op: transport.Read, Flags: transport.Unsignaled, Buf: sink, Remote: anywhere})
		read := r.hearRead(1)
		ctx, cancel := context.WithCancel(bounded(t))
		sent := background(func() error { return r.qp.Send(ctx, nil) })
		r.hear(sp.Send(1, nil))
		cancel()
		wantErr(t, "Send", await(t, "Send", sent), context.Canceled)

		r.send(read.Response([]byte("late")))
		must(t, r.qp.Drain(bounded(t)))
		wantBytes(t, "sink", sink, []byte("late"))
	})
}

func TestCountersLeaveOutTheReadNop(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.ReadNopDue, h.Sent = true, transport.Position{Offset: 52, Reads: 1}
		r := blocking(t, nil, transport.QPConfig{}).script(p, h)
		r.send(sp.Tagged(sp.OpReadResponse, 1, 0, nil), sp.Send(1, nil))
		_, err := r.qp.Recv(bounded(t), nil)
		must(t, err)
		if got, want := r.qp.Stats().Received, (transport.Traffic{Bytes: 24, FPDUs: 1, Syscalls: 1, Sends: 1}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
