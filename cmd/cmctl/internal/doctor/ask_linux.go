package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/ndp"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/routing"
)

const (
	// askAgain is the time between requests. It is also how long a second host has
	// to answer, once a first has.
	askAgain = 50 * time.Millisecond

	maxOwners = 8 // hardware addresses that are kept for one IP address
)

// An asker sends ARP requests or neighbour solicitations on one port. Unlike the
// resolver it hears every answer, and its packets bypass this host's firewall.
type asker struct {
	fd       int
	port     routing.Port
	hop, own netip.Addr
	cached   routing.HardwareAddr

	heard    survey
	fallback routing.HardwareAddr // the hop's, from an answer that does not rule out other hosts
}

// askLink asks the wire who has the next hop's address and who else has ours. It waits
// for up to limit if nobody answers. cached, unless zero, is also asked directly, for a
// link that filters broadcasts. It takes CAP_NET_RAW.
func (e *exam) askLink(ctx context.Context, cached routing.HardwareAddr, limit time.Duration) (_ survey, err error) {
	a := asker{port: e.port, hop: e.path.NextHop.WithZone(""), own: e.path.Source.WithZone(""), cached: cached}
	source := sourceOn(e.port, a.hop)
	if e.port.Type != routing.LinkEthernet || e.port.NoARP || !source.IsValid() || ctx.Err() != nil {
		return survey{}, errors.ErrUnsupported
	}
	if a.fd, err = packetSocket(e.port.Index, answerFilter(a.hop)); err != nil {
		return survey{}, err
	}
	defer unix.Close(a.fd)

	const leastRequests = 2 // in case a second host's answer is lost
	left := false
	for asked, end := 0, time.Now().Add(limit); asked == 0 || ctx.Err() == nil; asked++ {
		answered := len(a.heard.owners) > 0 || !a.fallback.IsZero()
		if answered && asked >= leastRequests || !answered && asked > 0 && time.Now().After(end) {
			break
		}
		if err = a.ask(source, a.hop, routing.HardwareAddr{}); err != nil && !errors.Is(err, unix.ENOBUFS) { // which is a drop
			return survey{}, err
		}
		left = left || err == nil
		if asked < leastRequests {
			a.askForOwn()
		}
		if !answered && asked > 0 && !cached.IsZero() {
			_ = a.ask(source, a.hop, cached) // the request to all has shown whether sending works
		}
		receive(a.fd, within(ctx, askAgain*time.Duration(1+asked/4)), a.take)
	}
	if !left {
		return survey{}, errNeverLeft
	}
	if len(a.heard.owners) == 0 && !a.fallback.IsZero() {
		a.heard.owners = []routing.HardwareAddr{a.fallback}
	}
	return a.heard, nil
}

// askForOwn asks who else has our address. Such a host would answer itself, if that were
// the request's source. For ARP this is the probe of RFC 5227. NDP's probe would make a
// host give up an address that it is just taking, so there we ask from the link-local one.
func (a *asker) askForOwn() {
	source := netip.IPv4Unspecified()
	if a.hop.Is6() {
		source = sourceOn(a.port, netip.MustParseAddr("fe80::"))
	}
	if a.port.Has(a.own) && a.own.Is4() == a.hop.Is4() && source != a.own {
		_ = a.ask(source, a.own, routing.HardwareAddr{}) // then nobody answers
	}
}

func (a *asker) take(b []byte, from unix.Sockaddr) bool {
	if link, ok := from.(*unix.SockaddrLinklayer); !ok || link.Ifindex != a.port.Index || link.Pkttype >= unix.PACKET_OTHERHOST {
		return true
	}
	switch c := parseClaim(b, a.hop.Is4()); {
	case c.addr == a.hop && c.owner.IsZero():
		a.fallback = a.cached // the answer to a direct request need not repeat the address
	case c.addr == a.hop && c.shared:
		if a.fallback.IsZero() || c.owner == a.cached {
			a.fallback = c.owner
		}
	case c.addr == a.hop:
		a.heard.owners = addOwner(a.heard.owners, c.owner)
	case c.addr == a.own && !c.shared && !c.owner.IsZero():
		a.heard.rivals = addOwner(a.heard.rivals, c.owner)
	}
	return true
}

func addOwner(owners []routing.HardwareAddr, owner routing.HardwareAddr) []routing.HardwareAddr {
	if len(owners) == maxOwners || slices.Contains(owners, owner) {
		return owners
	}
	return append(owners, owner)
}

// sourceOn returns the port's first address on target's subnet, or else its first of
// that family. No setting of arp_announce hides those.
func sourceOn(port routing.Port, target netip.Addr) netip.Addr {
	i := slices.IndexFunc(port.Addrs, func(p netip.Prefix) bool { return p.Contains(target) })
	if i < 0 {
		i = slices.IndexFunc(port.Addrs, func(p netip.Prefix) bool { return p.Addr().Is4() == target.Is4() })
	}
	if i < 0 {
		return netip.Addr{}
	}
	return port.Addrs[i].Addr()
}

