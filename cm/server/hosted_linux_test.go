package server_test

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

const (
	large     = 9<<20 + 17 // more than two gRPC messages hold
	part      = 4 << 20
	allAccess = transport.RemoteRead | transport.RemoteWrite | transport.RemoteAtomic
)

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

func remoteOf(t *testing.T, region *pb.RegisterResponse) (r transport.Remote) {
	labtest.Check(t, r.UnmarshalBinary(region.PackedRegion))
	if want := (transport.Remote{STag: region.Stag, Offset: region.Offset, Length: region.Length}); r != want {
		t.Fatalf("the 16 bytes say %v, and the fields %v", r, want)
	}
	return r
}

func TestLargeTransfersWithDefaultSettings(t *testing.T) {
	labtest.CheckLeaks(t)
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	s, peer := u.pair(embedded(t), 0)
	data := random(large)

	s.post(send(0, data[:part], true), send(0, data[part:2*part], true))
	got := make(chan []byte, 1)
	go func() { b, _ := peer.RecvMessage(u.ctx); got <- b }()
	s.post(send(1, data[2*part:], false))
	s.completion(1)
	if !bytes.Equal(<-got, data) {
		t.Error("the Send arrived wrong")
	}

	go func() { _ = peer.Send(u.ctx, data) }()
	if !bytes.Equal(s.message().Data, data) {
		t.Error("the peer's message arrived wrong")
	}

	r := must(peer.QP().RegisterAt(make([]byte, large), allAccess, 1<<40))(t).Remote()
	for at := 0; at < large; at += part { // all are posted before any completion is read
		s.post(write(uint64(at), r.STag, r.Offset+uint64(at), data[at:min(at+part, large)]))
	}
	s.post(read(2, r.STag, r.Offset, large))
	for at := 0; at < large; at += part {
		s.completion(uint64(at))
	}
	if !bytes.Equal(s.completion(2).Data, data) {
		t.Error("the Read did not fetch what was written")
	}

	labtest.Check(t, s.CloseSend())
	labtest.Check(t, s.end())
	labtest.Eventually(t, u.holdsNothing)
}

func TestAtomicsAndFlags(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	s, peer := u.pair(embedded(t), 0)
	mr := must(peer.QP().Register(make([]byte, 16), allAccess))(t)
	stag := mr.Remote().STag
	add := &pb.OpenRequest{Id: 1, Operation: &pb.OpenRequest_FetchAdd{FetchAdd: &pb.FetchAdd{Stag: stag, Offset: 8, Add: 5}}}
	swap := &pb.OpenRequest{Id: 1, Operation: &pb.OpenRequest_CompareSwap{CompareSwap: &pb.CompareSwap{Stag: stag, Offset: 8, Compare: 10, Swap: 77}}}
	s.post(add, swap, add, swap, add)
	for _, want := range []uint64{0, 5, 5, 10, 77} {
		if got := s.completion(1).Original; got != want {
			t.Errorf("the word was %d, want %d", got, want)
		}
	}

	withImmediate := write(2, stag, 0, []byte("x"))
	withImmediate.GetWrite().Immediate = &pb.Immediate{Value: 42}
	s.post(withImmediate, &pb.OpenRequest{Id: 3, Operation: &pb.OpenRequest_Send{Send: &pb.Send{Solicited: true, InvalidateStag: stag}}})
	s.completion(2)
	s.completion(3)
	if _, c, err := peer.QP().RecvCompletion(u.ctx); err != nil || c.Immediate != 42 {
		t.Errorf("got %+v, %v; want immediate data", c, err)
	}
	if _, c, err := peer.QP().RecvCompletion(u.ctx); err != nil || !c.Solicited || c.Invalidated != stag {
		t.Errorf("got %+v, %v; want a solicited Send that invalidates", c, err)
	}
	must(peer.QP().Do(u.ctx, transport.SendWR{Op: transport.Immediate, Immediate: 7}))(t)
	if m := s.message(); m.Immediate.GetValue() != 7 {
		t.Errorf("got %v, want immediate data", m)
	}
}

