package rdmacm_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestConnectAcceptDisconnect(t *testing.T) {
	bothWays(t, func(b bench) {
		for _, addr := range []string{"127.0.0.1:0", "[::1]:0"} {
			l := b.listen(netip.MustParseAddrPort(addr), 0)
			l.SetContext("listener's")
			active := b.route(b.id(), l.LocalAddr())
			source := active.LocalAddr()
			b.ok(active.CreateQP(nil, transport.QPConfig{}))
			in := make([]byte, 16)
			b.ok(active.QP().PostRecv(transport.RecvWR{ID: 1, Buf: in}, transport.RecvWR{ID: 2}))
			hello := []byte("hello")
			b.ok(active.Connect(&rdmacm.ConnParam{PrivateData: hello, ResponderResources: 3, InitiatorDepth: 5, RetryCount: 7}))
			clear(hello)

			ev := b.next(l.Channel(), rdmacm.EventConnectRequest, nil)
			passive := ev.ID
			equal(b, "ListenID", ev.ListenID, l)
			equal(b, "the request's context", passive.Context(), any("listener's"))
			equal(b, "the request's private data", string(ev.Param.PrivateData), "hello")
			equal(b, "the request's depths", [2]uint8{ev.Param.ResponderResources, ev.Param.InitiatorDepth}, [2]uint8{5, 3})
			equal(b, "the request's peer", passive.PeerAddr(), source)
			equal(b, "the request's address", passive.LocalAddr(), active.PeerAddr())
			equal(b, "the request's device", passive.Device(), "lo")

			b.ok(passive.CreateQP(nil, transport.QPConfig{}))
			b.ok(passive.QP().PostSend(transport.SendWR{Buf: []byte("first")}))
			b.ok(passive.Accept(&rdmacm.ConnParam{PrivateData: []byte("welcome"), ResponderResources: 4, InitiatorDepth: 2}))
			b.expect(passive, rdmacm.EventEstablished, nil)
			ev = b.expect(active, rdmacm.EventEstablished, nil)
			equal(b, "the reply's private data", string(ev.Param.PrivateData), "welcome")
			equal(b, "the reply's depths", [2]uint8{ev.Param.ResponderResources, ev.Param.InitiatorDepth}, [2]uint8{2, 4})
			equal(b, "the first message", string(in[:b.completion(active.RecvCQ()).Len]), "first")

			b.ok(passive.Disconnect())
			b.expect(active, rdmacm.EventDisconnected, nil)
			b.flushed(active.RecvCQ())
			b.expect(passive, rdmacm.EventDisconnected, nil)
			b.fails(active.Conn().Err(), io.EOF)
			b.ok(active.Disconnect())
			b.ok(passive.Disconnect())
			b.quiet(active.Channel())
			b.quiet(passive.Channel())
		}
	})
}

func TestDepths(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		for _, tt := range []struct {
			param    *rdmacm.ConnParam
			revision int
			ird, ord int // of the active side, when the passive one accepts with nil
		}{
			{nil, 2, 128, 128},
			{nil, 1, 128, 128},
			{&rdmacm.ConnParam{}, 2, 0, 0},
			{&rdmacm.ConnParam{ResponderResources: 1, InitiatorDepth: 200}, 2, 1, 200},
			{&rdmacm.ConnParam{InitiatorDepth: rdmacm.MaxDepth}, 2, 0, 128},
		} {
			active := b.route(b.id(), l.LocalAddr())
			b.ok(active.SetParams(cm.Params{MaxRevision: tt.revision}))
			b.ok(active.Connect(tt.param))
			passive := b.request(l)
			b.ok(passive.Accept(nil))
			b.expect(active, rdmacm.EventEstablished, nil)
			b.expect(passive, rdmacm.EventEstablished, nil)
			a, p := active.Conn().Info(), passive.Conn().Info()
			equal(b, "the revision", a.Revision, tt.revision)
			equal(b, "the depths", [4]int{a.IRD, a.ORD, p.ORD, p.IRD}, [4]int{tt.ird, tt.ord, tt.ird, tt.ord})
		}
	})
}

func TestReject(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		active := b.dial(l.LocalAddr(), nil)
		passive := b.request(l)
		b.fails(passive.Reject(make([]byte, 253)), cmerr.Invalid)
		b.ok(passive.Reject([]byte("not today")))
		ev := b.expect(active, rdmacm.EventRejected, cmerr.Rejected)
		equal(b, "the reason", string(ev.Param.PrivateData), "not today")
		b.fails(passive.Accept(nil), cmerr.Closed)
		b.fails(active.Connect(nil), cmerr.Rejected)
		b.quiet(passive.Channel())

		active = b.dial(l.LocalAddr(), nil)
		b.request(l).Destroy()
		b.expect(active, rdmacm.EventRejected, cmerr.Rejected)
	})
}