func etherTypeOf(target netip.Addr) uint16 {
	if target.Is4() {
		return unix.ETH_P_ARP
	}
	return unix.ETH_P_IPV6
}

// answerFilter passes the ARP replies or neighbour advertisements that are not for a VLAN
// on top of the port.
func answerFilter(target netip.Addr) []bpf.Instruction {
	const advertisement, vlanID = 136, 0xfff
	kind := []bpf.Instruction{
		bpf.LoadAbsolute{Off: 6, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(arp.OperationReply), SkipTrue: 1},
	}
	if target.Is6() {
		kind = []bpf.Instruction{
			bpf.LoadAbsolute{Off: 6, Size: 2}, // the next header, and the hop limit of a packet from the link itself
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6<<8 | ndp.HopLimit, SkipTrue: 3},
			bpf.LoadAbsolute{Off: ipv6Header, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: advertisement, SkipTrue: 1},
		}
	}
	return slices.Concat([]bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 2},
		bpf.LoadExtension{Num: bpf.ExtVLANTag},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: vlanID, SkipTrue: uint8(3 + len(kind))},
		bpf.LoadExtension{Num: bpf.ExtProto},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(etherTypeOf(target)), SkipTrue: uint8(1 + len(kind))},
	}, kind, []bpf.Instruction{bpf.RetConstant{Val: 256}, bpf.RetConstant{Val: 0}})
}

// ask sends one request to a hardware address, or to all for the zero one.
func (a *asker) ask(source, target netip.Addr, to routing.HardwareAddr) error {
	build := a.arpRequest
	if target.Is6() {
		build = a.solicitation
	}
	packet, destination, err := build(source, target, to.Bytes())
	if err != nil {
		return err
	}
	link := &unix.SockaddrLinklayer{Ifindex: a.port.Index, Protocol: networkOrder(etherTypeOf(target)), Halen: uint8(len(destination))}
	copy(link.Addr[:], destination)
	return unix.Sendto(a.fd, packet, 0, link)
}

func (a *asker) arpRequest(source, target netip.Addr, to net.HardwareAddr) ([]byte, net.HardwareAddr, error) {
	request, err := arp.NewPacket(arp.OperationRequest, a.port.HardwareAddr.Bytes(), source, make(net.HardwareAddr, 6), target)
	if err != nil {
		return nil, nil, err
	}
	if to == nil {
		to = ethernet.Broadcast
	}
	b, err := request.MarshalBinary()
	return b, to, err
}

func (a *asker) solicitation(source, target netip.Addr, to net.HardwareAddr) (_ []byte, _ net.HardwareAddr, err error) {
	destination := target
	if to == nil {
		if destination, err = ndp.SolicitedNodeMulticast(target); err != nil {
			return nil, nil, err
		}
		to = append(net.HardwareAddr{0x33, 0x33}, destination.AsSlice()[12:]...) // RFC 2464, section 7
	}
	message, err := ndp.MarshalMessageChecksum(&ndp.NeighborSolicitation{
		TargetAddress: target,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: a.port.HardwareAddr.Bytes()}},
	}, source, destination)
	header := []byte{6 << 4, 0, 0, 0, 0, byte(len(message)), unix.IPPROTO_ICMPV6, ndp.HopLimit}
	return slices.Concat(header, source.AsSlice(), destination.AsSlice(), message), to, err
}

// A claim is a host's answer that it has an address.
type claim struct {
	addr   netip.Addr
	owner  routing.HardwareAddr // zero if the answer does not say
	shared bool                 // it is for an anycast address, or from a proxy (RFC 4861, section 7.2.4)
}

// parseClaim returns the zero claim for a packet that is no answer.
func parseClaim(b []byte, ipv4 bool) claim {
	if ipv4 {
		var p arp.Packet
		if p.UnmarshalBinary(b) != nil || p.Operation != arp.OperationReply || len(p.SenderHardwareAddr) != 6 {
			return claim{}
		}
		return claim{addr: p.SenderIP, owner: routing.HardwareAddrFrom(p.SenderHardwareAddr)}
	}
	if len(b) < ipv6Header {
		return claim{}
	}
	length := int(b[4])<<8 | int(b[5]) // the frame may be padded
	message, _ := ndp.ParseMessage(b[ipv6Header:min(ipv6Header+length, len(b))])
	na, ok := message.(*ndp.NeighborAdvertisement)
	if !ok {
		return claim{}
	}
	c := claim{addr: na.TargetAddress, shared: !na.Override}
	for _, option := range na.Options {
		if o, ok := option.(*ndp.LinkLayerAddress); ok && o.Direction == ndp.Target {
			c.owner = routing.HardwareAddrFrom(o.Addr)
		}
	}
	return c
}
