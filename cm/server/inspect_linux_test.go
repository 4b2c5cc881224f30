package server_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/version"
	"github.com/warpcm/warpcm/transport"
)

// An observed is a daemon, its user and an operator's view of it.
type observed struct {
	*user
	admin *client.Admin
	peers *cm.Manager
}

func observe(t *testing.T, limits server.Limits) *observed {
	t.Parallel()
	s := startDaemon(t, server.Config{Limits: limits})
	o := &observed{user: connectNarrowly(t, s.Socket()), peers: embedded(t)}
	o.admin = must(client.OpenAdmin(o.ctx, client.Config{Socket: s.Socket()}))(t)
	t.Cleanup(func() { o.admin.Close() })
	return o
}

func (o *observed) inspect(id uint64) client.Inspection {
	o.t.Helper()
	list := must(o.admin.Inspect(o.ctx, id))(o.t)
	if len(list) != 1 {
		o.t.Fatalf("connection %d has ended", id)
	}
	return list[0]
}

// await returns the first inspection with just these waits, which is stuck if there are any.
func (o *observed) await(id uint64, want ...transport.Wait) (in client.Inspection) {
	o.t.Helper()
	labtest.Eventually(o.t, func() error {
		if in = o.inspect(id); !slices.Equal(in.Snapshot.Waits, want) || (in.Stuck >= time.Second) != (len(want) > 0) {
			return fmt.Errorf("want the waits %v: %+v, %+v", want, in, in.Snapshot.TCP)
		}
		return nil
	})
	return in
}

// accepting listens for one connection, whose IRD is 1. Its QP stops reading at
// the first message, until a receive is posted.
func (o *observed) accepting() (addr string, accept func() *transport.QP) {
	l := must(o.peers.Listen(o.ctx, "127.0.0.1:0", cm.ListenConfig{}))(o.t)
	qp := must(transport.NewPD().NewQP(transport.QPConfig{SendCQ: transport.NewCQ(0), RecvCQ: transport.NewCQ(0), WaitForRecv: true}))(o.t)
	accepted := make(chan error, 1)
	go func() {
		defer l.Close()
		req, err := l.Next(o.ctx)
		if err == nil {
			_, err = req.Accept(o.ctx, cm.Params{QP: qp, IRD: 1})
		}
		accepted <- err
	}()
	return l.Addr().String(), func() *transport.QP {
		labtest.Check(o.t, <-accepted)
		o.t.Cleanup(func() { qp.Abort(nil) })
		return qp
	}
}

// A subject is a connection of either kind, which takes no message until it is told to.
type subject struct {
	id      uint64
	peer    *transport.QP
	send    func(size int)
	read    func(from transport.Remote)
	receive func()
}

func (o *observed) hosted() subject {
	addr, accept := o.accepting()
	first := connect(addr)
	first.PostedReceives = true
	s := o.open(first).established()
	return subject{
		id: s.info.Id, peer: accept(),
		send:    func(size int) { s.post(send(1, make([]byte, size), false)) },
		read:    func(from transport.Remote) { s.post(read(2, from.STag, from.Offset, from.Length)) },
		receive: func() { s.post(&pb.OpenRequest{Id: 3, Operation: &pb.OpenRequest_Receive{Receive: &pb.Receive{}}}) },
	}
}

func (o *observed) manager() *cm.Manager {
	m := must(client.Open(o.ctx, client.Config{Socket: o.socket}))(o.t)
	o.t.Cleanup(func() { m.Close() })
	return m
}

func (o *observed) handedOff() subject {
	addr, accept := o.accepting()
	qp := must(transport.NewPD().NewQP(transport.QPConfig{SendCQ: transport.NewCQ(0)}))(o.t)
	must(o.manager().Dial(o.ctx, addr, cm.Params{QP: qp}))(o.t)
	post := func(wr transport.SendWR) { labtest.Check(o.t, qp.PostSend(wr)) }
	return subject{
		id: o.list()[0].Id, peer: accept(),
		send: func(size int) { post(transport.SendWR{Buf: make([]byte, size)}) },
		read: func(from transport.Remote) {
			post(transport.SendWR{Op: transport.Read, Buf: make([]byte, from.Length), Remote: from})
		},
		receive: func() { must(qp.RecvMessage(o.ctx))(o.t) },
	}
}

