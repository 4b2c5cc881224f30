package cm_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

func (r *rig) bind(address string, cfg cm.BindConfig) *cm.Binding {
	r.Helper()
	b, err := r.m.Bind(r.ctx, address, cfg)
	r.ok(err)
	return b
}

// failures returns a hook for ListenConfig.OnFailure, and a function that
// waits for what it is told next.
func (r *rig) failures() (hook func(netip.AddrPort, error), next func() error) {
	errs := make(chan error, 100)
	hook = func(_ netip.AddrPort, err error) {
		select {
		case errs <- err:
		default:
		}
	}
	return hook, func() error {
		select {
		case err := <-errs:
			return err
		case <-r.ctx.Done():
			return nil
		}
	}
}

func TestBind(t *testing.T) {
	suite(t, func(r *rig) {
		b := r.bind("127.0.0.1:0", cm.BindConfig{})
		r.fails(errOf(r.m.Bind(r.ctx, b.Addr().String(), cm.BindConfig{})), cmerr.InUse, cmerr.PhaseBind, b.Addr().String())
		r.fails(errOf(r.m.Listen(r.ctx, b.Addr().String(), cm.ListenConfig{})), cmerr.InUse, cmerr.PhaseBind, b.Addr().String())
		r.fails(errOf(b.Listen(r.ctx, cm.ListenConfig{Backlog: -1})), cmerr.Invalid, "", "")
		l, err := b.Listen(r.ctx, cm.ListenConfig{TOS: 0x20})
		r.ok(err)
		r.fails(errOf(b.Listen(r.ctx, cm.ListenConfig{})), cmerr.Closed, "", "used or closed")
		r.ok(b.Close())

		for _, address := range []string{"127.0.0.2:0", "0.0.0.0:0", ":0"} {
			from := r.bind(address, cm.BindConfig{Device: "lo"})
			dialed := background(func() (*cm.Conn, error) { return from.Dial(r.ctx, b.Addr().String(), cm.Params{}) })
			req := r.next(l)
			r.conn(r.accept(r.ctx, req, cm.Params{}))
			if got := r.conn(dialed).LocalAddr(); got != req.RemoteAddr() || got.Port() != from.Addr().Port() {
				r.Errorf("bound %v, and connected from %v", from.Addr(), got)
			}
		}

		shared := r.bind("127.0.0.1:0", cm.BindConfig{ReuseAddr: true})
		r.bind(shared.Addr().String(), cm.BindConfig{ReuseAddr: true})
		r.fails(errOf(r.m.Bind(r.ctx, "[fe80::1]:0", cm.BindConfig{})), cmerr.Invalid, cmerr.PhaseBind, "needs a zone")
		r.fails(errOf(r.m.Bind(r.ctx, "[fe80::1%none0]:0", cm.BindConfig{})), cmerr.Invalid, cmerr.PhaseBind, `no port "none0"`)
		r.fails(errOf(r.m.Listen(r.ctx, "192.0.2.9:0", cm.ListenConfig{})), cmerr.Invalid, cmerr.PhaseBind, "not an address of this host")
	})
}

func TestListenerCloseRejectsWhatIsQueued(t *testing.T) {
	suite(t, func(r *rig) {
		hook, failure := r.failures()
		l := r.listen(cm.ListenConfig{OnFailure: hook})
		dialed := r.dial(r.ctx, l.Addr(), cm.Params{})
		taken := r.next(l)
		queued, silent := r.scriptedClient(l), r.scriptedClient(l)
		r.ok(queued.SendFrame(scriptpeer.Request(nil, nil)))
		r.ok(r.scriptedClient(l).SendRaw([]byte("?"))) // once this is reported, the two before it are in
		r.fails(failure(), cmerr.Protocol, "", "")

		r.ok(l.Close())
		r.ok(l.Close())
		if err := errOf(l.Next(r.ctx)); !errors.Is(err, net.ErrClosed) {
			r.Errorf("Next returned %v", err)
		}
		if !r.frame(queued).Has(scriptpeer.FlagReject) {
			r.Error("the queued request was not rejected")
		}
		r.dropped(silent)
		r.talk(r.conn(r.accept(r.ctx, taken, cm.Params{})), r.conn(dialed))
	})
}

