package server_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

const aliceID, bobID, groupID = 61001, 61002, 61000

// shared starts a daemon as root, for a group that has Alice and Bob.
func shared(t *testing.T, limits server.Limits) (s *server.Server, alice, bob *user) {
	labtest.NeedUsers(t)
	s = startDaemon(t, server.Config{Group: strconv.Itoa(groupID), Limits: limits})
	return s, member(t, s, aliceID), member(t, s, bobID)
}

func member(t *testing.T, s *server.Server, uid uint32, opts ...netlab.Option) *user {
	return connectVia(t, labtest.Self(t), s, append(opts, netlab.User(uid, uid, groupID))...)
}

func TestOnlyTheGroupMayConnect(t *testing.T) {
	s, alice, _ := shared(t, server.Limits{})
	if info := must(os.Stat(s.Socket()))(t); info.Mode() != os.ModeSocket|0o660 || info.Sys().(*syscall.Stat_t).Gid != groupID {
		t.Errorf("the socket is %v, %+v", info.Mode(), info.Sys())
	}
	alice.list()
	outsider := connectVia(t, labtest.Self(t), s, netlab.User(bobID, bobID))
	if _, err := outsider.ListPorts(outsider.ctx, &pb.ListPortsRequest{}); err == nil {
		t.Error("a user outside the group was served")
	}
	outsider.process.Await("permission denied")
}

func TestUsersAreKeptApart(t *testing.T) {
	s, alice, bob := shared(t, server.Limits{})
	root, m := connectTo(t, s.Socket()), embedded(t)
	bobSees, rootSees, aliceSees := bob.watch(), root.watch(), alice.watch()

	domain := alice.domain()
	region := alice.register(domain, 8).RegionId
	l := alice.listen()
	req, dialed := alice.request(m, l, cm.Params{PrivateData: []byte("secret")})
	conn, peer := alice.pair(m, domain)

	// Not even root may answer a request or reach memory that is not its own.
	for _, other := range []*user{bob, root} {
		inDomain := connect(l.Local)
		inDomain.DomainId = domain
		for what, err := range map[string]error{
			"accept":     other.open(accept(req.Id)).end(),
			"reject":     errorOf(other.Reject(other.ctx, &pb.RejectRequest{RequestId: req.Id})),
			"join":       other.open(inDomain).end(),
			"register":   errorOf(other.Register(other.ctx, &pb.RegisterRequest{DomainId: domain, Length: 1, RemoteRead: true})),
			"attach to":  errorOf(other.Register(other.ctx, &pb.RegisterRequest{DomainId: other.domain(), ConnectionId: conn.info.Id, Length: 1, RemoteRead: true})),
			"load":       errorOf(other.load(&pb.LoadRequest{RegionId: region, Length: 1})),
			"store":      errorOf(other.Store(other.ctx, &pb.StoreRequest{RegionId: region})),
			"deregister": errorOf(other.Deregister(other.ctx, &pb.DeregisterRequest{RegionId: region})),
		} {
			t.Run(what, func(t *testing.T) { wantStatus(t, err, codes.NotFound, "this user has no") })
		}
		claim := &pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Accept{Accept: &pb.Accept{RequestId: req.Id}}}
		wantStatus(t, other.attach().outcome(claim), codes.InvalidArgument, "this user has no request")
	}
	for _, id := range []uint64{l.Id, req.Id, conn.info.Id} {
		wantStatus(t, errorOf(bob.Disconnect(bob.ctx, &pb.DisconnectRequest{Id: id})), codes.NotFound, "this user has no")
	}
	wantStatus(t, errorOf(bob.FlushNeighbors(bob.ctx, &pb.FlushNeighborsRequest{})), codes.PermissionDenied, "only root")

	// Bob cannot collect the sockets of Alice's Attach call, even with its token.
	if _, err := alice.beginAttach(bob.socket).passer.Receive(nil); !errors.Is(err, io.EOF) {
		t.Errorf("the daemon kept Bob's connection for descriptors: %v", err)
	}

	own := bob.listen()
	if list := bob.list(); len(list) != 1 || list[0].Id != own.Id {
		t.Errorf("Bob sees %v", list)
	}
	if e := must(bobSees.Recv())(t); e.Connection.Id != own.Id {
		t.Errorf("Bob's first event is %v", e)
	}
	if list := root.list(); len(list) != 4 || list[1].Uid != aliceID || list[1].Pid != int32(alice.process.Pid()) || list[1].Peer.PrivateData != nil {
		t.Errorf("root sees %v", list)
	}
	must(rootSees.Recv())(t)
	must(aliceSees.Recv())(t)
	if r, a := must(rootSees.Recv())(t).Connection, must(aliceSees.Recv())(t).Connection; r.Id != req.Id || r.Peer.PrivateData != nil || string(a.Peer.PrivateData) != "secret" {
		t.Errorf("root is told %v, and Alice %v", r, a)
	}

	for _, id := range []uint64{req.Id, l.Id, conn.info.Id} {
		must(root.Disconnect(root.ctx, &pb.DisconnectRequest{Id: id}))(t)
	}
	wantError(t, errorOf(dialed()), cmerr.Rejected)
	wantError(t, errorOf(peer.RecvMessage(root.ctx)), io.EOF)
	if e := must(l.stream.Recv())(t); e.GetExpired().GetRequestId() != req.Id {
		t.Errorf("Alice's listener is told %v, want the end of its request", e)
	}
	wantStatus(t, errorOf(l.stream.Recv()), codes.Aborted, "user 0 .* asked the daemon to close")
	wantStatus(t, conn.end(), codes.Aborted, "user 0 .* asked the daemon to close")
}

