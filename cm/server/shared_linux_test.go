package server_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW

func memfd(t testing.TB, size int64, seals int) *os.File {
	f := os.NewFile(uintptr(must(unix.MemfdCreate("tested", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))(t)), "memfd")
	t.Cleanup(func() { f.Close() })
	labtest.Check(t, f.Truncate(size))
	must(unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, seals))(t)
	return f
}

func shareFrame(m *pb.RegisterRequest) []byte {
	b, _ := proto.Marshal(m)
	return append(binary.BigEndian.AppendUint16([]byte("WARPCMR\n"), uint16(len(b))), b...)
}

// sendFiles begins the exchange that makes a shared region.
func (u *user) sendFiles(frame []byte, files ...*os.File) *net.UnixConn {
	conn := must(net.Dial("unix", u.socket))(u.t).(*net.UnixConn)
	var (
		fds []int
		oob []byte
	)
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
		oob = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix(frame, oob, nil)
	labtest.Check(u.t, err)
	return conn
}

// tryShare returns a refusal as a status.
func (u *user) tryShare(frame []byte, files ...*os.File) (*pb.RegisterResponse, error) {
	conn := u.sendFiles(frame, files...)
	defer conn.Close()
	_ = conn.CloseWrite()
	b, _ := io.ReadAll(conn) // a reset may follow the answer to a request that was not read to its end
	var answer pb.ShareResponse
	if labtest.Check(u.t, proto.Unmarshal(b, &answer)); answer.GetRegion() == nil {
		return nil, rpc.Status(rpc.ErrorOf(answer.GetError())).Err()
	}
	return answer.GetRegion(), nil
}

// A sharedRegion is a region with the client's own mapping of it.
type sharedRegion struct {
	*pb.RegisterResponse
	file *os.File
	b    []byte
}

func (u *user) share(domain uint64, size int) sharedRegion {
	u.t.Helper()
	f := memfd(u.t, int64(size), sizeSeals)
	b := must(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(u.t)
	u.t.Cleanup(func() { _ = unix.Munmap(b) })
	m := &pb.RegisterRequest{DomainId: domain, Length: uint64(size), RemoteRead: true, RemoteWrite: true}
	return sharedRegion{must(u.tryShare(shareFrame(m), f))(u.t), f, b}
}

func (r sharedRegion) span(position, length int) *pb.Span {
	return &pb.Span{RegionId: r.RegionId, Position: uint64(position), Length: uint64(length)}
}

func sendSpan(id uint64, span *pb.Span) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_Send{Send: &pb.Send{Span: span}}}
}

func writeSpan(id uint64, stag uint32, offset uint64, span *pb.Span) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_Write{Write: &pb.Write{Stag: stag, Offset: offset, Span: span}}}
}

func readSpan(id uint64, stag uint32, offset uint64, span *pb.Span) *pb.OpenRequest {
	return &pb.OpenRequest{Id: id, Operation: &pb.OpenRequest_Read{Read: &pb.Read{Stag: stag, Offset: offset, Span: span}}}
}

func (u *user) hostedMemory() int64 {
	quotas := must(u.GetStatus(u.ctx, &pb.GetStatusRequest{}))(u.t).Quotas
	return quotas[slices.IndexFunc(quotas, func(q *pb.Quota) bool { return q.Resource == pb.Resource_RESOURCE_HOSTED_MEMORY })].Used
}

// fillTo registers a region that brings the user's hosted memory to total. A new
// connection borrows buffers for a moment, so that can take several attempts.
func (u *user) fillTo(domain uint64, total int64) {
	u.t.Helper()
	const overhead = 512
	labtest.Eventually(u.t, func() error {
		u.settle(total)
		used := u.hostedMemory()
		region, err := u.Register(u.ctx, &pb.RegisterRequest{DomainId: domain, Length: uint64(total - used - overhead), RemoteRead: true})
		if got := u.hostedMemory(); err == nil && got != total {
			must(u.Deregister(u.ctx, &pb.DeregisterRequest{RegionId: region.RegionId}))(u.t)
			err = fmt.Errorf("%d bytes are counted, want %d", got, total)
		}
		return err
	})
}

