package routing

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

var (
	errMalformed   = cmerr.New(cmerr.Protocol, cmerr.PhaseRoute, "the kernel sent a malformed netlink message")
	errOtherFamily = errors.New("the entry is for neither IPv4 nor IPv6")
)

var native = binary.NativeEndian

// A netlinkMessage is a struct nlmsghdr and what follows it.
type netlinkMessage struct {
	kind, flags uint16
	seq         uint32
	payload     []byte
}

// nextMessage takes the first message off a datagram.
func nextMessage(b []byte) (m netlinkMessage, rest []byte, err error) {
	if len(b) < unix.SizeofNlMsghdr || native.Uint32(b) < unix.SizeofNlMsghdr || uint64(native.Uint32(b)) > uint64(len(b)) {
		return m, nil, errMalformed
	}
	n := int(native.Uint32(b))
	m = netlinkMessage{native.Uint16(b[4:]), native.Uint16(b[6:]), native.Uint32(b[8:]), b[unix.SizeofNlMsghdr:n]}
	return m, b[min(aligned(n), len(b)):], nil
}

// attributes holds a message's attributes by type, up to the highest that this
// package reads. Its methods give the zero value for one that is missing or too short.
type attributes [rtaNexthopID + 1][]byte

// split divides a message into its fixed header and its attributes
// (rtnetlink(7)). The netlink library's own parser trusts every length.
func split(b []byte, headerLen int) (header []byte, attrs attributes, err error) {
	if len(b) < headerLen {
		return nil, attributes{}, errMalformed
	}
	header, b = b[:headerLen], b[headerLen:]
	for len(b) >= unix.SizeofRtAttr {
		n := int(native.Uint16(b))
		if n < unix.SizeofRtAttr || n > len(b) {
			return nil, attributes{}, errMalformed
		}
		if kind := int(native.Uint16(b[2:]) & nl.NLA_TYPE_MASK); kind < len(attrs) {
			attrs[kind] = b[unix.SizeofRtAttr:n]
		}
		b = b[min(aligned(n), len(b)):]
	}
	return header, attrs, nil
}

// aligned rounds a length up to the start of the next message or attribute.
func aligned(n int) int { return (n + unix.NLMSG_ALIGNTO - 1) &^ (unix.NLMSG_ALIGNTO - 1) }

func (a attributes) uint32(kind uint16) uint32 {
	if b := a[kind]; len(b) >= 4 {
		return native.Uint32(b)
	}
	return 0
}

func (a attributes) uint64(kind uint16) uint64 {
	if b := a[kind]; len(b) >= 8 {
		return native.Uint64(b)
	}
	return 0
}

func (a attributes) int(kind uint16) int { return int(a.uint32(kind)) }

func (a attributes) string(kind uint16) string { return unix.ByteSliceToString(a[kind]) }

func (a attributes) addr(kind uint16) netip.Addr {
	addr, _ := netip.AddrFromSlice(a[kind])
	return addr
}

func (a attributes) nested(kind uint16) attributes {
	_, inner, _ := split(a[kind], 0)
	return inner
}

func isIP(family uint8) bool { return family == unix.AF_INET || family == unix.AF_INET6 }

func familyOf(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// An encoded is a part of a request that is in the kernel's form already. Its
// methods append an attribute, where the netlink library allocates for each.
type encoded []byte

func (b encoded) Len() int          { return len(b) }
func (b encoded) Serialize() []byte { return b }

func (b encoded) bytes(kind uint16, value ...byte) encoded {
	b = native.AppendUint16(b, uint16(unix.SizeofRtAttr+len(value)))
	b = append(native.AppendUint16(b, kind), value...)
	return append(b, make([]byte, aligned(len(value))-len(value))...)
}

func (b encoded) uint32(kind uint16, value uint32) encoded {
	return b.bytes(kind, native.AppendUint32(make([]byte, 0, 4), value)...)
}

// port appends a TCP port, which is in network byte order.
func (b encoded) port(kind, port uint16) encoded { return b.bytes(kind, byte(port>>8), byte(port)) }

func (b encoded) addr(kind uint16, addr netip.Addr) encoded { return b.bytes(kind, addr.AsSlice()...) }

func uint32Attr(kind uint16, value uint32) encoded { return encoded{}.uint32(kind, value) }

func addrAttr(kind uint16, addr netip.Addr) encoded { return encoded{}.addr(kind, addr) }
