package differential

import (
	"fmt"
	"net/netip"
	"strings"
)

// addDirectRoutes sends the traffic for each of the peer's addresses down the
// cable that has it, and the rest down any one.
func (n *network) addDirectRoutes(h *host) {
	for cable, link := range h.links {
		for _, second := range []int{0, 10} {
			add(&h.routes, "route add %v dev %s", addressIn(n.v6, n.subnets[cable], h.peer.number+cable+second), link)
		}
	}
	add(&h.routes, "route add default %s", n.via(h, n.IntN(cables)))
}

func (n *network) addRandomRoutes(h *host) {
	if n.chance(85) {
		add(&h.routes, "route add default metric 900 %s", n.via(h, n.IntN(cables)))
	}
	for _, table := range []string{"main", "10", "11", "12"} {
		for i := range pick(n, 0, 1, 1, 2, 3) {
			n.addRoute(h, table, 500+i)
		}
	}
	if n.maybe(10, "AnyIP") {
		add(&h.routes, "route add local %v dev lo table local", prefixOf(n.v6, anyIPSubnet))
	}
	// Rules come last, because they could hide a gateway from "route add".
	for i := range pick(n, 0, 1, 2, 3, 5) {
		n.addRule(h, 100+i)
	}
}

// via returns the words for a next hop that is the peer.
func (n *network) via(h *host, cable int) string {
	return fmt.Sprintf("via %v dev %s", n.onCable(h.peer, cable), h.links[cable])
}

// nextHop is like via, but returns every kind of gateway.
func (n *network) nextHop(h *host, cable int) string {
	switch link := h.links[cable]; {
	case n.maybe(8, "dead gateway"):
		return fmt.Sprintf("via %v dev %s", addressIn(n.v6, n.subnets[cable], silentHost), link)
	case n.v6 && n.maybe(20, "link-local gateway"):
		return fmt.Sprintf("via %v dev %s", h.peer.linkLocal(cable), link)
	case !n.v6 && n.maybe(10, "onlink gateway"):
		return fmt.Sprintf("via %v dev %s onlink", n.anyAddress(h.peer), link)
	}
	return n.via(h, cable)
}

func (n *network) addRoute(h *host, table string, metric int) {
	everything := netip.PrefixFrom(n.onLoopback(h), 0).Masked()
	prefix, onCable := pick(n, everything, everything, prefixOf(n.v6, loopbackSubnet)), n.chance(25)
	if onCable {
		prefix = prefixOf(n.v6, n.IntN(cables))
	}
	where := fmt.Sprintf("%v table %s metric %d", prefix, table, metric)
	cable := n.IntN(cables)
	other, id := (cable+1)%cables, 3*len(h.routes)+1
	switch {
	case n.maybe(8, "refusing route"):
		add(&h.routes, "route add %s %s", pick(n, "blackhole", "prohibit", "unreachable", "throw"), where)
	case n.maybe(10, "route without a gateway"):
		add(&h.routes, "route add %s dev %s", where, h.links[cable])
	case n.maybe(12, "preferred source"):
		add(&h.routes, "route add %s %s src %v", where, n.nextHop(h, cable), n.anyAddress(h))
	case !n.v6 && n.maybe(10, "IPv6 gateway for IPv4"):
		add(&h.routes, "route add %s via inet6 %v dev %s", where, h.peer.linkLocal(cable), h.links[cable])
	case n.v6 && !onCable && n.maybe(10, "source-specific route"): // which would hide a cable's gateways
		add(&h.routes, "route add %s from %v %s", where, n.anyAddress(h), n.nextHop(h, cable))
	case n.maybe(8, "nexthop object"):
		add(&h.setup, "nexthop add id %d %s", id, n.nextHop(h, cable))
		add(&h.routes, "route add %s nhid %d", where, id)
	case n.maybe(6, "multipath"):
		n.random = true
		add(&h.routes, "route add %s nexthop %s nexthop %s", where, n.nextHop(h, cable), n.nextHop(h, other))
	case n.maybe(3, "nexthop group"):
		n.random = true
		add(&h.setup, "nexthop add id %d %s", id, n.nextHop(h, cable))
		add(&h.setup, "nexthop add id %d %s", id+1, n.nextHop(h, other))
		add(&h.setup, "nexthop add id %d group %d/%d", id+2, id, id+1)
		add(&h.routes, "route add %s nhid %d", where, id+2)
	default:
		add(&h.routes, "route add %s %s", where, n.nextHop(h, cable))
	}
}

func (n *network) addRule(h *host, priority int) {
	otherUser := "uidrange 1000-1000"
	if inUserNamespace {
		otherUser = "uidrange 0-0"
	}
	selectors := []string{
		"from " + n.anyAddress(h).String(),
		"to " + prefixOf(n.v6, pick(n, 0, 1, loopbackSubnet)).String(),
		pick(n, "fwmark 1", "fwmark 2/2"),
		pick(n, "uidrange 0-0", otherUser),
		pick(n, "ipproto tcp", "ipproto udp"),
		pick(n, "dport 7174", "dport 7000-8000", "dport 80-7174"),
		pick(n, "sport 2000-2499", "sport 2250-2999", "sport 7174"),
		pick(n, "tos 0x10", "tos 0x08"),
		"oif " + h.links[n.IntN(cables)],
		"iif lo",
	}
	n.Shuffle(len(selectors), func(i, j int) { selectors[i], selectors[j] = selectors[j], selectors[i] })
	selectors = selectors[:pick(n, 1, 1, 2)]
	for _, selector := range selectors {
		kind, _, _ := strings.Cut(selector, " ")
		n.note("rule by " + kind)
		n.random = n.random || kind == "sport"
	}
	action := pick(n, "table 10", "table 11", "table 12")
	if n.maybe(6, "refusing rule") {
		action = pick(n, "prohibit", "blackhole", "unreachable", "table main suppress_prefixlength 0")
	}
	add(&h.routes, "rule add priority %d %s%s %s", priority, pick(n, "", "", "", "", "", "", "not "), strings.Join(selectors, " "), action)
}
