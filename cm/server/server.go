// Package server is the warpcm daemon: the gRPC service that warpcmd runs.
//
// It sets up connections for other processes on this host. A Go program then
// gets the socket and runs the engine itself (package client), and a program in
// any other language uses a queue pair that is hosted here.
//
// Each caller is known by its user id. It sees and touches only what that user
// owns, within per-user [Limits], and whatever a call holds is freed when the
// call ends.
package server

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/local"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/resolver"
)

// Config holds a daemon's settings. The zero Config is the default.
type Config struct {
	// Socket is the path of the Unix socket, which gets mode 0660. Empty means
	// [DefaultSocket]. Its directory is made if only that is missing. A socket
	// on which nothing listens is replaced, and any other file is an error.
	Socket string
	// Group is the name or number of the group that may use the socket. Empty
	// means the process's own.
	Group string
	// AllowOtherNamespaces serves callers from other network namespaces, which
	// thereby get connections in the daemon's.
	AllowOtherNamespaces bool

	// MetricsAddr is the TCP address on which to serve Prometheus metrics, at
	// /metrics. Empty means none. If the host does not have the address yet, the
	// daemon starts without it, logs that, and serves it when it comes.
	MetricsAddr string
	// Logger gets the daemon's log, which never holds private data or messages.
	// Nil means no log. Its handler must not block.
	Logger *slog.Logger
	// DroppedLogLines, if not nil, is where that handler counts the lines that it
	// has dropped. The metrics report it.
	DroppedLogLines *atomic.Uint64

	Limits   Limits
	Resolver resolver.Config
}

const (
	// maxRequest fits 4 MiB of data with the fields around it.
	maxRequest = 4<<20 + 4<<10
	// maxPart is the most data in one response, well within what any gRPC
	// client takes by default.
	maxPart = 1 << 20

	// greetingTimeout is how long a client may take over anything that its
	// program has no part in: its first bytes, or a descriptor that it announced.
	greetingTimeout = 10 * time.Second
)

// A Server is a running daemon.
type Server struct {
	backend *local.Backend
	socket  *socketFile
	grpc    *grpc.Server
	health  *health.Server
	log     *logger
	metrics *metrics
	started time.Time

	gate    *gate
	callers callers
	quotas  *quotas
	table   *table
	memory  *memory
	events  *events
	handoff *handoffService

	// A stop has two stages. When stopping ends, no more work is taken and the
	// connections close. When stopped ends, the watchers and domains that
	// served those connections go too.
	stopping, stopped   context.Context
	beginStop, endCalls context.CancelCauseFunc
	serving             sync.WaitGroup
	closeSocket, close  func() error
	stopDeadline        atomic.Pointer[time.Time] // Shutdown's, set before stopping ends
	closed              atomic.Bool               // the calls are being cut off
	stopOutcome         stopOutcome

	extraQuiet atomic.Int64 // a time.Duration that tests add to the quietPeriod at a call's end
}

var errNotLinux error = cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "the daemon needs Linux, and this is the portable build for %s: %w", runtime.GOOS, errors.ErrUnsupported)

// Start starts a daemon for the calling thread's network namespace. Its socket takes
// calls from the moment that it exists. The caller must call [Server.Shutdown]
// or [Server.Close].
func Start(cfg Config) (_ *Server, err error) {
	if !local.PassesSockets {
		return nil, errNotLinux
	}
	if cfg.Socket == "" {
		if cfg.Socket, err = DefaultSocket(); err != nil {
			return nil, err
		}
	}
	s := &Server{log: newLogger(cfg.Logger, cfg.DroppedLogLines), events: newEvents(), health: health.NewServer()}
	if s.quotas, err = newQuotas(cfg.Limits); err != nil {
		return nil, err
	}
	if s.backend, err = local.Open(cfg.Resolver); err != nil {
		return nil, err
	}
	s.backend.Netpoll = true
	s.started = time.Now()
	ids := newIDSource(s.started)
	s.table = newTable(s.quotas, ids, s.report)
	s.memory = newMemory(s.quotas, ids)
	if s.metrics, err = startMetrics(cfg.MetricsAddr, s); err != nil {
		s.backend.Close()
		return nil, err
	}
	if s.socket, err = listenSocket(cfg.Socket, cfg.Group); err != nil {
		s.metrics.endpoint.close()
		s.backend.Close()
		return nil, err
	}
	s.serve(&cfg)
	return s, nil
}

func (s *Server) serve(cfg *Config) {
	s.stopping, s.beginStop = context.WithCancelCause(context.Background())
	s.stopped, s.endCalls = context.WithCancelCause(context.Background())
	s.closeSocket, s.close = sync.OnceValue(s.socket.Close), sync.OnceValue(s.release)
	s.socket.onError = func(err error) { s.log.failure("cannot accept a client", err) }
	_ = s.socket.reserve.fill() // Accept tries again
	s.backend.WatchPorts(func(e resolver.PortEvent) { s.events.publish(rpc.PortEvent(e)) })

	s.handoff = &handoffService{s: s, waiting: map[token]*attachment{}}
	s.gate = newGate(s, cfg.AllowOtherNamespaces)
	s.grpc = grpc.NewServer(
		grpc.Creds(s.gate),
		grpc.ForceServerCodecV2(codec{}),
		grpc.ConnectionTimeout(greetingTimeout),
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxHeaderListSize(16<<10),
		// Past this bound a client queues calls itself, so ours must come first.
		grpc.MaxConcurrentStreams(uint32(min(2*s.quotas.limits[calls], 1<<30))),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(rpc.ConnWindow),
		// A ping costs less than a call, which nothing limits either, and the
		// GOAWAY for too many would end all of the client's connections.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		// The kernel tells of a client's death. A ping could only drop one that is paused.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: math.MaxInt64}),
		grpc.WaitForHandlers(true),
	)
	pb.RegisterConnectionManagerServiceServer(s.gate, &service{s: s})
	pb.RegisterInspectionServiceServer(s.gate, &inspectionService{s: s})
	pb.RegisterHandoffServiceServer(s.gate, s.handoff)
	for name := range s.grpc.GetServiceInfo() {
		s.health.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(s.gate, s.health)
	reflection.Register(s.gate)

	caps := s.backend.Resolver().Capabilities()
	attrs := []any{"socket", cfg.Socket, "pid", os.Getpid(), "cap_net_raw", caps.NetRaw, "cap_net_admin", caps.NetAdmin, "cap_chown", caps.Chown}
	if addr := s.MetricsAddr(); addr.IsValid() {
		attrs = append(attrs, "metrics", addr.String())
	}
	s.log.Info("listening", attrs...)
	s.serving.Go(func() { _ = s.grpc.Serve(onceCloser{s.socket, s.closeSocket}) }) // it ends only when the socket is closed
}

// onceCloser lets both gRPC and the server close the socket.
type onceCloser struct {
	*socketFile
	close func() error
}

func (c onceCloser) Close() error { return c.close() }

// Socket returns the path of the daemon's socket.
func (s *Server) Socket() string { return s.socket.path }

// MetricsAddr returns the address that serves metrics, with the port that was
// picked, or the zero AddrPort while there is none.
func (s *Server) MetricsAddr() netip.AddrPort { return s.metrics.endpoint.address() }
