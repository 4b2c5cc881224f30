package differential

import (
	"fmt"

	"strings"
)

// sysctls lists the parameters that a host may change, and their values. In a
// path, "*" stands for a link, and "@" for a link or "all".
var sysctls = []struct {
	path   string
	values []string
}{
	{"ipv4/conf/@/arp_announce", []string{"1", "2"}},
	{"ipv4/conf/@/arp_ignore", []string{"1", "2", "2", "3"}},
	{"ipv4/conf/@/arp_filter", []string{"1"}},
	{"ipv4/conf/@/arp_accept", []string{"1"}},
	{"ipv4/conf/@/drop_gratuitous_arp", []string{"1"}},
	{"ipv4/conf/@/rp_filter", []string{"1", "2"}},
	{"ipv4/conf/@/src_valid_mark", []string{"1"}},
	{"ipv4/conf/@/ignore_routes_with_linkdown", []string{"1"}},
	{"ipv6/conf/@/ignore_routes_with_linkdown", []string{"1"}},
	{"ipv6/conf/*/use_oif_addrs_only", []string{"1"}},
	{"ipv6/conf/*/drop_unsolicited_na", []string{"1"}},
	{"ipv6/conf/*/hop_limit", []string{"1"}},
	{"ipv6/conf/*/mtu", []string{"1300"}},
	{"ipv4/neigh/*/retrans_time_ms", []string{"50", "5000"}},
	{"ipv6/neigh/*/retrans_time_ms", []string{"50", "5000"}},
	{"ipv4/neigh/*/mcast_solicit", []string{"0", "1", "10"}},
	{"ipv6/neigh/*/mcast_solicit", []string{"0", "1", "10"}},
	{"ipv4/neigh/*/locktime", []string{"0", "1000"}},
	{"ipv4/neigh/*/delay_first_probe_time", []string{"0"}},
	{"ipv6/neigh/*/delay_first_probe_time", []string{"0"}},
	{"ipv4/ip_nonlocal_bind", []string{"1"}},
	{"ipv6/ip_nonlocal_bind", []string{"1"}},
	{"ipv4/ip_local_port_range", []string{"2000 2099", "2400 2599", "40000 40003"}},
	{"ipv4/ip_local_reserved_ports", []string{"2000-2010,32768-60000"}},
	{"ipv4/ip_autobind_reuse", []string{"1"}},
	{"ipv4/ip_default_ttl", []string{"1"}},
	{"ipv4/fib_multipath_hash_policy", []string{"1"}},
	{"ipv6/fib_multipath_hash_policy", []string{"1"}},
	{"ipv4/fib_multipath_use_neigh", []string{"1"}},
	{"ipv4/nexthop_compat_mode", []string{"0"}},
	{"ipv4/fwmark_reflect", []string{"1"}},
	{"ipv6/auto_flowlabels", []string{"0"}},
	{"ipv6/bindv6only", []string{"1"}},
	{"ipv4/tcp_syncookies", []string{"2"}},
	{"ipv4/tcp_timestamps", []string{"0"}},
	{"ipv4/tcp_ecn", []string{"1"}},
	{"ipv4/tcp_fastopen", []string{"1539"}}, // for every listener, without cookies
	{"ipv4/tcp_reflect_tos", []string{"1"}},
	{"ipv4/tcp_l3mdev_accept", []string{"1"}},
	{"ipv4/tcp_rmem", []string{"4096 4096 4096"}},
	{"core/somaxconn", []string{"1"}},
}

func (n *network) addSysctls(h *host) {
	for _, s := range sysctls {
		percent := 8
		if strings.Contains(s.path, "/arp_") {
			percent = 20
		}
		if !n.maybe(percent, s.path[strings.LastIndex(s.path, "/")+1:]) {
			continue
		}
		link := h.links[n.IntN(cables)]
		place := strings.NewReplacer("*", link, "@", pick(n, link, "all", "all"))
		h.sysctls = append(h.sysctls, sysctl{place.Replace(s.path), pick(n, s.values...)})
	}
}

// rule adds a base chain with one rule, in a table of its own.
func (h *host) rule(family, chain, format string, args ...any) {
	add(&h.nft, "table %s t%d { chain c { type %s; %s; }; }", family, len(h.nft), chain, fmt.Sprintf(format, args...))
}

func (n *network) addFirewall(h *host) {
	n.addFilters(h)
	n.addNeighborFilters(h)
	n.addMarks(h)
	n.addNAT(h)
}

const (
	filterInput  = "filter hook input priority 0"
	filterOutput = "filter hook output priority 0"
	ndp          = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert }"
)

