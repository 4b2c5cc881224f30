package local

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
)

// Connect implements [backend.Backend].
func (b *Backend) Connect(ctx context.Context, spec backend.ConnectSpec) (backend.Link, error) {
	ctx, t := b.begin(ctx)
	defer b.end(t)
	h := new(handshake)
	if err := b.persist(ctx, t, h, &spec); err != nil {
		return backend.Link{Info: h.info}, err
	}
	if !h.snubbed || !spec.Offer.Enhanced() || spec.Offer.RequireNop {
		return b.finish(h)
	}

	// A peer that knows only revision 1 closes on an enhanced request (RFC
	// 6581, section 10). A reset frees our address for the second attempt.
	_ = control(h.socket, descriptor.reset)
	h.socket.Close()
	first := h.err
	if spec.Bound != nil {
		spec.Local, spec.Bound = h.info.Local, nil
	}
	spec.Offer.MaxRevision, spec.TCPTimeout = 1, 0
	*h = handshake{info: backend.Info{FellBack: true, Steps: h.info.Steps, SYNRetries: h.info.SYNRetries}}
	err := b.persist(ctx, t, h, &spec)
	switch {
	case err == nil && h.snubbed:
		h.err = cmerr.New(cmerr.Reset, cmerr.PhaseHandshake, "%v closed the connection on our MPA request, in revision 2 and again in revision 1: it does not speak iWARP, or cannot take this request", spec.Remote)
	case cmerr.CodeOf(err) == cmerr.Refused:
		return backend.Link{Info: h.info}, cmerr.New(cmerr.Reset, cmerr.PhaseHandshake, "%w; a second connection, to try revision 1, was refused", first)
	case err != nil:
		return backend.Link{Info: h.info}, err
	}
	return b.finish(h)
}

// persist is attempt, tried again if the kernel's answer shows that an address
// or a route has changed since the look-up.
func (b *Backend) persist(ctx context.Context, t *task, h *handshake, spec *backend.ConnectSpec) error {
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
func (b *Backend) attempt(ctx context.Context, t *task, h *handshake, spec *backend.ConnectSpec) error {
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
	t.port.Store(int64(h.info.Path.PortIndex))

	start := time.Now()
	d, ipv4, err := b.sourceSocket(spec, &h.info.Path, q)
	bound := time.Now()
	h.info.Steps.Bind += bound.Sub(start)
	if err != nil {
		return err
	}
	err = b.connect(reach, h, d, ipv4, spec.Offer.DeadPeerTimeout)
	h.info.Steps.TCP += time.Since(bound)
	if h.info.Local.IsValid() {
		b.confirm(t, &h.info, q) // after a failure too: it shows whether the neighbour answered
	}
	if err != nil {
		return connectError(err, &h.info)
	}
	h.initiate(ctx, &spec.Offer)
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
		return interrupted(causeOf(ctx), cmerr.PhaseRoute, "did not connect to %v", spec.Remote)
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
		return interrupted(causeOf(ctx), failure.Phase, "stopped resolving %v", spec.Remote.Addr())
	}
	return err
}