func TestRebindDespiteTimeWait(t *testing.T) {
	suite(t, func(r *rig) {
		l, err := r.bind("127.0.0.1:0", cm.BindConfig{}).Listen(r.ctx, cm.ListenConfig{})
		r.ok(err)
		from := r.bind("127.0.0.1:0", cm.BindConfig{})
		dialed := background(func() (*cm.Conn, error) { return from.Dial(r.ctx, l.Addr().String(), cm.Params{}) })
		r.conn(r.accept(r.ctx, r.next(l), cm.Params{}))
		r.ok(r.conn(dialed).Close())
		r.bind(from.Addr().String(), cm.BindConfig{})

		for i := range 20 {
			client, server := r.connect(l, cm.Params{}, cm.Params{})
			r.ok(server.Close()) // the side that closes first keeps TIME_WAIT
			r.ok(client.Close())
			r.ok(l.Close())
			address := l.Addr().String()
			if i%2 == 0 {
				l = r.listenOn(address, cm.ListenConfig{})
				continue
			}
			b := r.bind(address, cm.BindConfig{})
			r.fails(errOf(r.m.Bind(r.ctx, address, cm.BindConfig{})), cmerr.InUse, "", "")
			l, err = b.Listen(r.ctx, cm.ListenConfig{})
			r.ok(err)
		}
	})
}

func TestBadRequestsAreDroppedAndReported(t *testing.T) {
	suite(t, func(r *rig) {
		hook, failure := r.failures()
		l := r.listen(cm.ListenConfig{OnFailure: hook})
		future, long := scriptpeer.Request(nil, nil), scriptpeer.Request(nil, make([]byte, 513))
		future.Revision = 3
		for text, input := range map[string][]byte{
			`"GET /\r\n"`:        []byte("GET /\r\n"),
			"it is an MPA reply": scriptpeer.Reply(nil, nil).Bytes(),
			"revision 3":         future.Bytes(),
			"513 bytes":          long.Bytes(),
		} {
			peer := r.scriptedClient(l)
			r.ok(peer.SendRaw(input))
			r.ok(peer.ExpectClose())
			r.fails(failure(), cmerr.Protocol, cmerr.PhaseHandshake, text)
		}
		r.scriptedClient(l).Conn.Close()
		r.fails(failure(), cmerr.Reset, cmerr.PhaseHandshake, "without sending its MPA request")
		r.talk(r.connect(l, cm.Params{}, cm.Params{}))
	})
}

func TestListenerTimeouts(t *testing.T) {
	suite(t, func(r *rig) {
		const brief = 200 * time.Millisecond
		hook, failure := r.failures()
		l := r.listen(cm.ListenConfig{HandshakeTimeout: brief, OnFailure: hook})
		dribbler := r.scriptedClient(l)
		r.ok(dribbler.SendRaw([]byte("MPA")))
		r.dropped(dribbler)
		r.fails(failure(), cmerr.Timeout, cmerr.PhaseHandshake, "did not send its whole MPA request in time")

		peer, req := r.request(l, scriptpeer.Request(peerToPeer(allNops), nil))
		r.fails(errOf(req.Accept(r.ctx, cm.Params{})), cmerr.Timeout, cmerr.PhaseNop, "nop in time")
		r.frame(peer)
		r.terminated(peer, scriptpeer.Cause{2, 0, 5})

		// An unanswered request is rejected, and frees its place.
		l = r.listen(cm.ListenConfig{AnswerTimeout: brief, Backlog: 1})
		for range 2 {
			dialed := r.dial(r.ctx, l.Addr(), cm.Params{})
			req = r.next(l)
			r.fails(errOf(dialed()), cmerr.Rejected, cmerr.PhaseHandshake, "")
			r.fails(errOf(req.Accept(r.ctx, cm.Params{})), cmerr.Timeout, cmerr.PhaseHandshake, "not answered within 200ms")
		}
	})
}

func TestBacklogHoldsRequestsBack(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{Backlog: 1})
		_, first := r.request(l, scriptpeer.Request(nil, nil))
		r.ok(r.scriptedClient(l).SendFrame(scriptpeer.Request(nil, nil)))
		r.fails(errOf(l.Next(r.within(100*time.Millisecond))), cmerr.Timeout, "", "")
		r.ok(first.Reject(nil))
		r.ok(r.next(l).Reject(nil))
	})
}

