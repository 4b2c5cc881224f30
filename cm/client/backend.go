package client

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/internal/namespace"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// A daemonBackend forwards a manager's calls to the daemon, over one session
// after another.
type daemonBackend struct {
	socket   string
	registry *backend.Registry
	ports    *backend.PortWatch   // fed by one session's reader at a time, and between sessions
	netns    *namespace.Namespace // from which every session is made
	vrf      string               // what this process's own sockets are bound to, or ""

	alive      context.Context // ends with Close
	endLife    context.CancelFunc
	attaching  chan struct{} // holds a token while a session is being made
	background sync.WaitGroup

	mu        sync.Mutex // guards the fields below
	session   *session   // the latest, which may be over
	listeners map[*listener]struct{}
	trackers  map[*tracker]struct{}
}

func openBackend(ctx context.Context, socket string) (*daemonBackend, error) {
	b := &daemonBackend{
		socket:    socket,
		registry:  backend.NewRegistry(),
		vrf:       rpc.DefaultDevice(),
		attaching: make(chan struct{}, 1),
		listeners: map[*listener]struct{}{},
		trackers:  map[*tracker]struct{}{},
	}
	b.ports, b.netns = backend.NewPortWatch(b.registry), namespace.Current()
	b.alive, b.endLife = context.WithCancel(context.Background())
	if _, err := b.current(ctx); err != nil {
		b.endLife()
		b.netns.Close()
		return nil, err
	}
	b.background.Go(b.keepAttached)
	return b, nil
}

func (b *daemonBackend) Registry() *backend.Registry { return b.registry }

func (b *daemonBackend) Close() error {
	b.registry.Shut()
	b.endLife()
	b.attaching <- struct{}{} // no session is being made, and none will be
	<-b.attaching
	b.latest().leave()
	b.background.Wait()
	b.netns.Close()
	for _, l := range b.openListeners() {
		l.end(backend.ListenerClosed(l.addr))
	}
	b.registry.Wait()
	return nil
}

// unary makes a call that needs no more than gRPC offers.
func unary[T any](ctx context.Context, b *daemonBackend, call func(context.Context, *session, *rpc.Decoder) (T, error)) (v T, err error) {
	ctx, cancel := withLimit(ctx, callTimeout)
	defer cancel()
	s, err := b.current(ctx)
	if err != nil {
		return v, err
	}
	var d rpc.Decoder
	result, err := call(ctx, s, &d)
	if err == nil {
		return decoded(s.channel, &d, result)
	}
	// A channel is closed with its session, and the session knows why.
	if err = s.explain(ctx, err); errors.Is(err, cmerr.Closed) && !s.live() {
		err = s.err
	}
	return v, err
}

func (b *daemonBackend) Resolve(ctx context.Context, dst netip.Addr, q resolver.Query) (resolver.Path, error) {
	q.Device = b.device(q.Device, nil)
	_, timed := ctx.Deadline()
	ctx, cancel := withLimit(ctx, resolveTimeout)
	defer cancel()
	return unary(ctx, b, func(ctx context.Context, s *session, d *rpc.Decoder) (resolver.Path, error) {
		m, callCtx := rpc.ResolveRequest(dst, q), ctx
		if timed && ctx.Err() == nil {
			// The daemon keeps the deadline, so that its error can name the step.
			var cancel context.CancelFunc
			left := timeLeft(ctx)
			m.TimeoutUs = rpc.Micros(left)
			callCtx, cancel = context.WithTimeout(context.WithoutCancel(ctx), max(left, left+grace))
			defer cancel()
			defer context.AfterFunc(ctx, func() {
				if errors.Is(ctx.Err(), context.Canceled) {
					cancel()
				}
			})()
		}
		reply, err := s.api.Resolve(callCtx, m)
		return d.Path(reply.GetPath()), err
	})
}

func (b *daemonBackend) Ports(ctx context.Context) ([]routing.Port, error) {
	return unary(ctx, b, func(ctx context.Context, s *session, d *rpc.Decoder) ([]routing.Port, error) {
		reply, err := s.api.ListPorts(ctx, &pb.ListPortsRequest{})
		return rpc.Map(reply.GetPorts(), d.Port), err
	})
}