// wantMappings waits until this process, which is client and daemon, has n of the tests' memfds.
func wantMappings(t *testing.T, n int) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if got := strings.Count(string(must(os.ReadFile("/proc/self/maps"))(t)), "memfd:tested"); got != n {
			return fmt.Errorf("%d mappings, want %d", got, n)
		}
		return nil
	})
}

func TestOperationsOnASharedRegion(t *testing.T) {
	labtest.CheckLeaks(t)
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	if got := must(u.GetStatus(u.ctx, &pb.GetStatusRequest{}))(t).Features; len(got) != len(pb.Feature_name)-1 {
		t.Errorf("the features are %v", got)
	}
	domain := u.domain()
	r := u.share(domain, 2*large)
	if got := u.hostedMemory(); got < 2*large {
		t.Errorf("%d bytes are counted", got)
	}
	s, peer := u.pair(embedded(t), domain)
	data := random(large)
	copy(r.b[3:], data)

	s.post(sendSpan(1, r.span(3, large)))
	if !bytes.Equal(must(peer.RecvMessage(u.ctx))(t), data) {
		t.Error("the Send arrived wrong")
	}
	stag := must(peer.QP().Register(make([]byte, large), allAccess))(t).Remote().STag
	s.post(writeSpan(2, stag, 0, r.span(3, large)), readSpan(3, stag, 0, r.span(large, large)))
	s.completion(1)
	s.completion(2)
	if c := s.completion(3); len(c.Data) > 0 || !bytes.Equal(r.b[large:], data) {
		t.Error("the Read did not put what was written into the region")
	}

	got, remote := make([]byte, 5), remoteOf(t, r.RegisterResponse)
	copy(r.b[10:], "mine!")
	labtest.Check(t, errors.Join(peer.Write(u.ctx, []byte("peer's"), remote), peer.Read(u.ctx, got, remote.Slice(10, 5))))
	if loaded := must(u.load(&pb.LoadRequest{RegionId: r.RegionId, Length: 6}))(t); string(got) != "mine!" || string(r.b[:6]) != "peer's" || string(loaded) != "peer's" {
		t.Errorf("the peer read %q, the client sees %q, and Load gives %q", got, r.b[:6], loaded)
	}

	// A region without rights, of another domain, still serves the client's own operations.
	private := must(u.tryShare(shareFrame(&pb.RegisterRequest{DomainId: u.domain(), Length: 6}), r.file))(t)
	s.post(sendSpan(4, &pb.Span{RegionId: private.RegionId, Length: 6}))
	if got := must(peer.RecvMessage(u.ctx))(t); string(got) != "peer's" {
		t.Errorf("the peer got %q", got)
	}
	closed := must(u.tryShare(shareFrame(&pb.RegisterRequest{DomainId: domain, Length: 6}), r.file))(t)
	wantError(t, peer.Read(u.ctx, got, remoteOf(t, closed)), cmerr.Terminated)
}

