package server_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestTheSocketFile(t *testing.T) {
	labtest.CheckLeaks(t)
	dir := labtest.TempDir(t)
	at := func(name string) server.Config { return server.Config{Socket: filepath.Join(dir, name)} }
	leftover := must(net.ListenUnix("unix", &net.UnixAddr{Name: at("left").Socket}))(t)
	leftover.SetUnlinkOnClose(false)
	leftover.Close()
	labtest.Check(t, errors.Join(os.WriteFile(at("file").Socket, []byte("keep"), 0o600), os.Mkdir(at("dir").Socket, 0o700), os.Symlink("left", at("link").Socket)))

	for _, name := range []string{"file", "dir", "link"} {
		before := must(os.Lstat(at(name).Socket))(t)
		wantError(t, errorOf(server.Start(at(name))), cmerr.InUse)
		if !os.SameFile(before, must(os.Lstat(at(name).Socket))(t)) {
			t.Errorf("%s was replaced", name)
		}
	}
	for _, cfg := range []server.Config{
		at("a/b/c"), at(strings.Repeat("x", 108)), {Socket: "@abstract"},
		{Socket: at("x").Socket, Group: "no such group"}, {Socket: at("x").Socket, MetricsAddr: "127.0.0.1"}, {Socket: at("x").Socket, Limits: server.Limits{Calls: -1}},
	} {
		wantError(t, errorOf(server.Start(cfg)), cmerr.Invalid)
	}

	// Of several daemons that find a leftover at once, one gets the socket.
	var (
		starting sync.WaitGroup
		started  = make(chan *server.Server, 8)
	)
	for range cap(started) {
		starting.Go(func() {
			if s, err := server.Start(at("left")); err == nil {
				started <- s
			} else {
				wantError(t, err, cmerr.InUse)
			}
		})
	}
	if starting.Wait(); len(started) != 1 {
		t.Fatalf("%d daemons started", len(started))
	}
	first := <-started
	connectTo(t, first.Socket()).list()

	// A daemon does not remove its successor's socket.
	labtest.Check(t, os.Remove(first.Socket()))
	second := must(server.Start(at("left")))(t)
	labtest.Check(t, first.Close())
	connectTo(t, second.Socket()).list()
	labtest.Check(t, second.Close())

	for _, name := range []string{"new/d.sock", strings.Repeat("x", 106-len(dir))} {
		s := must(server.Start(at(name)))(t)
		connectTo(t, s.Socket()).list()
		labtest.Check(t, s.Close())
	}
	if left := must(filepath.Glob(dir + "/*"))(t); len(left) != 4 {
		t.Errorf("the directory holds %v, want only file, dir, link and new", left)
	}
}

func TestGracefulStop(t *testing.T) {
	labtest.CheckLeaks(t)
	s := startDaemon(t, server.Config{})
	u, m := connectTo(t, s.Socket()), embedded(t)
	health := must(grpc_health_v1.NewHealthClient(u.conn).Watch(u.ctx, &grpc_health_v1.HealthCheckRequest{Service: "warpcm.v1.ConnectionManagerService"}))(t)
	if got := must(health.Recv())(t).Status; got != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("the health is %v", got)
	}
	conn, peer := u.pair(m, u.domain())
	conn.post(send(1, []byte("last"), false))
	conn.completion(1)
	l := u.listen()
	_, dialed := u.request(m, l, cm.Params{})
	silent := labtest.Self(t).Listen("127.0.0.1:0")
	connecting := u.open(connect(silent.Addr().String()))
	defer must(silent.Accept())(t).Close()
	events := u.watch()

	labtest.Check(t, s.Shutdown(u.ctx))
	if got := must(peer.RecvMessage(u.ctx))(t); string(got) != "last" {
		t.Errorf("the peer got %q", got)
	}
	wantError(t, errorOf(peer.RecvMessage(u.ctx)), io.EOF)
	wantError(t, errorOf(dialed()), cmerr.Rejected)
	wantError(t, errorOf(os.Lstat(s.Socket())), os.ErrNotExist)
	for _, err := range []error{conn.end(), connecting.end(), errorOf(l.stream.Recv())} {
		wantStatus(t, err, codes.Unavailable, "the daemon is stopping")
	}
	for range 4 { // the watcher hears of every end before its own
		must(events.Recv())(t)
	}
	wantStatus(t, errorOf(events.Recv()), codes.Unavailable, "the daemon is stopping")
	if got := must(health.Recv())(t).Status; got != grpc_health_v1.HealthCheckResponse_NOT_SERVING {
		t.Errorf("after the stop, the health is %v", got)
	}
}