func TestFullListenerDropsTheOldestIncomplete(t *testing.T) {
	suite(t, func(r *rig) {
		hook, failure := r.failures()
		l := r.listen(cm.ListenConfig{Backlog: 1, MaxHandshakes: 3, OnFailure: hook})
		send := func(peer *scriptpeer.Peer, name string) {
			r.ok(peer.SendFrame(scriptpeer.Request(nil, []byte(name))))
		}
		send(r.scriptedClient(l), "a") // fills the backlog
		send(r.scriptedClient(l), "b") // the oldest beyond it, but whole
		began := time.Now()
		oldest, slow := r.scriptedClient(l), r.scriptedClient(l)
		send(r.scriptedClient(l), "c")
		r.dropped(oldest)
		if waited := time.Since(began); waited < 200*time.Millisecond {
			r.Errorf("dropped after only %v", waited)
		}
		r.fails(failure(), cmerr.Limit, cmerr.PhaseHandshake, "the listener is full")
		send(slow, "d")
		seen := map[string]bool{}
		for range 4 {
			req := r.next(l)
			seen[string(req.PrivateData())] = true
			r.ok(req.Reject(nil))
		}
		if len(seen) != 4 {
			r.Errorf("saw %v", seen)
		}
	})
}

// needDescriptors makes sure that the process may open so many.
func (r *rig) needDescriptors(n uint64) {
	var limit syscall.Rlimit
	r.ok(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if limit.Cur < n {
		labtest.Unavailable(r, "needs %d descriptors, and the limit is %d", n, limit.Cur)
	}
}

func memoryInUse() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func TestSilentCrowd(t *testing.T) {
	suite(t, func(r *rig) {
		const crowd = 5000
		r.needDescriptors(2*crowd + 100)
		// Nothing times out, so only eviction can let the good client in.
		l := r.listen(cm.ListenConfig{HandshakeTimeout: time.Hour})
		before, goroutines := memoryInUse(), runtime.NumGoroutine()
		to := &syscall.SockaddrInet4{Addr: l.Addr().Addr().As4(), Port: int(l.Addr().Port())}
		fds := make([]int, 0, crowd)
		defer func() {
			for _, fd := range fds {
				syscall.Close(fd)
			}
		}()
		for i := range crowd {
			fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
			r.ok(err)
			fds = append(fds, fd)
			r.ok(syscall.Connect(fd, to))
			if i%2 == 1 {
				r.ok(errOf(syscall.Write(fd, scriptpeer.Request(nil, make([]byte, 512)).Bytes()[:30])))
			}
		}
		began := time.Now()
		dialed := r.dial(r.ctx, l.Addr(), cm.Params{})
		req := r.next(l) // so the whole crowd has been taken in
		// Measured before the engine starts, whose buffers are not the crowd's.
		waited, grown := time.Since(began), memoryInUse()-before
		accepted := r.conn(r.accept(r.ctx, req, cm.Params{}))
		r.talk(r.conn(dialed), accepted)
		r.Logf("behind %d connections a good one took %v; they hold %d KiB", crowd, waited, grown>>10)
		if grown > 8<<20 || runtime.NumGoroutine() > goroutines+20 {
			r.Errorf("they hold %d KiB and %d goroutines", grown>>10, runtime.NumGoroutine()-goroutines)
		}
	})
}

func TestOutOfDescriptors(t *testing.T) {
	networkSuite(t, func(r *rig, _, _ *labtest.Host) {
		hook, failure := r.failures()
		l := r.listen(cm.ListenConfig{OnFailure: hook})
		r.talk(r.connect(l, cm.Params{}, cm.Params{}))
		r.ok(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 200, Max: 200}))
		var hoard []*os.File
		for f, err := os.Open(os.DevNull); err == nil; f, err = os.Open(os.DevNull) {
			hoard = append(hoard, f)
		}
		r.fails(errOf(r.dial(r.ctx, l.Addr(), cm.Params{})()), cmerr.Limit, "", "too many open files")
		hoard[0].Close()
		peer := r.scriptedClient(l)
		r.ok(peer.SendFrame(scriptpeer.Request(nil, []byte("patient"))))
		r.fails(failure(), cmerr.Limit, cmerr.PhaseTCP, "too many open files")
		for _, f := range hoard {
			f.Close()
		}
		if c := r.conn(r.accept(r.ctx, r.next(l), cm.Params{})); string(c.PrivateData()) != "patient" {
			r.Errorf("accepted %q", c.PrivateData())
		}
	})
}

