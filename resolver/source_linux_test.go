package resolver

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestSourceThatIsNotUsableYet(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	labtest.Veth(host, netlab.Port{Name: "cut"}, peer, netlab.Port{Name: "cut"})
	peer.IP("link set cut down")
	host.Sysctl("net.ipv6.conf.cut.accept_dad", "1")
	host.Sysctl("net.ipv6.conf.eth0.accept_dad", "1")
	host.Sysctl("net.ipv6.conf.eth0.dad_transmits", "1000")
	host.Sysctl("net.ipv6.conf.eth0.router_solicitation_delay", "0")
	peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{"2001:db8::8/64"}})
	batch(t, host, "address add 2001:db8::7/64 dev eth0", "address add fe80::7/64 dev eth0", "address add 2001:db8::8/64 dev eth0", "address add 2001:db8:5::1/64 dev cut")
	r := open(t, host, Config{})
	resolveUntil(t, r, peer6, Query{Source: ip("2001:db8::8")}, func(_ Path, err error) bool {
		return strings.Contains(fmt.Sprint(err), "failed duplicate address detection: another host on eth0 has it")
	})
	for source, want := range map[string]string{
		"2001:db8::7":   "is tentative: duplicate address detection on eth0 has not finished",
		"fe80::7%eth0":  "is tentative: duplicate address detection on eth0 has not finished",
		"2001:db8:5::1": "is tentative: duplicate address detection waits for cut to come up",
	} {
		_, err := r.Route(peer6, Query{Source: ip(source)})
		wantError(t, err, cmerr.Invalid, cmerr.PhaseRoute, want)
	}
}

func TestOnlyAddressIsTentative(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	host.Sysctl("net.ipv6.conf.eth0.accept_dad", "1")
	host.Sysctl("net.ipv6.conf.eth0.dad_transmits", "1000")
	batch(t, host, "address flush dev eth0", "address add 2001:db8::7/64 dev eth0")
	_, err := open(t, host, Config{}).Route(peer6, Query{})
	wantError(t, err, cmerr.NoRoute, cmerr.PhaseRoute, "no source address for it")
}

// The source is in a range that a local route gives the host (AnyIP).
func TestSourceThatNoPortHas(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, peer := pair(t)
		prefix := map[bool]string{true: "10.9.0.0/16", false: "2001:db8:9::/64"}[dst.Is4()]
		q := Query{Source: netip.MustParsePrefix(prefix).Addr().Next()}
		peer.IP(fmt.Sprintf("route add %s via %v", prefix, dst.Prev()))
		peer.Listen(fmt.Sprint(":", peerPort))
		r := open(t, host, Config{})
		_, err := r.Route(dst, q)
		wantError(t, err, cmerr.Invalid, cmerr.PhaseRoute, "not an address of this host")

		host.IP("route add local " + prefix + " dev lo")
		if dst.Is6() {
			_, err := r.Route(dst, q)
			wantError(t, err, cmerr.Invalid, cmerr.PhaseRoute, "takes the sysctl ip_nonlocal_bind")
			host.Sysctl("net.ipv6.ip_nonlocal_bind", "1")
		}
		_, confirmed, _ := dataPort(t, host, map[string]*labtest.Capture{"eth0": host.Capture("eth0")}, r, dst, q)
		if confirmed.Source != q.Source || confirmed.Port != "eth0" || confirmed.HardwareAddr != peerMAC {
			t.Errorf("got %s", describe(confirmed))
		}
	})
}

func TestAcceptedOnALinkLocalAddressFromAGlobalOne(t *testing.T) {
	t.Parallel()
	host, _ := twoWays(t)
	host.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::1/64"}})
	local, remote := netip.MustParseAddrPort("[fe80::1%eth0]:7174"), netip.MustParseAddrPort("[2001:db8:1::2]:40000")
	if path, err := open(t, host, Config{}).Confirm(Path{}, local, remote, Query{}); err != nil || path.Port != "eth1" || path.Source != local.Addr() {
		t.Errorf("got %s, %v", describe(path), err)
	}
}

func TestIPv6SettingsOfAPort(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	host.Sysctl("net.ipv6.conf.eth0.mtu", "1300")
	host.IP("route add 2001:db8:1::/48 via 2001:db8::2 mtu 1290")
	r := open(t, host, Config{})
	for dst, want := range map[netip.Addr]int{peer4: 1500, ip("::ffff:192.0.2.2"): 1500, peer6: 1300, ip("2001:db8:1::1"): 1290} {
		if path := mustResolve(t, r, dst, Query{}); path.MTU != want {
			t.Errorf("got %s, want MTU %d", describe(path), want)
		}
	}
	host.Sysctl("net.ipv6.conf.all.disable_ipv6", "1")
	for _, dst := range []netip.Addr{peer6, netip.IPv6Loopback()} {
		_, err := r.Route(dst, Query{})
		wantError(t, err, cmerr.NoRoute, cmerr.PhaseRoute, "disable_ipv6")
	}
}

func TestEveryNameOfAPort(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	host.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::1/64"}})
	peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::2/64"}})
	peer.Listen(fmt.Sprint(":", peerPort))
	r, captures := open(t, host, Config{}), map[string]*labtest.Capture{"eth0": host.Capture("eth0")}
	// "1" is also loopback's index, and the name comes first.
	for _, name := range []string{"uplink", "1", "a%b]", "\xff\xfe", strings.Repeat("x", 15), strings.Repeat("x", 16), strings.Repeat("x", 127)} {
		host.Run("ip", "link", "property", "add", "dev", "eth0", "altname", name)
		if _, confirmed, _ := dataPort(t, host, captures, r, peer4, Query{Device: name}); confirmed.Port != "eth0" {
			t.Errorf("through %q, got %s", name, describe(confirmed))
		}
		if path := mustResolve(t, r, ip("fe80::2").WithZone(name), Query{}); path.Destination != ip("fe80::2%eth0") {
			t.Errorf("in zone %q, got %s", name, describe(path))
		}
	}
}

func TestDeviceHasOnlyARouteForOneSource(t *testing.T) {
	t.Parallel()
	host, _ := twoWays(t)
	dst, by0, by1 := beyond(peer6)
	batchIn(t, host, "-6", fmt.Sprintf("route add %v via %s", dst, by1), "route add default from 2001:db8::1 via "+by0)
	r, captures := open(t, host, Config{}), captureBoth(host)
	for _, source := range []netip.Addr{{}, peer6.Prev()} {
		if _, confirmed, port := dataPort(t, host, captures, r, dst, Query{Device: "eth0", Source: source}); port != "eth0" || confirmed.NextHop != peer6 {
			t.Errorf("data left by %s, and the path is %s", port, describe(confirmed))
		}
	}
}