func TestAStopIsBounded(t *testing.T) {
	s := startDaemon(t, server.Config{})
	u := connectTo(t, s.Socket())
	u.deafPeer()

	ctx, cancel := context.WithTimeout(u.ctx, 50*time.Millisecond)
	defer cancel()
	if err := s.Shutdown(ctx); err == nil || !strings.Contains(err.Error(), "1 hosted connections had not closed") {
		t.Errorf("Shutdown returned %v", err)
	}
}

func TestASilentClientDoesNotHoldUpAStop(t *testing.T) {
	s := startDaemon(t, server.Config{})
	for _, greeting := range []string{"", "PRI", "W"} {
		conn := must(net.Dial("unix", s.Socket()))(t)
		defer conn.Close()
		must(conn.Write([]byte(greeting)))(t)
	}
	connectTo(t, s.Socket()).list() // so the daemon has accepted those
	start := time.Now()
	if labtest.Check(t, s.Close()); time.Since(start) > 7*time.Second {
		t.Error("the stop waited for the greetings to time out")
	}
}

func TestIDsOfAnEarlierDaemonNameNothing(t *testing.T) {
	m := embedded(t)
	populate := func(s *server.Server) (u *user, listener, request, region uint64) {
		u = connectTo(t, s.Socket())
		l := u.listen()
		req, _ := u.request(m, l, cm.Params{})
		return u, l.Id, req.Id, u.register(u.domain(), 1).RegionId
	}
	earlier := startDaemon(t, server.Config{})
	_, listener, request, region := populate(earlier)
	labtest.Check(t, earlier.Close())

	u, first, _, last := populate(startDaemon(t, server.Config{}))
	if first <= region || last >= 1<<53 {
		t.Errorf("after id %d, the next daemon gives %d to %d", region, first, last)
	}
	for _, err := range []error{
		u.open(accept(request)).end(),
		errorOf(u.Disconnect(u.ctx, &pb.DisconnectRequest{Id: listener})),
		errorOf(u.Store(u.ctx, &pb.StoreRequest{RegionId: region, Data: []byte{1}})),
	} {
		wantStatus(t, err, codes.NotFound, "it has ended")
	}
}

func TestASlowWatcherIsToldWhatItMissed(t *testing.T) {
	s := startDaemon(t, server.Config{})
	u := connectTo(t, s.Socket())
	slow := connectNarrowly(t, s.Socket()).watch()

	const total = 10_000
	a := u.attach()
	for i := range uint64(total) { // each gives one event, and must not wait for the watcher
		restore := &pb.AttachRequest_Restore{Restore: &pb.Connection{Remote: "192.0.2.1:1"}}
		labtest.Check(t, a.Send(&pb.AttachRequest{CallId: i + 1, Call: restore}))
		if i%1000 == 999 {
			for range 1000 {
				must(a.Recv())(t)
			}
		}
	}
	if first := must(u.ListConnections(u.ctx, &pb.ListConnectionsRequest{}))(t); len(first.Connections) != 1000 || !first.More {
		t.Errorf("the first page has %d connections, and more is %v", len(first.Connections), first.More)
	}
	labtest.Check(t, a.CloseSend())
	labtest.Eventually(t, u.holdsNothing)

	var seen, missed uint64
	for seen+missed < total {
		if e := must(slow.Recv())(t); e.Event == pb.EventType_EVENT_TYPE_MISSED {
			missed += e.Missed
		} else {
			seen++
		}
	}
	l := u.listen()
	if e := must(slow.Recv())(t); missed == 0 || seen+missed != total || e.Connection.GetId() != l.Id {
		t.Errorf("of %d events the watcher saw %d and missed %d, and then got %v", total, seen, missed, e)
	}
}

func TestAUsersSlowWatchersShareABound(t *testing.T) {
	s := startDaemon(t, server.Config{})
	u, narrow := connectTo(t, s.Socket()), connectNarrowly(t, s.Socket())
	const watchers, total = 8, 4000 // which one watcher by itself may fall behind
	slow := narrow.watch()
	for range watchers - 1 {
		narrow.watch()
	}
	a := u.attach()
	for i := range uint64(total) {
		labtest.Check(t, a.outcome(&pb.AttachRequest{CallId: i + 1, Call: &pb.AttachRequest_Restore{Restore: &pb.Connection{Remote: "192.0.2.1:1"}}}))
	}
	long := &pb.Connection{Remote: "192.0.2.1:1", Peer: &pb.Peer{PrivateData: make([]byte, 9<<10)}}
	wantStatus(t, a.outcome(&pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Restore{Restore: long}}), codes.InvalidArgument, "the most is 8192")
	labtest.Check(t, a.CloseSend())
	labtest.Eventually(t, u.holdsNothing)
	for seen := 0; must(slow.Recv())(t).Event != pb.EventType_EVENT_TYPE_MISSED; {
		if seen++; seen == total {
			t.Fatal("the daemon kept every event for every watcher")
		}
	}
}