func TestARegionServesSeveralConnections(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	owner, closeDomain := u.cancelable()
	domain := owner.domain()
	region := u.register(domain, large) // before any handshake
	r := remoteOf(t, region)
	_, writer := u.pair(m, domain)
	_, reader := u.pair(m, domain)
	outsider, stranger := u.pair(m, 0)

	data, got := random(large), make([]byte, large)
	labtest.Check(t, writer.Write(u.ctx, data, r))
	labtest.Check(t, writer.Read(u.ctx, got[:1], r.Slice(0, 1))) // so the Write has arrived
	if !bytes.Equal(must(u.load(&pb.LoadRequest{RegionId: region.RegionId, Length: large}))(t), data) {
		t.Error("Load does not give what the peer wrote")
	}
	must(u.Store(u.ctx, &pb.StoreRequest{RegionId: region.RegionId, Position: 5, Data: []byte("stored")}))(t)
	copy(data[5:], "stored")
	if labtest.Check(t, reader.Read(u.ctx, got, r)); !bytes.Equal(got, data) {
		t.Error("the second peer does not read what was written and stored")
	}

	wantError(t, stranger.Read(u.ctx, got[:1], r.Slice(0, 1)), cmerr.Terminated)
	err := outsider.end()
	wantStatus(t, err, codes.Aborted, "STag")
	if e := detail(err); e.Code != pb.Code_CODE_TERMINATED || e.Phase != pb.Phase_PHASE_DATA || e.Terminate.GetType() != 1 || e.Terminate.GetRemote() {
		t.Errorf("the details are %v", e)
	}

	second := u.register(domain, 8)
	must(u.Deregister(u.ctx, &pb.DeregisterRequest{RegionId: region.RegionId}))(t)
	wantError(t, reader.Read(u.ctx, got[:1], r.Slice(0, 1)), cmerr.Terminated)
	closeDomain()
	labtest.Eventually(t, func() error {
		if _, err := u.load(&pb.LoadRequest{RegionId: second.RegionId, Length: 1}); err == nil {
			return errors.New("the region outlives its domain")
		}
		return nil
	})
	writer.Close()
	labtest.Eventually(t, u.holdsNothing)
}

func TestARegionOfOneConnection(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	domain := u.domain()
	s, peer := u.pair(m, domain)
	_, other := u.pair(m, domain)
	region := must(u.Register(u.ctx, &pb.RegisterRequest{DomainId: domain, ConnectionId: s.info.Id, Length: 4, Offset: 4096, RemoteRead: true, RemoteWrite: true}))(t)
	r := remoteOf(t, region)
	wantError(t, other.Read(u.ctx, make([]byte, 4), r), cmerr.Terminated)

	labtest.Check(t, peer.Write(u.ctx, []byte("kept"), r))
	must(peer.QP().Do(u.ctx, transport.SendWR{Op: transport.SendInvalidate, STag: r.STag}))(t)
	if got := s.message(); got.InvalidatedStag != r.STag {
		t.Errorf("got %v, want the invalidation of %d", got, r.STag)
	}
	labtest.Check(t, errors.Join(peer.Close(), s.end()))
	if got := must(u.load(&pb.LoadRequest{RegionId: region.RegionId, Length: 4}))(t); string(got) != "kept" {
		t.Errorf("after the connection, the region holds %q", got)
	}
}

func TestListenAcceptAndReject(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	listener, stopListening := u.cancelable()
	l := listener.listen()

	req, dialed := u.request(m, l, cm.Params{PrivateData: []byte("hello"), IRD: 9})
	if string(req.Peer.PrivateData) != "hello" || req.Peer.Ird != 9 || req.Local != l.Local {
		t.Errorf("the request is %v", req)
	}
	tooLong := accept(req.Id)
	tooLong.GetAccept().Offer = &pb.Offer{PrivateData: make([]byte, 253)}
	wantStatus(t, u.open(tooLong).end(), codes.InvalidArgument, "253 bytes") // which leaves the request unanswered
	yes := accept(req.Id)
	yes.GetAccept().Offer = &pb.Offer{PrivateData: []byte("welcome")}
	s := u.open(yes, send(1, []byte("first"), false)).established()
	peer := must(dialed())(t)
	if got := must(peer.RecvMessage(u.ctx))(t); string(got) != "first" || string(peer.PrivateData()) != "welcome" {
		t.Errorf("the peer got %q and private data %q", got, peer.PrivateData())
	}
	if c := s.info; c.Id != req.Id || c.Kind != pb.Kind_KIND_HOSTED || !c.Passive || !c.Crc || c.Nop != pb.Nop_NOP_WRITE || c.Ord != 9 || c.Path.Port != "lo" {
		t.Errorf("the connection is %v", c)
	}

	refused := u.open(connect(l.Local))
	req = must(l.stream.Recv())(t).GetRequest()
	must(u.Reject(u.ctx, &pb.RejectRequest{RequestId: req.Id, Offer: &pb.Offer{PrivateData: []byte("no")}}))(t)
	err := refused.end()
	wantStatus(t, err, codes.FailedPrecondition, "rejected")
	var inTrailer pb.Error
	labtest.Check(t, proto.Unmarshal([]byte(refused.Trailer().Get("warpcm-error-bin")[0]), &inTrailer))
	if e := detail(err); e.Code != pb.Code_CODE_REJECTED || string(e.Reject.GetPrivateData()) != "no" || !proto.Equal(e, &inTrailer) {
		t.Errorf("the details are %v, and the trailer %v", e, &inTrailer)
	}

	_, dialed = u.request(m, l, cm.Params{})
	stopListening()
	wantError(t, errorOf(dialed()), cmerr.Rejected)
	labtest.Check(t, peer.Send(u.ctx, []byte("still here")))
	s.completion(1)
	if got := s.message(); string(got.Data) != "still here" {
		t.Errorf("after the listener's end, got %v", got)
	}
}