// Each stall is named, and is no longer once its cause has gone.
func TestStallsAreExplained(t *testing.T) {
	t.Parallel()
	for kind, open := range map[string]func(*observed) subject{"hosted": (*observed).hosted, "handed off": (*observed).handedOff} {
		t.Run(kind+"/window", func(t *testing.T) {
			o := observe(t, server.Limits{})
			c := open(o)
			const size = 4 << 20 // more than the peer's socket takes
			c.send(size)
			if in := o.await(c.id, transport.WaitPeerWindow); in.Snapshot.TCP.Unsent == 0 || in.Snapshot.TCP.PeerWindow >= in.Snapshot.TCP.MSS {
				t.Errorf("TCP's figures are %+v", in.Snapshot.TCP)
			}
			labtest.Check(t, c.peer.PostRecv(transport.RecvWR{Buf: make([]byte, size)}))
			o.await(c.id)
		})
		t.Run(kind+"/receive", func(t *testing.T) {
			o := observe(t, server.Limits{})
			c := open(o)
			labtest.Check(t, c.peer.Send(o.ctx, []byte("hello")))
			if in := o.await(c.id, transport.WaitReceive); in.Snapshot.Queues.HeldMessages != 1 || in.Snapshot.Received.Sends != 1 || in.Note != "" {
				t.Errorf("got %+v", in)
			}
			c.receive()
			o.await(c.id)
		})
		t.Run(kind+"/ORD", func(t *testing.T) {
			o := observe(t, server.Limits{})
			c := open(o)
			region := must(c.peer.PD().Register(make([]byte, 8), transport.RemoteRead))(t).Remote()
			c.send(1) // which the peer stops at
			c.read(region)
			c.read(region)
			if q := o.await(c.id, transport.WaitORD).Snapshot.Queues; q.Reads != 1 || q.ORD != 1 || q.Unsent != 1 {
				t.Errorf("the queues are %+v", q)
			}
			labtest.Check(t, c.peer.PostRecv(transport.RecvWR{Buf: make([]byte, 1)}))
			o.await(c.id)
		})
	}
	t.Run("hosted/client", func(t *testing.T) {
		o := observe(t, server.Limits{})
		s, peer := o.pair(o.peers, 0)
		const messages = 8
		for range messages {
			labtest.Check(t, peer.Send(o.ctx, make([]byte, 32<<10)))
		}
		if in := o.await(s.info.Id, transport.WaitClient); in.Undelivered == 0 {
			t.Errorf("got %+v", in)
		}
		for range messages {
			s.message()
		}
		o.await(s.info.Id)
	})
}

func TestAnIdleConnectionIsNotStuck(t *testing.T) {
	o := observe(t, server.Limits{})
	ids := []uint64{o.handedOff().id, o.hosted().id}
	labtest.Eventually(t, func() (err error) {
		time.Sleep(100 * time.Millisecond) // spares the CPU
		for _, id := range ids {
			in := o.inspect(id)
			if in.Stuck != 0 || in.Snapshot.Waits != nil {
				t.Fatalf("got %+v", in)
			}
			if quiet := min(in.Snapshot.TCP.SinceSent, in.Snapshot.TCP.SinceReceived); quiet < 1200*time.Millisecond {
				err = fmt.Errorf("it has been quiet for only %v", quiet)
			}
		}
		return err
	})
}

// Nothing crosses the wire while a slow program works off its backlog.
func TestASlowReceiverIsWaitedForButNotStuck(t *testing.T) {
	o := observe(t, server.Limits{})
	a, id, _ := o.rawHandOff(true)
	go func() {
		for held := uint32(1000); ; held-- {
			if _, err := a.Recv(); err != nil {
				return
			}
			_ = a.Send(&pb.AttachRequest{Inspected: &pb.Inspected{Snapshots: []*pb.Snapshot{{
				Id: id, Engine: &pb.Engine{Queues: &pb.Queues{HeldMessages: held}}, Tcp: &pb.TCP{SinceSentUs: 9e6, SinceReceivedUs: 9e6},
				Waits: []pb.Wait{pb.Wait_WAIT_RECEIVE, 1000, pb.Wait_WAIT_RECEIVE, 0}, // of which only the first is worth passing on
			}}}})
		}
	}()
	labtest.Eventually(t, func() error {
		if in := o.inspect(id); in.Stuck != 0 || !slices.Equal(in.Snapshot.Waits, []transport.Wait{transport.WaitReceive}) {
			return fmt.Errorf("got %+v", in)
		}
		return nil
	})
}

// rawHandOff gives a connection to a client that runs no engine, and by itself answers nothing.
func (o *observed) rawHandOff(claimsToAnswer bool) (a attached, id uint64, peer *transport.QP) {
	u := *o.user
	if claimsToAnswer {
		u.ctx = metadata.AppendToOutgoingContext(u.ctx, rpc.AnswersInspect, "1")
	}
	addr, accept := o.accepting()
	a = u.attach()
	labtest.Check(o.t, a.Send(&pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Connect{Connect: &pb.Connect{Remote: addr}}}))
	m := new(pb.AttachResponse)
	socket := must(a.passer.Receive(m))(o.t)
	o.t.Cleanup(func() { socket.Close() })
	return a, m.GetHandoff().Connection.Id, accept()
}