func TestConnectFailures(t *testing.T) {
	bothWays(t, func(b bench) {
		tcp := labtest.Self(b).Listen("127.0.0.1:0")
		dst := tcp.Addr().(*net.TCPAddr).AddrPort()
		accept := func() *net.TCPConn {
			conn, err := tcp.AcceptTCP()
			b.ok(err)
			b.Cleanup(func() { conn.Close() })
			_, err = conn.Read(make([]byte, 64))
			b.ok(err)
			return conn
		}

		id := b.dial(dst, nil)
		_, err := accept().Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
		b.ok(err)
		b.expect(id, rdmacm.EventConnectError, cmerr.Protocol)

		id = b.route(b.id(), dst)
		b.ok(id.SetParams(cm.Params{MaxRevision: 1})) // so that there is no second try
		b.ok(id.Connect(nil))
		conn := accept()
		b.ok(conn.SetLinger(0))
		conn.Close()
		b.expect(id, rdmacm.EventRejected, cmerr.Reset)

		id = b.route(b.id(), dst)
		b.ok(id.SetConnectTimeout(50 * time.Millisecond))
		b.ok(id.Connect(nil))
		b.expect(id, rdmacm.EventUnreachable, cmerr.Timeout)

		tcp.Close()
		b.expect(b.dial(dst, nil), rdmacm.EventRejected, syscall.ECONNREFUSED)
	})
}

func TestBadParametersCanBeCorrected(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		long := &rdmacm.ConnParam{PrivateData: make([]byte, 253)}
		active := b.dial(l.LocalAddr(), long)
		b.expect(active, rdmacm.EventConnectError, cmerr.Invalid)
		b.ok(active.SetParams(cm.Params{LongPrivateData: true}))
		b.ok(active.Connect(long))

		passive := b.request(l)
		b.ok(passive.Accept(long))
		b.expect(passive, rdmacm.EventConnectError, cmerr.Invalid)
		b.ok(passive.Accept(nil))
		equal(b, "the length", len(b.expect(passive, rdmacm.EventEstablished, nil).Param.PrivateData), 253)
		b.expect(active, rdmacm.EventEstablished, nil)
	})
}

func TestAcceptAfterTheClientGaveUp(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		active := b.dial(l.LocalAddr(), nil)
		passive := b.request(l)
		active.Destroy()
		b.quiet(active.Channel())
		b.ok(passive.Accept(nil))
		// The daemon may finish the handshake before it learns of the cancellation.
		ev, err := passive.Channel().GetEvent(b.ctx)
		b.ok(err)
		if ev.Type == rdmacm.EventEstablished {
			ev, err = passive.Channel().GetEvent(b.ctx)
			b.ok(err)
			equal(b, "the final event", ev.Type, rdmacm.EventDisconnected)
		} else if ev.Err == nil {
			b.Errorf("got %v without an error", ev.Type)
		}
	})
}

func TestBrokenConnectionGivesItsReason(t *testing.T) {
	bothWays(t, func(b bench) {
		active, passive := b.pair()
		b.ok(active.QP().Write(b.ctx, []byte("x"), transport.Remote{STag: 1, Length: 1}))
		b.expect(passive, rdmacm.EventDisconnected, cmerr.Terminated)
		b.expect(active, rdmacm.EventDisconnected, cmerr.Terminated)
	})
}

func TestBothSidesDisconnectAtOnce(t *testing.T) {
	bothWays(t, func(b bench) {
		for range 20 {
			active, passive := b.pair()
			var wg sync.WaitGroup
			for _, id := range []*rdmacm.ID{active, passive, active, passive} {
				wg.Go(func() { equal(b, "Disconnect's error", id.Disconnect(), nil) })
			}
			wg.Wait()
			for _, id := range []*rdmacm.ID{active, passive} {
				b.expect(id, rdmacm.EventDisconnected, nil)
				id.DestroyQP()
				b.quiet(id.Channel())
			}
		}
	})
}

// A C server may act on a completion before it has read ESTABLISHED.
func TestDisconnectDuringSetUp(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		active := b.dial(l.LocalAddr(), nil)
		b.ok(active.QP().PostSend(transport.SendWR{Buf: []byte("only")}))
		b.ok(active.Disconnect())
		passive := b.request(l)
		b.ok(passive.Accept(nil))
		for _, id := range []*rdmacm.ID{active, passive} {
			b.expect(id, rdmacm.EventEstablished, nil)
			b.expect(id, rdmacm.EventDisconnected, nil)
		}
		msg, err := passive.QP().RecvMessage(b.ctx)
		b.ok(err)
		equal(b, "the message that outlived its connection", string(msg), "only")
	})
}