func (n *network) addFilters(h *host) {
	if n.maybe(10, "UDP filtered") {
		h.rule("inet", filterOutput, "meta l4proto udp %s", pick(n, "drop", "reject"))
	}
	if n.maybe(6, "only TCP and NDP allowed") {
		h.rule("inet", pick(n, filterInput, filterOutput), "policy drop; tcp dport > 1023 accept; %s accept", ndp)
	}
	if n.maybe(5, "TCP port filtered") {
		h.rule("inet", pick(n, filterInput, filterOutput), "tcp dport 9000 %s", pick(n, "drop", "reject", "reject with tcp reset"))
	}
	if n.maybe(4, "link filtered") {
		h.rule("inet", filterOutput, "oif %d meta l4proto tcp drop", linkIndex(n.IntN(cables)))
	}
}

func (n *network) addNeighborFilters(h *host) {
	cable, hook, link := n.IntN(cables), filterInput, "iif"
	if n.chance(50) {
		hook, link = filterOutput, "oif"
	}
	if n.v6 {
		if n.maybe(8, "NDP filtered by source") {
			h.rule("ip6", filterInput, "icmpv6 type nd-neighbor-solicit ip6 saddr %s drop", pick(n, "!= fe80::/64", prefixOf(true, loopbackSubnet).String()))
		}
		if n.maybe(4, "NDP filtered by link") {
			h.rule("ip6", hook, "%s %d %s drop", link, linkIndex(cable), ndp)
		}
		return
	}
	if n.maybe(8, "ARP filtered by source") {
		h.rule("arp", filterInput, "iif %d arp saddr ip != %v drop", linkIndex(cable), prefixOf(false, n.subnets[cable]))
	}
	if n.maybe(4, "ARP filtered by link") {
		h.rule("arp", hook, "%s %d drop", link, linkIndex(cable))
	}
	if n.chance(8) && !inUserNamespace {
		n.note("ARP replies without a target")
		h.rule("arp", filterOutput, "arp operation reply arp daddr ether set 00:00:00:00:00:00")
	}
	if n.chance(5) && !inUserNamespace {
		n.note("ARP source rewritten")
		h.rule("arp", filterOutput, "oif %d arp operation request arp saddr ip set %v", linkIndex(cable), n.onCable(h, cable))
	}
}

func (n *network) addMarks(h *host) {
	if n.maybe(15, "tcp_fwmark_accept") {
		// An accepted connection answers down the cable that brought its SYN.
		h.sysctls = append(h.sysctls, sysctl{"ipv4/tcp_fwmark_accept", "1"})
		for cable := range cables {
			h.rule("inet", "filter hook prerouting priority mangle", "iif %d meta mark set %d", linkIndex(cable), 16<<cable)
			h.routes = append([]string{fmt.Sprintf("route add default table %d %s", 20+cable, n.via(h, cable))}, h.routes...)
			add(&h.routes, "rule add priority 50 fwmark %d table %d", 16<<cable, 20+cable)
		}
	}
	if n.maybe(12, "route chain") {
		h.reroutes = true
		h.rule("inet", "route hook output priority mangle", "tcp %s %d meta mark set 8", pick(n, "dport", "dport", "sport"), reroutedPort)
		h.routes = append([]string{"route add default table 30 " + n.via(h, n.IntN(cables))}, h.routes...)
		add(&h.routes, "rule add priority 40 fwmark 8 table 30")
	}
}

func (n *network) addNAT(h *host) {
	family := "ip"
	if n.v6 {
		family = "ip6"
	}
	const postrouting = "nat hook postrouting priority 100"
	switch {
	case n.maybe(6, "masquerade"):
		h.rule(family, postrouting, "oif != 1 meta l4proto tcp masquerade")
	case n.maybe(4, "SNAT"):
		h.rule(family, postrouting, "oif != 1 meta l4proto tcp snat to %v", n.anyAddress(h))
	}
	dnat := func(hook string, owner *host) {
		h.reroutes = true
		h.rule(family, "nat hook "+hook+" priority -100", "%s daddr %v tcp dport %d dnat to %v",
			family, addressIn(n.v6, virtualSubnet, owner.number), reroutedPort, n.anyAddress(owner))
	}
	switch {
	case n.maybe(6, "DNAT"):
		dnat("output", h.peer)
	case n.maybe(4, "DNAT"):
		dnat("prerouting", h)
	case n.maybe(2, "redirect"):
		h.reroutes = true
		h.rule(family, "nat hook output priority -100", "tcp dport %d redirect", reroutedPort)
	}
}
