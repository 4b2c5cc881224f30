package resolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// The tests in this file are of networks in which plain TCP connects, although
// a probe, a datagram or the routing tables suggest otherwise.

// provesTCP makes a plain connection, and then has the host forget its neighbours.
func provesTCP(host *labtest.Host, dst netip.Addr) {
	_ = host.Dial(netip.AddrPortFrom(dst, peerPort).String()).SetLinger(0)
	host.IP("neighbour flush all")
}

// rewriteReplies has a host change the target hardware address of its ARP replies.
func rewriteReplies(h *labtest.Host, to string) {
	h.Nft(fmt.Sprintf(`table arp t { chain c { type filter hook output priority 0; arp operation reply @nh,144,48 set %s; }; }`, to))
}

func TestNeighborIsFoundWhereTheKernelFindsIt(t *testing.T) {
	t.Parallel()
	far4, far6 := ip("198.51.100.1"), ip("2001:db8:9::1")
	filter := func(rule string) func(host, _ *labtest.Host) {
		return func(host, _ *labtest.Host) {
			host.Nft(`table inet t { chain c { type filter hook output priority 0; ` + rule + `; }; }`)
		}
	}
	for name, c := range map[string]struct {
		dst   netip.Addr
		setUp func(host, peer *labtest.Host)
	}{
		"arp_announce and arp_ignore": {far4, func(host, peer *labtest.Host) {
			host.IP("address add 203.0.113.1/32 dev lo")
			host.IP("route replace default via 192.0.2.2 src 203.0.113.1")
			peer.IP("route add 203.0.113.1 via 192.0.2.1")
			host.Sysctl("net.ipv4.conf.all.arp_announce", "2")
			peer.Sysctl("net.ipv4.conf.all.arp_ignore", "2")
		}},
		"zero target hardware address":  {peer4, func(_, peer *labtest.Host) { rewriteReplies(peer, "0") }},
		"wrong target hardware address": {peer4, func(_, peer *labtest.Host) { rewriteReplies(peer, "0xffffffffffff") }},
		"UDP dropped":                   {far4, filter("meta l4proto udp drop")},
		"UDP rejected, IPv6":            {far6, filter("meta l4proto udp reject")},
		"only our port allowed":         {peer4, filter(fmt.Sprint("tcp dport ", peerPort, " accept; drop"))},
		"UDP has no route":              {far6, func(host, _ *labtest.Host) { host.IP("-6 rule add ipproto udp prohibit") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, peer := pair(t)
			batch(t, peer, "address add 198.51.100.1/32 dev lo", "address add 2001:db8:9::1/128 dev lo")
			batch(t, host, "route add default via 192.0.2.2", "route add default via 2001:db8::2")
			peer.Listen(fmt.Sprint(":", peerPort))
			c.setUp(host, peer)
			provesTCP(host, c.dst)
			for _, caps := range []Capabilities{{}, {NetRaw: true}, {NetAdmin: true}, {NetRaw: true, NetAdmin: true}} {
				for _, role := range []string{"resolve", "connect"} {
					host.IP("neighbour flush all")
					if out := withCaps(t, host, caps, role, c.dst, Query{DestinationPort: peerPort}); out.Then.HardwareAddr != peerMAC || out.Then.Predicted {
						t.Errorf("%s with %+v: got %s", role, caps, describe(out.Then))
					}
				}
			}
		})
	}
}

// The peer learns whichever address a request comes from. It must be the one that
// plain TCP's request has, whatever our capabilities.
func TestRequestHasTheSourceThatTCPsHas(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, dst, source, port, announce string }{
		{"on loopback", "192.0.2.2", "203.0.113.1", "lo", "0"},
		{"on loopback, hidden", "192.0.2.2", "203.0.113.1", "lo", "2"},
		{"off the subnet, hidden", "192.0.2.2", "203.0.113.1", "eth0", "1"},
		{"second, hidden", "192.0.2.2", "192.0.2.11", "eth0", "2"},
		{"IPv6", "2001:db8::2", "2001:db8::11", "eth0", "0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			host, peer := pair(t)
			dst, source := ip(c.dst), ip(c.source)
			host.Configure(netlab.Port{Name: c.port, Addrs: []string{netip.PrefixFrom(source, source.BitLen()).String()}})
			host.IP(fmt.Sprintf("route add %v dev eth0 src %v", dst, source))
			host.Sysctl("net.ipv4.conf.eth0.arp_announce", c.announce)
			peer.IP("route add default via 192.0.2.1")
			peer.Listen(fmt.Sprint(":", peerPort))
			capture := host.Capture("eth0")
			provesTCP(host, dst)
			for _, caps := range []Capabilities{{}, {NetRaw: true}, {NetAdmin: true}, {NetRaw: true, NetAdmin: true}} {
				host.IP("neighbour flush all")
				withCaps(t, host, caps, "resolve", dst, Query{})
			}
			var senders []netip.Addr
			for _, f := range capture.Frames() {
				if f.Outgoing && isRequest(f.Data, dst) {
					sender, _ := netip.AddrFromSlice(map[bool][]byte{true: f.Data[28:32], false: f.Data[22:38]}[dst.Is4()])
					senders = append(senders, sender)
				}
			}
			if len(senders) < 2 || len(slices.Compact(slices.Clone(senders))) != 1 {
				t.Errorf("TCP's request and then ours came from %v", senders)
			}
		})
	}
}

