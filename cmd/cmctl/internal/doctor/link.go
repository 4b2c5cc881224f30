package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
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

	// Known once the route is.
	path  resolver.Path
	port  routing.Port // the path's
	ports []routing.Port

	// Known once the neighbour is.
	cached  routing.HardwareAddr // the next hop's, as this host believes
	pinned  bool                 // by a permanent entry
	unheard bool                 // the next hop answered no request, which may be no fault

	roundTrip time.Duration // once there is a connection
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
	f.Detail, e.ports = ui.Route(e.path), ports
	e.port = e.portAt(e.path.PortIndex)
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
