package resolver

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/routing"
)

// forever is a TTL that leaves invalidation as the only way to a new answer.
var forever = Config{CacheTTL: 1000 * time.Hour}

func warm(t testing.TB, r *Resolver, dst netip.Addr, q Query) {
	t.Helper()
	resolveUntil(t, r, dst, q, func(p Path, err error) bool { return err == nil && p.Origin == OriginCache && p.RouteTime == 0 })
}

func TestChangesReachTheCache(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		dst, by0, by1 := beyond(family)
		source := family.Prev()
		moved := func(p Path, _ error) bool { return p.Port == "eth1" && p.HardwareAddr == movedMAC }
		gone := func(_ Path, err error) bool { return errors.Is(err, cmerr.NoRoute) }
		for name, c := range map[string]struct {
			command string
			ok      func(Path, error) bool
		}{
			"route":           {fmt.Sprintf("route replace %v via %s", dst, by1), moved},
			"rule":            {"rule add table 10", moved},
			"rule by port":    {"rule add dport 7174 table 10", moved},
			"nexthop":         {"nexthop replace id 1 via " + by1 + " dev eth1", moved},
			"nexthop deleted": {"nexthop delete id 1", gone},
			"link down":       {"link set eth0 down", gone},
			"link deleted":    {"link delete eth0", gone},
			"MTU":             {"link set eth0 mtu 1400", func(p Path, _ error) bool { return p.MTU == 1400 }},
			"our MAC":         {"link set eth0 address 02:00:00:00:00:77", func(p Path, _ error) bool { return p.SourceGID[5] == 0x77 }},
			"address":         {"address flush dev eth0 to " + source.String(), func(p Path, _ error) bool { return p.Source != source }},
			"neighbour": {fmt.Sprintf("neighbour replace %s dev eth0 lladdr %v nud reachable", by0, movedMAC),
				func(p Path, _ error) bool { return p.HardwareAddr == movedMAC }},
			"neighbour deleted": {"neighbour delete dev eth0 " + by0, func(p Path, _ error) bool { return p.Origin == OriginProbe }},
		} {
			t.Run(name, func(t *testing.T) {
				host, _ := twoWays(t)
				host.Sysctl("net.ipv4.nexthop_compat_mode", "0") // so that only the nexthop's own message is sent
				batch(t, host, "nexthop add id 1 via "+by0+" dev eth0", fmt.Sprintf("route add %v nhid 1", dst),
					fmt.Sprintf("route add %v via %s table 10", dst, by1))
				r, q := open(t, host, forever), Query{DestinationPort: peerPort}
				warm(t, r, dst, q)
				host.IP(familyFlag(dst) + " " + c.command)
				resolveUntil(t, r, dst, q, c.ok)
			})
		}
	})
}

// Before Linux 6.2 only a port that is down can be renamed. Its IPv4 address
// stays usable.
func TestNewNameReachesTheCache(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	host.IP("link set eth0 down")
	r, own := open(t, host, forever), peer4.Prev()
	resolveUntil(t, r, own, Query{}, func(p Path, _ error) bool { return p.Port == "eth0" && p.RouteTime == 0 })
	host.IP("link set eth0 name wan")
	resolveUntil(t, r, own, Query{}, func(p Path, _ error) bool { return p.Port == "wan" })
}

func TestAnnouncedMoveAndCarrierLoss(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, peer := pair(t)
		peer.Sysctl("net.ipv4.conf.eth0.arp_notify", "1")
		peer.Sysctl("net.ipv6.conf.eth0.ndisc_notify", "1")
		host.Sysctl("net.ipv4.neigh.eth0.locktime", "0")
		r := open(t, host, forever)
		warm(t, r, dst, Query{})
		time.Sleep(20 * time.Millisecond) // even a lock time of 0 lasts one timer tick
		peer.IP("link set eth0 address " + movedMAC.String())
		resolveUntil(t, r, dst, Query{}, func(p Path, _ error) bool { return p.HardwareAddr == movedMAC })

		peer.IP("link set eth0 down")
		resolveUntil(t, r, dst, Query{}, func(_ Path, err error) bool {
			return errors.Is(err, cmerr.Unreachable) && r.Stats().CachedNeighbors == 0
		})
	})
}

// flipper alternates a route between the two links of twoWays.
func flipper(t testing.TB, host *labtest.Host) (dst netip.Addr, flip func(i int) (port string)) {
	dst, by0, by1 := beyond(peer4)
	return dst, func(i int) string {
		to := &net.IPNet{IP: dst.AsSlice(), Mask: net.CIDRMask(32, 32)}
		labtest.Check(t, host.Netlink.RouteReplace(&netlink.Route{Dst: to, Gw: net.ParseIP([]string{by0, by1}[i%2])}))
		return fmt.Sprint("eth", i%2)
	}
}

