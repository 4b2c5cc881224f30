package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// An exam is the walk to one address.
type exam struct {
	*Doctor
	ip    netip.Addr
	query resolver.Query
	path  resolver.Path // once the route is known
}

// route checks the routing tables, and the port that they choose.
func (e *exam) route(_ context.Context, f *Finding) {
	start := time.Now()
	e.path, f.Err = e.kernel.Route(e.ip, e.query)
	f.Elapsed = time.Since(start)
	ports, err := e.kernel.Ports()
	if err != nil {
		f.Err = err
		return
	}
	if errors.Is(f.Err, cmerr.NoRoute) {
		f.Problems = []Problem{e.noRoute(f.Err, ports)}
	}
	if f.Err != nil {
		return
	}
	f.Detail = ui.Route(e.path)
	if e.path.Origin == resolver.OriginLocal {
		return
	}
	if i := slices.IndexFunc(ports, func(p routing.Port) bool { return p.Index == e.path.PortIndex }); i >= 0 && !ports[i].Carrier {
		f.Err = cmerr.New(cmerr.Unreachable, cmerr.PhaseRoute, "the route to %v leaves by %s, which has no carrier", e.ip, e.path.Port)
		f.Problems = []Problem{{"no_carrier", f.Err.Error(),
			fmt.Sprintf("Check the cable, and that the switch port or the other end of %s is up.", e.path.Port)}}
		return
	}
	if port := e.downPort(ports); port != "" {
		f.warn(Problem{"link_down", fmt.Sprintf("%s is on the subnet of %v but is down, so traffic takes another way", port, e.ip), bringUp(port)})
	}
	shared, err := e.kernel.SharedSubnets()
	if err != nil {
		f.Err = err
	}
	for _, s := range shared {
		if s.Subnet.Contains(e.path.NextHop.WithZone("")) {
			f.warn(sharedSubnet(s))
		}
	}
}

// downPort returns the name of a port that is down and would otherwise reach
// the address, or "".
func (e *exam) downPort(ports []routing.Port) string {
	onLink := func(p netip.Prefix) bool { return p.Contains(e.ip.Unmap().WithZone("")) }
	for _, p := range ports {
		if p.State == routing.PortDown && (p.Name == e.query.Device || p.Name == e.ip.Zone() || slices.ContainsFunc(p.Addrs, onLink)) {
			return p.Name
		}
	}
	return ""
}

func bringUp(port string) string { return fmt.Sprintf("Bring it up with 'ip link set %s up'.", port) }

func (e *exam) noRoute(err error, ports []routing.Port) Problem {
	ip := "ip"
	if e.ip.Unmap().Is6() {
		ip = "ip -6"
	}
	for errno, kind := range map[syscall.Errno]string{syscall.EINVAL: "blackhole", syscall.EACCES: "prohibit", syscall.EHOSTUNREACH: "unreachable"} {
		if errors.Is(err, errno) {
			return Problem{kind + "_route", err.Error(), fmt.Sprintf(
				"Find it with '%s route show table all type %s' or '%[1]s rule', and delete it or add a narrower route.", ip, kind)}
		}
	}
	// A port takes its routes down with it, and its IPv6 addresses. So if no
	// other port is up, any that is down is the likely cause.
	var down []string
	up := false
	for _, p := range ports {
		if p.State == routing.PortDown && p.Type == routing.LinkEthernet {
			down = append(down, p.Name)
		}
		up = up || p.State != routing.PortDown && p.Type != routing.LinkLoopback
	}
	port := e.downPort(ports)
	if port == "" && !up && len(down) > 0 {
		port = down[0]
	}
	if port != "" {
		return Problem{"link_down", fmt.Sprintf("no route to %v: the link %s is down", e.ip, port), bringUp(port)}
	}
	advice := fmt.Sprintf("Check the address. Then give a port an address on its subnet, or add a route: '%s route add %v via GATEWAY'.", ip, e.ip.WithZone(""))
	if len(down) > 0 {
		advice += " These ports are down: " + strings.Join(down, ", ") + "."
	}
	return Problem{"no_route", err.Error(), advice}
}

func sharedSubnet(s resolver.SharedSubnet) Problem {
	ip := "ip"
	if s.Source.Is6() {
		ip = "ip -6"
	}
	return Problem{"shared_subnet",
		fmt.Sprintf("two ports, %s and %s, are on the subnet %v without source rules: traffic from %v, which is on %[1]s, leaves by %[2]s", s.Port, s.LeavesBy, s.Subnet, s.Source),
		fmt.Sprintf("Give %s a routing table of its own: '%s route add %v dev %[1]s table 100' and '%[2]s rule add from %[4]v table 100'.", s.Port, ip, s.Subnet, s.Source)}
}

// neighbor finds the next hop's hardware address.
func (e *exam) neighbor(ctx context.Context, f *Finding) {
	if !e.Patient {
		ctx = resolver.WithDefaultLimit(ctx)
	}
	var path resolver.Path
	if path, f.Err = e.manager.Resolve(ctx, e.ip, e.query); f.Err != nil {
		if phaseOf(f.Err) == cmerr.PhaseNeighbor && (errors.Is(f.Err, cmerr.Unreachable) || errors.Is(f.Err, cmerr.Timeout)) {
			f.Problems = []Problem{e.absent(f.Err.Error())}
		}
		return
	}
	f.Detail = ui.Neighbor(path)
	if path.Origin == resolver.OriginLocal || path.Origin == resolver.OriginNone || runtime.GOOS != "linux" {
		return
	}
	const grant = "Connections work without it. For the quickest, use a warpcmd that has CAP_NET_RAW and CAP_NET_ADMIN."
	switch c := e.capabilities; {
	case !c.NetRaw:
		f.warn(Problem{"missing_capability", e.holder + " lacks CAP_NET_RAW, so it cannot probe: after a failover, a stale address can stall a connect for seconds", grant})
	case !c.NetAdmin:
		f.warn(Problem{"missing_capability", e.holder + " lacks CAP_NET_ADMIN, so it cannot give the kernel a probe's answer, and a first connect asks again", grant})
	}
}

func (e *exam) absent(text string) Problem {
	who := "the host"
	if e.path.NextHop != e.path.Destination {
		who = "the gateway"
	}
	return Problem{"neighbor_absent", text, fmt.Sprintf(
		"Check that %s %v is up, has that address, and is on the same link or VLAN as %s.", who, e.path.NextHop, e.path.Port)}
}

// unconfirmed reports whether the kernel has lately failed to reach the next
// hop, whose address may have come from a stale entry.
func (e *exam) unconfirmed() bool {
	neighbors, _ := e.kernel.Neighbors() // without the list there is no such sign
	return slices.ContainsFunc(neighbors, func(n resolver.Neighbor) bool {
		return n.Addr.WithZone("") == e.path.NextHop.WithZone("") && n.PortIndex == e.path.PortIndex &&
			(n.KernelState == routing.NeighborFailed || n.KernelState == routing.NeighborIncomplete)
	})
}
