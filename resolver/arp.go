package resolver

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"

	"github.com/warpcm/warpcm/routing"
)

// arpLen is the length of an ARP packet for IPv4 over Ethernet (RFC 826).
const arpLen = 28

// An arpProber uses package arp only as a codec. Its client asks once, from
// the port's first address, and concurrent calls take each other's replies.
type arpProber struct {
	*packet.Conn
	buf [arpLen]byte
}

func openARP(port routing.Port) (prober, error) {
	const packetBroadcast = 1 // after PACKET_HOST, and before multicast and other hosts' frames

	// The kernel keeps the link's other ARP traffic from waking the reader.
	// That includes the frames of VLANs and macvlans stacked on this port.
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtInterfaceIndex},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(port.Index), SkipTrue: 5},
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: packetBroadcast, SkipTrue: 3},
		bpf.LoadAbsolute{Off: 6, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(arp.OperationReply), SkipTrue: 1},
		bpf.RetConstant{Val: arpLen},
		bpf.RetConstant{Val: 0},
	})
	if err != nil {
		return nil, err
	}
	ifi := &net.Interface{Index: port.Index, Name: port.Name}
	conn, err := packet.Listen(ifi, packet.Datagram, int(ethernet.EtherTypeARP), &packet.Config{Filter: filter})
	if err != nil {
		return nil, err
	}
	return &arpProber{Conn: conn}, nil
}

func (p *arpProber) ask(port routing.Port, source, target netip.Addr) error {
	request, err := arp.NewPacket(arp.OperationRequest, port.HardwareAddr.Bytes(), source, make(net.HardwareAddr, 6), target)
	if err != nil {
		return err
	}
	b, err := request.MarshalBinary()
	if err != nil {
		return err
	}
	_ = p.SetWriteDeadline(time.Now().Add(sendTimeout)) // the write reports a closed socket
	_, err = p.WriteTo(b, &packet.Addr{HardwareAddr: ethernet.Broadcast})
	return err
}

func (p *arpProber) read() (reply, bool, error) {
	n, _, err := p.ReadFrom(p.buf[:])
	if err != nil {
		return reply{}, false, err
	}
	r, ok := parseARPReply(p.buf[:n])
	return r, ok, nil
}

func parseARPReply(b []byte) (reply, bool) {
	const hardwareEthernet, hardwareIEEE802 = 1, 6 // Linux takes either on Ethernet

	var p arp.Packet
	if p.UnmarshalBinary(b) != nil ||
		p.Operation != arp.OperationReply ||
		p.HardwareType != hardwareEthernet && p.HardwareType != hardwareIEEE802 ||
		p.ProtocolType != uint16(ethernet.EtherTypeIPv4) ||
		!p.SenderIP.Is4() || !isStation(p.SenderHardwareAddr) {
		return reply{}, false
	}
	return reply{
		addr: p.SenderIP, hardwareAddr: routing.HardwareAddrFrom(p.SenderHardwareAddr),
		asker: p.TargetIP, askerHardwareAddr: routing.HardwareAddrFrom(p.TargetHardwareAddr),
	}, true
}

// mayAnnounce reports whether the kernel would put the route's source in an ARP
// request. With arp_announce it hides any but the port's first address on the
// neighbour's subnet. A request of ours would draw that address's traffic to this
// host, although it may belong to a load balancer.
func (r *Resolver) mayAnnounce(rt *route) bool {
	restricted := true
	_ = r.netns.Do(func() error { // a setting that cannot be read may be on
		restricted = slices.ContainsFunc([]string{"all", rt.port.Name}, func(name string) bool {
			value, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + name + "/arp_announce")
			return string(value) != "0\n"
		})
		return nil
	})
	if !restricted {
		return true
	}
	ports, _ := r.Ports()
	port, _ := findPort(ports, rt.port.Index)
	i := slices.IndexFunc(port.Addrs, func(p netip.Prefix) bool { return p.Contains(rt.hop.addr) })
	return i >= 0 && port.Addrs[i].Addr() == rt.path.Source
}
