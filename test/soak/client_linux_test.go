//go:build soak

package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/warpcm/warpcm/api/cmerr"
	warpcmv1 "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/transport"
)

// dialers is how many connections a client makes at once.
const dialers = 4

// A node is a client process. It dials the others and accepts their calls.
type node struct {
	manager *cm.Manager
	hosted  warpcmv1.ConnectionManagerServiceClient // nil if the client uses no daemon
	random  *rand.Rand                              // for the goroutine that takes commands
	live    atomic.Int64                            // connections without a final event

	pause   context.CancelFunc
	dialing sync.WaitGroup
}

// runClient takes the daemon's socket, its own port and two halves of a seed.
func runClient(args []string) error {
	socket, port := args[0], args[1]
	seed, err1 := strconv.ParseUint(args[2], 10, 64)
	stream, err2 := strconv.ParseUint(args[3], 10, 64)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	n := &node{random: rand.New(rand.NewPCG(seed, stream)), pause: func() {}}
	open := func(context.Context) (*cm.Manager, error) { return cm.Open(cm.Config{}) }
	if port == fmt.Sprint(attachedPort) {
		open = func(ctx context.Context) (*cm.Manager, error) { return client.Open(ctx, client.Config{Socket: socket}) }
		retry := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1, MaxDelay: 100 * time.Millisecond}
		conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: patience}))
		if err != nil {
			return err
		}
		n.hosted = warpcmv1.NewConnectionManagerServiceClient(conn)
	}

	// The daemon may be away, so commands are taken while this goes on.
	ready := make(chan struct{})
	go func() {
		var l *cm.Listener
		persist("starting", func() error {
			return timed("Open or Listen", time.Second, func(ctx context.Context) (err error) {
				if n.manager == nil {
					if n.manager, err = open(ctx); err != nil {
						return err
					}
				}
				l, err = n.manager.Listen(ctx, ":"+port, cm.ListenConfig{})
				return err
			})
		})
		close(ready)
		n.serve(l)
	}()
	return obey(map[string]func(){
		commandRun:   func() { n.run(ready) },
		commandPause: func() { n.pause(); n.dialing.Wait() },
		commandProbe: func() { <-ready; n.probe() },
	}, func() int { return int(n.live.Load()) })
}

// targets returns the addresses of all clients, this one included.
func targets() (all []string) {
	for number := 1; number <= hostCount; number++ {
		for _, ip := range addresses(number) {
			all = append(all, net.JoinHostPort(ip, fmt.Sprint(embeddedPort)), net.JoinHostPort(ip, fmt.Sprint(attachedPort)))
		}
	}
	return all
}

func (n *node) run(ready <-chan struct{}) {
	ctx, pause := context.WithCancel(context.Background())
	n.pause = pause
	for range dialers {
		random := rand.New(rand.NewPCG(n.random.Uint64(), 0))
		n.dialing.Go(func() {
			for <-ready; ctx.Err() == nil; time.Sleep(between(random, 0, 100*time.Millisecond)) {
				// Faults may break a session; what they may not do ends the process.
				_ = n.dial(newPlan(random.Uint64()&^calm), oneOf(random, targets()...), random.IntN(3) == 0)
			}
		})
	}
}

// probe checks that the faults have left nothing broken. Stale neighbours and
// restarting listeners may fail the first tries, but never the one after a
// success.
func (n *node) probe() {
	var probes sync.WaitGroup
	for _, target := range targets() {
		for _, hosted := range []bool{false, true} {
			first, second := newPlan(n.random.Uint64()|calm), newPlan(n.random.Uint64()|calm)
			probes.Go(func() {
				persist("a session with "+target, func() error { return n.dial(first, target, hosted) })
				if err := n.dial(second, target, hosted); err != nil {
					violated("with no fault, session %#x with %s failed: %v", second.seed, target, err)
				}
			})
		}
	}
	probes.Wait()
}

