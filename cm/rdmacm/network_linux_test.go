package rdmacm_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// onOwnHost is bothWays for a test that changes the host's settings.
func onOwnHost(t *testing.T, f func(b bench, self *labtest.Host)) {
	t.Parallel()
	eachWay(t, func(t *testing.T, daemon bool) {
		t.Parallel()
		labtest.Run(t, func(t *testing.T, self *labtest.Host) { f(newBench(t, daemon), self) })
	})
}

// in returns a bench whose manager was opened on a thread in h.
func (b bench) in(h *labtest.Host) bench {
	b.ok(h.Do(func() (err error) { b.m, err = cm.Open(cm.Config{}); return err }))
	b.Cleanup(func() { b.m.Close() })
	return b
}

// acceptAll returns the address of a listener that accepts every request.
func (b bench) acceptAll(address string) netip.AddrPort {
	l, err := b.m.Listen(b.ctx, address, cm.ListenConfig{})
	b.ok(err)
	go func() {
		for req, err := l.Next(b.ctx); err == nil; req, err = l.Next(b.ctx) {
			_, _ = req.Accept(b.ctx, cm.Params{}) // the test watches the other end
		}
	}()
	return l.Addr()
}

func TestSourcePortsAreShared(t *testing.T) {
	const ports, first, last, reserved = 100, 40000, 40100, 40007
	for _, host := range []string{"127.0.0.1", "[2001:db8::2]"} {
		t.Run(host, func(t *testing.T) {
			onOwnHost(t, func(b bench, self *labtest.Host) {
				self.Sysctl("net.ipv4.ip_local_port_range", fmt.Sprint(first, last))
				self.Sysctl("net.ipv4.ip_local_reserved_ports", fmt.Sprint(reserved))
				serving, source := b, loopback
				if host != "127.0.0.1" { // where TIME_WAIT is never cut short
					peer := labtest.NewHost(b, "peer")
					labtest.Pair(self, peer, 1500)
					serving, source = b.in(peer), netip.MustParseAddrPort("[2001:db8::1]:0")
				}
				resolved := func(src, dst netip.AddrPort) *rdmacm.ID {
					id := b.idOn(nil)
					b.ok(id.ResolveAddr(src, dst, 0))
					b.ok(id.ResolveRoute(0))
					return id
				}
				var servers []netip.AddrPort
				for i := range 6 {
					servers = append(servers, serving.acceptAll(fmt.Sprint(host, ":", 7174+i)))
				}

				for i := range 3 * ports { // each leaves a TIME_WAIT
					id := resolved([]netip.AddrPort{none, source}[i/4%2], servers[i%4])
					b.ok(id.Connect(nil))
					if port := id.LocalAddr().Port(); port < first || port > last || port == reserved {
						b.Errorf("connection %d is from port %d", i, port)
					}
					b.ok(id.Disconnect())
					id.Destroy()
				}
				_, err := b.m.Dial(b.ctx, servers[4].String(), cm.Params{})
				b.ok(err)

				for range ports {
					b.ok(resolved(none, servers[5]).Connect(nil))
				}
				_, err = b.m.Dial(b.ctx, servers[5].String(), cm.Params{})
				for _, err := range []error{err, resolved(none, servers[5]).Connect(nil), resolved(source, servers[5]).Connect(nil)} {
					if b.fails(err, cmerr.InUse); !strings.Contains(err.Error(), "run out of source ports") {
						b.Errorf("got %v", err)
					}
				}
			})
		})
	}
}

// The ids that came first have reserved every port.
func TestAReservedPortIsSharedToo(t *testing.T) {
	onOwnHost(t, func(b bench, self *labtest.Host) {
		self.Sysctl("net.ipv4.ip_local_port_range", "40000 40001")
		one, other := b.acceptAll("127.0.0.1:7174"), b.acceptAll("127.0.0.1:7175")
		ids := []*rdmacm.ID{b.route(b.id(), one), b.route(b.id(), other), b.route(b.id(), one), b.route(b.id(), other)}
		for _, id := range slices.Backward(ids) {
			b.ok(id.Connect(nil))
			b.expect(id, rdmacm.EventEstablished, nil)
		}
	})
}

func TestBindAddrOfAnAddressThatNoPortHas(t *testing.T) {
	onOwnHost(t, func(b bench, self *labtest.Host) {
		b.cable()
		self.Sysctl("net.ipv4.ip_nonlocal_bind", "1")
		l := b.listen(netip.MustParseAddrPort("192.0.2.9:7174"), 0)
		equal(b, "the device", l.Device(), "")
		self.IP("addr add 192.0.2.9/24 dev eth0")
		b.dial(l.LocalAddr(), nil)
		equal(b, "the request's device", b.request(l).Device(), "eth0")
	})
}

