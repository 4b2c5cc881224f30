package resolver

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// Linux's default ip_local_port_range.
const firstEphemeralPort, ephemeralPorts = 32768, 28232

// Resolve returns the whole path to dst. It blocks only if neither the cache
// nor the kernel knows the next hop, and takes a stale kernel entry as it is.
// Concurrent calls share one probe, which outlives any caller that gives up.
//
// It fails with cmerr.Invalid for a destination or query that no connection
// could have, cmerr.NoRoute if the routing tables refuse it, cmerr.Unreachable
// if the port has no carrier or the next hop stays silent, and cmerr.Timeout or
// cmerr.Canceled if ctx ends first.
func (r *Resolver) Resolve(ctx context.Context, dst netip.Addr, q Query) (path Path, err error) {
	err = r.resolve(ctx, &path, dst, q, false)
	return path, err
}

// Prepare is [Resolver.Resolve] for a caller that is about to connect. It
// differs in three ways.
//
// It first catches up with every change that the kernel has announced, which
// costs one system call.
//
// With CAP_NET_RAW it checks a stale entry with a probe, and waits 5 ms for the
// answer. If that proves the entry wrong it has the kernel corrected first,
// which without CAP_NET_ADMIN can take a second.
//
// It probes an unknown next hop only if it can give the kernel the answer.
// Otherwise the connect asks, and the path has no Origin or HardwareAddr.
//
// If the path is Predicted, the socket must get its port when it is bound, so
// do not set IP_BIND_ADDRESS_NO_PORT. The kernel would route it before picking
// the port, and [Resolver.Confirm] could not tell where it went.
func (r *Resolver) Prepare(ctx context.Context, dst netip.Addr, q Query) (path Path, err error) {
	r.monitor.Sync()
	err = r.resolve(ctx, &path, dst, q, true)
	return path, err
}

// resolve fills in path, or leaves it zero and fails.
func (r *Resolver) resolve(ctx context.Context, path *Path, dst netip.Addr, q Query, connecting bool) error {
	if err := r.takeSteps(ctx, path, dst, q, connecting); err != nil {
		r.counters.failures.Add(1)
		*path = Path{}
		return err
	}
	r.counters.resolved(path.Origin)
	return nil
}

func (r *Resolver) takeSteps(ctx context.Context, path *Path, dst netip.Addr, q Query, connecting bool) error {
	if err := ctx.Err(); err != nil {
		return cmerr.Wrap(err, cmerr.PhaseRoute, "resolving %v", dst)
	}
	rt, routeTime, err := r.route(dst, q)
	if err == nil && connecting && rt.multipath {
		// The kernel prefers the next hop that has the socket's source, so one
		// cached source would put every connection on one link.
		if q.SourcePort == 0 {
			q.SourcePort = firstEphemeralPort + rand.N[uint16](ephemeralPorts)
		}
		rt, routeTime, err = r.routeOfFlow(dst, q)
		if err == nil {
			rt.path.Predicted = true
		}
	}
	if err != nil {
		return err
	}
	*path = rt.path
	path.RouteTime = routeTime
	if rt.noCarrier() {
		return unreachable(syscall.ENETDOWN, "%v is unreachable: port %s has no carrier", path.Destination, path.Port)
	}
	if path.Origin != "" {
		return nil
	}

	n, cached := r.neighbors.Get(rt.hop)
	if cached && !n.silent && (!connecting || !r.mustCheck(rt, n)) {
		path.setNeighbor(rt, n, OriginCache)
		return nil
	}
	start := time.Now()
	err = r.findNeighbor(ctx, path, rt, connecting)
	path.NeighborTime = time.Since(start)
	return err
}

// findNeighbor is the neighbour step, when the cache alone does not settle it.
func (r *Resolver) findNeighbor(ctx context.Context, path *Path, rt *route, connecting bool) error {
	n, origin, err := r.knownNeighbor(rt)
	if err != nil {
		return err
	}
	goal := anyAddress
	switch {
	case n.silent:
		return silent(rt, "a moment ago")
	case n.known() && (!connecting || !r.mustCheck(rt, n)):
		path.setNeighbor(rt, n, origin)
		return nil
	case n.known() && r.config.AlwaysProbe:
		goal = freshAnswer
	case n.known():
		goal = confirmedAddress
		path.setNeighbor(rt, n, origin) // stands if the check is inconclusive
	case connecting && !r.probeHelpsConnect(rt, n):
		return nil
	}

	f, err := r.join(rt, goal)
	if err == nil {
		err = f.wait(ctx, rt, goal)
	}
	switch {
	case err != nil && (goal != confirmedAddress || ctx.Err() != nil || r.life.Err() != nil):
		return err
	case f != nil && f.succeeded():
		path.setNeighbor(rt, f.found, f.origin)
	}
	return nil
}

