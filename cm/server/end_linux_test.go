package server_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// slowPair connects u to a peer that reads no further than its program has.
func (u *user) slowPair(m *cm.Manager, offer *pb.Offer) (*stream, *cm.Conn) {
	u.t.Helper()
	l := must(m.Listen(u.ctx, "127.0.0.1:0", cm.ListenConfig{}))(u.t)
	defer l.Close()
	first := connect(l.Addr().String())
	first.GetConnect().Offer = offer
	s := u.open(first)
	qp := must(transport.NewPD().NewQP(transport.QPConfig{EarlyBytes: 1}))(u.t)
	conn := must(must(l.Next(u.ctx))(u.t).Accept(u.ctx, cm.Params{QP: qp}))(u.t)
	return s.established(), conn
}

// scriptedPair connects u to a scripted peer, without a nop.
func (u *user) scriptedPair(maxMessage uint32) (*stream, *scriptpeer.Peer) {
	u.t.Helper()
	l := labtest.Self(u.t).Listen("127.0.0.1:0")
	first := connect(l.Addr().String())
	first.MaxMessageSize = maxMessage
	s := u.open(first)
	p := scriptpeer.New(must(l.Accept())(u.t))
	u.t.Cleanup(func() { p.Conn.Close() })
	must(p.Respond(scriptpeer.Reply(nil, nil)))(u.t)
	return s.established(), p
}

// awaitFIN discards what the daemon sends, up to its orderly close.
func awaitFIN(t *testing.T, peer *scriptpeer.Peer) {
	t.Helper()
	must(io.Copy(io.Discard, peer.Conn))(t)
}

// complete does so many Sends. They fit in the kernels' buffers, but not in the
// peer's alone, so a reset would destroy some.
func (s *stream) complete(count uint64) {
	s.t.Helper()
	for id := range count {
		s.post(send(id, make([]byte, 64<<10), false))
		s.completion(id)
	}
}

// drain receives to the end, and returns the number of messages and the last error.
func drain(ctx context.Context, peer *cm.Conn) (n int, err error) {
	for ; ; n++ {
		if _, err := peer.RecvMessage(ctx); err != nil {
			return n, err
		}
	}
}

