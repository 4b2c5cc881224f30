package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"relay": relay})
	labtest.Main(m)
}

// relay forwards connections from one Unix socket to the daemon's, so that the
// daemon takes a test's calls for those of this process and its user.
func relay(args []string) error {
	l, err := net.Listen("unix", args[0])
	if err != nil {
		return err
	}
	fmt.Println("relaying")
	for {
		near, err := l.Accept()
		if err != nil {
			return err
		}
		far, err := net.Dial("unix", args[1])
		if err != nil {
			fmt.Println(err)
			near.Close()
			continue
		}
		pipe := func(to, from net.Conn) { _, _ = io.Copy(to, from); to.Close() }
		go pipe(near, far)
		go pipe(far, near)
	}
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

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), labtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func startDaemon(t testing.TB, cfg server.Config) *server.Server {
	cfg.Socket = filepath.Join(labtest.TempDir(t), "d.sock")
	s := must(server.Start(cfg))(t)
	t.Cleanup(func() { labtest.Check(t, s.Close()) })
	return s
}

// A user calls the daemon as any program would: with the generated code and
// gRPC's default settings.
type user struct {
	pb.ConnectionManagerServiceClient
	t       testing.TB
	ctx     context.Context
	conn    *grpc.ClientConn
	socket  string
	process *labtest.Process // the relay, if any
}

// connectNarrowly connects with a window that does not grow, so that what the
// client does not read stays in the daemon.
func connectNarrowly(t testing.TB, socket string) *user {
	return connectTo(t, socket, grpc.WithStaticStreamWindowSize(64<<10))
}

func connectTo(t testing.TB, socket string, opts ...grpc.DialOption) *user {
	conn := must(grpc.NewClient("unix://"+socket, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...))(t)
	t.Cleanup(func() { conn.Close() })
	return &user{ConnectionManagerServiceClient: pb.NewConnectionManagerServiceClient(conn), t: t, ctx: patient(t), conn: conn, socket: socket}
}

// connectVia calls the daemon through a process that is started in host with opts.
func connectVia(t *testing.T, host *labtest.Host, s *server.Server, opts ...netlab.Option) *user {
	dir := labtest.TempDir(t)
	labtest.Check(t, os.Chmod(dir, 0o777))
	socket := filepath.Join(dir, "relay.sock")
	p := host.Start(labtest.RoleCommand("relay", socket, s.Socket()), opts...)
	p.Await("relaying")
	u := connectTo(t, socket)
	u.process = p
	return u
}

// cancelable returns the same user with calls that can be cancelled.
func (u *user) cancelable() (*user, context.CancelFunc) {
	v := *u
	var cancel context.CancelFunc
	v.ctx, cancel = context.WithCancel(u.ctx)
	return &v, cancel
}

type listening struct {
	*pb.Listening
	stream grpc.ServerStreamingClient[pb.ListenResponse]
}

func (u *user) tryListen(m *pb.ListenRequest) (listening, error) {
	stream := must(u.Listen(u.ctx, m))(u.t)
	first, err := stream.Recv()
	return listening{first.GetListening(), stream}, err
}

func (u *user) listen() listening {
	u.t.Helper()
	return must(u.tryListen(&pb.ListenRequest{Local: "127.0.0.1:0"}))(u.t)
}

func (u *user) domain() uint64 {
	u.t.Helper()
	return must(must(u.OpenDomain(u.ctx, &pb.OpenDomainRequest{}))(u.t).Recv())(u.t).DomainId
}

func (u *user) register(domain, length uint64) *pb.RegisterResponse {
	u.t.Helper()
	return must(u.Register(u.ctx, &pb.RegisterRequest{DomainId: domain, Length: length, RemoteRead: true, RemoteWrite: true, RemoteAtomic: true}))(u.t)
}

func (u *user) load(m *pb.LoadRequest) (data []byte, err error) {
	stream := must(u.Load(u.ctx, m))(u.t)
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return data, nil
		} else if err != nil {
			return nil, err
		}
		data = append(data, part.Data...)
	}
}

func (u *user) list() []*pb.Connection {
	u.t.Helper()
	return must(u.ListConnections(u.ctx, &pb.ListConnectionsRequest{}))(u.t).Connections
}

func (u *user) watch() grpc.ServerStreamingClient[pb.WatchEventsResponse] {
	u.t.Helper()
	stream := must(u.WatchEvents(u.ctx, &pb.WatchEventsRequest{}))(u.t)
	if first := must(stream.Recv())(u.t); first.Event != pb.EventType_EVENT_TYPE_WATCHING {
		u.t.Fatalf("the first event is %v", first)
	}
	return stream
}

// holdsNothing fails if the user still has a connection, listener or hosted memory.
func (u *user) holdsNothing() error {
	for _, q := range must(u.GetStatus(u.ctx, &pb.GetStatusRequest{}))(u.t).Quotas {
		if q.Used != 0 && q.Resource != pb.Resource_RESOURCE_CLIENTS && q.Resource != pb.Resource_RESOURCE_CALLS {
			return fmt.Errorf("the user still holds %v", q)
		}
	}
	return nil
}

