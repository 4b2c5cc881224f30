package differential

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// Most attempts that fail do so in silence, and waiting for them would take most
// of the test's time. They get shortLimit, which can hide a disagreement but not
// cause one: an attempt that it has cut short is repeated before it counts
// against the other side. longLimit outlasts the kernel's 3 s for a connect.
const (
	shortLimit = 250 * time.Millisecond
	longLimit  = 5 * time.Second
)

// Where the kernel's choice is random, plain TCP tries again to do as warpcm did.
// It stops after this many tries, or after fewer that got no answer.
const maxTries, maxSilentTries = 200, 40

// An outcome holds all that two attempts must agree on. The zero outcome is a
// failure to connect.
type outcome struct {
	listener       string     // the host that accepted
	source, seenAs netip.Addr // the dialer's address, in its own socket and in the listener's
	out, back      departure
}

func (o outcome) connected() bool { return o != outcome{} }

// An attempt is the result of connecting once.
type attempt struct {
	outcome
	report
	misreports []string // where the path that warpcm reported is not the one on the wire
	checked    int      // how many reported paths were compared with the wire
}

func (a attempt) String() string {
	if !a.connected() {
		return "failed: " + a.Err
	}
	return fmt.Sprintf("connected from %v, which %s saw as %v; data left %v, and came back %v", a.source, a.listener, a.seenAs, a.out, a.back)
}

// try connects once, from a cold state.
func (l *lab) try(f flow, limit time.Duration) attempt {
	l.forgetNeighbors()
	return l.tryWarm(f, limit)
}

// tryWarm connects once, with the neighbours that the kernels know.
func (l *lab) tryWarm(f flow, limit time.Duration) attempt {
	l.forgetConnections()
	for _, h := range l.nodes {
		l.ask(h, request{Step: listen, Flow: f})
	}
	dialer := l.nodes[f.Dialer]
	a := attempt{report: l.ask(dialer, request{Step: connect, Flow: f, Limit: limit})}
	var listener *node
	var accepted end
	for _, h := range l.nodes {
		if e := l.ask(h, request{Step: finish, Flow: f, Failed: a.Err != "" && f.API != plainTCP}).End; e.Local.IsValid() {
			listener, accepted = h, e
		}
	}
	if a.Err != "" {
		return a
	}
	if listener == nil {
		l.t.Fatalf("%v connected, and nobody accepted", f)
	}
	sent := l.sent(dialer)
	out := sent[f.To.Port()]
	if listener != dialer {
		sent = l.sent(listener)
	}
	bare := func(a netip.AddrPort) netip.Addr { return a.Addr().Unmap().WithZone("") }
	a.outcome = outcome{listener.name, bare(a.End.Local), bare(accepted.Remote), out, sent[accepted.Remote.Port()]}
	if a.out.link == "" || a.back.link == "" {
		l.t.Fatalf("the taps missed the data of %v, which %v", f, a)
	}
	if f.API != plainTCP {
		l.checkReport(&a, f, "the dialer", dialer, a.End.Path, a.source, a.out)
		l.checkReport(&a, f, "the listener", listener, accepted.Path, bare(accepted.Local), a.back)
	}
	if f.API == resolveDial {
		l.checkReport(&a, f, "Resolve", dialer, a.End.Resolved, a.source, a.out)
	}
	return a
}

// checkReport compares a path that warpcm reported with the socket's source and
// the wire, except where docs/resolution.md says that they can differ.
func (l *lab) checkReport(a *attempt, f flow, who string, h *node, p path, source netip.Addr, wire departure) {
	if p.Predicted || h.reroutes && f.To.Port() == reroutedPort {
		return
	}
	a.checked++
	// From a cold state, the kernel has entries only for the neighbours in use.
	isNextHop := func(e netlink.Neigh) bool {
		return e.IP.Equal(p.NextHop.AsSlice()) && e.LinkIndex == linkIndex(slices.Index(h.links[:], wire.link))
	}
	right := p.Source.WithZone("") == source
	if wire.link == "lo" { // the port is then the one that has the address
		right = right && p.Local
	} else {
		right = right && p.Port == wire.link && (p.HardwareAddr == "" || p.HardwareAddr == wire.mac) &&
			slices.ContainsFunc(l.neighbors(h), isNextHop)
	}
	if !right {
		add(&a.misreports, "%s reported %+v", who, p)
	}
}

// A verdict says how warpcm's attempt compares with plain TCP's.
type verdict int

const (
	disagree verdict = iota
	bothConnect
	bothFail
	// probeHelped is the one difference that is allowed: the kernel's own requests
	// for a neighbour fail, and warpcm's succeeds. With what that has taught the
	// kernels, TCP must then connect just as warpcm did.
	probeHelped
)

// compare connects by plain TCP as f says, and by warpcm as g says. limit is for
// the attempts that are likely to fail.
func (l *lab) compare(f, g flow, limit time.Duration) (plain, ours attempt, v verdict) {
	f.API = plainTCP
	plain = l.try(f, limit)
	if plain.connected() {
		limit = labtest.Patience
	}
	ours = l.try(g, limit)
	if limit = shortLimit; ours.connected() && ours.Took > shortLimit {
		limit = longLimit // it may have needed a second SYN
	}
	matches := func(try func(flow, time.Duration) attempt) bool {
		for tries, silent := 0, 0; tries < maxTries && silent < maxSilentTries; tries++ {
			again := try(f, limit)
			if same := again.outcome == ours.outcome; same || !l.random {
				return same
			}
			if !again.connected() && again.Took > shortLimit {
				silent++
			}
		}
		return false
	}

	var helped bool
	if ours.connected() && !plain.connected() {
		helped = matches(l.tryWarm)
		plain = l.try(f, longLimit)
	}
	switch same := plain.outcome == ours.outcome || l.random && matches(l.try); {
	case len(ours.misreports) > 0:
		v = disagree
	case same && ours.connected():
		v = bothConnect
	case same:
		v = bothFail
	case helped && !plain.connected():
		v = probeHelped
	}
	return plain, ours, v
}
