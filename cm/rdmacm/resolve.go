package rdmacm

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

var (
	callBindAddr     = call{"BindAddr", cmerr.PhaseBind, []state{idle}}
	callResolveAddr  = call{"ResolveAddr", cmerr.PhaseRoute, []state{idle, bound}}
	callResolveRoute = call{"ResolveRoute", cmerr.PhaseRoute, []state{addrResolved}}
)

// BindAddr claims a local address and TCP port; port 0 picks one. An addr
// without an IP address is the wildcard of both IP versions. A specific one
// ties the ID to the device that has it, if any does. BindAddr leads to no event.
func (id *ID) BindAddr(addr netip.AddrPort) error { return id.bindAddr(id.life, addr, false) }

// bindAddr is BindAddr. With anyPort, the port is only reserved; see [ID.reserve].
func (id *ID) bindAddr(ctx context.Context, addr netip.AddrPort, anyPort bool) error {
	op, err := id.begin(callBindAddr, busy)
	if err != nil {
		return err
	}
	return op.do(func() func() (state, Event) {
		bind := id.bind
		if anyPort {
			bind = id.reserve
		}
		var ports []routing.Port
		binding, err := bind(ctx, addr, op.settings)
		if binding != nil {
			addr = binding.Addr()
		}
		if err == nil && isSpecific(addr.Addr()) {
			// The ID can do without a device, but its next step must not wait for a frozen daemon too.
			var lost error
			if ports, lost = id.m.Ports(ctx); errors.Is(lost, cmerr.Timeout) {
				if err = lost; binding != nil {
					binding.Close()
				}
			}
		}
		return func() (state, Event) {
			if err != nil {
				return idle, Event{Err: err}
			}
			id.binding, id.anyPort, id.source, id.local = binding, anyPort, addr.Addr(), addr
			id.attach(portWith(ports, addr.Addr()))
			return bound, Event{}
		}
	})
}

func (id *ID) bind(ctx context.Context, addr netip.AddrPort, s settings) (*cm.Binding, error) {
	address := addr.String()
	if !addr.Addr().IsValid() {
		address = ":" + strconv.Itoa(int(addr.Port()))
	}
	return id.m.Bind(ctx, address, cm.BindConfig{Device: s.params.Device, ReuseAddr: s.reuseAddr, IPv6Only: s.afOnly})
}

// reserve binds a source port for a caller that does not care which. As in TCP, the
// port may be shared with connections to other peers. If none is wholly free, the
// binding is nil, and Connect finds one that it can share.
func (id *ID) reserve(ctx context.Context, addr netip.AddrPort, s settings) (*cm.Binding, error) {
	s.reuseAddr = true
	binding, err := id.bind(ctx, addr, s)
	if errors.Is(err, cmerr.InUse) {
		err = nil
	}
	return binding, err
}

// ResolveAddr finds the device, the source address and the next hop's hardware
// address for dst, and binds the ID if it is not bound. It ends in
// [EventAddrResolved] or [EventAddrError].
//
// An ID that is not bound is first bound to src, unless that is the zero
// AddrPort. A wildcard dst means loopback. A silent next hop is asked for as long
// as timeout says; if that is zero, for as long as TCP would ask, usually 3 seconds.
//
// Where the ID is given no source port it gets a free one. If there is none, the
// port in [ID.LocalAddr] is 0 until [ID.Connect] has found one to share.
func (id *ID) ResolveAddr(src, dst netip.AddrPort, timeout time.Duration) error {
	if err := checkTimeout("ResolveAddr", cmerr.PhaseRoute, timeout); err != nil {
		return err
	}
	if !dst.IsValid() {
		return cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "ResolveAddr: the destination has no IP address")
	}
	if dst.Addr().IsUnspecified() {
		dst = netip.AddrPortFrom(loopback(dst.Addr().Is4()), dst.Port())
	}
	start := time.Now()
	if src != (netip.AddrPort{}) && locked(id, &id.state) == idle {
		ctx, cancel := id.forBinding(start, timeout)
		defer cancel()
		if err := id.bindAddr(ctx, src, src.Port() == 0); err != nil {
			return err
		}
	}
	op, err := id.begin(callResolveAddr, busy)
	if err != nil {
		return err
	}
	return op.run(func() func() (state, Event) {
		ctx, cancel := id.within(timeout)
		defer cancel()
		binding := locked(id, &id.binding)
		path, err := op.resolve(ctx, dst)
		if err == nil && op.before == idle {
			// The address is left to the kernel, as plain TCP's is: binding it can change the route.
			ctx, cancel := id.forBinding(start, timeout)
			defer cancel()
			binding, err = id.reserve(ctx, netip.AddrPortFrom(wildcard(path.Destination.Is4()), 0), op.settings)
		}
		return func() (state, Event) {
			if err != nil {
				return op.before, Event{Type: EventAddrError, Err: err}
			}
			id.binding, id.anyPort = binding, id.anyPort || op.before == idle
			if id.local = netip.AddrPortFrom(path.Source, 0); binding != nil {
				id.local = netip.AddrPortFrom(path.Source, binding.Addr().Port())
			}
			id.peer = netip.AddrPortFrom(path.Destination, dst.Port())
			id.attach(portOf(path))
			return addrResolved, Event{Type: EventAddrResolved}
		}
	})
}

// ResolveRoute must follow [ID.ResolveAddr] and precede [ID.Connect]. iWARP
// has no path record to fetch, so it only checks that the path is still there.
// It ends in [EventRouteResolved] or [EventRouteError], and may be called again
// after the second. timeout is as for ResolveAddr.
func (id *ID) ResolveRoute(timeout time.Duration) error {
	if err := checkTimeout("ResolveRoute", cmerr.PhaseRoute, timeout); err != nil {
		return err
	}
	op, err := id.begin(callResolveRoute, busy)
	if err != nil {
		return err
	}
	return op.run(func() func() (state, Event) {
		ctx, cancel := id.within(timeout)
		defer cancel()
		path, err := op.resolve(ctx, id.PeerAddr())
		return func() (state, Event) {
			if err != nil {
				return addrResolved, Event{Type: EventRouteError, Err: err}
			}
			id.attach(portOf(path))
			return routeResolved, Event{Type: EventRouteResolved}
		}
	})
}

func (op operation) resolve(ctx context.Context, dst netip.AddrPort) (resolver.Path, error) {
	if err := op.injected(ctx); err != nil {
		return resolver.Path{}, err
	}
	id, s := op.id, op.settings
	return id.m.Resolve(ctx, dst.Addr(), resolver.Query{
		Source: locked(id, &id.source), SourcePort: id.LocalAddr().Port(), DestinationPort: dst.Port(),
		Device: s.params.Device, Mark: s.params.Mark, TOS: s.tos,
	})
}

// within returns a context that ends with the ID, or after a timeout that is
// not zero.
func (id *ID) within(timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(id.life)
	}
	return context.WithTimeout(id.life, timeout)
}

// forBinding returns the context in which a ResolveAddr that began at start binds. That
// has a little more than timeout, since a resolution may use all of it and succeed.
func (id *ID) forBinding(start time.Time, timeout time.Duration) (context.Context, context.CancelFunc) {
	const margin = 2 * time.Second
	if timeout == 0 {
		return context.WithCancel(id.life)
	}
	return context.WithDeadline(id.life, start.Add(timeout).Add(margin))
}

func loopback(ipv4 bool) netip.Addr {
	if ipv4 {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

func wildcard(ipv4 bool) netip.Addr {
	if ipv4 {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func isSpecific(ip netip.Addr) bool { return ip.IsValid() && !ip.IsUnspecified() }