func TestMetrics(t *testing.T) {
	if addr := startDaemon(t, server.Config{}).MetricsAddr(); addr.IsValid() {
		t.Errorf("metrics are served by default, on %v", addr)
	}
	s := startDaemon(t, server.Config{MetricsAddr: "127.0.0.1:0", Limits: server.Limits{Listeners: 1}})
	u := connectTo(t, s.Socket())
	conn, peer := u.pair(embedded(t), 0)
	conn.post(send(1, make([]byte, 100), false))
	conn.completion(1)
	labtest.Check(t, peer.Send(u.ctx, make([]byte, 7)))
	conn.message()
	_ = u.open(connect("127.0.0.1:1")).end()
	u.listen()
	_, _ = u.tryListen(&pb.ListenRequest{Local: ":0"})
	u.settle(1 << 30) // a new connection borrows buffers for a moment

	resp := must(http.Get(fmt.Sprintf("http://%v/metrics", s.MetricsAddr())))(t) //nolint:bodyclose // on the next line
	defer resp.Body.Close()
	page := string(must(io.ReadAll(resp.Body))(t))
	for _, want := range []string{
		`warpcm_resolutions_total{origin="local"} 2`,
		`warpcm_probes_total 0`,
		`warpcm_setup_seconds_count{step="handshake"} 1`,
		`warpcm_established_total{kind="hosted",role="active"} 1`,
		`warpcm_failures_total{code="refused",phase="tcp"} 1`,
		`warpcm_refusals_total{code="limit"} 1`,
		`warpcm_connections{kind="hosted"} 1`,
		`warpcm_connections{kind="listener"} 1`,
		`warpcm_hosted_bytes_total{op="send"} 100`,
		`warpcm_hosted_bytes_total{op="recv"} 7`,
		`warpcm_hosted_memory_bytes 262144`,
	} {
		if !strings.Contains(page, want+"\n") {
			t.Errorf("the page lacks %s", want)
		}
	}
	manual := string(must(os.ReadFile("../../docs/operations.md"))(t))
	for _, m := range regexp.MustCompile(`# TYPE (warpcm_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(manual, "`"+m[1]+"`") {
			t.Errorf("docs/operations.md lacks %s", m[1])
		}
	}
}

func TestTheLogIsLimitedAndHoldsNoPrivateData(t *testing.T) {
	var log bytes.Buffer // the handler has a lock, and the daemon is closed before this is read
	s := startDaemon(t, server.Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	u, m, start := connectTo(t, s.Socket()), embedded(t), time.Now()
	l, secret := u.listen(), &pb.Offer{PrivateData: []byte("hunter2")}

	req, dialed := u.request(m, l, cm.Params{PrivateData: secret.PrivateData})
	conn := u.open(accept(req.Id), send(1, secret.PrivateData, false)).established()
	conn.completion(1)
	labtest.Check(t, errors.Join(must(dialed())(t).Close(), conn.end()))
	refused := u.open(connect(l.Local))
	must(u.Reject(u.ctx, &pb.RejectRequest{RequestId: must(l.stream.Recv())(t).GetRequest().Id, Offer: secret}))(t)
	_ = refused.end()

	const noise = 500
	events := u.watch()
	for range noise {
		tcp := must(net.Dial("tcp", l.Local))(t)
		must(tcp.Write([]byte("\x1b[2J\nlevel=ERROR msg=forged\n")))(t)
		must(events.Recv())(t)
		tcp.Close()
	}
	labtest.Check(t, s.Close())

	text := log.String()
	if strings.Contains(text, "hunter2") || strings.Contains(text, "68756e74657232") || strings.Contains(text, "\x1b") || strings.Contains(text, "\nlevel=ERROR") {
		t.Errorf("the log holds private data or a peer's raw bytes:\n%s", text)
	}
	most := 21 + int(time.Since(start).Seconds())
	if n := strings.Count(text, "level=WARN"); n < 20 || n > most || !strings.Contains(text, "msg=established") || !strings.Contains(text, "code=rejected") || !strings.Contains(text, "suppressed=") {
		t.Errorf("%d failures gave %d lines, want from 20 to %d:\n%s", noise, n, most, text)
	}
}
