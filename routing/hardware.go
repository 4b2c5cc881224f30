package routing

import (
	"encoding/hex"
	"net"
	"strings"

	"github.com/warpcm/warpcm/api/cmerr"
)

const (
	ethernetAddrLen = 6
	ipoibAddrLen    = 20 // flags, queue pair number and GID (RFC 4391, section 9.1.1)
)

// A HardwareAddr is a link-layer address of any length: 6 bytes on Ethernet,
// 20 on IPoIB. Unlike [net.HardwareAddr] it is immutable and comparable. The
// zero value means that there is no address.
type HardwareAddr struct{ raw string }

// HardwareAddrFrom returns the address made of a copy of b.
func HardwareAddrFrom(b []byte) HardwareAddr { return HardwareAddr{string(b)} }

// Bytes returns a copy of the address, or nil if there is none.
func (a HardwareAddr) Bytes() net.HardwareAddr {
	if a.IsZero() {
		return nil
	}
	return net.HardwareAddr(a.raw)
}

// IsZero reports whether there is no address.
func (a HardwareAddr) IsZero() bool { return a.raw == "" }

// GID returns the GID of the port that has this address. An Ethernet address
// is followed by ten zero bytes, as Linux does for iWARP. An IPoIB address
// holds its GID in bytes 4 to 19 (RFC 4391, section 9.1.1). Any other address
// gives the zero GID.
func (a HardwareAddr) GID() GID {
	var g GID
	switch len(a.raw) {
	case ethernetAddrLen:
		copy(g[:], a.raw)
	case ipoibAddrLen:
		copy(g[:], a.raw[ipoibAddrLen-len(g):])
	}
	return g
}

// String returns the form 02:00:00:00:00:01, or "" if there is no address.
func (a HardwareAddr) String() string { return a.Bytes().String() }

// MarshalText returns the same text as [HardwareAddr.String].
func (a HardwareAddr) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads the form that [HardwareAddr.String] writes.
func (a *HardwareAddr) UnmarshalText(text []byte) error {
	b, ok := parseHexGroups(string(text), 2)
	if !ok {
		return cmerr.New(cmerr.Invalid, cmerr.PhaseNeighbor, "%q is not a hardware address such as 02:00:00:00:00:01", text)
	}
	*a = HardwareAddrFrom(b)
	return nil
}

// A GID is the 16-byte name that RDMA software uses for a port. It is zero for
// a port without a hardware address.
type GID [16]byte

// IsZero reports whether every byte is zero.
func (g GID) IsZero() bool { return g == GID{} }

// String returns eight groups of four hex digits, as Linux prints a GID in sysfs.
func (g GID) String() string {
	b := make([]byte, 0, 39)
	for i := 0; i < len(g); i += 2 {
		if i > 0 {
			b = append(b, ':')
		}
		b = hex.AppendEncode(b, g[i:i+2])
	}
	return string(b)
}

// MarshalText returns the same text as [GID.String].
func (g GID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText reads the form that [GID.String] writes.
func (g *GID) UnmarshalText(text []byte) error {
	b, ok := parseHexGroups(string(text), 4)
	if !ok || len(b) != len(g) {
		return cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "%q is not a GID, which is eight groups of four hex digits", text)
	}
	*g = GID(b)
	return nil
}

// parseHexGroups decodes colon-separated groups of the given number of digits.
func parseHexGroups(s string, digits int) (b []byte, ok bool) {
	if s == "" {
		return nil, true
	}
	for group := range strings.SplitSeq(s, ":") {
		var err error
		if b, err = hex.AppendDecode(b, []byte(group)); err != nil || len(group) != digits {
			return nil, false
		}
	}
	return b, true
}
