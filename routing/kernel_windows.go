package routing

import (
	"cmp"
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A Kernel reads Windows' routing, interface and neighbour tables through IP
// Helper. It is safe for concurrent use. A question that the system cannot
// answer fails with an error that matches [errors.ErrUnsupported].
type Kernel struct {
	helper ipHelper

	mu         sync.Mutex // guards soliciting
	soliciting map[Neighbor]struct{}
}

// Open returns a Kernel.
func Open() (*Kernel, error) {
	return &Kernel{helper: loadIPHelper(), soliciting: map[Neighbor]struct{}{}}, nil
}

// Close does nothing on Windows. A call of [Kernel.Solicit] may go on for the
// few seconds that the system asks.
func (*Kernel) Close() error { return nil }

// Rules returns no rules: Windows routes by destination and source alone.
func (*Kernel) Rules() (*Rules, error) { return new(Rules), nil }

// Ports lists every port with its addresses, in order of index. A port's name
// is its alias, such as "Ethernet 2".
func (*Kernel) Ports() ([]Port, error) {
	rows, err := readTable[windows.MibIfRow2](getIfTable2Ex, windows.MibIfTableNormalWithoutStatistics)
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) { // before Windows 10, version 1703
		rows, err = readTable[windows.MibIfRow2](getIfTable2Ex, windows.MibIfTableNormal)
	}
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing the ports")
	}
	addrs, err := readTable[windows.MibUnicastIpAddressRow](getUnicastIPAddressTable, windows.AF_UNSPEC)
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing this host's addresses")
	}
	return decodePorts(rows, addrs), nil
}

func decodePorts(rows []windows.MibIfRow2, addrs []windows.MibUnicastIpAddressRow) (ports []Port) {
	const (
		filterInterface = 1 << 1 // a driver's view of another interface
		adminUp         = 1      // NET_IF_ADMIN_STATUS_UP
		pointToPoint    = 3      // NET_IF_ACCESS_POINT_TO_POINT
	)
	for i := range rows {
		row := &rows[i]
		if row.InterfaceAndOperStatusFlags&filterInterface != 0 || row.OperStatus == windows.IfOperStatusNotPresent {
			continue
		}
		ifi := net.Interface{
			Index: int(row.InterfaceIndex), Name: windows.UTF16ToString(row.Alias[:]), MTU: int(min(row.Mtu, math.MaxInt32)),
			HardwareAddr: row.PhysicalAddress[:min(row.PhysicalAddressLength, windows.IF_MAX_PHYS_ADDRESS_LENGTH)],
		}
		if row.AdminStatus == adminUp {
			ifi.Flags |= net.FlagUp
		}
		if row.OperStatus == windows.IfOperStatusUp || row.OperStatus == windows.IfOperStatusUnknown {
			ifi.Flags |= net.FlagRunning
		}
		if row.Type == windows.IF_TYPE_SOFTWARE_LOOPBACK {
			ifi.Flags |= net.FlagLoopback
		}
		port := portOf(ifi)
		port.NoARP = port.Type == LinkLoopback || row.Type == windows.IF_TYPE_TUNNEL || row.AccessType == pointToPoint
		for _, a := range addrs {
			if a.InterfaceIndex == row.InterfaceIndex && (a.DadState == windows.IpDadStatePreferred || a.DadState == windows.IpDadStateDeprecated) {
				addr := (*inetAddr)(unsafe.Pointer(&a.Address)).addr()
				port.Addrs = append(port.Addrs, netip.PrefixFrom(addr, min(int(a.OnLinkPrefixLength), addr.BitLen())))
			}
		}
		ports = append(ports, port)
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.Index, b.Index) })
	return ports
}

