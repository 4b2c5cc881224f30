package resolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// absent returns an address on the link that nobody has.
func absent(family netip.Addr) netip.Addr { return family.Next() }

func setNeighbor(h *labtest.Host, addr netip.Addr, hardwareAddr fmt.Stringer, state string) {
	h.IP(fmt.Sprintf("neighbour replace %v dev eth0 lladdr %v nud %s", addr, hardwareAddr, state))
}

func TestColdResolveSendsOneRequest(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		eachCapabilitySet(t, func(t *testing.T, caps Capabilities) {
			host, _ := pair(t)
			capture := host.Capture("eth0")
			out := withCaps(t, host, caps, "resolve", dst, Query{})
			if out.First.Origin != OriginProbe || out.First.HardwareAddr != peerMAC || out.First.NeighborTime <= 0 || out.Then.HardwareAddr != peerMAC {
				t.Errorf("got %+v, then %+v", out.First, out.Then)
			}
			wantRequests(t, capture, dst, 1)
			if got := host.IP("neighbour show " + dst.String()); strings.Contains(got, "REACHABLE") != (caps != Capabilities{NetRaw: true}) {
				t.Errorf("the kernel's entry is %q", got)
			}
		})
	})
}

func TestColdConnectSendsOneRequest(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		for _, entry := range []string{"absent", "failed"} {
			t.Run(entry, func(t *testing.T) {
				eachCapabilitySet(t, func(t *testing.T, caps Capabilities) {
					host, peer := pair(t)
					peer.Listen(fmt.Sprint(":", peerPort))
					if entry == "failed" {
						host.IP(fmt.Sprintf("neighbour add %v dev eth0 nud failed", dst))
					}
					capture := host.Capture("eth0")
					out := withCaps(t, host, caps, "connect", dst, Query{})
					wantRequests(t, capture, dst, 1)
					probes := caps.NetRaw && caps.NetAdmin && (dst.Is4() || entry == "absent")
					if want := map[bool]Origin{true: OriginProbe, false: OriginKernel}[probes]; out.Then.Origin != want ||
						out.Then.HardwareAddr != peerMAC || (out.First.Origin != "") != probes {
						t.Errorf("prepared %s\nconfirmed %s", describe(out.First), describe(out.Then))
					}
				})
			})
		}
	})
}

func TestKnownNeighborSendsNoRequest(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, _ := pair(t)
		r, capture := open(t, host, Config{}), host.Capture("eth0")
		for _, state := range []string{"reachable", "permanent", "noarp", "stale", "delay"} {
			setNeighbor(host, dst, peerMAC, state)
			r.monitor.Sync()
			r.Flush(netip.Addr{})
			if path := mustResolve(t, r, dst, Query{}); path.Origin != OriginKernel || path.HardwareAddr != peerMAC {
				t.Errorf("%s: got %s", state, describe(path))
			}
			resolveUntil(t, r, dst, Query{}, func(p Path, _ error) bool { return p.Origin == OriginCache && p.HardwareAddr == peerMAC })
			if state != "stale" && state != "delay" {
				_, err := r.Prepare(t.Context(), dst, Query{})
				labtest.Check(t, err)
			}
		}
		wantRequests(t, capture, dst, 0)
	})
}

func TestProbedAnswerIsCachedWithoutTheKernel(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, _ := pair(t)
		r := open(t, host, Config{})
		r.caps.NetAdmin = false
		resolveUntil(t, r, dst, Query{}, func(p Path, _ error) bool { return p.Origin == OriginCache })
		capture := host.Capture("eth0")
		mustResolve(t, r, dst, Query{})
		wantRequests(t, capture, dst, 0)

		setNeighbor(host, dst, movedMAC, "reachable")
		resolveUntil(t, r, dst, Query{}, func(p Path, _ error) bool { return p.HardwareAddr == movedMAC })
	})
}

func TestConcurrentResolvesShareOneSequence(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		for name, caps := range map[string]Capabilities{"ours": {NetRaw: true}, "the kernel's": {}} {
			t.Run(name, func(t *testing.T) {
				host, peer := pair(t)
				// The peer drops its first reply.
				if dst.Is4() {
					peer.Nft(`table arp t { chain c { type filter hook output priority 0; arp operation reply numgen inc mod 1000 0 counter drop; }; }`)
				} else {
					peer.Nft(`table ip6 t { chain c { type filter hook output priority 0; icmpv6 type nd-neighbor-advert numgen inc mod 1000 0 counter drop; }; }`)
				}
				r, capture := open(t, host, Config{ProbeTimeout: labtest.Patience}), host.Capture("eth0")
				r.caps = caps
				var results []<-chan result
				for range 500 {
					results = append(results, resolveLater(t, r, dst))
				}
				for _, c := range results {
					if got := <-c; got.err != nil || got.path.HardwareAddr != peerMAC {
						t.Fatalf("got %+v", got)
					}
				}
				wantRequests(t, capture, dst, 2)
				if rules := peer.Nft("list ruleset"); !strings.Contains(rules, "counter packets 1 ") {
					t.Errorf("the first reply was not dropped:\n%s", rules)
				}
			})
		}
	})
}

