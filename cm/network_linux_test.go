package cm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/resolver"
)

var peerAddr = netip.MustParseAddrPort("192.0.2.2:7174")

const dropEverything = `table inet t { chain in { type filter hook input priority 0; policy drop; }
	chain out { type filter hook output priority 0; policy drop; }; }`

func startServer(peer *labtest.Host) *labtest.Process {
	p := peer.Start(labtest.RoleCommand("serve", ":7174"))
	p.Await("listening")
	return p
}

func TestPathAndResolution(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		self.Configure(netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.11/24", "fe80::1/64"}})
		peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::2/64"}})
		startServer(peer)
		index := strconv.Itoa(self.Link("eth0").Attrs().Index)
		for _, c := range []struct{ to, from, remote, source string }{
			{"192.0.2.2:7174", "", "192.0.2.2:7174", "192.0.2.1"},
			{" [::ffff:192.0.2.2]:7174\n", "192.0.2.11", "192.0.2.2:7174", "192.0.2.11"},
			{"[2001:db8::2]:7174", ":5000", "[2001:db8::2]:7174", "2001:db8::1"},
			{"[fe80::2%" + index + "]:7174", "[fe80::1%eth0]", "[fe80::2%eth0]:7174", "fe80::1%eth0"},
		} {
			conn, err := r.m.Dial(r.ctx, c.to, cm.Params{LocalAddr: c.from, Device: "eth0", TOS: 0x20})
			r.ok(err)
			if in := conn.Info(); in.Remote.String() != c.remote || in.Local.Addr().String() != c.source || in.Path.Source != in.Local.Addr() ||
				in.Path.Port != "eth0" || in.Path.HardwareAddr.String() != "02:00:00:00:00:02" || in.SYNRetries != 0 {
				r.Errorf("%q: %+v", c.to, in)
			}
		}

		l := r.listenOn("[fe80::1%eth0]:7174", cm.ListenConfig{})
		r.ok(scriptpeer.New(peer.Dial("[fe80::1%" + strconv.Itoa(peer.Link("eth0").Attrs().Index) + "]:7174")).SendFrame(scriptpeer.Request(nil, nil)))
		req := r.next(l)
		if req.LocalAddr().String() != "[fe80::1%eth0]:7174" || req.RemoteAddr().Addr().Zone() != "eth0" {
			r.Errorf("a request from %v to %v", req.RemoteAddr(), req.LocalAddr())
		}

		path, err := r.m.Resolve(r.ctx, peerAddr.Addr(), resolver.Query{})
		r.ok(err)
		ports, err := r.m.Ports(r.ctx)
		r.ok(err)
		neighbors, err := r.m.Neighbors(r.ctx)
		r.ok(err)
		flushed, err := r.m.FlushNeighbors(r.ctx, peerAddr.Addr())
		if err != nil || path.Port != "eth0" || len(ports) < 2 || len(neighbors) == 0 || flushed != 1 {
			r.Errorf("path %+v, ports %+v, neighbours %+v, flushed %d, %v", path, ports, neighbors, flushed, err)
		}
	})
}

func TestPathIsTrueUnderECMP(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		labtest.Veth(self, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24"}}, peer, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.2/24"}})
		peer.Configure(netlab.Port{Name: "lo", Addrs: []string{"203.0.113.2/32"}})
		self.Configure(netlab.Port{Name: "lo", Addrs: []string{"203.0.113.1/32"}})
		for _, key := range []string{"all", "eth0", "eth1"} {
			self.Sysctl("net.ipv4.conf."+key+".rp_filter", "0")
			peer.Sysctl("net.ipv4.conf."+key+".rp_filter", "0")
		}
		self.Sysctl("net.ipv4.fib_multipath_hash_policy", "1")
		self.IP("route add 203.0.113.2 src 203.0.113.1 nexthop via 192.0.2.2 nexthop via 198.51.100.2")
		peer.IP("route add 203.0.113.1 via 192.0.2.1")
		startServer(peer)
		captures := map[string]*labtest.Capture{"eth0": self.Capture("eth0"), "eth1": self.Capture("eth1")}
		for i := range 20 {
			tag := fmt.Appendf(nil, "connection %02d", i)
			c, err := r.m.Dial(r.ctx, "203.0.113.2:7174", cm.Params{PrivateData: tag})
			r.ok(err)
			port := c.Info().Path.Port
			if !slices.ContainsFunc(captures[port].Frames(), func(f netlab.Frame) bool { return bytes.Contains(f.Data, tag) }) {
				r.Errorf("%s did not leave by %s", tag, port)
			}
		}
	})
}

