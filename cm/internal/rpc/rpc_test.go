package rpc

import (
	"context"
	"errors"
	"io"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// filled returns a T in which every field is set, each number to another value,
// so that a field that a conversion forgets or confuses fails a round trip.
func filled[T any]() (v T) {
	n := uint8(0)
	var fill func(reflect.Value)
	fill = func(v reflect.Value) {
		n++
		ip := netip.AddrFrom4([4]byte{192, 0, 2, n})
		special := []any{
			ip, netip.AddrPortFrom(ip, uint16(n)), netip.PrefixFrom(ip, 24), time.Duration(n) * time.Millisecond,
			routing.HardwareAddrFrom([]byte{2, 0, 0, 0, 0, n}), routing.GID{n}, mpa.NopRead,
			resolver.OriginProbe, resolver.PortChanged, cmerr.PortRemoved, cmerr.PhaseNop,
		}
		for _, s := range special {
			if reflect.TypeOf(s) == v.Type() {
				v.Set(reflect.ValueOf(s))
				return
			}
		}
		switch {
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i))
			}
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0))
		case v.Kind() == reflect.Pointer && v.Type().Elem().Kind() == reflect.Struct:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.Kind() == reflect.String:
			v.SetString("s" + ip.String())
		case v.CanInt():
			v.SetInt(int64(n))
		case v.CanUint():
			v.SetUint(uint64(n))
		}
	}
	fill(reflect.ValueOf(&v).Elem())
	return v
}

// wired returns m after a trip through its wire form.
func wired[M proto.Message](t *testing.T, m M) M {
	t.Helper()
	b, err := proto.Marshal(m)
	out := m.ProtoReflect().New().Interface()
	if err = errors.Join(err, proto.Unmarshal(b, out)); err != nil {
		t.Fatal(err)
	}
	return out.(M)
}

func same(t *testing.T, want, got any) {
	t.Helper()
	comparable := cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}, routing.HardwareAddr{})
	if diff := cmp.Diff(want, got, comparable); diff != "" {
		t.Errorf("%T changed on its way (-sent +received):\n%s", want, diff)
	}
}

func TestEveryFieldTravels(t *testing.T) {
	var d Decoder
	connect := filled[backend.ConnectSpec]()
	same(t, connect, d.Connect(wired(t, Connect(&connect, 0))))
	listen := filled[backend.ListenSpec]()
	same(t, listen, d.ListenRequest(wired(t, ListenRequest(&listen))))
	bind := filled[backend.BindSpec]()
	same(t, bind, d.Bind(wired(t, Bind(&bind))))
	event := filled[resolver.PortEvent]()
	same(t, event, d.PortEvent(wired(t, PortEvent(event))))
	neighbor := filled[resolver.Neighbor]()
	same(t, neighbor, d.Neighbor(wired(t, Neighbor(neighbor))))

	query := filled[resolver.Query]()
	query.UID, query.HasUID, query.Unbound = 0, false, false // the daemon's to say
	same(t, query, d.Query(wired(t, ResolveRequest(netip.IPv6Loopback(), query))))

	link := filled[backend.Link]()
	link.Info.Steps.Name, link.Info.Steps.Daemon = 0, 0        // the client's to measure
	link.Info.Peer.Reply, link.Info.Peer.Reject = false, false // an established connection implies them
	link.Info.Peer.LargeSegments = false                       // only the outcome travels, in the Handover
	link.Handover.HoldClose = false                            // it follows from the role and the nop
	link.Handover.Peer = netip.AddrPort{}                      // whoever starts the engine copies it from Info
	link.Info.Device = 0                                       // the client reads it from the socket
	same(t, link, d.Handoff(wired(t, Handoff(Connection(&link.Info, &link.Handover), &link.Handover))))
	same(t, backend.Link{}, d.Connection(nil))

	e := filled[cmerr.Error]()
	same(t, &e, StatusError(Status(&e).Err()))
	if d.Err() != nil {
		t.Error(d.Err())
	}
}

