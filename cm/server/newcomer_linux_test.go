package server_test

import (
	"net"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// These tests make the mistakes of somebody who is new to the API.

func TestLoadWithoutALengthGivesTheRest(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	const length = 1<<20 + 5 // two parts
	region := u.register(u.domain(), length).RegionId
	must(u.Store(u.ctx, &pb.StoreRequest{RegionId: region, Position: length - 4, Data: []byte("tail")}))(t)
	for _, position := range []uint64{0, 1, length - 4} {
		got := must(u.load(&pb.LoadRequest{RegionId: region, Position: position}))(t)
		if uint64(len(got)) != length-position || string(got[len(got)-4:]) != "tail" {
			t.Errorf("from position %d, Load gives %d bytes", position, len(got))
		}
	}
	wantStatus(t, errorOf(u.load(&pb.LoadRequest{RegionId: region, Position: length + 1})), codes.InvalidArgument, "which has 1048581")
}

func TestAnUnknownSTagComesWithAHint(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	own, other := u.domain(), u.domain()
	remote := transport.Remote{STag: u.register(own, 8).Stag, Length: 8}
	accesses := map[string]transport.SendWR{
		"Write":      {Op: transport.Write, Buf: make([]byte, 8), Remote: remote},
		"Read":       {Op: transport.Read, Buf: make([]byte, 8), Remote: remote},
		"atomic":     {Op: transport.FetchAdd, Remote: remote},
		"invalidate": {Op: transport.SendInvalidate, STag: remote.STag},
	}
	for _, tt := range []struct {
		access string
		domain uint64
		hint   string
	}{
		{"Write", 0, "Give domain_id in the first message"},
		{"Read", 0, "Give domain_id in the first message"},
		{"atomic", 0, "Give domain_id in the first message"},
		{"invalidate", 0, "Give domain_id in the first message"},
		{"Write", other, `domain_id \d+, which has no region with that STag and remote_write, or`},
		{"Read", other, `domain_id \d+, which has no region with that STag, or`},
		{"invalidate", own, "registered with this connection's connection_id"},
	} {
		t.Run(tt.access, func(t *testing.T) {
			s, peer := u.pair(m, tt.domain)
			_, _ = peer.QP().Do(u.ctx, accesses[tt.access]) // a Write may complete before it is refused
			wantStatus(t, s.end(), codes.Aborted, "STag.*"+tt.hint)
		})
	}
	t.Run("at the other end", func(t *testing.T) {
		s, _ := u.pair(m, 0)
		s.post(read(1, remote.STag, 0, 8))
		wantStatus(t, s.end(), codes.Aborted, "invalid STag.*must give its region's domain_id")
	})
}

func TestABadAddressComesWithAHint(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	for address, hint := range map[string]string{
		"localhost:7174":        "call Resolve",
		"node-2.example.:7174":  "call Resolve",
		"node2":                 "call Resolve",
		"node2:http":            "a number up to 65535.*call Resolve",
		"127.0.0.1":             "the port is missing$",
		"::1":                   "in brackets",
		"[::1]":                 "a port after it",
		"2001:db8::1:7174":      "in brackets",
		"7174":                  "needs a colon",
		"127.0.0.1:71740":       "a number up to 65535$",
		"127.0.0.256:7174":      "or :7174$",
		"tcp://127.0.0.1:7174/": "or :7174$",
	} {
		t.Run(address, func(t *testing.T) {
			wantStatus(t, u.open(connect(address)).end(), codes.InvalidArgument, "^remote is.*"+hint)
			wantStatus(t, errorOf(u.tryListen(&pb.ListenRequest{Local: address})), codes.InvalidArgument, "^local is.*"+hint)
		})
	}
	resolve := func(m *pb.ResolveRequest) error { return errorOf(u.Resolve(u.ctx, m)) }
	for _, destination := range []string{"localhost:7174", "127.0.0.1:7174", "[::1]:7174"} {
		wantStatus(t, resolve(&pb.ResolveRequest{Destination: destination}), codes.InvalidArgument, "goes in destination_port")
	}
	wantStatus(t, resolve(&pb.ResolveRequest{Destination: "127.0.0.1", Source: "localhost"}), codes.InvalidArgument, "^source is.*call Resolve")
	wantStatus(t, resolve(&pb.ResolveRequest{Destination: "127.0.0.1", Source: "127.0.0.1:1"}), codes.InvalidArgument, "leave out the port")
}

func TestAMissingIDComesWithItsSource(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	domain := u.domain()
	register := func(domain, connection uint64) error {
		return errorOf(u.Register(u.ctx, &pb.RegisterRequest{DomainId: domain, ConnectionId: connection, Length: 1, RemoteRead: true}))
	}
	wantStatus(t, register(0, 0), codes.NotFound, "left out; domain_id comes from OpenDomain")
	wantStatus(t, register(domain+1000, 0), codes.NotFound, "has ended.*only while that call stays open")
	wantStatus(t, register(domain, domain), codes.NotFound, "established event of Open")
	wantStatus(t, errorOf(u.load(&pb.LoadRequest{RegionId: uint64(u.register(domain, 1).Stag)})), codes.NotFound, "is not the stag")
	wantStatus(t, u.open(accept(0)).end(), codes.NotFound, "left out; request_id is the id of a request event")
}

func TestAClientSetsHowLongAPeerMayPause(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	l := must(m.Listen(u.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	pausedPeer := func(first *pb.OpenRequest) *stream {
		s, qp := u.open(first), must(transport.NewPD().NewQP(transport.QPConfig{EarlyBytes: 1}))(t)
		must(must(l.Next(u.ctx))(t).Accept(u.ctx, cm.Params{QP: qp}))(t)
		t.Cleanup(func() { qp.Abort(nil) })
		return s.established()
	}
	data := make([]byte, 64<<10)

	first := connect(l.Addr().String())
	first.GetConnect().Offer = &pb.Offer{DeadPeerTimeoutUs: time.Second.Microseconds()}
	s := pausedPeer(first)
	go func() {
		for s.Send(send(1, data, false)) == nil {
			continue
		}
	}()
	wantStatus(t, s.end(), codes.DeadlineExceeded, "dead-peer limit.*the peer is not reading")

	// This peer never reads, and its socket takes little. A buffer that shrank after the SYN
	// would drop what its window had allowed, and that looks like loss.
	deaf := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	defer deaf.Close()
	labtest.Check(t, must(deaf.SyscallConn())(t).Control(func(fd uintptr) {
		labtest.Check(t, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<10))
	}))
	first = connect(deaf.Addr().String())
	first.CloseTimeoutUs = time.Second.Microseconds()
	closing := u.open(first)
	conn := must(deaf.Accept())(t)
	defer conn.Close()
	qp := must(transport.NewPD().NewQP(transport.QPConfig{EarlyBytes: 1}))(t)
	defer qp.Abort(nil)
	must(must(m.Respond(u.ctx, conn))(t).Accept(u.ctx, cm.Params{QP: qp}))(t)
	closing.established().post(send(1, make([]byte, 512<<10), false))
	closing.completion(1)
	labtest.Check(t, closing.CloseSend())
	wantStatus(t, closing.end(), codes.DeadlineExceeded, "the peer is not reading; a close waits for 1s")
}
