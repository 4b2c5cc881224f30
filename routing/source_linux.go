package routing

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// checkSource refuses a source that this host cannot use, and says why.
func (k *Kernel) checkSource(source netip.Addr, device Port) error {
	a, err := k.findAddress(zoned(source, device))
	refuse := func(format string, args ...any) error {
		return routeError(cmerr.Invalid, unix.EADDRNOTAVAIL, "source %v "+format, append([]any{source.WithZone("")}, args...)...)
	}
	switch {
	case source.Is6() && a.portIndex != 0 && a.prefix.Addr() != source.WithZone(""):
		return refuse("is not an address of this host: a local route covers it, but to bind it takes the sysctl ip_nonlocal_bind")
	case err != nil || a.portIndex != 0 && a.state == usable:
		return err
	case a.portIndex == 0 && needsZone(source):
		return refuse("is not an address of port %s", device.Name)
	case a.portIndex == 0:
		return refuse("is not an address of this host")
	}
	owner, err := k.linkAt(a.portIndex)
	switch {
	case err != nil:
		return err
	case a.state == duplicate:
		return refuse("failed duplicate address detection: another host on %s has it", owner.Name)
	case owner.State != PortUp:
		return refuse("is tentative: duplicate address detection waits for %s to come up", owner.Name)
	}
	return refuse("is tentative: duplicate address detection on %s has not finished, so try again shortly", owner.Name)
}

// Owner returns the index of the port that has addr, or 0 if addr is not a
// usable address of this host. A zone restricts the search to one port.
func (k *Kernel) Owner(addr netip.Addr) (portIndex int, err error) {
	a, err := k.findAddress(addr)
	if a.state != usable {
		return 0, err
	}
	return a.portIndex, err
}

// findAddress returns this host's address addr, by preference a usable one, or
// else the zero address.
func (k *Kernel) findAddress(addr netip.Addr) (found address, err error) {
	var within Port
	if zone := addr.Zone(); zone != "" {
		if within, err = k.Port(zone); err != nil {
			return address{}, err
		}
	}
	// The local table answers at a fixed cost, and knows whole ranges such as
	// 127.0.0.0/8. It lacks the addresses in a VRF, which the list has.
	addr = addr.WithZone("")
	entry, err := k.ask(lookup{Flow: Flow{Destination: addr}, portIndex: within.Index, entry: true})
	if err == nil && entry.kind == unix.RTN_LOCAL && entry.portIndex != 0 {
		return address{portIndex: entry.portIndex, prefix: entry.to}, nil
	}
	addrs, err := k.addresses()
	for _, a := range addrs {
		if a.prefix.Addr() == addr && (within.Index == 0 || a.portIndex == within.Index) && (found.portIndex == 0 || a.state < found.state) {
			found = a
		}
	}
	return found, err
}
