package local

import (
	"context"
	"errors"
	"net/netip"
	"runtime"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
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
	if spec.TCPTimeout == 0 {
		ctx = b.registry.BeginPart(ctx, &c.Call, 0)
	} else { // the caller has other addresses to try
		ctx = b.registry.Begin(ctx, &c.Call, 0)
	}
	defer c.End()
	t, h := &c.Task, &c.handshake
	if err := b.attemptFromAnyPort(ctx, t, h, &spec); err != nil {
		return backend.Link{Info: h.info}, err
	}
	if !h.ShouldFallBack() {
		return b.finish(h)
	}

	// A reset frees our address for the second attempt.
	h.socket.reset()
	h.socket.Close()
	first := h.Err()
	if spec.Bound != nil {
		source := h.info.Local.Addr()
		if spec.Local.Addr().IsUnspecified() {
			source = spec.Local.Addr() // to be routed as before
		}
		spec.Local, spec.Bound = netip.AddrPortFrom(source, h.info.Local.Port()), nil
	}
	spec.Offer.MaxRevision, spec.TCPTimeout = 1, 0
	*h = handshake{info: backend.Info{FellBack: true, Steps: h.info.Steps, SYNRetries: h.info.SYNRetries}}
	err := b.attemptFromAnyPort(ctx, t, h, &spec)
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

// attemptFromAnyPort is attemptWithRetries, which tries source ports itself if the
// kernel finds none. Linux never picks one that was ever bound by number while any
// connection remains on it, even in TIME_WAIT, although it lets us share it.
func (b *Backend) attemptFromAnyPort(ctx context.Context, t *backend.Task, h *handshake, spec *backend.ConnectSpec) error {
	err := b.attemptWithRetries(ctx, t, h, spec)
	if !errors.Is(err, cmerr.InUse) || spec.Bound != nil || spec.Local.Port() != 0 {
		return err
	}
	from := *spec
	for _, port := range b.someSourcePorts() {
		from.Local, h.info.Local = netip.AddrPortFrom(spec.Local.Addr(), port), netip.AddrPort{}
		if err := b.attempt(ctx, t, h, &from); !errors.Is(err, cmerr.InUse) {
			return err
		}
	}
	h.info.Local = netip.AddrPort{}
	hint := ""
	if runtime.GOOS == "linux" {
		hint = " (see net.ipv4.ip_local_port_range)"
	}
	return cmerr.New(cmerr.InUse, cmerr.PhaseBind,
		"cannot connect to %v: this host has run out of source ports, as each is bound or has a connection to that peer, live or in TIME_WAIT%s: %w",
		spec.Remote, hint, syscall.EADDRNOTAVAIL)
}

// attemptWithRetries is attempt, tried again if the kernel's answer shows that
// an address or a route has changed since the look-up.
func (b *Backend) attemptWithRetries(ctx context.Context, t *backend.Task, h *handshake, spec *backend.ConnectSpec) error {
	const tries = 3
	for try := 1; ; try++ {
		err := b.attempt(ctx, t, h, spec)
		if err == nil || try == tries || spec.Bound != nil || errors.Is(err, cmerr.InUse) ||
			!errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENODEV) {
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
	q.Unbound = !q.Source.IsValid() || q.Source.IsUnspecified()
	h.info.Remote = spec.Remote
	if err := b.prepare(reach, h, spec, q); err != nil {
		if spec.Bound != nil {
			spec.Bound.Close()
		}
		return err
	}
	b.follow(t, &h.info, q)

	start := time.Now()
	d, err := b.newDialer(spec, &h.info.Path, q)
	bound := time.Now()
	h.info.Steps.Bind += bound.Sub(start)
	if err != nil {
		return b.diagnose(err, spec.Remote, q)
	}
	err = b.connect(reach, h, d)
	if err == nil && h.info.Local == h.info.Remote {
		// The kernel picked the very port that nobody listens on. A TIME_WAIT there
		// would keep the server from starting.
		h.socket.reset()
		h.socket.Close()
		err = syscall.ECONNREFUSED
	}
	h.connected = time.Now()
	h.info.Steps.TCP += h.connected.Sub(bound)
	if err != nil {
		if h.info.Local.IsValid() {
			b.confirm(t, &h.info, q) // it shows whether the neighbour answered
		}
		return b.diagnose(connectError(err, &h.info), spec.Remote, q)
	}
	h.initiate(ctx, &spec.Offer, func() {
		b.confirm(t, &h.info, q)
		h.socket.limitSilence(spec.Offer.DeadPeerTimeout) // any sooner, and the user timeout would bound the SYNs too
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
	switch cmerr.CodeOf(err) {
	case "", cmerr.Invalid, cmerr.Timeout, cmerr.Canceled, cmerr.Closed:
	default: // TCP has the last word
		path, err = resolver.Path{Destination: spec.Remote.Addr(), Source: q.Source, RouteTime: time.Since(start)}, nil
	}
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

// diagnose returns the routing tables' reason for a failure to connect, if they show one.
func (b *Backend) diagnose(err error, remote netip.AddrPort, q resolver.Query) error {
	switch cmerr.CodeOf(err) {
	case cmerr.Refused, cmerr.Canceled, cmerr.Closed, cmerr.PortRemoved:
		return err
	}
	if why := b.resolver.Diagnose(remote.Addr(), q); errors.Is(why, cmerr.NoRoute) || errors.Is(why, cmerr.Unreachable) {
		return why
	}
	return err
}

// confirm replaces the predicted path with the connection's own, and ties t to it.
// If the route has gone meanwhile, TCP will say so.
func (b *Backend) confirm(t *backend.Task, info *backend.Info, q resolver.Query) {
	if path, err := b.resolver.Confirm(info.Path, info.Local, info.Remote, q); err == nil {
		info.Path = path
		b.follow(t, info, q)
	}
}

// sourceFor returns what a new socket must bind, or the zero AddrPort. With no source
// given it stays unbound as plain TCP's does, since binding can change its route.
func sourceFor(path *resolver.Path, q resolver.Query) netip.AddrPort {
	switch {
	case !q.Unbound:
		return netip.AddrPortFrom(path.Source, q.SourcePort)
	case q.SourcePort == 0:
		return netip.AddrPort{}
	case path.Destination.Is4():
		return netip.AddrPortFrom(netip.IPv4Unspecified(), q.SourcePort)
	default:
		return netip.AddrPortFrom(netip.IPv6Unspecified(), q.SourcePort)
	}
}

// initiate runs the active side of the handshake. It calls meanwhile once the
// request is on its way.
func (h *handshake) initiate(ctx context.Context, offer *backend.Offer, meanwhile func()) {
	start := time.Now()
	h.Initiate(h.info.Remote, offer)
	want := h.begin(ctx)
	meanwhile()
	h.await(ctx, want)
	h.info.Steps.Handshake += time.Since(start) - h.info.Steps.Nop
}

func connectError(err error, info *backend.Info) error {
	remote, path := info.Remote, &info.Path
	errno := errnoOf(err)
	switch e, _ := errors.AsType[*cmerr.Error](err); {
	case e != nil && e.Phase == cmerr.PhaseBind:
		return err
	case errno == syscall.ECONNREFUSED:
		return cmerr.Wrap(err, cmerr.PhaseTCP, "nothing listens on %v", remote)
	case path.Origin == "" && path.NextHop.IsValid() && (errno == syscall.EHOSTUNREACH || cmerr.CodeOf(err) == cmerr.Timeout):
		// The asking was left to the kernel, so the neighbour's time went into TCP's.
		info.Steps.Neighbor, info.Steps.TCP = info.Steps.Neighbor+info.Steps.TCP, 0
		e := cmerr.New(cmerr.CodeOf(err), cmerr.PhaseNeighbor, "cannot reach %v: the next hop %v does not answer ARP or NDP on %s", remote, path.NextHop, path.Port)
		e.Errno = errno
		return e
	case errno == syscall.EADDRNOTAVAIL:
		return cmerr.New(cmerr.InUse, cmerr.PhaseBind, "cannot connect to %v: the source port already has a connection to it: %w", remote, err)
	case errno == syscall.EINVAL: // as for a blackhole route
		return cmerr.New(cmerr.NoRoute, cmerr.PhaseTCP, "cannot connect to %v: the kernel no longer has a route to it from %v: %w", remote, path.Source, err)
	case cmerr.CodeOf(err) == cmerr.Timeout:
		return cmerr.New(cmerr.Timeout, cmerr.PhaseTCP, "%v did not answer the TCP connection in time (%d SYNs left by %s): it is down, or a firewall drops them", remote, info.SYNRetries+1, path.Port)
	default:
		return mpa.Interrupted(err, cmerr.PhaseTCP, "cannot connect to %v", remote)
	}
}

// sourceError explains why a connection's source could not be bound.
func sourceError(err error, source, remote netip.AddrPort) error {
	if errnoOf(err) == syscall.EADDRNOTAVAIL { // the resolver has just seen the address
		return cmerr.New(cmerr.NoRoute, cmerr.PhaseBind, "cannot connect to %v: the source address %v was removed: %w", remote, source.Addr(), err)
	}
	return bindError(err, source)
}
