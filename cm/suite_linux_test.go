package cm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/internal/local"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

// The tests in this package are one behavioural suite. Each runs against every
// way of opening a manager, and fails if it leaves a goroutine or a descriptor.
var backends = []opener{{"local", openLocal}}

type opener struct {
	name string
	open func(testing.TB) *cm.Manager
}

// portable is set by the build tag of that name, which has no daemon.
const portable = !local.PassesSockets

func TestMain(m *testing.M) {
	if !portable {
		backends = append(backends, opener{"daemon", openThroughDaemon})
	}
	labtest.Roles(map[string]func([]string) error{"serve": serve, "daemon": daemon, "dial": dialAndPrint})
	labtest.Main(m)
}

func openLocal(t testing.TB) *cm.Manager {
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

// serve is a peer in a process of its own. It holds the connections that it
// accepts on args[0] until it is killed.
func serve(args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*labtest.Patience)
	defer cancel()
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	l, err := m.Listen(ctx, args[0], cm.ListenConfig{})
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr())
	for {
		req, err := l.Next(ctx)
		if err != nil {
			return err
		}
		if _, err := req.Accept(ctx, cm.Params{}); err == nil {
			fmt.Println("accepted")
		}
	}
}

// A rig is one test's manager, with shorthands that end the test on failure.
type rig struct {
	*testing.T
	m   *cm.Manager
	ctx context.Context
}

func newRig(t *testing.T, open func(testing.TB) *cm.Manager) *rig {
	labtest.CheckLeaks(t)
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	return &rig{t, open(t), ctx}
}

// suite runs f on loopback.
func suite(t *testing.T, f func(r *rig)) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) { f(newRig(t, b.open)) })
	}
}

// networkSuite runs f in a process of its own, on a host that is 192.0.2.1 and
// has a link to peer, 192.0.2.2.
func networkSuite(t *testing.T, f func(r *rig, self, peer *labtest.Host)) {
	t.Parallel()
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			labtest.Run(t, func(t *testing.T, self *labtest.Host) {
				peer := labtest.NewHost(t, "peer")
				labtest.Pair(self, peer, 1500)
				f(newRig(t, b.open), self, peer)
			})
		})
	}
}

func (r *rig) run(name string, f func(r *rig)) {
	r.Run(name, func(t *testing.T) { f(&rig{t, r.m, r.ctx}) })
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// fails checks err's code, its phase unless that is empty, and its message.
func (r *rig) fails(err error, code cmerr.Code, phase cmerr.Phase, text string) {
	r.Helper()
	_ = r.failure(err, code, phase, text)
}

// failure is fails, for a caller that looks further.
func (r *rig) failure(err error, code cmerr.Code, phase cmerr.Phase, text string) *cmerr.Error {
	r.Helper()
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok {
		r.Fatalf("got %v, want a %s error", err, code)
	}
	if e.Code != code || phase != "" && e.Phase != phase || !strings.Contains(e.Message, text) {
		r.Fatalf("got %s/%s %q, want %s/%s with %q", e.Code, e.Phase, e.Message, code, phase, text)
	}
	return e
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) listen(cfg cm.ListenConfig) *cm.Listener {
	r.Helper()
	return r.listenOn("127.0.0.1:0", cfg)
}

func (r *rig) listenOn(address string, cfg cm.ListenConfig) *cm.Listener {
	r.Helper()
	l, err := r.m.Listen(r.ctx, address, cfg)
	r.ok(err)
	r.Cleanup(func() { l.Close() })
	return l
}

func (r *rig) next(l *cm.Listener) *cm.Request {
	r.Helper()
	req, err := l.Next(r.ctx)
	r.ok(err)
	return req
}

// background starts f, and returns a function that waits for its results.
func background[T any](f func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = f()
	}()
	return func() (T, error) {
		<-done
		return value, err
	}
}

type pending = func() (*cm.Conn, error)

func (r *rig) dial(ctx context.Context, addr fmt.Stringer, p cm.Params) pending {
	return background(func() (*cm.Conn, error) { return r.m.Dial(ctx, addr.String(), p) })
}

func (r *rig) accept(ctx context.Context, req *cm.Request, p cm.Params) pending {
	return background(func() (*cm.Conn, error) { return req.Accept(ctx, p) })
}

func (r *rig) conn(wait pending) *cm.Conn {
	r.Helper()
	c, err := wait()
	r.ok(err)
	return c
}