func TestCancellingOneCallerSparesTheOthers(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		host, peer := pair(t)
		dst := absent(family)
		r, capture := open(t, host, Config{ProbeTimeout: labtest.Patience}), host.Capture("eth0")

		ctx, cancel := context.WithCancel(t.Context())
		starter := make(chan error)
		go func() { _, err := r.Resolve(ctx, dst, Query{}); starter <- err }()
		awaitRequest(t, capture, dst)
		other := resolveLater(t, r, dst)
		cancel()
		wantError(t, <-starter, cmerr.Canceled, cmerr.PhaseNeighbor, dst.String())

		peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{netip.PrefixFrom(dst, dst.BitLen()).String()}})
		if got := <-other; got.err != nil || got.path.HardwareAddr != peerMAC {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAbsentHost(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		for name, caps := range map[string]Capabilities{"ours": {NetRaw: true}, "the kernel's": {}} {
			t.Run(name, func(t *testing.T) {
				host, _ := pair(t)
				gateway := absent(family)
				dst, _, _ := beyond(family)
				host.IP(fmt.Sprintf("route add %v via %v", dst, gateway))

				patient := open(t, host, Config{ProbeTimeout: time.Hour})
				patient.caps = caps
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				defer cancel()
				_, err := patient.Resolve(ctx, dst, Query{})
				wantError(t, err, cmerr.Timeout, cmerr.PhaseNeighbor, fmt.Sprintf("its gateway %v did not answer", gateway))
				if !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("%v does not match the context's error", err)
				}
				waiting := resolveLater(t, patient, dst)
				patient.Close()
				if got := <-waiting; !errors.Is(got.err, cmerr.Closed) {
					t.Errorf("after Close, got %+v", got)
				}

				r := open(t, host, Config{ProbeTimeout: 20 * time.Millisecond})
				r.caps = caps
				_, err = r.Resolve(t.Context(), gateway, Query{})
				wantError(t, err, cmerr.Unreachable, cmerr.PhaseNeighbor, "on eth0 in time")
				if s := r.Stats(); !errors.Is(err, unix.EHOSTUNREACH) || s.Probes != 1 || s.ProbeTimeouts != 1 {
					t.Errorf("got %v with %+v", err, s)
				}
				// The failure is remembered, but only until the kernel knows better.
				resolveUntil(t, r, gateway, Query{}, func(_ Path, err error) bool { return strings.Contains(fmt.Sprint(err), "a moment ago") })
				setNeighbor(host, gateway, movedMAC, "reachable")
				if path, err := r.Prepare(t.Context(), dst, Query{}); err != nil || path.HardwareAddr != movedMAC {
					t.Errorf("got %s, %v", describe(path), err)
				}
			})
		}
	})
}

func TestFailureIsForgotten(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	r := open(t, host, Config{ProbeTimeout: 100 * time.Millisecond})
	_, err := r.Resolve(t.Context(), absent(peer4), Query{})
	wantError(t, err, cmerr.Unreachable, cmerr.PhaseNeighbor, "did not answer ARP")
	for e := range r.neighbors.All() {
		if e.ExpiresIn > time.Second {
			t.Errorf("the failure is kept for %v", e.ExpiresIn)
		}
	}
	peer.IP("address add 192.0.2.3/24 dev eth0")
	resolveUntil(t, r, absent(peer4), Query{}, func(p Path, _ error) bool { return p.HardwareAddr == peerMAC })
}

// firstSYN returns the destination hardware address of the first SYN sent.
func firstSYN(c *labtest.Capture) string {
	for _, f := range c.Frames() {
		b := f.Data
		if f.Outgoing && len(b) > 60 && (b[12] == 0x08 && b[23] == unix.IPPROTO_TCP || b[12] == 0x86 && b[20] == unix.IPPROTO_TCP) {
			return fmt.Sprintf("% x", b[:6])
		}
	}
	return "none"
}

