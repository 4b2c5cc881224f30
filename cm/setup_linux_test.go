package cm_test

import (
	"context"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/transport"
)

func (r *rig) newQP(cfg transport.QPConfig) *transport.QP {
	r.Helper()
	qp, err := transport.NewPD().NewQP(cfg)
	r.ok(err)
	r.Cleanup(func() { qp.Abort(nil) })
	return qp
}

// Trace runs between the handshake and the start of the queue pair.
func TestLossAfterTheHandshakeLeavesTheQP(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		startServer(peer)
		qp := r.newQP(transport.QPConfig{})
		dial := func(address string, meanwhile func()) error {
			err := errOf(r.m.Dial(r.ctx, address, cm.Params{QP: qp, Trace: func(_ cm.Info, err error) { r.ok(err); meanwhile() }}))
			if qp.State() != transport.Unconnected {
				r.Errorf("after %v, the queue pair is %v", err, qp.State())
			}
			return err
		}
		r.fails(dial(peerAddr.String(), func() {
			// Events come in order, so the manager has heard of the first by the second.
			heard := make(chan struct{}, 100)
			defer r.m.WatchPorts(func(e resolver.PortEvent) {
				if e.Port.Name == "later0" {
					heard <- struct{}{}
				}
			})()
			self.IP("link del eth0")
			self.IP("link add later0 type veth peer name later1")
			<-heard
		}), cmerr.PortRemoved, "", "eth0")

		l := r.listen(cm.ListenConfig{})
		accepted := background(func() (*cm.Conn, error) {
			req, err := l.Next(r.ctx)
			if err != nil {
				return nil, err
			}
			return req.Accept(r.ctx, cm.Params{})
		})
		r.fails(dial(l.Addr().String(), func() {
			r.conn(accepted).QP().Abort(nil)
			r.ok(r.m.Close())
		}), cmerr.Closed, "", "manager")
	})
}

func TestLoserOfASharedQP(t *testing.T) {
	suite(t, func(r *rig) {
		l, qp := r.listen(cm.ListenConfig{}), r.newQP(transport.QPConfig{})
		slow, req := r.request(l, scriptpeer.Request(peerToPeer(cm.NopWrite), nil))
		lost := r.accept(r.ctx, req, cm.Params{QP: qp})
		r.frame(slow)
		client, winner := r.connect(l, cm.Params{}, cm.Params{QP: qp})
		r.ok(slow.Send(scriptpeer.Write(1, 0, nil)))
		r.fails(errOf(lost()), cmerr.InUse, cmerr.PhaseHandshake, "another connection")
		r.terminated(slow, scriptpeer.Cause{2, 0, 5})
		r.talk(client, winner)
	})
}

func TestCloseFailsSetUpsFirst(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		stubborn, req := r.request(l, scriptpeer.Request(nil, nil))
		r.conn(r.accept(r.ctx, req, cm.Params{QP: r.newQP(transport.QPConfig{CloseTimeout: time.Hour})}))
		_, unanswered := r.request(l, scriptpeer.Request(nil, nil))
		mute, dialed := r.scriptedServer(r.ctx, cm.Params{})
		r.frame(mute)

		closed := background(func() (any, error) { return nil, r.m.Close() })
		r.fails(errOf(dialed()), cmerr.Closed, "", "manager")
		r.fails(errOf(unanswered.Accept(r.ctx, cm.Params{})), cmerr.Closed, "", "manager")
		r.ok(stubborn.Reset()) // only now can Close finish
		r.ok(errOf(closed()))
	})
}

func TestListenerCloseRejectsTheKernelsQueue(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{Backlog: 1, MaxHandshakes: 1})
		var peers []*scriptpeer.Peer
		for range 5 {
			peer := r.scriptedClient(l)
			r.ok(peer.SendFrame(scriptpeer.Request(peerToPeer(allNops), nil)))
			peers = append(peers, peer)
		}
		r.ok(l.Close())
		for i, peer := range peers {
			if !r.frame(peer).Has(scriptpeer.FlagReject) {
				r.Errorf("request %d was not rejected", i)
			}
		}
	})
}

func TestInvalidArgumentsLeaveTheBinding(t *testing.T) {
	suite(t, func(r *rig) {
		server, client := r.bind("127.0.0.1:0", cm.BindConfig{}), r.bind("127.0.0.1:0", cm.BindConfig{})
		r.fails(errOf(server.Listen(r.ctx, cm.ListenConfig{Device: "nope"})), cmerr.Invalid, "", "nope")
		r.fails(errOf(client.Dial(r.ctx, server.Addr().String(), cm.Params{Device: "nope"})), cmerr.Invalid, "", "nope")
		r.fails(errOf(r.m.Listen(r.ctx, server.Addr().String(), cm.ListenConfig{})), cmerr.InUse, "", "")
		l, err := server.Listen(r.ctx, cm.ListenConfig{})
		r.ok(err)
		dialed := background(func() (*cm.Conn, error) { return client.Dial(r.ctx, l.Addr().String(), cm.Params{}) })
		r.talk(r.conn(r.accept(r.ctx, r.next(l), cm.Params{})), r.conn(dialed))
	})
}

