package differential

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
)

const (
	cables          = 3
	flowsPerNetwork = 6

	// The cables' subnets are numbered from 0. These are on none.
	loopbackSubnet = 100 // its addresses are on lo
	virtualSubnet  = 101 // its addresses exist only through NAT
	anyIPSubnet    = 102 // a "local" route may give all its addresses to the first host

	silentHost = 250 // the host number that nobody has

	// Only connections to this TCP port are moved by netfilter to another route.
	reroutedPort = 7174
)

// A network describes two hosts that are joined by three cables, and the
// connections to try. Both IP versions have addresses. The routes, rules and
// connections are all of one.
type network struct {
	*rand.Rand
	v6       bool
	subnets  [cables]int // several cables may have the same
	hosts    [2]*host
	flows    []flow
	features []string
	// random is set if the path depends on a source port or a flow label, so
	// that two plain connects can differ.
	random bool
}

// A host describes one network namespace. The commands are for ip(8).
type host struct {
	name   string
	number int // the lowest host number of its addresses
	peer   *host
	links  [cables]string
	alias  string // an alternative name of the first link

	setup   []string // commands for both IP versions, run first
	routes  []string // commands, run with the network's IP version
	sysctls []sysctl
	nft     []string
	stale   []int // the cables on which it remembers its peer's hardware address

	caps     string // a key of capabilities
	reroutes bool   // netfilter changes the route of reroutedPort
}

// A sysctl's path is below /proc/sys/net. A link's name in it may have dots.
type sysctl struct{ path, value string }

// A flow is one connection to try. Both hosts listen on its port.
type flow struct {
	Dialer int // the host's index
	To     netip.AddrPort
	API    string

	// The dialer's options. Each may be zero.
	Source     netip.Addr
	SourcePort uint16
	Device     string
	Mark       uint32
	TOS        uint8

	// ReservePort makes plain TCP pick its source port before it connects, as
	// rdma_resolve_addr must. That matters only to a rule by source port.
	ReservePort bool
}

// The APIs through which a flow connects.
const (
	plainTCP    = "TCP"
	dial        = "Dial"
	resolveDial = "Resolve and Dial"
	rdmaCM      = "rdmacm"
)

func pick[T any](n *network, choices ...T) T { return choices[n.IntN(len(choices))] }

func (n *network) chance(percent int) bool { return n.IntN(100) < percent }

func (n *network) has(feature string) bool { return slices.Contains(n.features, feature) }

// note records a feature, for the summary.
func (n *network) note(feature string) {
	if !n.has(feature) {
		n.features = append(n.features, feature)
	}
}

// maybe is chance, and notes the feature that it chose.
func (n *network) maybe(percent int, feature string) bool {
	chosen := n.chance(percent)
	if chosen {
		n.note(feature)
	}
	return chosen
}

func add(commands *[]string, format string, args ...any) {
	*commands = append(*commands, fmt.Sprintf(format, args...))
}

func addressIn(v6 bool, subnet, number int) netip.Addr {
	if v6 {
		return netip.MustParseAddr(fmt.Sprintf("2001:db8:%d::%d", subnet, number))
	}
	return netip.AddrFrom4([4]byte{10, byte(subnet), 0, byte(number)})
}

func prefixOf(v6 bool, subnet int) netip.Prefix {
	addr := addressIn(v6, subnet, 0)
	return netip.PrefixFrom(addr, addr.BitLen()/2)
}

// onCable returns a host's first address on a cable. Its second is ten higher.
func (n *network) onCable(h *host, cable int) netip.Addr {
	return addressIn(n.v6, n.subnets[cable], h.number+cable)
}

func (n *network) onLoopback(h *host) netip.Addr { return addressIn(n.v6, loopbackSubnet, h.number) }

// anyAddress returns one of a host's addresses.
func (n *network) anyAddress(h *host) netip.Addr {
	if n.chance(30) {
		return n.onLoopback(h)
	}
	cable := n.IntN(cables)
	return addressIn(n.v6, n.subnets[cable], h.number+cable+pick(n, 0, 0, 10))
}

func (h *host) mac(cable int) string { return fmt.Sprintf("02:00:00:00:00:%02x", h.number+cable) }

// linkLocal returns the address that the kernel derives from mac.
func (h *host) linkLocal(cable int) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("fe80::ff:fe00:%x", h.number+cable))
}

// linkIndex returns the index of the link on a cable. Both hosts make theirs in
// the same order, after lo.
func linkIndex(cable int) int { return 2 + cable }

// newHosts returns an IPv4 network that has only its hosts and cables.
func newHosts(seed int) *network {
	links := [cables]string{"eth0", "eth1", "eth2"}
	a, b := &host{name: "a", number: 1, links: links}, &host{name: "b", number: 200, links: links}
	a.peer, b.peer = b, a
	return &network{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), subnets: [cables]int{0, 1, 2}, hosts: [2]*host{a, b}}
}