func TestSetUpErrors(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	silent := labtest.Self(t).Listen("127.0.0.1:0").Addr().String()
	hurried := connect(silent)
	hurried.GetConnect().TimeoutUs = 500_000
	for _, tt := range []struct {
		first  *pb.OpenRequest
		status codes.Code
		code   pb.Code
		phase  pb.Phase
	}{
		{connect("127.0.0.1:1"), codes.Unavailable, pb.Code_CODE_REFUSED, pb.Phase_PHASE_TCP},
		{connect("203.0.113.1:1"), codes.Unavailable, pb.Code_CODE_NO_ROUTE, pb.Phase_PHASE_ROUTE},
		{hurried, codes.DeadlineExceeded, pb.Code_CODE_TIMEOUT, pb.Phase_PHASE_HANDSHAKE},
	} {
		err := u.open(tt.first).end()
		wantStatus(t, err, tt.status, "")
		if e := detail(err); e.GetCode() != tt.code || e.GetPhase() != tt.phase {
			t.Errorf("%v: the details are %v, want %v in %v", tt.first, e, tt.code, tt.phase)
		}
	}
	events := u.watch()
	wantStatus(t, errorOf(u.tryListen(&pb.ListenRequest{Local: silent})), codes.AlreadyExists, silent)
	if e := must(events.Recv())(t); e.Event != pb.EventType_EVENT_TYPE_FAILED || e.Error.GetCode() != pb.Code_CODE_IN_USE {
		t.Errorf("a listener that never was gives %v", e)
	}

	var trailer metadata.MD
	_, err := u.Resolve(u.ctx, &pb.ResolveRequest{Destination: "203.0.113.1"}, grpc.Trailer(&trailer))
	if wantStatus(t, err, codes.Unavailable, "203.0.113.1"); len(trailer.Get("warpcm-error-bin")) != 1 {
		t.Errorf("a unary call's trailer is %v", trailer)
	}
	labtest.Eventually(t, u.holdsNothing)
}

func TestHalfCloseFinishesAndCancelResets(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	s, peer := u.pair(m, 0)
	const count = 500
	for i := range count {
		s.post(send(uint64(i), fmt.Append(nil, i), false))
	}
	labtest.Check(t, s.CloseSend())
	for i := range count {
		if got := must(peer.RecvMessage(u.ctx))(t); string(got) != fmt.Sprint(i) {
			t.Fatalf("message %d is %q", i, got)
		}
	}
	wantError(t, errorOf(peer.RecvMessage(u.ctx)), io.EOF)
	labtest.Check(t, s.end())

	quitter, cancel := u.cancelable()
	_, peer = quitter.pair(m, 0)
	cancel()
	wantError(t, errorOf(peer.RecvMessage(u.ctx)), cmerr.Reset)
}

func TestASlowClientLosesNothingAndSlowsNobody(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	slow, flooder := u.pair(m, 0)
	quick, peer := u.pair(m, 0) // on the same gRPC connection

	const count, size = 2000, 32 << 10 // far more than every buffer on the way
	flooded := make(chan error, 1)
	go func() {
		var err error
		for i := uint32(0); i < count && err == nil; i++ {
			err = flooder.Send(u.ctx, slices.Concat(binary.BigEndian.AppendUint32(nil, i), make([]byte, size)))
		}
		flooded <- err
	}()
	for i := range uint64(500) {
		quick.post(send(i, []byte("ping"), false))
		quick.completion(i)
		labtest.Check(t, peer.Send(u.ctx, must(peer.RecvMessage(u.ctx))(t)))
		quick.message()
	}
	if len(flooded) > 0 {
		t.Fatalf("the peer was not held back: %v", <-flooded)
	}
	for i := range uint32(count) {
		if got := slow.message().Data; len(got) != 4+size || binary.BigEndian.Uint32(got) != i {
			t.Fatalf("message %d has %d bytes and begins %x", i, len(got), got[:4])
		}
	}
	labtest.Check(t, errors.Join(<-flooded, flooder.Close(), slow.end()))
}

