package resolver

import (
	"net/netip"

	"github.com/warpcm/warpcm/routing"
)

// invalidate drops whatever a change may have made wrong. It never works out
// the new state: the next caller asks the kernel.
func (r *Resolver) invalidate(c routing.Change) {
	defer r.prepared.Clear() // last, so that no path outlives what it was made from
	switch c.Kind {
	case routing.NeighborChanged:
		r.neighborChanged(c.Neighbor)
		return
	case routing.ChangesLost:
		r.counters.overflows.Add(1)
		r.rules.invalidate()
		r.neighbors.Clear()
		r.links.retire(func(int) bool { return true })
		r.watchers.signal()
	case routing.LinkRemoved:
		r.neighbors.DeleteFunc(func(h hop, _ neighbor) bool { return h.portIndex == c.PortIndex })
		r.links.retire(func(portIndex int) bool { return portIndex == c.PortIndex })
		r.watchers.signal()
	case routing.LinkChanged:
		// The kernel announces what this does to each entry of its own.
		r.neighbors.DeleteFunc(func(h hop, n neighbor) bool { return h.portIndex == c.PortIndex && !n.inKernel })
		r.watchers.signal()
	case routing.AddressChanged:
		r.watchers.signal()
	case routing.RuleChanged:
		r.rules.invalidate()
	case routing.RouteChanged:
	}
	r.defaults.Clear() // which name a port
	r.routes.Clear()
}

func (r *Resolver) neighborChanged(entry routing.Neighbor) {
	h := hop{entry.PortIndex, entry.Addr}
	if !entry.HardwareAddr.IsZero() {
		r.neighbors.Delete(h)
		r.flights.wake(h)
	} else if cached, _ := r.neighbors.Get(h); !cached.silent { // a failure that the kernel shares still stands
		r.neighbors.Delete(h)
	}

	// Given a choice, the kernel turns from a gateway that has failed, and back
	// to a router that answers again, with no message about any route.
	if failed := entry.State == routing.NeighborFailed; failed || entry.Router {
		r.routes.DeleteFunc(func(_ routeKey, rt *route) bool { return rt.hasGateway() && (failed || rt.hop != h) })
	}
}

// Flush drops the cached routes to addr and its cached hardware address on
// every port, or the whole cache for the zero Addr. It returns how many
// neighbours it dropped. The kernel's table is not touched.
func (r *Resolver) Flush(addr netip.Addr) int {
	addr = addr.Unmap().WithZone("")
	matches := func(a netip.Addr) bool { return !addr.IsValid() || a.WithZone("") == addr }
	r.defaults.Clear()
	r.prepared.Clear()
	r.routes.DeleteFunc(func(_ routeKey, rt *route) bool { return matches(rt.path.Destination) })
	return r.neighbors.DeleteFunc(func(h hop, _ neighbor) bool { return matches(h.addr) })
}