// The connect is quick exactly if its first SYN goes to the right address.
func TestConnectBehindAWrongStaleEntry(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		for _, c := range []struct {
			name string
			caps Capabilities
			old  bool // the entry is past the kernel's lock time
		}{
			{"raw", Capabilities{NetRaw: true}, true},
			{"raw, young entry", Capabilities{NetRaw: true}, false},
			{"both, young entry", Capabilities{NetRaw: true, NetAdmin: true}, false},
		} {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				// On a machine so busy that the answer takes over 5 ms to be
				// read, the connect is right to go ahead. So one in a few must work.
				var got string
				for range 5 {
					host, peer := pair(t)
					peer.Listen(fmt.Sprint(":", peerPort))
					if c.old {
						host.Sysctl("net.ipv4.neigh.eth0.locktime", "0")
					}
					setNeighbor(host, dst, movedMAC, "stale")
					time.Sleep(20 * time.Millisecond) // even a lock time of 0 lasts one timer tick
					capture := host.Capture("eth0")
					out := withCaps(t, host, c.caps, "connect", dst, Query{})
					t.Logf("connected in %v", out.Took)
					if got = firstSYN(capture); got == "02 00 00 00 00 02" && out.Then.HardwareAddr == peerMAC {
						if n := requests(capture, dst); n != 1 && (c.old || c.caps.NetAdmin || dst.Is6()) {
							t.Errorf("the connect waited for %d requests", n)
						}
						return
					}
				}
				t.Errorf("the first SYN went to %s", got)
			})
		}
	})
}

func TestStaleCheckDoesNotHoldAConnect(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		host, _ := pair(t)
		dst := absent(family)
		setNeighbor(host, dst, movedMAC, "stale")
		r, capture := open(t, host, Config{ProbeTimeout: time.Hour}), host.Capture("eth0")
		for range 3 {
			if path, err := r.Prepare(t.Context(), dst, Query{}); err != nil || path.HardwareAddr != movedMAC {
				t.Fatalf("got %s, %v", describe(path), err)
			}
		}
		awaitRequest(t, capture, dst)
	})
}

func TestAdministratorsEntryIsKept(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		for _, state := range []string{"permanent", "stale extern_learn"} {
			host, _ := pair(t)
			setNeighbor(host, dst, movedMAC, state)
			before := host.IP("neighbour show " + dst.String())
			r, capture := open(t, host, Config{AlwaysProbe: true}), host.Capture("eth0")
			if path, err := r.Prepare(t.Context(), dst, Query{}); err != nil || path.HardwareAddr != movedMAC {
				t.Errorf("got %s, %v", describe(path), err)
			}
			wantRequests(t, capture, dst, 0)
			if after := host.IP("neighbour show " + dst.String()); after != before {
				t.Errorf("%q became %q", before, after)
			}
		}
	})
}

func TestAlwaysProbeAndNoCache(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, _ := pair(t)
		r, capture := open(t, host, Config{AlwaysProbe: true}), host.Capture("eth0")
		for range 5 {
			if path, err := r.Prepare(t.Context(), dst, Query{}); err != nil || path.Origin != OriginProbe {
				t.Fatalf("got %s, %v", describe(path), err)
			}
		}
		wantRequests(t, capture, dst, 5)

		r = open(t, host, Config{NoCache: true})
		for range 5 {
			if path := mustResolve(t, r, dst, Query{}); path.RouteTime <= 0 || path.NeighborTime <= 0 {
				t.Errorf("a step was not timed: %+v", path)
			}
		}
		if s := r.Stats(); s.Resolutions[OriginKernel] != 5 || s.CachedRoutes+s.CachedNeighbors != 0 || len(s.Resolutions) != 5 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestProbeUsesTheRoutesSource(t *testing.T) {
	t.Parallel()
	host, peer := pair(t)
	host.IP("address add 10.1.0.1/24 dev eth0")
	peer.IP("address add 10.1.0.2/24 dev eth0")
	peer.Sysctl("net.ipv4.conf.all.arp_ignore", "2") // answers only askers on the same subnet
	for _, caps := range []Capabilities{{NetRaw: true}, {}} {
		if out := withCaps(t, host, caps, "resolve", ip("10.1.0.2"), Query{}); out.First.Origin != OriginProbe {
			t.Errorf("with %+v, got %s", caps, describe(out.First))
		}
	}
}

func TestKernelIsProvokedThroughAnyRoute(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ dst, setup string }{
		{"203.0.113.7", "route add 203.0.113.0/24 via inet6 2001:db8::2"},
		{"2001:db8:5::7", "route add 2001:db8:5::/48 via 2001:db8:6::2 dev eth0 onlink"},
		{"10.6.0.2", "route add 10.6.0.0/24 dev eth0 table 10\nrule add ipproto tcp table 10\nroute add default via 192.0.2.9"},
	} {
		host, peer := pair(t)
		peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{"2001:db8:6::2/64", "10.6.0.2/24"}})
		batch(t, host, c.setup)
		if out := withCaps(t, host, Capabilities{}, "resolve", ip(c.dst), Query{}); out.First.HardwareAddr != peerMAC {
			t.Errorf("got %s", describe(out.First))
		}
	}
}