// A stream is the client's end of a hosted connection.
type stream struct {
	grpc.BidiStreamingClient[pb.OpenRequest, pb.OpenResponse]
	t    testing.TB
	info *pb.Connection
}

func (u *user) open(messages ...*pb.OpenRequest) *stream {
	s := &stream{BidiStreamingClient: must(u.Open(u.ctx))(u.t), t: u.t}
	s.post(messages...)
	return s
}

func (s *stream) post(messages ...*pb.OpenRequest) {
	for _, m := range messages {
		_ = s.Send(m) // Recv tells why
	}
}

func (s *stream) established() *stream {
	s.t.Helper()
	m := must(s.Recv())(s.t)
	if s.info = m.GetEstablished(); s.info == nil {
		s.t.Fatalf("got %v, want a connection", m)
	}
	return s
}

// completion returns the next completion, with all its parts joined.
func (s *stream) completion(id uint64) *pb.Completion {
	s.t.Helper()
	var data []byte
	for {
		m := must(s.Recv())(s.t)
		c := m.GetCompletion()
		if c == nil || c.Id != id {
			s.t.Fatalf("got %.200v, want the completion of %d", m, id)
		}
		if data = append(data, c.Data...); !c.More {
			c.Data = data
			return c
		}
	}
}

// message returns the next message, with all its parts joined.
func (s *stream) message() *pb.Message {
	s.t.Helper()
	var data []byte
	for {
		m := must(s.Recv())(s.t)
		if m.GetMessage() == nil {
			s.t.Fatalf("got %v, want a message", m)
		}
		if data = append(data, m.GetMessage().Data...); !m.GetMessage().More {
			m.GetMessage().Data = data
			return m.GetMessage()
		}
	}
}

// end reads to the end of the call and returns its status, which the last
// message must repeat.
func (s *stream) end() error {
	s.t.Helper()
	var last *pb.OpenResponse
	for {
		m, err := s.Recv()
		if err == nil {
			last = m
			continue
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		if ours := err == nil || detail(err) != nil; ours && (last.GetDisconnected() == nil || last.GetDisconnected().Error.GetMessage() != detail(err).GetMessage()) {
			s.t.Errorf("the last message is %.200v, and the status is %v", last, err)
		}
		return err
	}
}

func connect(remote string) *pb.OpenRequest {
	return &pb.OpenRequest{Operation: &pb.OpenRequest_Connect{Connect: &pb.Connect{Remote: remote}}}
}

func accept(id uint64) *pb.OpenRequest {
	return &pb.OpenRequest{Operation: &pb.OpenRequest_Accept{Accept: &pb.Accept{RequestId: id}}}
}

func send(id uint64, data []byte, more bool) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_Send{Send: &pb.Send{Data: data, More: more}}}
}

func write(id uint64, stag uint32, offset uint64, data []byte) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_Write{Write: &pb.Write{Stag: stag, Offset: offset, Data: data}}}
}

func read(id uint64, stag uint32, offset, length uint64) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_Read{Read: &pb.Read{Stag: stag, Offset: offset, Length: length}}}
}

func embedded(t testing.TB) *cm.Manager {
	m := must(cm.Open(cm.Config{}))(t)
	t.Cleanup(func() { m.Close() })
	return m
}

// pair connects a hosted connection of u, in a domain or 0, to the embedded engine.
func (u *user) pair(m *cm.Manager, domain uint64) (*stream, *cm.Conn) {
	u.t.Helper()
	l := must(m.Listen(u.ctx, "127.0.0.1:0", cm.ListenConfig{}))(u.t)
	defer l.Close()
	first := connect(l.Addr().String())
	first.DomainId = domain
	s := u.open(first)
	conn := must(must(l.Next(u.ctx))(u.t).Accept(u.ctx, cm.Params{}))(u.t)
	return s.established(), conn
}

// request dials l and returns the request, and a way to learn the dial's outcome.
func (u *user) request(m *cm.Manager, l listening, p cm.Params) (*pb.Connection, func() (*cm.Conn, error)) {
	u.t.Helper()
	var (
		conn *cm.Conn
		err  error
	)
	ctx, done := patient(u.t), make(chan struct{})
	go func() { conn, err = m.Dial(ctx, l.Local, p); close(done) }()
	return must(l.stream.Recv())(u.t).GetRequest(), func() (*cm.Conn, error) { <-done; return conn, err }
}

func detail(err error) *pb.Error {
	for _, d := range status.Convert(err).Details() {
		return d.(*pb.Error)
	}
	return nil
}

// wantStatus checks a call's status, and that its message matches pattern.
func wantStatus(t testing.TB, err error, code codes.Code, pattern string) {
	t.Helper()
	s := status.Convert(err)
	if s.Code() != code || !regexp.MustCompile(pattern).MatchString(s.Message()) {
		t.Errorf("got %v: %.300s\nwant %v matching %q", s.Code(), s.Message(), code, pattern)
	}
	if ours := err != nil && !strings.HasPrefix(s.Message(), "grpc: "); ours && detail(err).GetCode() == 0 {
		t.Errorf("%v has no details", err)
	}
}

func wantError(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
	}
}
