package routing

import (
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Attributes of linux/neighbour.h that package unix lacks.
const (
	ndtaParms = 6

	ndtpaIfindex     = 1
	ndtpaRetransTime = 5
	ndtpaAppProbes   = 9
	ndtpaMcastProbes = 11
	ndtpaLocktime    = 15
)

// NeighborTimers reads the settings that apply to addr's family on a port.
func (k *Kernel) NeighborTimers(portIndex int, addr netip.Addr) (NeighborTimers, error) {
	// A struct ndtmsg is a family and padding, as a struct rtgenmsg is.
	header := &nl.RtGenMsg{RtGenmsg: unix.RtGenmsg{Family: familyOf(addr)}}
	all, err := dump(k, unix.RTM_GETNEIGHTBL, func(b []byte) (attributes, error) {
		_, attrs, err := split(b, header.Len())
		return attrs.nested(ndtaParms), err
	}, header)
	i := slices.IndexFunc(all, func(a attributes) bool { return a.int(ndtpaIfindex) == portIndex })
	if err == nil && i < 0 {
		err = unix.ENODEV
	}
	if err != nil {
		return NeighborTimers{}, cmerr.Wrap(err, cmerr.PhaseNeighbor, "reading the neighbour settings of port number %d", portIndex)
	}
	milliseconds := func(kind uint16) time.Duration { return time.Duration(all[i].uint64(kind)) * time.Millisecond }
	const manyRequests = 1 << 10 // keeps the product from overflowing
	requests := min(uint64(all[i].uint32(ndtpaAppProbes))+uint64(all[i].uint32(ndtpaMcastProbes)), manyRequests)
	return NeighborTimers{Resolve: time.Duration(requests) * milliseconds(ndtpaRetransTime), Lock: milliseconds(ndtpaLocktime)}, nil
}