// sourceSocket returns a socket that is bound to the path's source, and
// whether its family is IPv4.
func (b *Backend) sourceSocket(spec *backend.ConnectSpec, path *resolver.Path, q resolver.Query) (d descriptor, ipv4 bool, err error) {
	source := netip.AddrPortFrom(path.Source, spec.Local.Port())
	if spec.Bound != nil {
		if d, err = b.adoptBound(spec.Bound, q); err != nil {
			return d, false, err
		}
		family, _ := unix.GetsockoptInt(int(d), unix.SOL_SOCKET, unix.SO_DOMAIN)
		if family == unix.AF_INET && !path.Destination.Is4() {
			d.close()
			return d, false, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "an IPv4 socket cannot connect to %v", spec.Remote)
		}
		return d, family == unix.AF_INET, nil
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
	if err = cmp.Or(err, b.resolver.Control(d, q)); err == nil {
		err = unix.Bind(int(d), sockaddr(source, ipv4, path.PortIndex))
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

// adoptBound takes over a socket from Bind and gives it q's options. It sets
// SO_REUSEADDR, so that the TIME_WAIT of its connections keeps nobody out.
func (b *Backend) adoptBound(s backend.Socket, q resolver.Query) (descriptor, error) {
	d, err := adopt(s)
	if err != nil {
		return d, err
	}
	if device, _ := unix.GetsockoptString(int(d), unix.SOL_SOCKET, unix.SO_BINDTODEVICE); device == q.Device {
		q.Device = "" // setting it again would need CAP_NET_RAW
	}
	_ = d.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // works on every socket
	if err = b.resolver.Control(d, q); err != nil {
		d.close()
	}
	return d, err
}

// connect makes the TCP connection to h.info.Remote. It gives d to h, or closes it.
func (b *Backend) connect(ctx context.Context, h *handshake, d descriptor, ipv4 bool, deadPeer time.Duration) error {
	d.delayACKs()
	err := unix.Connect(int(d), sockaddr(h.info.Remote, ipv4, h.info.Path.PortIndex))
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		d.close()
		return err
	}
	socket := d.file()
	if h.info.Local, err = b.localAddr(d); err == nil {
		err = h.awaitTCP(ctx, socket, d)
	}
	if err == nil && h.info.Local == h.info.Remote {
		err = unix.ECONNREFUSED // the kernel picked the very port that nobody listens on
	}
	// The user timeout would bound the SYNs too, so it is set only now.
	if err == nil {
		err = d.tune(deadPeer)
	}
	if err != nil {
		socket.Close()
		return err
	}
	h.socket = socket
	return nil
}

// awaitTCP waits until the SYN has been answered. Within one host it already
// has been, and nothing is set up for a wait.
func (h *handshake) awaitTCP(ctx context.Context, socket *os.File, d descriptor) error {
	var info *unix.TCPInfo
	var err error
	answered := func(uintptr) bool {
		info, err = unix.GetsockoptTCPInfo(int(d), unix.IPPROTO_TCP, unix.TCP_INFO)
		return err != nil || info.State != unix.BPF_TCP_SYN_SENT
	}
	var cut error
	if !answered(0) {
		raw, _ := socket.SyscallConn()
		stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(longAgo) })
		if cut = raw.Write(answered); !stop() {
			answered(0)
			cut = causeOf(ctx)
		}
	}
	if err != nil {
		return err
	}
	h.info.SYNRetries += int(info.Total_retrans)
	if cut != nil || info.State != unix.BPF_TCP_CLOSE {
		return cut
	}
	code, err := unix.GetsockoptInt(int(d), unix.SOL_SOCKET, unix.SO_ERROR)
	if errno := unix.Errno(code); err == nil && errno != 0 && errno != unix.ECONNRESET && errno != unix.EPIPE {
		return errno
	}
	return err // a reset came after the connection was made, so the handshake reports it
}

func connectError(err error, info *backend.Info) error {
	remote, path := info.Remote, &info.Path
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case errno == unix.ECONNREFUSED:
		return cmerr.Wrap(err, cmerr.PhaseTCP, "nothing listens on %v", remote)
	case path.Origin == "" && (errno == unix.EHOSTUNREACH || cmerr.CodeOf(err) == cmerr.Timeout):
		// The asking was left to the kernel, so the neighbour's time went into TCP's.
		info.Steps.Neighbor, info.Steps.TCP = info.Steps.Neighbor+info.Steps.TCP, 0
		e := cmerr.New(cmerr.CodeOf(err), cmerr.PhaseNeighbor, "cannot reach %v: the next hop %v does not answer ARP or NDP on %s", remote, path.NextHop, path.Port)
		e.Errno = errno
		return e
	case errno == unix.EADDRNOTAVAIL:
		return cmerr.New(cmerr.InUse, cmerr.PhaseBind, "cannot connect to %v: the source port, or every free one, already has a connection to it: %w", remote, err)
	case errno == unix.EINVAL: // as for a blackhole route
		return cmerr.New(cmerr.NoRoute, cmerr.PhaseTCP, "cannot connect to %v: the kernel no longer has a route to it from %v: %w", remote, path.Source, err)
	case cmerr.CodeOf(err) == cmerr.Timeout:
		return cmerr.New(cmerr.Timeout, cmerr.PhaseTCP, "%v did not answer the TCP connection in time (%d SYNs left by %s): it is down, or a firewall drops them", remote, info.SYNRetries+1, path.Port)
	default:
		return interrupted(err, cmerr.PhaseTCP, "cannot connect to %v", remote)
	}
}

// confirm replaces the predicted path with the connection's own, and ties t to
// its port. If the route has gone meanwhile, TCP will say so.
func (b *Backend) confirm(t *task, info *backend.Info, q resolver.Query) {
	if path, err := b.resolver.Confirm(info.Path, info.Local, info.Remote, q); err == nil {
		info.Path = path
		t.port.Store(int64(path.PortIndex))
	}
}

// initiate runs the active side of the handshake.
func (h *handshake) initiate(ctx context.Context, offer *backend.Offer) {
	start := time.Now()
	h.remote = h.info.Remote
	h.step(event{trigger: initiate, offer: offer})
	h.drive(ctx)
	h.info.Steps.Handshake += time.Since(start) - h.info.Steps.Nop
}
