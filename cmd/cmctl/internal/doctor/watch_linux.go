package doctor

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/mdlayher/arp"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10

// watchWire records on every port the packets that open or refuse connections to the
// peer's TCP port, and the ARP requests that arrive. stop returns them, and false if
// there is no complete record: watching takes CAP_NET_RAW, and the socket's buffer
// holds only a few hundred packets.
func watchWire(peer netip.AddrPort) (stop func() ([]sighting, bool)) {
	fd, err := packetSocket(0, openingFilter(peer))
	return func() (seen []sighting, complete bool) {
		if err != nil {
			return nil, false
		}
		defer func() { go unix.Close(fd) }() // which blocks for many milliseconds
		receive(fd, time.Now(), func(b []byte, from unix.Sockaddr) bool {
			if link, ok := from.(*unix.SockaddrLinklayer); ok {
				if s, ok := parseSighting(b, networkOrder(link.Protocol)); ok {
					s.portIndex, s.outgoing = link.Ifindex, link.Pkttype == unix.PACKET_OUTGOING
					seen = append(seen, s)
				}
			}
			return true
		})
		stats, err := unix.GetsockoptTpacketStats(fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
		return seen, err == nil && stats.Drops == 0
	}
}

// openingFilter passes ARP, and the segments to or from the peer's port that have SYN
// or RST. It leaves the peer's address out, since this host may translate that.
func openingFilter(peer netip.AddrPort) []bpf.Instruction {
	etherType, protocolAt := uint32(unix.ETH_P_IPV6), uint32(6)
	var findTCP bpf.Instruction = bpf.LoadConstant{Dst: bpf.RegX, Val: ipv6Header}
	if peer.Addr().Is4() {
		etherType, protocolAt, findTCP = unix.ETH_P_IP, 9, bpf.LoadMemShift{}
	}
	return []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtProto},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_ARP, SkipTrue: 10},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: etherType, SkipTrue: 10},
		bpf.LoadAbsolute{Off: protocolAt, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_TCP, SkipTrue: 8},
		findTCP,
		bpf.LoadIndirect{Off: 13, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpBitsNotSet, Val: flagSYN | flagRST, SkipTrue: 5},
		bpf.LoadIndirect{Off: 0, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(peer.Port()), SkipTrue: 2},
		bpf.LoadIndirect{Off: 2, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(peer.Port()), SkipTrue: 1},
		bpf.RetConstant{Val: 128},
		bpf.RetConstant{Val: 0},
	}
}

// parseSighting reads a packet that openingFilter has passed.
func parseSighting(b []byte, etherType uint16) (s sighting, ok bool) {
	var addrs, tcp []byte
	switch {
	case etherType == unix.ETH_P_ARP:
		var p arp.Packet
		if p.UnmarshalBinary(b) != nil || p.Operation != arp.OperationRequest {
			return s, false
		}
		return sighting{kind: arpRequest, from: netip.AddrPortFrom(p.SenderIP, 0), to: netip.AddrPortFrom(p.TargetIP, 0)}, true
	case etherType == unix.ETH_P_IP && len(b) >= ipv4Header:
		addrs, tcp = b[12:ipv4Header], b[min(int(b[0]&0xf)*4, len(b)):]
	case etherType == unix.ETH_P_IPV6 && len(b) >= ipv6Header:
		addrs, tcp = b[8:ipv6Header], b[ipv6Header:]
	}
	if len(tcp) < 14 {
		return s, false
	}
	from, _ := netip.AddrFromSlice(addrs[:len(addrs)/2])
	to, _ := netip.AddrFromSlice(addrs[len(addrs)/2:])
	s = sighting{kind: answer, from: netip.AddrPortFrom(from, binary.BigEndian.Uint16(tcp)), to: netip.AddrPortFrom(to, binary.BigEndian.Uint16(tcp[2:]))}
	if tcp[13]&(flagSYN|flagRST|flagACK) == flagSYN {
		s.kind = syn
	}
	return s, true
}
