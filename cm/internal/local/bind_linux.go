package local

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

// Bind implements [backend.Backend].
func (b *Backend) Bind(ctx context.Context, spec backend.BindSpec) (backend.Socket, netip.AddrPort, error) {
	if err := b.checkCall(ctx, spec.Local); err != nil {
		return nil, netip.AddrPort{}, err
	}
	d, err := b.bind(&spec)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	addr, err := b.localAddr(d)
	if err != nil {
		d.close()
		return nil, netip.AddrPort{}, bindError(err, spec.Local)
	}
	return d.file(), addr, nil
}

// Unbind closes a socket from Bind. Its address can be bound again at once,
// although the daemon, or a child between fork and exec, may still have a copy.
func Unbind(s backend.Socket) {
	_ = control(s, func(d descriptor) { _ = d.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
	s.Close()
}

// adoptBound takes over a socket from Bind and gives it q's options. It sets
// SO_REUSEADDR, so that the TIME_WAIT of its connections keeps nobody out. After
// a cmerr.Invalid error, other copies of the socket are still fit for use.
func (b *Backend) adoptBound(s backend.Socket, q resolver.Query) (descriptor, error) {
	d, err := adopt(s)
	if err != nil {
		return d, err
	}
	// Only the first choice of a device is free. Another takes CAP_NET_RAW,
	// which this process may have and the socket's owner may lack.
	device, err := unix.GetsockoptString(d.fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
	switch {
	case errors.Is(err, unix.ENODEV):
		err = cmerr.New(cmerr.PortRemoved, cmerr.PhaseBind, "the port that the socket is bound to was removed")
	case err != nil:
		err = cmerr.Wrap(err, cmerr.PhaseBind, "cannot tell which port the socket is bound to")
	case device == q.Device:
		q.Device = ""
	case device != "" && q.Device != "":
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "the socket is bound to port %q, so it cannot use %.64q", device, q.Device)
	}
	if err == nil {
		err = b.resolver.Control(poll.Descriptor(d.fd), q)
	}
	if err != nil {
		d.close()
		return d, err
	}
	_ = d.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // works on every socket
	return d, nil
}

// checkCall fails a call that is to bind addr and comes too late.
func (b *Backend) checkCall(ctx context.Context, addr netip.AddrPort) error {
	if err := ctx.Err(); err != nil {
		return bindError(err, addr)
	}
	return b.registry.Check(cmerr.PhaseBind)
}

// bind returns a new socket that has spec's address and options.
func (b *Backend) bind(spec *backend.BindSpec) (descriptor, error) {
	ip := spec.Local.Addr().Unmap()
	zone, err := b.checkLocal(ip)
	if err != nil {
		return descriptor{}, bindError(err, spec.Local)
	}
	d, err := newDescriptor(ip.Is4())
	if errors.Is(err, unix.EAFNOSUPPORT) && !ip.IsValid() && !spec.IPv6Only {
		ip = netip.IPv4Unspecified() // a kernel without IPv6
		d, err = newDescriptor(true)
	}
	if err != nil {
		return descriptor{}, bindError(err, spec.Local)
	}
	ip = cmp.Or(ip, netip.IPv6Unspecified())
	if ip.Is6() {
		err = d.set(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, flag(spec.IPv6Only))
	}
	err = cmp.Or(err, d.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, flag(spec.ReuseAddr)), b.resolver.Control(poll.Descriptor(d.fd), queryFor(&spec.SocketOptions)))
	if err == nil {
		a := addressFor(netip.AddrPortFrom(ip, spec.Local.Port()), ip.Is4(), zone)
		if err = d.bind(a); errors.Is(err, unix.EADDRINUSE) && !spec.ReuseAddr {
			// Earlier connections do not hold a port, as in rdma_cm. Listeners
			// and other exclusive bindings still do.
			err = cmp.Or(d.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), d.bind(a), d.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 0))
		}
	}
	if err != nil {
		d.close()
		return descriptor{}, bindError(err, spec.Local)
	}
	return d, nil
}

// checkLocal finds the faults in a local address that the kernel would let
// pass or not explain. It returns the index of the address's zone.
func (b *Backend) checkLocal(ip netip.Addr) (zone int, err error) {
	switch {
	case ip.IsMulticast() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return 0, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "TCP cannot use a multicast or broadcast address")
	case ip.Zone() != "":
		if zone = b.findPort(named(ip.Zone())).Index; zone == 0 {
			return 0, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "this host has no port %q", ip.Zone())
		}
	case ip.Is6() && ip.IsLinkLocalUnicast():
		return 0, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "a link-local address needs a zone, as in [%v%%eth0]", ip)
	}
	return zone, nil
}

func bindError(err error, addr netip.AddrPort) error {
	text := addr.String()
	if !addr.Addr().IsValid() {
		text = ":" + strconv.Itoa(int(addr.Port()))
	}
	switch errno, _ := err.(unix.Errno); errno { //nolint:errorlint // a wrapped one has been explained
	case unix.EADDRNOTAVAIL:
		return cmerr.Wrap(err, cmerr.PhaseBind, "cannot bind %s, which is not an address of this host", text)
	case unix.EACCES:
		return cmerr.Wrap(err, cmerr.PhaseBind, "cannot bind %s, because so low a port needs CAP_NET_BIND_SERVICE", text)
	default:
		return mpa.Interrupted(err, cmerr.PhaseBind, "cannot bind %s", text)
	}
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}