// Route returns the route that a TCP socket for f takes. It sends nothing.
//
// A flow that no connection could have fails with cmerr.Invalid, and one that
// the table has no route for with cmerr.NoRoute.
func (k *Kernel) Route(f Flow) (Route, error) {
	ports, err := k.Ports()
	if err != nil {
		return Route{}, err
	}
	f, device, err := checkFlow(f, ports)
	switch {
	case err != nil:
		return Route{}, err
	case f.Mark != 0:
		return Route{}, routeError(cmerr.Invalid, syscall.EOPNOTSUPP, "a firewall mark needs Linux")
	case f.Source.IsValid() && owner(ports, f.Source) == 0:
		return Route{}, foreignSource(f.Source)
	}
	if r := routeBy(ports, device.Index, cmp.Or(f.Source, f.Destination), f.Destination); r.Local {
		return r, nil
	}

	row, source, err := k.bestRoute(f, device)
	if err != nil && !errors.Is(err, cmerr.NoRoute) {
		row, source, err = searchRoutes(f, device)
	}
	if err != nil {
		return Route{}, err
	}
	r := routeBy(ports, int(row.InterfaceIndex), cmp.Or(f.Source, source), f.Destination)
	if gateway := (*inetAddr)(&row.NextHop).addr(); gateway.IsValid() && !gateway.IsUnspecified() {
		r.NextHop = gateway
	}
	// Each family has an MTU of its own, which can be below the link's.
	family := windows.MibIpInterfaceRow{Family: uint16(addressFamily(f.Destination)), InterfaceIndex: row.InterfaceIndex}
	if k.helper.getIPInterfaceEntry(&family) == nil && family.NlMtu != 0 {
		r.MTU = int(min(family.NlMtu, uint32(r.MTU)))
	}
	return r, nil
}

// bestRoute asks the system for its route and source.
func (k *Kernel) bestRoute(f Flow, device Port) (row windows.MibIpForwardRow2, source netip.Addr, err error) {
	var from *inetAddr
	if f.Source.IsValid() {
		from = inetAddrOf(f.Source, device.Index)
	}
	var best inetAddr
	err = k.helper.getBestRoute2(uint32(device.Index), from, inetAddrOf(f.Destination, device.Index), &row, &best)
	if code := cmerr.CodeOf(err); notFound(err) || code == cmerr.NoRoute || code == cmerr.Unreachable {
		err = noRoute(f, syscall.ENETUNREACH)
	}
	return row, best.addr(), err
}

// searchRoutes does the work of GetBestRoute2 where that fails, as under Wine.
func searchRoutes(f Flow, device Port) (row windows.MibIpForwardRow2, source netip.Addr, err error) {
	// This fails if there is no route, whatever the table shows.
	if source, err = udpSource(f, device, nil); err != nil {
		return row, source, err
	}
	if i := slices.IndexFunc(device.Addrs, func(p netip.Prefix) bool { return p.Addr().Is4() == source.Is4() }); i >= 0 && !device.Has(source) {
		source = device.Addrs[i].Addr()
	}
	rows, err := readTable[windows.MibIpForwardRow2](getIPForwardTable2, addressFamily(f.Destination))
	rows = slices.DeleteFunc(rows, func(row windows.MibIpForwardRow2) bool {
		prefix := netip.PrefixFrom((*inetAddr)(&row.DestinationPrefix.Prefix).addr(), int(row.DestinationPrefix.PrefixLength))
		return !prefix.Contains(f.Destination.WithZone("")) || device.Index != 0 && int(row.InterfaceIndex) != device.Index
	})
	if len(rows) == 0 {
		return row, source, cmerr.Wrap(cmp.Or(err, errors.ErrUnsupported), cmerr.PhaseRoute, "finding the route to %v in the system's table", f.Destination)
	}
	return slices.MinFunc(rows, func(a, b windows.MibIpForwardRow2) int {
		return cmp.Or(cmp.Compare(b.DestinationPrefix.PrefixLength, a.DestinationPrefix.PrefixLength), cmp.Compare(a.Metric, b.Metric))
	}), source, nil
}
