package routing

import (
	"net/netip"
	"time"
)

// A NeighborState is the state of an entry in the kernel's neighbour table
// (RFC 4861, section 7.3.2). Its value is the lower-case form of what
// "ip neigh" prints. The empty state means that there is no entry.
type NeighborState string

// The states of a neighbour entry.
const (
	NeighborNone       NeighborState = "none"       // created but never used
	NeighborIncomplete NeighborState = "incomplete" // the kernel is asking for the first time
	NeighborReachable  NeighborState = "reachable"  // confirmed recently
	NeighborStale      NeighborState = "stale"      // not confirmed recently
	NeighborDelay      NeighborState = "delay"      // stale and in use; the kernel will ask soon
	NeighborProbe      NeighborState = "probe"      // stale, and the kernel is asking
	NeighborFailed     NeighborState = "failed"     // nobody answered
	NeighborNoARP      NeighborState = "noarp"      // valid without asking
	NeighborPermanent  NeighborState = "permanent"  // set by an administrator
)

// Unconfirmed reports whether the kernel would use the entry's address
// although it may be out of date.
func (s NeighborState) Unconfirmed() bool {
	return s == NeighborStale || s == NeighborDelay || s == NeighborProbe
}

// A Neighbor is an entry in the kernel's ARP or NDP table.
type Neighbor struct {
	PortIndex    int
	Addr         netip.Addr
	HardwareAddr HardwareAddr // zero unless the state makes it usable
	State        NeighborState
	Router       bool // the neighbour says that it is an IPv6 router
	Pinned       bool // an administrator or a routing daemon, not ARP or NDP, owns the entry
}

// NeighborTimers holds the times that a port's neighbour settings add up to.
// See arp(7).
type NeighborTimers struct {
	Resolve time.Duration // how long the kernel asks for an unknown neighbour
	Lock    time.Duration // how long an ARP entry that has just changed ignores another address
}
