package routing

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Ports lists every port with its addresses, in order of index.
func (k *Kernel) Ports() ([]Port, error) {
	ports, err := dump(k, unix.RTM_GETLINK, decodePort, nl.NewIfInfomsg(unix.AF_UNSPEC), linkFilter())
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing the ports")
	}
	addrs, err := k.addresses()
	if err != nil {
		return nil, err
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.Index, b.Index) })
	for _, a := range addrs {
		if i, ok := slices.BinarySearchFunc(ports, a.portIndex, func(p Port, index int) int { return cmp.Compare(p.Index, index) }); ok && a.state == usable {
			ports[i].Addrs = append(ports[i].Addrs, a.prefix)
		}
	}
	return ports, nil
}

// linkFilter asks for a port's record without its counters. Only if a dump has
// a filter does the kernel make room for the longest record. Otherwise one that
// passes 32 KiB ends the dump, with no error.
func linkFilter() encoded {
	const skipStats = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	return uint32Attr(unix.IFLA_EXT_MASK, skipStats)
}

// addresses lists this host's addresses, usable or not.
func (k *Kernel) addresses() ([]address, error) {
	addrs, err := dump(k, unix.RTM_GETADDR, decodeAddress, nl.NewIfAddrmsg(unix.AF_UNSPEC))
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing this host's addresses")
	}
	return addrs, nil
}

// A link is a port without its addresses, and with its settings for IPv6.
type link struct {
	Port
	mtu6    int  // net.ipv6.conf.PORT.mtu, or 0
	ipv6Off bool // net.ipv6.conf.PORT.disable_ipv6
}

// mtu returns the link's MTU for dst's family.
func (l link) mtu(dst netip.Addr) int {
	if dst.Is6() && l.mtu6 != 0 {
		return l.mtu6
	}
	return l.MTU
}

func (k *Kernel) linkAt(index int) (link, error) {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	l, err := get(k, newRequest(unix.RTM_GETLINK, 0, header, linkFilter()), decodeLink)
	if err != nil {
		return link{}, cmerr.Wrap(err, cmerr.PhaseRoute, "reading port number %d", index)
	}
	return l, nil
}

// Port returns the port that an IPv6 zone names, without its addresses. That is
// its name, one of its alternative names, or else its index.
func (k *Kernel) Port(zone string) (Port, error) { return k.portNamed(zone, true) }

// portNamed returns a port without its addresses. If name is a zone, it may
// also be the port's index (RFC 4007, section 11.2).
func (k *Kernel) portNamed(name string, isZone bool) (Port, error) {
	var (
		l   link
		err error = unix.ENODEV
	)
	if len(name) <= MaxPortName && !strings.ContainsRune(name, 0) {
		kind := unix.IFLA_IFNAME // which finds short alternative names too
		if len(name) >= unix.IFNAMSIZ {
			kind = unix.IFLA_ALT_IFNAME
		}
		req := newRequest(unix.RTM_GETLINK, 0, nl.NewIfInfomsg(unix.AF_UNSPEC), linkFilter(), nl.NewRtAttr(kind, nl.ZeroTerminated(name)))
		l, err = get(k, req, decodeLink)
	}
	if index, _ := strconv.ParseInt(name, 10, 32); isZone && index > 0 && errors.Is(err, unix.ENODEV) {
		l, err = k.linkAt(int(index))
	}
	switch {
	case errors.Is(err, unix.ENODEV):
		return Port{}, routeError(cmerr.Invalid, unix.ENODEV, "this host has no port named %.64q", name)
	case err != nil:
		return Port{}, cmerr.Wrap(err, cmerr.PhaseRoute, "reading port %q", name)
	}
	return l.Port, nil
}

var linkTypes = map[uint16]LinkType{
	unix.ARPHRD_ETHER:      LinkEthernet,
	unix.ARPHRD_INFINIBAND: LinkInfiniBand,
	unix.ARPHRD_LOOPBACK:   LinkLoopback,
}

func decodePort(b []byte) (Port, error) {
	l, err := decodeLink(b)
	return l.Port, err
}

// decodeLink reads a struct ifinfomsg and its attributes.
func decodeLink(b []byte) (link, error) {
	header, attrs, err := split(b, unix.SizeofIfInfomsg)
	if err != nil {
		return link{}, err
	}
	flags := native.Uint32(header[8:])
	p := Port{
		Index:   int(native.Uint32(header[4:])),
		Name:    attrs.string(unix.IFLA_IFNAME),
		Type:    cmp.Or(linkTypes[native.Uint16(header[2:])], LinkOther),
		Kind:    attrs.nested(unix.IFLA_LINKINFO).string(unix.IFLA_INFO_KIND),
		Carrier: flags&unix.IFF_LOWER_UP != 0,
		NoARP:   flags&(unix.IFF_NOARP|unix.IFF_LOOPBACK) != 0,
		Master:  attrs.int(unix.IFLA_MASTER),
		MTU:     attrs.int(unix.IFLA_MTU),
	}
	// IFF_RUNNING would say the same, but follows the carrier up to a second late.
	switch {
	case flags&unix.IFF_UP == 0:
		p.State = PortDown
	case !p.Carrier || flags&unix.IFF_DORMANT != 0:
		p.State = PortNoCarrier
	default:
		p.State = PortUp
	}
	if hw := attrs[unix.IFLA_ADDRESS]; slices.ContainsFunc(hw, func(b byte) bool { return b != 0 }) {
		p.HardwareAddr = HardwareAddrFrom(hw)
		p.GID = p.HardwareAddr.GID()
	}

	// The IPv6 settings are an array of 32-bit values (DEVCONF_* in linux/ipv6.h).
	const devconfMTU, devconfDisable = 2, 26
	l := link{Port: p}
	if conf := attrs.nested(unix.IFLA_AF_SPEC).nested(unix.AF_INET6)[unix.IFLA_INET6_CONF]; len(conf) >= 4*(devconfDisable+1) {
		l.mtu6, l.ipv6Off = int(native.Uint32(conf[4*devconfMTU:])), native.Uint32(conf[4*devconfDisable:]) != 0
	}
	return l, nil
}

type address struct {
	portIndex int
	prefix    netip.Prefix
	state     addressState
}

// An addressState is how far an address is with duplicate address detection.
type addressState int

const (
	usable    addressState = iota
	tentative              // the check has not ended, or the port is not up
	duplicate              // another host has the address
)

// decodeAddress reads a struct ifaddrmsg and its attributes.
func decodeAddress(b []byte) (address, error) {
	header, attrs, err := split(b, unix.SizeofIfAddrmsg)
	if err != nil {
		return address{}, err
	}
	if !isIP(header[0]) {
		return address{}, errOtherFamily
	}
	// On a point-to-point link IFA_ADDRESS is the peer's.
	prefix := netip.PrefixFrom(cmp.Or(attrs.addr(unix.IFA_LOCAL), attrs.addr(unix.IFA_ADDRESS)), int(header[1]))
	if !prefix.IsValid() {
		return address{}, errMalformed
	}
	a := address{portIndex: int(native.Uint32(header[4:])), prefix: prefix}
	switch flags := header[2]; {
	case flags&unix.IFA_F_DADFAILED != 0:
		a.state = duplicate
	case flags&unix.IFA_F_TENTATIVE != 0 && flags&unix.IFA_F_OPTIMISTIC == 0:
		a.state = tentative
	}
	return a, nil
}