// inUserNamespace is set when an ordinary user runs the test. The networks then
// have only one user, and nftables may not rewrite packets.
var inUserNamespace = func() bool {
	ids, _ := os.ReadFile("/proc/self/uid_map")
	return !strings.Contains(string(ids), "4294967295")
}()

func newNetwork(seed int) *network {
	n := newHosts(seed)
	a, b := n.hosts[0], n.hosts[1]
	if n.v6 = n.maybe(45, "IPv6"); !n.v6 {
		n.note("IPv4")
	}
	for cable := range cables {
		n.subnets[cable] = pick(n, cable, cable, 0)
	}
	for _, h := range n.hosts {
		h.caps = pick(n, "none", "none", "net_raw", "net_admin", "net_raw,net_admin", "net_raw,net_admin")
		n.nameLinks(h)
		n.addAddresses(h)
	}
	// A connection needs both hosts, so one is kept simple enough for most to succeed.
	n.addRandomRoutes(a)
	n.addDirectRoutes(b)
	for _, h := range n.hosts {
		n.addNeighbors(h)
		n.addSysctls(h)
		n.addFirewall(h)
	}
	if n.maybe(12, "no carrier") {
		add(&b.routes, "link set dev %s down", b.links[n.IntN(cables)])
	}
	for range flowsPerNetwork {
		n.flows = append(n.flows, n.newFlow())
	}
	return n
}

func (n *network) nameLinks(h *host) {
	if n.maybe(30, "odd link names") {
		names := []string{"2", "3", "1", "eth0.5", "-x", "[a]", "a]b", "é€", "\xff\xfe", "fifteen-letters", "a@b,c=d", "LO", "$(x)*"}
		n.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		h.links = [cables]string(names)
	}
	if n.maybe(15, "alternative link name") {
		h.alias = "uplink"
		add(&h.setup, "link property add dev %s altname %s", h.links[0], h.alias)
	}
}

func (n *network) addAddresses(h *host) {
	for cable, link := range h.links {
		metric := pick(n, 0, 0, 100+cable)
		for _, v6 := range []bool{false, true} {
			for _, number := range []int{h.number + cable, h.number + cable + 10} {
				var lifetime string
				if v6 && n.v6 && n.maybe(5, "deprecated address") {
					lifetime = " preferred_lft 0"
				}
				add(&h.setup, "address add %v/%d dev %s metric %d%s",
					addressIn(v6, n.subnets[cable], number), prefixOf(v6, 0).Bits(), link, metric, lifetime)
			}
		}
	}
	add(&h.setup, "address add %v dev lo", n.onLoopback(h))
}

func (n *network) addNeighbors(h *host) {
	for cable, link := range h.links {
		switch {
		case n.maybe(5, "permanent neighbour"):
			add(&h.routes, "neighbour add %v lladdr %s dev %s nud permanent", n.onCable(h.peer, cable), h.peer.mac(cable), link)
		case h == n.hosts[0] && n.maybe(10, "stale neighbour"):
			h.stale = append(h.stale, cable)
		}
	}
}

func (n *network) newFlow() flow {
	f := flow{Dialer: pick(n, 0, 0, 0, 1), API: pick(n, dial, dial, resolveDial, rdmaCM), TOS: pick[uint8](n, 0, 0, 0, 0x10, 0x08, 0x13)}
	h := n.hosts[f.Dialer]
	to := n.anyAddress(h.peer)
	switch cable := n.IntN(cables); {
	case n.chance(25):
		to = n.onLoopback(h.peer)
	case n.chance(6):
		to = n.anyAddress(h)
	case n.chance(3):
		to = addressIn(n.v6, n.subnets[cable], silentHost)
	case n.v6 && n.chance(10):
		to = h.peer.linkLocal(cable).WithZone(h.links[cable])
	case f.Dialer == 1 && n.has("AnyIP") && n.chance(60):
		to = addressIn(n.v6, anyIPSubnet, 7)
	}
	f.To = netip.AddrPortFrom(to, pick[uint16](n, reroutedPort, reroutedPort, 7175, 9000))
	if n.has("DNAT") && n.chance(40) {
		f.To = netip.AddrPortFrom(addressIn(n.v6, virtualSubnet, h.peer.number), reroutedPort)
	}
	if n.chance(30) {
		f.Source = n.anyAddress(h)
	}
	if f.Dialer == 0 && n.has("AnyIP") && n.chance(30) || n.chance(2) {
		f.Source = addressIn(n.v6, anyIPSubnet, 7)
	}
	if n.chance(15) {
		f.SourcePort = uint16(1900 + n.IntN(1200))
	}
	if n.chance(15) {
		if f.Device = h.links[n.IntN(cables)]; h.alias != "" {
			f.Device = h.alias
		}
	}
	f.ReservePort = f.API == rdmaCM && n.has("rule by sport")
	if h.caps != "none" {
		f.Mark = pick[uint32](n, 0, 0, 0, 1, 2, 3)
	}
	return f
}
