package rdmacm

import (
	"context"
	"net/netip"
	"strconv"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/resolver"
)

var (
	callBindAddr     = call{"BindAddr", cmerr.PhaseBind, []state{idle}}
	callResolveAddr  = call{"ResolveAddr", cmerr.PhaseRoute, []state{idle, bound}}
	callResolveRoute = call{"ResolveRoute", cmerr.PhaseRoute, []state{addrResolved}}
)

// BindAddr claims a local address and TCP port; port 0 picks one. An addr
// without an IP address is the wildcard of both IP versions. A specific one
// ties the ID to the device that has it. BindAddr leads to no event.
func (id *ID) BindAddr(addr netip.AddrPort) error {
	op, err := id.begin(callBindAddr, busy)
	if err != nil {
		return err
	}
	return op.do(func() func() (state, Event) {
		var p port
		binding, err := id.bind(id.life, addr, op.settings)
		if err == nil {
			if p, err = id.owner(addr.Addr()); err != nil {
				binding.Close()
			}
		}
		return func() (state, Event) {
			if err != nil {
				return idle, Event{Err: err}
			}
			id.binding, id.local = binding, binding.Addr()
			id.attach(p)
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

// ResolveAddr finds the device, the source address and the next hop's hardware
// address for dst, and binds the ID if it is not bound. It ends in
// [EventAddrResolved] or [EventAddrError].
//
// An ID that is not bound is first bound to src, unless that is the zero
// AddrPort. A wildcard dst means loopback. A timeout of zero leaves the limit
// to the manager's resolver, whose default is 3 seconds.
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
	if src != (netip.AddrPort{}) && locked(id, &id.state) == idle {
		if err := id.BindAddr(src); err != nil {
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
		if err == nil && binding == nil {
			binding, err = id.bind(ctx, netip.AddrPortFrom(path.Source, 0), op.settings)
		}
		return func() (state, Event) {
			if err != nil {
				return op.before, Event{Type: EventAddrError, Err: err}
			}
			id.binding = binding
			id.local = netip.AddrPortFrom(path.Source, binding.Addr().Port())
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
	src := id.LocalAddr()
	return id.m.Resolve(ctx, dst.Addr(), resolver.Query{
		Source: src.Addr(), SourcePort: src.Port(), DestinationPort: dst.Port(),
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

func loopback(ipv4 bool) netip.Addr {
	if ipv4 {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}
