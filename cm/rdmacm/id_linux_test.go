package rdmacm_test

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/transport"
)

// Every call is made in every state that lasts, and the ID is then destroyed
// with its events unread and its work under way.
func TestEveryCallInEveryState(t *testing.T) {
	bothWays(t, func(b bench) {
		silent := b.listen(loopback, 0).LocalAddr()
		calls := map[string]func(*rdmacm.ID) error{
			"BindAddr":        func(id *rdmacm.ID) error { return id.BindAddr(loopback) },
			"ResolveAddrInfo": func(id *rdmacm.ID) error { return id.ResolveAddrInfo("", "1", rdmacm.Hints{}) },
			"ResolveAddr":     func(id *rdmacm.ID) error { return id.ResolveAddr(loopback, silent, 0) },
			"ResolveRoute":    func(id *rdmacm.ID) error { return id.ResolveRoute(0) },
			"Listen":          func(id *rdmacm.ID) error { return id.Listen(0) },
			"Connect":         func(id *rdmacm.ID) error { return id.Connect(nil) },
			"Accept":          func(id *rdmacm.ID) error { return id.Accept(nil) },
			"Reject":          func(id *rdmacm.ID) error { return id.Reject(nil) },
			"Disconnect":      func(id *rdmacm.ID) error { return id.Disconnect() },
			"CreateQP":        func(id *rdmacm.ID) error { return id.CreateQP(nil, transport.QPConfig{}) },
			"SetTOS":          func(id *rdmacm.ID) error { return id.SetTOS(4) },
			"SetAFOnly":       func(id *rdmacm.ID) error { return id.SetAFOnly(true) },
			"SetACKTimeout":   func(id *rdmacm.ID) error { return id.SetACKTimeout(14) },
			"Migrate":         func(id *rdmacm.ID) error { return id.Migrate(nil) },
			"WriteEvent":      func(id *rdmacm.ID) error { return id.WriteEvent(nil) },
			"GetRequest":      func(id *rdmacm.ID) error { _, err := id.GetRequest(b.ctx); return err },
		}
		const always = " SetACKTimeout Migrate WriteEvent"
		for _, tt := range []struct {
			state   string
			allowed string
			refusal cmerr.Code
			reach   func() *rdmacm.ID
		}{
			{"idle", "BindAddr ResolveAddrInfo ResolveAddr Listen CreateQP SetTOS SetAFOnly" + always, cmerr.Invalid, b.id},
			{"bound", "ResolveAddrInfo ResolveAddr Listen CreateQP SetTOS" + always, cmerr.Invalid, func() *rdmacm.ID {
				id := b.id()
				b.ok(id.BindAddr(loopback))
				return id
			}},
			{"listening", always, cmerr.Invalid, func() *rdmacm.ID { return b.listen(loopback, 0) }},
			{"address resolved", "ResolveRoute CreateQP SetTOS" + always, cmerr.Invalid, func() *rdmacm.ID {
				id := b.id()
				b.ok(id.ResolveAddr(none, silent, 0))
				b.unread(id.Channel(), 1)
				return id
			}},
			{"route resolved", "Connect CreateQP SetTOS" + always, cmerr.Invalid, func() *rdmacm.ID { return b.route(b.id(), silent) }},
			{"connecting", "Disconnect" + always, cmerr.Invalid, func() *rdmacm.ID { return b.dial(silent, nil) }},
			{"requested", "Accept Reject CreateQP" + always, cmerr.Invalid, func() *rdmacm.ID {
				l := b.listen(loopback, 0)
				b.dial(l.LocalAddr(), nil)
				return b.request(l)
			}},
			{"connected", "Disconnect" + always, cmerr.Invalid, func() *rdmacm.ID { id, _ := b.pair(); return id }},
			{"disconnected", "Disconnect" + always, cmerr.Closed, func() *rdmacm.ID {
				id, peer := b.pair()
				peer.Destroy()
				b.unread(id.Channel(), 1)
				return id
			}},
			{"destroyed", "", cmerr.Closed, func() *rdmacm.ID { id := b.id(); id.Destroy(); return id }},
		} {
			for _, name := range slices.Sorted(maps.Keys(calls)) {
				id := tt.reach()
				ch := id.Channel()
				var want error = tt.refusal
				if slices.Contains(strings.Fields(tt.allowed), name) {
					want = nil
				}
				if err := calls[name](id); !errors.Is(err, want) {
					b.Errorf("%s when %s: got %v, want %v", name, tt.state, err, want)
				}
				var wg sync.WaitGroup
				wg.Go(id.Destroy)
				id.Destroy()
				b.quiet(ch)
				wg.Wait()
			}
		}
	})
}

