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
	const ports, reserved = 20, 40007
	onOwnHost(t, func(b bench, self *labtest.Host) {
		self.Sysctl("net.ipv4.ip_local_port_range", "40000 40020")
		self.Sysctl("net.ipv4.ip_local_reserved_ports", fmt.Sprint(reserved))
		resolved := func(src, dst netip.AddrPort) *rdmacm.ID {
			id := b.idOn(nil)
			b.ok(id.ResolveAddr(src, dst, 0))
			b.ok(id.ResolveRoute(0))
			return id
		}
		var servers []netip.AddrPort
		for i := range 5 {
			servers = append(servers, b.acceptAll(fmt.Sprint("127.0.0.1:", 7174+i)))
		}

		for i := range 3 * ports { // each leaves a TIME_WAIT
			id := resolved([]netip.AddrPort{none, loopback}[i%2], servers[i%3])
			b.ok(id.Connect(nil))
			if port := id.LocalAddr().Port(); port < 40000 || port > 40020 || port == reserved {
				b.Errorf("connection %d is from port %d", i, port)
			}
			b.ok(id.Disconnect())
		}
		_, err := b.m.Dial(b.ctx, servers[3].String(), cm.Params{})
		b.ok(err)

		for range ports {
			b.ok(resolved(none, servers[4]).Connect(nil))
		}
		err = resolved(none, servers[4]).Connect(nil)
		if b.fails(err, cmerr.InUse); !strings.Contains(err.Error(), "run out of source ports") {
			b.Errorf("got %v", err)
		}
	})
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
