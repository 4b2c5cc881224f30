package routing

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// The tests in this file stand in for kernels that have IPoIB, VLANs, bonds
// and VRFs, with the messages that those would send.

var ip = netip.MustParseAddr

func message(parts ...nl.NetlinkRequestData) (b []byte) {
	for _, part := range parts {
		b = append(b, part.Serialize()...)
	}
	return b
}

func hardware(text string) (a HardwareAddr) {
	if err := a.UnmarshalText([]byte(text)); err != nil {
		panic(err)
	}
	return a
}

func linkMessage(index int, name string, linkType uint16, kind string, master int, addr string) []byte {
	header := &nl.IfInfomsg{IfInfomsg: unix.IfInfomsg{Index: int32(index), Type: linkType, Flags: unix.IFF_UP | unix.IFF_LOWER_UP}}
	info := nl.NewRtAttr(unix.IFLA_LINKINFO|unix.NLA_F_NESTED, nil)
	info.AddRtAttr(unix.IFLA_INFO_KIND, nl.ZeroTerminated(kind))
	return message(header, nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)), uint32Attr(unix.IFLA_MTU, 2044),
		uint32Attr(unix.IFLA_MASTER, uint32(master)), nl.NewRtAttr(unix.IFLA_ADDRESS, hardware(addr).Bytes()), info)
}

func routeMessage(portIndex int, source string) []byte {
	return message(&nl.RtMsg{RtMsg: unix.RtMsg{Type: unix.RTN_UNICAST}}, uint32Attr(unix.RTA_OIF, uint32(portIndex)), addrAttr(unix.RTA_PREFSRC, ip(source)))
}

func addressMessage(portIndex int, addr string, flags uint8) []byte {
	header := &nl.IfAddrmsg{IfAddrmsg: unix.IfAddrmsg{Family: familyOf(ip(addr)), Prefixlen: 24, Flags: flags, Index: uint32(portIndex)}}
	return message(header, addrAttr(unix.IFA_ADDRESS, ip(addr)))
}

func neighborMessage(state uint16, addr string) []byte {
	return message(neighborHeader{Family: unix.AF_INET, Ifindex: 2, State: state},
		addrAttr(unix.NDA_DST, ip("10.0.2.2")), nl.NewRtAttr(unix.NDA_LLADDR, hardware(addr).Bytes()))
}

const ipoibNeighbor = "00:00:01:07:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:00:02"

// links holds the fake kernel's ports by index. Port n has 10.0.n.1 and 2001:db8::n:1.
var links = [][]byte{
	2: linkMessage(2, "ib0", unix.ARPHRD_INFINIBAND, "ipoib", 0, "80:00:00:48:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:00:01"),
	3: linkMessage(3, "bond0", unix.ARPHRD_ETHER, "bond", 0, "02:00:00:00:00:03"),
	4: linkMessage(4, "bond0.7", unix.ARPHRD_ETHER, "vlan", 0, "02:00:00:00:00:04"),
	5: linkMessage(5, "eth5", unix.ARPHRD_ETHER, "", 6, "02:00:00:00:00:05"),
	6: linkMessage(6, "red", unix.ARPHRD_ETHER, "vrf", 0, "02:00:00:00:00:06"),
}

// fakeKernel routes each address to the port whose index is its last byte but one.
func fakeKernel(req *nl.NetlinkRequest) ([][]byte, error) {
	body := req.Serialize()[unix.SizeofNlMsghdr:]
	switch req.Type {
	case unix.RTM_GETROUTE:
		_, attrs, _ := split(body, unix.SizeofRtMsg)
		b := slices.Clone(attrs[unix.RTA_DST])
		b[len(b)-1] = 1
		source, _ := netip.AddrFromSlice(b)
		return [][]byte{routeMessage(int(b[len(b)-2]), source.String())}, nil
	case unix.RTM_GETADDR:
		return [][]byte{addressMessage(5, "10.0.5.1", 0), addressMessage(5, "2001:db8::9", unix.IFA_F_TENTATIVE)}, nil
	case unix.RTM_GETNEIGH:
		return [][]byte{neighborMessage(unix.NUD_REACHABLE, ipoibNeighbor)}, nil
	}
	if req.Flags&unix.NLM_F_DUMP == unix.NLM_F_DUMP {
		return links[2:], nil
	}
	header, attrs, _ := split(body, unix.SizeofIfInfomsg)
	for _, link := range links[2:] {
		if p, _ := decodeLink(link); p.Index == int(native.Uint32(header[4:])) || p.Name == attrs.string(unix.IFLA_IFNAME) {
			return [][]byte{link}, nil
		}
	}
	return nil, unix.ENODEV
}

