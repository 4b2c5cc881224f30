package resolver

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/routing"
)

// withNeighbors returns a host whose kernel knows n neighbours.
func withNeighbors(b *testing.B, n int) (host *labtest.Host, addrs []netip.Addr) {
	host, _ = pair(b)
	host.IP("address add 10.0.0.1/16 dev eth0")
	index := host.Link("eth0").Attrs().Index
	for addr := ip("10.0.1.0"); len(addrs) < n; addr = addr.Next() {
		addrs = append(addrs, addr)
		labtest.Check(b, host.Netlink.NeighAdd(&netlink.Neigh{LinkIndex: index, IP: addr.AsSlice(), State: netlink.NUD_PERMANENT, HardwareAddr: peerMAC.Bytes()}))
	}
	return host, addrs
}

// BenchmarkResolve runs on all cores at once. "netlink" is the least that a
// program could ask the kernel: one route and one neighbour, on sockets that
// each core keeps for itself.
func BenchmarkResolve(b *testing.B) {
	host, addrs := withNeighbors(b, 10)
	for _, c := range []struct {
		name   string
		config Config
	}{{"cached", Config{}}, {"uncached", Config{NoCache: true}}} {
		b.Run(c.name, func(b *testing.B) {
			r, ctx := open(b, host.For(b), c.config), b.Context()
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					if _, err := r.Resolve(ctx, addrs[i%len(addrs)], Query{}); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
	b.Run("netlink", func(b *testing.B) {
		b.RunParallel(func(pb *testing.PB) {
			var handle *netlink.Handle
			var kernel *routing.Kernel
			if err := host.Do(func() (err error) {
				if handle, err = netlink.NewHandle(unix.NETLINK_ROUTE); err == nil {
					kernel, err = routing.Open()
				}
				return err
			}); err != nil {
				b.Error(err)
				return
			}
			defer handle.Close()
			defer kernel.Close()
			for i := 0; pb.Next(); i++ {
				routes, err := handle.RouteGet(net.IP(addrs[i%len(addrs)].AsSlice()))
				if err == nil {
					_, err = kernel.Neighbor(routes[0].LinkIndex, addrs[i%len(addrs)])
				}
				if err != nil {
					b.Error(err)
				}
			}
		})
	})
}

func BenchmarkMiss(b *testing.B) {
	for _, n := range []int{10, 1000} {
		b.Run(fmt.Sprint("neighbours=", n), func(b *testing.B) {
			host, addrs := withNeighbors(b, n)
			r := open(b, host, Config{NoCache: true})
			for i := 0; b.Loop(); i++ {
				mustResolve(b, r, addrs[i%n], Query{})
			}
		})
	}
}

// BenchmarkWarmConnect is all that resolution adds to a connection.
func BenchmarkWarmConnect(b *testing.B) {
	host, addrs := withNeighbors(b, 1)
	r, ctx := open(b, host, Config{}), b.Context()
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		path, err := r.Prepare(ctx, addrs[0], Query{DestinationPort: peerPort})
		if err == nil {
			_, err = r.Confirm(path, netip.AddrPortFrom(path.Source, uint16(i)), netip.AddrPortFrom(addrs[0], peerPort), Query{})
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}

func reportSpread(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(times[len(times)/2].Microseconds()), "median-µs")
	b.ReportMetric(float64(times[len(times)-1].Microseconds()), "worst-µs")
}

// BenchmarkChange measures from the start of a change in the kernel until
// Resolve gives the new answer.
func BenchmarkChange(b *testing.B) {
	host, _ := twoWays(b)
	dst, flip := flipper(b, host)
	flip(0)
	host.IP("route add 198.51.100.2 via 192.0.2.2")
	host.IP("route add 198.51.100.2 via 10.1.0.2 table 10")
	index, rule := host.Link("eth0").Attrs().Index, netlink.NewRule()
	rule.Table = 10
	r := open(b, host, forever)

	measure := func(name string, dst netip.Addr, change func(i int) (isNew func(Path) bool)) {
		b.Run(name, func(b *testing.B) {
			var times []time.Duration
			for i := 1; b.Loop(); i++ {
				mustResolve(b, r, dst, Query{})
				start := time.Now()
				for isNew := change(i); !isNew(mustResolve(b, r, dst, Query{})); time.Sleep(time.Microsecond) {
					if time.Since(start) > labtest.Patience {
						b.Fatal("the answer did not change")
					}
				}
				times = append(times, time.Since(start))
			}
			reportSpread(b, times)
		})
	}
	measure("route", dst, func(i int) func(Path) bool {
		port := flip(i)
		return func(p Path) bool { return p.Port == port }
	})
	measure("rule", dst.Next(), func(i int) func(Path) bool {
		_ = host.Netlink.RuleDel(rule) // there is none after an even round
		if i%2 == 1 {
			labtest.Check(b, host.Netlink.RuleAdd(rule))
		}
		return func(p Path) bool { return p.Port == fmt.Sprint("eth", i%2) }
	})
	measure("neighbour", peer4, func(i int) func(Path) bool {
		addr := []routing.HardwareAddr{peerMAC, movedMAC}[i%2]
		labtest.Check(b, host.Netlink.NeighSet(&netlink.Neigh{LinkIndex: index, IP: peer4.AsSlice(), State: netlink.NUD_REACHABLE, HardwareAddr: addr.Bytes()}))
		return func(p Path) bool { return p.HardwareAddr == addr }
	})
}

// BenchmarkConnectBehindAWrongEntry has CAP_NET_RAW only, and an entry that is
// past the kernel's lock time.
func BenchmarkConnectBehindAWrongEntry(b *testing.B) {
	host, peer := pair(b)
	host.Sysctl("net.ipv4.neigh.eth0.locktime", "0")
	l, r := peer.Listen(fmt.Sprint(":", peerPort)), open(b, host, Config{})
	r.caps.NetAdmin = false
	var times []time.Duration
	for b.Loop() {
		setNeighbor(host, peer4, movedMAC, "stale")
		time.Sleep(20 * time.Millisecond) // even a lock time of 0 lasts one timer tick
		labtest.Check(b, host.Do(func() error {
			start := time.Now()
			conn, _, _, err := connect(b.Context(), r, netip.AddrPortFrom(peer4, peerPort), Query{})
			if times = append(times, time.Since(start)); err != nil {
				return err
			}
			return conn.Close()
		}))
		accepted, err := l.Accept()
		labtest.Check(b, err)
		accepted.Close()
	}
	reportSpread(b, times)
}
