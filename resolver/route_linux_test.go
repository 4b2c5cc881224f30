package resolver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/routing"
)

// describe gives the parts of a path that a test can know beforehand.
func describe(p Path) string {
	s := fmt.Sprintf("%v from %v by %s via %v at %v mtu %d %s", p.Destination, p.Source, p.Port, p.NextHop, p.HardwareAddr, p.MTU, p.Origin)
	if p.Predicted {
		s += " predicted"
	}
	return s
}

func TestPaths(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	host.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::1/64", "192.0.2.11/24"}})
	peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::2/64"}})
	batch(t, host,
		"route add 198.51.100.0/24 via 192.0.2.2 mtu 1400",
		"route add 203.0.113.0/24 via inet6 fe80::2 dev eth0",
		"route add 2001:db8:1::/48 via fe80::2 dev eth0",
		"route add 2001:db8:2::/48 from 2001:db8::1 via 2001:db8::2",
		"route add local 10.9.0.0/16 dev lo")
	index := host.Link("eth0").Attrs().Index
	r := open(t, host, Config{})

	const at = " at 02:00:00:00:00:02 "
	for _, c := range []struct {
		dst  string
		q    Query
		want string
	}{
		{"192.0.2.2", Query{}, "192.0.2.2 from 192.0.2.1 by eth0 via 192.0.2.2" + at + "mtu 1500 probe"},
		{"192.0.2.2", Query{}, "192.0.2.2 from 192.0.2.1 by eth0 via 192.0.2.2" + at + "mtu 1500 cache"},
		{"::ffff:192.0.2.2", Query{Source: ip("::ffff:192.0.2.11")}, "192.0.2.2 from 192.0.2.11 by eth0 via 192.0.2.2" + at + "mtu 1500 cache"},
		{"192.0.2.2", Query{Source: ip("::"), Device: "eth0"}, "192.0.2.2 from 192.0.2.1 by eth0 via 192.0.2.2" + at + "mtu 1500 cache"},
		{"198.51.100.7", Query{}, "198.51.100.7 from 192.0.2.1 by eth0 via 192.0.2.2" + at + "mtu 1400 cache"},
		{"203.0.113.7", Query{}, "203.0.113.7 from 192.0.2.1 by eth0 via fe80::2" + at + "mtu 1500 probe"},
		{"2001:db8::2", Query{}, "2001:db8::2 from 2001:db8::1 by eth0 via 2001:db8::2" + at + "mtu 1500 probe"},
		{"2001:db8::2%lo", Query{}, "2001:db8::2 from 2001:db8::1 by eth0 via 2001:db8::2" + at + "mtu 1500 cache"},
		{"2001:db8:1::7", Query{}, "2001:db8:1::7 from 2001:db8::1 by eth0 via fe80::2" + at + "mtu 1500 cache"},
		{"2001:db8:2::7", Query{}, "2001:db8:2::7 from 2001:db8::1 by eth0 via 2001:db8::2" + at + "mtu 1500 cache"},
		{"fe80::2%eth0", Query{}, "fe80::2%eth0 from fe80::1%eth0 by eth0 via fe80::2%eth0" + at + "mtu 1500 cache"},
		{fmt.Sprint("fe80::2%", index), Query{}, "fe80::2%eth0 from fe80::1%eth0 by eth0 via fe80::2%eth0" + at + "mtu 1500 cache"},
		{"fe80::2", Query{Device: "eth0", Source: ip("fe80::1")}, "fe80::2%eth0 from fe80::1%eth0 by eth0 via fe80::2%eth0" + at + "mtu 1500 cache"},
		{"192.0.2.1", Query{}, "192.0.2.1 from 192.0.2.1 by eth0 via 192.0.2.1 at 02:00:00:00:00:01 mtu 65536 local"},
		{"192.0.2.1", Query{Device: "eth0"}, "192.0.2.1 from 192.0.2.1 by eth0 via 192.0.2.1 at 02:00:00:00:00:01 mtu 65536 local"},
		{"2001:db8::1", Query{}, "2001:db8::1 from 2001:db8::1 by eth0 via 2001:db8::1 at 02:00:00:00:00:01 mtu 65536 local"},
		{"fe80::1%eth0", Query{}, "fe80::1%eth0 from fe80::1%eth0 by eth0 via fe80::1%eth0 at 02:00:00:00:00:01 mtu 65536 local"},
		{"127.0.0.1", Query{}, "127.0.0.1 from 127.0.0.1 by lo via 127.0.0.1 at  mtu 65536 local"},
		{"127.0.0.1", Query{Device: "lo"}, "127.0.0.1 from 127.0.0.1 by lo via 127.0.0.1 at  mtu 65536 local"},
		{"127.1.2.3", Query{Source: ip("127.0.0.9")}, "127.1.2.3 from 127.0.0.9 by lo via 127.1.2.3 at  mtu 65536 local"},
		{"10.9.1.1", Query{}, "10.9.1.1 from 10.9.1.1 by lo via 10.9.1.1 at  mtu 65536 local"},
		{"::1", Query{}, "::1 from ::1 by lo via ::1 at  mtu 65536 local"},
	} {
		path, err := r.Resolve(t.Context(), ip(c.dst), c.q)
		if got := describe(path); err != nil || got != c.want {
			t.Errorf("%s, %+v:\n got %s, %v\nwant %s", c.dst, c.q, got, err, c.want)
		}
		if path.Port == "eth0" && (path.SourceGID.String() != "0200:0000:0001:0000:0000:0000:0000:0000" || path.PortIndex != index) {
			t.Errorf("%s: source GID %v on port number %d", c.dst, path.SourceGID, path.PortIndex)
		}
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	labtest.Veth(host, netlab.Port{Name: "cut", Addrs: []string{"10.5.0.1/24"}}, peer, netlab.Port{Name: "cut"})
	labtest.Veth(host, netlab.Port{Name: "off", Addrs: []string{"10.6.0.1/24"}}, peer, netlab.Port{Name: "off"})
	labtest.Veth(host, netlab.Port{Name: "eth1", Addrs: []string{"10.7.0.1/24", "2001:db8:7::1/64"}}, peer, netlab.Port{Name: "eth1"})
	peer.IP("link set cut down")
	batch(t, host, "link set off down",
		"route add blackhole 10.1.0.0/16", "route add prohibit 10.2.0.0/16", "route add unreachable 10.3.0.0/16", "route add throw 10.4.0.0/16",
		"route add blackhole 2001:db8:1::/48", "route add prohibit 2001:db8:2::/48", "route add unreachable 2001:db8:3::/48")
	r, capture := open(t, host, Config{}), host.Capture("eth0")

	for _, c := range []struct {
		dst   string
		q     Query
		code  cmerr.Code
		errno syscall.Errno
		text  string
	}{
		{"", Query{}, cmerr.Invalid, unix.EINVAL, "no destination"},
		{"fe80::2", Query{}, cmerr.Invalid, unix.EINVAL, "needs a zone"},
		{"2001:db8::2", Query{Source: ip("fe80::1")}, cmerr.Invalid, unix.EINVAL, "needs a zone"},
		{"fe80::2%nope", Query{}, cmerr.Invalid, unix.ENODEV, `no port named "nope"`},
		{"fe80::2%999", Query{}, cmerr.Invalid, unix.ENODEV, `no port named "999"`},
		{"fe80::2%eth0", Query{Device: "eth1"}, cmerr.Invalid, unix.EINVAL, "both eth1 and eth0"},
		{"192.0.2.2", Query{Device: "eth0\x00\x1b"}, cmerr.Invalid, unix.ENODEV, `no port named "eth0\x00\x1b"`},
		{"192.0.2.2", Query{Device: strings.Repeat("x", 70000)}, cmerr.Invalid, unix.ENODEV, "no port named"},
		{"0.0.0.0", Query{}, cmerr.Invalid, unix.EINVAL, "unspecified"},
		{"::", Query{}, cmerr.Invalid, unix.EINVAL, "unspecified"},
		{"::ffff:0.0.0.0", Query{}, cmerr.Invalid, unix.EINVAL, "unspecified"},
		{"255.255.255.255", Query{}, cmerr.Invalid, unix.EINVAL, "broadcast"},
		{"192.0.2.255", Query{}, cmerr.Invalid, unix.EINVAL, "broadcast"},
		{"224.0.0.1", Query{}, cmerr.Invalid, unix.EINVAL, "multicast"},
		{"ff02::1%eth0", Query{}, cmerr.Invalid, unix.EINVAL, "multicast"},
		{"192.0.2.2", Query{Source: ip("2001:db8::1")}, cmerr.Invalid, unix.EINVAL, "families"},
		{"192.0.2.2", Query{Source: ip("192.0.2.9")}, cmerr.Invalid, unix.EADDRNOTAVAIL, "192.0.2.9 is not an address of this host"},
		{"192.0.2.2", Query{Source: ip("192.0.2.255")}, cmerr.Invalid, unix.EADDRNOTAVAIL, "not an address of this host"},
		{"2001:db8::2", Query{Source: ip("2001:db8::9")}, cmerr.Invalid, unix.EADDRNOTAVAIL, "not an address of this host"},
		{"fe80::2%eth0", Query{Source: ip("fe80::9")}, cmerr.Invalid, unix.EADDRNOTAVAIL, "not an address of port eth0"},
		{"192.0.2.2", Query{Source: ip("127.0.0.1")}, cmerr.Invalid, unix.EINVAL, "loopback"},
		{"2001:db8::2", Query{Source: ip("::1")}, cmerr.Invalid, unix.EINVAL, "loopback"},
		{"10.1.0.1", Query{}, cmerr.NoRoute, unix.EINVAL, "blackhole"},
		{"10.2.0.1", Query{}, cmerr.NoRoute, unix.EACCES, "prohibit"},
		{"10.3.0.1", Query{}, cmerr.NoRoute, unix.EHOSTUNREACH, `"unreachable"`},
		{"10.4.0.1", Query{}, cmerr.NoRoute, unix.ENETUNREACH, "no entry"},
		{"2001:db8:1::1", Query{}, cmerr.NoRoute, unix.EINVAL, "blackhole"},
		{"2001:db8:2::1", Query{}, cmerr.NoRoute, unix.EACCES, "prohibit"},
		{"2001:db8:3::1", Query{}, cmerr.NoRoute, unix.EHOSTUNREACH, `"unreachable"`},
		{"2001:db8:4::1", Query{}, cmerr.NoRoute, unix.ENETUNREACH, "no entry"},
		{"192.0.2.2", Query{Device: "lo"}, cmerr.NoRoute, unix.ENETUNREACH, "through lo"},
		{"2001:db8::2", Query{Device: "eth1", Source: ip("2001:db8:7::1")}, cmerr.NoRoute, unix.ENETUNREACH, "through eth1"},
		{"10.6.0.2", Query{Device: "off"}, cmerr.NoRoute, unix.ENETUNREACH, "port off is down"},
		{"10.5.0.2", Query{}, cmerr.Unreachable, unix.ENETDOWN, "port cut has no carrier"},
	} {
		dst, _ := netip.ParseAddr(c.dst)
		phase := cmerr.PhaseRoute
		if c.code == cmerr.Unreachable {
			phase = cmerr.PhaseNeighbor
		}
		path, err := r.Resolve(t.Context(), dst, c.q)
		wantError(t, err, c.code, phase, c.text)
		if !errors.Is(err, c.errno) || path != (Path{}) || len(err.Error()) > 200 {
			t.Errorf("%s: got %+v, %v, want no path and a short error for %v", c.dst, path, err, c.errno)
		}
	}
	if s := r.Stats(); s.Probes != 0 || s.Failures == 0 || requests(capture, peer4)+requests(capture, peer6) != 0 {
		t.Errorf("a refusal waited for the wire: %+v", s)
	}

	// The kernel may take a second to announce the carrier's return.
	batch(t, peer, "address add 10.5.0.2/24 dev cut", "link set cut up")
	mustResolve(t, r, ip("10.5.0.2"), Query{})
}

func TestLinkKinds(t *testing.T) {
	t.Parallel()
	for kind, commands := range map[string][]string{
		"bridge":  {"link add top type bridge", "link set eth0 master top"},
		"macvlan": {"link add top link eth0 type macvlan mode bridge"},
		"vxlan":   {"link add top type vxlan id 7 remote 192.0.2.FAR dstport 4789 dev eth0"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			host, peer := pair(t)
			for i, h := range []*labtest.Host{host, peer} {
				batch(t, h, strings.ReplaceAll(strings.Join(commands, "\n"), "FAR", fmt.Sprint(2-i)))
				h.Configure(netlab.Port{
					Name: "top", MAC: fmt.Sprint("02:00:00:00:07:0", i+1), MTU: 1400,
					Addrs: []string{fmt.Sprintf("10.7.0.%d/24", i+1), fmt.Sprintf("2001:db8:7::%d/64", i+1)},
				})
				h.Sysctl("net.ipv4.conf.all.arp_ignore", "1")
				labtest.Check(t, h.AwaitUp("top"))
			}
			r := open(t, host, Config{})
			for dst, source := range map[string]string{"10.7.0.2": "10.7.0.1", "2001:db8:7::2": "2001:db8:7::1"} {
				want := fmt.Sprintf("%s from %s by top via %[1]s at 02:00:00:00:07:02 mtu 1400 probe", dst, source)
				if got := describe(mustResolve(t, r, ip(dst), Query{})); got != want {
					t.Errorf("got %s, want %s", got, want)
				}
			}
		})
	}
}

