package resolver

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink/nl"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// netlinkRequests counts those that the process makes during f, by their sequence
// numbers. Its test must not be parallel.
func netlinkRequests(f func()) int {
	before := nl.NewNetlinkRequest(0, 0).Seq
	f()
	return int(nl.NewNetlinkRequest(0, 0).Seq - before - 1)
}

func TestNetlinkRequestsWithoutTheCache(t *testing.T) {
	host, _ := twoWays(t)
	r := open(t, host, Config{NoCache: true})
	for _, near := range []netip.Addr{peer4, peer6} {
		far, gateway, _ := beyond(near)
		batch(t, host, fmt.Sprintf("route add %v via %s", far, gateway), fmt.Sprintf("neighbour replace %v dev eth0 lladdr %v nud permanent", near, peerMAC))
		local, q := netip.AddrPortFrom(near.Prev(), 40000), Query{DestinationPort: peerPort, Unbound: true}
		dial := func(dst netip.Addr) (Path, error) {
			path, _ := r.Prepare(t.Context(), dst, q)
			return r.Confirm(path, local, netip.AddrPortFrom(dst, peerPort), q)
		}
		for _, c := range []struct {
			name string
			want int
			call func() (Path, error)
		}{
			{"a resolve", 4, func() (Path, error) { return r.Resolve(t.Context(), far, q) }}, // path, entry, port, neighbour
			{"a dial", 2, func() (Path, error) { return dial(near) }},                        // path, neighbour
			{"a dial through a gateway", 4, func() (Path, error) { return dial(far) }},       // both, before and after
			{"an accept", 2, func() (Path, error) { return r.Confirm(Path{}, local, netip.AddrPortFrom(near, 50000), Query{}) }},
		} {
			labtest.Eventually(t, func() (err error) { // the first makes more, and so does one after a change
				var path Path
				n := netlinkRequests(func() { path, err = c.call() })
				if n != c.want || path.HardwareAddr != peerMAC || path.Origin != OriginKernel || path.Source != local.Addr() {
					return fmt.Errorf("%s made %d requests, want %d, and got %s, %v", c.name, n, c.want, describe(path), err)
				}
				return nil
			})
		}
	}
}

func TestConnectionsWithoutTheCacheFollowChanges(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, _ := twoWays(t)
		_, _, by1 := beyond(dst)
		neighbor := func(addr any, port string, hardware any) string {
			return fmt.Sprintf("neighbour replace %v dev %s lladdr %v nud permanent", addr, port, hardware)
		}
		batch(t, host, neighbor(dst, "eth0", peerMAC), neighbor(by1, "eth1", peerMAC))
		r, q := open(t, host, Config{NoCache: true}), Query{DestinationPort: peerPort, Source: dst.Prev()}
		for _, change := range []string{
			neighbor(dst, "eth0", movedMAC),
			"link set eth0 mtu 1400",
			fmt.Sprintf("route add %v via %s", dst, by1),
		} {
			before, err := r.Prepare(t.Context(), dst, q)
			labtest.Check(t, err)
			host.IP(change)
			want := describe(mustResolve(t, r, dst, q))
			confirmed, _ := r.Confirm(before, netip.AddrPortFrom(q.Source, 40000), netip.AddrPortFrom(dst, peerPort), q)
			next, _ := r.Prepare(t.Context(), dst, q)
			if describe(before) == want || describe(confirmed) != want || describe(next) != want {
				t.Errorf("%s:\n     was %s\n      is %s\n Confirm %s\n Prepare %s", change, describe(before), want, describe(confirmed), describe(next))
			}
		}
	})
}