func TestRoutesOverIPoIBBondVLANAndVRF(t *testing.T) {
	k := &Kernel{exchange: fakeKernel}
	const inVRF = "eth5 ethernet  0200:0000:0005:0000:0000:0000:0000:0000 "
	for flow, want := range map[Flow]string{
		{Destination: ip("10.0.2.2")}:                                        "ib0 infiniband ipoib fe80:0000:0000:0000:0002:c903:0000:0001 10.0.2.1",
		{Destination: ip("10.0.3.2")}:                                        "bond0 ethernet bond 0200:0000:0003:0000:0000:0000:0000:0000 10.0.3.1",
		{Destination: ip("10.0.4.2"), Device: "bond0.7"}:                     "bond0.7 ethernet vlan 0200:0000:0004:0000:0000:0000:0000:0000 10.0.4.1",
		{Destination: ip("10.0.5.2"), Device: "red"}:                         inVRF + "10.0.5.1",
		{Destination: ip("10.0.5.2"), Device: "red", Source: ip("10.0.5.1")}: inVRF + "10.0.5.1",
		{Destination: ip("2001:db8::502"), Device: "red"}:                    inVRF + "2001:db8::501",
	} {
		r, err := k.Route(flow)
		if got := fmt.Sprintf("%s %s %s %v %v", r.Port.Name, r.Port.Type, r.Port.Kind, r.Port.GID, r.Source); err != nil || got != want || r.MTU != 2044 {
			t.Errorf("%+v:\n got %s, MTU %d, %v\nwant %s", flow, got, r.MTU, err, want)
		}
	}
	for flow, want := range map[Flow]cmerr.Code{
		{Destination: ip("10.0.4.2"), Device: "bond0"}:                cmerr.NoRoute, // a VLAN is not its parent
		{Destination: ip("2001:db8::502"), Source: ip("2001:db8::9")}: cmerr.Invalid, // tentative
	} {
		if _, err := k.Route(flow); !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %v", flow, err, want)
		}
	}
	if n, err := k.Neighbor(2, ip("10.0.2.2")); err != nil || n.HardwareAddr.String() != ipoibNeighbor ||
		n.HardwareAddr.GID().String() != "fe80:0000:0000:0000:0002:c903:0000:0002" {
		t.Errorf("got %+v, %v", n, err)
	}
}

func TestOnlyUsableNeighborsHaveAnAddress(t *testing.T) {
	for state, name := range neighborStates {
		n, err := decodeNeighbor(neighborMessage(state, "02:00:00:00:00:02"))
		if err != nil || n.State != name || n.HardwareAddr.IsZero() != (name == NeighborIncomplete || name == NeighborFailed) || n.Pinned != (name == NeighborPermanent) {
			t.Errorf("%s: got %+v, %v", name, n, err)
		}
	}
}

func TestOldKernelIsNamed(t *testing.T) {
	k := &Kernel{exchange: func(*nl.NetlinkRequest) ([][]byte, error) { return nil, unix.EOPNOTSUPP }}
	if _, err := k.Neighbor(2, ip("10.0.2.2")); !errors.Is(err, unix.EOPNOTSUPP) || !strings.Contains(err.Error(), "Linux 5.0") {
		t.Errorf("got %v", err)
	}
}

func TestInterruptedDumpIsRepeated(t *testing.T) {
	interruptions := 0
	k := &Kernel{exchange: func(req *nl.NetlinkRequest) ([][]byte, error) {
		if req.Type == unix.RTM_GETADDR && interruptions > 0 {
			interruptions--
			return [][]byte{addressMessage(5, "10.9.9.9", 0)}, nl.ErrDumpInterrupted
		}
		return fakeKernel(req)
	}}
	interruptions = 3
	if ports, err := k.Ports(); err != nil || fmt.Sprint(ports[3].Addrs) != "[10.0.5.1/24]" {
		t.Errorf("got %+v, %v", ports, err)
	}
	interruptions = dumpAttempts
	if ports, err := k.Ports(); !errors.Is(err, cmerr.Limit) || ports != nil {
		t.Errorf("when every dump is interrupted, got %+v, %v", ports, err)
	}
}

func notification(kind uint16, body []byte) []byte {
	b := native.AppendUint16(native.AppendUint32(nil, uint32(unix.SizeofNlMsghdr+len(body))), kind)
	return slices.Concat(b, make([]byte, 10), body)
}

func TestNotifications(t *testing.T) {
	bridgeFamily := func(b []byte) []byte { return append([]byte{unix.AF_BRIDGE}, b[1:]...) }
	neighbor := neighborMessage(unix.NUD_STALE, "02:00:00:00:00:02")
	var got []Change
	decodeChanges(slices.Concat(
		notification(unix.RTM_DELLINK, links[3]),
		notification(unix.RTM_DELLINK, bridgeFamily(links[3])),
		notification(unix.RTM_NEWNEIGH, bridgeFamily(neighbor)),
		notification(unix.RTM_DELNEIGH, neighbor),
		notification(unix.RTM_DELNEIGH, neighborMessage(unix.NUD_FAILED, "02:00:00:00:00:02")),
		notification(unix.RTM_DELNEXTHOP, nil),
		notification(unix.RTM_NEWNEIGH, neighbor[:4]),
		[]byte{1, 2, 3},
	), func(c Change) { got = append(got, c) })
	want := []Change{
		{Kind: LinkRemoved, PortIndex: 3},
		{Kind: LinkChanged, PortIndex: 3},
		{Kind: NeighborChanged, Neighbor: Neighbor{PortIndex: 2, Addr: ip("10.0.2.2")}},
		{Kind: NeighborChanged, Neighbor: Neighbor{PortIndex: 2, Addr: ip("10.0.2.2"), State: NeighborFailed}},
		{Kind: RouteChanged}, {Kind: ChangesLost}, {Kind: ChangesLost},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func FuzzMessages(f *testing.F) {
	neighbor := neighborMessage(unix.NUD_STALE, ipoibNeighbor)
	for _, seed := range [][]byte{
		links[2], routeMessage(2, "10.0.2.1"), addressMessage(2, "2001:db8::1", 0), neighbor, neighbor[:len(neighbor)-1],
		notification(unix.RTM_NEWNEIGH, neighbor), notification(unix.RTM_NEWLINK, links[6]),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		_, _ = decodeLink(b)
		_, _ = decodeRoute(b)
		_, _ = decodeRule(b)
		if a, err := decodeAddress(b); err == nil && !a.prefix.IsValid() {
			t.Errorf("decoded %+v", a)
		}
		decodeChanges(b, func(c Change) {
			if c.Kind == NeighborChanged && !c.Neighbor.Addr.IsValid() {
				t.Errorf("decoded %+v", c)
			}
		})
	})
}
