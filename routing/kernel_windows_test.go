package routing

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/warpcm/warpcm/api/cmerr"
)

// These tests stand in for the calls that Windows has and Wine lacks. They
// answer as Microsoft's reference says, and send nothing.

func TestNetRowHasWindowsLayout(t *testing.T) {
	var r netRow
	got := []uintptr{
		unsafe.Offsetof(r.interfaceIndex), unsafe.Offsetof(r.physicalAddress), unsafe.Offsetof(r.physicalAddressLength),
		unsafe.Offsetof(r.state), unsafe.Offsetof(r.flags), unsafe.Sizeof(r), unsafe.Sizeof(r.address),
	}
	if want := []uintptr{28, 40, 72, 76, 80, 88, 28}; !slices.Equal(got, want) {
		t.Errorf("the offsets and sizes are %v, want %v", got, want)
	}
}

func TestDecodePorts(t *testing.T) {
	row := func(index uint32, alias string, kind, admin, oper uint32, flags uint8) (r windows.MibIfRow2) {
		r = windows.MibIfRow2{InterfaceIndex: index, Type: kind, AdminStatus: admin, OperStatus: oper, InterfaceAndOperStatusFlags: flags, Mtu: 1500}
		copy(r.Alias[:], windows.StringToUTF16(alias))
		if kind == windows.IF_TYPE_ETHERNET_CSMACD {
			r.PhysicalAddressLength = uint32(copy(r.PhysicalAddress[:], []byte{2, 0, 0, 0, 0, byte(index)}))
		}
		return r
	}
	addr := func(prefix string, state uint32) (r windows.MibUnicastIpAddressRow) {
		p := netip.MustParsePrefix(prefix)
		r = windows.MibUnicastIpAddressRow{InterfaceIndex: 7, OnLinkPrefixLength: uint8(p.Bits()), DadState: state}
		*(*inetAddr)(unsafe.Pointer(&r.Address)) = *inetAddrOf(p.Addr(), 7)
		return r
	}
	const ethernet, up, down = windows.IF_TYPE_ETHERNET_CSMACD, 1, 2
	var got []string
	for _, p := range decodePorts([]windows.MibIfRow2{
		row(7, "Ethernet 2", ethernet, up, up, 1),
		row(8, "Ethernet 2-QoS Packet Scheduler-0000", ethernet, up, up, 2),
		row(9, "Removed", ethernet, down, windows.IfOperStatusNotPresent, 1),
		row(5, "Unplugged", ethernet, up, down, 1),
		row(4, "Disabled", ethernet, down, down, 1),
		row(3, "Teredo", windows.IF_TYPE_TUNNEL, up, up, 0),
		row(1, "Loopback Pseudo-Interface 1", windows.IF_TYPE_SOFTWARE_LOOPBACK, up, up, 0),
	}, []windows.MibUnicastIpAddressRow{
		addr("192.0.2.1/24", windows.IpDadStatePreferred), addr("192.0.2.3/24", windows.IpDadStateDuplicate),
		addr("fe80::1/64", windows.IpDadStateDeprecated), addr("2001:db8::1/64", windows.IpDadStateTentative),
	}) {
		got = append(got, fmt.Sprintf("%d %s: %s %s %v %v %v", p.Index, p.Name, p.Type, p.State, p.NoARP, p.HardwareAddr, p.Addrs))
	}
	want := []string{
		"1 Loopback Pseudo-Interface 1: loopback up true  []",
		"3 Teredo: other up true  []",
		"4 Disabled: ethernet down false 02:00:00:00:00:04 []",
		"5 Unplugged: ethernet no_carrier false 02:00:00:00:00:05 []",
		"7 Ethernet 2: ethernet up false 02:00:00:00:00:07 [192.0.2.1/24 fe80::1/64]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestRouteByGetBestRoute2(t *testing.T) {
	k, _ := Open()
	ports, err := k.Ports()
	if err != nil {
		t.Fatal(err)
	}
	port := portWhere(ports, func(p Port) bool { return p.Type == LinkLoopback }) // the one that every host has
	k.helper.getIPInterfaceEntry = func(row *windows.MibIpInterfaceRow) error {
		row.NlMtu = map[uint16]uint32{windows.AF_INET: 1400, windows.AF_INET6: 1300}[row.Family]
		return nil
	}
	for _, tt := range []struct {
		dst, gateway, source string
		err                  error
		want                 string
	}{
		{"203.0.113.9", "192.0.2.2", "192.0.2.1", nil, "192.0.2.2 192.0.2.1 1400"},
		{"192.0.2.9", "0.0.0.0", "192.0.2.1", nil, "192.0.2.9 192.0.2.1 1400"},
		{"2001:db8:9::9", "fe80::2", "2001:db8::1", nil, "fe80::2 2001:db8::1 1300"},
		{"2001:db8::9", "::", "2001:db8::1", nil, "2001:db8::9 2001:db8::1 1300"},
		{dst: "203.0.113.9", err: windows.ERROR_NETWORK_UNREACHABLE, want: "no_route"},
		{dst: "203.0.113.9", err: windows.ERROR_NOT_FOUND, want: "no_route"},
	} {
		k.helper.getBestRoute2 = func(portIndex uint32, source, dst *inetAddr, row *windows.MibIpForwardRow2, best *inetAddr) error {
			if int(portIndex) != port.Index || source != nil || dst.addr().String() != tt.dst {
				t.Errorf("asked for %v from %v on port %d", dst.addr(), source, portIndex)
			}
			if tt.err == nil {
				row.InterfaceIndex, row.NextHop = portIndex, windows.RawSockaddrInet(*inetAddrOf(netip.MustParseAddr(tt.gateway), port.Index))
				*best = *inetAddrOf(netip.MustParseAddr(tt.source), port.Index)
			}
			return tt.err
		}
		r, err := k.Route(Flow{Destination: netip.MustParseAddr(tt.dst), Device: port.Name})
		got := string(cmerr.CodeOf(err))
		if err == nil && r.Port.Name == port.Name {
			got = fmt.Sprint(r.NextHop, r.Source, r.MTU)
		}
		if got != tt.want {
			t.Errorf("%+v: got %q (%+v, %v)", tt, got, r, err)
		}
	}
}

func TestNeighborByGetIpNetEntry2(t *testing.T) {
	k, _ := Open()
	for _, addr := range []netip.Addr{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("fe80::2")} {
		const mac = " 02:00:00:00:00:02"
		for state, want := range []string{"failed ", "incomplete ", "probe" + mac, "delay" + mac, "stale" + mac, "reachable" + mac, "permanent" + mac, " "} {
			k.helper.getIPNetEntry2 = func(row *netRow) error {
				if row.address.addr() != addr || row.interfaceIndex != 7 || want == " " {
					return windows.ERROR_NOT_FOUND
				}
				row.state, row.physicalAddressLength = uint32(state), uint32(copy(row.physicalAddress[:], []byte{2, 0, 0, 0, 0, 2}))
				return nil
			}
			if n, err := k.Neighbor(7, addr); err != nil || fmt.Sprintf("%s %v", n.State, n.HardwareAddr) != want || n.Addr != addr {
				t.Errorf("%v in state %d is %+v, %v; want %q", addr, state, n, err, want)
			}
		}
	}
}

func TestSolicitSharesOneResolveIpNetEntry2(t *testing.T) {
	k, _ := Open()
	asked, answer := make(chan netip.Addr, 3), make(chan struct{})
	defer close(answer)
	k.helper.resolveIPNetEntry2 = func(row *netRow) error {
		asked <- row.address.addr()
		<-answer
		return nil
	}
	addr := netip.MustParseAddr("2001:db8::2")
	if err := errors.Join(k.Solicit(7, addr), k.Solicit(7, addr)); err != nil {
		t.Fatal(err)
	}
	if got := <-asked; got != addr || len(asked) > 0 || len(k.soliciting) != 1 {
		t.Errorf("asked for %v, and %d more", got, len(asked))
	}
}

func TestCallbacksReachTheirMonitor(t *testing.T) {
	var got []Change
	m := &Monitor{id: lastMonitorID.Add(1), report: func(c Change) { got = append(got, c) }}
	monitors.Store(m.id, m)
	row := &windows.MibIpInterfaceRow{InterfaceIndex: 7}
	announce := func() {
		for _, s := range subscriptions() {
			_, _, _ = syscall.SyscallN(s.callback, m.id, uintptr(unsafe.Pointer(row)), windows.MibParameterNotification)
		}
	}
	announce()
	_ = m.Close()
	announce()
	if want := []Change{{Kind: LinkChanged, PortIndex: 7}, {Kind: AddressChanged}, {Kind: RouteChanged}}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
