// Package client lets a Go program use the warpcm daemon.
//
// [Open] returns the same *cm.Manager as cm.Open does. The daemon resolves,
// connects and shakes hands, and then passes the socket to this process, which
// runs the engine. No data crosses the daemon.
//
// Established connections therefore outlive the daemon. While it is away, calls
// that need it fail with cmerr.NoDaemon, and so do unanswered requests, but a
// listener's Next goes on waiting. When it is back, the manager attaches again
// and restores its listeners on the addresses that they had.
//
// A daemon that is there but does not answer makes a call fail with cmerr.Timeout
// at its context's deadline. Without one, the limit is 30 seconds for a set-up or
// for Resolve, and 10 seconds for any other call. Only waiting for a request or an
// event has no limit.
//
// [OpenAdmin] gives an operator's view: the daemon's connections and events.
package client

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// Config says which daemon to use. The zero Config is the default.
type Config struct {
	// Socket is the path of the daemon's socket. Empty means $WARPCM_SOCKET, and
	// without that, $XDG_RUNTIME_DIR/warpcm/warpcm.sock if a daemon is there, or
	// else /run/warpcm/warpcm.sock. Both may have gRPC's form, unix:///PATH.
	Socket string
}

const (
	// streamWindow is how much the daemon may send before this side reads it.
	streamWindow = 1 << 20
	// maxResponse fits the longest list of neighbours.
	maxResponse = 64 << 20
)

// Open attaches to the daemon and returns a manager, which the caller must
// close. ctx bounds only this call, which takes 10 seconds at most.
//
// If no daemon is there, the error is cmerr.NoDaemon. If one is there but may
// not be used, it is cmerr.Permission, and no other socket is tried.
func Open(ctx context.Context, cfg Config) (*cm.Manager, error) {
	b, err := search(ctx, cfg, openBackend)
	if err != nil {
		return nil, err
	}
	return cm.NewManager(b), nil
}

// OpenOrEmbed is [Open], except that it returns cm.Open(embedded) if no daemon is
// at the default sockets. It does not do so if cfg or $WARPCM_SOCKET names a
// socket, or if a daemon is there and may not be used: those are faults to mend,
// which a quiet fallback would hide.
func OpenOrEmbed(ctx context.Context, cfg Config, embedded cm.Config) (*cm.Manager, error) {
	m, err := Open(ctx, cfg)
	if named, _ := rpc.NamedSocket(cfg.Socket); errors.Is(err, cmerr.NoDaemon) && named == "" { // a faulty name is cmerr.Invalid
		return cm.Open(embedded)
	}
	return m, err
}

func (c Config) sockets() ([]string, error) {
	named, err := rpc.NamedSocket(c.Socket)
	switch user := rpc.UserSocket(); {
	case named != "" || err != nil:
		return []string{named}, err
	case user != "" && user != rpc.SystemSocket:
		return []string{user, rpc.SystemSocket}, nil
	}
	return []string{rpc.SystemSocket}, nil
}

// search opens the first of cfg's sockets that has a daemon.
func search[T any](ctx context.Context, cfg Config, open func(context.Context, string) (T, error)) (v T, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sockets, err := cfg.sockets()
	if err != nil {
		return v, err
	}
	var tried []string
	for _, socket := range sockets {
		if v, err = open(ctx, socket); !errors.Is(err, cmerr.NoDaemon) {
			return v, err
		}
		tried = append(tried, err.Error())
	}
	e := *rpc.AsError(err)
	e.Message = strings.Join(tried, "; ")
	return v, &e
}

// dialSocket makes one Unix connection to the daemon.
func dialSocket(ctx context.Context, socket string) (*net.UnixConn, error) {
	if err := rpc.CheckSocketPath(socket); err != nil {
		return nil, err
	}
	var d net.Dialer
	conn, err := d.DialContext(ctx, "unix", socket)
	if err == nil {
		return conn.(*net.UnixConn), nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // the rest only repeats the path
	}
	switch code := cmerr.CodeOf(err); {
	case code == cmerr.Permission:
		return nil, cmerr.New(code, cmerr.PhaseDaemon, "this user may not use the daemon's socket %s, which is for its owner and its group: %w", socket, err)
	case errors.Is(err, syscall.EAGAIN):
		return nil, cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "the daemon at %s has too many clients waiting: %w", socket, err)
	case code == cmerr.Limit, code == cmerr.Canceled, code == cmerr.Timeout:
		return nil, cmerr.Wrap(err, cmerr.PhaseDaemon, "cannot reach the daemon at %s", socket)
	}
	return nil, cmerr.New(cmerr.NoDaemon, cmerr.PhaseDaemon, "no daemon is listening at %s: %w", socket, err)
}

// A channel is a gRPC connection to the daemon.
type channel struct {
	*grpc.ClientConn
	api    pb.ConnectionManagerServiceClient
	socket string
	first  atomic.Pointer[net.UnixConn] // until gRPC takes it
}

// openChannel dials by itself, because gRPC would hide the reason for a failure.
func openChannel(ctx context.Context, socket string) (*channel, error) {
	conn, err := dialSocket(ctx, socket)
	if err != nil {
		return nil, err
	}
	c := &channel{socket: socket}
	c.first.Store(conn)
	c.ClientConn, err = grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(c.dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(rpc.ConnWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponse)),
		grpc.WithDisableRetry(),
		grpc.WithUnaryInterceptor(limitCall),
	)
	if err != nil {
		conn.Close()
		return nil, cmerr.Wrap(err, cmerr.PhaseDaemon, "cannot start gRPC")
	}
	c.api = pb.NewConnectionManagerServiceClient(c)
	return c, nil
}

func (c *channel) dial(ctx context.Context, _ string) (net.Conn, error) {
	if conn := c.first.Swap(nil); conn != nil {
		return conn, nil
	}
	conn, err := dialSocket(ctx, c.socket)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (c *channel) close() {
	c.Close()
	if conn := c.first.Swap(nil); conn != nil {
		conn.Close()
	}
}

// explain turns the error of a gRPC call that was made with ctx into ours.
func (c *channel) explain(ctx context.Context, err error) error {
	if err := rpc.StatusError(err); err != nil {
		return err
	}
	switch s := status.Convert(err); {
	case ctx.Err() != nil:
		return c.gaveUp(ctx.Err())
	case s.Code() == codes.DeadlineExceeded: // the daemon's timer was the quicker
		return c.gaveUp(context.DeadlineExceeded)
	case s.Code() == codes.Canceled:
		return closedError(c.socket)
	case s.Code() == codes.Unimplemented:
		return cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "the server at %s is not warpcmd, or is too old: %q", c.socket, s.Message())
	case s.Code() == codes.ResourceExhausted:
		return cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "the call is too large for the daemon at %s: %q", c.socket, s.Message())
	}
	return c.lost(err)
}

func closedError(socket string) error {
	return cmerr.New(cmerr.Closed, cmerr.PhaseDaemon, "the connection to the daemon at %s is closed", socket)
}

func (c *channel) gaveUp(cause error) error {
	return cmerr.Wrap(cause, cmerr.PhaseDaemon, "gave up waiting for the daemon at %s", c.socket)
}

func (c *channel) lost(cause error) error {
	return cmerr.New(cmerr.NoDaemon, cmerr.PhaseDaemon, "the daemon at %s has gone away: %q", c.socket, status.Convert(cause).Message())
}
