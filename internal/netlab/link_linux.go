package netlab

import (
	"errors"
	"fmt"
	"net"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// settleLimit bounds the wait for the kernel's background work on a new link
// or address, which takes a second at most on an idle machine.
const settleLimit = 20 * time.Second

// A Port describes a link to be made. Only Name is required.
type Port struct {
	Name   string
	Addrs  []string // such as "192.0.2.1/24" and "2001:db8::1/64"
	MAC    string   // random if empty
	MTU    int      // 1500 if zero
	Bridge string   // a bridge in the same host, which the link joins
}

// Veth joins two hosts, or a host to itself, with a virtual cable. It returns
// once both ends carry traffic.
func Veth(a *Host, aPort Port, b *Host, bPort Port) error {
	veth := netlink.NewVeth(linkAttrs(aPort.Name))
	veth.PeerName, veth.PeerNamespace = bPort.Name, netlink.NsFd(b.ns)
	if err := a.Netlink.LinkAdd(veth); err != nil {
		return a.wrap("add veth "+aPort.Name, err)
	}
	if err := errors.Join(a.Configure(aPort), b.Configure(bPort)); err != nil {
		return err
	}
	return errors.Join(a.AwaitUp(aPort.Name), b.AwaitUp(bPort.Name))
}

// AddBridge makes a bridge, which forwards as soon as links join it.
func (h *Host) AddBridge(p Port) error {
	bridge := &netlink.Bridge{LinkAttrs: linkAttrs(p.Name), MulticastSnooping: new(false)}
	if err := h.Netlink.LinkAdd(bridge); err != nil {
		return h.wrap("add bridge "+p.Name, err)
	}
	return h.Configure(p)
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

// Configure applies the fields that p sets to the existing link p.Name, and
// brings it up. Addresses are added to those that the link has.
func (h *Host) Configure(p Port) error {
	return h.wrap("configure "+p.Name, h.configure(p))
}

func (h *Host) configure(p Port) error {
	link, err := h.Netlink.LinkByName(p.Name)
	if err != nil {
		return err
	}
	if p.MAC != "" {
		mac, err := net.ParseMAC(p.MAC)
		if err != nil {
			return err
		}
		if err := h.Netlink.LinkSetHardwareAddr(link, mac); err != nil {
			return err
		}
	}
	if p.MTU != 0 {
		if err := h.Netlink.LinkSetMTU(link, p.MTU); err != nil {
			return err
		}
	}
	if p.Bridge != "" {
		bridge, err := h.Netlink.LinkByName(p.Bridge)
		if err != nil {
			return fmt.Errorf("bridge %s: %w", p.Bridge, err)
		}
		if err := h.Netlink.LinkSetMaster(link, bridge); err != nil {
			return err
		}
	}
	if err := h.Netlink.LinkSetUp(link); err != nil {
		return err
	}
	for _, cidr := range p.Addrs {
		if err := h.addAddr(link, cidr); err != nil {
			return fmt.Errorf("address %s: %w", cidr, err)
		}
	}
	return nil
}

func (h *Host) addAddr(link netlink.Link, cidr string) error {
	addr, err := netlink.ParseAddr(cidr)
	if err != nil {
		return err
	}
	if addr.IP.To4() == nil {
		addr.Flags = unix.IFA_F_NODAD
	}
	if err := h.Netlink.AddrAdd(link, addr); err != nil {
		return err
	}
	// The kernel finishes an IPv6 address in the background, and only on a
	// link that has carrier. AwaitUp covers the other links.
	link, err = h.Netlink.LinkByIndex(link.Attrs().Index)
	if err != nil || link.Attrs().OperState != netlink.OperUp {
		return err
	}
	return settle(func() error { return h.addrsReady(link) })
}

// AwaitUp waits until a link has carrier and its addresses are usable.
func (h *Host) AwaitUp(name string) error {
	return h.wrap("wait for "+name, settle(func() error {
		link, err := h.Netlink.LinkByName(name)
		if err != nil {
			return err
		}
		if state := link.Attrs().OperState; state != netlink.OperUp && state != netlink.OperUnknown {
			return fmt.Errorf("its state is %v", state)
		}
		return h.addrsReady(link)
	}))
}

// addrsReady returns nil if the host takes packets for each of the link's
// IPv6 addresses.
func (h *Host) addrsReady(link netlink.Link) error {
	addrs, err := h.Netlink.AddrList(link, netlink.FAMILY_V6)
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		var opts netlink.RouteGetOptions
		if addr.IP.IsLinkLocalUnicast() {
			opts.OifIndex = link.Attrs().Index
		}
		routes, err := h.Netlink.RouteGetWithOptions(addr.IP, &opts)
		if err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_LOCAL {
			return fmt.Errorf("%v is not yet a local address", addr.IP)
		}
	}
	return nil
}

// settle repeats check until it returns nil or settleLimit has passed.
func settle(check func() error) error {
	deadline := time.Now().Add(settleLimit)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// DisableOffloads turns off a link's segmentation and checksum offloads, so
// that the frames it sends are those that a real wire would carry.
func (h *Host) DisableOffloads(name string) error {
	return h.wrap("disable offloads on "+name, h.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		for _, cmd := range []uint32{unix.ETHTOOL_STSO, unix.ETHTOOL_SGSO, unix.ETHTOOL_SGRO, unix.ETHTOOL_STXCSUM} {
			req := struct { // struct ifreq, pointing at a struct ethtool_value
				name  [unix.IFNAMSIZ]byte
				value *[2]uint32
				_     [16]byte
			}{value: &[2]uint32{cmd, 0}}
			copy(req.name[:unix.IFNAMSIZ-1], name)
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&req))); errno != 0 {
				return errno
			}
		}
		return nil
	}))
}
