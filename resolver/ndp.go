package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"

	"github.com/warpcm/warpcm/routing"
)

// An ndpProber uses package ndp only as a codec. Its connection is bound to
// one address, and a port's addresses come and go.
type ndpProber struct {
	*ipv6.PacketConn
	portIndex int
	buf       [1280]byte // the IPv6 minimum MTU
}

func openNDP(port routing.Port) (prober, error) {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = applyQuery(fd, Query{Device: port.Name}) }), err)
	}}
	raw, err := config.ListenPacket(context.Background(), "ip6:58", "::") // ICMPv6
	if err != nil {
		return nil, err
	}
	conn := ipv6.NewPacketConn(raw)
	var filter ipv6.ICMPFilter
	filter.SetAll(true)
	filter.Accept(ipv6.ICMPTypeNeighborAdvertisement)
	if err := errors.Join(
		conn.SetICMPFilter(&filter),
		conn.SetMulticastLoopback(false),
		conn.SetControlMessage(ipv6.FlagHopLimit|ipv6.FlagInterface|ipv6.FlagDst, true),
	); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &ndpProber{PacketConn: conn, portIndex: port.Index}, nil
}

func (p *ndpProber) ask(port routing.Port, source, target netip.Addr) error {
	group, err := ndp.SolicitedNodeMulticast(target)
	if err != nil {
		return err
	}
	// A multicast solicitation must say where to answer (RFC 4861, section 4.3).
	b, err := ndp.MarshalMessage(&ndp.NeighborSolicitation{
		TargetAddress: target,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: port.HardwareAddr.Bytes()}},
	})
	if err != nil {
		return err
	}
	_ = p.SetWriteDeadline(time.Now().Add(sendTimeout)) // the write reports a closed socket
	control := &ipv6.ControlMessage{HopLimit: ndp.HopLimit, Src: source.AsSlice(), IfIndex: port.Index}
	_, err = p.WriteTo(b, control, &net.IPAddr{IP: group.AsSlice()})
	return err
}

func (p *ndpProber) read() (reply, bool, error) {
	n, control, _, err := p.ReadFrom(p.buf[:])
	if err != nil {
		return reply{}, false, err
	}
	// Only a packet from the link itself has the full hop limit, and a
	// solicited one is unicast (RFC 4861, section 7.1.2). The kernel has
	// verified the checksum.
	if control == nil || control.HopLimit != ndp.HopLimit || control.IfIndex != p.portIndex || control.Dst.IsMulticast() {
		return reply{}, false, nil
	}
	r, ok := parseAdvertisement(p.buf[:n])
	return r, ok, nil
}

// parseAdvertisement accepts a solicited neighbour advertisement that has the
// target's Ethernet address (RFC 4861, sections 4.4 and 7.1.2).
func parseAdvertisement(b []byte) (reply, bool) {
	const fixedLen, optionUnit = 24, 8

	if len(b) < fixedLen || b[1] != 0 { // the ICMP code
		return reply{}, false
	}
	// Options that do not belong here must be ignored, so only the one that
	// we need is decoded.
	message, err := ndp.ParseMessage(b[:fixedLen])
	na, ok := message.(*ndp.NeighborAdvertisement)
	if err != nil || !ok || !na.Solicited || na.TargetAddress.IsMulticast() {
		return reply{}, false
	}
	var hardwareAddr []byte
	for options := b[fixedLen:]; len(options) > 0; {
		if len(options) < optionUnit || options[1] == 0 || int(options[1])*optionUnit > len(options) {
			return reply{}, false
		}
		n := int(options[1]) * optionUnit
		if ndp.Direction(options[0]) == ndp.Target && hardwareAddr == nil {
			hardwareAddr = options[2:n]
		}
		options = options[n:]
	}
	if !isStation(hardwareAddr) {
		return reply{}, false
	}
	return reply{addr: na.TargetAddress, hardwareAddr: routing.HardwareAddrFrom(hardwareAddr), router: na.Router}, true
}
