package resolver

import (
	"net/netip"
	"os"
	"slices"

	"github.com/warpcm/warpcm/routing"
)

// A SharedSubnet is an address whose traffic leaves by another port than the
// one that has it, because both are on one subnet and no rule tells them apart.
type SharedSubnet struct {
	Subnet   netip.Prefix
	Source   netip.Addr
	Port     string // the port that has Source
	LeavesBy string // the port that the kernel picks for traffic from Source to Subnet
}

// SharedSubnets lists the addresses that lack a source rule. For each address
// whose subnet overlaps another port's, it asks the kernel how that address
// would reach a host there. It sends nothing.
func (r *Resolver) SharedSubnets() ([]SharedSubnet, error) {
	ports, err := r.Ports()
	if err != nil {
		return nil, err
	}
	var found []SharedSubnet
	for _, port := range ports {
		for _, prefix := range port.Addrs {
			subnet, shared := overlap(ports, port, prefix)
			if !shared {
				continue
			}
			peer, ok := otherHost(ports, subnet)
			if !ok {
				continue
			}
			route, err := r.system.Route(routing.Flow{Destination: peer, Source: prefix.Addr(), UID: uint32(os.Geteuid())})
			if err == nil && !route.Local && route.Port.Index != port.Index {
				found = append(found, SharedSubnet{subnet, prefix.Addr(), port.Name, route.Port.Name})
			}
		}
	}
	return found, nil
}

// overlap returns the part of a port's subnet that another port is on too.
func overlap(ports []routing.Port, port routing.Port, prefix netip.Prefix) (netip.Prefix, bool) {
	counts := func(p routing.Port, a netip.Prefix) bool {
		return p.State != routing.PortDown && !a.IsSingleIP() && (a.Addr().Is4() || !a.Addr().IsLinkLocalUnicast())
	}
	if !counts(port, prefix) {
		return netip.Prefix{}, false
	}
	for _, other := range ports {
		for _, theirs := range other.Addrs {
			if other.Index != port.Index && theirs.Overlaps(prefix) && counts(other, theirs) {
				if theirs.Bits() > prefix.Bits() {
					return theirs.Masked(), true
				}
				return prefix.Masked(), true
			}
		}
	}
	return netip.Prefix{}, false
}

// otherHost returns the first host address in subnet that is not one of ours.
func otherHost(ports []routing.Port, subnet netip.Prefix) (netip.Addr, bool) {
	for addr := subnet.Addr().Next(); subnet.Contains(addr); addr = addr.Next() {
		if !slices.ContainsFunc(ports, func(p routing.Port) bool { return p.Has(addr) }) {
			return addr, true
		}
	}
	return netip.Addr{}, false
}
