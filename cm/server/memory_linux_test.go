package server_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// resident returns a figure of /proc/PID/status, in bytes.
func resident(t *testing.T, pid int, name string) int {
	text := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))(t)
	return must(strconv.Atoi(string(regexp.MustCompile(name + `:\s*(\d+) kB`).FindSubmatch(text)[1])))(t) << 10
}

// settle waits until the daemon takes no more, which shows as a count that has stopped changing.
func (u *user) settle(limit int64) {
	for last, same, tries := int64(-1), 0, 0; same < 5 && tries < 100; tries++ {
		time.Sleep(40 * time.Millisecond)
		used := u.hostedMemory()
		if used > limit {
			u.t.Fatalf("%d bytes are counted, over the limit of %d", used, limit)
		}
		if same++; used != last {
			last, same = used, 0
		}
	}
}

// exchange moves data of all kinds that need no room beyond a connection's own.
func exchange(t *testing.T, u *user, s *stream, peer *cm.Conn, r sharedRegion) {
	data := random(2 << 20)
	s.post(send(1, data[:64<<10], false), sendSpan(2, r.span(0, len(r.b))))
	if !bytes.Equal(must(peer.RecvMessage(u.ctx))(t), data[:64<<10]) || !bytes.Equal(must(peer.RecvMessage(u.ctx))(t), r.b) {
		t.Error("a Send arrived wrong")
	}
	s.post(read(3, must(peer.QP().Register(data, allAccess))(t).Remote().STag, 0, uint64(len(data))))
	s.completion(1)
	s.completion(2)
	if !bytes.Equal(s.completion(3).Data, data) {
		t.Error("a Read fetched the wrong bytes")
	}
	sent := async(func() error { return peer.Send(u.ctx, data) })
	if !bytes.Equal(s.message().Data, data) {
		t.Error("a message arrived wrong")
	}
	labtest.Check(t, <-sent)
}

func plainClient(socket string) *http.Client {
	h2c := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1, DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	h2c.Protocols.SetUnencryptedHTTP2(true)
	return &http.Client{Transport: h2c}
}

// halfSent starts a call, and sends all of a request of n bytes but its last.
func halfSent(u *user, client *http.Client, method string, n int) {
	body, w := io.Pipe()
	context.AfterFunc(u.ctx, func() { body.Close() })
	request := must(http.NewRequestWithContext(u.ctx, http.MethodPost, "http://localhost"+servicePrefix+method, body))(u.t)
	request.Header.Set("Content-Type", "application/grpc")
	go func() {
		_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(n)), make([]byte, n-1)...))
	}()
	go func() {
		if response, err := client.Do(request); err == nil {
			response.Body.Close()
		}
	}()
}