func TestMessagesThatHaveArrivedOutlastTheConnection(t *testing.T) {
	u, m := connectNarrowly(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	for name, tt := range map[string]struct {
		end  func(*stream, *cm.Conn)
		want codes.Code
	}{
		"the peer closes":    {func(_ *stream, peer *cm.Conn) { peer.Close() }, codes.OK},
		"the client closes":  {func(s *stream, _ *cm.Conn) { _ = s.CloseSend() }, codes.OK},
		"an operation fails": {func(s *stream, _ *cm.Conn) { s.post(&pb.OpenRequest{}) }, codes.InvalidArgument},
	} {
		t.Run(name, func(t *testing.T) {
			domain := u.domain()
			s, peer := u.pair(m, domain)
			// The first fills gRPC's buffers, and the engine holds the last.
			sizes := []int{200 << 10, 1, 2, 3, 4}
			for _, size := range sizes {
				labtest.Check(t, peer.Send(u.ctx, make([]byte, size)))
			}
			labtest.Check(t, peer.Read(u.ctx, make([]byte, 1), remoteOf(t, u.register(domain, 1)))) // so all have arrived
			tt.end(s, peer)
			u.list() // a round trip, in which the daemon sees that
			for _, size := range sizes {
				if got := len(s.message().Data); got != size {
					t.Errorf("got %d bytes, want %d", got, size)
				}
			}
			wantStatus(t, s.end(), tt.want, "")
		})
	}
}

func TestWhatWasSentBeforeAHalfCloseReachesASlowPeer(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	l := must(m.Listen(u.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	s := u.open(connect(l.Addr().String()))
	qp := must(transport.NewPD().NewQP(transport.QPConfig{EarlyBytes: 1}))(t)
	peer := must(must(l.Next(u.ctx))(t).Accept(u.ctx, cm.Params{QP: qp}))(t)
	data := random(1 << 20) // which the two kernels can hold between them
	s.established().post(send(1, data, false))
	labtest.Check(t, s.CloseSend())
	s.completion(1)
	u.list()
	if got := must(peer.RecvMessage(u.ctx))(t); !bytes.Equal(got, data) {
		t.Error("the message arrived wrong")
	}
	wantError(t, errorOf(peer.RecvMessage(u.ctx)), io.EOF)
	labtest.Check(t, s.end())
}

// deafPeer connects u to a peer that shakes hands, and then neither reads nor closes.
func (u *user) deafPeer() (*stream, net.Conn) {
	l := labtest.Self(u.t).Listen("127.0.0.1:0")
	s := u.open(connect(l.Addr().String()))
	tcp := must(l.Accept())(u.t)
	u.t.Cleanup(func() { tcp.Close() })
	must(tcp.Write([]byte("MPA ID Rep Frame\x40\x01\x00\x00")))(u.t)
	return s.established(), tcp
}

func TestAHalfCloseReportsDataThatThePeerNeverTook(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	s, peer := u.deafPeer()
	s.post(send(1, []byte("unread"), false))
	labtest.Check(t, s.CloseSend())
	s.completion(1)
	u.list()     // a round trip, in which the daemon starts to close
	peer.Close() // which resets the connection, because of what is unread
	wantStatus(t, s.end(), codes.Aborted, "")
}

func TestAPortThatVanishes(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		var m *cm.Manager
		labtest.Check(t, peer.Do(func() (err error) { m, err = cm.Open(cm.Config{}); return err }))
		defer m.Close()

		u := connectTo(t, startDaemon(t, server.Config{}).Socket())
		events := u.watch()
		l := must(u.tryListen(&pb.ListenRequest{Local: "192.0.2.1:0"}))(t)
		dialed := make(chan error, 1)
		go func() { dialed <- peer.Do(func() error { return errorOf(m.Dial(u.ctx, l.Local, cm.Params{})) }) }()
		s := u.open(accept(must(l.stream.Recv())(t).GetRequest().Id)).established()
		labtest.Check(t, <-dialed)

		labtest.Check(t, self.Netlink.LinkDel(self.Link("eth0")))
		wantStatus(t, s.end(), codes.Unavailable, "eth0 was removed")
		wantStatus(t, errorOf(l.stream.Recv()), codes.Unavailable, "eth0")
		for {
			if e := must(events.Recv())(t); e.Event == pb.EventType_EVENT_TYPE_PORT_REMOVED && e.Port.Name == "eth0" {
				break
			}
		}
	})
}