func TestNoPrivilegeIsLent(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		s, alice, _ := shared(t, server.Limits{})
		ownNamespace := func(attr *syscall.SysProcAttr) error { // in which it has every capability
			attr.Cloneflags |= unix.CLONE_NEWUSER
			attr.UidMappings = []syscall.SysProcIDMap{{HostID: 0, Size: 1}}
			return nil
		}
		for i, tt := range []struct {
			name       string
			u          *user
			port, mark bool
		}{
			{"root", connectTo(t, s.Socket()), true, true},
			{"a user", alice, false, false},
			{"CAP_NET_BIND_SERVICE", member(t, s, bobID, netlab.Caps(unix.CAP_NET_BIND_SERVICE)), true, false},
			{"CAP_NET_RAW", member(t, s, bobID, netlab.Caps(unix.CAP_NET_RAW)), false, true},
			{"root without capabilities", connectVia(t, self, s, netlab.Caps()), false, false},
			{"root of another user namespace", connectVia(t, self, s, ownNamespace), false, false},
		} {
			t.Run(tt.name, func(t *testing.T) {
				u, marked := tt.u, &pb.SocketOptions{Mark: 7}
				low := func(n int) string { return fmt.Sprintf("127.0.0.1:%d", 100+10*i+n) }
				dial := func(local string, o *pb.SocketOptions) error {
					err := u.open(&pb.OpenRequest{Operation: &pb.OpenRequest_Connect{Connect: &pb.Connect{Remote: "127.0.0.1:1", Local: local, Options: o}}}).end()
					if detail(err).GetCode() == pb.Code_CODE_REFUSED {
						return nil
					}
					return err
				}
				bind := func(local string, o *pb.SocketOptions) error {
					a, result := u.attach(), make(chan error, 2)
					go func() { f, err := a.passer.Receive(nil); rpc.CloseSocket(f); result <- err }()
					go func() {
						result <- a.outcome(&pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Bind{Bind: &pb.Bind{Local: local, Options: o}}})
					}()
					return <-result
				}
				check := func(allowed bool, pattern string, outcomes ...error) {
					for _, err := range outcomes {
						if allowed {
							wantStatus(t, err, codes.OK, "")
						} else {
							wantStatus(t, err, codes.PermissionDenied, pattern)
						}
					}
				}
				check(tt.port, "below 1024 need CAP_NET_BIND_SERVICE", errorOf(u.tryListen(&pb.ListenRequest{Local: low(0)})), dial(low(1), nil), bind(low(2), nil))
				check(tt.mark, "mark 7", errorOf(u.tryListen(&pb.ListenRequest{Local: ":0", Options: marked})), dial("", marked), bind("", marked))
			})
		}

		self.Sysctl("net.ipv4.ip_unprivileged_port_start", "500")
		must(alice.tryListen(&pb.ListenRequest{Local: ":500"}))(t)
		wantStatus(t, errorOf(alice.tryListen(&pb.ListenRequest{Local: ":499"})), codes.PermissionDenied, "below 500")

		// Nor does a user escape the routing rules that are meant for them.
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		self.IP(fmt.Sprintf("rule add uidrange %d-%d prohibit", aliceID, aliceID))
		bob := member(t, s, bobID)
		if e := detail(bob.open(connect("192.0.2.2:1")).end()); e.GetCode() != pb.Code_CODE_REFUSED {
			t.Errorf("Bob got %v, want to reach the peer", e)
		}
		if e := detail(alice.open(connect("192.0.2.2:1")).end()); e.GetPhase() != pb.Phase_PHASE_ROUTE {
			t.Errorf("Alice got %v, want no route", e)
		}
	})
}

