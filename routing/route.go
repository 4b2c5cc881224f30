package routing

import (
	"net/netip"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A Flow describes a TCP connection to the routing table.
type Flow struct {
	Destination netip.Addr // an IPv6 link-local address needs a zone, or Device
	Source      netip.Addr // the zero or an unspecified address lets the kernel choose
	Device      string     // the port that the socket is bound to, if any
	Mark        uint32
	UID         uint32 // the socket's owner
	TOS         uint8

	SourcePort, DestinationPort uint16 // 0 if not known

	// Unbound says that the socket connects without binding a source. An IPv6
	// one is then routed before it has a source, so rules that select by source
	// do not apply. It has no effect if Source is given.
	Unbound bool

	// AnySource says that an IPv6 Source need not be an address of this host,
	// as with ip_nonlocal_bind, nor have a zone if it is link-local.
	AnySource bool
}

// A Route is the kernel's answer for a [Flow] whose socket is bound to Source,
// unless the flow is Unbound.
type Route struct {
	// Destination and Source are never IPv4-mapped, and have the port's name
	// as their zone if they are IPv6 link-local.
	Destination, Source netip.Addr

	// NextHop is the gateway, without a zone, or else equals Destination.
	NextHop netip.Addr

	// Port is the port that packets leave by or, if Local is set, the one that
	// has the destination. Its Addrs are not filled in.
	Port Port

	MTU       int
	Local     bool // the destination is an address of this host
	Multipath bool // the kernel spreads flows over several next hops, and this is one

	// Assumed reports that no route leads to the destination through the flow's
	// device. For IPv4, Linux then takes the destination to be on that link.
	Assumed bool

	// Inexact reports that the answer may have missed a rule that selects by
	// source. Netlink cannot ask for an IPv6 route that has a source and is held
	// to a device, if a better route uses another device.
	Inexact bool
}

var limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// needsZone reports whether addr means nothing without a port.
func needsZone(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// zoned returns addr with the port's name as its zone, if it needs one.
func zoned(addr netip.Addr, port Port) netip.Addr {
	if needsZone(addr) {
		return addr.WithZone(port.Name)
	}
	return addr
}

// normalized unmaps the flow's addresses, drops zones that mean nothing, and
// refuses what no TCP connection could use.
func (f Flow) normalized() (Flow, error) {
	for _, addr := range []*netip.Addr{&f.Destination, &f.Source} {
		if *addr = addr.Unmap(); !needsZone(*addr) {
			*addr = addr.WithZone("")
		}
	}
	if f.Source.IsUnspecified() {
		f.Source = netip.Addr{}
	}
	dst, src := f.Destination, f.Source
	switch {
	case !dst.IsValid():
		return f, invalid("no destination address was given")
	case dst.IsUnspecified():
		return f, notAHost(dst, "the unspecified")
	case dst.IsMulticast():
		return f, notAHost(dst, "a multicast")
	case dst == limitedBroadcast:
		return f, notAHost(dst, "a broadcast")
	case src.IsValid() && src.Is4() != dst.Is4():
		return f, invalid("source %q and destination %q are of different address families", src, dst)
	}
	if f.Device == "" && dst.Zone() == "" && src.Zone() == "" {
		for _, addr := range []netip.Addr{dst, src} {
			if needsZone(addr) && (addr == dst || !f.AnySource) {
				return f, invalid("%v is link-local and needs a zone that names the port, as in %v%%eth0", addr, addr)
			}
		}
	}
	return f, nil
}

func notAHost(addr netip.Addr, kind string) error {
	return invalid("%v is %s address, and a connection needs the address of one host", addr, kind)
}

func invalid(format string, args ...any) error {
	return routeError(cmerr.Invalid, syscall.EINVAL, format, args...)
}

func routeError(code cmerr.Code, errno syscall.Errno, format string, args ...any) error {
	err := cmerr.New(code, cmerr.PhaseRoute, format, args...)
	err.Errno = errno
	return err
}
