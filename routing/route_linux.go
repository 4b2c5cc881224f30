package routing

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Route returns the route that a TCP socket for f takes once it is bound to
// the returned source. It sends nothing. The answer reflects every change that
// a [Monitor] had reported when the call began.
//
// A flow that no connection could have fails with cmerr.Invalid, and one that
// the tables refuse with cmerr.NoRoute and the errno that connect would give.
func (k *Kernel) Route(f Flow) (Route, error) {
	f, err := f.normalized()
	if err != nil {
		return Route{}, err
	}
	k.awaitChange()
	device, err := k.boundPort(f)
	if err != nil {
		return Route{}, err
	}
	l := lookup{Flow: f, portIndex: device.Index}
	if f.Source.IsValid() {
		err = k.checkSource(f.Source, device)
	} else {
		l, err = k.chooseSource(l, device)
	}
	if err != nil {
		return Route{}, err
	}

	// Rules that select by source can move the flow once it has one.
	r, err := k.follow(l, device)
	if err != nil {
		return Route{}, explain(err, l, device)
	}
	if l.Source.Is6() && l.Source.IsLoopback() && !r.Local {
		return Route{}, loopbackSource(l)
	}
	r.Source = zoned(l.Source, r.Port)
	return r, nil
}

// awaitChange returns once a change that the kernel is making is complete. The
// kernel announces the removal of an IPv4 route, address or nexthop before it
// removes the routes, all under its RTNL lock. A route look-up does not take
// that lock, but reading a whole port does.
func (k *Kernel) awaitChange() {
	const loopbackIndex = 1
	_, _ = k.portAt(loopbackIndex) // the look-up reports a broken socket
}

// boundPort returns the port that the flow's device and zones name, if any.
func (k *Kernel) boundPort(f Flow) (bound Port, err error) {
	for i, name := range []string{f.Device, f.Destination.Zone(), f.Source.Zone()} {
		if name == "" || name == bound.Name {
			continue
		}
		port, err := k.portNamed(name, i > 0)
		if err != nil {
			return Port{}, err
		}
		if bound.Index != 0 && port.Index != bound.Index && !inVRF(port, bound) {
			return Port{}, invalid("a connection to %v cannot leave by both %s and %s: its device and zones must name one port",
				f.Destination.WithZone(""), bound.Name, port.Name)
		}
		bound = port
	}
	if bound.State == PortDown {
		return Port{}, routeError(cmerr.NoRoute, unix.ENETUNREACH, "no route to %v: port %s is down", f.Destination, bound.Name)
	}
	return bound, nil
}

func inVRF(port, vrf Port) bool { return vrf.Kind == "vrf" && port.Master == vrf.Index }

// checkSource refuses a source that this host does not have. An IPv6 look-up
// would accept it, and an IPv4 one would report a missing route.
func (k *Kernel) checkSource(source netip.Addr, device Port) error {
	index, err := k.Owner(zoned(source, device))
	switch {
	case err != nil || index != 0:
		return err
	case needsZone(source):
		return routeError(cmerr.Invalid, unix.EADDRNOTAVAIL, "source %v is not an address of port %s", source.WithZone(""), device.Name)
	}
	return routeError(cmerr.Invalid, unix.EADDRNOTAVAIL, "source %v is not an address of this host", source)
}

// Owner returns the index of the port that has addr, or 0 if addr is not a
// usable address of this host. A zone restricts the search to one port.
func (k *Kernel) Owner(addr netip.Addr) (portIndex int, err error) {
	var within Port
	if zone := addr.Zone(); zone != "" {
		if within, err = k.portNamed(zone, true); err != nil {
			return 0, err
		}
	}
	// The local table answers at a fixed cost, and knows whole ranges such as
	// 127.0.0.0/8. It lacks the addresses in a VRF, which the list has.
	addr = addr.WithZone("")
	entry, err := k.ask(lookup{Flow: Flow{Destination: addr}, portIndex: within.Index, entry: true})
	if err == nil && entry.kind == unix.RTN_LOCAL && entry.portIndex != 0 {
		return entry.portIndex, nil
	}
	addrs, err := k.addresses()
	if i := slices.IndexFunc(addrs, func(a address) bool {
		return a.prefix.Addr() == addr && (within.Index == 0 || a.portIndex == within.Index)
	}); i >= 0 {
		return addrs[i].portIndex, nil
	}
	return 0, err
}

