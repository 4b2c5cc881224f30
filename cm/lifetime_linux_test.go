package cm_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

func TestOrderlyClose(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		client, server := r.connect(l, cm.Params{}, cm.Params{})
		if client.Err() != nil {
			r.Errorf("a live connection has the error %v", client.Err())
		}
		r.ok(client.Send(r.ctx, []byte("last words")))
		r.ok(server.Send(r.ctx, []byte("never read")))
		r.ok(client.Close())
		r.ok(client.Close())
		r.hear(server, "last words")
		if err := errOf(server.RecvMessage(r.ctx)); !errors.Is(err, io.EOF) || !errors.Is(r.end(server), io.EOF) {
			r.Errorf("the peer got %v, and ended with %v", err, server.Err())
		}
		r.ok(server.Close())
		if !errors.Is(server.Err(), io.EOF) || !errors.Is(r.end(client), net.ErrClosed) || !errors.Is(client.Send(r.ctx, nil), net.ErrClosed) {
			r.Errorf("the reasons are %v and %v", client.Err(), server.Err())
		}

		for range 100 {
			client, server := r.connect(l, cm.Params{}, cm.Params{})
			ends := []*cm.Conn{client, server}
			r.repeat(4, 4, func(i int) error { return ends[i%2].Close() })
			for _, c := range ends {
				if err := r.end(c); !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
					r.Fatalf("closing from both sides at once ended with %v", err)
				}
			}
		}
	})
}

func TestFailedSetUpLeavesTheQP(t *testing.T) {
	suite(t, func(r *rig) {
		cq := transport.NewCQ(4)
		defer cq.Close()
		pd := transport.NewPD()
		qp, err := pd.NewQP(transport.QPConfig{RecvCQ: cq})
		r.ok(err)
		buf := make([]byte, 16)
		r.ok(qp.PostRecv(transport.RecvWR{ID: 7, Buf: buf}))
		l := r.listen(cm.ListenConfig{})

		dialed := r.dial(r.ctx, l.Addr(), cm.Params{QP: qp})
		r.ok(r.next(l).Reject(nil))
		r.fails(errOf(dialed()), cmerr.Rejected, "", "")
		peer, req := r.request(l, scriptpeer.Request(peerToPeer(allNops), nil))
		peer.Conn.Close()
		r.fails(errOf(req.Accept(r.ctx, cm.Params{QP: qp})), cmerr.Reset, cmerr.PhaseNop, "")
		r.fails(errOf(r.dial(r.ctx, l.Addr(), cm.Params{QP: qp, PD: transport.NewPD()})()), cmerr.Invalid, "", "another protection domain")

		client, server := r.connect(l, cm.Params{QP: qp, Nop: cm.NopSend}, cm.Params{PD: pd})
		r.ok(server.Send(r.ctx, []byte("at last")))
		done := make([]transport.Completion, 4)
		if n, err := cq.Wait(r.ctx, done); err != nil || n != 1 || done[0].ID != 7 || string(buf[:done[0].Len]) != "at last" {
			r.Errorf("completions %+v, %v", done[:n], err)
		}
		if client.QP() != qp || server.QP().PD() != pd {
			r.Error("the connections do not use what they were given")
		}
		r.fails(errOf(r.dial(r.ctx, l.Addr(), cm.Params{QP: qp})()), cmerr.Invalid, "", "each serves one connection")
	})
}

func (r *rig) canceled(err error) {
	r.Helper()
	if r.fails(err, cmerr.Canceled, "", ""); !errors.Is(err, context.Canceled) {
		r.Errorf("%v does not match context.Canceled", err)
	}
}