// dial runs one session as its active side. The request's private data is the
// plan's seed and the caller's region; the reply's is the other region, or the
// request's own bytes in a rejection.
func (n *node) dial(p plan, target string, hosted bool) error {
	hello := binary.BigEndian.AppendUint64(nil, p.seed)
	if hosted && n.hosted != nil {
		return n.dialHosted(p, target, hello)
	}
	s := newSession(p, active)
	params := s.params(hello)
	var conn *cm.Conn
	err := timed("Dial", p.deadline, func(ctx context.Context) (err error) {
		conn, err = n.manager.Dial(ctx, target, params)
		return err
	})
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Reject != nil && len(e.Reject.PrivateData) > 0 {
		s.release()
		return p.rejected(e.Reject.PrivateData, params.PrivateData)
	}
	if err == nil && p.reject {
		violated("session %#x was rejected, but Dial succeeded", p.seed)
	}
	if err != nil {
		s.release()
		return failedSetUp(err)
	}
	return n.converse(s, conn, conn.PrivateData())
}

func (p plan) rejected(got, hello []byte) error {
	if !p.reject || !bytes.Equal(got, hello) {
		violated("session %#x sent %x and was rejected with %x", p.seed, hello, got)
	}
	count(countRejected, 1)
	return nil
}

// serve answers requests for ever: no fault here removes a port, so Next has
// no reason to fail.
func (n *node) serve(l *cm.Listener) {
	for {
		request, err := l.Next(context.Background())
		if err != nil {
			violated("Next: %v", err)
		}
		go n.answer(request)
	}
}

func (n *node) answer(request *cm.Request) {
	hello := request.PrivateData()
	if len(hello) < 8 {
		violated("a request's private data is %x", hello)
	}
	p := newPlan(binary.BigEndian.Uint64(hello))
	if p.reject {
		defer watchdog("Reject", 10*time.Second)()
		_ = failedSetUp(request.Reject(hello))
		return
	}
	s := newSession(p, passive)
	var conn *cm.Conn
	if err := timed("Accept", p.deadline, func(ctx context.Context) (err error) {
		conn, err = request.Accept(ctx, s.params(nil))
		return err
	}); err != nil {
		s.release()
		_ = failedSetUp(err)
		return
	}
	_ = n.converse(s, conn, hello[8:]) // the active side judges the outcome
}

// converse runs a session on an established connection, to its final event.
// region describes the peer's memory, and is empty if the peer offers none.
func (n *node) converse(s *session, conn *cm.Conn, region []byte) error {
	n.live.Add(1)
	var finals atomic.Int32
	conn.QP().AfterEnd(func() {
		if finals.Add(1) > 1 {
			violated("session %#x got a second final event", s.seed)
		}
		n.live.Add(-1)
	})
	defer s.release()
	var remote transport.Remote
	if len(region) > 0 {
		if err := remote.UnmarshalBinary(region); err != nil {
			violated("session %#x: private data %x: %v", s.seed, region, err)
		}
	}
	if s.cq != nil {
		return outcome(countPosted, s.post(conn, remote))
	}
	return outcome(countBlocking, s.call(conn, remote))
}

func outcome(kind string, err error) error {
	if err != nil {
		kind = countBroken
	}
	count(kind, 1)
	return excusable(err)
}

func failedSetUp(err error) error {
	if err != nil {
		count(countFailed, 1)
	}
	return excusable(err)
}

// excusable returns err if a fault can explain it. TCP hides damage to packets,
// so no fault explains a malformed frame, or any Terminate but that of a passive
// side which has stopped waiting for the nop.
func excusable(err error) error {
	e, ok := errors.AsType[*cmerr.Error](err)
	switch {
	case err == nil, errors.Is(err, io.EOF):
	case ok && e.Terminate != nil && *e.Terminate == cmerr.Terminate{Layer: 2, Code: 5, Remote: e.Terminate.Remote}:
	case !ok, e.Code == cmerr.Terminated, e.Code == cmerr.Protocol, e.Code == cmerr.Invalid:
		violated("no fault explains this error: %v (%#v)", err, err)
	}
	return err
}