func TestSourcePortThatIsBoundAlready(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	host.IP("route add 2001:db8:2::/48 from 2001:db8::1 via 2001:db8::2") // takes a rehearsed connect
	host.Listen(":5000")
	if path := mustResolve(t, open(t, host, Config{}), ip("2001:db8:2::7"), Query{SourcePort: 5000}); path.NextHop != peer6 {
		t.Errorf("got %s", describe(path))
	}
}

func TestZeroTargetHardwareAddressAnswersOurProbe(t *testing.T) {
	rt := &route{path: Path{Source: ip("192.0.2.1")}}
	rt.port.HardwareAddr = mac("02:00:00:00:00:01")
	if r, ok := parseARPReply(patched(arpReply, 18, 0, 0, 0, 0, 0, 0)); !ok || !r.answers(rt) {
		t.Errorf("got %+v, %v", r, ok)
	}
}

func TestIgnoredProbeNeverHoldsBackAConnect(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	peer.Listen(fmt.Sprint(":", peerPort))
	rewriteReplies(peer, "0xffffffffffff")
	r := open(t, host, Config{AlwaysProbe: true, ProbeTimeout: time.Hour})
	for range 2 { // an unknown neighbour, and then a known one
		labtest.Check(t, host.Do(func() error {
			conn, _, _, err := connect(t.Context(), r, netip.AddrPortFrom(peer4, peerPort), Query{})
			if err != nil {
				return err
			}
			return conn.Close()
		}))
	}
}

func TestFirewallMovesPacketsOffADeadPath(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		for name, cut := range map[string]string{"no carrier": "link set eth0 down", "silent gateway": "address flush dev eth0"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				host, peer := twoWays(t)
				dst, by0, by1 := beyond(family)
				batchIn(t, host, familyFlag(dst), fmt.Sprintf("route add %v via %s src %v", dst, by0, ip(by1).Prev()),
					fmt.Sprintf("route add %v via %s table 10", dst, by1), "rule add fwmark 1 table 10")
				host.Sysctl("net.ipv4.conf.all.rp_filter", "0")
				host.Sysctl("net.ipv4.conf.eth1.rp_filter", "0")
				host.Nft(`table inet t { chain c { type route hook output priority 0; tcp dport 7174-7175 meta mark set 1; }; }`)
				peer.IP(cut)
				provesTCP(host, dst)

				r, listener := open(t, host, Config{}), peer.Listen(":7175")
				for _, caps := range []Capabilities{{}, {NetRaw: true, NetAdmin: true}} {
					if path := withCaps(t, host, caps, "resolve", dst, Query{DestinationPort: 7175}).First; !path.Predicted || path.Origin != OriginNone || !path.HardwareAddr.IsZero() {
						t.Errorf("with %+v, got %s", caps, describe(path))
					}
				}
				labtest.Check(t, listener.SetDeadline(time.Now().Add(50*time.Millisecond)))
				if _, err := listener.Accept(); !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("the trial SYN became a connection: %v", err)
				}
				if _, confirmed, port := dataPort(t, host, map[string]*labtest.Capture{"eth1": host.Capture("eth1")}, r, dst, Query{}); name == "no carrier" && !confirmed.Predicted {
					t.Errorf("data left by %s, but the path is %s", port, describe(confirmed))
				}

				// The firewall leaves other ports on the dead path.
				_, err := open(t, host, Config{ProbeTimeout: time.Millisecond}).Resolve(t.Context(), dst, Query{DestinationPort: 22})
				wantError(t, err, cmerr.Unreachable, cmerr.PhaseNeighbor, "eth0")
				if err := r.Diagnose(dst, Query{}); errors.Is(err, unix.ENETDOWN) != (name == "no carrier") {
					t.Errorf("the diagnosis is %v", err)
				}
			})
		}
	})
}