// addTun makes a tun device, which has carrier until the test ends.
func addTun(t *testing.T, h *labtest.Host, name string) {
	labtest.Check(t, h.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil // reported below, on the test's goroutine
		}
		t.Cleanup(func() { unix.Close(fd) })
		request, _ := unix.NewIfreq(name)
		request.SetUint16(unix.IFF_TUN)
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}))
	if _, err := h.Netlink.LinkByName(name); err != nil {
		labtest.Unavailable(t, "this user cannot open /dev/net/tun")
	}
}

func TestLinksWithoutNeighbours(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	batch(t, host, "link set eth0 arp off", "neighbour add 192.0.2.3 lladdr 02:00:00:00:00:03 dev eth0 nud permanent")
	r := open(t, host, Config{})
	check := func(dst, want string) {
		t.Helper()
		if got := describe(mustResolve(t, r, ip(dst), Query{})); got != want || r.Stats().Probes != 0 {
			t.Errorf("got %s after %d probes, want %s after none", got, r.Stats().Probes, want)
		}
	}
	check("192.0.2.2", "192.0.2.2 from 192.0.2.1 by eth0 via 192.0.2.2 at  mtu 1500 none")
	check("192.0.2.2", "192.0.2.2 from 192.0.2.1 by eth0 via 192.0.2.2 at  mtu 1500 none")
	check("192.0.2.3", "192.0.2.3 from 192.0.2.1 by eth0 via 192.0.2.3 at 02:00:00:00:00:03 mtu 1500 kernel")

	addTun(t, host, "tun0")
	batch(t, host, "address add 10.8.0.1 peer 10.8.0.2 dev tun0", "address add 2001:db8:8::1/64 dev tun0", "link set tun0 mtu 1380 up")
	labtest.Check(t, host.AwaitUp("tun0"))
	check("10.8.0.2", "10.8.0.2 from 10.8.0.1 by tun0 via 10.8.0.2 at  mtu 1380 none")
	check("2001:db8:8::2", "2001:db8:8::2 from 2001:db8:8::1 by tun0 via 2001:db8:8::2 at  mtu 1380 none")
}