// The steps before TCP are in TestCancelOnTheNetwork.
func TestCancel(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		ctx, cancel := context.WithCancelCause(r.ctx)
		cancel(net.ErrClosed) // as in an errgroup; it must not pass for the manager's close
		r.canceled(errOf(r.m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})))
		r.canceled(errOf(r.m.Bind(ctx, "127.0.0.1:0", cm.BindConfig{})))
		r.canceled(errOf(l.Next(ctx)))
		r.canceled(errOf(r.dial(ctx, l.Addr(), cm.Params{})()))
		dialed := r.dial(r.ctx, l.Addr(), cm.Params{})
		r.canceled(errOf(r.next(l).Accept(ctx, cm.Params{})))
		r.fails(errOf(dialed()), cmerr.Rejected, "", "")

		r.run("awaiting the reply", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			peer, dialed := r.scriptedServer(ctx, cm.Params{})
			r.frame(peer)
			cancel()
			r.canceled(errOf(dialed()))
			r.dropped(peer)
		})
		r.run("awaiting the nop", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			peer, req := r.request(l, scriptpeer.Request(peerToPeer(allNops), nil))
			accepted := r.accept(ctx, req, cm.Params{})
			r.frame(peer)
			cancel()
			r.canceled(errOf(accepted()))
			r.terminated(peer, scriptpeer.Cause{2, 0, 5})
		})
		r.run("awaiting a streamed request", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			a, b := r.tcpPair()
			time.AfterFunc(10*time.Millisecond, cancel)
			r.canceled(errOf(r.m.Respond(ctx, b)))
			r.dropped(scriptpeer.New(a))
		})
		r.run("afterwards", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			dialed := r.dial(ctx, l.Addr(), cm.Params{})
			server, client := r.conn(r.accept(ctx, r.next(l), cm.Params{})), r.conn(dialed)
			cancel()
			r.talk(server, client)
		})
	})
}

// Whenever the cancellation lands, the call gives a connection or says so.
func TestCancelAtAnyMoment(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		try := func(i int, f func(context.Context) (*cm.Conn, error)) error {
			ctx, cancel := context.WithCancel(r.ctx)
			defer time.AfterFunc(time.Duration(i)*2*time.Microsecond, cancel).Stop()
			defer cancel()
			c, err := f(ctx)
			if err == nil {
				c.Close()
			}
			switch cmerr.CodeOf(err) {
			case "", cmerr.Canceled, cmerr.Reset, cmerr.Rejected: // the last two: the other side cancelled
				return nil
			default:
				return err
			}
		}
		r.answer(l, func(req *cm.Request) error {
			return try(int(req.RemoteAddr().Port())%500, func(ctx context.Context) (*cm.Conn, error) { return req.Accept(ctx, cm.Params{}) })
		})
		r.repeat(1000, 2, func(i int) error {
			return try(i, func(ctx context.Context) (*cm.Conn, error) { return r.m.Dial(ctx, l.Addr().String(), cm.Params{}) })
		})
	})
}

func TestAcceptAfterTheClientGaveUp(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		for _, word := range []*scriptpeer.Enhanced{peerToPeer(allNops), {}, nil} {
			for _, leave := range []func(*scriptpeer.Peer) error{(*scriptpeer.Peer).Reset, func(p *scriptpeer.Peer) error { return p.Conn.Close() }} {
				peer, req := r.request(l, scriptpeer.Request(word, nil))
				r.ok(leave(peer))
				r.fails(errOf(req.Accept(r.ctx, cm.Params{})), cmerr.Reset, "", req.RemoteAddr().String())
			}
		}
	})
}