func TestBadArguments(t *testing.T) {
	bothWays(t, func(b bench) {
		_, err := rdmacm.CreateID(nil, nil, nil)
		b.fails(err, cmerr.Invalid)
		id := b.id()
		b.fails(id.ResolveAddr(none, none, 0), cmerr.Invalid)
		b.fails(id.ResolveAddr(none, loopback, -1), cmerr.Invalid)
		b.fails(id.SetConnectTimeout(-1), cmerr.Invalid)
		b.fails(id.BindAddr(netip.MustParseAddrPort("203.0.113.1:0")), syscall.EADDRNOTAVAIL)
		b.quiet(id.Channel())
		b.route(id, netip.MustParseAddrPort("0.0.0.0:7174"))
		equal(b, "the peer", id.PeerAddr().String(), "127.0.0.1:7174")
	})
}

func TestBindAndOptions(t *testing.T) {
	bothWays(t, func(b bench) {
		first, second := b.id(), b.id()
		b.ok(first.BindAddr(loopback))
		addr := first.LocalAddr()
		b.fails(second.BindAddr(addr), cmerr.InUse)
		first.Destroy()
		for _, id := range []*rdmacm.ID{second, b.id()} {
			b.ok(id.SetReuseAddr(true))
			b.ok(id.BindAddr(addr))
		}

		dual := b.id()
		b.ok(dual.Listen(0))
		equal(b, "a wildcard's device", dual.Device(), "")
		v6 := b.id()
		b.ok(v6.SetAFOnly(true))
		b.ok(v6.BindAddr(netip.MustParseAddrPort("[::]:0")))
		b.ok(v6.Listen(0))
		at := func(ip string, l *rdmacm.ID) netip.AddrPort {
			return netip.AddrPortFrom(netip.MustParseAddr(ip), l.LocalAddr().Port())
		}
		b.expect(b.dial(at("127.0.0.1", v6), nil), rdmacm.EventRejected, cmerr.Refused)
		b.dial(at("::1", v6), nil)
		b.request(v6)

		// The source is the one that was bound, whether specific or a wildcard.
		for _, src := range []string{"127.0.0.9:0", "0.0.0.0:0", "[::]:0"} {
			id := b.id()
			b.ok(id.BindAddr(netip.MustParseAddrPort(src)))
			port := id.LocalAddr().Port()
			b.ok(b.route(id, at("127.0.0.1", dual)).Connect(nil))
			equal(b, "the source port", id.LocalAddr().Port(), port)
			equal(b, "the caller", b.request(dual).PeerAddr(), id.LocalAddr())
		}
	})
}

func TestBacklogCountsUnansweredRequests(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 2)
		for range 5 {
			b.dial(l.LocalAddr(), nil)
		}
		b.unread(l.Channel(), 2)
		one, two := b.request(l), b.request(l)
		b.quiet(l.Channel())
		b.ok(one.Accept(nil))
		three := b.request(l)
		b.ok(two.Reject(nil))
		b.request(l)
		b.quiet(l.Channel())
		three.Destroy()
		b.request(l)
	})
}

func TestUnreadRequestsAreRejected(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		read := b.dial(l.LocalAddr(), nil)
		passive := b.request(l)
		unread := b.dial(l.LocalAddr(), nil)
		b.unread(l.Channel(), 1)
		l.Destroy()
		b.quiet(l.Channel())
		b.expect(unread, rdmacm.EventRejected, cmerr.Rejected)
		b.ok(passive.Accept(nil))
		b.expect(read, rdmacm.EventEstablished, nil)

		l = b.listen(loopback, 0)
		unread = b.dial(l.LocalAddr(), nil)
		b.unread(l.Channel(), 1)
		l.Channel().Destroy()
		b.expect(unread, rdmacm.EventRejected, cmerr.Rejected)
		b.expect(b.dial(l.LocalAddr(), nil), rdmacm.EventRejected, cmerr.Rejected)
	})
}

