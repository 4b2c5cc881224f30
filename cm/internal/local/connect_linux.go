package local

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

// An initiation is the active side of a set-up.
type initiation struct {
	backend.Call
	handshake handshake
}

// Connect implements [backend.Backend].
func (b *Backend) Connect(ctx context.Context, spec backend.ConnectSpec) (backend.Link, error) {
	c := new(initiation)
	ctx = b.registry.Begin(ctx, &c.Call, 0)
	defer c.End()
	t, h := &c.Task, &c.handshake
	if err := b.attemptWithRetries(ctx, t, h, &spec); err != nil {
		return backend.Link{Info: h.info}, err
	}
	if !h.ShouldFallBack() {
		return b.finish(h)
	}

	// A reset frees our address for the second attempt.
	h.descriptor.reset()
	h.socket.Close()
	first := h.Err()
	if spec.Bound != nil {
		spec.Local, spec.Bound = h.info.Local, nil
	}
	spec.Offer.MaxRevision, spec.TCPTimeout = 1, 0
	*h = handshake{info: backend.Info{FellBack: true, Steps: h.info.Steps, SYNRetries: h.info.SYNRetries}}
	err := b.attemptWithRetries(ctx, t, h, &spec)
	switch {
	case err == nil && h.ClosedBeforeReply():
		link, _ := b.finish(h)
		return link, cmerr.New(cmerr.Reset, cmerr.PhaseHandshake, "%v closed the connection on our MPA request, in revision 2 and again in revision 1: it does not speak iWARP, or cannot take this request", spec.Remote)
	case cmerr.CodeOf(err) == cmerr.Refused:
		return backend.Link{Info: h.info}, cmerr.New(cmerr.Reset, cmerr.PhaseHandshake, "%w; a second connection, to try revision 1, was refused", first)
	case err != nil:
		return backend.Link{Info: h.info}, err
	}
	return b.finish(h)
}

// attemptWithRetries is attempt, tried again if the kernel's answer shows that
// an address or a route has changed since the look-up.
func (b *Backend) attemptWithRetries(ctx context.Context, t *backend.Task, h *handshake, spec *backend.ConnectSpec) error {
	const tries = 3
	for try := 1; ; try++ {
		err := b.attempt(ctx, t, h, spec)
		if err == nil || try == tries || spec.Bound != nil ||
			!errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENODEV) {
			return err
		}
		h.info.Local = netip.AddrPort{}
	}
}

// attempt makes a TCP connection and runs the handshake on it. Its error is
// for the steps before the handshake, and then h has no socket.
func (b *Backend) attempt(ctx context.Context, t *backend.Task, h *handshake, spec *backend.ConnectSpec) error {
	reach := ctx
	if spec.TCPTimeout > 0 {
		var cancel context.CancelFunc
		reach, cancel = context.WithTimeout(ctx, spec.TCPTimeout)
		defer cancel()
	}
	q := queryFor(&spec.SocketOptions)
	q.Source, q.SourcePort, q.DestinationPort = spec.Local.Addr(), spec.Local.Port(), spec.Remote.Port()
	h.info.Remote = spec.Remote
	if err := b.prepare(reach, h, spec, q); err != nil {
		if spec.Bound != nil {
			spec.Bound.Close()
		}
		return err
	}
	t.Port.Store(int64(h.info.Path.PortIndex))

	start := time.Now()
	d, ipv4, err := b.sourceSocket(spec, &h.info.Path, q)
	bound := time.Now()
	h.info.Steps.Bind += bound.Sub(start)
	if err != nil {
		return err
	}
	err = b.connect(reach, h, d, ipv4)
	h.connected = time.Now()
	h.info.Steps.TCP += h.connected.Sub(bound)
	if err != nil {
		if h.info.Local.IsValid() {
			b.confirm(t, &h.info, q) // it shows whether the neighbour answered
		}
		return connectError(err, &h.info)
	}
	h.initiate(ctx, &spec.Offer, func() error {
		b.confirm(t, &h.info, q)
		return d.tune(spec.Offer.DeadPeerTimeout) // any sooner, and the user timeout would bound the SYNs too
	})
	return nil
}