func TestResolveAsksUntilItsDeadline(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		host, peer := pair(t)
		dst := absent(family)
		r := open(t, host, Config{ProbeTimeout: 10 * time.Millisecond})
		ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
		defer cancel()
		_, err := r.Resolve(WithDefaultLimit(ctx), dst, Query{})
		if wantError(t, err, cmerr.Unreachable, cmerr.PhaseNeighbor, "did not answer"); ctx.Err() != nil {
			t.Fatal("a default limit was used up")
		}

		// The neighbour is silent for a whole round, and then the link is cut.
		r.Flush(dst)
		done, rounds := make(chan result), r.Stats().ProbeTimeouts
		go func() { path, err := r.Resolve(ctx, dst, Query{}); done <- result{path, err} }()
		labtest.Eventually(t, func() error {
			if r.Stats().ProbeTimeouts == rounds {
				return errors.New("no round has ended")
			}
			return nil
		})
		peer.IP("link set eth0 down")
		resolveUntil(t, r, dst, Query{}, func(_ Path, err error) bool { return errors.Is(err, unix.ENETDOWN) })
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = r.Resolve(short, dst, Query{})
		if wantError(t, err, cmerr.Unreachable, cmerr.PhaseNeighbor, "no carrier"); short.Err() == nil {
			t.Error("Resolve did not wait for the carrier")
		}
		peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{netip.PrefixFrom(dst, dst.BitLen()*3/4).String()}})
		if got := <-done; got.err != nil || got.path.HardwareAddr != peerMAC {
			t.Errorf("got %s, %v", describe(got.path), got.err)
		}
	})
}

// With the kernel's defaults, the peer would be given up after 3 s.
func TestResolveAsksForAsLongAsTheKernel(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	host.Sysctl("net.ipv4.neigh.eth0.mcast_solicit", "1000")
	host.Sysctl("net.ipv4.neigh.eth0.retrans_time_ms", "100")
	r, capture := open(t, host, Config{}), host.Capture("eth0")
	done := resolveLater(t, r, absent(peer4))
	labtest.Eventually(t, func() error {
		if n := requests(capture, absent(peer4)); n < 36 {
			return fmt.Errorf("only %d requests so far", n)
		}
		return nil
	})
	peer.IP("address add 192.0.2.3/24 dev eth0")
	if got := <-done; got.err != nil || got.path.HardwareAddr != peerMAC {
		t.Errorf("got %s, %v", describe(got.path), got.err)
	}
}

func TestDeviceWithoutARoute(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	peer.IP("address add 198.51.100.1/32 dev lo")
	peer.Listen(fmt.Sprint(":", peerPort))
	r, q := open(t, host, Config{ProbeTimeout: time.Second}), Query{Device: "eth0"}
	const want = "198.51.100.1 from 192.0.2.1 by eth0 via 198.51.100.1 at 02:00:00:00:00:02 mtu 1500 "
	resolved := mustResolve(t, r, ip("198.51.100.1"), q)
	_, confirmed, _ := dataPort(t, host, map[string]*labtest.Capture{"eth0": host.Capture("eth0")}, r, ip("198.51.100.1"), q)
	if !strings.HasPrefix(describe(resolved), want) || !strings.HasPrefix(describe(confirmed), want) || r.Diagnose(ip("198.51.100.1"), q) != nil {
		t.Errorf(" resolved %s\nconfirmed %s", describe(resolved), describe(confirmed))
	}
	_, err := r.Resolve(t.Context(), ip("198.51.100.2"), q)
	wantError(t, err, cmerr.NoRoute, cmerr.PhaseRoute, "through eth0")
	wantError(t, r.Diagnose(ip("198.51.100.2"), q), cmerr.NoRoute, cmerr.PhaseRoute, "through eth0")
}

func TestUnboundIPv6IgnoresRulesBySource(t *testing.T) {
	t.Parallel()
	host, _ := twoWays(t)
	dst, by0, by1 := beyond(peer6)
	batchIn(t, host, "-6", fmt.Sprintf("route add %v via %s", dst, by0), fmt.Sprintf("route add %v via %s table 10", dst, by1), "rule add from 2001:db8::1 table 10")
	r, captures := open(t, host, Config{}), captureBoth(host)
	remote := netip.AddrPortFrom(dst, peerPort)
	local := netip.MustParseAddrPort(host.Dial(remote.String()).LocalAddr().String())
	if firstSYN(captures["eth0"]) == "none" {
		t.Fatal("plain TCP did not use eth0")
	}
	for q, want := range map[Query]string{{Unbound: true}: "eth0", {}: "eth1", {Unbound: true, Source: local.Addr()}: "eth1"} {
		prepared, err := r.Prepare(t.Context(), dst, q)
		labtest.Check(t, err)
		if confirmed, err := r.Confirm(prepared, local, remote, q); err != nil || prepared.Port != want || confirmed.Port != want || confirmed.Source != local.Addr() {
			t.Errorf("%+v: want %s\n prepared %s\nconfirmed %s, %v", q, want, describe(prepared), describe(confirmed), err)
		}
	}
}