// The port is a veth that the resolver is told is IPoIB.
func TestInfiniBandIsLeftToTheKernel(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	r := open(t, host, Config{})
	ethernet, _, err := r.route(peer4, question{})
	labtest.Check(t, err)
	rt := *ethernet
	rt.port.Type = routing.LinkInfiniBand

	var path Path
	labtest.Check(t, r.awaitPath(t.Context(), &path, &rt, peer4, Query{}))
	if path.HardwareAddr != peerMAC || path.Origin != OriginProbe || openLinks(r) != 0 {
		t.Errorf("got %s with %d probe sockets", describe(path), openLinks(r))
	}
	theirs := neighbor{addr: mac("00:00:01:07:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:00:02")}
	if path.setNeighbor(&rt, theirs, OriginKernel); path.NeighborGID.String() != "fe80:0000:0000:0000:0002:c903:0000:0002" {
		t.Errorf("the neighbour's GID is %v", path.NeighborGID)
	}
	if path := mustResolve(t, r, peer4, Query{}); !path.NeighborGID.IsZero() {
		t.Errorf("an Ethernet neighbour has GID %v", path.NeighborGID)
	}
}

// twoWays gives the host two links to a peer that has 198.51.100.1 and 2001:db8:9::1.
func twoWays(t testing.TB) (host, peer *labtest.Host) {
	host, peer = pair(t)
	labtest.Veth(
		host, netlab.Port{Name: "eth1", Addrs: []string{"10.1.0.1/24", "2001:db8:1::1/64"}},
		peer, netlab.Port{Name: "eth1", Addrs: []string{"10.1.0.2/24", "2001:db8:1::2/64"}, MAC: movedMAC.String()})
	peer.Configure(netlab.Port{Name: "lo", Addrs: []string{"198.51.100.1/32", "2001:db8:9::1/128"}})
	peer.Sysctl("net.ipv4.conf.all.arp_ignore", "1")
	peer.Listen(fmt.Sprint(":", peerPort))
	return host, peer
}

