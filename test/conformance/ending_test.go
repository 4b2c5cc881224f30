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

func TestFlushInOrder(t *testing.T) {
	gaveUp := errors.New("gave up")
	onEachPath(t, func(t *testing.T, p path) {
		for name, tt := range map[string]struct {
			end  func(*rig) error
			want error
		}{
			"PeerResets":     {func(r *rig) error { return r.peer.Reset() }, cmerr.Reset},
			"PeerCloses":     {func(r *rig) error { return r.peer.Conn.Close() }, io.EOF},
			"PeerTerminates": {func(r *rig) error { return errors.Join(r.peer.Send(sp.Terminate{}.Segment()), r.peer.Conn.Close()) }, cmerr.Terminated},
			"Abort":          {func(r *rig) error { r.qp.Abort(gaveUp); return nil }, gaveUp},
			"Close": {func(r *rig) error {
				closed := background(r.qp.Close)
				return errors.Join(r.peer.ExpectClose(), r.peer.Conn.Close(), <-closed)
			}, cmerr.Closed},
		} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, p)
				var want []transport.Completion
				for id := range uint64(8) {
					r.postRecv(id, 8)
					want = append(want, transport.Completion{ID: id, Op: transport.Recv, Err: transport.ErrFlushed})
				}
				must(t, tt.end(r))
				wantErr(t, "the QP", r.ended(), tt.want)
				r.post(transport.SendWR{ID: 8, Op: transport.Send, Buf: junk(8)})
				r.postRecv(9, 8)
				r.expect(append(want,
					transport.Completion{ID: 8, Op: transport.Send, Err: transport.ErrFlushed},
					transport.Completion{ID: 9, Op: transport.Recv, Err: transport.ErrFlushed})...)
				time.Sleep(lull)
				r.expectNone()
			})
		}
	})
}

// Posts race with the end of the connection, and each still completes once.
func TestFlushRacesWithPosts(t *testing.T) {
	const posts = 100
	onEachPath(t, func(t *testing.T, p path) {
		for round := range 100 {
			r := newRig(t, p)
			var reset <-chan error
			for id := range uint64(posts) {
				if id == uint64(round) {
					reset = background(r.peer.Reset)
				}
				op := []transport.Op{transport.Send, transport.Write, transport.Read}[(int(id)/7+round)%3]
				r.post(transport.SendWR{ID: id, Op: op, Buf: make([]byte, 2000), Remote: anywhere})
				must(t, r.qp.PostRecv(transport.RecvWR{ID: id}))
			}
			must(t, <-reset)
			next, failed := map[bool]uint64{}, map[bool]bool{} // by queue
			for range 2 * posts {
				c := r.next()
				queue := c.Op == transport.Recv
				if c.ID != next[queue] || c.Err == nil && (failed[queue] || queue || c.Op == transport.Read) {
					t.Fatalf("got %+v, want ID %d and no success after a failure or without an answer", c, next[queue])
				}
				next[queue]++
				failed[queue] = c.Err != nil
			}
			wantErr(t, "the QP", r.ended(), cmerr.Reset)
			r.expectNone()
		}
	})
}

func TestEndIsReportedAfterFlushes(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := posting(t, nil, transport.QPConfig{ReportEnd: true}).script(p, established())
		calls := make(chan struct{}, 4)
		r.qp.AfterEnd(func() { calls <- struct{}{} })
		r.postRecv(1, 8)
		if err := r.qp.Err(); err != nil || r.qp.State() != transport.Connected {
			t.Fatalf("a live QP is %v with error %v", r.qp.State(), err)
		}
		must(t, r.peer.Reset())
		r.expect(
			transport.Completion{ID: 1, Op: transport.Recv, Err: transport.ErrFlushed},
			transport.Completion{Op: transport.End, Err: cmerr.Reset})
		await(t, "AfterEnd", calls)

		r.qp.Abort(errors.New("again"))
		_ = r.qp.Close() // may repeat the reset
		wantErr(t, "the QP", r.ended(), cmerr.Reset)
		r.qp.AfterEnd(func() { calls <- struct{}{} })
		await(t, "AfterEnd on an ended QP", calls)
		r.expectNone()
		if len(calls) > 0 || r.qp.State() != transport.Ended {
			t.Errorf("%d extra calls, state %v", len(calls), r.qp.State())
		}
	})
}

// The receiver keeps sending, so the closing side always has unread input,
// which would turn a plain close into a reset.
func TestSendThenClose(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		data := pattern(1, 512<<10)
		for i := range 1000 {
			ctx := bounded(t) // for each round, since a busy machine takes a minute over them all
			message := data[:1<<(i%20)]
			a, b := blocking(t, nil, transport.QPConfig{}), blocking(t, nil, transport.QPConfig{})
			if i%2 == 1 {
				a = posting(t, nil, transport.QPConfig{})
			}
			join(p, a, b)
			chatter := background(func() error {
				for range 20 {
					_ = b.qp.Write(ctx, nil, anywhere) // fails once the peer has closed
				}
				return nil
			})
			if i%2 == 1 {
				a.post(transport.SendWR{Op: transport.Send, Buf: message})
			} else {
				must(t, a.qp.Send(ctx, message))
			}
			closed := background(a.qp.Close)

			got, err := b.qp.RecvMessage(ctx)
			must(t, err)
			wantBytes(t, "message", got, message)
			_, err = b.qp.RecvMessage(ctx)
			wantErr(t, "the next receive", err, io.EOF)
			must(t, errors.Join(<-chatter, b.qp.Close(), <-closed))
		}
	})
}