func TestProbesAreRateLimitedAndBounded(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	host.IP("route add 10.0.0.0/8 dev eth0")
	r := open(t, host, Config{ProbeTimeout: time.Hour})
	if r.limiter.Limit() != probeRate || r.limiter.Burst() != probeBurst {
		t.Fatalf("the limiter allows %v a second and %d at once", r.limiter.Limit(), r.limiter.Burst())
	}
	r.limiter = rate.NewLimiter(rate.Every(time.Hour), 10)
	capture := host.Capture("eth0")

	rt, _, err := r.route(ip("10.0.0.1"), question{})
	labtest.Check(t, err)
	next := rt.hop.addr
	for range maxFlights {
		next = next.Next()
		other := *rt
		other.hop.addr = next
		f, err := r.join(&other, anyAddress)
		labtest.Check(t, err)
		if next.As4()[3] == 0 {
			<-f.overdue // it has reached the limiter
		}
	}
	_, err = r.Resolve(t.Context(), rt.hop.addr, Query{})
	wantError(t, err, cmerr.Limit, cmerr.PhaseNeighbor, "4096 other neighbours")
	r.Close()
	sent := 0
	for _, f := range capture.Frames() {
		if f.Outgoing && f.Data[12] == 0x08 && f.Data[13] == 0x06 {
			sent++
		}
	}
	if sent != 10 {
		t.Errorf("%d requests were sent, want the limiter's 10", sent)
	}
}

func TestOneReaderSurvivesItsLinkGoingDown(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, peer := pair(t)
		host.Sysctl("net.ipv6.conf.eth0.keep_addr_on_down", "1")
		r := open(t, host, Config{})
		r.caps.NetAdmin = false // so that only our reader can hear the answer
		mustResolve(t, r, dst, Query{})
		batch(t, host, "link set eth0 down", "link set eth0 up")
		labtest.Check(t, errors.Join(host.AwaitUp("eth0"), peer.AwaitUp("eth0")))
		r.Flush(netip.Addr{})
		if path := mustResolve(t, r, dst, Query{}); path.Origin != OriginProbe || openLinks(r) != 1 {
			t.Errorf("got %s with %d readers", describe(path), openLinks(r))
		}
		host.IP("link delete eth0")
		if r.monitor.Sync(); openLinks(r) != 0 || r.Stats().CachedNeighbors != 0 {
			t.Errorf("the deleted port left %d readers and %+v", openLinks(r), r.Stats())
		}
	})
}

func TestCloseLeavesNothing(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		labtest.Pair(self, labtest.NewHost(t, "peer"), 1500)
		labtest.CheckLeaks(t)
		r, err := New(Config{})
		labtest.Check(t, err)
		_, _, err = r.WatchPorts(func(PortEvent) {})
		labtest.Check(t, err)
		mustResolve(t, r, peer4, Query{})
		mustResolve(t, r, peer6, Query{})
		waiting := resolveLater(t, r, absent(peer4))
		labtest.Check(t, errors.Join(r.Close(), r.Close()))

		_, resolveErr := r.Resolve(t.Context(), peer4, Query{})
		_, prepareErr := r.Prepare(t.Context(), peer4, Query{})
		_, confirmErr := r.Confirm(Path{}, netip.AddrPort{}, netip.AddrPortFrom(peer4, 1), Query{})
		_, neighborsErr := r.Neighbors()
		_, _, watchErr := r.WatchPorts(func(PortEvent) {})
		for i, err := range []error{(<-waiting).err, resolveErr, prepareErr, confirmErr, neighborsErr, watchErr} {
			if !errors.Is(err, cmerr.Closed) {
				t.Errorf("call %d: got %v", i, err)
			}
		}
	})
}

func TestBadConfig(t *testing.T) {
	for _, config := range []Config{{CacheSize: -1}, {CacheSize: 1 << 30}, {CacheTTL: -1}, {ProbeTimeout: -1}} {
		if _, err := New(config); !errors.Is(err, cmerr.Invalid) {
			t.Errorf("%+v: got %v", config, err)
		}
	}
}
