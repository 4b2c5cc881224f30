package doctor

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// This file tells whether it was this host that stopped a TCP connection. With
// CAP_NET_RAW the doctor sees what crossed the ports. Without, it has only counters
// that all of the host's traffic moves.

// An attempt is the evidence from one Dial.
type attempt struct {
	info    cm.Info
	counted counters
	frames  map[string]int64 // that each port had received before
	seen    []sighting
	watched bool // seen is complete
}

// quiet reports whether so little else went on that a few packets show in the counters.
func (a *attempt) quiet() bool {
	const few = 200
	return a.counted[received]+a.counted[offered] < few
}

// crossing returns the indexes of the ports that our SYN left by, or its answer came in by.
func (a *attempt) crossing(kind packetKind) (ports []int) {
	local := a.info.Local.Port()
	for _, s := range a.seen {
		if s.kind == kind && (kind == syn && s.outgoing && s.from.Port() == local || kind == answer && !s.outgoing && s.to.Port() == local) {
			ports = append(ports, s.portIndex)
		}
	}
	return ports
}

func localFirewall(text string) Problem {
	return Problem{"local_firewall", text,
		"Find the rule on this host with 'nft list ruleset', 'iptables-save' or 'tc filter show dev PORT egress', and let the connection through in both directions."}
}

// unprivileged says what the doctor could not do, and so why it is not sure.
func unprivileged(action string) Problem {
	return Problem{"missing_capability", "cmctl lacks CAP_NET_RAW, so it cannot " + action, "To be sure, run doctor again as root, or with that privilege."}
}

// lacksNetRaw reports whether privilege is what keeps this process from seeing the wire.
// A daemon's capabilities do not help, because it lends them to nobody.
func (e *exam) lacksNetRaw() bool { return runtime.GOOS == "linux" && !e.kernel.Capabilities().NetRaw }

// droppedHere explains a SYN that got no answer, if this host is to blame.
func (e *exam) droppedHere(a *attempt) []Problem {
	if in := a.crossing(answer); len(in) > 0 {
		return e.answerDropped(a, in)
	}
	if port, ok := e.arpFiltered(a); ok {
		return []Problem{e.reversePath(fmt.Sprintf("the replies of %v would come in by %s, while the route to it leaves by %s, and so rp_filter drops the ARP requests that precede them",
			e.ip, port.Name, e.reversePort()), port.Name)}
	}
	c, syns := &a.counted, int64(a.info.SYNRetries+1)
	filter := e.filteringPort(a, max(syns/2, 1))
	var problem Problem
	switch dropped := c[received] - c[handled] - c[multicast]; {
	case len(a.crossing(syn)) > 0:
		return nil
	case syns > 1 && c[retransmitsRefused] >= max(syns-2, 1), // a rule that drops a packet fails its sending
		a.quiet() && syns == 1 && c[offered] > c[transmitted] && countsTransmits():
		problem = localFirewall(fmt.Sprintf("this host's firewall drops our packets to %v: the SYN never left by %s", a.info.Remote, e.path.Port))
	case a.watched:
		return nil
	case filter != "":
		problem = e.reversePath(fmt.Sprintf("rp_filter dropped packets while the SYN went unanswered, so the replies of %v probably come in by %s, while the route to it leaves by %s",
			e.ip, filter, e.reversePort()), filter)
	case a.quiet() && dropped >= max(syns-1, 1) && dropped <= 3*syns:
		problem = localFirewall(fmt.Sprintf("this host's firewall probably drops the replies of %v: as the SYN went unanswered, %d packets came in and were not delivered", a.info.Remote, dropped))
	default:
		return nil
	}
	return []Problem{problem}
}

// filteringPort returns the name of a port on which rp_filter may have dropped so many
// packets, or "". They can be the peer's ARP requests, which only one counter shows.
func (e *exam) filteringPort(a *attempt, least int64) string {
	if max(a.counted[reversePathDrops], a.counted[martians]) < least {
		return ""
	}
	frames := framesReceived()
	for _, p := range e.strictPorts() {
		if frames[p.Name]-a.frames[p.Name] >= least {
			return p.Name
		}
	}
	return ""
}

// countsTransmits reports whether the kernel has that counter.
func countsTransmits() bool {
	lines := procLines("net/snmp")
	return len(lines) > 0 && slices.Contains(lines[0], "OutTransmits")
}

