package routing

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Route returns the route that a TCP socket for f takes. It sends nothing. The
// answer reflects every change that a [Monitor] had reported when the call began.
//
// A flow that no connection could have fails with cmerr.Invalid, and one that
// the tables refuse with cmerr.NoRoute and the errno that connect would give.
func (k *Kernel) Route(f Flow) (Route, error) {
	f, err := f.normalized()
	if err != nil {
		return Route{}, err
	}
	k.awaitChanges()
	r, err := k.route(f)
	if err == nil || f.Destination.Is4() {
		return r, err
	}
	switch loopback, _ := k.linkAt(loopbackIndex); {
	case loopback.mtu6 == 0 && lacksIPv6():
		err = routeError(cmerr.NoRoute, unix.EAFNOSUPPORT, "no route to %v: this kernel has no IPv6, as when it is booted with ipv6.disable=1", f.Destination)
	case loopback.ipv6Off && errors.Is(err, cmerr.NoRoute):
		errno, _ := errors.AsType[syscall.Errno](err)
		err = routeError(cmerr.NoRoute, errno, "%w; the sysctl disable_ipv6 is set, for loopback at least", err)
	}
	return r, err
}

// Recheck reports whether f still takes r, which [Kernel.Route] returned for it. It makes one
// request where Route makes several, because it asks only for the path, and not about the
// port. It reports false for a route that one request cannot confirm.
func (k *Kernel) Recheck(f Flow, r Route) bool {
	f, err := f.normalized()
	if err != nil || f.Device != "" || needsZone(r.Destination) || needsZone(r.Source) || r.Multipath || r.Local {
		return false
	}
	if !f.Unbound || f.Destination.Is4() {
		f.Source = r.Source
	}
	path, err := k.ask(lookup{Flow: f})
	return err == nil && path.kind == unix.RTN_UNICAST && path.portIndex == r.Port.Index &&
		cmp.Or(path.gateway, r.Destination) == r.NextHop && cmp.Or(path.mtu, r.Port.MTU) == r.MTU
}

func lacksIPv6() bool {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd) // it was never used
	}
	return errors.Is(err, unix.EAFNOSUPPORT)
}

func (k *Kernel) route(f Flow) (Route, error) {
	device, err := k.boundPort(f)
	if err != nil {
		return Route{}, err
	}
	l := lookup{Flow: f, portIndex: device.Index}
	sourced := l
	var sourceless *answer
	switch {
	case !f.Source.IsValid():
		sourced, sourceless, err = k.chooseSource(l, device)
	case f.Source.Is6() && !f.AnySource: // an IPv6 look-up accepts any source
		err = k.checkSource(f.Source, device)
	}
	if err != nil {
		return Route{}, err
	}

	// Rules that select by source can move the flow once it has one.
	if !f.Unbound || f.Destination.Is4() {
		l = sourced
	}
	r, err := k.follow(l, device, sourceless)
	if err != nil {
		if f.Source.Is4() { // the look-up reports a foreign source as a missing route
			err = cmp.Or(k.checkSource(f.Source, device), err)
		}
		return Route{}, explain(err, l, device)
	}
	if sourced.Source.Is6() && sourced.Source.IsLoopback() && !r.Local {
		return Route{}, loopbackSource(sourced)
	}
	r.Source = zoned(sourced.Source, r.Port)
	return r, nil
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

func isVRF(port Port) bool { return port.Kind == "vrf" }

func inVRF(port, vrf Port) bool { return isVRF(vrf) && port.Master == vrf.Index }

// chooseSource returns l with the source that an unbound socket would get, and
// the answer that named it.
func (k *Kernel) chooseSource(l lookup, device Port) (lookup, *answer, error) {
	a, err := k.ask(l)
	if err != nil {
		return l, nil, explain(err, l, device)
	}
	// For lack of any other, IPv6 offers loopback's address.
	if !a.source.IsValid() || a.source.IsUnspecified() || a.source == netip.IPv6Loopback() && a.kind == unix.RTN_UNICAST {
		return l, nil, routeError(cmerr.NoRoute, unix.EADDRNOTAVAIL,
			"there is a route to %v, but no source address for it: its port has none, or is still checking one for duplicates", l.Destination)
	}
	l.Source = a.source
	if needsZone(a.source) && l.portIndex == 0 && a.kind == unix.RTN_UNICAST {
		l.portIndex = a.portIndex // binding a link-local source binds its port
	}
	return l, &a, nil
}

// errOtherPort means that the tables have no route through the bound port.
var errOtherPort = errors.New("the route uses another port")

// askPath returns the path of a look-up, and the table's entry too if it has had to
// ask for that. sourceless is nil, or the path that the flow had without its source.
func (k *Kernel) askPath(l lookup, sourceless *answer) (path answer, entry *answer, err error) {
	switch {
	case sourceless == nil:
	case !l.Source.IsValid():
		return *sourceless, nil, nil
	case l.Destination.Is4():
		// An IPv4 source can only lead to another table, or to another of several next hops.
		e, err := k.askEntry(l)
		if err == nil {
			entry = &e
		}
		if err == nil && e.table == sourceless.table && e.sameSingleHop(sourceless) {
			return *sourceless, entry, nil
		}
	}
	path, err = k.ask(l)
	return path, entry, err
}

// follow looks a flow up, and returns all of its route but the source.
func (k *Kernel) follow(l lookup, device Port, sourceless *answer) (r Route, err error) {
	var (
		path  answer
		entry *answer
	)
	if l.Destination.Is6() && l.portIndex != 0 && !isVRF(device) {
		path, r.Inexact, err = k.askHeld(l)
	} else {
		path, entry, err = k.askPath(l, sourceless)
	}
	if err != nil {
		return Route{}, err
	}
	if kind, ok := notUnicast[path.kind]; ok {
		return Route{}, notAHost(l.Destination, kind)
	}
	if r.Inexact {
		entry = &path
	} else if entry == nil {
		e, err := k.askEntry(l)
		// Given a device and no route, IPv4 makes up a path that has no entry.
		r.Assumed = l.Destination.Is4() && l.portIndex != 0 && errors.Is(err, unix.EHOSTUNREACH)
		if r.Assumed && (device.Type == LinkLoopback || isVRF(device)) {
			return Route{}, errOtherPort // neither has a link for the destination to be on
		} else if err != nil && !r.Assumed {
			return Route{}, err
		}
		entry = &e
	}

	out, err := k.linkAt(path.portIndex)
	if err != nil {
		return Route{}, err
	}
	r.MTU, r.Local = cmp.Or(path.mtu, out.mtu(l.Destination)), path.kind == unix.RTN_LOCAL
	if r.Local && entry.portIndex != 0 && entry.portIndex != out.Index {
		// The path goes over loopback; the entry names the address's port.
		if out, err = k.linkAt(entry.portIndex); err != nil {
			return Route{}, err
		}
	}
	r.Port = out.Port
	switch {
	case l.portIndex == 0 || isVRF(device): // whose table may also lead to ports outside it
		if r.Multipath, err = k.isMultipath(*entry); err != nil {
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
