package rdmacm

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// Hints steer [GetAddrInfo]. The zero Hints ask for addresses to connect to,
// of either IP version.
type Hints struct {
	Passive     bool           // RAI_PASSIVE: the addresses are to listen on
	NumericHost bool           // RAI_NUMERICHOST: the node is an IP address, and no name is looked up
	Family      int            // syscall.AF_INET, syscall.AF_INET6, or 0 for both
	Src         netip.AddrPort // the source to connect from, if it matters
}

// An AddrInfo is one entry of a list of struct rdma_addrinfo.
type AddrInfo struct {
	Passive  bool           // Src is an address to listen on, and there is no Dst
	Src, Dst netip.AddrPort // for [ID.BindAddr] and [ID.ResolveAddr]
}

// GetAddrInfo turns a host name or IP address, and a service name or port
// number, into addresses. There is at least one unless there is an error.
//
// An empty node is the wildcard for a passive side, and otherwise loopback. An
// empty service is port 0.
func GetAddrInfo(ctx context.Context, node, service string, hints Hints) ([]AddrInfo, error) {
	if hints.Family != 0 && hints.Family != syscall.AF_INET && hints.Family != syscall.AF_INET6 {
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseName, "address family %d is neither AF_INET nor AF_INET6", hints.Family)
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseName, "service %q is not a TCP port's name or number", service)
	}
	addrs, err := lookupNode(ctx, node, hints)
	if err != nil {
		return nil, err
	}
	var list []AddrInfo
	for _, addr := range addrs {
		switch ap := netip.AddrPortFrom(addr, uint16(port)); {
		case hints.Family != 0 && addr.Is4() != (hints.Family == syscall.AF_INET):
		case hints.Passive:
			list = append(list, AddrInfo{Passive: true, Src: ap})
		default:
			list = append(list, AddrInfo{Src: hints.Src, Dst: ap})
		}
	}
	if len(list) == 0 {
		return nil, cmerr.New(cmerr.NoHost, cmerr.PhaseName, "%q has no address of the IP version that the hints ask for", node)
	}
	return list, nil
}

func lookupNode(ctx context.Context, node string, hints Hints) ([]netip.Addr, error) {
	switch {
	case node == "" && hints.Passive:
		return []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}, nil
	case node == "":
		return []netip.Addr{loopback(true), loopback(false)}, nil
	case hints.NumericHost:
		if _, err := netip.ParseAddr(node); err != nil {
			return nil, cmerr.New(cmerr.NoHost, cmerr.PhaseName, "%q is not an IP address, and NumericHost rules out names", node)
		}
	}
	return cm.LookupHost(ctx, node)
}

var callResolveAddrInfo = call{"ResolveAddrInfo", cmerr.PhaseName, []state{idle, bound}}

// ResolveAddrInfo is [GetAddrInfo] for an event loop. It ends in
// [EventAddrInfoResolved] or [EventAddrInfoError], and must finish before the
// ID resolves an address or listens.
func (id *ID) ResolveAddrInfo(node, service string, hints Hints) error {
	op, err := id.begin(callResolveAddrInfo, busy)
	if err != nil {
		return err
	}
	return op.run(func() func() (state, Event) {
		list, err := GetAddrInfo(id.life, node, service, hints)
		return func() (state, Event) {
			id.addrInfo = list
			if err != nil {
				return op.before, Event{Type: EventAddrInfoError, Err: err}
			}
			return op.before, Event{Type: EventAddrInfoResolved}
		}
	})
}

// QueryAddrInfo returns what the last [ID.ResolveAddrInfo] found, or nil.
func (id *ID) QueryAddrInfo() []AddrInfo { return slices.Clone(locked(id, &id.addrInfo)) }

// CreateEP returns an ID in blocking mode. For a passive res it is bound and
// ready for [ID.Listen]; otherwise it has resolved its address and route, and
// is ready for [ID.Connect].
//
// If config is not nil, [ID.CreateQP] is called with it and pd: on this ID, or
// on a passive side for each request that [ID.GetRequest] returns.
func CreateEP(m *cm.Manager, res AddrInfo, pd *transport.PD, config *transport.QPConfig) (*ID, error) {
	id, err := CreateID(m, nil, nil)
	if err != nil {
		return nil, err
	}
	if pd != nil {
		id.pd = pd
	}
	if err := id.prepare(res, config); err != nil {
		id.Destroy()
		return nil, err
	}
	return id, nil
}

func (id *ID) prepare(res AddrInfo, config *transport.QPConfig) error {
	if res.Passive {
		if config != nil {
			id.requestQP = new(*config)
		}
		return id.BindAddr(res.Src)
	}
	if err := id.ResolveAddr(res.Src, res.Dst, 0); err != nil {
		return err
	}
	if err := id.ResolveRoute(0); err != nil || config == nil {
		return err
	}
	return id.CreateQP(nil, *config)
}
