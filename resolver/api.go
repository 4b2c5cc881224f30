// Package resolver finds the local port, source address and next hop's
// hardware address for a destination.
package resolver

import (
	"context"
	"net/netip"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// Config holds a resolver's settings. The zero Config is the default.
type Config struct {
	CacheSize    int           // the most routes, and the most neighbours, kept; 0 means 4096
	CacheTTL     time.Duration // how long an answer is kept if nothing invalidates it; 0 means 30 s
	ProbeTimeout time.Duration // how long a neighbour has to answer; 0 means 3 s
	NoCache      bool          // ask the kernel every time
	AlwaysProbe  bool          // Prepare probes before every connect (needs CAP_NET_RAW)
}

// A Resolver answers for the network namespace of the thread that called New.
// It is safe for concurrent use. Every error is a *cmerr.Error.
type Resolver struct{}

var errUnsupported = cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "address resolution is not available")

// New returns a resolver, which the caller must close.
func New(Config) (*Resolver, error) { return nil, errUnsupported }

// Close fails waiting calls with cmerr.Closed and frees everything.
func (r *Resolver) Close() error { return nil }

// Resolve returns the whole path to dst: cache, then kernel, then a probe.
func (r *Resolver) Resolve(ctx context.Context, dst netip.Addr, q Query) (Path, error) {
	return Path{}, errUnsupported
}

// Route does only the route step. It sends nothing and never waits.
func (r *Resolver) Route(dst netip.Addr, q Query) (Path, error) { return Path{}, errUnsupported }

// Prepare is Resolve for a caller about to connect. Origin is empty when the
// asking is left to the kernel. The caller then applies Control to its socket,
// binds Path.Source, connects to Path.Destination, and calls Confirm.
func (r *Resolver) Prepare(ctx context.Context, dst netip.Addr, q Query) (Path, error) {
	return Path{}, errUnsupported
}

// Control gives an unconnected socket the device, mark, TOS and owner in q.
// It makes no system call for a Query that sets none of them.
func (r *Resolver) Control(c syscall.RawConn, q Query) error { return errUnsupported }

// Confirm returns the true path of an established connection. prepared is
// Prepare's result, or the zero Path for an accepted connection. q's source
// and ports are taken from local and remote. It never probes or waits.
func (r *Resolver) Confirm(prepared Path, local, remote netip.AddrPort, q Query) (Path, error) {
	return Path{}, errUnsupported
}

// Ports lists the ports in order of index.
func (r *Resolver) Ports() ([]routing.Port, error) { return nil, errUnsupported }

// A PortChange is what happened to a port.
type PortChange string

// The changes that a watcher is told of.
const (
	PortAdded   PortChange = "added"
	PortChanged PortChange = "changed"
	PortRemoved PortChange = "removed"
)

// A PortEvent reports a change to a port.
type PortEvent struct {
	Change PortChange
	Port   routing.Port // the port now, or as last seen if it was removed
	Old    routing.Port // the port before, for PortChanged
}

// WatchPorts returns the present ports and calls fn for every later change
// until stop is called. All watchers share one goroutine: fn must not block.
func (r *Resolver) WatchPorts(fn func(PortEvent)) (ports []routing.Port, stop func(), err error) {
	return nil, nil, errUnsupported
}

// A Neighbor shows what the cache and the kernel hold for one address.
type Neighbor struct {
	Addr      netip.Addr
	Port      string
	PortIndex int

	Cached     bool                 // the cache has an entry
	CachedAddr routing.HardwareAddr // zero in an entry that remembers a failure
	ExpiresIn  time.Duration        // how much longer the cache keeps it

	KernelState routing.NeighborState // empty if the kernel has no entry
	KernelAddr  routing.HardwareAddr
}

// Neighbors lists the cache beside the kernel's table, by port and address.
func (r *Resolver) Neighbors() ([]Neighbor, error) { return nil, errUnsupported }

// Flush drops addr from the cache, or everything for the zero Addr, and
// returns how many neighbours it dropped. The kernel's table is not touched.
func (r *Resolver) Flush(addr netip.Addr) int { return 0 }

// Stats holds a resolver's counters. All but the last two only grow.
type Stats struct {
	Resolutions   map[Origin]uint64 // answers of Resolve and Prepare; every origin is present
	Failures      uint64            // calls of Resolve and Prepare that failed
	Probes        uint64            // requests sent, or asked of the kernel
	ProbeTimeouts uint64            // probe sequences that nobody answered
	Overflows     uint64            // times that the kernel dropped notifications

	CachedRoutes, CachedNeighbors int
}

// Stats returns the counters.
func (r *Resolver) Stats() Stats { return Stats{} }

// Capabilities says which privileges the resolver found that it has.
type Capabilities struct {
	NetRaw   bool // CAP_NET_RAW: it sends its own probes
	NetAdmin bool // CAP_NET_ADMIN: it gives the kernel a probe's answer
	Chown    bool // CAP_CHOWN: it honours Query.UID
}

// Capabilities returns the privileges found by New.
func (r *Resolver) Capabilities() Capabilities { return Capabilities{} }

// A SharedSubnet is an address whose traffic leaves by another port than the
// one that has it, because both are on one subnet and no rule tells them apart.
type SharedSubnet struct {
	Subnet   netip.Prefix
	Source   netip.Addr
	Port     string // the port that has Source
	LeavesBy string // the port that the kernel picks for traffic from Source to Subnet
}

// SharedSubnets lists the addresses that lack a source rule.
func (r *Resolver) SharedSubnets() ([]SharedSubnet, error) { return nil, errUnsupported }