func TestWildcardListeners(t *testing.T) {
	networkSuite(t, func(r *rig, _, _ *labtest.Host) {
		for _, c := range []struct {
			address string
			only6   bool
			v4, v6  bool
		}{{":0", false, true, true}, {"[::]:0", false, true, true}, {":0", true, false, true}, {"0.0.0.0:0", false, true, false}} {
			l := r.listenOn(c.address, cm.ListenConfig{IPv6Only: c.only6})
			for ip, served := range map[string]bool{"192.0.2.1": c.v4, "2001:db8::1": c.v6} {
				to := netip.AddrPortFrom(netip.MustParseAddr(ip), l.Addr().Port())
				dialed := r.dial(r.ctx, to, cm.Params{})
				if !served {
					r.fails(errOf(dialed()), cmerr.Refused, cmerr.PhaseTCP, "")
					continue
				}
				server := r.conn(r.accept(r.ctx, r.next(l), cm.Params{}))
				if server.LocalAddr() != to || server.RemoteAddr() != r.conn(dialed).LocalAddr() {
					r.Errorf("%+v: %+v", c, server.Info())
				}
			}
			r.ok(l.Close())
		}

		// A name's addresses are tried in turn. The hosts file answers for this one.
		l := r.listenOn("localhost:0", cm.ListenConfig{})
		dialed := background(func() (*cm.Conn, error) {
			return r.m.Dial(r.ctx, "localhost:"+strconv.Itoa(int(l.Addr().Port())), cm.Params{})
		})
		r.conn(r.accept(r.ctx, r.next(l), cm.Params{}))
		if in := r.conn(dialed).Info(); in.Steps.Name <= 0 {
			r.Errorf("%+v", in.Steps)
		}
	})
}

func TestEachStepHasItsOwnError(t *testing.T) {
	networkSuite(t, func(r *rig, _, peer *labtest.Host) {
		var traced cm.Info
		dial := func(ctx context.Context, address string) error {
			return errOf(r.m.Dial(ctx, address, cm.Params{Trace: func(in cm.Info, _ error) { traced = in }}))
		}
		r.fails(dial(r.ctx, "198.51.100.7:7174"), cmerr.NoRoute, cmerr.PhaseRoute, "198.51.100.7")
		r.fails(dial(r.ctx, "[fe80::2]:7174"), cmerr.Invalid, "", "zone")
		r.fails(dial(r.ctx, "192.0.2.9:7174"), cmerr.Unreachable, cmerr.PhaseNeighbor, "192.0.2.9")
		if traced.Path.Port != "eth0" || traced.Steps.Neighbor < time.Second {
			r.Errorf("%+v", traced)
		}
		r.fails(dial(r.ctx, "192.0.2.2:7174"), cmerr.Refused, cmerr.PhaseTCP, "nothing listens on 192.0.2.2:7174")

		peer.Nft(dropEverything)
		r.fails(dial(r.within(1500*time.Millisecond), "192.0.2.2:7174"), cmerr.Timeout, cmerr.PhaseTCP, "firewall")
		if traced.SYNRetries == 0 || traced.Steps.TCP < time.Second {
			r.Errorf("%+v", traced)
		}
	})
}

// dialAndPrint prints how a Dial to args[0] goes, given args[1] of time.
func dialAndPrint(args []string) error {
	limit, err := time.ParseDuration(args[1])
	if err != nil {
		return err
	}
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	c, err := m.Dial(ctx, args[0], cm.Params{})
	if e, ok := errors.AsType[*cmerr.Error](err); ok {
		fmt.Printf("%s/%s", e.Code, e.Phase)
	} else {
		fmt.Print(c.Info().Path.HardwareAddr)
	}
	return nil
}

