package routing

import (
	"net/netip"
	"slices"
)

// A PortState says whether a port can carry traffic. Its value is the name
// that JSON output uses.
type PortState string

// The states of a port.
const (
	PortUp        PortState = "up"         // enabled and operational
	PortNoCarrier PortState = "no_carrier" // enabled, but the link is down or dormant
	PortDown      PortState = "down"       // disabled by the administrator
)

// A LinkType is a port's link layer. Its value is the name that JSON output uses.
type LinkType string

// The link layers that matter to resolution.
const (
	LinkEthernet   LinkType = "ethernet"
	LinkInfiniBand LinkType = "infiniband" // IPoIB
	LinkLoopback   LinkType = "loopback"
	LinkOther      LinkType = "other" // tun devices, IP tunnels and the rest
)

// MaxPortName is the length in bytes of the longest name that a port can have,
// which is one of Linux's alternative names.
const MaxPortName = 127

// A Port is a network interface of this host.
type Port struct {
	Index        int
	Name         string
	Type         LinkType
	Kind         string // the virtual device's driver, such as "veth" or "bridge"; empty for hardware
	State        PortState
	Carrier      bool // the physical layer is up
	NoARP        bool // the port reaches its neighbours without ARP or NDP
	Master       int  // the index of the bridge, bond or VRF that the port belongs to, or 0
	MTU          int
	HardwareAddr HardwareAddr
	GID          GID

	// Addrs holds the addresses that a socket can be bound to, without zones.
	// One that has not passed duplicate address detection is left out.
	Addrs []netip.Prefix
}

// Has reports whether addr, whose zone is ignored, is one of the port's addresses.
func (p Port) Has(addr netip.Addr) bool {
	addr = addr.WithZone("")
	return slices.ContainsFunc(p.Addrs, func(a netip.Prefix) bool { return a.Addr() == addr })
}