func TestBadDescriptorsDuringATransfer(t *testing.T) {
	u, m := withBystander(t)
	domain := u.domain()
	r := u.share(domain, 16<<20)
	copy(r.b, random(len(r.b)))
	s, peer := u.slowPair(m, nil)
	s.post(sendSpan(1, r.span(0, len(r.b)))) // which stays in flight

	const size = 1 << 20
	frame := shareFrame(&pb.RegisterRequest{DomainId: domain, Length: size})
	good := memfd(t, size, sizeSeals)
	readOnly := must(os.Open(fmt.Sprint("/proc/self/fd/", good.Fd())))(t)
	onDisk := must(os.Create(t.TempDir() + "/file"))(t)
	pipe, other, err := os.Pipe()
	labtest.Check(t, errors.Join(err, onDisk.Truncate(size)))
	defer func() { labtest.Check(t, errors.Join(readOnly.Close(), onDisk.Close(), pipe.Close(), other.Close())) }()
	beyond := memfd(t, size, 0)
	labtest.Check(t, unix.Fallocate(int(beyond.Fd()), unix.FALLOC_FL_KEEP_SIZE, size, 3*size))
	must(unix.FcntlInt(beyond.Fd(), unix.F_ADD_SEALS, sizeSeals))(t)

	const bad = codes.InvalidArgument
	for name, tt := range map[string]struct {
		frame   []byte
		files   []*os.File
		code    codes.Code
		pattern string
	}{
		"none":            {frame, nil, bad, "no descriptor"},
		"two":             {frame, []*os.File{good, good}, bad, "several"},
		"many":            {frame, slices.Repeat([]*os.File{good}, 200), bad, "several"},
		"unsealed":        {frame, []*os.File{memfd(t, size, 0)}, bad, "lacks the seals"},
		"may shrink":      {frame, []*os.File{memfd(t, size, unix.F_SEAL_GROW)}, bad, "lacks the seals"},
		"may grow":        {frame, []*os.File{memfd(t, size, unix.F_SEAL_SHRINK)}, bad, "lacks the seals"},
		"a file":          {frame, []*os.File{onDisk}, bad, "not a memfd|lacks the seals"},
		"a pipe":          {frame, []*os.File{pipe}, bad, "not a memfd"},
		"too small":       {frame, []*os.File{memfd(t, size-1, sizeSeals)}, bad, "only 1048575 bytes"},
		"opened to read":  {frame, []*os.File{readOnly}, bad, "read-only"},
		"sealed to read":  {frame, []*os.File{memfd(t, size, sizeSeals|unix.F_SEAL_WRITE)}, bad, "read-only"},
		"over the limit":  {frame, []*os.File{memfd(t, 1<<40, sizeSeals)}, codes.ResourceExhausted, "--max-hosted-memory"},
		"no length":       {shareFrame(&pb.RegisterRequest{DomainId: domain}), []*os.File{good}, bad, "length is 0"},
		"no domain":       {shareFrame(&pb.RegisterRequest{Length: 1}), []*os.File{good}, bad, "no domain"},
		"wrapping offset": {shareFrame(&pb.RegisterRequest{DomainId: domain, Length: 2, Offset: 1<<64 - 1}), []*os.File{good}, bad, "wraps"},
		"cut short":       {frame[:len(frame)-1], []*os.File{good}, bad, "did not arrive"},
		"only a preface":  {frame[:8], []*os.File{good}, bad, "did not arrive"},
		"little-endian":   {[]byte("WARPCMR\n\x20\x00"), []*os.File{good}, bad, "big-endian"},
		"not protobuf":    {[]byte("WARPCMR\n\x00\x01\xff"), []*os.File{good}, bad, "no RegisterRequest"},
	} {
		_, err := u.tryShare(tt.frame, tt.files...)
		t.Run(name, func(t *testing.T) { wantStatus(t, err, tt.code, tt.pattern) })
	}
	wantMappings(t, 2)

	// Pages past the end count, and a client that does not wait for the answer leaves nothing.
	owner, closeDomain := u.cancelable()
	frame = shareFrame(&pb.RegisterRequest{DomainId: owner.domain(), Length: 1})
	counted := connectTo(t, startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 2 * size}}).Socket())
	wantStatus(t, errorOf(counted.tryShare(shareFrame(&pb.RegisterRequest{DomainId: counted.domain(), Length: 1}), beyond)), codes.ResourceExhausted, "--max-hosted-memory")
	u.sendFiles(frame, good).Close()
	closeDomain()

	if !bytes.Equal(must(peer.RecvMessage(u.ctx))(t), r.b) {
		t.Error("the Send arrived wrong")
	}
	s.completion(1)
	wantMappings(t, 2)
}

func TestAMemfdWithHugePagesIsRefused(t *testing.T) {
	fd, err := unix.MemfdCreate("huge", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING|unix.MFD_HUGETLB)
	if err != nil {
		labtest.Unavailable(t, "the kernel has no huge pages: %v", err)
	}
	f := os.NewFile(uintptr(fd), "memfd")
	defer f.Close()
	labtest.Check(t, f.Truncate(1<<30))
	must(unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, sizeSeals))(t)
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	wantStatus(t, errorOf(u.tryShare(shareFrame(&pb.RegisterRequest{DomainId: u.domain(), Length: 1}), f)), codes.InvalidArgument, "huge pages")
}