// prepare checks spec, and finds the route and the neighbour.
func (b *Backend) prepare(ctx context.Context, h *handshake, spec *backend.ConnectSpec, q resolver.Query) error {
	if err := spec.Offer.Check(spec.Offer.Enhanced()); err != nil {
		return err
	}
	if spec.Remote.Port() == 0 {
		return cmerr.New(cmerr.Invalid, cmerr.PhaseName, "cannot connect to %v: port 0 cannot be connected to", spec.Remote)
	}
	if ctx.Err() != nil {
		return mpa.Interrupted(backend.CauseOf(ctx), cmerr.PhaseRoute, "did not connect to %v", spec.Remote)
	}
	start := time.Now()
	path, err := b.resolver.Prepare(ctx, spec.Remote.Addr(), q)
	if err == nil {
		h.info.Path, h.info.Remote = path, netip.AddrPortFrom(path.Destination, spec.Remote.Port())
		h.info.Steps.Route += path.RouteTime
		h.info.Steps.Neighbor += path.NeighborTime
		return nil
	}
	failure, ok := errors.AsType[*cmerr.Error](err)
	if ok && failure.Phase == cmerr.PhaseNeighbor {
		h.info.Steps.Neighbor += time.Since(start)
		h.info.Path, _ = b.resolver.Route(spec.Remote.Addr(), q) // says where nobody answered
	} else {
		h.info.Steps.Route += time.Since(start)
	}
	if ok && failure.Code == cmerr.Canceled && ctx.Err() != nil {
		return mpa.Interrupted(backend.CauseOf(ctx), failure.Phase, "stopped resolving %v", spec.Remote.Addr())
	}
	return err
}

// sourceSocket returns a socket that is bound to the path's source, and
// whether its family is IPv4.
func (b *Backend) sourceSocket(spec *backend.ConnectSpec, path *resolver.Path, q resolver.Query) (d descriptor, ipv4 bool, err error) {
	source := netip.AddrPortFrom(path.Source, spec.Local.Port())
	if spec.Bound != nil {
		_ = control(spec.Bound, func(d descriptor) { // adoptBound reports a failure
			family, _ := unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
			ipv4 = family == unix.AF_INET
		})
		if ipv4 && !path.Destination.Is4() {
			spec.Bound.Close()
			return descriptor{}, ipv4, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "an IPv4 socket cannot connect to %v", spec.Remote)
		}
		d, err = b.adoptBound(spec.Bound, q)
		return d, ipv4, err
	}
	ipv4 = path.Destination.Is4()
	if d, err = newDescriptor(ipv4); err != nil {
		return d, ipv4, cmerr.Wrap(err, cmerr.PhaseBind, "cannot make a socket for %v", spec.Remote)
	}
	if source.Port() == 0 && !path.Predicted {
		// Let connect pick the port, so that it need only be unique per peer.
		// Not if the port may decide the route: Linux would route by another one.
		err = d.set(unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	} else {
		err = d.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err = cmp.Or(err, b.resolver.Control(poll.Descriptor(d.fd), q)); err == nil {
		err = d.bind(addressFor(source, ipv4, path.PortIndex))
	}
	if err == nil {
		return d, ipv4, nil
	}
	d.close()
	if errors.Is(err, unix.EADDRNOTAVAIL) { // the resolver has just seen the address
		return d, ipv4, cmerr.New(cmerr.NoRoute, cmerr.PhaseBind, "cannot connect to %v: the source address %v was removed: %w", spec.Remote, path.Source, err)
	}
	return d, ipv4, bindError(err, source)
}

// confirm replaces the predicted path with the connection's own, and ties t to
// its port. If the route has gone meanwhile, TCP will say so.
func (b *Backend) confirm(t *backend.Task, info *backend.Info, q resolver.Query) {
	if path, err := b.resolver.Confirm(info.Path, info.Local, info.Remote, q); err == nil {
		info.Path = path
		t.Port.Store(int64(path.PortIndex))
	}
}

// initiate runs the active side of the handshake. It calls meanwhile once the
// request is on its way.
func (h *handshake) initiate(ctx context.Context, offer *backend.Offer, meanwhile func() error) {
	start := time.Now()
	h.Initiate(h.info.Remote, offer)
	want := h.begin(ctx)
	if err := meanwhile(); err != nil {
		h.Abandon(err)
	} else {
		h.await(ctx, want)
	}
	h.info.Steps.Handshake += time.Since(start) - h.info.Steps.Nop
}