func TestUnknownNameLeavesTheBinding(t *testing.T) {
	networkSuite(t, func(r *rig, _, _ *labtest.Host) {
		go answerNames(r.nameServer())
		b := r.bind("127.0.0.1:0", cm.BindConfig{})
		r.fails(errOf(b.Dial(r.ctx, "nobody.test.:7174", cm.Params{})), cmerr.NoHost, cmerr.PhaseName, "")
		r.fails(errOf(b.Dial(r.ctx, "127.0.0.1:7174", cm.Params{})), cmerr.Refused, cmerr.PhaseTCP, "")
		r.fails(errOf(b.Listen(r.ctx, cm.ListenConfig{})), cmerr.Closed, cmerr.PhaseBind, "has been used")
	})
}

func TestPortRemovedBetweenBindAndListen(t *testing.T) {
	networkSuite(t, func(r *rig, self, _ *labtest.Host) {
		b := r.bind("192.0.2.1:0", cm.BindConfig{})
		self.IP("link del eth0")
		r.fails(errOf(b.Listen(r.ctx, cm.ListenConfig{})), cmerr.PortRemoved, cmerr.PhaseBind, "removed")
		r.listenOn("127.0.0.9:0", cm.ListenConfig{}) // local, although no port has it
	})
}

func TestTheOtherSidesFieldsAreIgnored(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		r.talk(r.connect(l, cm.Params{SendFirstDelay: -1}, cm.Params{MaxRevision: 1, RequireNop: true}))
		peer, req := r.request(l, scriptpeer.Request(peerToPeer(allNops), nil))
		r.ok(req.RejectWith(cm.Params{Markers: true, Nop: 0xff}))
		if f := r.frame(peer); f.Has(scriptpeer.FlagMarkers) {
			r.Errorf("the reject is %+v", f)
		}
	})
}

// nameServer takes the place of this process's DNS servers, on loopback.
func (r *rig) nameServer() net.PacketConn {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	r.ok(err)
	r.Cleanup(func() { server.Close() })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		conn, err := net.Dial("udp", server.LocalAddr().String())
		if err == nil {
			context.AfterFunc(r.ctx, func() { conn.Close() })
		}
		return conn, err
	}}
	return server
}

// answerNames gives every name the IPv4 addresses ips, until server is closed.
func answerNames(server net.PacketConn, ips ...string) {
	buf := make([]byte, 1500)
	for {
		var m dnsmessage.Message
		n, from, err := server.ReadFrom(buf)
		if err != nil || m.Unpack(buf[:n]) != nil {
			return
		}
		m.Response, m.RecursionAvailable = true, true
		for _, ip := range ips {
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
					Body:   &dnsmessage.AResource{A: netip.MustParseAddr(ip).As4()},
				})
			}
		}
		if reply, err := m.Pack(); err == nil {
			_, _ = server.WriteTo(reply, from)
		}
	}
}

func TestDialTriesTheNextAddress(t *testing.T) {
	networkSuite(t, func(r *rig, _, peer *labtest.Host) {
		peer.IP("addr add 192.0.2.3/24 dev eth0")
		go answerNames(r.nameServer(), "192.0.2.3", "192.0.2.2")
		server := peer.Start(labtest.RoleCommand("serve", "192.0.2.2:7174"))
		server.Await("listening")
		dial := func(ctx context.Context, first cmerr.Code) {
			var tried []error
			c, err := r.m.Dial(ctx, "two.test.:7174", cm.Params{Trace: func(_ cm.Info, err error) { tried = append(tried, err) }})
			r.ok(err)
			if len(tried) != 2 || c.RemoteAddr().String() != "192.0.2.2:7174" {
				r.Fatalf("reached %v after %v", c.RemoteAddr(), tried)
			}
			r.fails(tried[0], first, cmerr.PhaseTCP, "192.0.2.3")
		}
		dial(r.ctx, cmerr.Refused)
		peer.Nft("table ip t { chain in { type filter hook input priority 0; ip daddr 192.0.2.3 drop; }; }")
		dial(r.within(6*time.Second), cmerr.Timeout)
	})
}

func TestCloseEndsANameLookUp(t *testing.T) {
	networkSuite(t, func(r *rig, _, _ *labtest.Host) {
		server := r.nameServer()
		dialed := background(func() (*cm.Conn, error) { return r.m.Dial(r.ctx, "silent.test.:7174", cm.Params{}) })
		_, _, err := server.ReadFrom(make([]byte, 1500))
		r.ok(err)
		r.ok(r.m.Close())
		r.fails(errOf(dialed()), cmerr.Closed, cmerr.PhaseName, "manager")
		go answerNames(server) // lets the abandoned look-up finish
	})
}
