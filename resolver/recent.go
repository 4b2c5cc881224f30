package resolver

import (
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/arpcache"
)

// With Config.NoCache, each connection asks the kernel for its route and its neighbour,
// which takes two requests. These save it the rest, until a change is announced:
//
//   - If the kernel names the path that it named for a recent connection, the port and the
//     table's entry are not read again. Resolver.routes holds those.
//   - Confirm does not repeat the questions that Prepare has just asked.
//   - No socket is made just to read its settings. This also serves a cache's misses.

const (
	// recentTTL bounds the life of all three. Linux itself can take as long to
	// announce the loss of a carrier.
	recentTTL = time.Second

	// maxPrepared is how many different questions of Prepare are kept.
	maxPrepared = 64
)

// A preparation is the question of a call of Prepare.
type preparation struct {
	dst   netip.Addr
	query Query
}

// keepPrepared keeps a path that only an announced change could make untrue. One
// through a gateway is not such a path, since the SYN may draw an ICMP redirect.
func keepPrepared(ticket arpcache.Ticket[preparation, Path], path *Path) {
	if path.Origin == OriginKernel && path.NextHop == path.Destination && !path.Predicted {
		ticket.Store(*path, recentTTL)
	}
}

// stillHolds reports whether prepared is the path of a connection from source.
func (r *Resolver) stillHolds(prepared Path, source netip.Addr, p preparation) bool {
	if !r.rechecks || source != prepared.Source {
		return false
	}
	kept, ok := r.prepared.Get(p)
	kept.RouteTime, kept.NeighborTime = prepared.RouteTime, prepared.NeighborTime // it may be from a later call
	return ok && kept == prepared
}

// socketDefaults are the device and the mark that a new socket starts with. A
// cgroup's BPF program can set them, which is how "ip vrf exec" works.
type socketDefaults struct {
	device string
	mark   uint32
}

func (r *Resolver) recentDefaults() socketDefaults {
	defaults, ok := r.defaults.Get(struct{}{})
	if !ok {
		ticket := r.defaults.Begin(struct{}{})
		if defaults, ok = r.readDefaults(); ok {
			ticket.Store(defaults, recentTTL)
		}
	}
	return defaults
}
