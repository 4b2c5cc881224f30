// Package packet decodes the TCP segments of captured Ethernet frames.
package packet

import (
	"encoding/binary"
	"net/netip"
)

// EthernetHeader is the length of what comes before a frame's IP packet.
const EthernetHeader = 14

// A Segment is a TCP segment.
type Segment struct {
	From, To      netip.AddrPort
	Seq, Ack      uint32
	SYN, FIN, RST bool
	Window        uint16 // as on the wire, without its scale
	Scale         uint8  // a SYN's window scale option
	Payload       []byte
}

// Parse returns the zero Segment for a frame that is not TCP.
func Parse(frame []byte) Segment {
	const ipv4, ipv6, tcp, tcpHeader = 0x0800, 0x86dd, 6, 20
	be, ip := binary.BigEndian, frame[EthernetHeader:]
	var from, to netip.Addr
	var b []byte
	switch etherType := be.Uint16(frame[12:]); {
	case etherType == ipv4 && ip[9] == tcp:
		from, to = netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:]))
		b = ip[ip[0]&0x0f*4 : be.Uint16(ip[2:])]
	case etherType == ipv6 && ip[6] == tcp:
		from, to = netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:]))
		b = ip[40:][:be.Uint16(ip[4:])]
	default:
		return Segment{}
	}
	data := b[12] >> 4 * 4
	return Segment{
		From: netip.AddrPortFrom(from, be.Uint16(b)), To: netip.AddrPortFrom(to, be.Uint16(b[2:])),
		Seq: be.Uint32(b[4:]), Ack: be.Uint32(b[8:]),
		FIN: b[13]&0x01 != 0, SYN: b[13]&0x02 != 0, RST: b[13]&0x04 != 0,
		Window: be.Uint16(b[14:]), Scale: windowScale(b[tcpHeader:data]), Payload: b[data:],
	}
}

// windowScale finds the option of RFC 7323, section 2.2.
func windowScale(options []byte) uint8 {
	const end, noOperation, scale = 0, 1, 3
	for len(options) >= 3 && options[0] != end {
		switch options[0] {
		case scale:
			return options[2]
		case noOperation:
			options = options[1:]
		default:
			options = options[max(options[1], 2):]
		}
	}
	return 0
}
