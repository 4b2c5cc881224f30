package resolver

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// A question is a Query, and what only the resolver can know of its socket.
type question struct {
	Query
	accepted   bool // the source is that of an accepted socket, which nobody bound
	connection bool // it is asked for a connection, by Prepare or Confirm
}

// A routeKey holds whatever can change a route. Its ports are canonical, so
// connections that no rule tells apart share one entry.
type routeKey struct {
	dst   netip.Addr
	query question
	rules *routing.Rules // the rules that made the ports canonical
}

// A route is the result of the route step. It is immutable.
type route struct {
	path      Path // has an Origin only if there is no neighbour to find
	answer    routing.Route
	port      routing.Port
	hop       hop
	multipath bool
	assumed   bool // no route leads through the device, so the kernel tries its link
	inexact   bool // netlink could not ask the question that the socket asks
}

// route returns the route to dst, and the time taken if it was not cached.
func (r *Resolver) route(dst netip.Addr, q question) (*route, time.Duration, error) {
	if r.life.Err() != nil {
		return nil, 0, errClosed
	}
	rules, err := r.rules.get(r.system)
	if err != nil {
		return nil, 0, err
	}
	q.Unbound = q.unbound() && dst.Unmap().Is6() // IPv4 routes again once it has a source
	key := routeKey{dst, q, rules}
	key.query.connection = false
	key.query.SourcePort, key.query.DestinationPort = rules.CanonicalPorts(dst, q.SourcePort, q.DestinationPort)
	if q.SourcePort != 0 && key.query.SourcePort == 0 && rules.BySourcePort(dst) {
		key.query.SourcePort = unmatchedPort
	}
	rt, cached := r.routes.Get(key)
	if cached && !r.config.NoCache {
		return rt, 0, nil
	}

	start, ttl := time.Now(), r.config.CacheTTL
	if r.rechecks && q.connection {
		if cached && r.kernel.Recheck(r.flowOf(dst, q), rt.answer) {
			return rt, time.Since(start), nil
		}
		ttl = recentTTL
	}
	ticket := r.routes.Begin(key)
	rt, err = r.askRoute(dst, q, rules)
	if err != nil {
		return nil, 0, err
	}
	// The kernel can take a second to announce that a carrier is back. A zone
	// that means nothing is ignored, and so can be too long to keep.
	if !rt.noCarrier() && max(len(dst.Zone()), len(q.Source.Zone())) <= routing.MaxPortName {
		ticket.Store(rt, ttl)
	}
	return rt, time.Since(start), nil
}

// forSocket returns q as applyQuery can give it to a socket, whose options hold
// only a short name.
func (r *Resolver) forSocket(q Query) Query {
	const longestShortName = 15
	q.HasUID = q.HasUID && r.caps.Chown
	if len(q.Device) > longestShortName {
		port, _ := r.Port(q.Device) // applyQuery reports a name that is left too long
		q.Device = cmp.Or(port.Name, q.Device)
	}
	return q
}

func (q *Query) unbound() bool { return q.Unbound && q.anySource() }

func (q *Query) anySource() bool { return !q.Source.IsValid() || q.Source.IsUnspecified() }

// unmatchedPort stands in a key for a source port that is known and that no
// rule selects, whose route is certain where that of an unknown port is not.
// Linux refuses a rule whose range includes it.
const unmatchedPort = 0xffff

// routeOfFlow asks the kernel which of several next hops one flow takes.
func (r *Resolver) routeOfFlow(dst netip.Addr, q question) (*route, time.Duration, error) {
	start := time.Now()
	rules, err := r.rules.get(r.system)
	if err != nil {
		return nil, 0, err
	}
	rt, err := r.askRoute(dst, q, rules)
	return rt, time.Since(start), err
}

// flowOf describes a socket that is set up as q says.
func (r *Resolver) flowOf(dst netip.Addr, q question) routing.Flow {
	if !q.HasUID || !r.caps.Chown || !canOwnSocket(q.UID) {
		q.UID = uint32(os.Geteuid())
	}
	flow := routing.Flow{
		Destination: dst, Source: q.Source, Device: q.Device, Mark: q.Mark, UID: q.UID, TOS: q.TOS,
		SourcePort: q.SourcePort, DestinationPort: q.DestinationPort, Unbound: q.unbound(), AnySource: q.accepted,
	}
	defaults := r.recentDefaults()
	flow.Device, flow.Mark = cmp.Or(flow.Device, defaults.device), cmp.Or(flow.Mark, defaults.mark)
	return flow
}

// askKernel returns the kernel's route for a socket that is set up as q says.
func (r *Resolver) askKernel(dst netip.Addr, q question, rules *routing.Rules) (routing.Route, error) {
	flow := r.flowOf(dst, q)
	q.HasUID = q.HasUID && flow.UID == q.UID // the sockets below belong to the flow's user
	answer, err := r.system.Route(flow)
	if errors.Is(err, cmerr.Invalid) && errors.Is(err, syscall.EADDRNOTAVAIL) && r.bindsForeignSource(q.Query) {
		flow.AnySource = true
		answer, err = r.system.Route(flow)
	}
	if errors.Is(err, cmerr.NoRoute) && q.anySource() && dst.Unmap().Is6() && !dst.IsLinkLocalUnicast() {
		// Where only routes for particular sources lead to dst, an IPv6 connect
		// picks a source and tries again. Netlink cannot say which it picks.
		if source, rehearsalErr := r.rehearseConnect(dst, q.Query); rehearsalErr == nil && source.IsGlobalUnicast() {
			flow.Source = source
			answer, err = r.system.Route(flow)
		}
	}
	if err == nil && answer.Inexact && rules.BySource(dst) && q.Device != "" {
		q.Source = answer.Source
		if _, err := r.rehearseConnect(answer.Destination, q.Query); errors.Is(err, cmerr.NoRoute) {
			return routing.Route{}, err
		}
	}
	return answer, err
}

// askRoute asks the kernel, and returns a route that nobody else holds yet.
func (r *Resolver) askRoute(dst netip.Addr, q question, rules *routing.Rules) (*route, error) {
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
		answer:    answer,
		port:      port,
		hop:       hop{port.Index, answer.NextHop.WithZone("")},
		multipath: answer.Multipath,
		assumed:   answer.Assumed,
		inexact:   answer.Inexact && rules.BySource(dst),
	}
	switch {
	case answer.Local:
		rt.path.setNeighbor(rt, neighbor{addr: port.HardwareAddr}, OriginLocal)
		return rt, nil
	case port.HardwareAddr.IsZero():
		rt.path.Origin = OriginNone
	}
	rt.path.Predicted = rt.multipath || rt.inexact || q.SourcePort == 0 && !q.Unbound && rules.BySourcePort(dst)
	return rt, nil
}

// noCarrier reports whether packets have no way out. The kernel goes on
// choosing a port that has lost its carrier.
func (rt *route) noCarrier() bool { return !rt.port.Carrier && rt.path.Origin != OriginLocal }

// fault returns what the route alone tells of why nobody answers, or nil.
func (rt *route) fault() error {
	switch {
	case rt.noCarrier():
		return unreachable(syscall.ENETDOWN, "%v is unreachable: port %s has no carrier", rt.path.Destination, rt.port.Name)
	case rt.assumed:
		err := cmerr.New(cmerr.NoRoute, cmerr.PhaseRoute, "no route to %v through %s: no entry for it uses that port, and it does not answer on that link",
			rt.path.Destination, rt.port.Name)
		err.Errno = syscall.EHOSTUNREACH
		return err
	}
	return nil
}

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