// chooseSource returns l with the source that an unbound socket would get.
func (k *Kernel) chooseSource(l lookup, device Port) (lookup, error) {
	a, err := k.ask(l)
	if err != nil {
		return l, explain(err, l, device)
	}
	if !a.source.IsValid() || a.source.IsUnspecified() {
		return l, routeError(cmerr.NoRoute, unix.EADDRNOTAVAIL,
			"there is a route to %v, but no source address for it: its port has none, or is still checking one for duplicates", l.Destination)
	}
	l.Source = a.source
	if needsZone(a.source) && l.portIndex == 0 && a.kind == unix.RTN_UNICAST {
		l.portIndex = a.portIndex // binding a link-local source binds its port
	}
	return l, nil
}

// errOtherPort means that the tables have no route through the bound port.
var errOtherPort = errors.New("the route uses another port")

// follow looks a flow up, and returns all of its route but the source.
func (k *Kernel) follow(l lookup, device Port) (r Route, err error) {
	var path answer
	if l.Destination.Is6() && l.portIndex != 0 && device.Kind != "vrf" {
		path, r.Inexact, err = k.askHeld(l)
	} else {
		path, err = k.ask(l)
	}
	if err != nil {
		return Route{}, err
	}
	if kind, ok := notUnicast[path.kind]; ok {
		return Route{}, notAHost(l.Destination, kind)
	}
	entry := path
	if !r.Inexact {
		l.entry = true
		if entry, err = k.ask(l); l.portIndex != 0 && errors.Is(err, unix.EHOSTUNREACH) {
			return Route{}, errOtherPort // given a device and no route, IPv4 made up an on-link path
		} else if err != nil {
			return Route{}, err
		}
	}

	if r.Port, err = k.portAt(path.portIndex); err != nil {
		return Route{}, err
	}
	r.MTU, r.Local = cmp.Or(path.mtu, r.Port.MTU), path.kind == unix.RTN_LOCAL
	if r.Local && entry.portIndex != 0 && entry.portIndex != r.Port.Index {
		// The path goes over loopback; the entry names the address's port.
		if r.Port, err = k.portAt(entry.portIndex); err != nil {
			return Route{}, err
		}
	}
	switch {
	case l.portIndex == 0 || inVRF(r.Port, device):
		if r.Multipath, err = k.isMultipath(entry); err != nil {
			return Route{}, err
		}
	case r.Port.Index != l.portIndex:
		return Route{}, errOtherPort
	}
	r.Destination = zoned(l.Destination, r.Port)
	r.NextHop = cmp.Or(path.gateway, r.Destination)
	return r, nil
}

var notUnicast = map[uint8]string{
	unix.RTN_BROADCAST: "a broadcast",
	unix.RTN_MULTICAST: "a multicast",
	unix.RTN_ANYCAST:   "this host's anycast",
}

// refusals explains the errors that mean a route's or a rule's type.
var refusals = map[syscall.Errno]string{
	unix.ENETUNREACH:  "the routing tables have no entry for it",
	unix.EHOSTUNREACH: `an "unreachable" route covers it`,
	unix.EACCES:       `a "prohibit" route or rule forbids it`,
	unix.EINVAL:       `a "blackhole" route or rule discards its packets`,
}

// explain turns the failure of a look-up into an error that says what it means.
func explain(err error, l lookup, device Port) error {
	if _, ok := errors.AsType[*cmerr.Error](err); ok {
		return err
	}
	flow := l.Destination.String()
	if l.Source.IsValid() {
		flow += fmt.Sprintf(" from %v", l.Source)
	}
	if device.Index != 0 {
		flow += " through " + device.Name
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, errOtherPort):
		return routeError(cmerr.NoRoute, unix.ENETUNREACH, "no route to %s: no entry for it uses that port", flow)
	case errno == unix.EINVAL && l.Source.IsLoopback() && !l.Destination.IsLoopback():
		return loopbackSource(l)
	case refusals[errno] != "":
		return routeError(cmerr.NoRoute, errno, "no route to %s: %s", flow, refusals[errno])
	}
	return cmerr.Wrap(err, cmerr.PhaseRoute, "looking up the route to %s", flow)
}

func loopbackSource(l lookup) error {
	return invalid("source %v is a loopback address, and cannot reach %v on another host", l.Source, l.Destination)
}