func async(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func TestALongMessageFailsTheCallAfterThePeerHasClosed(t *testing.T) {
	t.Parallel()
	u := connectNarrowly(t, startDaemon(t, server.Config{}).Socket())
	s, peer := u.scriptedPair(4096)
	const fitting = 40 // more than the stream's window, so the long one waits in the daemon
	for i := range uint32(fitting) {
		labtest.Check(t, peer.Send(scriptpeer.Send(i+1, make([]byte, 4096))))
	}
	labtest.Check(t, peer.Send(scriptpeer.Send(fitting+1, make([]byte, 4097))))
	labtest.Check(t, peer.Conn.(*net.TCPConn).CloseWrite())
	awaitFIN(t, peer) // the daemon has seen the end
	for range fitting {
		s.message()
	}
	if err := s.end(); err == nil {
		t.Error("the call ended with OK")
	}
}

func TestAHalfCloseDeliversUntilThePeerCloses(t *testing.T) {
	t.Parallel()
	u := connectNarrowly(t, startDaemon(t, server.Config{}).Socket())
	s, peer := u.scriptedPair(0)
	const early = 56 // the last of these wait in the daemon's socket
	for i := range uint32(early) {
		labtest.Check(t, peer.Send(scriptpeer.Send(i+1, make([]byte, 4096))))
	}
	labtest.Check(t, s.CloseSend())
	awaitFIN(t, peer)
	labtest.Check(t, peer.Send(scriptpeer.Send(early+1, []byte("after the FIN"))))
	labtest.Check(t, peer.Conn.Close())
	for range early {
		s.message()
	}
	if got := s.message().Data; string(got) != "after the FIN" {
		t.Errorf("the last message is %.20q", got)
	}
	labtest.Check(t, s.end())
}

func TestAHalfCloseGivesUpOnASilentPeer(t *testing.T) {
	t.Parallel()
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	acknowledged, _ := u.scriptedPair(0)
	acknowledged.post(send(1, []byte("fits"), false))
	stuck, _ := u.scriptedPair(0)
	stuck.complete(16)
	labtest.Check(t, errors.Join(acknowledged.CloseSend(), stuck.CloseSend()))
	labtest.Check(t, acknowledged.end())
	wantStatus(t, stuck.end(), codes.DeadlineExceeded, "")
}

func TestThePeerClosesFirst(t *testing.T) {
	t.Parallel()
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	patientDaemon := startDaemon(t, server.Config{})
	patientDaemon.ExtendQuietPeriod(labtest.Patience)

	t.Run("nothing is pending", func(t *testing.T) {
		s, peer := u.pair(m, 0)
		s.post(send(1, []byte("all"), false))
		must(peer.RecvMessage(u.ctx))(t)
		labtest.Check(t, errors.Join(peer.Close(), s.end()))
	})
	t.Run("Sends are queued", func(t *testing.T) {
		s, peer := connectTo(t, patientDaemon.Socket()).pair(m, 0)
		closed := make(chan struct{})
		posted := async(func() error {
			data := make([]byte, 1<<20)
			for id := range uint64(64) {
				if id == 63 {
					<-closed // or all might complete first, as a closing peer reads on
				}
				s.post(send(id, data, false))
			}
			return s.CloseSend()
		})
		for range 3 {
			must(peer.RecvMessage(u.ctx))(t)
		}
		peer.Close()
		close(closed)
		wantStatus(t, s.end(), codes.Aborted, "operation")
		<-posted
	})
	t.Run("an operation is still in the stream", func(t *testing.T) {
		// The client has not read, so the call outlasts the connection.
		s, peer := connectNarrowly(t, patientDaemon.Socket()).scriptedPair(0)
		for i := range uint32(40) {
			labtest.Check(t, peer.Send(scriptpeer.Send(i+1, make([]byte, 4096))))
		}
		labtest.Check(t, peer.Conn.(*net.TCPConn).CloseWrite())
		awaitFIN(t, peer)
		s.post(send(7, make([]byte, part), false))
		wantStatus(t, s.end(), codes.Aborted, "operation 7")
	})
	t.Run("a Send lacks its last part", func(t *testing.T) {
		s, peer := connectTo(t, patientDaemon.Socket()).pair(m, 0)
		s.post(send(1, []byte("begun"), true))
		peer.Close()
		wantStatus(t, s.end(), codes.Aborted, "closed")
	})
	t.Run("completed Sends have not arrived", func(t *testing.T) {
		events := u.watch()
		s, peer := u.scriptedPair(0)
		s.complete(16)
		labtest.Check(t, peer.Conn.(*net.TCPConn).CloseWrite())
		if err := s.end(); err == nil {
			t.Error("the call ended with OK")
		}
		for {
			if e := must(events.Recv())(t); e.Event == pb.EventType_EVENT_TYPE_DISCONNECTED && e.Connection.Id == s.info.Id {
				if e.Error == nil {
					t.Error("a watcher is told of an orderly end")
				}
				break
			}
		}
	})
}

func TestATransferThatIsCutShortEndsInAReset(t *testing.T) {
	t.Parallel()
	begun := send(0, []byte("begun"), true)
	post := func(messages ...*pb.OpenRequest) func(*server.Server, *user, *stream) error {
		return func(_ *server.Server, _ *user, s *stream) error { s.post(messages...); return s.CloseSend() }
	}
	for name, tt := range map[string]struct {
		cut   func(*server.Server, *user, *stream) error
		offer *pb.Offer
		want  codes.Code
	}{
		"a quota":              {post(send(0, make([]byte, 2<<20), false)), nil, codes.ResourceExhausted},
		"an invalid operation": {post(&pb.OpenRequest{}), nil, codes.InvalidArgument},
		"a Read with ORD 0":    {post(read(0, 1, 0, 1)), &pb.Offer{Ord: -1}, codes.InvalidArgument},
		"a half-close":         {post(begun), nil, codes.FailedPrecondition},
		"Disconnect": {func(_ *server.Server, u *user, s *stream) error {
			s.post(begun)
			return errorOf(u.Disconnect(u.ctx, &pb.DisconnectRequest{Id: s.info.Id}))
		}, nil, codes.Aborted},
		"a stop": {func(d *server.Server, u *user, s *stream) error {
			s.post(begun)
			if err := d.Shutdown(u.ctx); err == nil {
				return errors.New("Shutdown reports no reset")
			}
			return nil
		}, nil, codes.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			d := startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 1 << 20}})
			u := connectTo(t, d.Socket())
			s, peer := u.slowPair(embedded(t), tt.offer)
			const completed = 16
			s.complete(completed)
			cut := async(func() error { return tt.cut(d, u, s) })
			time.Sleep(50 * time.Millisecond) // the peer is busy
			if n, err := drain(u.ctx, peer); n != completed || !errors.Is(err, cmerr.Reset) {
				t.Errorf("the peer got %d of %d messages and then %v", n, completed, err)
			}
			labtest.Check(t, <-cut)
			wantStatus(t, s.end(), tt.want, "")
		})
	}
}

