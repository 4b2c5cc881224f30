package resolver

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

const discardPort = 9 // RFC 863

// applyQuery sets the options of a socket that routing looks at.
func applyQuery(socket uintptr, q Query) error {
	fd := int(socket)
	if q.Device != "" {
		err := bindToDevice(fd, q.Device)
		if errors.Is(err, unix.ENODEV) {
			return cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "this host has no port named %.64q: %w", q.Device, err)
		} else if err != nil {
			return cmerr.Wrap(err, cmerr.PhaseBind, "binding the socket to port %q", q.Device)
		}
	}
	if q.Mark != 0 {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(q.Mark)); err != nil {
			return cmerr.Wrap(err, cmerr.PhaseBind, "setting mark %d, which needs CAP_NET_ADMIN or CAP_NET_RAW", q.Mark)
		}
	}
	if q.TOS != 0 {
		// An IPv6 socket needs both, as it may carry IPv4 too.
		err := unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_TOS, int(q.TOS))
		if family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err == nil && family == unix.AF_INET6 {
			err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int(q.TOS))
		}
		if err != nil {
			return cmerr.Wrap(err, cmerr.PhaseBind, "setting type of service %#x", q.TOS)
		}
	}
	if q.HasUID {
		// EINVAL is a user that our user namespace does not map, for whom the
		// look-up has also used our own.
		if err := unix.Fchown(fd, int(q.UID), -1); err != nil && !errors.Is(err, unix.EINVAL) {
			return cmerr.Wrap(err, cmerr.PhaseBind, "giving the socket to user %d", q.UID)
		}
	}
	return nil
}

func bindToDevice(fd int, name string) error {
	if len(name) >= unix.IFNAMSIZ || strings.ContainsRune(name, 0) { // the kernel would cut it short
		return unix.ENODEV
	}
	err := unix.BindToDevice(fd, name)
	if errors.Is(err, unix.EPERM) { // a second binding needs CAP_NET_RAW, even if it changes nothing
		if bound, _ := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE); bound == name {
			return nil
		}
	}
	return err
}

// readDefaults makes a socket to see its settings, and reports false if it cannot.
func (r *Resolver) readDefaults() (socketDefaults, bool) {
	fd, err := r.netns.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return socketDefaults{}, false
	}
	defer unix.Close(fd)
	device, _ := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
	mark, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK)
	return socketDefaults{device, uint32(mark)}, true
}

// bindsForeignSource reports whether a socket can be bound to q's IPv6 source,
// which no port has.
func (r *Resolver) bindsForeignSource(q Query) bool {
	zone, _ := r.Port(cmp.Or(q.Source.Zone(), q.Device))
	return q.Source.Unmap().Is6() && r.withRoutedSocket(q.Source, q, func(fd int) error {
		return unix.Bind(fd, sockaddr(q.Source, 0, zone.Index))
	}) == nil
}

// routedSocket returns a TCP socket of addr's family that has q's options, and
// takes no port until it connects.
func (r *Resolver) routedSocket(addr netip.Addr, q Query) (int, error) {
	fd, err := r.netns.Socket(familyOf(addr), unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	if err := errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1), applyQuery(uintptr(fd), r.forSocket(q))); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// withRoutedSocket calls use with a routedSocket, and closes it.
func (r *Resolver) withRoutedSocket(addr netip.Addr, q Query, use func(fd int) error) error {
	fd, err := r.routedSocket(addr, q)
	if err != nil {
		return err
	}
	defer abandon(fd)
	return use(fd)
}

// abandon closes a TCP socket. It ends a connect even if a child between fork
// and exec has a copy, which would keep the ports from the real connection.
func abandon(fd int) {
	_ = unix.Shutdown(fd, unix.SHUT_RDWR)
	_ = unix.Close(fd)
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(addr netip.Addr, port uint16, portIndex int) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4(), Port: int(port)}
	}
	return &unix.SockaddrInet6{Addr: addr.As16(), Port: int(port), ZoneId: uint32(portIndex)}
}