// beyond returns, for a family, the far address of twoWays and its two gateways.
func beyond(family netip.Addr) (dst netip.Addr, by0, by1 string) {
	if family.Is4() {
		return ip("198.51.100.1"), "192.0.2.2", "10.1.0.2"
	}
	return ip("2001:db8:9::1"), "2001:db8::2", "2001:db8:1::2"
}

func familyFlag(addr netip.Addr) string {
	if addr.Is4() {
		return "-4"
	}
	return "-6"
}

// dataPort connects, and returns the paths beside the port that data leaves by.
func dataPort(t *testing.T, host *labtest.Host, captures map[string]*labtest.Capture, r *Resolver, dst netip.Addr, q Query) (prepared, confirmed Path, port string) {
	t.Helper()
	var conn net.Conn
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	labtest.Check(t, host.Do(func() (err error) {
		conn, prepared, confirmed, err = connect(ctx, r, netip.AddrPortFrom(dst, peerPort), q)
		return err
	}))
	defer conn.Close()
	payload := []byte(rand.Text())
	_, err := conn.Write(payload)
	labtest.Check(t, err)
	labtest.Eventually(t, func() error {
		for name, c := range captures {
			for _, f := range c.Frames() {
				if f.Outgoing && strings.HasSuffix(string(f.Data), string(payload)) {
					port = name
					return nil
				}
			}
		}
		return errors.New("the data has not left")
	})
	return prepared, confirmed, port
}

