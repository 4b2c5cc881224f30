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
	d, err := newDescriptor(ip.Is4())
	if errnoOf(err) == syscall.EAFNOSUPPORT && !ip.IsValid() && !spec.IPv6Only {
		ip = netip.IPv4Unspecified() // a kernel without IPv6
		d, err = newDescriptor(true)
	}
	if err != nil {
		return descriptor{}, bindError(err, spec.Local)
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
	errno := errnoOf(err)
	if _, explained := errors.AsType[*cmerr.Error](err); explained {
		errno = 0
	}
	switch errno {
	case syscall.EADDRNOTAVAIL:
		return cmerr.Wrap(err, cmerr.PhaseBind, "cannot bind %s, which is not an address of this host", text)
	case syscall.EACCES:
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
