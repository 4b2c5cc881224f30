package routing

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/warpcm/warpcm/api/cmerr"
)

// maxSoliciting bounds the calls of ResolveIpNetEntry2 that are under way. Each
// holds a thread until the neighbour answers or the system gives up.
const maxSoliciting = 64

// Neighbor returns the system's entry for addr on a port, whose State is empty
// if there is none.
func (k *Kernel) Neighbor(portIndex int, addr netip.Addr) (Neighbor, error) {
	row := netRow{address: *inetAddrOf(addr, portIndex), interfaceIndex: uint32(portIndex)}
	err := k.helper.getIPNetEntry2(&row)
	rows := []netRow{row}
	switch {
	case notFound(err):
		rows, err = nil, nil
	case err != nil:
		rows, err = readTable[netRow](getIPNetTable2, addressFamily(addr))
	}
	if err != nil {
		return Neighbor{}, cmerr.Wrap(err, cmerr.PhaseNeighbor, "reading the system's neighbour entry for %v", addr)
	}
	for _, row := range rows {
		if n := row.neighbor(); n.PortIndex == portIndex && n.Addr == addr {
			return n, nil
		}
	}
	return Neighbor{PortIndex: portIndex, Addr: addr}, nil
}

// Neighbors lists the system's ARP and NDP entries, without those that it makes
// for multicast and broadcast addresses.
func (*Kernel) Neighbors() (list []Neighbor, err error) {
	const broadcast = "\xff\xff\xff\xff\xff\xff"

	for _, family := range []int{windows.AF_INET, windows.AF_INET6} {
		rows, err := readTable[netRow](getIPNetTable2, family)
		if err != nil && (family == windows.AF_INET || !errors.Is(err, errors.ErrUnsupported)) {
			return nil, cmerr.Wrap(err, cmerr.PhaseNeighbor, "listing the system's neighbours")
		}
		for _, row := range rows {
			if n := row.neighbor(); !n.Addr.IsMulticast() && n.Addr != limitedBroadcast && n.HardwareAddr.raw != broadcast {
				list = append(list, n)
			}
		}
	}
	return list, nil
}

// neighborStates is indexed by NL_NEIGHBOR_STATE.
var neighborStates = []NeighborState{
	NeighborFailed, NeighborIncomplete, NeighborProbe, NeighborDelay, NeighborStale, NeighborReachable, NeighborPermanent,
}

func (row *netRow) neighbor() Neighbor {
	n := Neighbor{PortIndex: int(row.interfaceIndex), Addr: row.address.addr(), State: NeighborNone, Router: row.flags&1 != 0}
	if row.state < uint32(len(neighborStates)) {
		n.State = neighborStates[row.state]
	}
	n.Pinned = n.State == NeighborPermanent
	hw := row.physicalAddress[:min(row.physicalAddressLength, windows.IF_MAX_PHYS_ADDRESS_LENGTH)]
	switch {
	case n.State != NeighborReachable && !n.Pinned && !n.State.Unconfirmed():
	case slices.ContainsFunc(hw, func(b byte) bool { return b != 0 }):
		n.HardwareAddr = HardwareAddrFrom(hw)
	case !n.Pinned:
		n.State = NeighborNone // Wine calls an entry stale that has never had an address
	}
	return n
}

// Solicit makes the system resolve addr on a port, and does not wait for the
// result. It needs no privilege.
func (k *Kernel) Solicit(portIndex int, addr netip.Addr) error {
	key := Neighbor{PortIndex: portIndex, Addr: addr}
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, asking := k.soliciting[key]; asking {
		return nil
	}
	if k.helper.resolveIPNetEntry2 == nil || len(k.soliciting) >= maxSoliciting {
		if err := sendEmptyDatagram(portIndex, addr); err != nil {
			return cmerr.Wrap(err, cmerr.PhaseNeighbor, "asking the system to resolve %v", addr)
		}
		return nil
	}
	k.soliciting[key] = struct{}{}
	go func() {
		// An answer goes into the table. ERROR_BAD_NET_NAME means that none came.
		err := k.helper.resolveIPNetEntry2(&netRow{address: *inetAddrOf(addr, portIndex), interfaceIndex: uint32(portIndex)})
		if err != nil && !errors.Is(err, windows.ERROR_BAD_NET_NAME) {
			_ = sendEmptyDatagram(portIndex, addr) // if this fails too, the neighbour stays unknown
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.soliciting, key)
	}()
	return nil
}

// sendEmptyDatagram gives the system a reason to resolve a neighbour.
func sendEmptyDatagram(portIndex int, addr netip.Addr) error {
	fd, err := openUDP(addr)
	if err != nil {
		return err
	}
	defer closeSocket(fd)
	var sent uint32
	return syscall.WSASendto(fd, new(syscall.WSABuf), 1, &sent, 0, sockaddr(addr, discardPort, portIndex), nil, nil)
}