func captureBoth(host *labtest.Host) map[string]*labtest.Capture {
	return map[string]*labtest.Capture{"eth0": host.Capture("eth0"), "eth1": host.Capture("eth1")}
}

func TestConfirmUnderECMP(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		for _, c := range []struct{ name, policy, compat string }{
			{"by addresses", "0", ""}, {"by ports", "1", ""}, {"nexthop group", "1", "1"}, {"bare nexthop group", "1", "0"},
		} {
			t.Run(c.name, func(t *testing.T) {
				host, _ := twoWays(t)
				dst, by0, by1 := beyond(family)
				host.Sysctl("net.ipv4.fib_multipath_hash_policy", c.policy)
				host.Sysctl("net.ipv6.fib_multipath_hash_policy", c.policy)
				// IPv4 prefers the link that has the source, so neither has.
				host.Configure(netlab.Port{Name: "lo", Addrs: []string{"192.0.2.77/32"}})
				q := Query{Source: ip("192.0.2.77")}
				if c.compat == "" {
					host.IP(fmt.Sprintf("route add %v nexthop via %s nexthop via %s", dst, by0, by1))
				} else {
					host.Sysctl("net.ipv4.nexthop_compat_mode", c.compat)
					batch(t, host, "nexthop add id 1 via "+by0+" dev eth0", "nexthop add id 2 via "+by1+" dev eth1",
						"nexthop add id 3 group 1/2", fmt.Sprintf("route add %v nhid 3", dst))
				}
				if dst.Is6() {
					q.Source = ip("2001:db8::1")
				}
				r, captures, used := open(t, host, Config{}), captureBoth(host), map[string]int{}
				for i := range 60 {
					if i == 30 { // and then with the source left to the resolver
						q.Source, used = netip.Addr{}, map[string]int{}
					}
					prepared, confirmed, port := dataPort(t, host, captures, r, dst, q)
					used[port]++
					if !prepared.Predicted || confirmed.Predicted != (dst.Is6() && c.policy == "0") || !confirmed.Predicted && confirmed.Port != port {
						t.Fatalf("data left by %s\n prepared %s\nconfirmed %s", port, describe(prepared), describe(confirmed))
					}
				}
				if c.policy == "1" && len(used) != 2 {
					t.Errorf("the flows were not spread: %v", used)
				}

				q = Query{Device: "eth1", Source: ip(by1).Prev()}
				if prepared, confirmed, port := dataPort(t, host, captures, r, dst, q); port != "eth1" || prepared.Port != port || prepared.Predicted || confirmed.Port != port {
					t.Errorf("bound to eth1, data left by %s\n prepared %s\nconfirmed %s", port, describe(prepared), describe(confirmed))
				}
			})
		}
	})
}

