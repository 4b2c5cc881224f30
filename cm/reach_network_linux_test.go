package cm_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// connectByID connects as a librdmacm program does, with a limit for resolving.
func (r *rig) connectByID(dst netip.AddrPort, limit time.Duration) (source netip.Addr, err error) {
	id, err := rdmacm.CreateID(r.m, nil, nil)
	if err != nil {
		return source, err
	}
	defer id.Destroy()
	if err := id.ResolveAddr(netip.AddrPort{}, dst, limit); err != nil {
		return source, err
	}
	err = errors.Join(id.ResolveRoute(limit), id.CreateQP(nil, transport.QPConfig{}), id.Connect(nil))
	return id.LocalAddr().Addr(), err
}

// rerouteFromDeadLink routes 203.0.113.2 by a second link, cuts that as the
// command says, and has a firewall move port 7174 back to eth0.
func rerouteFromDeadLink(self, peer *labtest.Host, cut string) {
	labtest.Veth(self, netlab.Port{Name: "eth1", Addrs: []string{"10.1.0.1/24"}}, peer, netlab.Port{Name: "eth1", Addrs: []string{"10.1.0.2/24"}})
	self.IP("route replace default via 10.1.0.2 src 192.0.2.1")
	self.IP("route add default via 192.0.2.2 table 10")
	self.IP("rule add fwmark 1 table 10")
	self.Sysctl("net.ipv4.conf.all.rp_filter", "0")
	self.Sysctl("net.ipv4.conf.eth0.rp_filter", "0")
	self.Nft(`table ip t { chain c { type route hook output priority 0; tcp dport 7174 meta mark set 1; }; }`)
	peer.IP(cut)
}

func TestConnectsWhereTCPDoes(t *testing.T) {
	t.Parallel()
	dst := netip.MustParseAddrPort("203.0.113.2:7174")
	for name, setUp := range map[string]func(self, peer *labtest.Host){
		"our probe is ignored": func(self, peer *labtest.Host) {
			self.IP("address add 198.51.100.1/32 dev lo")
			self.IP("route replace default via 192.0.2.2 src 198.51.100.1")
			peer.IP("route add 198.51.100.1 via 192.0.2.1")
			self.Sysctl("net.ipv4.conf.all.arp_announce", "2")
			peer.Sysctl("net.ipv4.conf.all.arp_ignore", "2")
		},
		"replies have no target": func(_, peer *labtest.Host) {
			peer.Nft(`table arp t { chain c { type filter hook output priority 0; arp operation reply @nh,144,48 set 0; }; }`)
		},
		"rerouted from a link without carrier": func(self, peer *labtest.Host) { rerouteFromDeadLink(self, peer, "link set eth1 down") },
		"rerouted from a silent gateway":       func(self, peer *labtest.Host) { rerouteFromDeadLink(self, peer, "address flush dev eth1") },
		"translated behind a silent gateway": func(self, _ *labtest.Host) {
			self.IP("route replace default via 192.0.2.9")
			self.Nft(`table ip t { chain c { type nat hook output priority -100; ip daddr 203.0.113.2 dnat to 192.0.2.2; }; }`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			networkSuite(t, func(r *rig, self, peer *labtest.Host) {
				peer.IP("address add 203.0.113.2/32 dev lo")
				self.IP("route add default via 192.0.2.2")
				setUp(self, peer)
				startServer(peer)
				source := netip.MustParseAddrPort(self.Dial(dst.String()).LocalAddr().String()).Addr()

				self.IP("neighbour flush all")
				if got := r.conn(r.dial(r.ctx, dst, cm.Params{})).LocalAddr().Addr(); got != source {
					r.Errorf("Dial connected from %v, and TCP from %v", got, source)
				}
				self.IP("neighbour flush all")
				if got, err := r.connectByID(dst, labtest.Patience); err != nil || got != source {
					r.Errorf("rdmacm connected from %v (%v), and TCP from %v", got, err, source)
				}
				self.IP("neighbour flush all")
				if got := self.Start(labtest.RoleCommand("dial", dst.String(), "1m"), netlab.Caps()).Succeed(); strings.Contains(got, "/") {
					r.Errorf("without capabilities, Dial gave %s", got)
				}
			})
		})
	}
}

func TestDialSaysThatThePortHasNoCarrier(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		rerouteFromDeadLink(self, peer, "link set eth1 down")
		self.Sysctl("net.ipv4.neigh.eth1.retrans_time_ms", "50") // so that TCP soon gives up
		r.fails(errOf(r.m.Dial(r.ctx, "203.0.113.2:7175", cm.Params{})), cmerr.Unreachable, cmerr.PhaseNeighbor, "port eth1 has no carrier")
	})
}

// The kernel's timers are shortened, so that a round of asking takes a second.
func TestOnlyALimitForResolvingOutlastsTCP(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		self.Sysctl("net.ipv4.neigh.eth0.retrans_time_ms", "50")
		startServer(peer)
		late := netip.MustParseAddrPort("192.0.2.3:7174")
		patient := background(func() (netip.Addr, error) { return r.connectByID(late, labtest.Patience) })
		r.fails(errOf(r.m.Dial(r.ctx, late.String(), cm.Params{})), cmerr.Unreachable, cmerr.PhaseNeighbor, "192.0.2.3")
		r.fails(errOf(r.connectByID(netip.MustParseAddrPort("192.0.2.4:7174"), 0)), cmerr.Unreachable, cmerr.PhaseNeighbor, "192.0.2.4")
		peer.IP("address add 192.0.2.3/24 dev eth0")
		r.ok(errOf(patient()))
	})
}