// Each way of making the daemon hold memory would take several times the limit if it were not counted.
func TestResidentMemoryStaysNearTheLimit(t *testing.T) {
	const limit, count = 24 << 20, 64
	program, big := labtest.Build(t, "cmd/warpcmd"), make([]byte, 16<<20)
	type scene struct {
		*user
		m      *cm.Manager
		domain uint64
		region sharedRegion
		http   *http.Client
	}
	deaf := func(s scene) (*stream, *cm.Conn) {
		conn, peer := s.pairWith(s.m, &pb.OpenRequest{DomainId: s.domain}, transport.QPConfig{SendCQ: transport.NewCQ(0), EarlyBytes: 1})
		s.t.Cleanup(func() { peer.QP().Abort(nil) })
		return conn, peer
	}
	// later connects first, so that no connection is refused for what an earlier one holds.
	later := func(s scene, requests ...*pb.OpenRequest) func() {
		conn, _ := deaf(s)
		return func() { go conn.post(requests...) }
	}
	var tiny []scriptpeer.Segment
	for i := range uint32(20_000) {
		tiny = append(tiny, scriptpeer.Send(i+1, nil))
	}
	empties := raw(bytes.Repeat(protowire.AppendBytes(protowire.AppendTag(nil, 12, protowire.BytesType), nil), 1<<19))
	emptiesLeft := 8 // under the race detector, counting the fields of each takes a third of a second
	for name, prepare := range map[string]func(scene) (start func()){
		"peers do not read responses": func(s scene) func() {
			conn, peer := deaf(s)
			conn.post(send(1, nil, false), send(2, nil, false))
			conn.completion(1)
			conn.completion(2)
			reads := slices.Repeat([]transport.SendWR{{Op: transport.Read, Buf: make([]byte, 1<<20), Remote: remoteOf(t, s.region.RegisterResponse)}}, 8)
			return func() { labtest.Check(s.t, peer.QP().PostSend(reads...)) }
		},
		"peers do not read Sends": func(s scene) func() {
			return later(s, slices.Repeat([]*pb.OpenRequest{send(1, big[:2<<20], false)}, 4)...)
		},
		"Sends lack their last part": func(s scene) func() {
			return later(s, slices.Repeat([]*pb.OpenRequest{send(1, big[:20_000], true)}, 100)...)
		},
		"the client does not read messages": func(s scene) func() {
			_, peer := deaf(s)
			return func() { labtest.Check(s.t, peer.QP().PostSend(transport.SendWR{Buf: big})) }
		},
		"the client does not read what it fetched": func(s scene) func() {
			conn, peer := deaf(s)
			stag := must(peer.QP().Register(big, transport.RemoteRead))(s.t).Remote().STag
			return func() { conn.post(read(1, stag, 0, uint64(len(big)))) }
		},
		"the client does not read what it loads": func(s scene) func() {
			return func() {
				for range 60 {
					must(s.Load(s.ctx, &pb.LoadRequest{RegionId: s.region.RegionId}))(s.t)
				}
			}
		},
		"peers leave empty messages behind": func(s scene) func() {
			_, peer := s.scriptedPair(0)
			return func() { go func() { _ = peer.Send(tiny...); _ = peer.Conn.(*net.TCPConn).CloseWrite() }() }
		},
		"requests stop halfway": func(s scene) func() {
			return func() { halfSent(s.user, s.http, "Store", 2<<20); halfSent(s.user, s.http, "Open", 2<<20) }
		},
		"a request is large once decoded": func(s scene) func() {
			if emptiesLeft--; emptiesLeft < 0 {
				return func() {}
			}
			a := s.attach()
			return func() { _ = a.SendMsg(empties); _ = errorOf(a.Recv()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			socket := filepath.Join(labtest.TempDir(t), "d.sock")
			daemon := labtest.Self(t).Start(exec.Command(program, "--socket", socket, "--max-hosted-memory", strconv.Itoa(limit)))
			daemon.Await("listening")
			bystander, m := connectTo(t, socket), embedded(t)
			domain := bystander.domain()
			region := bystander.share(domain, 1<<20)
			s, peer := bystander.pair(m, 0)
			bystander.settle(limit) // a new connection borrows buffers for a moment
			before, counted := resident(t, daemon.Pid(), "VmRSS"), bystander.hostedMemory()

			culprit, leave := connectNarrowly(t, socket).cancelable()
			var starts []func()
			plain := plainClient(socket)
			for range count {
				starts = append(starts, prepare(scene{culprit, m, domain, region, plain}))
			}
			for _, start := range starts {
				start()
			}
			bystander.settle(limit)
			grown := resident(t, daemon.Pid(), "VmHWM") - before
			t.Logf("%d KiB are counted, and the daemon has grown by %d KiB", bystander.hostedMemory()>>10, grown>>10)
			if grown > 2*limit+8<<20 && !labtest.Race() { // Go's collector lets the heap double, and the race detector multiplies it
				t.Errorf("the daemon has grown by %d MiB under a limit of %d", grown>>20, limit>>20)
			}
			exchange(t, bystander, s, peer, region)
			leave()
			labtest.Eventually(t, func() error {
				if got := bystander.hostedMemory(); got != counted {
					return fmt.Errorf("%d bytes are counted, want %d", got, counted)
				}
				return nil
			})
		})
	}
}

func TestAUserAtTheLimitIsOnlySlowed(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	u := connectTo(t, startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: limit}}).Socket())
	domain := u.domain()
	region := u.share(domain, 1<<20)
	m := embedded(t)
	s, peer := u.pair(m, 0)
	posted, asker := u.pairWith(m, &pb.OpenRequest{PostedReceives: true}, transport.QPConfig{})
	u.fillTo(domain, limit)
	exchange(t, u, s, peer, region)
	small := random(64 << 10) // which still comes whole
	labtest.Check(t, peer.Send(u.ctx, small))
	if got := s.answer(0); !bytes.Equal(got.Data, small) {
		t.Errorf("got %d bytes of a message", len(got.Data))
	}
	s.post(read(1, must(peer.QP().Register(small, allAccess))(t).Remote().STag, 0, uint64(len(small))))
	if got := must(s.Recv())(t).GetCompletion(); !bytes.Equal(got.GetData(), small) {
		t.Errorf("got %d bytes of a Read", len(got.GetData()))
	}
	labtest.Check(t, errors.Join(asker.Send(u.ctx, []byte("unasked")), asker.Read(u.ctx, nil, transport.Remote{})))
	posted.post(read(1, 1, 0, 0)) // whose response passes the message
	posted.completion(1)

	halfSent(u, plainClient(u.socket), "Store", 1<<20)
	u.settle(limit)
	stored := random(1 << 20)
	var wg sync.WaitGroup
	for range 8 { // which take turns, once that one has been cut off
		wg.Go(func() {
			if _, err := u.Store(u.ctx, &pb.StoreRequest{RegionId: region.RegionId, Data: stored}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if !bytes.Equal(must(u.load(&pb.LoadRequest{RegionId: region.RegionId}))(t), stored) {
		t.Error("Load does not give what was stored")
	}
	s.post(send(1, make([]byte, 100<<10), false))
	wantStatus(t, s.end(), codes.ResourceExhausted, "no room for the next operation: .*--max-hosted-memory")
}

func TestMessagesComeWholeWhileMostOfTheLimitIsInUse(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 32 << 20}}).Socket())
	u.register(u.domain(), 28<<20)
	s, peer := u.pair(embedded(t), 0)
	data := random(1 << 20)
	stag := must(peer.QP().Register(data, allAccess))(t).Remote().STag
	for range 3 {
		sent := async(func() error { return peer.Send(u.ctx, data) })
		if got := s.answer(0); !bytes.Equal(got.Data, data) {
			t.Fatalf("got %d bytes of a message", len(got.Data))
		}
		labtest.Check(t, <-sent)
		s.post(read(1, stag, 0, uint64(len(data))))
		if got := must(s.Recv())(t).GetCompletion(); !bytes.Equal(got.GetData(), data) {
			t.Fatalf("got %d bytes of a Read", len(got.GetData()))
		}
	}
}