func TestConfirmUnderASourcePortRule(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		host, _ := twoWays(t)
		dst, by0, by1 := beyond(family)
		batchIn(t, host, familyFlag(dst), fmt.Sprintf("route add %v via %s", dst, by0),
			fmt.Sprintf("route add %v via %s table 10", dst, by1), "rule add sport 20000-65000 table 10")
		r, captures := open(t, host, Config{}), captureBoth(host)
		for _, sourcePort := range []uint16{0, 0, 19999, 20000, 0} {
			prepared, confirmed, port := dataPort(t, host, captures, r, dst, Query{SourcePort: sourcePort})
			if confirmed.Port != port || prepared.Predicted != (sourcePort == 0) || confirmed.Predicted {
				t.Errorf("from port %d, data left by %s\n prepared %s\nconfirmed %s", sourcePort, port, describe(prepared), describe(confirmed))
			}
		}
	})
}

func TestEphemeralPortsShareOneCachedRoute(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, _ := pair(t)
		batchIn(t, host, familyFlag(dst), "rule add sport 100-200 table 10", "rule add dport 30000-61000 table 10")
		r := open(t, host, Config{})
		local := netip.AddrPortFrom(mustResolve(t, r, dst, Query{}).Source, peerPort)
		for port := range uint16(500) {
			path, err := r.Confirm(Path{}, local, netip.AddrPortFrom(dst, 40000+port), Query{})
			if err != nil || path.HardwareAddr != peerMAC || path.Predicted || port > 0 && path.RouteTime != 0 {
				t.Fatalf("accepted connection %d: %+v, %v", port, path, err)
			}
		}
		if n := r.Stats().CachedRoutes; n != 2 {
			t.Errorf("%d routes are cached, want one for the resolve and one for all the connections", n)
		}
	})
}

