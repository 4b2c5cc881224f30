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

// Resolve returns the whole path to dst. It blocks only if neither the cache
// nor the kernel knows the next hop, and takes a stale kernel entry as it is.
// Concurrent calls share one probe, which outlives any caller that gives up.
// Unlike [Resolver.Prepare], it can miss a change whose notification has yet to be read.
//
// If ctx has a deadline, Resolve asks a silent next hop until then, and waits
// for a missing carrier. Otherwise it gives up on the next hop when TCP would,
// and on the carrier after 0.1 s. See [WithDefaultLimit].
//
// While it has no answer it also sends dst a TCP SYN, which it never lets become
// a connection. If dst answers that, packets go some other way than the routing
// tables say. The path is then Predicted, and has no hardware address.
//
// It fails with cmerr.Invalid for a destination or query that no connection
// could have, cmerr.NoRoute if the routing tables refuse it, cmerr.Unreachable
// if the port has no carrier or the next hop stays silent, and cmerr.Timeout or
// cmerr.Canceled if ctx ends before TCP would have given up.
func (r *Resolver) Resolve(ctx context.Context, dst netip.Addr, q Query) (path Path, err error) {
	rt, err := r.beginPath(ctx, &path, dst, q, false)
	if err == nil && !r.settled(&path, rt, false) {
		start := time.Now()
		err = r.awaitPath(ctx, &path, rt, dst, q)
		path.NeighborTime = time.Since(start)
	}
	err = r.endPath(&path, err)
	return path, err
}

// WithDefaultLimit returns a context that ends when ctx does, but whose deadline
// [Resolver.Resolve] does not take for a request to keep asking. It is for a
// deadline that is only a safeguard.
func WithDefaultLimit(ctx context.Context) context.Context { return hiddenDeadline{ctx} }

type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// Prepare is [Resolver.Resolve] for a caller that is about to connect. It never
// fails for want of a neighbour or a carrier: that is for the connect to find
// out, and for [Resolver.Diagnose] to explain. It differs in three more ways.
//
// It first catches up with every change that the kernel has announced, which
// costs one system call.
//
// With CAP_NET_RAW it checks a stale entry with a probe, and waits 5 ms for the
// answer. If that proves the entry wrong it has the kernel corrected first,
// which without CAP_NET_ADMIN can take a second.
//
// It probes an unknown next hop only if it can give the kernel the answer, and
// waits 0.1 s for that. Otherwise the connect asks, and the path has no Origin
// or HardwareAddr. No wait takes more than half of the time that ctx has left.
//
// If the path is Predicted, a socket that is bound must get its port then, so
// do not set IP_BIND_ADDRESS_NO_PORT. The kernel would route it before picking
// the port, and [Resolver.Confirm] could not tell where it went.
func (r *Resolver) Prepare(ctx context.Context, dst netip.Addr, q Query) (path Path, err error) {
	r.monitor.Sync()
	if r.rechecks {
		defer keepPrepared(r.prepared.Begin(preparation{dst, q}), &path)
	}
	rt, err := r.beginPath(ctx, &path, dst, q, true)
	if err == nil && !r.settled(&path, rt, true) && !rt.noCarrier() {
		start := time.Now()
		err = r.prepareNeighbor(ctx, &path, rt)
		path.NeighborTime = time.Since(start)
	}
	err = r.endPath(&path, err)
	return path, err
}

// beginPath is the route step.
func (r *Resolver) beginPath(ctx context.Context, path *Path, dst netip.Addr, q Query, connecting bool) (*route, error) {
	if err := ctx.Err(); err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "resolving %v", dst)
	}
	rt, routeTime, err := r.route(dst, question{Query: q, connection: connecting})
	if err == nil && connecting && rt.multipath && !q.unbound() {
		// The kernel prefers the next hop that has the socket's source, so one
		// cached source would put every connection on one link.
		if q.SourcePort == 0 {
			first, last := r.kernel.EphemeralPorts()
			q.SourcePort = first + rand.N(last-first+1)
		}
		if rt, routeTime, err = r.routeOfFlow(dst, question{Query: q}); err == nil {
			rt.path.Predicted = true
		}
	}
	if err != nil {
		return nil, err
	}
	*path = rt.path
	path.RouteTime = routeTime
	return rt, nil
}

// settled reports whether the route and the cache leave nothing to ask, and then
// completes the path.
func (r *Resolver) settled(path *Path, rt *route, connecting bool) bool {
	if rt.noCarrier() || path.Origin != "" {
		return !rt.noCarrier()
	}
	n, cached := r.neighbors.Get(rt.hop)
	if !cached || n.silent || connecting && r.mustCheck(rt, n) {
		return false
	}
	path.setNeighbor(rt, n, OriginCache)
	return true
}

// endPath counts the result, and clears the path after a failure.
func (r *Resolver) endPath(path *Path, err error) error {
	if err != nil {
		r.counters.failures.Add(1)
		*path = Path{}
		return err
	}
	r.counters.resolved(path.Origin)
	return nil
}

// prepareNeighbor is the neighbour step of a connect. It fails only if ctx ends
// or the resolver closes.
func (r *Resolver) prepareNeighbor(ctx context.Context, path *Path, rt *route) error {
	n, origin, err := r.knownNeighbor(rt)
	if n.known() {
		path.setNeighbor(rt, n, origin) // stands unless a probe finds better
	}
	goal := anyAddress
	switch {
	case err != nil || n.silent:
		return nil
	case n.known() && !r.mustCheck(rt, n), !n.known() && !r.probeHelpsConnect(rt, n):
		return nil
	case n.known() && r.config.AlwaysProbe:
		goal = freshAnswer
	case n.known():
		goal = confirmedAddress
	}
	f, err := r.join(rt, goal)
	if err != nil {
		return r.interrupted(ctx, rt)
	}
	var halfTime <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		halfTime = time.After(time.Until(deadline) / 2)
	}
	select {
	case <-f.done:
	case <-f.overdue:
	case <-halfTime:
	case <-ctx.Done():
	}
	if f.succeeded() {
		path.setNeighbor(rt, f.found, f.origin)
		return nil
	}
	return r.interrupted(ctx, rt)
}

// interrupted returns an error if the resolver has closed or ctx has ended.
func (r *Resolver) interrupted(ctx context.Context, rt *route) error {
	if r.life.Err() != nil {
		return errClosed
	}
	if err := ctx.Err(); err != nil {
		return cmerr.Wrap(err, cmerr.PhaseNeighbor, "gave up on %v, as %s", rt.path.Destination, rt.silence())
	}
	return nil
}

// Diagnose explains a connect that found nobody. It returns the error of the
// route step, or that the port has no carrier. It returns nil if the route shows
// nothing wrong. It sends nothing.
func (r *Resolver) Diagnose(dst netip.Addr, q Query) error {
	r.monitor.Sync()
	rt, _, err := r.route(dst, question{Query: q})
	if err != nil {
		return err
	}
	if rt.assumed && !rt.noCarrier() {
		if n, _, _ := r.knownNeighbor(rt); n.known() && !n.needless {
			return nil // the kernel's assumption was right
		}
	}
	return rt.fault()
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
	rt, routeTime, err := r.route(dst, question{Query: q})
	if err != nil {
		return Path{}, err
	}
	path := rt.path
	path.RouteTime = routeTime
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
