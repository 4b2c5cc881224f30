package resolver

import (
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/routing"
)

// A Query holds everything besides the destination that can change a TCP
// connection's route. The zero Query leaves every choice to the kernel.
type Query struct {
	Source netip.Addr // an address of this host; the zero or an unspecified address means any
	Device string     // the name of the port to leave by (SO_BINDTODEVICE)
	Mark   uint32     // the firewall mark (SO_MARK)
	TOS    uint8      // the IPv4 type of service or IPv6 traffic class

	// SourcePort and DestinationPort are the TCP ports, or 0 if not known.
	SourcePort, DestinationPort uint16

	// UID is the user whose policy rules apply, if HasUID is set. A socket
	// routes as its owner, so a process that cannot give sockets away (see
	// [Capabilities]) ignores UID and routes as itself.
	UID    uint32
	HasUID bool

	// Unbound says that the socket will connect without binding an address,
	// as net.Dial's does. Linux routes such an IPv6 socket before it has a
	// source, or a port unless SourcePort is bound. Rules and routes that
	// select by those then do not move it. Unbound has no effect with a Source.
	Unbound bool
}

// An Origin says where a hardware address came from. Its value is the name
// that JSON output and metrics use.
type Origin string

// The origins of an answer.
const (
	OriginCache  Origin = "cache"  // the resolver's own cache
	OriginKernel Origin = "kernel" // the kernel's neighbour table
	OriginProbe  Origin = "probe"  // an ARP or NDP exchange made for this answer
	OriginLocal  Origin = "local"  // the destination is an address of this host
	OriginNone   Origin = "none"   // the link has no hardware addresses, the system does not tell them, or packets bypass the next hop
)

// A Path says how packets reach a destination. It is a plain comparable value
// that shares no mutable memory with the resolver.
type Path struct {
	// Destination and Source are never IPv4-mapped. An IPv6 link-local one
	// has the port's name as its zone, so both can be given to package net.
	Destination netip.Addr
	Source      netip.Addr

	// Port is the interface that packets leave by. For an address of this
	// host it is the interface that has the address. It is empty if the system
	// does not tell.
	Port      string
	PortIndex int
	SourceGID routing.GID

	// NextHop is the gateway, which may be IPv6 for an IPv4 destination. It
	// equals Destination on the same link. It is zero if the system does not tell.
	NextHop      netip.Addr
	HardwareAddr routing.HardwareAddr // the next hop's
	NeighborGID  routing.GID          // the next hop's, on IPoIB only

	// MTU is the route's, if it has one, and otherwise the link's for the
	// destination's family.
	MTU int

	// Origin is empty if the next hop's hardware address is not known, which
	// never happens in a result of [Resolver.Resolve].
	Origin Origin

	// Predicted reports that a connection may take another path: the route
	// has several next hops (ECMP), a policy rule selects by a source port that
	// has not been chosen yet, or packets arrive although this path is dead, as
	// when a firewall reroutes them.
	Predicted bool

	// RouteTime and NeighborTime are the time spent in each step. A step that
	// the cache answered is not timed and reports 0.
	RouteTime, NeighborTime time.Duration
}