// Other callers keep filling the cache while the route changes under them. If
// one stored an answer that had raced with a change, Prepare would return it.
func TestRacingAnswersAreNotStored(t *testing.T) {
	t.Parallel()
	host, _ := twoWays(t)
	r := open(t, host, forever)
	dst, flip := flipper(t, host)
	flip(0)
	keepResolving(t, r, dst)
	for i := range 500 {
		flip(i + 1)
		want := flip(i)
		if path, err := r.Prepare(t.Context(), dst, Query{}); err != nil || path.Port != want {
			t.Fatalf("change %d to %s: got %s, %v", i, want, describe(path), err)
		}
	}
}

// A mirror is the list of ports that a watcher's events add up to.
type mirror struct {
	mu     sync.Mutex // guards the rest
	ports  map[int]routing.Port
	events []string
}

func watch(t *testing.T, r *Resolver) (m *mirror, stop func()) {
	m = &mirror{ports: map[int]routing.Port{}}
	m.mu.Lock()
	defer m.mu.Unlock()
	ports, stop, err := r.WatchPorts(func(e PortEvent) {
		m.mu.Lock()
		defer m.mu.Unlock()
		old, had := m.ports[e.Port.Index]
		if had == (e.Change == PortAdded) || e.Change == PortChanged && !reflect.DeepEqual(old, e.Old) {
			t.Errorf("%+v does not follow from %+v", e, old)
		}
		m.events = append(m.events, fmt.Sprint(e.Change, " ", e.Port.Name))
		if m.ports[e.Port.Index] = e.Port; e.Change == PortRemoved {
			delete(m.ports, e.Port.Index)
		}
	})
	labtest.Check(t, err)
	for _, p := range ports {
		m.ports[p.Index] = p
	}
	return m, stop
}

// await waits until the mirror equals the kernel's list and has had an event.
func (m *mirror) await(t *testing.T, r *Resolver, event string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		want, err := r.Ports()
		m.mu.Lock()
		defer m.mu.Unlock()
		got := slices.SortedFunc(maps.Values(m.ports), func(a, b routing.Port) int { return a.Index - b.Index })
		if err != nil || !reflect.DeepEqual(got, want) || !slices.Contains(m.events, event) {
			return fmt.Errorf("waiting for %q after %q: %v\n got %+v\nwant %+v", event, m.events, err, got, want)
		}
		m.events = nil
		return nil
	})
}

func TestPortsComeAndGo(t *testing.T) {
	t.Parallel()
	host, peer := labtest.NewHost(t, "host"), labtest.NewHost(t, "peer")
	r := open(t, host, Config{})
	m, _ := watch(t, r)
	stopped, stop := watch(t, r)
	stop()

	labtest.Pair(host, peer, 1500)
	m.await(t, r, "added eth0")
	mustResolve(t, r, peer4, Query{})
	for _, command := range []string{"link set eth0 mtu 1400", "address add 10.1.0.1/24 dev eth0", "link set eth0 down"} {
		host.IP(command)
		m.await(t, r, "changed eth0")
	}
	host.IP("link delete eth0")
	m.await(t, r, "removed eth0")
	labtest.Pair(host, peer, 1500)
	m.await(t, r, "added eth0")
	if path := mustResolve(t, r, peer4, Query{}); path.Origin != OriginProbe {
		t.Errorf("on the new port, got %s", describe(path))
	}
	if len(stopped.events) != 0 {
		t.Errorf("a stopped watcher was told %q", stopped.events)
	}
}

func TestOverflow(t *testing.T) {
	t.Parallel()
	host, peer := twoWays(t)
	r := open(t, host, forever)
	dst, flip := flipper(t, host)
	flip(0)
	warm(t, r, dst, Query{})
	warm(t, r, peer6, Query{})
	m, _ := watch(t, r)

	// The monitor stalls on the first neighbour change, and the rest fill its queue.
	r.flights.mu.Lock()
	resume := sync.OnceFunc(r.flights.mu.Unlock)
	defer resume()
	index := host.Link("eth1").Attrs().Index
	for i := range 10000 {
		labtest.Check(t, host.Netlink.NeighSet(&netlink.Neigh{
			LinkIndex: index, IP: net.IP{10, 1, 0, 9}, State: netlink.NUD_PERMANENT, HardwareAddr: net.HardwareAddr{2, 0, 0, 1, 0, byte(i)},
		}))
	}
	// No notification of these will ever arrive.
	flip(1)
	setNeighbor(host, peer6, movedMAC, "reachable")
	labtest.Veth(host, netlab.Port{Name: "eth2"}, peer, netlab.Port{Name: "eth2"})
	resume()

	resolveUntil(t, r, dst, Query{}, func(p Path, _ error) bool { return p.Port == "eth1" })
	resolveUntil(t, r, peer6, Query{}, func(p Path, _ error) bool { return p.HardwareAddr == movedMAC })
	m.await(t, r, "added eth2")
	if r.Stats().Overflows == 0 {
		t.Error("the queue did not overflow")
	}
	warm(t, r, dst, Query{})
	flip(0)
	resolveUntil(t, r, dst, Query{}, func(p Path, _ error) bool { return p.Port == "eth0" })
}