// withSocket calls use with a new socket, and closes it.
func withSocket(family, kind, protocol int, use func(fd int) error) error {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

// hasNetRaw tries the capability, since holding it in one user namespace says
// nothing about a network namespace that another owns.
func hasNetRaw() bool {
	return withSocket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW, func(int) error { return nil }) == nil
}

func hasChown() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_CHOWN) != 0
}

// canOwnSocket reports whether uid is a user that applyQuery can give a socket to.
func canOwnSocket(uid uint32) bool {
	const unchanged = ^uint32(0) // what -1 means to fchown
	err := withSocket(unix.AF_UNIX, unix.SOCK_DGRAM, 0, func(fd int) error { return unix.Fchown(fd, int(uid), -1) })
	return uid != unchanged && !errors.Is(err, unix.EINVAL)
}

// rehearseConnect has the kernel route an IPv6 TCP connect, and returns its
// source. With Fast Open the SYN waits for data to carry, so nothing is sent.
// Where a sysctl turns that off, the answer to the SYN is dropped.
// If the routing tables refuse the connect, the error is cmerr.NoRoute.
func (r *Resolver) rehearseConnect(dst netip.Addr, q Query) (source netip.Addr, err error) {
	err = r.withRoutedSocket(dst, q, func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_CONNECT, 1)
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1)
		if err := errors.Join(dropAnswers(fd, dst), bindLike(fd, q.Source, q.SourcePort)); err != nil {
			return err
		}
		switch err := unix.Connect(fd, &unix.SockaddrInet6{Addr: dst.As16(), Port: int(q.DestinationPort)}); {
		case slices.Contains([]error{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}, err):
			return cmerr.New(cmerr.NoRoute, cmerr.PhaseRoute, "no route to %v from %v through %s: a rule for that source refuses it: %w", dst, q.Source, q.Device, err)
		case err != nil:
			return err
		}
		name, err := unix.Getsockname(fd)
		if name, ok := name.(*unix.SockaddrInet6); ok {
			source = netip.AddrFrom16(name.Addr)
		}
		return err
	})
	return source, err
}

// bindLike binds an IPv6 socket to source, if any, and to port unless that is
// taken, as it is if the caller has bound its own socket already.
func bindLike(fd int, source netip.Addr, port uint16) error {
	local := &unix.SockaddrInet6{Port: int(port)}
	if source.Is6() {
		local.Addr = source.As16()
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // works on every socket
	err := unix.Bind(fd, local)
	if errors.Is(err, unix.EADDRINUSE) {
		local.Port = 0
		err = unix.Bind(fd, local)
	}
	return err
}

// provokeKernel makes the kernel resolve the route's next hop with no
// privilege, by sending an empty datagram to its discard port.
func provokeKernel(rt *route) error {
	err := sendDatagram(rt, rt.hop.addr)
	if err != nil && rt.hasGateway() {
		// An IPv6 gateway declared "onlink" has no route of its own.
		err = sendDatagram(rt, rt.path.Destination)
	}
	return err
}

// sendDatagram sends an empty datagram that cannot pass the next hop.
func sendDatagram(rt *route, to netip.Addr) error {
	level, hopLimit := unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS
	if to.Is4() {
		level, hopLimit = unix.IPPROTO_IP, unix.IP_TTL
	}
	return withSocket(familyOf(to), unix.SOCK_DGRAM, 0, func(fd int) error {
		if err := errors.Join(bindToDevice(fd, rt.port.Name), unix.SetsockoptInt(fd, level, hopLimit, 1)); err != nil {
			return err
		}
		if source := rt.path.Source; source.Is4() == to.Is4() {
			if err := unix.Bind(fd, sockaddr(source, 0, rt.port.Index)); err != nil {
				return err
			}
		}
		flags := 0
		if to == rt.hop.addr {
			flags = unix.MSG_DONTROUTE // it is on the link, whatever table a datagram would use
		}
		return unix.Sendto(fd, nil, flags, sockaddr(to, discardPort, rt.port.Index))
	})
}
