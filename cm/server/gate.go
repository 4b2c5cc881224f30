package server

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// A refused caller is kept just long enough to hear why, and only so many are.
const (
	refusedLifetime = 5 * time.Second
	maxRefused      = 256
)

// A gate decides who may call. As gRPC's transport credentials it identifies
// each connection's process, and as the registrar of services it guards each call.
type gate struct {
	s        *Server
	own      uint64 // the daemon's network namespace, or 0 if the kernel cannot tell
	admitAny bool   // of the network namespaces
	refused  atomic.Int32

	// When open ends, so do the connections that have made no call. gRPC's stop
	// would wait for their greetings.
	open context.Context
	shut context.CancelFunc
}

func newGate(s *Server, allowOtherNamespaces bool) *gate {
	g := &gate{s: s, own: namespaceOf(s.socket), admitAny: allowOtherNamespaces}
	g.open, g.shut = context.WithCancel(context.Background())
	if g.own == 0 && !g.admitAny {
		s.log.Warn("this kernel cannot tell a caller's network namespace (Linux 5.14 can), so none is refused for it")
	}
	return g
}

// ServerHandshake identifies the caller, and takes a connection that is for
// descriptors away from gRPC.
func (g *gate) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	short, unaffordable := raw.(unaffordableConn)
	conn := short.UnixConn
	if !unaffordable {
		conn = raw.(*net.UnixConn)
	}
	id, err := identify(conn)
	if err != nil {
		g.s.log.failure("cannot identify a client", err)
		return nil, nil, err
	}
	c := &caller{identity: id, admin: id.uid == 0 || id.uid == ownUID, refusal: short.refusal, unaffordable: unaffordable}
	client, err := g.admit(conn, c)
	if err != nil {
		return nil, nil, err
	}
	c.greeted = context.AfterFunc(g.open, func() { conn.Close() })
	client.greeted = c.greeted
	c.connected, client.leave = context.WithCancel(context.Background())
	first, err := peekByte(conn)
	if err == nil && first != rpc.Preface[0] {
		if c.refusal == nil {
			g.s.callers.add(c)
		}
		return client, c, nil
	}
	// A connection for sockets is part of an Attach call, and counts as that.
	defer client.release()
	defer c.greeted()
	if err == nil {
		err = g.dispatch(conn, c, client.release)
	}
	if err != nil {
		return nil, nil, err
	}
	return nil, nil, credentials.ErrConnDispatched
}

// dispatch serves a connection that carries descriptors. Unless it fails, gRPC is not to close that.
func (g *gate) dispatch(conn *net.UnixConn, c *caller, release func()) error {
	in := &descriptorReader{conn: conn}
	closeDescriptor := sync.OnceFunc(in.close)
	defer closeDescriptor()
	var preface [len(rpc.Preface)]byte
	if err := in.readFull(preface[:]); err != nil {
		return err
	}
	switch string(preface[:]) {
	case rpc.Preface:
		return g.s.handoff.join(conn, c)
	case sharePreface:
		g.s.share(in, conn, c)
		closeDescriptor()
		release() // before the client can come again
		return conn.Close()
	default:
		return invalid("the connection starts with %q, which is no preface", preface)
	}
}

// admit counts the connection against its user, or sets c.refusal.
func (g *gate) admit(conn *net.UnixConn, c *caller) (*clientConn, error) {
	if !g.admitAny && namespaceOf(conn) != g.own {
		c.refusal = cmerr.New(cmerr.Permission, cmerr.PhaseDaemon,
			"the daemon at %s serves another network namespace than the caller's: start a daemon in the caller's, "+
				"or give this one --allow-other-namespaces to connect from the daemon's", g.s.socket.path)
	} else if c.refusal == nil {
		c.refusal = g.s.quotas.take(c.uid, clients, 1)
	}
	if c.refusal == nil {
		return &clientConn{UnixConn: conn, reserve: &g.s.socket.reserve, release: sync.OnceFunc(func() { g.s.quotas.give(c.uid, clients, 1) })}, nil
	}
	if g.refused.Add(1) > maxRefused {
		g.refused.Add(-1)
		return nil, c.refusal
	}
	expiry := time.AfterFunc(refusedLifetime, func() { conn.Close() })
	return &clientConn{UnixConn: conn, reserve: &g.s.socket.reserve, release: sync.OnceFunc(func() { expiry.Stop(); g.refused.Add(-1) })}, nil
}

// A clientConn stops being counted when it is closed.
type clientConn struct {
	*net.UnixConn
	reserve *fdReserve
	release func()
	greeted func() bool
	leave   func()
}

func (c *clientConn) Close() error {
	c.release()
	c.greeted()
	c.leave()
	err := c.UnixConn.Close()
	_ = c.reserve.fill() // before anything else takes the descriptor
	return err
}

func (*gate) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}

func (*gate) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "peercred"}
}

func (g *gate) Clone() credentials.TransportCredentials { return g }
func (*gate) OverrideServerName(string) error           { return nil }

// RegisterService implements grpc.ServiceRegistrar. An interceptor would see a unary call
// only once gRPC had taken its request, so each method is registered as a stream.
func (g *gate) RegisterService(service *grpc.ServiceDesc, impl any) {
	guarded := *service
	guarded.Methods, guarded.Streams = nil, slices.Clone(service.Streams)
	for _, method := range service.Methods {
		guarded.Streams = append(guarded.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: func(impl any, ss grpc.ServerStream) error {
			response, err := method.Handler(impl, ss.Context(), ss.RecvMsg, nil)
			if err != nil {
				return err
			}
			return ss.SendMsg(response)
		}})
	}
	for i, method := range guarded.Streams {
		name := "/" + service.ServiceName + "/" + method.StreamName
		guarded.Streams[i].Handler = func(impl any, ss grpc.ServerStream) error { return g.guard(name, &method, impl, ss) }
	}
	g.s.grpc.RegisterService(&guarded, impl)
}

// GetServiceInfo is for the reflection service.
func (g *gate) GetServiceInfo() map[string]grpc.ServiceInfo { return g.s.grpc.GetServiceInfo() }

// guard runs a call if its caller may make one, and turns its error into a status.
func (g *gate) guard(name string, method *grpc.StreamDesc, impl any, ss grpc.ServerStream) error {
	ctx := ss.Context()
	c := callerOf(ctx)
	c.greeted()
	err := c.refusal
	if err == nil {
		m := newMeter(ss, account{g.s.quotas, c.uid}, !method.ClientStreams)
		err = m.charge(calls, 1)
		if err == nil && (name == pb.ConnectionManagerService_Load_FullMethodName || name == pb.ConnectionManagerService_Store_FullMethodName) {
			err = m.beginTransfer()
		}
		if err == nil {
			err = method.Handler(impl, m)
		}
		m.end(c.connected)
	}
	if _, isStatus := status.FromError(err); isStatus { // success, or gRPC's own error
		return err
	}
	g.s.noteRefusal(c, name, err)
	if b, err := proto.Marshal(rpc.Error(err)); err == nil {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(rpc.ErrorTrailer, string(b))) // fails only if the client has gone
	}
	return rpc.Status(err).Err()
}
