package cm_test

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/resolver"
)

// This file has the hosts on which plain TCP works, and a connection manager easily does not.

// twoUplinks adds eth1 beside eth0, and puts 203.0.113.1 and .2 on the two hosts' lo.
// They reach each other by eth0, and without that by eth1.
func twoUplinks(self, peer *labtest.Host) {
	labtest.Veth(self, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24"}}, peer, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.2/24"}})
	for i, h := range []*labtest.Host{self, peer} {
		for _, key := range []string{"all", "eth0", "eth1"} {
			h.Sysctl("net.ipv4.conf."+key+".rp_filter", "0")
		}
		h.Configure(netlab.Port{Name: "lo", Addrs: []string{fmt.Sprintf("203.0.113.%d/32", i+1)}})
		h.IP(fmt.Sprintf("route add 203.0.113.0/24 via 192.0.2.%d metric 1", 2-i))
		h.IP(fmt.Sprintf("route add 203.0.113.0/24 via 198.51.100.%d metric 2", 2-i))
	}
}

// openIn returns a rig whose manager was opened on a thread in h.
func (r *rig) openIn(h *labtest.Host, open func(testing.TB) *cm.Manager) *rig {
	there := *r
	r.ok(h.Do(func() error { there.m = open(r); return nil }))
	return &there
}

// reach connects to address, which l serves in any manager.
func (r *rig) reach(l *cm.Listener, address string, p cm.Params) (active, passive *cm.Conn) {
	r.Helper()
	accepted := background(func() (*cm.Conn, error) {
		req, err := l.Next(r.ctx)
		if err != nil {
			return nil, err
		}
		return req.Accept(r.ctx, cm.Params{})
	})
	active, passive = r.conn(r.dial(r.ctx, netip.MustParseAddrPort(address), p)), r.conn(accepted)
	r.talk(passive, active) // so no hold delays its end
	return active, passive
}

// removePort deletes a link, and waits until the manager has acted on that.
func (r *rig) removePort(h *labtest.Host, name string) {
	removed := make(chan struct{})
	defer r.m.WatchPorts(func(e resolver.PortEvent) {
		if e.Change == resolver.PortRemoved && e.Port.Name == name {
			close(removed)
		}
	})()
	r.ok(h.Netlink.LinkDel(h.Link(name)))
	select {
	case <-removed:
	case <-r.ctx.Done():
		r.Fatalf("the removal of %s went unnoticed", name)
	}
}

func TestAConnectionEndsOnlyWhenNoPathCanRemain(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		twoUplinks(self, peer)
		self.IP("route add local 203.0.113.9 dev lo")
		self.Configure(netlab.Port{Name: "eth0", Addrs: []string{"203.0.113.7/32", "203.0.113.8/32"}})
		self.IP("route add 203.0.113.2 via 198.51.100.2 table 8")
		self.IP("rule add from 203.0.113.8 table 8")
		far := r.openIn(peer, openLocal)
		here, there := r.listenOn(":7174", cm.ListenConfig{}), far.listenOn(":7174", cm.ListenConfig{})

		var lasting, ending [][2]*cm.Conn
		from := func(source, device, wantPort string) [2]*cm.Conn {
			ours, theirs := r.reach(there, "203.0.113.2:7174", cm.Params{LocalAddr: source, Device: device})
			if port := ours.Info().Path.Port; port != wantPort {
				r.Errorf("the connection from %s uses %s", source, port)
			}
			return [2]*cm.Conn{ours, theirs}
		}
		theirs, ours := far.reach(here, "203.0.113.1:7174", cm.Params{LocalAddr: "203.0.113.2"})
		lasting = append(lasting, [2]*cm.Conn{ours, theirs}, from("203.0.113.1", "", "eth0"), from("203.0.113.9", "", "eth0"), from("203.0.113.7", "", "eth0"))
		ending = append(ending, from("203.0.113.1", "eth0", "eth0"), from("203.0.113.8", "", "eth1"))

		self.Configure(netlab.Port{Name: "lo", Addrs: []string{"203.0.113.7/32"}}) // so it outlives eth0
		r.removePort(self, "eth0")
		for _, c := range ending {
			r.fails(r.end(c[0]), cmerr.PortRemoved, "", "eth0")
		}
		for _, c := range lasting {
			r.talk(c[0], c[1])
			r.talk(c[1], c[0])
		}
		r.removePort(self, "eth1")
		for _, c := range lasting {
			r.fails(r.end(c[0]), cmerr.PortRemoved, "", "eth1")
		}
	})
}

func TestAnAcceptedSocketsOwnMarkDecidesItsPort(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		twoUplinks(self, peer)
		self.Sysctl("net.ipv4.tcp_fwmark_accept", "1")
		self.Nft(`table ip t { chain in { type filter hook prerouting priority -150; tcp dport 7174 meta mark set 7; }; }`)
		self.IP("route add default via 198.51.100.2 table 7")
		self.IP("rule add fwmark 7 table 7")
		theirs, ours := r.openIn(peer, openLocal).reach(r.listenOn(":7174", cm.ListenConfig{}), "203.0.113.1:7174", cm.Params{LocalAddr: "203.0.113.2"})
		if path := ours.Info().Path; path.Port != "eth1" {
			r.Errorf("%+v", path)
		}
		r.removePort(self, "eth0")
		r.talk(ours, theirs)
		r.talk(theirs, ours)
	})
}