func (b *daemonBackend) Neighbors(ctx context.Context) ([]resolver.Neighbor, error) {
	return unary(ctx, b, func(ctx context.Context, s *session, d *rpc.Decoder) ([]resolver.Neighbor, error) {
		reply, err := s.api.ListNeighbors(ctx, &pb.ListNeighborsRequest{})
		return rpc.Map(reply.GetNeighbors(), d.Neighbor), err
	})
}

func (b *daemonBackend) FlushNeighbors(ctx context.Context, addr netip.Addr) (int, error) {
	return unary(ctx, b, func(ctx context.Context, s *session, _ *rpc.Decoder) (int, error) {
		reply, err := s.api.FlushNeighbors(ctx, &pb.FlushNeighborsRequest{Address: rpc.Addr(addr)})
		return int(reply.GetFlushed()), err
	})
}

func (b *daemonBackend) WatchPorts(f func(resolver.PortEvent)) (stop func()) {
	return b.ports.WatchPorts(f)
}

// ready returns the session for a call that owns socket, which may be nil. It
// closes the socket if the call cannot be made, as when invalid is not nil.
func (b *daemonBackend) ready(ctx context.Context, socket backend.Socket, invalid error) (s *session, err error) {
	if err = invalid; err == nil {
		s, err = b.current(ctx)
	}
	if err == nil && ctx.Err() != nil {
		err = s.gaveUp(ctx.Err())
	}
	if err != nil {
		rpc.CloseSocket(socket)
	}
	return s, err
}

// device returns the device to ask for. The daemon's sockets do not start in this
// process's VRF, so a call that names no device names that. bound may be nil.
func (b *daemonBackend) device(given string, bound backend.Socket) string {
	if given == "" && b.vrf != "" && bound != nil {
		given = b.ports.Name(rpc.DeviceOf(bound)) // a link-local address has moved it to a port
	}
	return cmp.Or(given, b.vrf)
}

func (b *daemonBackend) Bind(ctx context.Context, spec backend.BindSpec) (backend.Socket, netip.AddrPort, error) {
	ctx, cancel := withLimit(ctx, callTimeout)
	defer cancel()
	spec.Device = b.device(spec.Device, nil)
	s, err := b.ready(ctx, nil, nil)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	a := s.call(ctx, &pb.AttachRequest{Call: &pb.AttachRequest_Bind{Bind: rpc.Bind(&spec)}}, nil)
	if a.err != nil {
		return nil, netip.AddrPort{}, a.err
	}
	var d rpc.Decoder
	addr := d.AddrPort("bound", a.GetBound())
	if d.Err() != nil || a.socket == nil {
		rpc.CloseSocket(a.socket)
		return nil, netip.AddrPort{}, s.garbled(d.Err())
	}
	return a.socket.File(), addr, nil
}

func (b *daemonBackend) Connect(ctx context.Context, spec backend.ConnectSpec) (backend.Link, error) {
	spec.Device = b.device(spec.Device, spec.Bound)
	s, err := b.ready(ctx, spec.Bound, spec.Offer.Check(spec.Offer.Enhanced()))
	if err != nil {
		return backend.Link{}, err
	}
	return b.setUp(ctx, s, &pb.AttachRequest{Call: &pb.AttachRequest_Connect{Connect: rpc.Connect(&spec, timeLeft(ctx))}}, spec.Bound)
}

func (b *daemonBackend) Initiate(ctx context.Context, socket backend.Socket, offer backend.Offer) (backend.Link, error) {
	s, err := b.ready(ctx, socket, offer.Check(offer.Enhanced()))
	if err != nil {
		return backend.Link{}, err
	}
	m := &pb.Initiate{Offer: rpc.Offer(&offer), TimeoutUs: rpc.Micros(timeLeft(ctx))}
	return b.setUp(ctx, s, &pb.AttachRequest{Call: &pb.AttachRequest_Initiate{Initiate: m}}, socket)
}

func (b *daemonBackend) Respond(ctx context.Context, socket backend.Socket) (backend.Request, error) {
	s, err := b.ready(ctx, socket, nil)
	if err != nil {
		return nil, err
	}
	m := &pb.Respond{TimeoutUs: rpc.Micros(timeLeft(ctx))}
	a := s.call(ctx, &pb.AttachRequest{Call: &pb.AttachRequest_Respond{Respond: m}}, socket)
	switch {
	case a.err != nil:
		return nil, a.err
	case a.request == nil:
		return nil, s.garbled(nil)
	}
	a.request.backend = b
	return a.request, nil
}
