package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"daemon": daemonRole, "open": openRole})
	labtest.Main(m)
}

func daemonRole(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	s, err := server.Start(server.Config{Socket: args[0]})
	if err != nil {
		return err
	}
	fmt.Println("ready")
	<-ctx.Done()
	return s.Shutdown(context.Background())
}

func openRole([]string) error {
	_, err := client.Open(context.Background(), client.Config{})
	fmt.Printf("code=%s: %v\n", cmerr.CodeOf(err), err)
	return nil
}

// The tests return values with the help of must(f())(t).
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		labtest.Check(t, err)
		return v
	}
}

func errorOf[T any](_ T, err error) error { return err }

func wantError(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
	}
}

// A rig is a daemon in a process of its own, which can be killed, with its users.
type rig struct {
	t      testing.TB
	ctx    context.Context
	cfg    client.Config
	daemon *labtest.Process
}

func newRig(t testing.TB) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), labtest.Patience)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, cfg: client.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")}}
	r.start()
	return r
}

func (r *rig) start() {
	r.daemon = labtest.Self(r.t).Start(labtest.RoleCommand("daemon", r.cfg.Socket))
	r.daemon.Await("ready")
}

func (r *rig) manager() *cm.Manager {
	m := must(client.Open(r.ctx, r.cfg))(r.t)
	r.t.Cleanup(func() { m.Close() })
	return m
}

func (r *rig) embedded() *cm.Manager {
	m := must(cm.Open(cm.Config{}))(r.t)
	r.t.Cleanup(func() { m.Close() })
	return m
}

func (r *rig) admin() *client.Admin {
	a := must(client.OpenAdmin(r.ctx, r.cfg))(r.t)
	r.t.Cleanup(func() { a.Close() })
	return a
}

// dial starts to dial, and returns a way to learn the outcome.
func (r *rig) dial(m *cm.Manager, address string) func() (*cm.Conn, error) {
	var (
		conn *cm.Conn
		err  error
	)
	done := make(chan struct{})
	go func() { conn, err = m.Dial(r.ctx, address, cm.Params{PrivateData: []byte("hi")}); close(done) }()
	return func() (*cm.Conn, error) { <-done; return conn, err }
}

func (r *rig) connect(m *cm.Manager, l *cm.Listener) (active, passive *cm.Conn) {
	r.t.Helper()
	dialed := r.dial(m, fmt.Sprintf("127.0.0.1:%d", l.Addr().Port()))
	passive = must(must(l.Next(r.ctx))(r.t).Accept(r.ctx, cm.Params{}))(r.t)
	return must(dialed())(r.t), passive
}

func (r *rig) exchange(a, b *cm.Conn) {
	r.t.Helper()
	labtest.Check(r.t, a.Send(r.ctx, []byte("there")))
	labtest.Check(r.t, b.Send(r.ctx, append(must(b.RecvMessage(r.ctx))(r.t), " and back"...)))
	if got := must(a.RecvMessage(r.ctx))(r.t); string(got) != "there and back" {
		r.t.Errorf("got %q", got)
	}
}

// awaitKinds waits until the daemon lists just so many of each kind.
func (r *rig) awaitKinds(want map[client.Kind]int) (list []client.Connection) {
	r.t.Helper()
	a := r.admin()
	labtest.Eventually(r.t, func() error {
		got := map[client.Kind]int{}
		list = must(a.Connections(r.ctx))(r.t)
		for _, c := range list {
			got[c.Kind]++
		}
		if !reflect.DeepEqual(got, want) {
			return fmt.Errorf("the daemon lists %v, want %v", got, want)
		}
		return nil
	})
	return list
}

