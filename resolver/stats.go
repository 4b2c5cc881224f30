package resolver

import (
	"sync"
	"sync/atomic"
)

// Stats holds a resolver's counters. All but the last two only grow.
type Stats struct {
	// Resolutions counts the answers of Resolve and Prepare, and has a key for
	// every origin. A connect that was left to ask counts as [OriginKernel].
	Resolutions map[Origin]uint64

	Failures      uint64 // calls of Resolve and Prepare that failed
	Probes        uint64 // requests sent, or asked of the kernel
	ProbeTimeouts uint64 // sequences of requests that nobody answered
	Overflows     uint64 // times that the kernel dropped notifications

	CachedRoutes, CachedNeighbors int
}

// Stats returns the counters.
func (r *Resolver) Stats() Stats {
	c, routes := &r.counters, 0
	if !r.config.NoCache { // which keeps some, but answers from none
		routes = r.routes.Len()
	}
	return Stats{
		Resolutions: map[Origin]uint64{
			OriginCache:  c.cache.load(),
			OriginKernel: c.kernel.load(),
			OriginProbe:  c.probe.load(),
			OriginLocal:  c.local.load(),
			OriginNone:   c.none.load(),
		},
		Failures:        c.failures.Load(),
		Probes:          c.probes.Load(),
		ProbeTimeouts:   c.probeTimeouts.Load(),
		Overflows:       c.overflows.Load(),
		CachedRoutes:    routes,
		CachedNeighbors: r.neighbors.Len(),
	}
}

type counters struct {
	cache, kernel, probe, local, none          stripedCounter
	failures, probes, probeTimeouts, overflows atomic.Uint64
}

func (c *counters) resolved(origin Origin) {
	switch origin {
	case OriginCache:
		c.cache.increment()
	case OriginProbe:
		c.probe.increment()
	case OriginLocal:
		c.local.increment()
	case OriginNone:
		c.none.increment()
	default:
		c.kernel.increment()
	}
}

// A stripedCounter gives each processor a cache line of its own. One shared
// word would be the only memory that cached resolves contend for.
type stripedCounter struct {
	stripes [32]stripe
	next    atomic.Uint32
	nearby  sync.Pool // of *stripe; a Pool tends to return what this processor put in
}

type stripe struct {
	n atomic.Uint64
	_ [56]byte
}

func (c *stripedCounter) increment() {
	s, ok := c.nearby.Get().(*stripe)
	if !ok {
		s = &c.stripes[c.next.Add(1)%uint32(len(c.stripes))]
	}
	s.n.Add(1)
	c.nearby.Put(s)
}

func (c *stripedCounter) load() (sum uint64) {
	for i := range c.stripes {
		sum += c.stripes[i].n.Load()
	}
	return sum
}
