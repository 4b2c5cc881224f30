package routing

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Neighbor returns the kernel's entry for addr on a port, whose State is empty
// if there is none. Its cost does not depend on the size of the table.
func (k *Kernel) Neighbor(portIndex int, addr netip.Addr) (Neighbor, error) {
	n, err := get(k, neighborRequest(unix.RTM_GETNEIGH, 0, neighborHeader{}, portIndex, addr), decodeNeighbor)
	switch {
	case errors.Is(err, unix.ENOENT):
		return Neighbor{PortIndex: portIndex, Addr: addr}, nil
	case errors.Is(err, unix.EOPNOTSUPP):
		return Neighbor{}, cmerr.Wrap(err, cmerr.PhaseNeighbor, "reading the neighbour entry for %v needs Linux 5.0 or later", addr)
	case err != nil:
		return Neighbor{}, cmerr.Wrap(err, cmerr.PhaseNeighbor, "reading the kernel's neighbour entry for %v", addr)
	}
	return n, nil
}

// Neighbors lists the kernel's ARP and NDP entries. Like "ip neigh", it leaves
// out those that the kernel makes for addresses that need no resolving.
func (k *Kernel) Neighbors() ([]Neighbor, error) {
	all, err := dump(k, unix.RTM_GETNEIGH, decodeNeighbor, neighborHeader{})
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseNeighbor, "listing the kernel's neighbours")
	}
	return slices.DeleteFunc(all, func(n Neighbor) bool {
		return n.State == NeighborNoARP && (!n.Pinned || n.Addr.IsMulticast())
	}), nil
}

// CanWriteNeighbors reports whether the process has CAP_NET_ADMIN in the
// namespace, which [Kernel.Learn] and [Kernel.Solicit] need.
func (k *Kernel) CanWriteNeighbors() bool {
	// The kernel checks the privilege before it finds that this names no address.
	_, err := k.exchange(newRequest(unix.RTM_NEWNEIGH, unix.NLM_F_ACK, neighborHeader{}))
	return errors.Is(err, unix.EINVAL)
}

// Learn gives the kernel the answer to a probe, as a reachable entry that ages
// like any other. It creates the entry, or replaces an unconfirmed one that has
// another address and is not pinned. Any other entry is left as it is.
func (k *Kernel) Learn(n Neighbor) error {
	err := k.writeReachable(n, unix.NLM_F_CREATE|unix.NLM_F_EXCL)
	if errors.Is(err, unix.EEXIST) {
		var old Neighbor
		old, err = k.Neighbor(n.PortIndex, n.Addr)
		if err == nil && old.State.Unconfirmed() && !old.Pinned && old.HardwareAddr != n.HardwareAddr {
			err = k.writeReachable(n, unix.NLM_F_REPLACE)
		}
	}
	if err != nil {
		return cmerr.Wrap(err, cmerr.PhaseNeighbor, "giving the kernel the hardware address of %v", n.Addr)
	}
	return nil
}

func (k *Kernel) writeReachable(n Neighbor, flags int) error {
	header := neighborHeader{State: unix.NUD_REACHABLE}
	if n.Router {
		header.Flags = unix.NTF_ROUTER
	}
	req := neighborRequest(unix.RTM_NEWNEIGH, flags|unix.NLM_F_ACK, header, n.PortIndex, n.Addr)
	req.AddData(nl.NewRtAttr(unix.NDA_LLADDR, n.HardwareAddr.Bytes()))
	_, err := k.exchange(req)
	return err
}

// Solicit makes the kernel resolve addr on a port, and does not wait for the
// result. It fails with EEXIST if there is an entry in any state: forcing the
// request on one would demote it if it were permanent.
func (k *Kernel) Solicit(portIndex int, addr netip.Addr) error {
	const flags = unix.NLM_F_CREATE | unix.NLM_F_EXCL | unix.NLM_F_ACK
	if _, err := k.exchange(neighborRequest(unix.RTM_NEWNEIGH, flags, neighborHeader{Flags: unix.NTF_USE}, portIndex, addr)); err != nil {
		return cmerr.Wrap(err, cmerr.PhaseNeighbor, "asking the kernel to resolve %v", addr)
	}
	return nil
}

// A neighborHeader is a struct ndmsg. The netlink library's sends whatever its
// padding happens to hold, which the kernel refuses in a request for one entry.
type neighborHeader unix.NdMsg

func (neighborHeader) Len() int { return unix.SizeofNdMsg }

func (h neighborHeader) Serialize() []byte {
	b := native.AppendUint32([]byte{h.Family, 0, 0, 0}, uint32(h.Ifindex))
	return append(native.AppendUint16(b, h.State), h.Flags, h.Type)
}

func neighborRequest(kind, flags int, header neighborHeader, portIndex int, addr netip.Addr) *nl.NetlinkRequest {
	header.Family, header.Ifindex = familyOf(addr), int32(portIndex)
	return newRequest(kind, flags, header, addrAttr(unix.NDA_DST, addr))
}

var neighborStates = map[uint16]NeighborState{
	unix.NUD_INCOMPLETE: NeighborIncomplete,
	unix.NUD_REACHABLE:  NeighborReachable,
	unix.NUD_STALE:      NeighborStale,
	unix.NUD_DELAY:      NeighborDelay,
	unix.NUD_PROBE:      NeighborProbe,
	unix.NUD_FAILED:     NeighborFailed,
	unix.NUD_NOARP:      NeighborNoARP,
	unix.NUD_PERMANENT:  NeighborPermanent,
}

// decodeNeighbor reads a struct ndmsg and its attributes.
func decodeNeighbor(b []byte) (Neighbor, error) {
	const usable = unix.NUD_REACHABLE | unix.NUD_STALE | unix.NUD_DELAY | unix.NUD_PROBE | unix.NUD_NOARP | unix.NUD_PERMANENT

	header, attrs, err := split(b, unix.SizeofNdMsg)
	if err != nil {
		return Neighbor{}, err
	}
	state, flags := native.Uint16(header[8:]), header[10]
	if !isIP(header[0]) || flags&unix.NTF_PROXY != 0 { // bridges report their forwarding entries here too
		return Neighbor{}, errOtherFamily
	}
	n := Neighbor{
		PortIndex: int(native.Uint32(header[4:])),
		Addr:      attrs.addr(unix.NDA_DST),
		State:     cmp.Or(neighborStates[state], NeighborNone),
		Router:    flags&unix.NTF_ROUTER != 0,
		// Every extended flag ("managed", "extern_valid") marks an entry
		// that some program maintains.
		Pinned: state&unix.NUD_PERMANENT != 0 || flags&unix.NTF_EXT_LEARNED != 0 || attrs.uint32(netlink.NDA_FLAGS_EXT) != 0,
	}
	if !n.Addr.IsValid() {
		return Neighbor{}, errMalformed
	}
	if state&usable != 0 {
		n.HardwareAddr = HardwareAddrFrom(attrs[unix.NDA_LLADDR])
	}
	return n, nil
}
