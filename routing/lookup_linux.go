package routing

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// rtaNexthopID is RTA_NH_ID of linux/rtnetlink.h, which package unix lacks.
const rtaNexthopID = 30

// A lookup is one RTM_GETROUTE request. The netlink library's own cannot carry
// the protocol, ports or TOS, so policy rules would take it for another flow.
type lookup struct {
	Flow
	portIndex int  // the output device, or 0
	entry     bool // ask for the table's entry instead of the path chosen from it
}

// An answer is the reply to a lookup.
type answer struct {
	kind      uint8 // RTN_UNICAST, RTN_LOCAL and so on
	portIndex int
	source    netip.Addr
	gateway   netip.Addr
	mtu       int
	multipath bool   // only in an entry
	nexthopID uint32 // only in an entry

	table, metric uint32
	to, from      netip.Prefix // what an entry covers; invalid for everything
}

func (k *Kernel) ask(l lookup) (answer, error) {
	const (
		ecnBits = 0x03 // TCP owns these, and routing ignores them
		longest = 100  // with two IPv6 addresses
	)
	flags := uint32(unix.RTM_F_LOOKUP_TABLE) // or else IPv4 names the main table, whichever it used
	if l.entry {
		flags |= unix.RTM_F_FIB_MATCH
	}
	// A struct rtmsg is eight single bytes and the flags.
	b := append(make(encoded, 0, longest), familyOf(l.Destination), byte(l.Destination.BitLen()), byte(l.Source.BitLen()), l.TOS&^ecnBits, 0, 0, 0, 0)
	b = encoded(native.AppendUint32(b, flags)).
		addr(unix.RTA_DST, l.Destination).
		uint32(unix.RTA_OIF, uint32(l.portIndex)).
		uint32(unix.RTA_MARK, l.Mark).
		uint32(unix.RTA_UID, l.UID).
		bytes(unix.RTA_IP_PROTO, unix.IPPROTO_TCP).
		port(unix.RTA_SPORT, l.SourcePort).
		port(unix.RTA_DPORT, l.DestinationPort)
	if l.Source.IsValid() {
		b = b.addr(unix.RTA_SRC, l.Source)
	}
	return get(k, newRequest(unix.RTM_GETROUTE, 0, b), decodeRoute)
}

// askEntry asks for the table's entry that l's path is chosen from.
func (k *Kernel) askEntry(l lookup) (answer, error) {
	l.entry = true
	return k.ask(l)
}

// sameSingleHop reports whether an entry has one next hop, and that is the path's.
func (a *answer) sameSingleHop(path *answer) bool {
	return a.kind == unix.RTN_UNICAST && path.kind == unix.RTN_UNICAST && !a.multipath &&
		a.portIndex == path.portIndex && a.gateway == path.gateway
}

// decodeRoute reads a struct rtmsg and its attributes.
func decodeRoute(b []byte) (answer, error) {
	header, attrs, err := split(b, unix.SizeofRtMsg)
	if err != nil {
		return answer{}, err
	}
	a := answer{
		kind:      header[7],
		portIndex: attrs.int(unix.RTA_OIF),
		source:    attrs.addr(unix.RTA_PREFSRC),
		gateway:   attrs.addr(unix.RTA_GATEWAY),
		mtu:       attrs.nested(unix.RTA_METRICS).int(unix.RTAX_MTU),
		nexthopID: attrs.uint32(rtaNexthopID),
		table:     attrs.uint32(unix.RTA_TABLE),
		metric:    attrs.uint32(unix.RTA_PRIORITY),
		to:        netip.PrefixFrom(attrs.addr(unix.RTA_DST), int(header[1])),
		from:      netip.PrefixFrom(attrs.addr(unix.RTA_SRC), int(header[2])),
	}
	// A gateway of the other family is a struct rtvia: the family, then the address.
	if via := attrs[unix.RTA_VIA]; len(via) > 2 {
		a.gateway, _ = netip.AddrFromSlice(via[2:])
	}
	// Each struct rtnexthop starts with its length.
	if hops := attrs[unix.RTA_MULTIPATH]; len(hops) >= unix.SizeofRtNexthop {
		a.multipath = int(native.Uint16(hops)) < len(hops)
	}
	return a, nil
}

// isMultipath reports whether a table entry has several next hops.
func (k *Kernel) isMultipath(entry answer) (bool, error) {
	if entry.multipath || entry.nexthopID == 0 || entry.portIndex != 0 {
		return entry.multipath, nil
	}
	// With nexthop_compat_mode off, an entry gives only its nexthop object's id.
	req := newRequest(unix.RTM_GETNEXTHOP, 0, nexthopHeader{}, uint32Attr(unix.NHA_ID, entry.nexthopID))
	return get(k, req, func(b []byte) (bool, error) {
		const memberLen = 8 // struct nexthop_grp
		_, attrs, err := split(b, nexthopHeader{}.Len())
		return len(attrs[unix.NHA_GROUP]) > memberLen, err
	})
}

// nexthopHeader is an empty struct nhmsg.
type nexthopHeader struct{}

func (nexthopHeader) Len() int            { return 8 }
func (h nexthopHeader) Serialize() []byte { return make([]byte, h.Len()) }

// HashesByPorts reports whether the kernel picks among several next hops to
// dst from a connection's addresses and ports alone, so that a look-up which
// gives them all names the hop in use. By default IPv6 also hashes a flow
// label that differs for each socket.
func (k *Kernel) HashesByPorts(dst netip.Addr) bool {
	if dst.Unmap().Is4() {
		return true
	}
	var policy [1]byte
	n, _ := k.hashPolicy6.ReadAt(policy[:], 0)
	return n == 1 && policy[0] == '1'
}

// EphemeralPorts returns the range that the kernel picks source ports from, or
// its default if the setting cannot be read.
func (k *Kernel) EphemeralPorts() (first, last uint16) {
	var text [16]byte
	n, _ := k.portRange.ReadAt(text[:], 0)
	if _, err := fmt.Sscan(string(text[:n]), &first, &last); err != nil || first == 0 || first > last {
		return 32768, 60999
	}
	return first, last
}