func TestResolveAddrHonoursItsLimit(t *testing.T) {
	onOwnHost(t, func(b bench, self *labtest.Host) {
		_, peer := b.cable()
		self.Sysctl("net.ipv4.neigh.eth0.retrans_time_ms", "100")
		late, patient, hasty := netip.MustParseAddrPort("192.0.2.3:7174"), b.id(), b.id()
		b.ok(patient.ResolveAddr(none, late, labtest.Patience))
		b.ok(hasty.ResolveAddr(none, late, 0))
		b.expect(hasty, rdmacm.EventAddrError, cmerr.Unreachable)
		peer.IP("addr add 192.0.2.3/24 dev eth0")
		b.expect(patient, rdmacm.EventAddrResolved, nil)
	})
}

func TestAnIDOutlivesAPortThatItDoesNotNeed(t *testing.T) {
	onOwnHost(t, func(b bench, self *labtest.Host) {
		_, peer := b.cable()
		labtest.Veth(self, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24"}}, peer, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.2/24"}})
		self.IP("addr add 203.0.113.1/32 dev lo")
		self.IP("route add 192.0.2.2 via 198.51.100.2 src 203.0.113.1")
		peer.IP("route add 203.0.113.1 via 192.0.2.1")
		peer.Sysctl("net.ipv4.conf.all.rp_filter", "0")
		id := b.route(b.id(), far)
		self.IP("link del eth1")
		labtest.Eventually(b, func() error {
			if id.Device() == "eth1" {
				return errors.New("the removal has not been noticed")
			}
			return nil
		})
		b.ok(id.Connect(nil))
		b.expect(id, rdmacm.EventEstablished, nil)
	})
}

func TestIDsKeepToTheirManagersNamespace(t *testing.T) {
	onOwnHost(t, func(b bench, self *labtest.Host) {
		peer := labtest.NewHost(b, "peer")
		labtest.Veth(self, netlab.Port{Name: "near0", Addrs: []string{"192.0.2.1/24"}}, peer, netlab.Port{Name: "far0", Addrs: []string{"192.0.2.2/24"}})
		there := b.in(peer)
		l := there.listen(far, 0)
		b.dial(far, nil)
		equal(b, "the request's device", there.request(l).Device(), "far0")

		l = b.listen(netip.AddrPortFrom(near.Addr(), 0), 0)
		id := there.dial(l.LocalAddr(), nil)
		equal(b, "the caller's device", id.Device(), "far0")
		equal(b, "the caller", b.request(l).PeerAddr(), netip.AddrPortFrom(far.Addr(), id.LocalAddr().Port()))
	})
}

func TestConnectedIDsOutliveTheirUplink(t *testing.T) {
	onOwnHost(t, func(b bench, self *labtest.Host) {
		peer := labtest.NewHost(b, "peer")
		labtest.Pair(self, peer, 1500)
		labtest.Veth(self, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24"}}, peer, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.2/24"}})
		for i, h := range []*labtest.Host{self, peer} {
			h.IP(fmt.Sprintf("addr add 203.0.113.%d/32 dev lo", i+1))
			h.IP(fmt.Sprintf("route add 203.0.113.0/24 via 192.0.2.%d src 203.0.113.%d metric 1", 2-i, i+1))
			h.IP(fmt.Sprintf("route add 203.0.113.0/24 via 198.51.100.%d src 203.0.113.%d metric 2", 2-i, i+1))
		}
		there := b.in(peer)
		connect := func(from, to bench, address string) [2]*rdmacm.ID {
			l := to.listen(netip.MustParseAddrPort(address), 0)
			active := from.route(from.id(), l.LocalAddr())
			b.ok(active.Connect(nil))
			passive := to.request(l)
			b.ok(passive.Accept(nil))
			b.expect(active, rdmacm.EventEstablished, nil)
			b.expect(passive, rdmacm.EventEstablished, nil)
			return [2]*rdmacm.ID{active, passive}
		}
		out, in := connect(b, there, "203.0.113.2:7174"), connect(there, b, "203.0.113.1:7174")
		doomed := b.listen(netip.AddrPortFrom(near.Addr(), 0), 0)

		self.IP("link del eth0")
		b.expect(doomed, rdmacm.EventDeviceRemoval, cmerr.PortRemoved)
		for _, ends := range [][2]*rdmacm.ID{out, in} {
			for i, id := range ends {
				b.ok(id.Conn().Send(b.ctx, []byte("hello")))
				got, err := ends[1-i].Conn().RecvMessage(b.ctx)
				b.ok(err)
				equal(b, "the message", string(got), "hello")
				b.quiet(id.Channel())
			}
		}
		self.IP("link del eth1")
		b.expect(out[0], rdmacm.EventDeviceRemoval, cmerr.PortRemoved)
		b.expect(in[1], rdmacm.EventDeviceRemoval, cmerr.PortRemoved)
	})
}
