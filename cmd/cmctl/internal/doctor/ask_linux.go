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
	fd   int
	port routing.Port
}

// askLink asks the wire who has the next hop's address and who else has ours. It waits
// for up to limit if nobody answers. cached, unless zero, is also asked directly, for a
// link that filters broadcasts. It takes CAP_NET_RAW.
func (e *exam) askLink(ctx context.Context, cached routing.HardwareAddr, limit time.Duration) (s survey, err error) {
	hop, own := e.path.NextHop.WithZone(""), e.path.Source.WithZone("")
	source := sourceOn(e.port, hop)
	if e.port.Type != routing.LinkEthernet || e.port.NoARP || !source.IsValid() {
		return s, errors.ErrUnsupported
	}
	a := asker{port: e.port}
	if a.fd, err = packetSocket(e.port.Index, etherTypeOf(hop), answerFilter(hop)); err != nil {
		return s, err
	}
	defer unix.Close(a.fd)
	// A host that has our address would answer itself, if that were the source. For ARP
	// this is the probe of RFC 5227. NDP's like would make a host give up a new address.
	anonymous := netip.IPv4Unspecified()
	if hop.Is6() {
		anonymous = sourceOn(e.port, netip.MustParseAddr("fe80::"))
	}
	askOwn := e.port.Has(own) && own.Is4() == hop.Is4() && anonymous != own

	var deferring routing.HardwareAddr
	take := func(b []byte, from unix.Sockaddr) bool {
		if link, ok := from.(*unix.SockaddrLinklayer); !ok || link.Ifindex != e.port.Index || link.Pkttype == unix.PACKET_OTHERHOST {
			return true
		}
		switch c := parseClaim(b, hop.Is4()); {
		case c.addr == hop && c.owner.IsZero():
			deferring = cached // the answer to a direct request need not repeat the address
		case c.addr == hop && c.shared:
			deferring = c.owner
		case c.addr == hop:
			s.owners = addOwner(s.owners, c.owner)
		case c.addr == own && !c.shared && !c.owner.IsZero():
			s.rivals = addOwner(s.rivals, c.owner)
		}
		return true
	}
	const leastRequests = 2 // in case a second host's answer is lost
	for asked, end := 0, time.Now().Add(limit); ctx.Err() == nil; asked++ {
		heard := len(s.owners) > 0 || !deferring.IsZero()
		if heard && asked >= leastRequests || !heard && asked > 0 && time.Now().After(end) {
			break
		}
		err = a.ask(source, hop, routing.HardwareAddr{})
		if err == nil && askOwn && asked < leastRequests {
			err = a.ask(anonymous, own, routing.HardwareAddr{})
		}
		if err == nil && !heard && asked > 0 && !cached.IsZero() {
			err = a.ask(source, hop, cached)
		}
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // which is a packet that was dropped
			return s, err
		}
		receive(a.fd, within(ctx, askAgain*time.Duration(1+asked/4)), take)
	}
	if len(s.owners) == 0 && !deferring.IsZero() {
		s.owners = []routing.HardwareAddr{deferring}
	}
	return s, nil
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

// answerFilter passes ARP replies or neighbour advertisements.
func answerFilter(target netip.Addr) []bpf.Instruction {
	verdicts := []bpf.Instruction{bpf.RetConstant{Val: 256}, bpf.RetConstant{Val: 0}}
	if target.Is4() {
		return append([]bpf.Instruction{
			bpf.LoadAbsolute{Off: 6, Size: 2},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(arp.OperationReply), SkipTrue: 1},
		}, verdicts...)
	}
	const advertisement = 136
	return append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: 6, Size: 2}, // the next header, and the hop limit of a packet from the link itself
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6<<8 | ndp.HopLimit, SkipTrue: 3},
		bpf.LoadAbsolute{Off: ipv6Header, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: advertisement, SkipTrue: 1},
	}, verdicts...)
}

// ask sends one request to a hardware address, or to all for the zero one.
func (a asker) ask(source, target netip.Addr, to routing.HardwareAddr) error {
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

func (a asker) arpRequest(source, target netip.Addr, to net.HardwareAddr) ([]byte, net.HardwareAddr, error) {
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

func (a asker) solicitation(source, target netip.Addr, to net.HardwareAddr) (_ []byte, _ net.HardwareAddr, err error) {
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
