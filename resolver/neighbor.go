package resolver

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/warpcm/warpcm/routing"
)

const (
	// silentTTL is how long a failure is remembered: enough to absorb a retry
	// loop, and short enough that a host which has just booted is soon seen.
	silentTTL = time.Second

	// unsharedTTL bounds the life of an answer that the kernel has no entry
	// for, because no notification would tell us that the address has moved.
	unsharedTTL = 5 * time.Second
)

// A hop names a neighbour. Its address has no zone.
type hop struct {
	portIndex int
	addr      netip.Addr
}

// A neighbor is what is known about a hop.
type neighbor struct {
	addr     routing.HardwareAddr
	state    routing.NeighborState // of the kernel's entry, if there is one
	inKernel bool                  // addr is the kernel's, which will announce a change
	pinned   bool                  // the kernel's entry is not ARP's or NDP's to change
	needless bool                  // the port does not resolve its neighbours
	silent   bool                  // a probe has just gone unanswered
}

func (n neighbor) known() bool { return n.needless || !n.addr.IsZero() }

// knownNeighbor consults the cache and then the kernel. It sends nothing.
func (r *Resolver) knownNeighbor(rt *route) (neighbor, Origin, error) {
	if n, ok := r.neighbors.Get(rt.hop); ok {
		return n, OriginCache, nil
	}
	n, err := r.askNeighbor(rt)
	return n, OriginKernel, err
}

// askNeighbor reads the kernel's entry, and caches it if it has an answer.
func (r *Resolver) askNeighbor(rt *route) (neighbor, error) {
	// A notification that is already queued is older than what we are about
	// to read, and would only evict it.
	if !r.config.NoCache {
		r.monitor.Sync()
	}
	ticket := r.neighbors.Begin(rt.hop)
	entry, err := r.system.Neighbor(rt.hop.portIndex, rt.hop.addr)
	if err != nil {
		return neighbor{}, err
	}
	n := neighbor{addr: entry.HardwareAddr, state: entry.State, inKernel: !entry.HardwareAddr.IsZero(), pinned: entry.Pinned}
	if (rt.port.NoARP || entry.State == routing.NeighborNoARP && entry.HardwareAddr.IsZero()) && !n.pinned {
		n = neighbor{needless: true}
	}
	if n.known() {
		ticket.Store(n, r.config.CacheTTL)
	}
	return n, nil
}

// A Neighbor shows what the cache and the kernel hold for one address.
type Neighbor struct {
	Addr      netip.Addr // without a zone
	Port      string
	PortIndex int

	Cached     bool                 // the cache has an entry
	CachedAddr routing.HardwareAddr // zero in an entry that remembers a failure
	ExpiresIn  time.Duration        // how much longer the cache keeps it

	KernelState routing.NeighborState // empty if the kernel has no entry
	KernelAddr  routing.HardwareAddr
}

// Neighbors lists the cache beside the kernel's table, in order of port index
// and address.
func (r *Resolver) Neighbors() ([]Neighbor, error) {
	ports, err := r.Ports()
	if err != nil {
		return nil, err
	}
	entries, err := r.system.Neighbors()
	if err != nil {
		return nil, err
	}
	r.monitor.Sync()

	rows := make(map[hop]Neighbor, len(entries))
	for _, e := range entries {
		rows[hop{e.PortIndex, e.Addr}] = Neighbor{Addr: e.Addr, PortIndex: e.PortIndex, KernelState: e.State, KernelAddr: e.HardwareAddr}
	}
	for e := range r.neighbors.All() {
		if e.Value.needless {
			continue
		}
		row := rows[e.Key]
		row.Addr, row.PortIndex = e.Key.addr, e.Key.portIndex
		row.Cached, row.CachedAddr, row.ExpiresIn = true, e.Value.addr, e.ExpiresIn
		rows[e.Key] = row
	}
	list := slices.SortedFunc(maps.Values(rows), func(a, b Neighbor) int {
		return cmp.Or(cmp.Compare(a.PortIndex, b.PortIndex), a.Addr.Compare(b.Addr))
	})
	for i := range list {
		port, _ := findPort(ports, list[i].PortIndex)
		list[i].Port = port.Name
	}
	return list, nil
}