func TestARegionOutlastsTheOperationsOnIt(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{}).Socket()), embedded(t)
	const size = 16 << 20 // more than the sockets hold
	owner, closeDomain := u.cancelable()
	domain := owner.domain()
	sent, received := u.share(domain, size), u.share(domain, 8)
	data := random(size)
	copy(sent.b, data)
	s, peer := u.pairWith(m, &pb.OpenRequest{PostedReceives: true}, transport.QPConfig{EarlyBytes: 1})
	s.post(sendSpan(1, sent.span(0, size)), receive(2, received.span(0, 8), false))
	s.sync()

	must(u.Deregister(u.ctx, &pb.DeregisterRequest{RegionId: sent.RegionId}))(t)
	closeDomain()
	if err := sent.file.Truncate(0); err == nil {
		t.Fatal("the memfd has shrunk")
	}
	labtest.Check(t, unix.Fallocate(int(sent.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, size-1<<20, 1<<20))
	clear(data[size-1<<20:])
	if got := u.hostedMemory(); got < size {
		t.Errorf("only %d bytes are counted", got)
	}
	if !bytes.Equal(must(peer.RecvMessage(u.ctx))(t), data) {
		t.Error("the Send arrived wrong")
	}
	s.completion(1)
	labtest.Check(t, peer.Send(u.ctx, []byte("too late")))
	if s.answer(2); string(received.b) != "too late" {
		t.Errorf("the region holds %q", received.b)
	}
	wantMappings(t, 2) // the client's
	s.post(sendSpan(3, sent.span(0, 1)))
	wantStatus(t, s.end(), codes.NotFound, "operation 3 failed: .*no region")
	labtest.Eventually(t, u.holdsNothing)
}

func TestAClientThatDiesDuringTransfers(t *testing.T) {
	u, m := withBystander(t)
	u.settle(1 << 30) // a new connection borrows buffers for a moment
	before := u.hostedMemory()
	doomed := connectTo(t, u.socket)
	domain := doomed.domain()
	const size = 16 << 20
	r := doomed.share(domain, size)
	s, peer := doomed.pairWith(m, &pb.OpenRequest{DomainId: domain, PostedReceives: true}, transport.QPConfig{EarlyBytes: 1})
	stag := must(peer.QP().Register(make([]byte, size), allAccess))(t).Remote().STag
	s.post(receive(1, r.span(0, size), false), receive(2, nil, false), sendSpan(3, r.span(0, size)),
		readSpan(4, stag, 0, r.span(0, size)), read(5, stag, 0, 4<<20), send(6, make([]byte, 1<<20), false))
	s.sync()
	s.post(send(7, make([]byte, 1<<20), true))
	busy := async(func() (err error) {
		for data := make([]byte, size); err == nil; {
			err = peer.Write(u.ctx, data, remoteOf(t, r.RegisterResponse))
		}
		return err
	})
	labtest.Check(t, doomed.conn.Close())
	if err := <-busy; !errors.Is(err, cmerr.Reset) && !errors.Is(err, cmerr.Terminated) {
		t.Errorf("the peer got %v", err)
	}
	peer.Close()
	wantMappings(t, 1)
	labtest.Eventually(t, func() error {
		if got := u.hostedMemory(); got != before {
			return fmt.Errorf("%d bytes are counted, want %d", got, before)
		}
		return nil
	})
}

func TestSharedRegionsAreFewerThanAProcessMayMap(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	f, frame := memfd(t, 1, sizeSeals), shareFrame(&pb.RegisterRequest{DomainId: u.domain(), Length: 1})
	var last *pb.RegisterResponse
	for range 8192 {
		last = must(u.tryShare(frame, f))(t)
	}
	wantStatus(t, errorOf(u.tryShare(frame, f)), codes.ResourceExhausted, "8192 shared regions")
	must(u.Deregister(u.ctx, &pb.DeregisterRequest{RegionId: last.RegionId}))(t)
	must(u.tryShare(frame, f))(t)
}

func TestRegionsAreSharedOnlyWithTheirUser(t *testing.T) {
	s, alice, bob := shared(t, server.Limits{})
	root, domain := connectTo(t, s.Socket()), alice.domain()
	wantStatus(t, errorOf(root.tryShare(shareFrame(&pb.RegisterRequest{DomainId: domain, Length: 1}), memfd(t, 1, sizeSeals))), codes.InvalidArgument, "this user has no domain")
	conn, _ := bob.pair(embedded(t), 0)
	conn.post(sendSpan(1, &pb.Span{RegionId: alice.register(domain, 8).RegionId, Length: 8}))
	wantStatus(t, conn.end(), codes.NotFound, "this user has no region")
}
