package rdmacm_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/internal/local"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"peer": remotePeer})
	labtest.Main(m)
}

var (
	none     netip.AddrPort
	loopback = netip.MustParseAddrPort("127.0.0.1:0")
)

// A bench is one test's manager, with helpers that end the test on failure.
type bench struct {
	*testing.T
	ctx context.Context
	m   *cm.Manager

	daemon *server.Server // nil for an embedded manager
}

// portable is set by the build tag of that name, which has no daemon.
const portable = !local.PassesSockets

func eachWay(t *testing.T, f func(t *testing.T, daemon bool)) {
	t.Run("embedded", func(t *testing.T) { f(t, false) })
	if !portable {
		t.Run("daemon", func(t *testing.T) { f(t, true) })
	}
}

// bothWays runs f in this process and through the daemon, and checks for leaks.
func bothWays(t *testing.T, f func(b bench)) {
	eachWay(t, func(t *testing.T, daemon bool) { f(newBench(t, daemon)) })
}

func newBench(t *testing.T, daemon bool) bench {
	labtest.Self(t)
	labtest.CheckLeaks(t)
	ctx, cancel := context.WithTimeout(context.Background(), labtest.Patience)
	t.Cleanup(cancel)
	b := bench{T: t, ctx: ctx}
	var err error
	if daemon {
		b.daemon = b.startDaemon(filepath.Join(labtest.TempDir(t), "s"))
		b.m, err = client.Open(ctx, client.Config{Socket: b.daemon.Socket()})
	} else {
		b.m, err = cm.Open(cm.Config{})
	}
	b.ok(err)
	t.Cleanup(func() { b.m.Close() })
	return b
}

func (b bench) startDaemon(socket string) *server.Server {
	s, err := server.Start(server.Config{Socket: socket})
	b.ok(err)
	b.Cleanup(func() { s.Close() })
	return s
}

func (b bench) ok(err error) {
	b.Helper()
	labtest.Check(b, err)
}

func (b bench) fails(err, want error) {
	b.Helper()
	if !errors.Is(err, want) {
		b.Fatalf("got the error %v, want %v", err, want)
	}
}

func equal[T comparable](b bench, what string, got, want T) {
	b.Helper()
	if got != want {
		b.Errorf("%s is %v, want %v", what, got, want)
	}
}

func (b bench) channel() *rdmacm.EventChannel {
	ch := rdmacm.CreateEventChannel()
	b.Cleanup(ch.Destroy)
	return ch
}

func (b bench) idOn(ch *rdmacm.EventChannel) *rdmacm.ID {
	b.Helper()
	id, err := rdmacm.CreateID(b.m, ch, nil)
	b.ok(err)
	b.Cleanup(id.Destroy)
	return id
}

// id returns an ID with a channel to itself.
func (b bench) id() *rdmacm.ID { return b.idOn(b.channel()) }

// next returns the next event on ch, which must have the given type and error.
func (b bench) next(ch *rdmacm.EventChannel, want rdmacm.EventType, wantErr error) rdmacm.Event {
	b.Helper()
	select {
	case ev := <-ch.Events():
		if ev.Type == rdmacm.EventConnectRequest {
			b.Cleanup(ev.ID.Destroy)
		}
		if ev.Type != want || !errors.Is(ev.Err, wantErr) {
			b.Fatalf("got %v with the error %v, want %v with %v", ev.Type, ev.Err, want, wantErr)
		}
		return ev
	case <-b.ctx.Done():
		b.Fatalf("no event came, want %v", want)
		panic("unreachable")
	}
}

// expect is next for an event that must be id's.
func (b bench) expect(id *rdmacm.ID, want rdmacm.EventType, wantErr error) rdmacm.Event {
	b.Helper()
	ev := b.next(id.Channel(), want, wantErr)
	if ev.ID != id {
		b.Fatalf("%v is for another id", ev.Type)
	}
	return ev
}

// quiet checks that no event is waiting on ch.
func (b bench) quiet(ch *rdmacm.EventChannel) {
	b.Helper()
	ctx, cancel := context.WithCancel(b.ctx)
	cancel()
	if ev, err := ch.GetEvent(ctx); err == nil {
		b.Fatalf("got %v with the error %v, want no event", ev.Type, ev.Err)
	}
}

// unread waits until n events are queued on ch.
func (b bench) unread(ch *rdmacm.EventChannel, n int) {
	b.Helper()
	labtest.Eventually(b, func() error {
		if got := ch.Unread(); got != n {
			return fmt.Errorf("%d events are unread, want %d", got, n)
		}
		return nil
	})
}

func (b bench) listen(addr netip.AddrPort, backlog int) *rdmacm.ID {
	b.Helper()
	id := b.id()
	b.ok(id.BindAddr(addr))
	b.ok(id.Listen(backlog))
	return id
}

// route takes id through both resolutions.
func (b bench) route(id *rdmacm.ID, dst netip.AddrPort) *rdmacm.ID {
	b.Helper()
	b.ok(id.ResolveAddr(none, dst, 0))
	b.expect(id, rdmacm.EventAddrResolved, nil)
	b.ok(id.ResolveRoute(0))
	b.expect(id, rdmacm.EventRouteResolved, nil)
	return id
}

// dial returns an ID with a queue pair, whose Connect is under way.
func (b bench) dial(dst netip.AddrPort, param *rdmacm.ConnParam) *rdmacm.ID {
	b.Helper()
	id := b.route(b.id(), dst)
	b.ok(id.CreateQP(nil, transport.QPConfig{}))
	b.ok(id.Connect(param))
	return id
}

// request returns l's next request, on a channel of its own.
func (b bench) request(l *rdmacm.ID) *rdmacm.ID {
	b.Helper()
	id := b.next(l.Channel(), rdmacm.EventConnectRequest, nil).ID
	b.ok(id.Migrate(b.channel()))
	return id
}

// pair returns the two ends of a connection, each with a queue pair.
func (b bench) pair() (active, passive *rdmacm.ID) {
	b.Helper()
	l := b.listen(loopback, 0)
	defer l.Destroy()
	active = b.dial(l.LocalAddr(), nil)
	passive = b.request(l)
	b.ok(passive.CreateQP(nil, transport.QPConfig{}))
	b.ok(passive.Accept(nil))
	b.expect(active, rdmacm.EventEstablished, nil)
	b.expect(passive, rdmacm.EventEstablished, nil)
	return active, passive
}

func (b bench) completion(cq *transport.CQ) transport.Completion {
	b.Helper()
	var done [1]transport.Completion
	_, err := cq.Wait(b.ctx, done[:])
	b.ok(err)
	return done[0]
}

// flushed checks that a flushed completion is already waiting on cq.
func (b bench) flushed(cq *transport.CQ) {
	b.Helper()
	var done [1]transport.Completion
	equal(b, "the number of completions", cq.Poll(done[:]), 1)
	b.fails(done[0].Err, transport.ErrFlushed)
}