// answer calls f for each of l's requests, in a goroutine of its own, until the
// test ends.
func (r *rig) answer(l *cm.Listener, f func(*cm.Request) error) {
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for req, err := l.Next(ctx); err == nil; req, err = l.Next(ctx) {
			running.Go(func() {
				if err := f(req); err != nil && ctx.Err() == nil {
					r.Error(err)
				}
			})
		}
	})
	r.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

// repeat calls f for 0 to n-1, so many at once, and stops a worker at its first error.
func (r *rig) repeat(n, atOnce int, f func(i int) error) {
	var workers sync.WaitGroup
	for w := range atOnce {
		workers.Go(func() {
			for i := w; i < n; i += atOnce {
				if err := f(i); err != nil {
					r.Errorf("number %d: %v", i, err)
					return
				}
			}
		})
	}
	workers.Wait()
}

// greeter accepts every request, and at once sends its private data back.
func (r *rig) greeter(cfg cm.ListenConfig) *cm.Listener {
	l := r.listen(cfg)
	r.answer(l, func(req *cm.Request) error {
		c, err := req.Accept(r.ctx, cm.Params{})
		if err != nil {
			return err
		}
		return c.Send(r.ctx, req.PrivateData())
	})
	return l
}

// greeted connects to a greeter, with each kind of nop in turn.
func (r *rig) greeted(l *cm.Listener, i int) (*cm.Conn, error) {
	name := strconv.Itoa(i)
	c, err := r.m.Dial(r.ctx, l.Addr().String(), cm.Params{PrivateData: []byte(name), Nop: cm.NopWrite << (i % 3)})
	if err != nil {
		return nil, err
	}
	if got, err := c.RecvMessage(r.ctx); err != nil || string(got) != name {
		return nil, fmt.Errorf("heard %q, %w", got, err)
	}
	return c, nil
}

// patient gives a test of many connections more time, for a busy machine.
func (r *rig) patient() {
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithTimeout(r.Context(), 5*labtest.Patience)
	r.Cleanup(cancel)
}

func TestServerSpeaksFirst(t *testing.T) {
	suite(t, func(r *rig) {
		r.patient()
		l := r.greeter(cm.ListenConfig{})
		r.repeat(10000, 8, func(i int) error {
			c, err := r.greeted(l, i)
			if err != nil {
				return err
			}
			return c.Close()
		})
	})
}

func TestRejectDataArrives(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		r.answer(l, func(req *cm.Request) error { return req.Reject(req.PrivateData()) })
		r.repeat(1000, 8, func(i int) error {
			name := strconv.Itoa(i)
			_, err := r.m.Dial(r.ctx, l.Addr().String(), cm.Params{PrivateData: []byte(name)})
			if e, _ := errors.AsType[*cmerr.Error](err); e == nil || e.Reject == nil || string(e.Reject.PrivateData) != name {
				return fmt.Errorf("got %w", err)
			}
			return nil
		})

		// A peer that keeps sending must not cause a reset.
		peer := r.scriptedClient(l)
		r.ok(peer.SendRaw(append(scriptpeer.Request(nil, []byte("why")).Bytes(), make([]byte, 100000)...)))
		if f := r.frame(peer); !f.Has(scriptpeer.FlagReject) || string(f.PrivateData) != "why" {
			r.Errorf("got %+v", f)
		}
		r.ok(peer.ExpectClose())
	})
}

func TestSimultaneousConnects(t *testing.T) {
	suite(t, func(r *rig) {
		const n = 4000
		r.needDescriptors(4 * n)
		r.patient()
		l := r.greeter(cm.ListenConfig{HandshakeTimeout: time.Hour, AnswerTimeout: time.Hour})
		r.repeat(n, n, func(i int) error { return errOf(r.greeted(l, i)) })
	})
}

func TestBacklogOfOne(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.greeter(cm.ListenConfig{Backlog: 1})
		r.repeat(50, 50, func(i int) error { return errOf(r.greeted(l, i)) })

		// Where nobody answers, each fails by its own deadline.
		l, ctx := r.listen(cm.ListenConfig{Backlog: 1, MaxHandshakes: 1}), r.within(300*time.Millisecond)
		r.repeat(50, 50, func(int) error {
			if _, err := r.m.Dial(ctx, l.Addr().String(), cm.Params{}); !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("got %w", err)
			}
			return nil
		})
	})
}