func TestFindingTheDaemon(t *testing.T) {
	dir := labtest.TempDir(t)
	own := filepath.Join(dir, "warpcm", "warpcm.sock")
	t.Setenv("XDG_RUNTIME_DIR", dir)
	t.Setenv("WARPCM_SOCKET", "")
	labtest.CheckLeaks(t)
	s := must(server.Start(server.Config{Socket: own}))(t)
	defer s.Close()
	a := must(client.OpenAdmin(t.Context(), client.Config{}))(t)
	if a.Close(); a.Socket() != own {
		t.Errorf("found %s, want the user's daemon", a.Socket())
	}
	wantError(t, errorOf(a.Connections(t.Context())), cmerr.Closed)

	// A socket that is named is the only one tried.
	leftover := must(net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/left"}))(t)
	leftover.SetUnlinkOnClose(false)
	leftover.Close()
	labtest.Check(t, os.WriteFile(dir+"/file", nil, 0o600))
	for _, name := range []string{"/missing", "/left", "/file", "/file/below"} {
		wantError(t, errorOf(client.Open(t.Context(), client.Config{Socket: dir + name})), cmerr.NoDaemon)
		t.Setenv("WARPCM_SOCKET", dir+name)
		if _, err := client.OpenAdmin(t.Context(), client.Config{}); !errors.Is(err, cmerr.NoDaemon) || !strings.Contains(err.Error(), dir+name) {
			t.Errorf("with WARPCM_SOCKET=%s: %v", dir+name, err)
		}
	}
	must(client.Open(t.Context(), client.Config{Socket: own}))(t).Close()
	wantError(t, errorOf(client.Open(t.Context(), client.Config{Socket: "/" + strings.Repeat("x", 200)})), cmerr.Invalid)

	mute := must(net.Listen("unix", dir+"/mute"))(t)
	defer mute.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantError(t, errorOf(client.Open(ctx, client.Config{Socket: dir + "/mute"})), cmerr.Timeout)
}

func TestPermissionDeniedIsNoReasonToLookFurther(t *testing.T) {
	labtest.NeedUsers(t)
	dir := labtest.TempDir(t)
	defer must(server.Start(server.Config{Socket: filepath.Join(dir, "warpcm", "warpcm.sock")}))(t).Close()
	cmd := labtest.RoleCommand("open")
	cmd.Env = append(cmd.Environ(), "XDG_RUNTIME_DIR="+dir, "WARPCM_SOCKET=")
	if out := labtest.Self(t).Start(cmd, netlab.User(61001, 61001)).Succeed(); !strings.HasPrefix(out, "code=permission: ") || !strings.Contains(out, dir) {
		t.Errorf("got %s", out)
	}
}

func TestErrorsComeThroughUnchanged(t *testing.T) {
	r := newRig(t)
	direct, through := r.embedded(), r.manager()
	rejecter := must(direct.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	go func() {
		for req, err := rejecter.Next(r.ctx); err == nil; req, err = rejecter.Next(r.ctx) {
			_ = req.RejectWith(cm.Params{PrivateData: []byte("\x00no\xff"), ORD: 3})
		}
	}()
	silent := labtest.Self(t).Listen("127.0.0.1:0").Addr().String()
	dial := func(address string, p cm.Params) func(*cm.Manager) error {
		return func(m *cm.Manager) error { return errorOf(m.Dial(r.ctx, address, p)) }
	}
	for code, fail := range map[cmerr.Code]func(*cm.Manager) error{
		cmerr.Refused:  dial("127.0.0.1:1", cm.Params{}),
		cmerr.NoRoute:  dial("203.0.113.1:1", cm.Params{}),
		cmerr.Rejected: dial(rejecter.Addr().String(), cm.Params{}),
		cmerr.Invalid:  dial("127.0.0.1:1", cm.Params{Device: "nosuch0"}),
		cmerr.InUse:    func(m *cm.Manager) error { return errorOf(m.Listen(r.ctx, silent, cm.ListenConfig{})) },
	} {
		want, _ := errors.AsType[*cmerr.Error](fail(direct))
		got, _ := errors.AsType[*cmerr.Error](fail(through))
		if want.Err = nil; want.Code != code || !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n in process: %#v\n daemon:     %#v", code, want, got)
		}
	}
}

func TestStreamingMode(t *testing.T) {
	r := newRig(t)
	m, host := r.manager(), labtest.Self(t)
	l := host.Listen("127.0.0.1:0")
	near := host.Dial(l.Addr().String())
	far := must(l.Accept())(t)
	must(near.Write([]byte("login")))(t)
	must(io.ReadFull(far, make([]byte, 5)))(t)

	initiated := make(chan *cm.Conn, 1)
	go func() {
		conn, err := m.Initiate(r.ctx, near, cm.Params{PrivateData: []byte("turning")})
		if initiated <- conn; err != nil {
			t.Error(err)
		}
	}()
	req := must(m.Respond(r.ctx, far))(t)
	if string(req.PrivateData()) != "turning" {
		t.Errorf("the private data is %q", req.PrivateData())
	}
	passive := must(req.Accept(r.ctx, cm.Params{}))(t)
	r.exchange(passive, <-initiated)
	r.awaitKinds(map[client.Kind]int{client.KindHandedOff: 2})
	labtest.Check(t, passive.Close()) // no copy of either socket keeps it open
	r.awaitKinds(map[client.Kind]int{})
}

func TestAdmin(t *testing.T) {
	r := newRig(t)
	a, m := r.admin(), r.manager()
	if s := must(a.Status(r.ctx))(t); s.PID != r.daemon.Pid() {
		t.Errorf("the status is %+v", s)
	}
	w := must(a.Watch(r.ctx))(t)
	next := func(want client.EventType) client.Event {
		t.Helper()
		e := must(w.Next())(t)
		if e.Type != want {
			t.Fatalf("got %+v, want %s", e, want)
		}
		return e
	}
	l := must(m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	listening := next(client.EventListening).Connection
	active, passive := r.connect(r.embedded(), l)
	next(client.EventRequest)

	c, want := next(client.EventEstablished).Connection, passive.Info()
	want.Steps.Daemon = 0 // which only the client can measure
	if c.Kind != client.KindHandedOff || c.PID != os.Getpid() || c.Remote != active.LocalAddr() || !reflect.DeepEqual(c.Info, want) {
		t.Errorf("the daemon has %+v\nthe owner has %+v", c, want)
	}
	labtest.Check(t, a.Disconnect(r.ctx, c.ID))
	wantError(t, errorOf(active.RecvMessage(r.ctx)), io.EOF)
	wantError(t, passive.Err(), cmerr.Closed)
	labtest.Check(t, next(client.EventDisconnected).Err)
	wantError(t, a.Disconnect(r.ctx, c.ID), cmerr.Invalid)

	active, _ = r.connect(r.embedded(), l)
	next(client.EventRequest)
	next(client.EventEstablished)
	active.QP().Abort(nil)
	wantError(t, next(client.EventDisconnected).Err, cmerr.Reset)

	dialed := r.dial(r.embedded(), l.Addr().String())
	req := must(l.Next(r.ctx))(t)
	labtest.Check(t, a.Disconnect(r.ctx, next(client.EventRequest).Connection.ID))
	wantError(t, errorOf(dialed()), cmerr.Rejected)
	wantError(t, errorOf(req.Accept(r.ctx, cm.Params{})), cmerr.Closed)
	next(client.EventFailed)

	labtest.Check(t, a.Disconnect(r.ctx, listening.ID))
	wantError(t, errorOf(l.Next(r.ctx)), cmerr.Closed)
	next(client.EventListenerClosed)

	r.daemon.Kill()
	wantError(t, errorOf(w.Next()), cmerr.NoDaemon)
}

func TestOwnerHearsWhatADisconnectLost(t *testing.T) {
	r := newRig(t)
	a, l := r.admin(), must(r.manager().Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	// In revision 1, a passive Send waits for a first message, which never comes.
	go r.embedded().Dial(r.ctx, l.Addr().String(), cm.Params{MaxRevision: 1}) //nolint:errcheck // Accept shows a failure
	qp := must(transport.NewPD().NewQP(transport.QPConfig{SendCQ: transport.NewCQ(1), CloseTimeout: time.Millisecond}))(t)
	conn := must(must(l.Next(r.ctx))(t).Accept(r.ctx, cm.Params{QP: qp}))(t)
	labtest.Check(t, qp.PostSend(transport.SendWR{Op: transport.Send, Buf: []byte("lost")}))
	for _, c := range must(a.Connections(r.ctx))(t) {
		if c.Kind == client.KindHandedOff {
			labtest.Check(t, a.Disconnect(r.ctx, c.ID))
		}
	}
	<-conn.Done()
	wantError(t, conn.Close(), cmerr.Timeout)
	labtest.Check(t, conn.Close())
}

func TestAFrozenDaemon(t *testing.T) {
	r := newRig(t)
	m := r.manager()
	l := must(r.embedded().Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	r.freeze()
	hurried := func() context.Context {
		ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	wantError(t, errorOf(m.Dial(hurried(), l.Addr().String(), cm.Params{})), cmerr.Timeout)
	wantError(t, errorOf(m.Listen(hurried(), "127.0.0.1:0", cm.ListenConfig{})), cmerr.Timeout)
	wantError(t, errorOf(m.Ports(hurried())), cmerr.Timeout)

	// What it then does for the calls that were given up is undone.
	labtest.Check(t, r.daemon.Signal(syscall.SIGCONT))
	kept := must(m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	if list := r.awaitKinds(map[client.Kind]int{client.KindListener: 1}); list[0].Local != kept.Addr() {
		t.Errorf("the daemon holds %+v", list)
	}
}

func TestNoDescriptorForTheSocket(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, _ *labtest.Host) {
		r := newRig(t)
		m := r.manager()
		l := must(m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
		var limit syscall.Rlimit
		labtest.Check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		labtest.Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
		dialed := r.dial(m, l.Addr().String())
		_, err := must(l.Next(r.ctx))(t).Accept(r.ctx, cm.Params{})
		wantError(t, errorOf(dialed()), syscall.EMFILE)
		labtest.Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		if err == nil {
			t.Error("Accept succeeded without a descriptor")
		}
		r.awaitKinds(map[client.Kind]int{client.KindListener: 1})
		r.exchange(r.connect(m, l))
	})
}