func TestAConnectionWaitsForItsOwnOperationsToMakeRoom(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 4 << 20}}).Socket())
	s, peer := u.slowPair(embedded(t), nil)
	const count, size = 12, 3 << 20
	data := random(size)
	posted := async(func() error {
		for i := range uint64(count) {
			if i%3 == 0 {
				s.post(send(i, data, false))
			} else {
				s.post(send(i, data[:1], true), send(i, data[1:1<<20], true), send(i, data[1<<20:size-5], true), send(i, data[size-5:], false))
			}
		}
		return s.CloseSend()
	})
	for i := range count {
		if !bytes.Equal(must(peer.RecvMessage(u.ctx))(t), data) {
			t.Fatalf("message %d arrived wrong", i)
		}
	}
	labtest.Check(t, errors.Join(<-posted, s.end()))
}

func TestASendOfManyParts(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{}).Socket())
	const size = 48 << 20 // in more parts than a gather list has entries
	s, peer := u.pairWith(embedded(t), &pb.OpenRequest{}, transport.QPConfig{MaxMessage: size})
	data := random(size)
	for part := range slices.Chunk(data, 33<<10) {
		s.post(send(0, part, true))
	}
	s.post(send(1, nil, false))
	if !bytes.Equal(must(peer.RecvMessage(u.ctx))(t), data) {
		t.Error("the Send arrived wrong")
	}
	s.completion(1)
}

func TestQueuesAndUnreadResponsesAreCounted(t *testing.T) {
	socket := startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 16 << 20}}).Socket()
	u, m := connectTo(t, socket), embedded(t)
	region := u.register(u.domain(), 1<<20).RegionId
	before := u.hostedMemory()
	wantMore := func(what string, least, most int64) {
		t.Helper()
		labtest.Eventually(t, func() error {
			if got := u.hostedMemory() - before; got < least || got > most {
				return fmt.Errorf("%s: %d more bytes are counted, want %d to %d", what, got, least, most)
			}
			return nil
		})
	}
	for _, leave := range []string{"cancel", "close", "read"} {
		reader, cancel := connectNarrowly(t, socket).cancelable()
		load := must(reader.Load(reader.ctx, &pb.LoadRequest{RegionId: region}))(t)
		wantMore("a response that outlasts its handler", 1<<20, 2<<20)
		switch leave {
		case "cancel":
			cancel()
		case "close":
			reader.conn.Close()
		default:
			must(load.Recv())(t)
		}
		wantMore(leave, 0, 0)
		cancel()
	}
	u.pairWith(m, &pb.OpenRequest{QueueDepth: 1024 + 64}, transport.QPConfig{})
	wantMore("a deep queue", 1<<20+256<<10, 1<<20+256<<10)

	l := must(m.Listen(u.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
	for refused := false; !refused; {
		before = u.hostedMemory()
		first := connect(l.Addr().String())
		first.GetConnect().Offer = &pb.Offer{Ird: 16000}
		s := u.open(first)
		_, _ = must(l.Next(u.ctx))(t).Accept(u.ctx, cm.Params{ORD: 16000}) // the daemon may reset it at once
		if refused = must(s.Recv())(t).GetEstablished() == nil; !refused {
			wantMore("a high IRD", 3<<20, 5<<20)
		} else if err := errorOf(s.Recv()); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("got %v", err)
		}
	}
}
