package local

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"runtime"
	"strconv"
	"syscall"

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
	d, err := b.newDescriptor(ip.Is4())
	if errnoOf(err) == syscall.EAFNOSUPPORT && (!ip.IsValid() || ip == netip.IPv6Unspecified()) && !spec.IPv6Only {
		ip = netip.IPv4Unspecified() // a kernel without IPv6
		d, err = b.newDescriptor(true)
	}
	if err != nil {
		return descriptor{}, b.explainBind(err, spec.Local, spec.Device)
	}
	ip = cmp.Or(ip, netip.IPv6Unspecified())
	if ip.Is6() {
		err = d.set(syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY, flag(spec.IPv6Only))
	}
	err = cmp.Or(err, d.reuseAddr(spec.ReuseAddr), b.resolver.Control(poll.Descriptor(d.fd), queryFor(&spec.SocketOptions)))
	if err == nil {
		a := addressFor(netip.AddrPortFrom(ip, spec.Local.Port()), ip.Is4(), zone)
		if err = d.bind(a); errnoOf(err) == syscall.EADDRINUSE && !spec.ReuseAddr {
			// Earlier connections do not hold a port, as in rdma_cm. Listeners
			// and other exclusive bindings still do.
			err = cmp.Or(d.reuseAddr(true), d.bind(a), d.reuseAddr(false))
		}
	}
	if err != nil {
		d.close()
		return descriptor{}, b.explainBind(err, spec.Local, spec.Device)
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
		if zone = b.portIndex(ip.Zone(), new(resolver.Path)); zone == 0 {
			return 0, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "this host has no port %q", ip.Zone())
		}
	case ip.Is6() && ip.IsLinkLocalUnicast():
		return 0, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "a link-local address needs a zone, as in [%v%%eth0]", ip)
	}
	return zone, nil
}

// explainBind is bindError, with the resolver's reason why an address is of no use:
// it may be tentative, or IPv6 may be disabled.
func (b *Backend) explainBind(err error, addr netip.AddrPort, device string) error {
	errno := errnoOf(err)
	if errno != syscall.EADDRNOTAVAIL && errno != syscall.EAFNOSUPPORT {
		return bindError(err, addr)
	}
	ip := addr.Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() {
		ip = netip.IPv6Loopback()
	}
	_, why := b.resolver.Route(ip, resolver.Query{Source: ip, Device: device})
	if code := cmerr.CodeOf(why); code == cmerr.Invalid || code == cmerr.NoRoute {
		e := mpa.Interrupted(why, cmerr.PhaseBind, "cannot bind %s", localText(addr))
		e.Errno = errno
		return e
	}
	return bindError(err, addr)
}

func otherDevice(bound, wanted string) error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "the socket is bound to port %q, so it cannot use %.64q", bound, wanted)
}

// localText writes a local address, whose IP address may be left out.
func localText(addr netip.AddrPort) string {
	if !addr.Addr().IsValid() {
		return ":" + strconv.Itoa(int(addr.Port()))
	}
	return addr.String()
}

func bindError(err error, addr netip.AddrPort) error {
	text, errno := localText(addr), errnoOf(err)
	if _, explained := errors.AsType[*cmerr.Error](err); explained {
		errno = 0
	}
	switch {
	case errno == syscall.EADDRINUSE && addr.Port() == 0:
		return cmerr.Wrap(err, cmerr.PhaseBind, "cannot bind %s, because every port that the kernel may pick is taken", text)
	case errno == syscall.EADDRNOTAVAIL:
		return cmerr.Wrap(err, cmerr.PhaseBind, "cannot bind %s, which is not an address of this host", text)
	case errno == syscall.EACCES && runtime.GOOS == "linux":
		return cmerr.Wrap(err, cmerr.PhaseBind, "cannot bind %s, because so low a port needs CAP_NET_BIND_SERVICE", text)
	default:
		return mpa.Interrupted(err, cmerr.PhaseBind, "cannot bind %s", text)
	}
}

// reuseAddr sets SO_REUSEADDR. Not on Windows, where TIME_WAIT is no obstacle, and
// the option would let the socket take a listener's port.
func (d descriptor) reuseAddr(on bool) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	return d.set(syscall.SOL_SOCKET, syscall.SO_REUSEADDR, flag(on))
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}