func TestACallerInAnotherNetworkNamespace(t *testing.T) {
	elsewhere := labtest.NewHost(t, "elsewhere")
	u := connectVia(t, elsewhere, startDaemon(t, server.Config{}))
	const pattern = "another network namespace.*--allow-other-namespaces"
	wantStatus(t, errorOf(u.ListPorts(u.ctx, &pb.ListPortsRequest{})), codes.PermissionDenied, pattern)
	wantStatus(t, errorOf(u.tryListen(&pb.ListenRequest{Local: ":0"})), codes.PermissionDenied, pattern)
	wantStatus(t, errorOf(grpc_health_v1.NewHealthClient(u.conn).Check(u.ctx, nil)), codes.PermissionDenied, pattern)
	wantError(t, errorOf(client.Open(u.ctx, client.Config{Socket: u.socket})), cmerr.Permission)

	connectVia(t, elsewhere, startDaemon(t, server.Config{AllowOtherNamespaces: true})).listen()

	// Nor is an address that was bound elsewhere taken for one of this namespace.
	a := connectTo(t, startDaemon(t, server.Config{}).Socket()).attach()
	labtest.Check(t, a.passer.Send(nil, elsewhere.Listen("127.0.0.1:80")))
	from := &pb.AttachRequest{CallId: 1, WithSocket: true, Call: &pb.AttachRequest_Connect{Connect: &pb.Connect{Remote: "127.0.0.1:1"}}}
	wantStatus(t, a.outcome(from), codes.PermissionDenied, "another network namespace")
}

func TestLimitsArePerUser(t *testing.T) {
	_, alice, bob := shared(t, server.Limits{Connections: 2, Listeners: 1, HostedMemory: 4 << 20, Clients: 2, Calls: 8})
	m := embedded(t)
	const exhausted = codes.ResourceExhausted
	for _, user := range []*user{alice, bob} { // Bob starts while Alice is at every limit
		u, release := user.cancelable()
		defer release()
		l := u.listen()
		wantStatus(t, errorOf(u.tryListen(&pb.ListenRequest{Local: ":0"})), exhausted, "limit is 1 .*--max-listeners")

		gatherer, _ := u.pair(m, 0)
		domain := u.domain()
		u.register(domain, 3<<20)
		_, err := u.Register(u.ctx, &pb.RegisterRequest{DomainId: domain, Length: 1 << 20, RemoteRead: true})
		wantStatus(t, err, exhausted, "--max-hosted-memory")
		gatherer.post(send(0, make([]byte, 500<<10), true), send(0, make([]byte, 500<<10), true))
		wantStatus(t, gatherer.end(), exhausted, "--max-hosted-memory")
		receiver, peer := u.pair(m, 0)
		go func() { _ = peer.Send(u.ctx, make([]byte, 1<<20)) }()
		if got := len(receiver.message().Data); got != 1<<20 { // which needs no room
			t.Errorf("at the limit, a message arrived with %d bytes", got)
		}
		labtest.Check(t, errors.Join(peer.Close(), receiver.end()))
		labtest.Eventually(t, func() error {
			if list := u.list(); len(list) != 1 {
				return fmt.Errorf("still listed: %v", list)
			}
			return nil
		})

		u.pair(m, 0)
		u.pair(m, 0)
		wantStatus(t, u.open(connect(l.Local)).end(), exhausted, "limit is 2 .*--max-connections")
		wantError(t, errorOf(m.Dial(u.ctx, l.Local, cm.Params{})), cmerr.Rejected)

		connectTo(t, u.socket).list()
		third := connectTo(t, u.socket)
		wantStatus(t, errorOf(third.ListPorts(u.ctx, &pb.ListPortsRequest{})), exhausted, "--max-clients")

		for range 4 {
			u.domain()
		}
		wantStatus(t, errorOf(u.ListPorts(u.ctx, &pb.ListPortsRequest{})), exhausted, "--max-calls")
	}
}

func TestAPassedSocketIsNeverHosted(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	l := must(config.Listen(u.ctx, "tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	far := must(net.Dial("tcp", l.Addr().String()))(t)
	defer far.Close()
	near := must(l.Accept())(t)
	defer near.Close()
	labtest.Check(t, scriptpeer.New(far).SendFrame(scriptpeer.Request(nil, nil)))

	a := u.attach()
	labtest.Check(t, a.passer.Send(nil, near.(*net.TCPConn)))
	labtest.Check(t, a.Send(&pb.AttachRequest{CallId: 1, WithSocket: true, Call: &pb.AttachRequest_Respond{}}))
	id := must(a.Recv())(t).GetRequest().GetId()
	wantStatus(t, u.open(accept(id)).end(), codes.InvalidArgument, "cannot be hosted")
	must(u.Reject(u.ctx, &pb.RejectRequest{RequestId: id}))(t)
}