func TestLookupAndSocketRouteAsTheSameUser(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		labtest.NeedUsers(t)
		host, _ := twoWays(t)
		dst, by0, by1 := beyond(family)
		batchIn(t, host, familyFlag(dst), fmt.Sprintf("route add %v via %s", dst, by0),
			fmt.Sprintf("route add %v via %s table 10", dst, by1), "rule add uidrange 1000-1000 table 10")
		for caps, want := range map[Capabilities]string{{}: "eth0", {Chown: true}: "eth1"} {
			captures := captureBoth(host)
			out := withCaps(t, host, caps, "connect", dst, Query{UID: 1000, HasUID: true})
			if out.First.Port != want || out.Then.Port != want {
				t.Errorf("with %+v the path is by %s, then %s, want %s", caps, out.First.Port, out.Then.Port, want)
			}
			for name, c := range captures {
				sent := false
				for _, f := range c.Frames() {
					sent = sent || f.Outgoing && strings.Contains(string(f.Data), string(out.Then.Source.AsSlice())+string(dst.AsSlice()))
				}
				if sent != (name == want) {
					t.Errorf("with %+v, the connection used %s: %v", caps, name, sent)
				}
			}
		}
	})
}

func TestControl(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		host, _ := twoWays(t)
		dst, by0, by1 := beyond(family)
		batchIn(t, host, familyFlag(dst), fmt.Sprintf("route add %v via %s", dst, by0), fmt.Sprintf("route add %v via %s metric 2000", dst, by1),
			fmt.Sprintf("route add %v via %s table 10", dst, by1), "rule add fwmark 0x80000001 table 10", "rule add tos 0x10 table 10")
		r, captures := open(t, host, Config{}), captureBoth(host)
		for q, want := range map[Query]string{{}: "eth0", {Mark: 0x80000001}: "eth1", {TOS: 0x10}: "eth1", {Device: "eth1"}: "eth1"} {
			if prepared, confirmed, port := dataPort(t, host, captures, r, dst, q); port != want || prepared.Port != want || confirmed.Port != want || confirmed.Predicted {
				t.Errorf("%+v: data left by %s, want %s\n prepared %s\nconfirmed %s", q, port, want, describe(prepared), describe(confirmed))
			}
		}
		c, err := host.Listen(":0").SyscallConn()
		labtest.Check(t, err)
		wantError(t, r.Control(c, Query{Device: "nope"}), cmerr.Invalid, cmerr.PhaseBind, `no port named "nope"`)
	})
}

func TestRouteSendsNothing(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	host.IP("route add 2001:db8:2::/48 from 2001:db8::1 via 2001:db8::2") // takes a rehearsed connect
	r, capture := open(t, host, Config{}), host.Capture("eth0")
	path, err := r.Route(ip("2001:db8:2::7"), Query{DestinationPort: peerPort})
	if got, want := describe(path), "2001:db8:2::7 from 2001:db8::1 by eth0 via 2001:db8::2 at  mtu 1500 "; err != nil || got != want || path.RouteTime <= 0 {
		t.Errorf("got %s in %v, %v, want %s", got, path.RouteTime, err, want)
	}
	wantRequests(t, capture, peer6, 0)
}

func TestSharedSubnets(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	r := open(t, host, Config{})
	check := func(want ...SharedSubnet) {
		t.Helper()
		if got, err := r.SharedSubnets(); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	}
	check()
	labtest.Veth(host, netlab.Port{Name: "eth1", Addrs: []string{"192.0.2.3/24"}}, peer, netlab.Port{Name: "eth1"})
	check(SharedSubnet{netip.MustParsePrefix("192.0.2.0/24"), ip("192.0.2.3"), "eth1", "eth0"})
	batch(t, host, "route add 192.0.2.0/24 dev eth1 table 10", "rule add from 192.0.2.3 table 10")
	check()
}