func TestNeighborsAndFlush(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	setNeighbor(host, absent(peer4), movedMAC, "permanent")
	r := open(t, host, Config{})
	warm(t, r, peer4, Query{})
	warm(t, r, peer6, Query{})
	check := func(want ...string) {
		t.Helper()
		list, err := r.Neighbors()
		labtest.Check(t, err)
		var got []string
		for _, n := range list {
			got = append(got, fmt.Sprint(n.Port, " ", n.Addr, " ", n.Cached && n.ExpiresIn > 0, " ", n.CachedAddr, " ", n.KernelState, " ", n.KernelAddr))
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q\nwant %q", got, want)
		}
	}
	const permanent, cached, flushed = "eth0 192.0.2.3 false  permanent 02:00:00:00:00:22",
		" true 02:00:00:00:00:02 reachable 02:00:00:00:00:02", " false  reachable 02:00:00:00:00:02"
	check("eth0 192.0.2.2"+cached, permanent, "eth0 2001:db8::2"+cached)
	if n := r.Flush(ip("::ffff:192.0.2.2")); n != 1 || r.Stats().CachedRoutes > 1 {
		t.Errorf("flushing one address dropped %d and left %+v", n, r.Stats())
	}
	check("eth0 192.0.2.2"+flushed, permanent, "eth0 2001:db8::2"+cached)
	if n := r.Flush(netip.Addr{}); n != 1 || r.Stats().CachedRoutes != 0 {
		t.Errorf("flushing everything dropped %d and left %+v", n, r.Stats())
	}
	check("eth0 192.0.2.2"+flushed, permanent, "eth0 2001:db8::2"+flushed)
}

func TestCacheIsBoundedAndExpires(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	r := open(t, host, Config{CacheSize: 16, CacheTTL: 50 * time.Millisecond})
	for mark := range uint32(100) {
		mustResolve(t, r, peer4, Query{Mark: mark})
		if n := r.Stats().CachedRoutes; n > 16 {
			t.Fatalf("%d routes are cached", n)
		}
	}
	labtest.Eventually(t, func() error {
		if s := r.Stats(); s.CachedRoutes+s.CachedNeighbors != 0 {
			return fmt.Errorf("still cached: %+v", s)
		}
		return nil
	})
}

func TestWarmCallsDoNotAllocate(t *testing.T) {
	host, _ := pair(t)
	r, ctx := open(t, host, forever), t.Context()
	for _, dst := range []netip.Addr{peer4, peer6} {
		setNeighbor(host, dst, peerMAC, "permanent")
		q := Query{Device: "eth0", DestinationPort: peerPort}
		warm(t, r, dst, q)
		allocs := testing.AllocsPerRun(1000, func() {
			_, err1 := r.Resolve(ctx, dst, q)
			path, err2 := r.Prepare(ctx, dst, q)
			_, err3 := r.Confirm(path, netip.AddrPortFrom(path.Source, 40000), netip.AddrPortFrom(dst, peerPort), q)
			if err1 != nil || err2 != nil || err3 != nil {
				t.Fatal(err1, err2, err3)
			}
		})
		if allocs != 0 {
			t.Errorf("%v: %v allocations", dst, allocs)
		}
	}
}

func TestRemovalIsToldLastUnlessItsNameIsTaken(t *testing.T) {
	var got []string
	w := &watcher{
		seen: []routing.Port{{Index: 1, Name: "lo"}, {Index: 2, Name: "eth0"}, {Index: 3, Name: "eth1"}},
		fn:   func(e PortEvent) { got = append(got, fmt.Sprint(e.Change, " ", e.Port.Index)) },
	}
	w.advance([]routing.Port{{Index: 1, Name: "lo", MTU: 1}, {Index: 4, Name: "eth1"}})
	if want := "[removed 3 changed 1 added 4 removed 2]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