func TestQueuePairs(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		cq, pd := transport.NewCQ(4), transport.NewPD()
		own, err := transport.NewPD().NewQP(transport.QPConfig{})
		b.ok(err)
		active := b.route(b.id(), l.LocalAddr())
		b.ok(active.Connect(&rdmacm.ConnParam{QP: own, InitiatorDepth: 1}))

		passive := b.request(l)
		equal(b, "the default domain", passive.PD(), active.PD())
		srq, err := pd.NewSRQ(0)
		b.ok(err)
		b.ok(srq.PostRecv(transport.RecvWR{ID: 9, Buf: make([]byte, 4)}))
		b.fails(passive.CreateQP(pd, transport.QPConfig{SendDepth: -1}), cmerr.Invalid)
		b.ok(passive.CreateQP(pd, transport.QPConfig{RecvCQ: cq, SRQ: srq}))
		b.fails(passive.CreateQP(pd, transport.QPConfig{}), cmerr.Invalid)
		equal(b, "the domain", passive.PD(), pd)
		equal(b, "the receive CQ", passive.RecvCQ(), cq)
		mr, err := passive.PD().Register([]byte("data"), transport.RemoteRead)
		b.ok(err)
		b.ok(passive.Accept(nil))
		b.expect(passive, rdmacm.EventEstablished, nil)
		b.expect(active, rdmacm.EventEstablished, nil)

		got := make([]byte, 4)
		b.ok(own.Read(b.ctx, got, mr.Remote()))
		equal(b, "what was read", string(got), "data")
		b.ok(own.Send(b.ctx, got))
		equal(b, "the receive", b.completion(cq).ID, 9)

		passive.DestroyQP()
		equal(b, "the queue pair", passive.QP(), nil)
		_, err = passive.SendCQ().Wait(b.ctx, make([]transport.Completion, 1))
		b.fails(err, cmerr.Closed)
		select {
		case <-cq.Notify(false):
			b.Error("the caller's own CQ was closed too")
		default:
		}
		b.expect(passive, rdmacm.EventDisconnected, nil)
		b.expect(active, rdmacm.EventDisconnected, nil)
	})
}

func TestBlockingMode(t *testing.T) {
	bothWays(t, func(b bench) {
		pd := transport.NewPD()
		l, err := rdmacm.CreateEP(b.m, rdmacm.AddrInfo{Passive: true, Src: loopback}, pd, &transport.QPConfig{})
		b.ok(err)
		defer l.Destroy()
		b.ok(l.Listen(0))
		connect := func() (active, passive *rdmacm.ID, result chan error) {
			active, err := rdmacm.CreateEP(b.m, rdmacm.AddrInfo{Dst: l.LocalAddr()}, nil, &transport.QPConfig{})
			b.ok(err)
			b.Cleanup(active.Destroy)
			equal(b, "the last event", active.Event().Type, rdmacm.EventRouteResolved)
			result = make(chan error, 1)
			go func() { result <- active.Connect(&rdmacm.ConnParam{PrivateData: []byte("hello")}) }()
			passive, err = l.GetRequest(b.ctx)
			b.ok(err)
			b.Cleanup(passive.Destroy)
			equal(b, "the request's private data", string(passive.Event().Param.PrivateData), "hello")
			equal(b, "the request's domain", passive.QP().PD(), pd)
			return active, passive, result
		}

		b.ok(l.WriteEvent(nil)) // GetRequest passes over it
		active, passive, result := connect()
		b.ok(passive.Accept(&rdmacm.ConnParam{PrivateData: []byte("yes")}))
		b.ok(<-result)
		equal(b, "the reply", string(active.Event().Param.PrivateData), "yes")
		b.quiet(active.Channel())
		b.ok(active.Disconnect())
		equal(b, "the state", active.QP().State(), transport.Ended)
		b.expect(passive, rdmacm.EventDisconnected, nil)

		active, passive, result = connect()
		b.ok(passive.Reject([]byte("no")))
		b.fails(<-result, cmerr.Rejected)
		equal(b, "the last event", active.Event().Type, rdmacm.EventRejected)
		equal(b, "the reason", string(active.Event().Param.PrivateData), "no")

		active, _, result = connect()
		active.Destroy()
		b.fails(<-result, cmerr.Closed)

		ctx, cancel := context.WithTimeout(b.ctx, time.Millisecond)
		defer cancel()
		_, err = l.GetRequest(ctx)
		b.fails(err, context.DeadlineExceeded)
		time.AfterFunc(time.Millisecond, l.Destroy)
		_, err = l.GetRequest(b.ctx)
		b.fails(err, cmerr.Closed)

		_, err = rdmacm.CreateEP(b.m, rdmacm.AddrInfo{Dst: netip.MustParseAddrPort("203.0.113.1:1")}, nil, nil)
		b.fails(err, cmerr.NoRoute)
	})
}