// mustCheck reports whether a connect should probe a neighbour that is known.
// A SYN sent to a wrong stale address stalls TCP for 11 s.
func (r *Resolver) mustCheck(rt *route, n neighbor) bool {
	return (n.state.Unconfirmed() || r.config.AlwaysProbe) && !n.pinned && r.canProbe(rt)
}

// probeHelpsConnect reports whether probing an unknown neighbour would save
// the kernel from asking again. No answer revives a failed IPv6 entry.
func (r *Resolver) probeHelpsConnect(rt *route, n neighbor) bool {
	if !r.canProbe(rt) {
		return false
	}
	return r.config.AlwaysProbe || r.caps.NetAdmin && (rt.hop.addr.Is4() || n.state != routing.NeighborFailed)
}

func (r *Resolver) canProbe(rt *route) bool {
	return r.caps.NetRaw && rt.port.Type == routing.LinkEthernet && !rt.port.NoARP
}

// Route does only the route step of [Resolver.Resolve]. It sends nothing and
// waits for no neighbour. The path has an Origin only if it needs no neighbour.
func (r *Resolver) Route(dst netip.Addr, q Query) (Path, error) {
	r.monitor.Sync()
	rt, routeTime, err := r.route(dst, q)
	if err != nil {
		return Path{}, err
	}
	path := rt.path
	path.RouteTime = routeTime
	return path, nil
}

// Confirm returns the true path of an established connection. prepared is what
// [Resolver.Prepare] returned for it, whose times and origin carry over, or the
// zero Path for an accepted connection. q is the Query that the socket was
// given; the addresses and ports are taken from local and remote.
//
// It never probes or waits, so Origin is empty if the kernel does not know the
// next hop. It answers from the cache unless the route has several next hops.
// Predicted stays set where even the ports do not tell what the kernel chose.
func (r *Resolver) Confirm(prepared Path, local, remote netip.AddrPort, q Query) (Path, error) {
	r.monitor.Sync()
	q.Source, q.SourcePort, q.DestinationPort = local.Addr(), local.Port(), remote.Port()
	rt, routeTime, err := r.route(remote.Addr(), q)
	if err == nil && rt.multipath {
		if rt, routeTime, err = r.routeOfFlow(remote.Addr(), q); err == nil {
			rt.path.Predicted = rt.inexact || !r.kernel.HashesByPorts(remote.Addr())
		}
	}
	if err != nil {
		return Path{}, err
	}
	path := rt.path
	path.RouteTime, path.NeighborTime = prepared.RouteTime+routeTime, prepared.NeighborTime
	if path.Origin != "" {
		return path, nil
	}
	n, origin, err := r.knownNeighbor(rt)
	if err != nil {
		return Path{}, err
	}
	if n.known() {
		if prepared.Origin != "" && prepared.NextHop == path.NextHop && prepared.HardwareAddr == n.addr {
			origin = prepared.Origin
		}
		path.setNeighbor(rt, n, origin)
	}
	return path, nil
}

func (p *Path) setNeighbor(rt *route, n neighbor, origin Origin) {
	p.HardwareAddr, p.Origin = n.addr, origin
	switch {
	case n.needless:
		p.Origin = OriginNone
	case rt.port.Type == routing.LinkInfiniBand:
		p.NeighborGID = n.addr.GID()
	}
}

func unreachable(errno syscall.Errno, format string, args ...any) error {
	err := cmerr.New(cmerr.Unreachable, cmerr.PhaseNeighbor, format, args...)
	err.Errno = errno
	return err
}

func silent(rt *route, when string) error {
	return unreachable(syscall.EHOSTUNREACH, "%v is unreachable: %s %s", rt.path.Destination, rt.silence(), when)
}
