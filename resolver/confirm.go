package resolver

import (
	"net/netip"
	"slices"
	"time"

	"github.com/warpcm/warpcm/routing"
)

// Confirm returns the true path of an established connection. prepared is what
// [Resolver.Prepare] returned for it, whose times and origin carry over, or the
// zero Path for an accepted connection. q is the Query that the socket was
// given; the addresses and ports are taken from local and remote.
//
// It never probes or waits, so Origin is empty if the kernel does not know the
// next hop. It answers from the cache unless the route has several next hops
// or an unknown gateway. Without a cache it asks the kernel, unless Prepare has
// just done so, for a neighbour on the link, and nothing has changed since.
// Predicted stays set where even the ports do not tell what the kernel chose, and
// is set if the port has no carrier, since packets must then leave by another.
func (r *Resolver) Confirm(prepared Path, local, remote netip.AddrPort, q Query) (Path, error) {
	r.monitor.Sync()
	q.DestinationPort = remote.Port()
	if r.stillHolds(prepared, local.Addr(), preparation{remote.Addr(), q}) {
		return prepared, nil
	}
	asked := question{Query: q, accepted: !prepared.Destination.IsValid(), connection: true}
	rt, routeTime, err := r.routeOfConnection(local, remote.Addr(), asked)
	if err != nil {
		return Path{}, err
	}
	n, origin := r.neighborOf(rt)
	if !n.known() && rt.path.Origin == "" && rt.hasGateway() {
		// Packets have not used this gateway. The kernel may have turned to
		// another without a word, as when it has no way to ask for this one.
		r.routes.DeleteFunc(func(_ routeKey, cached *route) bool { return cached == rt })
		if rt, routeTime, err = r.routeOfConnection(local, remote.Addr(), asked); err != nil {
			return Path{}, err
		}
		n, origin = r.neighborOf(rt)
	}
	path := rt.path
	path.RouteTime, path.NeighborTime = prepared.RouteTime+routeTime, prepared.NeighborTime
	path.Predicted = path.Predicted || rt.noCarrier()
	if source := local.Addr().Unmap(); source.Zone() != "" || source != path.Source.WithZone("") {
		path.Source = source
	}
	if n.known() {
		if prepared.Origin != "" && prepared.NextHop == path.NextHop && prepared.HardwareAddr == n.addr {
			origin = prepared.Origin
		}
		path.setNeighbor(rt, n, origin)
	}
	return path, nil
}

// neighborOf returns what is known of the next hop, if the route has one to find.
func (r *Resolver) neighborOf(rt *route) (n neighbor, origin Origin) {
	if rt.path.Origin == "" {
		n, origin, _ = r.knownNeighbor(rt) // the path is of use without it
	}
	return n, origin
}

// routeOfConnection returns the route of a socket that has connected.
func (r *Resolver) routeOfConnection(local netip.AddrPort, dst netip.Addr, q question) (*route, time.Duration, error) {
	if q.unbound() && !q.accepted && dst.Unmap().Is6() {
		return r.routeBeforeSource(local.Addr(), dst, q)
	}
	q.Source, q.SourcePort = local.Addr(), local.Port()
	if q.accepted && !dst.IsLinkLocalUnicast() {
		q.Source = q.Source.WithZone("") // only a link-local peer ties the socket to a port
	}
	rt, routeTime, err := r.route(dst, q)
	if err == nil && rt.multipath {
		if rt, routeTime, err = r.routeOfFlow(dst, q); err == nil {
			rt.path.Predicted = rt.inexact || !r.kernel.HashesByPorts(dst)
		}
	}
	return rt, routeTime, err
}

// routeBeforeSource returns the route of an unbound IPv6 socket, which keeps the
// one that it got before it had a source. Of several next hops, the best guess is
// the one whose port has that source.
func (r *Resolver) routeBeforeSource(source, dst netip.Addr, q question) (*route, time.Duration, error) {
	rt, routeTime, err := r.route(dst, q)
	if err != nil || !rt.multipath || rt.path.Source == source {
		return rt, routeTime, err
	}
	start := time.Now()
	ports, _ := r.Ports()
	if i := slices.IndexFunc(ports, func(p routing.Port) bool { return p.Has(source) }); i >= 0 {
		q.Device = ports[i].Name
		if other, _, err := r.routeOfFlow(dst, q); err == nil {
			rt, other.path.Predicted = other, true
		}
	}
	return rt, routeTime + time.Since(start), nil
}
