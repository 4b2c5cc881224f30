package resolver

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// maxZoneLen is the longest name of a port. A longer zone is ignored where it
// means nothing, but is not cached, so that a key's size is bounded.
const maxZoneLen = 15

// A routeKey holds whatever can change a route. Its ports are canonical, so
// connections that no rule tells apart share one entry.
type routeKey struct {
	dst   netip.Addr
	query Query
	rules *routing.Rules // the rules that made the ports canonical
}

// A route is the result of the route step. It is immutable.
type route struct {
	path      Path // has an Origin only if there is no neighbour to find
	port      routing.Port
	hop       hop
	multipath bool
	inexact   bool // netlink could not ask the question that the socket asks
}

// route returns the route to dst, and the time taken if it was not cached.
func (r *Resolver) route(dst netip.Addr, q Query) (*route, time.Duration, error) {
	if r.life.Err() != nil {
		return nil, 0, errClosed
	}
	rules, err := r.rules.get(r.system)
	if err != nil {
		return nil, 0, err
	}
	key := routeKey{dst, q, rules}
	key.query.SourcePort, key.query.DestinationPort = rules.CanonicalPorts(dst, q.SourcePort, q.DestinationPort)
	if q.SourcePort != 0 && key.query.SourcePort == 0 && rules.BySourcePort(dst) {
		key.query.SourcePort = unmatchedPort
	}
	if rt, ok := r.routes.Get(key); ok {
		return rt, 0, nil
	}

	start := time.Now()
	ticket := r.routes.Begin(key)
	rt, err := r.askRoute(dst, q, rules)
	if err != nil {
		return nil, 0, err
	}
	// The kernel can take a second to announce that a carrier is back.
	if !rt.noCarrier() && max(len(dst.Zone()), len(q.Source.Zone())) <= maxZoneLen {
		ticket.Store(rt, r.config.CacheTTL)
	}
	return rt, time.Since(start), nil
}

// unmatchedPort stands in a key for a source port that is known and that no
// rule selects, whose route is certain where that of an unknown port is not.
// Linux refuses a rule whose range includes it.
const unmatchedPort = 0xffff

// routeOfFlow asks the kernel which of several next hops one flow takes.
func (r *Resolver) routeOfFlow(dst netip.Addr, q Query) (*route, time.Duration, error) {
	start := time.Now()
	rules, err := r.rules.get(r.system)
	if err != nil {
		return nil, 0, err
	}
	rt, err := r.askRoute(dst, q, rules)
	return rt, time.Since(start), err
}

// askKernel returns the kernel's route for a socket that is set up as q says.
func (r *Resolver) askKernel(dst netip.Addr, q Query, rules *routing.Rules) (routing.Route, error) {
	if q.HasUID = q.HasUID && r.caps.Chown && canOwnSocket(q.UID); !q.HasUID {
		q.UID = uint32(os.Geteuid())
	}
	flow := routing.Flow{
		Destination: dst, Source: q.Source, Device: q.Device, Mark: q.Mark, UID: q.UID, TOS: q.TOS,
		SourcePort: q.SourcePort, DestinationPort: q.DestinationPort,
	}
	rehearse := func(dst netip.Addr) (source netip.Addr, err error) {
		err = r.netns.Do(func() (err error) { source, err = rehearseConnect(dst, q); return err })
		return source, err
	}
	anySource := !q.Source.IsValid() || q.Source.IsUnspecified()

	answer, err := r.system.Route(flow)
	if errors.Is(err, cmerr.NoRoute) && anySource && dst.Unmap().Is6() && !dst.IsLinkLocalUnicast() {
		// Where only routes for particular sources lead to dst, an IPv6 connect
		// picks a source and tries again. Netlink cannot say which it picks.
		if source, rehearsalErr := rehearse(dst); rehearsalErr == nil && !source.IsLinkLocalUnicast() {
			flow.Source = source
			answer, err = r.system.Route(flow)
		}
	}
	if err == nil && answer.Inexact && rules.BySource(dst) && q.Device != "" {
		q.Source = answer.Source
		if _, err := rehearse(answer.Destination); errors.Is(err, cmerr.NoRoute) {
			return routing.Route{}, err
		}
	}
	return answer, err
}

// askRoute asks the kernel, and returns a route that nobody else holds yet.
func (r *Resolver) askRoute(dst netip.Addr, q Query, rules *routing.Rules) (*route, error) {
	answer, err := r.askKernel(dst, q, rules)
	if err != nil {
		return nil, err
	}
	port := answer.Port
	rt := &route{
		path: Path{
			Destination: answer.Destination, Source: answer.Source, NextHop: answer.NextHop,
			Port: port.Name, PortIndex: port.Index, SourceGID: port.GID, MTU: answer.MTU,
		},
		port:      port,
		hop:       hop{port.Index, answer.NextHop.WithZone("")},
		multipath: answer.Multipath,
		inexact:   answer.Inexact && rules.BySource(dst),
	}
	switch {
	case answer.Local:
		rt.path.setNeighbor(rt, neighbor{addr: port.HardwareAddr}, OriginLocal)
		return rt, nil
	case port.HardwareAddr.IsZero():
		rt.path.Origin = OriginNone
	}
	rt.path.Predicted = rt.multipath || rt.inexact || q.SourcePort == 0 && rules.BySourcePort(dst)
	return rt, nil
}

// noCarrier reports whether packets have no way out. The kernel goes on
// choosing a port that has lost its carrier.
func (rt *route) noCarrier() bool { return !rt.port.Carrier && rt.path.Origin != OriginLocal }

func (rt *route) hasGateway() bool { return rt.path.NextHop != rt.path.Destination }

// silence says who did not answer what, for an error message.
func (rt *route) silence() string {
	who, protocol := "it", "NDP"
	if rt.hasGateway() {
		who = fmt.Sprintf("its gateway %v", rt.path.NextHop)
	}
	if rt.hop.addr.Is4() {
		protocol = "ARP"
	}
	return fmt.Sprintf("%s did not answer %s on %s", who, protocol, rt.port.Name)
}