func TestDisconnectReportsALoss(t *testing.T) {
	t.Parallel()
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	s, peer := u.scriptedPair(0)
	s.post(send(1, []byte("refused"), false))
	s.completion(1)
	closed := async(func() error { return errorOf(u.Disconnect(u.ctx, &pb.DisconnectRequest{Id: s.info.Id})) })
	awaitFIN(t, peer)
	labtest.Check(t, errors.Join(peer.Send(scriptpeer.Terminate{Cause: scriptpeer.Cause{1, 2, 2}}.Segment()), peer.Conn.Close()))
	wantStatus(t, <-closed, codes.Aborted, "may lack")
	wantStatus(t, s.end(), codes.Aborted, "asked the daemon to close it: ")
}

func TestAStopWaitsForSlowPeers(t *testing.T) {
	t.Parallel()
	d, m := startDaemon(t, server.Config{}), embedded(t)
	u := connectTo(t, d.Socket())
	const completed = 16
	idle, idlePeer := u.slowPair(m, nil)
	idle.complete(completed)
	unfinished, unfinishedPeer := u.slowPair(m, nil)
	unfinished.complete(completed)
	unfinished.post(send(0, []byte("begun"), true))

	stopped := async(func() error { return d.Shutdown(u.ctx) })
	time.Sleep(6 * time.Second) // the peers are busy for longer than any other close waits
	labtest.Check(t, idlePeer.Send(u.ctx, []byte("late")))
	for peer, want := range map[*cm.Conn]error{idlePeer: io.EOF, unfinishedPeer: cmerr.Reset} {
		if n, err := drain(u.ctx, peer); n != completed || !errors.Is(err, want) {
			t.Errorf("a peer got %d of %d messages and then %v, want %v", n, completed, err, want)
		}
	}
	if got := idle.message().Data; string(got) != "late" {
		t.Errorf("the client got %q", got)
	}
	wantStatus(t, idle.end(), codes.Unavailable, "^the daemon is stopping$")
	wantStatus(t, unfinished.end(), codes.Unavailable, "^the daemon is stopping: .*not (sent|done)")
	if err := <-stopped; err == nil || !strings.HasPrefix(err.Error(), "1 hosted connections were reset") {
		t.Errorf("Shutdown returned %v", err)
	}
}

func TestAStopReportsAPeerThatLeavesWithoutItsData(t *testing.T) {
	t.Parallel()
	d := startDaemon(t, server.Config{})
	u := connectTo(t, d.Socket())
	s, peer := u.scriptedPair(0)
	s.complete(16)
	l := u.listen()
	stopped := async(func() error { return d.Shutdown(u.ctx) })
	wantStatus(t, errorOf(l.stream.Recv()), codes.Unavailable, "stopping")
	labtest.Check(t, peer.Conn.Close())
	if err := <-stopped; err == nil {
		t.Error("Shutdown returned nil")
	}
}

// The message has left the connection, and waits in gRPC for a client that is busy.
func TestAStopWaitsForSlowReaders(t *testing.T) {
	t.Parallel()
	for _, reads := range []bool{true, false} {
		d := startDaemon(t, server.Config{})
		u := connectNarrowly(t, d.Socket())
		s, peer := u.pair(embedded(t), 0)
		labtest.Check(t, peer.Send(u.ctx, make([]byte, 100<<10)))
		ctx, cancel := context.WithCancel(u.ctx)
		stopped := async(func() error { return d.Shutdown(ctx) })
		<-peer.Done()
		time.Sleep(time.Second) // longer than a client without messages is given
		if reads {
			s.message()
		} else {
			cancel()
		}
		if err := <-stopped; (err == nil) != reads {
			t.Errorf("the client reads: %v; Shutdown returned %v", reads, err)
		}
		cancel()
	}
}