func TestMessagesOutliveTheConnection(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{}).script(p, established())
		r.send(sp.Send(1, []byte("one")), sp.Send(2, []byte("two")))
		must(t, r.peer.Conn.Close())
		wantErr(t, "the QP", r.ended(), io.EOF)
		for _, want := range []string{"one", "two"} {
			got, err := r.qp.RecvMessage(bounded(t))
			must(t, err)
			wantBytes(t, "message", got, []byte(want))
		}
		_, err := r.qp.RecvMessage(bounded(t))
		wantErr(t, "the next receive", err, io.EOF)
	})
}

func TestCloseFinishesQueuedWork(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := posting(t, nil, transport.QPConfig{CloseTimeout: patience}).script(p, established())
		data, sink := pattern(2, 8<<20), guarded(t, 4)
		r.post(
			transport.SendWR{ID: 1, Op: transport.Read, Buf: sink, Remote: anywhere},
			transport.SendWR{ID: 2, Op: transport.Send, Flags: transport.Fence, Buf: data})
		closed := background(r.qp.Close)
		eventually(t, "Close to begin", func() bool { return r.qp.State() == transport.Closing })
		r.send(r.hearRead(1).Response([]byte("last")))
		r.hear(sp.Send(1, data))
		must(t, errors.Join(r.peer.ExpectClose(), r.peer.Conn.Close(), <-closed))
		r.expect(transport.Completion{ID: 1, Op: transport.Read, Len: 4}, transport.Completion{ID: 2, Op: transport.Send, Len: len(data)})
		wantBytes(t, "sink", sink, []byte("last"))
	})
}

func TestBothSidesCloseAtOnce(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for range 100 {
			config := transport.QPConfig{CloseTimeout: 2 * patience}
			a, b := blocking(t, nil, config), blocking(t, nil, config)
			join(p, a, b)
			first, second := background(a.qp.Close), background(b.qp.Close)
			must(t, errors.Join(await(t, "Close", first), await(t, "Close", second)))
		}
	})
}

// A stream that stops inside an FPDU or a message has lost data.
func TestTruncatedStreamIsNoOrderlyClose(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, length := range []int{1, 10, 31, 32} { // the first FPDU has 32 bytes
			r := newRig(t, p)
			r.postRecv(1, 16)
			must(t, r.peer.SendRaw(r.peer.Encode(sp.Send(1, junk(16)).Split(8)...)[:length]))
			must(t, r.peer.Conn.(*net.TCPConn).CloseWrite())
			if err := r.ended(); errors.Is(err, io.EOF) || !errors.Is(err, cmerr.Reset) {
				t.Errorf("after %d bytes: got %v, want code reset", length, err)
			}
			r.expect(transport.Completion{ID: 1, Op: transport.Recv, Err: transport.ErrFlushed})
		}
	})
}

// The stream has no half-close, so closing it is all that the engine can do.
func TestSendThenCloseOnPipe(t *testing.T) {
	t.Parallel()
	a, b := blocking(t, nil, transport.QPConfig{}), blocking(t, nil, transport.QPConfig{})
	near, far := net.Pipe()
	ctx, data := bounded(t), pattern(3, 1<<20)
	must(t, errors.Join(a.qp.Start(near, established()), b.qp.Start(far, established()), a.qp.Send(ctx, data), a.qp.Close()))
	got, err := b.qp.RecvMessage(ctx)
	must(t, err)
	wantBytes(t, "message", got, data)
	wantErr(t, "the peer", b.ended(), io.EOF)
}

func TestAbortResets(t *testing.T) {
	t.Parallel()
	a, b := pair(t, socketPath, blocking)
	a.qp.Abort(errors.New("gave up"))
	wantErr(t, "the peer", b.ended(), cmerr.Reset)
}

// The peer neither reads nor closes.
func TestStalledPeerCannotBlockClose(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		data := make([]byte, overSocketBuffers)
		for name, tt := range map[string]struct {
			timeout time.Duration
			end     func(*rig) error
		}{
			"Close": {lull, func(r *rig) error { return r.qp.Close() }},
			"Shutdown": {2 * patience, func(r *rig) error {
				ctx, cancel := context.WithTimeout(context.Background(), lull)
				defer cancel()
				return r.qp.Shutdown(ctx)
			}},
			"Abort":     {2 * patience, func(r *rig) error { r.qp.Abort(errors.New("gave up")); return r.ended() }},
			"Terminate": {lull, func(r *rig) error { return errors.Join(r.peer.Send(sp.Write(1, 0, junk(1))), r.ended()) }},
		} {
			t.Run(name, func(t *testing.T) {
				r := posting(t, nil, transport.QPConfig{CloseTimeout: tt.timeout}).script(p, established())
				r.post(transport.SendWR{ID: 1, Op: transport.Send, Buf: data})
				r.postRecv(2, 0)
				r.send(sp.Send(1, nil)) // input flows while output is stuck
				r.expect(transport.Completion{ID: 2, Op: transport.Recv})

				if await(t, name, background(func() error { return tt.end(r) })) == nil {
					t.Error("no error, although a message was lost")
				}
				r.expect(transport.Completion{ID: 1, Op: transport.Send, Err: transport.ErrFlushed})
				data[0]++ // the buffer is the caller's again
			})
		}
	})
}