func TestAClientThatDoesNotAnswerLeavesTheTCPHalf(t *testing.T) {
	t.Parallel()
	for owner, note := range map[client.OwnerState]string{client.OwnerSilent: "did not answer", client.OwnerTooOld: "older warpcm"} {
		t.Run(string(owner), func(t *testing.T) {
			o := observe(t, server.Limits{})
			a, id, peer := o.rawHandOff(owner == client.OwnerSilent)
			labtest.Check(t, peer.Send(o.ctx, make([]byte, 100)))
			in := o.await(id, transport.WaitClient)
			if in.HasEngine || in.Owner != owner || in.Snapshot.TCP.Unread < 100 || !strings.Contains(in.Note, note) || !strings.Contains(in.Note, "only TCP") {
				t.Errorf("got %+v, %+v", in, in.Snapshot.TCP)
			}

			// However often it was inspected, the client has been asked once at most.
			labtest.Check(t, a.Send(&pb.AttachRequest{CallId: 2, Call: &pb.AttachRequest_Reject{}}))
			questions := 0
			for must(a.Recv())(t).GetInspect() != nil {
				questions++
			}
			if (questions == 1) != (owner == client.OwnerSilent) || questions > 1 {
				t.Errorf("the client got %d questions", questions)
			}
		})
	}
}

// There are more connections than one question holds, and no room for anything but them.
func TestInspectingAUserWhoIsAtTheLimitOnMemory(t *testing.T) {
	const limit, count = 1 << 20, 20
	o := observe(t, server.Limits{HostedMemory: limit})
	m := o.manager()
	for i := range count {
		addr, accept := o.accepting()
		conn := must(m.Dial(o.ctx, addr, cm.Params{}))(t)
		accept()
		for range i {
			labtest.Check(t, conn.Send(o.ctx, nil))
		}
	}
	o.register(o.domain(), limit-512)
	ids := rpc.Map(o.list(), (*pb.Connection).GetId)
	labtest.Eventually(t, func() error {
		list := must(o.admin.Inspect(o.ctx, append(ids, 1)...))(t)
		if len(list) != count {
			t.Fatalf("got %d inspections", len(list))
		}
		for i, in := range list {
			if in.Connection.ID != ids[i] || !in.HasEngine || in.Snapshot.Sent.Sends != uint64(i) {
				return fmt.Errorf("connection %d gives %+v", i, in)
			}
		}
		return nil
	})
}

func TestInspectingWhatIsNoConnection(t *testing.T) {
	o := observe(t, server.Limits{})
	if in := o.inspect(o.listen().Id); in.HasEngine || in.Connection.Kind != client.KindListener || !strings.Contains(in.Note, "established") {
		t.Errorf("a listener gives %+v", in)
	}
	inspect := func(ids ...uint64) error {
		return errorOf(pb.NewInspectionServiceClient(o.conn).InspectConnections(o.ctx, &pb.InspectConnectionsRequest{Ids: ids}))
	}
	wantStatus(t, inspect(), codes.InvalidArgument, "0 ids")
	wantStatus(t, inspect(make([]uint64, 1001)...), codes.InvalidArgument, "1001 ids")
	wantStatus(t, inspect(7), codes.NotFound, "id 7")
}

func TestWhoHoldsWhat(t *testing.T) {
	o := observe(t, server.Limits{})
	domain := o.domain()
	conn, _ := o.pair(o.peers, domain)
	o.listen()
	const count = 1001 // more than a page
	for range count - 1 {
		o.register(domain, 1)
	}
	bound := must(o.Register(o.ctx, &pb.RegisterRequest{DomainId: domain, Length: 99, RemoteWrite: true, ConnectionId: conn.info.Id}))(t)

	program := strings.TrimSpace(string(must(os.ReadFile("/proc/self/comm"))(t)))
	regions := must(o.admin.Regions(o.ctx))(t)
	last := regions[len(regions)-1]
	if want := (client.Region{
		ID: bound.RegionId, Domain: domain, Connection: conn.info.Id, UID: uint32(os.Geteuid()), PID: os.Getpid(), Program: program, Since: last.Since,
		Length: 99, Access: transport.RemoteWrite,
	}); len(regions) != count || last != want {
		t.Errorf("the last of %d regions is %+v, want %+v", len(regions), last, want)
	}
	if s := must(o.admin.Status(o.ctx))(t); s.Version != version.String() || s.Uptime <= 0 {
		t.Errorf("the status is %+v", s)
	}
	// With one process, and no data on its way, that process holds all that its user does.
	labtest.Eventually(t, func() error {
		users := must(o.admin.Users(o.ctx))(t)
		if len(users) != 1 || len(users[0].Processes) != 1 || users[0].Processes[0].Program != program || len(users[0].Quotas) != 5 {
			t.Fatalf("the users are %+v", users)
		}
		for _, q := range users[0].Quotas {
			if held := users[0].Processes[0].Holds[q.Resource]; held != q.Used || held == 0 {
				return fmt.Errorf("the process holds %d of %+v", held, q)
			}
		}
		return nil
	})
}