func TestAManagerKeepsToItsNamespace(t *testing.T) {
	t.Parallel()
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			labtest.Run(t, func(t *testing.T, self *labtest.Host) {
				peer := labtest.NewHost(t, "peer")
				labtest.Pair(self, peer, 1500)
				r := newRig(t, openLocal)
				far := r.openIn(peer, b.open)

				bound, err := far.bind("192.0.2.2:7175", cm.BindConfig{}).Listen(r.ctx, cm.ListenConfig{})
				r.ok(err)
				r.reach(bound, "192.0.2.2:7175", cm.Params{})
				r.reach(far.listenOn(":7174", cm.ListenConfig{}), "192.0.2.2:7174", cm.Params{})
				var here *cm.Listener
				r.ok(peer.Do(func() (err error) { here, err = r.m.Listen(r.ctx, ":7174", cm.ListenConfig{}); return err }))
				if c, _ := far.reach(here, "192.0.2.1:7174", cm.Params{}); c.LocalAddr().Addr() != peerAddr.Addr() {
					r.Errorf("connected from %v", c.LocalAddr())
				}
			})
		})
	}
}

func TestAClientReturnsToItsDaemonsNamespace(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		peer, socket := labtest.NewHost(t, "peer"), filepath.Join(labtest.TempDir(t), "d.sock")
		labtest.Pair(self, peer, 1500)
		first := peer.Start(labtest.RoleCommand("daemon", socket))
		first.Await("serving")
		r := newRig(t, openLocal)
		far := r.openIn(peer, func(t testing.TB) *cm.Manager { return openClient(t, socket) })
		first.Kill()
		peer.Start(labtest.RoleCommand("daemon", socket)).Await("serving")
		labtest.Eventually(t, func() error { return errOf(far.m.Ports(r.ctx)) })
		r.reach(far.listenOn(":7174", cm.ListenConfig{}), "192.0.2.2:7174", cm.Params{})
	})
}

func TestASocketFromAnotherNamespaceHasNoPath(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		l := self.Listen("192.0.2.1:7174")
		active, passive := r.connectOver(carrier{pair: func(r *rig) (a, b net.Conn) {
			return peer.Dial("192.0.2.1:7174"), r.script(l.Accept()).Conn
		}}, cm.Params{})
		if active.Info().Path.Port != "" || passive.Info().Path.Port != "eth0" {
			r.Errorf("%+v and %+v", active.Info().Path, passive.Info().Path)
		}
	})
}

func TestASelfConnectLeavesThePortFree(t *testing.T) {
	networkSuite(t, func(r *rig, self, _ *labtest.Host) {
		self.Sysctl("net.ipv4.ip_local_port_range", "40000 40000")
		for _, address := range []string{"127.0.0.1:40000", "[::1]:40000", "192.0.2.1:40000"} {
			for _, source := range []string{"", ":40000"} {
				r.fails(errOf(r.m.Dial(r.ctx, address, cm.Params{LocalAddr: source})), cmerr.Refused, cmerr.PhaseTCP, "nothing listens")
				l, err := net.Listen("tcp", address)
				r.ok(err)
				l.Close()
			}
		}
	})
}

func TestBindSaysWhyAnAddressIsOfNoUse(t *testing.T) {
	networkSuite(t, func(r *rig, self, _ *labtest.Host) {
		self.Sysctl("net.ipv6.conf.eth0.dad_transmits", "1000")
		self.Sysctl("net.ipv6.conf.eth0.accept_dad", "1")
		self.IP("addr add 2001:db8::7/64 dev eth0")
		r.fails(errOf(r.m.Listen(r.ctx, "[2001:db8::7]:0", cm.ListenConfig{})), cmerr.Invalid, cmerr.PhaseBind, "tentative")
		r.fails(errOf(r.m.Bind(r.ctx, "[2001:db8::7]:0", cm.BindConfig{})), cmerr.Invalid, cmerr.PhaseBind, "tentative")
		r.fails(errOf(r.m.Dial(r.ctx, "[2001:db8::2]:7174", cm.Params{LocalAddr: "2001:db8::7"})), cmerr.Invalid, "", "tentative")
		r.fails(errOf(r.m.Listen(r.ctx, "[2001:db8::8]:0", cm.ListenConfig{})), cmerr.Invalid, cmerr.PhaseBind, "not an address of this host")
	})
}

func TestPortsWithOddNames(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		there, here := r.openIn(peer, openLocal).listenOn(":7174", cm.ListenConfig{}), r.listenOn(":7174", cm.ListenConfig{})
		for i, name := range []string{"a]b[", "1", "caf\xe9"} {
			labtest.Veth(self, netlab.Port{Name: name, Addrs: []string{"fe80::1/64"}}, peer, netlab.Port{Name: fmt.Sprint("p", i), Addrs: []string{"fe80::2/64"}})
			for _, p := range []cm.Params{{}, {LocalAddr: "fe80::1%" + name}, {Device: name}} {
				if c, _ := r.reach(there, "[fe80::2%"+name+"]:7174", p); c.Info().Path.PortIndex != self.Link(name).Attrs().Index {
					r.Errorf("%q with %+v: %+v", name, p, c.Info())
				}
			}
			r.listenOn("[fe80::1%"+name+"]:0", cm.ListenConfig{Device: name})
		}

		self.IP("link property add dev eth0 altname uplink")
		dialed := background(func() (*cm.Conn, error) {
			return r.bind(":0", cm.BindConfig{Device: "eth0"}).Dial(r.ctx, "192.0.2.1:7174", cm.Params{Device: "uplink"})
		})
		r.talk(r.conn(r.accept(r.ctx, r.next(here), cm.Params{})), r.conn(dialed))
	})
}
