//go:build interop

package interop

import (
	"context"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
	"github.com/warpcm/warpcm/transport"
)

// An attempt is a connection to the guest that has been begun.
type attempt struct {
	settled func() error // waits for the set-up, and returns its failure
	end     func()       // ends it, and may wait for that; any goroutine may call it
}

// An opener begins an attempt. One that ends by a deadline takes limit for it.
type opener func(t *testing.T, s side, limit time.Duration) attempt

// A route is one way in which a connection can end at once.
type route struct {
	name    string
	open    opener
	ways    []string
	moments []moment
	times   int // for each way and moment
}

var (
	embedded, daemon = ways[:1], ways[1:]

	established = []moment{onceEstablished}
	unfinished  = []moment{duringSetUp, beforeReply}
	always      = []moment{onceEstablished, duringSetUp, beforeReply}

	noReads = cm.Params{ORD: cm.NoReads}
	readNop = cm.Params{Nop: cm.NopRead}
)

// Without Reads an end takes seconds, so those routes are taken seldom.
var routes = []route{
	{"Close", dialThen(cm.Params{}, closeConn), ways, established, 16},
	{"Close-read-nop", dialThen(readNop, closeConn), ways, established, 4},
	{"Close-ord-0", dialThen(noReads, closeConn), ways, established, 1},
	{"Shutdown-cancelled", dialThen(cm.Params{}, shutDownAtOnce), ways, established, 4},
	{"Abort", dialThen(cm.Params{}, abort), ways, established, 16},
	{"Abort-read-nop", dialThen(readNop, abort), ways, established, 2},
	{"Abort-ord-0", dialThen(noReads, abort), ways, established, 1},
	{"dial-cancelled", dialThen(cm.Params{}, closeConn), ways, unfinished, 8},
	{"dial-cancelled-read-nop", dialThen(readNop, closeConn), ways, unfinished, 2},
	{"dial-cancelled-ord-0", dialThen(noReads, closeConn), embedded, unfinished, 1},
	{"dial-timed-out", dialBriefly, ways, unfinished, 8},
	{"manager-closed", closeManager, ways, always, 3},
	{"id-destroyed", destroyID, ways, always, 3},
	{"cmctl-doctor", cmctlExits("doctor"), ways, established, 3},
	{"cmctl-connect", cmctlExits("connect"), ways, established, 3},
	{"cmctl-connect-ord-0", cmctlExits("connect", "--ord=0"), embedded, established, 1},
	{"cmctl-SIGINT", cmctlGets(syscall.SIGINT), ways, []moment{onceEstablished, afterRequest, beforeReply}, 2},
	{"cmctl-SIGTERM", cmctlGets(syscall.SIGTERM), ways, []moment{onceEstablished, afterRequest, beforeReply}, 1},
	// Once a client has the socket, nothing can hold it open past a SIGKILL.
	{"client-killed", cmctlGets(syscall.SIGKILL), daemon, []moment{beforeReply}, 4},
	{"hosted-client-gone", openHosted, daemon, always, 4},
	{"daemon-stops", stopDaemon(dialThen(cm.Params{}, closeConn)), daemon, unfinished, 3},
	{"daemon-stops-hosted", stopDaemon(openHosted), daemon, always, 3},
}

func closeConn(conn *cm.Conn) { _ = conn.Close() }
func abort(conn *cm.Conn)     { conn.QP().Abort(nil) }

func shutDownAtOnce(conn *cm.Conn) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = conn.QP().Shutdown(ctx)
}