func TestAUserInspectsOnlyItsOwn(t *testing.T) {
	s, alice, bob := shared(t, server.Limits{})
	domain := alice.domain()
	alice.register(domain, 8)
	conn, _ := alice.pair(embedded(t), domain)

	for u, sees := range map[*user]bool{alice: true, bob: false, connectTo(t, s.Socket()): true} {
		api := pb.NewInspectionServiceClient(u.conn)
		_, err := api.InspectConnections(u.ctx, &pb.InspectConnectionsRequest{Ids: []uint64{conn.info.Id}})
		if sees {
			labtest.Check(t, err)
		} else {
			wantStatus(t, err, codes.NotFound, "no connection")
		}
		regions := must(api.ListRegions(u.ctx, &pb.ListRegionsRequest{}))(t).Regions
		users := must(api.ListClients(u.ctx, &pb.ListClientsRequest{}))(t).Users
		if (len(regions) == 1) != sees || slices.ContainsFunc(users, func(m *pb.User) bool { return m.Uid == aliceID }) != sees {
			t.Errorf("sees is %v, but the regions are %v and the users %v", sees, regions, users)
		}
	}

	// A restored connection's addresses are its client's word, and give no view of another's socket.
	a := bob.attach()
	labtest.Check(t, a.Send(&pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Restore{Restore: &pb.Connection{Local: conn.info.Remote, Remote: conn.info.Local}}}))
	restored := &pb.InspectConnectionsRequest{Ids: []uint64{must(a.Recv())(t).GetRestored()}}
	if in := must(pb.NewInspectionServiceClient(bob.conn).InspectConnections(bob.ctx, restored))(t).Inspections[0]; in.Tcp != nil || !strings.Contains(in.Note, "this user's") {
		t.Errorf("got %v", in)
	}
}

func TestMetricsStartAtZeroAndKeepTheirTotals(t *testing.T) {
	s := startDaemon(t, server.Config{MetricsAddr: "127.0.0.1:0", Limits: server.Limits{Listeners: 7}})
	await := func(lines ...string) {
		t.Helper()
		labtest.Eventually(t, func() error {
			resp := must(http.Get(fmt.Sprintf("http://%v/metrics", s.MetricsAddr())))(t) //nolint:bodyclose // on the next line
			defer resp.Body.Close()
			page := string(must(io.ReadAll(resp.Body))(t))
			for _, line := range lines {
				if !strings.Contains(page, line+"\n") {
					return fmt.Errorf("the page lacks %s:\n%s", line, page)
				}
			}
			return nil
		})
	}
	await(`warpcm_established_total{kind="handed_off",role="passive"} 0`, `warpcm_failures_total{code="timeout",phase="nop"} 0`,
		`warpcm_refusals_total{code="permission"} 0`, `warpcm_setup_seconds_count{step="tcp"} 0`, `warpcm_served_bytes_total{op="read"} 0`,
		`warpcm_operations_total{direction="sent",op="atomic"} 0`, `warpcm_quota_limit{resource="listeners"} 7`, fmt.Sprintf(`version=%q} 1`, version.String()))

	u, m := connectTo(t, s.Socket()), embedded(t)
	domain := u.domain()
	region := transport.Remote{STag: u.register(domain, 5000).Stag, Length: 5000}
	var bytes uint64
	for i := 1; i <= 2; i++ {
		conn, peer := u.pair(m, domain)
		labtest.Check(t, peer.Write(u.ctx, make([]byte, 5000), region))
		labtest.Check(t, peer.Read(u.ctx, make([]byte, 300), region))
		bytes += peer.Inspect().Received.Bytes
		totals := []string{
			fmt.Sprint(`warpcm_served_bytes_total{op="write"} `, i*5000), fmt.Sprint(`warpcm_served_bytes_total{op="read"} `, i*300),
			fmt.Sprint(`warpcm_operations_total{direction="received",op="write"} `, i),
		}
		if i == 1 { // the second connection ends without having been seen alive
			await(append(totals, fmt.Sprint(`warpcm_stream_bytes_total{direction="sent"} `, bytes),
				`warpcm_quota_used{resource="connections"} 1`, `warpcm_quota_used_max{resource="connections"} 1`)...)
		}
		labtest.Check(t, peer.Close())
		labtest.Check(t, conn.end())
		await(append(totals, `warpcm_quota_used{resource="connections"} 0`)...)
	}
}
