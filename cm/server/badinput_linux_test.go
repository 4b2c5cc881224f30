package server_test

import (
	"errors"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// withBystander returns a user of a new daemon, and checks at the end that a
// second client's connection and listener have noticed nothing.
func withBystander(t *testing.T) (*user, *cm.Manager) {
	labtest.CheckLeaks(t)
	socket, m := startDaemon(t, server.Config{}).Socket(), embedded(t)
	bystander := connectTo(t, socket)
	s, peer := bystander.pair(m, 0)
	l := bystander.listen()
	t.Cleanup(func() {
		labtest.Check(t, peer.Send(bystander.ctx, []byte("unharmed")))
		if got := s.message(); string(got.Data) != "unharmed" {
			t.Errorf("the bystander got %v", got)
		}
		req, dialed := bystander.request(m, l, cm.Params{})
		bystander.open(accept(req.Id)).established()
		must(dialed())(t)
	})
	return connectTo(t, socket), m
}

// firstAnswer calls any method with one message, and returns the error in place
// of its last answer or, for a call that lasts, its first.
func (u *user) firstAnswer(method string, m proto.Message) error {
	v, cancel := u.cancelable()
	defer cancel()
	s := must(u.conn.NewStream(v.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method))(u.t)
	_ = s.SendMsg(m) // RecvMsg tells why
	_ = s.CloseSend()
	err := s.RecvMsg(&emptypb.Empty{})
	if err == nil && strings.HasSuffix(method, "/Open") { // which repeats its error first
		err = s.RecvMsg(&emptypb.Empty{})
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func raw(b []byte) proto.Message {
	m := &emptypb.Empty{}
	m.ProtoReflect().SetUnknown(b)
	return m
}

const servicePrefix = "/warpcm.v1.ConnectionManagerService/"

func TestEveryRPCWithEmptyOversizedAndMalformedMessages(t *testing.T) {
	u, _ := withBystander(t)
	whenEmpty := map[string]codes.Code{
		"Resolve": codes.InvalidArgument, "Listen": codes.InvalidArgument, "Open": codes.InvalidArgument, "Register": codes.InvalidArgument,
		"Reject": codes.NotFound, "Deregister": codes.NotFound, "Load": codes.NotFound, "Store": codes.NotFound, "Disconnect": codes.NotFound,
		"OpenDomain": codes.OK, "ListConnections": codes.OK, "WatchEvents": codes.OK, "ListPorts": codes.OK,
		"ListNeighbors": codes.OK, "FlushNeighbors": codes.OK, "GetStatus": codes.OK,
	}
	oversized := raw(protowire.AppendBytes(protowire.AppendTag(nil, 1000, protowire.BytesType), make([]byte, 5<<20)))
	methods := pb.File_warpcm_v1_service_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		name := string(methods.Get(i).Name())
		t.Run(name, func(t *testing.T) {
			want, ok := whenEmpty[name]
			if !ok {
				t.Fatal("the test does not know this RPC")
			}
			wantStatus(t, u.firstAnswer(servicePrefix+name, raw(nil)), want, "")
			wantStatus(t, u.firstAnswer(servicePrefix+name, oversized), codes.ResourceExhausted, "larger than max")
			wantStatus(t, u.firstAnswer(servicePrefix+name, raw([]byte{0x0a, 0xff})), codes.Internal, "unmarshal")
		})
	}
}

func TestValuesOutOfRange(t *testing.T) {
	u, m := withBystander(t)
	domain := u.domain()
	region := u.register(domain, 100).RegionId
	elsewhere, _ := u.pair(m, 0)
	l := u.listen()
	req, _ := u.request(m, l, cm.Params{})
	long := strings.Repeat("x", 1<<20)
	dial := func(c *pb.Connect) *pb.OpenRequest {
		c.Remote = "127.0.0.1:1"
		return &pb.OpenRequest{Operation: &pb.OpenRequest_Connect{Connect: c}}
	}
	with := func(first *pb.OpenRequest, domain uint64, size uint32) *pb.OpenRequest {
		first.DomainId, first.MaxMessageSize = domain, size
		return first
	}
	const bad, missing, order, limit = codes.InvalidArgument, codes.NotFound, codes.FailedPrecondition, codes.ResourceExhausted

	for _, tt := range []struct {
		method  string
		m       proto.Message
		code    codes.Code
		pattern string
	}{
		{"Resolve", &pb.ResolveRequest{Destination: "300.1.1.1"}, bad, "300.1.1.1"},
		{"Resolve", &pb.ResolveRequest{Destination: long}, bad, "1048576 bytes"},
		{"Resolve", &pb.ResolveRequest{Destination: "fe80::1"}, bad, "fe80::1"},
		{"Resolve", &pb.ResolveRequest{Destination: "::1", Source: long}, bad, "^source is"},
		{"Resolve", &pb.ResolveRequest{Destination: "::1", SourcePort: 65536}, bad, "source_port is 65536"},
		{"Resolve", &pb.ResolveRequest{Destination: "::1", TimeoutUs: -1}, bad, "negative"},
		{"Resolve", &pb.ResolveRequest{Destination: "::1", TimeoutUs: math.MaxInt64}, codes.OK, ""},
		{"Resolve", &pb.ResolveRequest{Destination: "::1", Options: &pb.SocketOptions{Tos: 256}}, bad, "tos is 256"},
		{"Resolve", &pb.ResolveRequest{Destination: "::1", Options: &pb.SocketOptions{Device: long}}, bad, "device"},
		{"Listen", &pb.ListenRequest{Local: ":65536"}, bad, ":65536"},
		{"Listen", &pb.ListenRequest{Local: "\x1b[2J"}, bad, `"\\x1b\[2J"`},
		{"Listen", &pb.ListenRequest{Local: "203.0.113.1:0"}, bad, "203.0.113.1"},
		{"Listen", &pb.ListenRequest{Local: ":0", Backlog: -1}, bad, "backlog"},
		{"Listen", &pb.ListenRequest{Local: ":0", MaxMpaRevision: 3}, bad, "revision 3"},
		{"Listen", &pb.ListenRequest{Local: ":0", AnswerTimeoutUs: math.MinInt64}, bad, "negative"},
		{"Listen", &pb.ListenRequest{Local: ":0", Backlog: math.MaxInt32, MaxHandshakes: math.MaxInt32, HandshakeTimeoutUs: math.MaxInt64}, codes.OK, ""},
		{"Reject", &pb.RejectRequest{RequestId: math.MaxUint64}, missing, "no request"},
		{"Reject", &pb.RejectRequest{RequestId: req.Id, Offer: &pb.Offer{PrivateData: []byte(long)}}, bad, "private data"},
		{"Reject", &pb.RejectRequest{RequestId: l.Id}, order, "listener"},
		{"Reject", &pb.RejectRequest{RequestId: elsewhere.info.Id}, order, "hosted"},
		{"Reject", &pb.RejectRequest{RequestId: req.Id}, codes.OK, ""},
		{"Reject", &pb.RejectRequest{RequestId: req.Id}, missing, "has ended"},
		{"Open", accept(req.Id), missing, "has ended"},
		{"Open", accept(elsewhere.info.Id), order, "not an unanswered request"},
		{"Open", send(1, nil, false), order, "first message"},
		{"Open", connect(""), bad, "^remote is"},
		{"Open", connect("localhost:7174"), bad, "^remote is"},
		{"Open", connect("127.0.0.1:0"), bad, "^remote is"},
		{"Open", connect("0.0.0.0:7174"), bad, "^remote is"},
		{"Open", connect("[fe80::1%" + long + "]:1"), bad, "^remote is"},
		{"Open", dial(&pb.Connect{Offer: &pb.Offer{Ird: 16383}}), bad, "IRD"},
		{"Open", dial(&pb.Connect{Offer: &pb.Offer{Nops: []pb.Nop{99}}}), bad, "nops"},
		{"Open", dial(&pb.Connect{Offer: &pb.Offer{Nops: []pb.Nop{pb.Nop_NOP_NONE, pb.Nop_NOP_READ}}}), bad, "nop"},
		{"Open", dial(&pb.Connect{Offer: &pb.Offer{DeadPeerTimeoutUs: 1}}), bad, "dead-peer"},
		{"Open", dial(&pb.Connect{TimeoutUs: -5}), bad, "negative"},
		{"Open", with(dial(&pb.Connect{}), region, 0), missing, "no domain"},
		{"Open", with(dial(&pb.Connect{}), 0, math.MaxUint32), limit, "--max-hosted-memory"},
		{"Register", &pb.RegisterRequest{DomainId: domain, Length: 8}, bad, "remote_read"},
		{"Register", &pb.RegisterRequest{DomainId: domain, Length: math.MaxUint64, RemoteRead: true}, bad, "length"},
		{"Register", &pb.RegisterRequest{DomainId: domain, Length: 1<<30 + 1, RemoteRead: true}, limit, "--max-hosted-memory"},
		{"Register", &pb.RegisterRequest{DomainId: domain, Length: 8, RemoteRead: true, Offset: math.MaxUint64}, bad, ""},
		{"Register", &pb.RegisterRequest{DomainId: region, Length: 8, RemoteRead: true}, missing, "no domain"},
		{"Register", &pb.RegisterRequest{DomainId: domain, Length: 8, RemoteRead: true, ConnectionId: l.Id}, missing, "no hosted connection"},
		{"Register", &pb.RegisterRequest{DomainId: domain, Length: 8, RemoteRead: true, ConnectionId: elsewhere.info.Id}, bad, "not opened in domain"},
		{"Load", &pb.LoadRequest{RegionId: region, Position: 100}, codes.OK, ""},
		{"Load", &pb.LoadRequest{RegionId: region, Position: 99, Length: 2}, bad, "which has 100"},
		{"Load", &pb.LoadRequest{RegionId: region, Position: 1, Length: math.MaxUint64}, bad, "which has 100"},
		{"Store", &pb.StoreRequest{RegionId: region, Position: 100}, codes.OK, ""},
		{"Store", &pb.StoreRequest{RegionId: region, Position: math.MaxUint64, Data: []byte("xx")}, bad, "which has 100"},
		{"Store", &pb.StoreRequest{RegionId: region, Data: make([]byte, 101)}, bad, "which has 100"},
		{"Deregister", &pb.DeregisterRequest{RegionId: region}, codes.OK, ""},
		{"Deregister", &pb.DeregisterRequest{RegionId: region}, missing, "no region"},
		{"Store", &pb.StoreRequest{RegionId: region}, missing, "no region"},
		{"Load", &pb.LoadRequest{RegionId: region}, missing, "no region"},
		{"Disconnect", &pb.DisconnectRequest{Id: domain}, missing, "no listener, request or connection"},
		{"Disconnect", &pb.DisconnectRequest{Id: l.Id}, codes.OK, ""},
		{"Disconnect", &pb.DisconnectRequest{Id: l.Id}, missing, "has ended"},
		{"ListConnections", &pb.ListConnectionsRequest{AfterId: math.MaxUint64}, codes.OK, ""},
		{"FlushNeighbors", &pb.FlushNeighborsRequest{Address: "all"}, bad, `address is "all"`},
	} {
		t.Run(tt.method, func(t *testing.T) { wantStatus(t, u.firstAnswer(servicePrefix+tt.method, tt.m), tt.code, tt.pattern) })
	}
}

func TestBadOperations(t *testing.T) {
	u, m := withBystander(t)
	begun := send(0, []byte("begun"), true)
	for name, tt := range map[string]struct {
		messages []*pb.OpenRequest
		code     codes.Code
		pattern  string
	}{
		"empty":          {[]*pb.OpenRequest{{Id: 7}}, codes.InvalidArgument, "operation 7 failed: .* no operation"},
		"second connect": {[]*pb.OpenRequest{connect("127.0.0.1:1")}, codes.FailedPrecondition, "only the first"},
		"late domain":    {[]*pb.OpenRequest{{DomainId: 1}}, codes.FailedPrecondition, "only the first"},
		"interrupted":    {[]*pb.OpenRequest{begun, read(1, 1, 0, 1)}, codes.FailedPrecondition, "5 bytes were not sent"},
		"unfinished":     {[]*pb.OpenRequest{begun}, codes.FailedPrecondition, "5 bytes were not sent"},
		"wrapping read":  {[]*pb.OpenRequest{read(1, 1, 2, math.MaxUint64)}, codes.InvalidArgument, "largest offset"},
		"wrapping write": {[]*pb.OpenRequest{write(1, 1, math.MaxUint64, []byte("xx"))}, codes.InvalidArgument, "largest offset"},
		"unaligned":      {[]*pb.OpenRequest{{Operation: &pb.OpenRequest_FetchAdd{FetchAdd: &pb.FetchAdd{Offset: 3}}}}, codes.InvalidArgument, "multiple of 8"},
		"unknown stag":   {[]*pb.OpenRequest{read(9, 1, 0, 1<<60)}, codes.Aborted, "operation 9 failed: .*STag"},
		"oversized":      {[]*pb.OpenRequest{send(1, make([]byte, 5<<20), false)}, codes.ResourceExhausted, "larger than max"},
	} {
		s, peer := u.pair(m, 0)
		s.post(send(0, []byte("before"), false))
		if got := must(peer.RecvMessage(u.ctx))(t); string(got) != "before" {
			t.Errorf("%s: the peer got %q", name, got)
		}
		s.post(tt.messages...)
		_ = s.CloseSend()
		t.Run(name, func(t *testing.T) { wantStatus(t, s.end(), tt.code, tt.pattern) })
		if got, err := peer.RecvMessage(u.ctx); err == nil {
			t.Errorf("%s: the peer then got %q", name, got)
		}
	}
	silent := u.open()
	_ = silent.CloseSend()
	wantStatus(t, silent.end(), codes.InvalidArgument, "before its first message")
}

type attached struct {
	grpc.BidiStreamingClient[pb.AttachRequest, pb.AttachResponse]
	passer *rpc.Passer
}

// beginAttach starts an Attach call, and presents its token through socket.
func (u *user) beginAttach(socket string) attached {
	s := must(pb.NewHandoffServiceClient(u.conn).Attach(u.ctx))(u.t)
	token := must(s.Recv())(u.t).GetToken()
	conn := must(net.Dial("unix", socket))(u.t)
	u.t.Cleanup(func() { conn.Close() })
	must(conn.Write(append([]byte(rpc.Preface), token...)))(u.t)
	return attached{s, &rpc.Passer{UnixConn: conn.(*net.UnixConn)}}
}

func (u *user) attach() attached {
	a := u.beginAttach(u.socket)
	if m := must(a.Recv())(u.t); m.GetAttached() == nil {
		u.t.Fatalf("got %v, want attached", m)
	}
	return a
}

// outcome sends m, and returns the call's failure or the stream's, as a status.
func (a attached) outcome(m *pb.AttachRequest) error {
	_ = a.Send(m) // Recv tells why
	answer, err := a.Recv()
	if failed := answer.GetFailed(); failed != nil {
		return rpc.Status(rpc.ErrorOf(failed.Error)).Err()
	}
	return err
}

func TestBadAttachMessages(t *testing.T) {
	u, _ := withBystander(t)
	listen := &pb.AttachRequest_Listen{Listen: &pb.ListenRequest{Local: "127.0.0.1:0"}}
	for pattern, m := range map[string]*pb.AttachRequest{
		"neither a call nor a notice": {},
		"call_id 0":                   {Call: listen},
		"needs a socket":              {CallId: 1, Call: &pb.AttachRequest_Respond{}},
		"takes no socket":             {CallId: 1, WithSocket: true, Call: &pb.AttachRequest_Bind{}},
		"^remote is":                  {CallId: 1, Call: &pb.AttachRequest_Connect{}},
		"^local is":                   {CallId: 1, Call: &pb.AttachRequest_Bind{Bind: &pb.Bind{Local: "x"}}},
		"no request with id 0":        {CallId: 1, Call: &pb.AttachRequest_Accept{}},
		"needs its remote address":    {CallId: 1, Call: &pb.AttachRequest_Restore{}},
	} {
		wantStatus(t, u.attach().outcome(m), codes.InvalidArgument, pattern)
	}
	huge := &pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Bind{Bind: &pb.Bind{Local: strings.Repeat("x", 5<<20)}}}
	wantStatus(t, u.attach().outcome(huge), codes.ResourceExhausted, "larger than max")

	// Notices about nothing are harmless, and an id can be used only once at a time.
	a := u.attach()
	labtest.Check(t, a.Send(&pb.AttachRequest{CallId: 5, Call: &pb.AttachRequest_Cancel{Cancel: &pb.Cancel{}}, Ended: []*pb.Ended{{Id: u.list()[0].Id}, {}}}))
	labtest.Check(t, a.outcome(&pb.AttachRequest{CallId: 5, Call: listen}))
	wantStatus(t, a.outcome(&pb.AttachRequest{CallId: 5, Call: listen}), codes.FailedPrecondition, "still open")

	// What is passed as a socket may be a file, or be missing.
	a = u.attach()
	file := must(os.Create(t.TempDir() + "/file"))(t)
	defer file.Close()
	for id, m := range []*pb.AttachRequest{
		{Call: listen}, {Call: &pb.AttachRequest_Respond{}}, {Call: &pb.AttachRequest_Initiate{}},
		{Call: &pb.AttachRequest_Connect{Connect: &pb.Connect{Remote: "127.0.0.1:1"}}},
	} {
		m.CallId, m.WithSocket = uint64(id+1), true
		labtest.Check(t, a.passer.Send(nil, file))
		wantStatus(t, a.outcome(m), codes.InvalidArgument, "TCP")
	}
	must(a.passer.Write([]byte("no frame")))(t)
	wantStatus(t, a.outcome(&pb.AttachRequest{CallId: 9, WithSocket: true, Call: listen}), codes.FailedPrecondition, "none has arrived")
}

func TestGarbageOnTheSocket(t *testing.T) {
	u, _ := withBystander(t)
	for _, garbage := range []string{"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", rpc.Preface + "0123456789abcdef", "W", ""} {
		conn := must(net.Dial("unix", u.socket))(t).(*net.UnixConn)
		must(conn.Write([]byte(garbage)))(t)
		labtest.Check(t, conn.CloseWrite())
		_, _ = io.Copy(io.Discard, conn) // until the daemon hangs up
		conn.Close()
	}
}