func TestManagerCloseInEveryState(t *testing.T) {
	suite(t, func(r *rig) {
		l, idle := r.listen(cm.ListenConfig{}), r.listen(cm.ListenConfig{})
		binding := r.bind("127.0.0.1:0", cm.BindConfig{})
		client, server := r.connect(l, cm.Params{}, cm.Params{})
		next := background(func() (*cm.Request, error) { return idle.Next(r.ctx) })
		mute, dialed := r.scriptedServer(r.ctx, cm.Params{})
		r.frame(mute)
		slow, req := r.request(l, scriptpeer.Request(peerToPeer(allNops), nil))
		accepted := r.accept(r.ctx, req, cm.Params{})
		r.frame(slow)
		ignored, unanswered := r.request(l, scriptpeer.Request(nil, nil))

		r.repeat(2, 2, func(int) error { return r.m.Close() })
		if client.Err() == nil || server.Err() == nil {
			r.Error("connections outlive Close")
		}
		for i, err := range []error{
			errOf(next()), errOf(dialed()), errOf(accepted()),
			errOf(unanswered.Accept(r.ctx, cm.Params{})),
			errOf(binding.Listen(r.ctx, cm.ListenConfig{})),
			errOf(r.m.Dial(r.ctx, l.Addr().String(), cm.Params{})),
			errOf(r.m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{})),
			errOf(r.m.Ports(r.ctx)),
			errOf(r.m.FlushNeighbors(r.ctx, netip.Addr{})),
		} {
			if !errors.Is(err, net.ErrClosed) {
				r.Errorf("call %d returned %v", i, err)
			}
		}
		if !r.frame(ignored).Has(scriptpeer.FlagReject) {
			r.Error("the unanswered request was not rejected")
		}
	})
}

func TestManagerCloseEndsADeferredEnd(t *testing.T) {
	suite(t, func(r *rig) {
		qp := r.newQP(transport.QPConfig{})
		qp.DeferEnd(func(error) bool { return true }, 0)
		_, server := r.connect(r.listen(cm.ListenConfig{}), cm.Params{QP: qp}, cm.Params{})
		r.ok(server.Close()) // which waits for the other end's close
		r.ok(r.m.Close())
		if qp.State() != transport.Ended {
			r.Errorf("the state is %v", qp.State())
		}
	})
}

func TestManagerCloseReportsLosses(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		r.talk(r.connect(l, cm.Params{}, cm.Params{}))
		var deaf []*cm.Conn
		for range 2 { // without a nop, a Send waits for a first message that never comes
			_, req := r.request(l, scriptpeer.Request(nil, nil))
			qp := r.newQP(transport.QPConfig{SendCQ: transport.NewCQ(1), CloseTimeout: glance})
			deaf = append(deaf, r.conn(r.accept(r.ctx, req, cm.Params{QP: qp})))
			r.ok(qp.PostSend(transport.SendWR{Op: transport.Send, Buf: []byte("lost")}))
		}
		err := r.m.Close()
		r.fails(err, cmerr.Timeout, cmerr.PhaseData, "")
		for _, c := range deaf {
			if !errors.Is(err, cmerr.Timeout) || !strings.Contains(err.Error(), c.RemoteAddr().String()) {
				r.Errorf("%q does not report the connection to %v", err, c.RemoteAddr())
			}
			r.fails(c.Close(), cmerr.Timeout, cmerr.PhaseData, "") // the owner's first call hears of it too
		}
		select {
		case <-l.Done():
		default:
			r.Error("the listener is not done")
		}
	})
}

func TestIdleConnectionsAreCheap(t *testing.T) {
	suite(t, func(r *rig) {
		const pairs = 300
		l := r.listen(cm.ListenConfig{})
		r.talk(r.connect(l, cm.Params{}, cm.Params{}))
		before, goroutines := memoryInUse(), runtime.NumGoroutine()
		for range pairs {
			client, server := r.connect(l, cm.Params{}, cm.Params{})
			r.talk(client, server)
			r.talk(server, client)
		}
		each := (memoryInUse() - before) / (2 * pairs)
		r.Logf("an idle connection holds %d bytes", each)
		if each > 16<<10 {
			r.Errorf("an idle connection holds %d bytes", each)
		}
		labtest.Eventually(r, func() error {
			if runtime.NumGoroutine() > goroutines+10 {
				return errors.New("idle connections have goroutines")
			}
			return nil
		})
	})
}
