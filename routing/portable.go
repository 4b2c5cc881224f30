package routing

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
)

// PortablePorts is [Kernel.Ports] for any system. It answers for the calling
// thread's network namespace, and knows no port's Kind, Master or NoARP.
func PortablePorts() ([]Port, error) {
	ports, err := interfaces()
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing the ports")
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.Index, b.Index) })
	return ports, nil
}

// netInterfaces lists the ports as package net sees them.
func netInterfaces() ([]Port, error) {
	list, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	ports := make([]Port, len(list))
	for i, ifi := range list {
		addrs, err := ifi.Addrs()
		if err != nil {
			return nil, err
		}
		ports[i] = portOf(ifi)
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				ports[i].Addrs = append(ports[i].Addrs, prefix)
			}
		}
	}
	return ports, nil
}

// portOf returns an interface as a port without addresses.
func portOf(ifi net.Interface) Port {
	p := Port{Index: ifi.Index, Name: ifi.Name, Type: LinkOther, State: PortDown, MTU: ifi.MTU}
	if ifi.Flags&net.FlagUp != 0 {
		if p.State, p.Carrier = PortNoCarrier, ifi.Flags&net.FlagRunning != 0; p.Carrier {
			p.State = PortUp
		}
	}
	if slices.ContainsFunc(ifi.HardwareAddr, func(b byte) bool { return b != 0 }) {
		p.HardwareAddr = HardwareAddrFrom(ifi.HardwareAddr)
		p.GID = p.HardwareAddr.GID()
	}
	switch {
	case ifi.Flags&net.FlagLoopback != 0:
		p.Type = LinkLoopback
	case len(ifi.HardwareAddr) == ethernetAddrLen:
		p.Type = LinkEthernet
	case len(ifi.HardwareAddr) == ipoibAddrLen:
		p.Type = LinkInfiniBand
	}
	return p
}

// PortableRoute is [Kernel.Route] for any system. The source is the one that
// the system gives a connected UDP socket in the calling thread's network
// namespace. Nothing is sent. control, unless nil, gives that socket the flow's
// device, mark, type of service and owner.
//
// The rest is inferred from ports. The port is the flow's device, or else the
// one that has the source; it has no name or index if none has. NextHop is zero
// unless the destination is on one of that port's subnets. Where UDP is
// forbidden, Source is the flow's own, or else the unspecified address.
func PortableRoute(f Flow, ports []Port, control func(fd uintptr) error) (Route, error) {
	f, device, err := checkFlow(f, ports)
	if err != nil {
		return Route{}, err
	}
	source, err := udpSource(f, device, control)
	if err != nil {
		return Route{}, err
	}
	port := cmp.Or(device.Index, guessPort(ports, source, f.Destination))
	r := routeBy(ports, port, source, f.Destination)
	if !r.Local && !needsZone(f.Destination) && !onSubnet(portWithIndex(ports, port), f.Destination) {
		r.NextHop = netip.Addr{}
	}
	r.Port.Carrier = true // a guess at the port must not fail a connection
	return r, nil
}

// checkFlow normalizes f and refuses it if no connection could have it. It
// returns the port that the flow's device and zones name, if any.
func checkFlow(f Flow, ports []Port) (_ Flow, bound Port, err error) {
	if f, err = f.normalized(); err != nil {
		return f, Port{}, err
	}
	for i, name := range []string{f.Device, f.Destination.Zone(), f.Source.Zone()} {
		if name == "" {
			continue
		}
		at := slices.IndexFunc(ports, func(p Port) bool { return p.Name == name })
		if at < 0 && i > 0 { // a zone may be an index (RFC 4007, section 11.2)
			at = slices.IndexFunc(ports, func(p Port) bool { return strconv.Itoa(p.Index) == name })
		}
		switch {
		case at < 0:
			return f, Port{}, routeError(cmerr.Invalid, syscall.ENODEV, "this host has no port named %.64q", name)
		case bound.Index != 0 && bound.Index != ports[at].Index:
			return f, Port{}, invalid("a connection to %v cannot leave by both %s and %s: its device and zones must name one port",
				f.Destination.WithZone(""), bound.Name, ports[at].Name)
		}
		bound = ports[at]
	}
	if bound.State == PortDown {
		return f, Port{}, routeError(cmerr.NoRoute, syscall.ENETUNREACH, "no route to %v: port %s is down", f.Destination, bound.Name)
	}
	if owner(ports, f.Destination) == 0 && slices.ContainsFunc(ports, func(p Port) bool { return isBroadcast(p, f.Destination) }) {
		return f, Port{}, notAHost(f.Destination, "a broadcast")
	}
	return f, bound, nil
}

// isBroadcast reports whether addr is the last of one of the port's IPv4
// subnets. A subnet of two addresses has no broadcast address (RFC 3021).
func isBroadcast(p Port, addr netip.Addr) bool {
	return addr.Is4() && slices.ContainsFunc(p.Addrs, func(subnet netip.Prefix) bool {
		return subnet.Bits() < 31 && subnet.Contains(addr) && !subnet.Contains(addr.Next())
	})
}

func onSubnet(p Port, addr netip.Addr) bool {
	return slices.ContainsFunc(p.Addrs, func(subnet netip.Prefix) bool { return subnet.Contains(addr) })
}

