package routing

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestPortablePortsAgreeWithNetlink(t *testing.T) {
	host, _, k := open(t)
	host.IP("address add 198.51.100.1/25 dev eth0")
	host.IP("address add 203.0.113.1/30 dev eth0 label eth0:1")
	host.IP("link add bare type veth peer name bare2")
	describe := func(ports []Port) string {
		var lines []string
		for _, p := range ports {
			lines = append(lines, fmt.Sprintln(p.Index, p.Name, p.Type, p.State, p.Carrier, p.MTU, p.HardwareAddr, p.GID,
				slices.SortedFunc(slices.Values(p.Addrs), netip.Prefix.Compare)))
		}
		slices.Sort(lines)
		return strings.Join(lines, "")
	}
	for name, list := range map[string]func() ([]Port, error){"package net": PortablePorts, "ioctl": ioctlInterfaces} {
		labtest.Eventually(t, func() error { // a new link's flags and link-local address settle late
			want, err := k.Ports()
			labtest.Check(t, err)
			var got []Port
			labtest.Check(t, host.Do(func() (err error) { got, err = list(); return err }))
			if describe(got) != describe(want) {
				return fmt.Errorf("%s lists\n%sand netlink\n%s", name, describe(got), describe(want))
			}
			return nil
		})
	}
}

func TestPortableRouteAgreesWithNetlink(t *testing.T) {
	host, peer, k := open(t)
	labtest.Veth(host, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.0/31", "2001:db8:1::1/64"}}, peer, netlab.Port{Name: "eth1"})
	host.IP("route add 203.0.113.0/24 via 192.0.2.2")
	host.IP("route add 203.0.113.0/24 via 198.51.100.1 metric 9")
	host.IP("route add 2001:db8:9::/64 via 2001:db8:1::2")
	host.IP("route add prohibit 10.1.0.0/16")
	host.IP("route add blackhole 10.2.0.0/16")
	ports, err := k.Ports()
	labtest.Check(t, err)

	for _, tt := range []struct {
		dst, source, device string
		code                cmerr.Code
	}{
		{dst: "192.0.2.2"}, {dst: "::ffff:192.0.2.2"}, {dst: "2001:db8::2"}, {dst: "198.51.100.1"},
		{dst: "203.0.113.9"}, {dst: "203.0.113.9", device: "eth1"}, {dst: "2001:db8:9::9"},
		{dst: "192.0.2.2", source: "192.0.2.1"},
		{dst: "fe80::9%eth1"}, {dst: "fe80::9%2"}, {dst: "fe80::9", device: "eth1"},
		{dst: "127.0.0.1"}, {dst: "127.1.2.3"}, {dst: "::1"}, {dst: "192.0.2.1"}, {dst: "2001:db8:1::1"},
		{dst: "10.0.0.1", code: cmerr.NoRoute},
		{dst: "10.1.0.1", code: cmerr.NoRoute},
		{dst: "10.2.0.1", code: cmerr.NoRoute},
		{dst: "2001:db8:8::1", code: cmerr.NoRoute},
		{dst: "192.0.2.255", code: cmerr.Invalid},
		{dst: "224.0.0.1", code: cmerr.Invalid},
		{dst: "fe80::9", code: cmerr.Invalid},
		{dst: "fe80::9%eth7", code: cmerr.Invalid},
		{dst: "fe80::9%eth0", device: "eth1", code: cmerr.Invalid},
		{dst: "192.0.2.2", device: "2", code: cmerr.Invalid},
		{dst: "192.0.2.2", source: "192.0.2.9", code: cmerr.Invalid},
		{dst: "2001:db8::2", source: "2001:db8::9", code: cmerr.Invalid},
		{dst: "192.0.2.2", source: "127.0.0.1", code: cmerr.Invalid},
	} {
		f := Flow{Destination: netip.MustParseAddr(tt.dst), Device: tt.device}
		f.Source, _ = netip.ParseAddr(tt.source)
		var got Route
		err := host.Do(func() (err error) {
			got, err = PortableRoute(f, ports, func(fd uintptr) error { return unix.BindToDevice(int(fd), f.Device) })
			return err
		})
		want, wantErr := k.Route(f)
		if cmerr.CodeOf(err) != tt.code || cmerr.CodeOf(wantErr) != tt.code {
			t.Errorf("%+v: the errors are %v and, from netlink, %v", tt, err, wantErr)
		}
		if want.NextHop != want.Destination {
			want.NextHop = netip.Addr{} // only netlink knows a gateway
		}
		describe := func(r Route) string {
			return fmt.Sprint(r.Destination, r.Source, r.NextHop, r.Port.Name, r.MTU, r.Local)
		}
		if describe(got) != describe(want) {
			t.Errorf("%+v: got %s, and from netlink %s", tt, describe(got), describe(want))
		}
	}
}