// answerDropped explains an answer that reached the given ports, and not the socket.
func (e *exam) answerDropped(a *attempt, in []int) []Problem {
	port := e.portAt(in[len(in)-1]) // a bridge or a bond sees a packet after its member does
	if slices.Contains(in, e.path.PortIndex) {
		port = e.port
	}
	firewall := localFirewall(fmt.Sprintf("this host's firewall drops the replies of %v: they arrive on %s, and never reach TCP", a.info.Remote, port.Name))
	elsewhere := fmt.Sprintf("the replies of %v come in by %s, while the route to it leaves by %s", e.ip, port.Name, e.reversePort())
	switch filtered := e.ip.Is4() && a.counted[reversePathDrops] > 0 && rpFilter(port.Name) != 0; {
	case filtered && port.Name != e.reversePort():
		return []Problem{e.reversePath(elsewhere+", and so rp_filter drops them", port.Name)}
	case port.Index == e.path.PortIndex:
		return []Problem{firewall}
	}
	// IPv6 has no rp_filter, so there a firewall's rule does that work.
	rule := Problem{"reverse_path", elsewhere + ", which a firewall's reverse path check forbids",
		"Make the routes at both ends use the same link, or relax the rule: it has 'fib' in 'nft list ruleset', or 'rpfilter' in iptables."}
	if e.ip.Is4() {
		return []Problem{firewall, rule}
	}
	return []Problem{rule, firewall}
}

// reversePort returns the port that rp_filter expects the peer's packets on. It knows
// nothing of the device that a socket is bound to.
func (e *exam) reversePort() string {
	path, err := e.kernel.Route(e.ip, resolver.Query{Source: e.path.Source})
	if err != nil {
		return "no port"
	}
	return path.Port
}

// arpFiltered returns the port on which the peer, or the gateway, asks in vain for an
// address of this host. Linux gives the source of the reply as the sender of that request.
func (e *exam) arpFiltered(a *attempt) (routing.Port, bool) {
	asksOn := func(port routing.Port) bool {
		return slices.ContainsFunc(a.seen, func(s sighting) bool {
			return s.kind == arpRequest && !s.outgoing && s.portIndex == port.Index && (s.from.Addr() == e.ip || s.from.Addr() == e.path.NextHop) &&
				slices.ContainsFunc(e.ports, func(p routing.Port) bool { return p.Has(s.to.Addr()) })
		})
	}
	strict, reverse := e.strictPorts(), e.reversePort()
	i := slices.IndexFunc(strict, asksOn)
	expected := slices.IndexFunc(e.ports, func(p routing.Port) bool { return p.Name == reverse })
	if i < 0 || expected >= 0 && asksOn(e.ports[expected]) { // a broadcast may reach both ports
		return routing.Port{}, false
	}
	return strict[i], true
}

func (e *exam) reversePath(text, port string) Problem {
	return Problem{"reverse_path", text, fmt.Sprintf(
		"Give the peer a route to %v by the link that our packets take, or loosen the filter here: 'sysctl net.ipv4.conf.%s.rp_filter=2'.", e.path.Source, port)}
}

// rpFilter returns a port's mode: 0 for off, 1 for strict and 2 for loose.
func rpFilter(port string) (mode int) {
	for _, name := range []string{"all", port} {
		if value := sysctl("ipv4/conf/%s/rp_filter", name); len(value) == 1 {
			mode = max(mode, int(value[0][0]-'0'))
		}
	}
	return mode
}

// strictPorts returns the ports on which rp_filter would drop the peer's packets.
func (e *exam) strictPorts() []routing.Port {
	expected := e.reversePort()
	return slices.DeleteFunc(slices.Clone(e.ports), func(p routing.Port) bool {
		return !e.ip.Is4() || p.Name == expected || p.State != routing.PortUp || p.Type == routing.LinkLoopback || rpFilter(p.Name) != 1
	})
}

// rejectedHere reports whether the reset or ICMP error that ended a connect was made
// by this host's firewall. Those travel by loopback.
func (e *exam) rejectedHere(a *attempt) bool {
	c := &a.counted
	if e.path.Origin == resolver.OriginLocal || c[looped] == 0 || len(a.crossing(syn)) > 0 {
		return false
	}
	fromOutside := c[received] - c[multicast] - c[looped]
	return a.quiet() && fromOutside <= 0 || a.watched && (c[retransmitsRefused] > 0 ||
		slices.ContainsFunc(a.crossing(answer), func(i int) bool { return e.portAt(i).Type == routing.LinkLoopback }))
}

// blocked explains a connect that failed before the handshake, if this host's
// firewall or rp_filter is to blame.
func (e *exam) blocked(a *attempt, code cmerr.Code) []Problem {
	var problems []Problem
	switch code {
	case cmerr.Timeout:
		problems = e.droppedHere(a)
	case cmerr.Refused, cmerr.Unreachable, cmerr.NoRoute, cmerr.Permission:
		if e.rejectedHere(a) {
			problems = []Problem{localFirewall(fmt.Sprintf("this host's firewall rejects our packets to %v: the refusal was made here, and nothing came from the peer", a.info.Remote))}
		}
	default:
	}
	if problems != nil && e.lacksNetRaw() {
		problems = append(problems, unprivileged("watch the packets, and goes by counters that other traffic moves too"))
	}
	return problems
}

func (e *exam) portAt(index int) routing.Port {
	if i := slices.IndexFunc(e.ports, func(p routing.Port) bool { return p.Index == index }); i >= 0 {
		return e.ports[i]
	}
	return routing.Port{Index: index, Name: fmt.Sprint("port ", index)}
}