// Without capabilities the kernel asks for the neighbour, during TCP's connect.
func TestStepsWithoutPrivilege(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		startServer(peer)
		peer.Nft(`table inet t { chain in { type filter hook input priority 0; tcp dport 7175 drop; }; }`)
		started := map[string]*labtest.Process{}
		for want, args := range map[string][]string{
			"02:00:00:00:00:02":    {"192.0.2.2:7174", "1m"},
			"unreachable/neighbor": {"192.0.2.8:7174", "1m"},
			"timeout/neighbor":     {"192.0.2.9:7174", "1s"},
			"timeout/tcp":          {"[2001:db8::2]:7175", "2s"},
		} {
			started[want] = self.Start(labtest.RoleCommand("dial", args...), netlab.Caps())
		}
		for want, p := range started {
			if got := p.Succeed(); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func TestSourceChangesDuringDial(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		startServer(peer)
		self.Sysctl("net.ipv4.conf.eth0.promote_secondaries", "1")
		self.Configure(netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.11/24"}})
		capture := self.Capture("eth0")
		dialed := r.dial(r.ctx, netip.MustParseAddrPort("192.0.2.3:7174"), cm.Params{})
		labtest.Eventually(r, func() error {
			if !slices.ContainsFunc(capture.Frames(), func(f netlab.Frame) bool {
				return bytes.HasSuffix(bytes.TrimRight(f.Data, "\x00"), []byte{192, 0, 2, 3})
			}) {
				return errors.New("no ARP request has left")
			}
			return nil
		})
		self.IP("addr del 192.0.2.1/24 dev eth0")
		peer.Configure(netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.3/24"}})
		if from := r.conn(dialed).LocalAddr().Addr().String(); from != "192.0.2.11" {
			r.Errorf("connected from %s", from)
		}
	})
}

func TestCancelOnTheNetwork(t *testing.T) {
	networkSuite(t, func(r *rig, _, peer *labtest.Host) {
		peer.Nft(dropEverything)
		for _, address := range []string{"192.0.2.9:7174", "192.0.2.2:7174"} { // no neighbour; no SYN-ACK
			ctx, cancel := context.WithCancel(r.ctx)
			time.AfterFunc(100*time.Millisecond, cancel)
			r.canceled(errOf(r.m.Dial(ctx, address, cm.Params{})))
		}
	})
}

// endsWithin checks the reason and the time of a connection's end.
func (r *rig) endsWithin(c *cm.Conn, since time.Time, limit time.Duration) error {
	r.Helper()
	err := r.end(c)
	elapsed := time.Since(since)
	if r.Logf("ended after %v: %v", elapsed.Round(time.Millisecond), err); elapsed > limit {
		r.Errorf("that is over %v", limit)
	}
	return err
}

func TestDeadPeer(t *testing.T) {
	networkSuite(t, func(r *rig, _, peer *labtest.Host) {
		startServer(peer)
		p := cm.Params{DeadPeerTimeout: 3 * time.Second}
		l := r.listenOn("192.0.2.1:7174", cm.ListenConfig{})
		r.ok(scriptpeer.New(peer.Dial("192.0.2.1:7174")).SendFrame(scriptpeer.Request(nil, nil)))
		passive := r.conn(r.accept(r.ctx, r.next(l), p))
		writing := r.conn(r.dial(r.ctx, peerAddr, p))
		p.NoNudge = true // so that only keepalive can notice
		idle := r.conn(r.dial(r.ctx, peerAddr, p))
		unlimited := r.conn(r.dial(r.ctx, peerAddr, cm.Params{DeadPeerTimeout: -1}))

		peer.Nft(dropEverything)
		cut := time.Now()
		sent := background(func() (int, error) { return 0, writing.Send(r.ctx, make([]byte, 16<<20)) })
		for _, c := range []*cm.Conn{idle, passive, writing} {
			r.fails(r.endsWithin(c, cut, 5*time.Second), cmerr.Timeout, cmerr.PhaseData, "the peer stopped answering")
		}
		r.fails(errOf(sent()), cmerr.Timeout, "", "")
		r.ok(unlimited.Err())
		unlimited.QP().Abort(errors.New("the test is over"))
	})
}

func TestKilledPeer(t *testing.T) {
	networkSuite(t, func(r *rig, _, peer *labtest.Host) {
		server := startServer(peer)
		c := r.conn(r.dial(r.ctx, peerAddr, cm.Params{}))
		server.Await("accepted")
		killed := time.Now()
		server.Kill()
		if r.endsWithin(c, killed, time.Second) == nil {
			r.Error("the end has no reason")
		}
	})
}

func TestPortRemoval(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		events := make(chan resolver.PortEvent, 100)
		defer r.m.WatchPorts(func(e resolver.PortEvent) { events <- e })()
		startServer(peer)
		wildcard, specific := r.listenOn(":7174", cm.ListenConfig{}), r.listenOn("192.0.2.1:7175", cm.ListenConfig{})
		request := func(word *scriptpeer.Enhanced) (*scriptpeer.Peer, *cm.Request) {
			p := scriptpeer.New(peer.Dial("192.0.2.1:7174"))
			r.ok(p.SendFrame(scriptpeer.Request(word, nil)))
			return p, r.next(wildcard)
		}

		active := r.conn(r.dial(r.ctx, peerAddr, cm.Params{}))
		receiving := background(func() ([]byte, error) { return active.RecvMessage(r.ctx) })
		_, req := request(nil)
		passive := r.conn(r.accept(r.ctx, req, cm.Params{}))
		slow, req := request(peerToPeer(allNops))
		accepting := r.accept(r.ctx, req, cm.Params{})
		r.frame(slow)
		_, unanswered := request(nil)
		mute := peer.Listen("192.0.2.2:7176")
		dialing := r.dial(r.ctx, mute.Addr(), cm.Params{})
		r.frame(r.script(mute.Accept()))
		next := background(func() (*cm.Request, error) { return specific.Next(r.ctx) })
		elsewhere, other := r.connect(r.listen(cm.ListenConfig{}), cm.Params{}, cm.Params{})

		removed := time.Now()
		r.ok(self.Netlink.LinkDel(self.Link("eth0")))
		for _, err := range []error{
			r.endsWithin(active, removed, time.Second), r.endsWithin(passive, removed, time.Second),
			errOf(receiving()), errOf(accepting()), errOf(dialing()), errOf(next()),
			errOf(unanswered.Accept(r.ctx, cm.Params{})),
		} {
			r.fails(err, cmerr.PortRemoved, "", "eth0")
		}
		for e := range events {
			if e.Change == resolver.PortRemoved && e.Port.Name == "eth0" {
				break
			}
		}
		r.talk(elsewhere, other)

		labtest.Pair(self, peer, 1500)
		_, req = request(nil)
		if in := r.conn(r.accept(r.ctx, req, cm.Params{})).Info(); in.Path.PortIndex != self.Link("eth0").Attrs().Index {
			r.Errorf("after the port's return: %+v", in)
		}
	})
}

// BenchmarkConnect measures a connection's whole life on loopback, beside plain
// TCP's. In each the client waits for the server's close.
func BenchmarkConnect(b *testing.B) {
	b.Run("tcp", func(b *testing.B) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		labtest.Check(b, err)
		defer l.Close()
		go func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				c.Close()
			}
		}()
		for b.Loop() {
			c, err := net.Dial("tcp", l.Addr().String())
			labtest.Check(b, err)
			_, _ = c.Read(make([]byte, 1))
			c.Close()
		}
	})
	for _, backend := range backends {
		b.Run(backend.name, func(b *testing.B) {
			m, ctx := backend.open(b), b.Context()
			l, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
			labtest.Check(b, err)
			go func() {
				for req, err := l.Next(ctx); err == nil; req, err = l.Next(ctx) {
					if c, err := req.Accept(ctx, cm.Params{}); err == nil {
						c.Close()
					}
				}
			}()
			b.ReportAllocs()
			for address := l.Addr().String(); b.Loop(); {
				c, err := m.Dial(ctx, address, cm.Params{})
				labtest.Check(b, err)
				<-c.Done()
				c.Close()
			}
		})
	}
}