func TestMigrate(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		from, to := l.Channel(), b.channel()
		other := b.idOn(from)
		b.ok(l.WriteEvent("before"))
		active := b.dial(l.LocalAddr(), nil)
		b.unread(from, 2)
		b.ok(other.WriteEvent("stays"))
		b.ok(l.WriteEvent("after"))

		b.ok(l.Migrate(nil))
		b.ok(l.Migrate(to))
		b.expect(other, rdmacm.EventUser, nil)
		b.quiet(from)
		equal(b, "the first argument", b.next(to, rdmacm.EventUser, nil).Arg, any("before"))
		passive := b.next(to, rdmacm.EventConnectRequest, nil).ID
		equal(b, "the second argument", b.next(to, rdmacm.EventUser, nil).Arg, any("after"))
		equal(b, "the request's channel", passive.Channel(), to)

		b.ok(active.Migrate(from)) // while it connects
		b.ok(passive.Migrate(nil))
		b.ok(passive.Accept(nil))
		equal(b, "the blocking call's event", passive.Event().Type, rdmacm.EventEstablished)
		b.next(from, rdmacm.EventEstablished, nil)
		b.quiet(to)

		to.Destroy()
		b.fails(active.Migrate(to), cmerr.Closed)
		equal(b, "the channel", active.Channel(), from)
	})
}

func TestManagerClosed(t *testing.T) {
	bothWays(t, func(b bench) {
		active, passive := b.pair()
		l := b.listen(loopback, 0)
		b.ok(b.m.Close())
		b.expect(l, rdmacm.EventDeviceRemoval, cmerr.Closed)
		b.expect(active, rdmacm.EventDisconnected, nil)
		b.expect(passive, rdmacm.EventDisconnected, nil)
		b.fails(b.id().BindAddr(loopback), cmerr.Closed)
	})
}

func TestManyConnectionsShareOneChannel(t *testing.T) {
	const n = 200
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 16)
		for range n {
			id := b.idOn(l.Channel())
			id.SetContext("active")
			b.ok(id.ResolveAddr(none, l.LocalAddr(), 0))
		}
		history := map[*rdmacm.ID][]rdmacm.EventType{}
		for ended := 0; ended < 2*n; {
			ev, err := l.Channel().GetEvent(b.ctx)
			b.ok(errors.Join(err, ev.Err))
			history[ev.ID] = append(history[ev.ID], ev.Type)
			switch ev.Type {
			case rdmacm.EventAddrResolved:
				b.ok(ev.ID.ResolveRoute(0))
			case rdmacm.EventRouteResolved:
				b.ok(ev.ID.Connect(nil))
			case rdmacm.EventConnectRequest:
				b.ok(ev.ID.Accept(nil))
			case rdmacm.EventEstablished:
				b.ok(ev.ID.Disconnect())
			case rdmacm.EventDisconnected:
				ev.ID.Destroy()
				ended++
			}
		}
		for id, got := range history {
			want := []rdmacm.EventType{rdmacm.EventConnectRequest}
			if id.Context() == "active" {
				want = []rdmacm.EventType{rdmacm.EventAddrResolved, rdmacm.EventRouteResolved}
			}
			if want = append(want, rdmacm.EventEstablished, rdmacm.EventDisconnected); !slices.Equal(got, want) {
				b.Fatalf("an id got %v, want %v", got, want)
			}
		}
	})
}

func TestFallbackKeepsTheBoundAddress(t *testing.T) {
	bothWays(t, func(b bench) {
		old, err := b.m.Listen(b.ctx, "127.0.0.1:0", cm.ListenConfig{MaxRevision: 1})
		b.ok(err)
		active := b.route(b.id(), old.Addr())
		source := active.LocalAddr()
		b.ok(active.Connect(nil))
		req, err := old.Next(b.ctx)
		b.ok(err)
		_, err = req.Accept(b.ctx, cm.Params{})
		b.ok(err)
		ev := b.expect(active, rdmacm.EventEstablished, nil)
		equal(b, "the unstated depth", ev.Param.InitiatorDepth, rdmacm.MaxDepth)
		equal(b, "the source address", req.RemoteAddr().Addr(), source.Addr())
		equal(b, "the source that the id reports", active.LocalAddr(), req.RemoteAddr())
	})
}

func TestResolveAddrInfo(t *testing.T) {
	bothWays(t, func(b bench) {
		id := b.id()
		b.ok(id.ResolveAddrInfo("node.invalid", "1", rdmacm.Hints{NumericHost: true}))
		b.expect(id, rdmacm.EventAddrInfoError, cmerr.NoHost)
		equal(b, "the number of results", len(id.QueryAddrInfo()), 0)
		b.ok(id.ResolveAddrInfo("::1", "7174", rdmacm.Hints{}))
		b.expect(id, rdmacm.EventAddrInfoResolved, nil)
		equal(b, "the peer", b.route(id, id.QueryAddrInfo()[0].Dst).PeerAddr().String(), net.JoinHostPort("::1", "7174"))
	})
}