// portWhere returns the first port that matches, or the zero Port.
func portWhere(ports []Port, match func(Port) bool) Port {
	if i := slices.IndexFunc(ports, match); i >= 0 {
		return ports[i]
	}
	return Port{}
}

func portWithIndex(ports []Port, index int) Port {
	return portWhere(ports, func(p Port) bool { return p.Index == index })
}

// owner returns the index of the port that has addr, or 0.
func owner(ports []Port, addr netip.Addr) int {
	return portWhere(ports, func(p Port) bool { return p.Has(addr) || addr.IsLoopback() && p.Type == LinkLoopback }).Index
}

// guessPort returns the index of the port that packets most likely leave by, or 0.
func guessPort(ports []Port, source, dst netip.Addr) int {
	pick := func(match func(Port) bool) int {
		return portWhere(ports, func(p Port) bool { return p.State != PortDown && p.Type != LinkLoopback && match(p) }).Index
	}
	return cmp.Or(
		pick(func(p Port) bool { return p.Has(source) && onSubnet(p, dst) }),
		pick(func(p Port) bool { return p.Has(source) }),
		pick(func(p Port) bool { return onSubnet(p, dst) }))
}

// routeBy returns the route, with no gateway, that leaves by the port with that
// index, unless dst is an address of this host.
func routeBy(ports []Port, index int, source, dst netip.Addr) Route {
	r := Route{Port: portWithIndex(ports, index)}
	r.MTU = r.Port.MTU
	if own := owner(ports, dst); r.Port.Has(dst) || own != 0 && !needsZone(dst) {
		if !r.Port.Has(dst) {
			r.Port = portWithIndex(ports, own)
		}
		r.Local, r.MTU = true, cmp.Or(portWhere(ports, func(p Port) bool { return p.Type == LinkLoopback }).MTU, r.Port.MTU)
	}
	r.Port.Addrs = nil
	r.Destination, r.Source = zoned(dst, r.Port), zoned(source, r.Port)
	r.NextHop = r.Destination
	return r
}

// discardPort is where a datagram goes that nobody needs to read (RFC 863).
const discardPort = 9

// udpSource returns the source, without a zone, of a UDP socket for f.
func udpSource(f Flow, device Port, control func(fd uintptr) error) (netip.Addr, error) {
	source := cmp.Or(f.Source.WithZone(""), unspecified(f.Destination))
	fd, err := openUDP(f.Destination)
	if err != nil {
		switch err := cmerr.Wrap(err, cmerr.PhaseRoute, "looking up the route to %v", f.Destination); {
		case errors.Is(err, syscall.EAFNOSUPPORT):
			return netip.Addr{}, routeError(cmerr.NoRoute, err.Errno, "no route to %v: its address family is turned off on this host", f.Destination)
		case err.Code == cmerr.Limit:
			return netip.Addr{}, err
		}
		return source, nil // TCP may be allowed even so
	}
	defer closeSocket(fd)
	if control != nil {
		if err := control(uintptr(fd)); err != nil {
			return netip.Addr{}, err
		}
	}
	if f.Source.IsValid() {
		if err := syscall.Bind(fd, sockaddr(source, 0, device.Index)); cmerr.CodeOf(err) == cmerr.Invalid && !f.AnySource {
			return netip.Addr{}, foreignSource(source)
		} else if err != nil {
			return source, nil
		}
	}
	if err := syscall.Connect(fd, sockaddr(f.Destination, cmp.Or(f.DestinationPort, discardPort), device.Index)); err != nil {
		if errors.Is(err, syscall.EPERM) { // a sandbox or a filter, and not a route
			return source, nil
		}
		return netip.Addr{}, noRoute(f, err)
	}
	switch name, _ := syscall.Getsockname(fd); name := name.(type) {
	case *syscall.SockaddrInet4:
		source = netip.AddrFrom4(name.Addr)
	case *syscall.SockaddrInet6:
		source = netip.AddrFrom16(name.Addr)
	}
	return source, nil
}

func foreignSource(source netip.Addr) error {
	return routeError(cmerr.Invalid, syscall.EADDRNOTAVAIL, "source %v is not an address of this host", source)
}

// noRoute explains why the system would not route f.
func noRoute(f Flow, cause error) error {
	if f.Source.IsLoopback() && !f.Destination.IsLoopback() {
		return invalid("source %v is a loopback address, and cannot reach %v on another host", f.Source, f.Destination)
	}
	err := cmerr.Wrap(cause, cmerr.PhaseRoute, "no route to %v", f.Destination)
	if err.Code != cmerr.Limit {
		err.Code = cmerr.NoRoute
	}
	return err
}

// unspecified returns the unspecified address of addr's family.
func unspecified(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func sockaddr(addr netip.Addr, port uint16, portIndex int) syscall.Sockaddr {
	if addr.Is4() {
		return &syscall.SockaddrInet4{Addr: addr.As4(), Port: int(port)}
	}
	sa := &syscall.SockaddrInet6{Addr: addr.As16(), Port: int(port)}
	if needsZone(addr) {
		sa.ZoneId = uint32(portIndex)
	}
	return sa
}

func addressFamily(addr netip.Addr) int {
	if addr.Is4() {
		return syscall.AF_INET
	}
	return syscall.AF_INET6
}
