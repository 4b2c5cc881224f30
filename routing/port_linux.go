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
	ports, err := dump(k, unix.RTM_GETLINK, nl.NewIfInfomsg(unix.AF_UNSPEC), decodeLink)
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing the ports")
	}
	addrs, err := k.addresses()
	if err != nil {
		return nil, err
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.Index, b.Index) })
	for _, a := range addrs {
		if i, ok := slices.BinarySearchFunc(ports, a.portIndex, func(p Port, index int) int { return cmp.Compare(p.Index, index) }); ok {
			ports[i].Addrs = append(ports[i].Addrs, a.prefix)
		}
	}
	return ports, nil
}

// addresses lists the addresses that a socket can be bound to.
func (k *Kernel) addresses() ([]address, error) {
	addrs, err := dump(k, unix.RTM_GETADDR, nl.NewIfAddrmsg(unix.AF_UNSPEC), decodeAddress)
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing this host's addresses")
	}
	return slices.DeleteFunc(addrs, func(a address) bool { return !a.usable }), nil
}

// portAt returns a port without its addresses.
func (k *Kernel) portAt(index int) (Port, error) {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	port, err := get(k, newRequest(unix.RTM_GETLINK, 0, header), decodeLink)
	if err != nil {
		return Port{}, cmerr.Wrap(err, cmerr.PhaseRoute, "reading port number %d", index)
	}
	return port, nil
}

// portNamed returns a port without its addresses. If name is a zone, it may
// also be the port's index (RFC 4007, section 11.2).
func (k *Kernel) portNamed(name string, isZone bool) (port Port, err error) {
	err = unix.ENODEV
	if len(name) < unix.IFNAMSIZ && !strings.ContainsRune(name, 0) {
		req := newRequest(unix.RTM_GETLINK, 0, nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
		port, err = get(k, req, decodeLink)
	}
	if index, _ := strconv.ParseInt(name, 10, 32); isZone && index > 0 && errors.Is(err, unix.ENODEV) {
		port, err = k.portAt(int(index))
	}
	switch {
	case errors.Is(err, unix.ENODEV):
		return Port{}, routeError(cmerr.Invalid, unix.ENODEV, "this host has no port named %.64q", name)
	case err != nil:
		return Port{}, cmerr.Wrap(err, cmerr.PhaseRoute, "reading port %q", name)
	}
	return port, nil
}

var linkTypes = map[uint16]LinkType{
	unix.ARPHRD_ETHER:      LinkEthernet,
	unix.ARPHRD_INFINIBAND: LinkInfiniBand,
	unix.ARPHRD_LOOPBACK:   LinkLoopback,
}

// decodeLink reads a struct ifinfomsg and its attributes.
func decodeLink(b []byte) (Port, error) {
	header, attrs, err := split(b, unix.SizeofIfInfomsg)
	if err != nil {
		return Port{}, err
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
	return p, nil
}

type address struct {
	portIndex int
	prefix    netip.Prefix
	usable    bool
}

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
	flags := header[2]
	waiting := flags&unix.IFA_F_TENTATIVE != 0 && flags&unix.IFA_F_OPTIMISTIC == 0
	return address{int(native.Uint32(header[4:])), prefix, !waiting && flags&unix.IFA_F_DADFAILED == 0}, nil
}