func errOf[T any](_ T, err error) error { return err }

// connect returns both ends of a connection through l.
func (r *rig) connect(l *cm.Listener, active, passive cm.Params) (client, server *cm.Conn) {
	r.Helper()
	dialed := r.dial(r.ctx, l.Addr(), active)
	server = r.conn(r.accept(r.ctx, r.next(l), passive))
	return r.conn(dialed), server
}

// talk sends a message from one end to the other.
func (r *rig) talk(from, to *cm.Conn) {
	r.Helper()
	r.ok(from.Send(r.ctx, []byte("hello")))
	r.hear(to, "hello")
}

func (r *rig) hear(c *cm.Conn, want string) {
	r.Helper()
	if got, err := c.RecvMessage(r.ctx); err != nil || string(got) != want {
		r.Fatalf("received %q, %v; want %q", got, err, want)
	}
}

// end waits for the connection's end and returns the reason.
func (r *rig) end(c *cm.Conn) error {
	r.Helper()
	select {
	case <-c.Done():
	case <-r.ctx.Done():
		r.Fatal("the connection did not end")
	}
	return c.Err()
}

func (r *rig) tcpListener() net.Listener {
	r.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	r.ok(err)
	r.Cleanup(func() { l.Close() })
	return l
}

func (r *rig) script(c net.Conn, err error) *scriptpeer.Peer {
	r.Helper()
	r.ok(err)
	r.Cleanup(func() { c.Close() })
	return scriptpeer.New(c)
}

// scriptedClient returns a scripted peer that has connected to l.
func (r *rig) scriptedClient(l *cm.Listener) *scriptpeer.Peer {
	r.Helper()
	return r.script(net.Dial("tcp", l.Addr().String()))
}

// scriptedServer starts a Dial, and returns the scripted peer that it reached.
func (r *rig) scriptedServer(ctx context.Context, p cm.Params) (*scriptpeer.Peer, pending) {
	r.Helper()
	l := r.tcpListener()
	dialed := r.dial(ctx, l.Addr(), p)
	return r.script(l.Accept()), dialed
}

// request sends f from a scripted peer, and returns what the listener makes of it.
func (r *rig) request(l *cm.Listener, f scriptpeer.Frame) (*scriptpeer.Peer, *cm.Request) {
	r.Helper()
	peer := r.scriptedClient(l)
	r.ok(peer.SendFrame(f))
	return peer, r.next(l)
}

func (r *rig) frame(peer *scriptpeer.Peer) scriptpeer.Frame {
	r.Helper()
	f, err := peer.RecvFrame()
	r.ok(err)
	return f
}

func (r *rig) segment(peer *scriptpeer.Peer) scriptpeer.Segment {
	r.Helper()
	s, err := peer.Recv()
	r.ok(err)
	return s
}

func (r *rig) terminated(peer *scriptpeer.Peer, want scriptpeer.Cause) {
	r.Helper()
	if term, err := peer.RecvTerminate(); err != nil || term.Cause != want {
		r.Fatalf("got Terminate %v, %v; want %v", term.Cause, err, want)
	}
}

// terminatedAsResponder is terminated for a peer that awaits a nop, and so is
// left to close first.
func (r *rig) terminatedAsResponder(peer *scriptpeer.Peer, want scriptpeer.Cause) {
	r.Helper()
	r.ok(peer.Conn.(*net.TCPConn).CloseWrite())
	r.terminated(peer, want)
}

// dropped waits until the other side has closed or reset, having sent nothing.
func (r *rig) dropped(peer *scriptpeer.Peer) {
	r.Helper()
	r.ok(peer.Conn.SetReadDeadline(time.Now().Add(labtest.Patience)))
	if n, err := io.Copy(io.Discard, peer.Conn); n != 0 || cmerr.CodeOf(err) == cmerr.Timeout {
		r.Fatalf("read %d bytes and then %v; want only a close", n, err)
	}
}

// peerToPeer returns the enhanced word that names a set of nops.
func peerToPeer(set cm.Nop) *scriptpeer.Enhanced {
	return &scriptpeer.Enhanced{
		PeerToPeer: true, IRD: 8, ORD: 8,
		WriteNop: set&cm.NopWrite != 0, ReadNop: set&cm.NopRead != 0, SendNop: set&cm.NopSend != 0,
	}
}
