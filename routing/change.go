package routing

// A ChangeKind says which of the kernel's tables changed.
type ChangeKind int

// The kinds of change. All but [NeighborChanged] can alter any route: the
// kernel removes routes without a message of their own when a link goes down
// or an address or a nexthop object is deleted.
const (
	ChangesLost     ChangeKind = iota // notifications were dropped, so anything may have changed
	LinkChanged                       // a port appeared or changed
	LinkRemoved                       // a port was deleted, or left the namespace
	AddressChanged                    // a port gained or lost an address
	RouteChanged                      // a route, a nexthop object or a routing setting changed
	RuleChanged                       // a policy rule was added or deleted
	NeighborChanged                   // an ARP or NDP entry changed or was deleted
)

// A Change is a cue to read the kernel's state again.
type Change struct {
	Kind      ChangeKind
	PortIndex int      // for LinkChanged and LinkRemoved
	Neighbor  Neighbor // for NeighborChanged; a deleted entry has no state, unless it had failed
}
