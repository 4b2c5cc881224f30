package rdmacm_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/transport"
)

var (
	near = netip.MustParseAddrPort("192.0.2.1:0")
	far  = netip.MustParseAddrPort("192.0.2.2:7174")
)

// remotePeer accepts every request, and calls back if its private data is an
// address.
func remotePeer([]string) error {
	ctx := context.Background()
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	l, err := m.Listen(ctx, far.String(), cm.ListenConfig{})
	if err != nil {
		return err
	}
	fmt.Println("listening")
	for {
		req, err := l.Next(ctx)
		if err != nil {
			return err
		}
		if _, err := req.Accept(ctx, cm.Params{}); err != nil {
			return err
		}
		if addr := req.PrivateData(); len(addr) > 0 {
			go m.Dial(ctx, string(addr), cm.Params{}) //nolint:errcheck // the test watches the other end
		}
	}
}

// cable joins this host to a new one, where remotePeer runs.
func (b bench) cable() (self, peer *labtest.Host) {
	self, peer = labtest.Self(b), labtest.NewHost(b, "peer")
	labtest.Pair(self, peer, 1500)
	b.Cleanup(func() {
		if link, err := self.Netlink.LinkByName("eth0"); err == nil {
			b.ok(self.Netlink.LinkDel(link))
		}
	})
	peer.Start(labtest.RoleCommand("peer")).Await("listening")
	return self, peer
}

// callBack returns a connection to remotePeer, and its request to l.
func (b bench) callBack(l *rdmacm.ID) (active, request *rdmacm.ID) {
	b.Helper()
	addr := netip.AddrPortFrom(near.Addr(), l.LocalAddr().Port())
	active = b.dial(far, &rdmacm.ConnParam{PrivateData: []byte(addr.String())})
	b.expect(active, rdmacm.EventEstablished, nil)
	return active, b.request(l)
}

func TestAddrChangeAndDeviceRemoval(t *testing.T) {
	bothWays(t, func(b bench) {
		self, peer := b.cable()
		wildcard := b.listen(none, 0)
		local, _ := b.pair()

		ids := map[string]*rdmacm.ID{"bound": b.id(), "listener": b.listen(near, 0), "resolved": b.route(b.id(), far)}
		b.ok(ids["bound"].BindAddr(near))
		ids["active"], ids["passive"] = b.callBack(wildcard)
		b.ok(ids["passive"].Accept(nil))
		b.expect(ids["passive"], rdmacm.EventEstablished, nil)
		_, ids["request"] = b.callBack(wildcard)
		silent := peer.Listen("192.0.2.2:0")
		ids["connecting"] = b.dial(silent.Addr().(*net.TCPAddr).AddrPort(), nil)
		held, err := silent.Accept()
		b.ok(err)
		defer held.Close()
		b.ok(ids["active"].QP().PostRecv(transport.RecvWR{}))
		blocking := b.idOn(nil)
		b.ok(blocking.BindAddr(near))
		b.ok(blocking.Listen(0))
		woken := make(chan error, 1)
		go func() { _, err := blocking.GetRequest(b.ctx); woken <- err }()

		b.ok(self.Netlink.LinkSetMTU(self.Link("eth0"), 1400)) // no event
		b.ok(self.Netlink.LinkSetHardwareAddr(self.Link("eth0"), net.HardwareAddr{2, 0, 0, 0, 0, 9}))
		for name, id := range ids {
			b.Log(name)
			equal(b, "the device", id.Device(), "eth0")
			b.expect(id, rdmacm.EventAddrChange, nil)
		}
		equal(b, "the connection's state", ids["active"].QP().State(), transport.Connected)

		b.ok(self.Netlink.LinkDel(self.Link("eth0")))
		for name, id := range ids {
			b.Log(name)
			b.expect(id, rdmacm.EventDeviceRemoval, cmerr.PortRemoved)
		}
		b.flushed(ids["active"].RecvCQ())
		b.fails(<-woken, cmerr.PortRemoved)
		b.fails(ids["resolved"].Connect(nil), cmerr.PortRemoved)
		for _, id := range ids {
			id.DestroyQP()
			b.quiet(id.Channel())
		}

		b.quiet(local.Channel())
		b.cable()
		b.callBack(wildcard)
	})
}

func TestResolutionFailures(t *testing.T) {
	bothWays(t, func(b bench) {
		self, _ := b.cable()
		id := b.id()
		b.ok(id.ResolveAddr(none, netip.MustParseAddrPort("203.0.113.1:1"), 0))
		b.expect(id, rdmacm.EventAddrError, cmerr.NoRoute)
		b.ok(id.ResolveAddr(none, netip.MustParseAddrPort("192.0.2.77:1"), 20*time.Millisecond))
		b.expect(id, rdmacm.EventAddrError, cmerr.Timeout)

		self.IP("route add 203.0.113.0/24 via 192.0.2.2")
		labtest.Eventually(b, func() error {
			b.ok(id.ResolveAddr(none, netip.MustParseAddrPort("203.0.113.1:1"), 0))
			ev, err := id.Channel().GetEvent(b.ctx)
			b.ok(err)
			return ev.Err
		})
		equal(b, "the source", id.LocalAddr().Addr(), near.Addr())
		self.IP("route del 203.0.113.0/24")
		labtest.Eventually(b, func() error { // unlike a connect, a resolution does not wait for the notification
			if _, err := b.m.Resolve(b.ctx, id.PeerAddr().Addr(), resolver.Query{}); err == nil {
				return errors.New("the route is still cached")
			}
			return nil
		})
		b.ok(id.ResolveRoute(0))
		b.expect(id, rdmacm.EventRouteError, cmerr.NoRoute)

		waiting := b.id()
		b.ok(waiting.ResolveAddr(none, netip.MustParseAddrPort("192.0.2.78:1"), 0))
		b.fails(waiting.ResolveRoute(0), cmerr.Invalid)
		waiting.Destroy()
		b.quiet(waiting.Channel())
	})
}

func TestTOSReachesTheWire(t *testing.T) {
	const ipTOS, ipProtocol, tcpSource, tcpFlags, psh = 15, 23, 34, 47, 8 // offsets in an Ethernet frame, and a flag
	bothWays(t, func(b bench) {
		self, _ := b.cable()
		capture := self.Capture("eth0")
		l := b.id()
		b.ok(l.SetTOS(0x20))
		b.ok(l.Listen(0))
		active := b.route(b.id(), far)
		b.ok(active.SetTOS(0x40))
		b.ok(active.Connect(&rdmacm.ConnParam{PrivateData: fmt.Appendf(nil, "192.0.2.1:%d", l.LocalAddr().Port())}))
		passive := b.request(l)
		b.ok(passive.Accept(nil))
		b.expect(passive, rdmacm.EventEstablished, nil)

		// Sockets that earlier tests closed may still be retransmitting.
		want := map[uint16]byte{passive.LocalAddr().Port(): 0x20, active.LocalAddr().Port(): 0x40}
		seen := map[uint16]bool{}
		for _, f := range capture.Frames() {
			d := f.Data
			if !f.Outgoing || len(d) <= tcpFlags || d[12] != 8 || d[13] != 0 || d[ipProtocol] != 6 || d[tcpFlags]&psh == 0 {
				continue
			}
			if port := binary.BigEndian.Uint16(d[tcpSource:]); want[port] != 0 {
				seen[port] = true
				equal(b, "the type of service", d[ipTOS], want[port])
			}
		}
		equal(b, "the number of connections seen", len(seen), 2)
	})
}