func TestEveryCodeHasAStatus(t *testing.T) {
	for value, name := range pb.Code_name {
		code := errorCodes.Name(pb.Code(value))
		if _, ok := statusCodes[code]; !ok && value != 0 {
			t.Errorf("%s has no status", name)
		}
	}
	for code := range statusCodes {
		if got := StatusError(Status(cmerr.New(code, cmerr.PhaseTCP, "x")).Err()); !errors.Is(got, code) {
			t.Errorf("%s came back as %s", code, cmerr.CodeOf(got))
		}
	}
	if got := Status(context.DeadlineExceeded).Code(); got != codes.DeadlineExceeded {
		t.Errorf("a plain deadline gives %v", got)
	}
}

func TestErrorsAreBoundedText(t *testing.T) {
	for _, message := range []string{"port \xff is gone", strings.Repeat("é", 5000)} {
		m := wired(t, Error(cmerr.New(cmerr.Reset, cmerr.PhaseData, "%s", message)))
		if len(m.Message) > maxMessage {
			t.Errorf("a message has %d bytes", len(m.Message))
		}
	}
	if e := AsError(ErrorOf(&pb.Error{Code: 999, Phase: -1})); e.Code != cmerr.Reset || e.Phase != cmerr.PhaseDaemon {
		t.Errorf("unknown values became %q and %q", e.Code, e.Phase)
	}
}

func TestFailure(t *testing.T) {
	broken := cmerr.New(cmerr.Reset, cmerr.PhaseData, "%w: %w", io.EOF, syscall.ECONNRESET)
	if Failure(io.EOF) != nil || Failure(cmerr.New(cmerr.Closed, cmerr.PhaseData, "x")) != nil || Failure(broken) == nil {
		t.Error("only an orderly close is no failure")
	}
}

func TestDurations(t *testing.T) {
	for d, want := range map[time.Duration]int64{0: 0, 1: 1, -1: -1, 1000: 1, 1001: 2} {
		if got := Micros(d); got != want {
			t.Errorf("Micros(%d) = %d, want %d", d, got, want)
		}
	}
	if Duration(math.MaxInt64) <= 0 || Duration(math.MinInt64) >= 0 || Duration(Micros(math.MaxInt64)) <= 0 {
		t.Error("a huge duration changed its sign")
	}
}

// FuzzDecoder checks that whatever a client sends is refused or can be sent on.
func FuzzDecoder(f *testing.F) {
	connect, listen, link := filled[backend.ConnectSpec](), filled[backend.ListenSpec](), filled[backend.Link]()
	for _, m := range []*pb.AttachRequest{
		{Call: &pb.AttachRequest_Connect{Connect: Connect(&connect, time.Second)}},
		{Call: &pb.AttachRequest_Listen{Listen: ListenRequest(&listen)}},
		{Call: &pb.AttachRequest_Restore{Restore: Connection(&link.Info, &link.Handover)}},
		{Ended: []*pb.Ended{{Id: 1, Error: Error(io.ErrUnexpectedEOF)}}},
	} {
		b, _ := proto.Marshal(m)
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var m pb.AttachRequest
		if proto.Unmarshal(b, &m) != nil {
			return
		}
		for _, end := range m.Ended {
			if err := ErrorOf(end.Error); err != nil {
				wired(t, Error(err))
			}
		}
		var d, again Decoder
		switch {
		case m.GetConnect() != nil:
			if spec := d.Connect(m.GetConnect()); d.Err() == nil {
				same(t, spec, again.Connect(wired(t, Connect(&spec, 0))))
			}
		case m.GetListen() != nil:
			if spec := d.ListenRequest(m.GetListen()); d.Err() == nil {
				same(t, spec, again.ListenRequest(wired(t, ListenRequest(&spec))))
			}
		case m.GetRestore() != nil:
			if link := d.Connection(m.GetRestore()); d.Err() == nil {
				wired(t, Connection(&link.Info, &link.Handover))
			}
		}
		if d.Err() != nil && !errors.Is(d.Err(), cmerr.Invalid) {
			t.Errorf("a bad field gave %v", d.Err())
		}
	})
}
