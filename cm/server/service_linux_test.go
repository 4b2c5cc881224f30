package server_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc/codes"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestListenTellsOfExpiredRequests(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	wantExpired := func(l listening, id uint64, code pb.Code, text string) {
		t.Helper()
		got := must(l.stream.Recv())(t)
		if e := got.GetExpired(); e.GetRequestId() != id || e.GetError().GetCode() != code || !strings.Contains(e.GetError().GetMessage(), text) {
			t.Errorf("got %v, want the expiry of %d with %v and %q", got, id, code, text)
		}
	}
	hurried := must(u.tryListen(&pb.ListenRequest{Local: "127.0.0.1:0", AnswerTimeoutUs: 500_000}))(t)
	req, dialed := u.request(m, hurried, cm.Params{})
	wantExpired(hurried, req.Id, pb.Code_CODE_TIMEOUT, "not answered within 500ms")
	wantError(t, errorOf(dialed()), cmerr.Rejected)

	l := u.listen()
	req, _ = u.request(m, l, cm.Params{})
	must(u.Reject(u.ctx, &pb.RejectRequest{RequestId: req.Id}))(t) // an answer, so no expiry
	req, dialed = u.request(m, l, cm.Params{})
	must(u.Disconnect(u.ctx, &pb.DisconnectRequest{Id: req.GetId()}))(t)
	wantExpired(l, req.Id, pb.Code_CODE_CLOSED, "asked the daemon to close")
	wantError(t, errorOf(dialed()), cmerr.Rejected)
}

func TestListenTellsOfDropsAndNeverWaitsForTheClient(t *testing.T) {
	s := startDaemon(t, server.Config{})
	u := connectNarrowly(t, s.Socket())
	l, events := u.listen(), connectTo(t, s.Socket()).watch()
	const strays = 2000 // far more than the stream's buffers hold
	var first string
	for i := range strays {
		tcp := must(net.Dial("tcp", l.Local))(t)
		if i == 0 {
			first = tcp.LocalAddr().String()
		}
		must(tcp.Write([]byte("GET / HTTP/1.1\r\nHost: example\r\n\r\n")))(t)
		must(events.Recv())(t) // the listener has dealt with it
		tcp.Close()
	}

	var told, missed uint64
	for told+missed < strays {
		d := must(l.stream.Recv())(t).GetDropped()
		if d.GetError().GetCode() != pb.Code_CODE_PROTOCOL || told == 0 && d.Remote != first {
			t.Fatalf("drop %d is %v; the first was from %s", told, d, first)
		}
		told, missed = told+1, missed+d.Missed
	}
	if missed == 0 || told+missed != strays {
		t.Errorf("of %d drops, %d were told and %d missed", strays, told, missed)
	}
	if req, _ := u.request(embedded(t), l, cm.Params{}); req == nil {
		t.Error("the next event is not the request")
	}
}

// answerNames makes every name in this process have the given addresses.
func answerNames(addrs ...[4]byte) {
	serve := func(conn net.Conn) {
		defer conn.Close()
		var size uint16 // RFC 1035, section 4.2.2
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		var m dnsmessage.Message
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil || m.Unpack(query) != nil {
			return
		}
		m.Response, m.Authoritative = true, true
		for _, a := range addrs {
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: a}})
			}
		}
		if reply, err := m.Pack(); err == nil {
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
		}
	}
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go serve(far)
		return near, nil
	}}
}

func TestResolveGivesEveryAddress(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		labtest.Pair(self, labtest.NewHost(t, "peer"), 1500)
		answerNames([4]byte{192, 0, 2, 9}, [4]byte{192, 0, 2, 2})
		u := connectTo(t, startDaemon(t, server.Config{}).Socket())

		// Nobody has the first address. With no timeout given, its probe ends in time for the second.
		got := must(u.Resolve(u.ctx, &pb.ResolveRequest{Destination: "two.test."}))(t)
		if !slices.Equal(got.Addresses, []string{"192.0.2.9", "192.0.2.2"}) || got.Path.Destination != "192.0.2.2" {
			t.Errorf("a name gives %v", got)
		}
		if got = must(u.Resolve(u.ctx, &pb.ResolveRequest{Destination: "192.0.2.2"}))(t); !slices.Equal(got.Addresses, []string{"192.0.2.2"}) {
			t.Errorf("an address gives %v", got)
		}
		answerNames([4]byte{203, 0, 113, 1}, [4]byte{203, 0, 113, 2})
		wantStatus(t, errorOf(u.Resolve(u.ctx, &pb.ResolveRequest{Destination: "far.test."})), codes.Unavailable, `203\.0\.113\.1`)
	})
}

func TestEachQuotaNamesItsResource(t *testing.T) {
	s := startDaemon(t, server.Config{Limits: server.Limits{Connections: 11, Listeners: 12, HostedMemory: 13, Clients: 14, Calls: 15}})
	admin := must(client.OpenAdmin(patient(t), client.Config{Socket: s.Socket()}))(t)
	defer admin.Close()
	want := map[client.Resource]int64{
		client.ResourceConnections: 11, client.ResourceListeners: 12, client.ResourceHostedMemory: 13, client.ResourceClients: 14, client.ResourceCalls: 15,
	}
	for _, q := range must(admin.Status(patient(t)))(t).Quotas {
		if q.Limit != want[q.Resource] {
			t.Errorf("got %+v, want a limit of %d", q, want[q.Resource])
		}
		delete(want, q.Resource)
	}
	if len(want) > 0 {
		t.Errorf("no quota is given for %v", want)
	}
}
