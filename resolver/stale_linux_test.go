package resolver

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// keepResolving has other callers refill the cache until the test ends.
func keepResolving(t *testing.T, r *Resolver, dst netip.Addr) {
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for {
				_, err := r.Resolve(t.Context(), dst, Query{})
				if t.Context().Err() != nil {
					return
				}
				if err != nil {
					t.Error(err)
				}
				time.Sleep(time.Microsecond)
			}
		})
	}
	t.Cleanup(readers.Wait)
}

// The kernel announces that an IPv4 route is gone, and only then removes it. A
// look-up in between sees the old route, and no later message corrects it.
func TestChangeAnnouncedBeforeItIsMade(t *testing.T) {
	host, _ := twoWays(t)
	dst, by0, by1 := beyond(peer4)
	host.IP("route add default via " + by1)
	// The gap grows with the listeners that are told after the resolver.
	labtest.Check(t, host.Do(func() error {
		for range 500 {
			listener, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_ROUTE)
			if err != nil {
				return err
			}
			t.Cleanup(listener.Close)
		}
		return nil
	}))
	r := open(t, host, forever)
	keepResolving(t, r, dst)

	route := &netlink.Route{Dst: netlink.NewIPNet(dst.AsSlice()), Gw: net.ParseIP(by0)}
	for round := range 400 {
		labtest.Check(t, host.Netlink.RouteAdd(route))
		if path, err := r.Prepare(t.Context(), dst, Query{}); err != nil || path.Port != "eth0" {
			t.Fatalf("after addition %d, got %s, %v", round, describe(path), err)
		}
		labtest.Check(t, host.Netlink.RouteDel(route))
		time.Sleep(time.Millisecond) // lets a look-up that is under way store its answer
		if path, err := r.Prepare(t.Context(), dst, Query{}); err != nil || path.Port != "eth1" {
			t.Fatalf("after deletion %d, got %s, %v", round, describe(path), err)
		}
	}
}

// The kernel passes over a gateway that has failed, and returns to it, with no
// message about any route.
func TestRoutesFollowAGatewaysHealth(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		host, _ := twoWays(t)
		dst, by0, by1 := beyond(family)
		// Each step sets the first gateway's entry, and names the port to expect.
		steps := [][2]string{{"replace nud failed", "eth1"}}
		if dst.Is4() {
			batch(t, host, "route add default via "+by0, "route append default via "+by1)
		} else {
			batch(t, host, "route add ::/0 via "+by0+" metric 1", "route add ::/0 via "+by1+" metric 2")
			steps = append(steps,
				[2]string{fmt.Sprintf("replace lladdr %v nud permanent router", peerMAC), "eth0"},
				[2]string{"replace nud failed", "eth1"})
		}
		batch(t, host,
			fmt.Sprintf("neighbour replace %s dev eth0 lladdr %v nud reachable", by0, peerMAC),
			fmt.Sprintf("neighbour replace %s dev eth1 lladdr %v nud reachable", by1, movedMAC))
		r, uncached := open(t, host, forever), open(t, host, Config{NoCache: true})
		for _, step := range steps {
			warm(t, r, dst, Query{})
			host.IP(fmt.Sprintf("neighbour %s dev eth0 %s", step[0], by0))
			for name, r := range map[string]*Resolver{"the kernel": uncached, "the cache": r} {
				if path, err := r.Route(dst, Query{}); err != nil || path.Port != step[1] {
					t.Fatalf("after %q, %s says %s, %v", step[0], name, describe(path), err)
				}
			}
		}
	})
}

// A zone means nothing on a global address, so it can be any text of any size.
func TestCacheKeepsNoLongZone(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	r, zone := open(t, host, forever), strings.Repeat("x", 1<<20)
	for dst, q := range map[netip.Addr]Query{peer6.WithZone(zone): {}, peer6: {Source: peer6.Prev().WithZone(zone)}} {
		path, err := r.Route(dst, q)
		labtest.Check(t, err)
		if n := r.Stats().CachedRoutes; path.Destination != peer6 || n != 0 {
			t.Errorf("got %s, and %d cached routes", describe(path), n)
		}
	}
}