// newManager is rig.Manager for a manager whose connections may end badly.
func newManager(t *testing.T, s side) *cm.Manager {
	m, err := rig.Open(rig.Context(t), s.socket)
	labtest.Check(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

// dial begins a Dial, and returns the function that waits for its result.
func dial(ctx context.Context, m *cm.Manager, s side, p cm.Params) func() (*cm.Conn, error) {
	var (
		conn *cm.Conn
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		conn, err = m.Dial(ctx, s.addr.String(), p)
	}()
	return func() (*cm.Conn, error) {
		<-done
		return conn, err
	}
}

func failure(result func() (*cm.Conn, error)) func() error {
	return func() error {
		_, err := result()
		return err
	}
}

// dialThen ends by cancelling the Dial, or with end if that has succeeded.
func dialThen(p cm.Params, end func(*cm.Conn)) opener {
	return func(t *testing.T, s side, _ time.Duration) attempt {
		ctx, cancel := context.WithCancel(rig.Context(t))
		result := dial(ctx, newManager(t, s), s, p)
		return attempt{failure(result), func() {
			cancel()
			if conn, err := result(); err == nil {
				end(conn)
			}
		}}
	}
}

func dialBriefly(t *testing.T, s side, limit time.Duration) attempt {
	m := newManager(t, s)
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	result := dial(ctx, m, s, cm.Params{})
	return attempt{failure(result), func() {
		defer cancel()
		if conn, err := result(); err == nil {
			closeConn(conn)
		}
	}}
}

func closeManager(t *testing.T, s side, _ time.Duration) attempt {
	m := newManager(t, s)
	return attempt{failure(dial(rig.Context(t), m, s, cm.Params{})), func() { _ = m.Close() }}
}

func destroyID(t *testing.T, s side, _ time.Duration) attempt {
	ctx, events := rig.Context(t), rdmacm.CreateEventChannel()
	t.Cleanup(events.Destroy)
	next := func() error {
		event, err := events.GetEvent(ctx)
		if err != nil {
			return err
		}
		return event.Err
	}
	id, err := rdmacm.CreateID(newManager(t, s), events, nil)
	labtest.Check(t, err)
	labtest.Check(t, id.ResolveAddr(netip.AddrPort{}, s.addr, labtest.Patience))
	labtest.Check(t, next())
	labtest.Check(t, id.ResolveRoute(labtest.Patience))
	labtest.Check(t, next())
	labtest.Check(t, id.CreateQP(nil, transport.QPConfig{}))
	labtest.Check(t, id.Connect(&rdmacm.ConnParam{ResponderResources: 1, InitiatorDepth: 1}))
	return attempt{next, id.Destroy}
}

func startCmctl(t *testing.T, s side, args ...string) *labtest.Process {
	return s.host.Start(exec.Command(labtest.Build(t, "cmd/cmctl"), append(args, s.addr.String(), s.flag())...))
}

func cmctlExits(args ...string) opener {
	return func(t *testing.T, s side, _ time.Duration) attempt {
		return attempt{startCmctl(t, s, args...).Wait, func() {}}
	}
}

// cmctlGets sends a signal to a cmctl that would wait for a message.
func cmctlGets(sig os.Signal) opener {
	return func(t *testing.T, s side, _ time.Duration) attempt {
		ctx, p := rig.Context(t), startCmctl(t, s, "connect", "--recv=1")
		return attempt{func() error {
			_, err := p.Process.Await(ctx, regexp.MustCompile(`(?i)established|connected`))
			return err
		}, func() { signalAndWait(ctx, t, p, sig) }}
	}
}

func signalAndWait(ctx context.Context, t *testing.T, p *labtest.Process, sig os.Signal) {
	if err := p.Signal(sig); err != nil {
		t.Errorf("%v: %v", p, err)
	}
	select {
	case <-p.Done():
	case <-ctx.Done():
		t.Errorf("%v is still running after the signal %q", p, sig)
	}
}

// openHosted has the daemon host the queue pair, and ends by dropping the socket
// to the daemon.
func openHosted(t *testing.T, s side, _ time.Duration) attempt {
	conn, err := grpc.NewClient("unix://"+s.socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	labtest.Check(t, err)
	call, err := pb.NewConnectionManagerServiceClient(conn).Open(rig.Context(t))
	labtest.Check(t, err)
	labtest.Check(t, call.Send(&pb.OpenRequest{Operation: &pb.OpenRequest_Connect{Connect: &pb.Connect{Remote: s.addr.String()}}}))
	return attempt{func() error {
		_, err := call.Recv()
		return err
	}, func() { _ = conn.Close() }}
}

// stopDaemon gives an attempt a daemon of its own, and ends by stopping that.
func stopDaemon(open opener) opener {
	return func(t *testing.T, s side, limit time.Duration) attempt {
		var p *labtest.Process
		s.socket, p = rig.StartDaemon(t, s.host, labtest.Build(t, "cmd/warpcmd"))
		p.Await("listening")
		ctx, a := rig.Context(t), open(t, s, limit)
		return attempt{a.settled, func() {
			signalAndWait(ctx, t, p, syscall.SIGTERM)
			a.end()
		}}
	}
}
