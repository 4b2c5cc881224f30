package doctor

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// silenceLimit is how long a next hop whose address is known has to answer. A proxy
// delays its answer by up to a second, and Linux keeps a changed entry for as long.
const silenceLimit = 1500 * time.Millisecond

// lastLook is how long one has to answer after the resolver has given up.
const lastLook = 40 * time.Millisecond

// neighbor finds the next hop's hardware address, and checks it on the wire.
func (e *exam) neighbor(ctx context.Context, f *Finding) {
	resolving := ctx
	if !e.Patient {
		resolving = resolver.WithDefaultLimit(ctx)
	}
	before, start := readCounters(), time.Now()
	path, err := e.manager.Resolve(resolving, e.ip, e.query)
	if f.Elapsed, f.Err = time.Since(start), err; err != nil {
		if phaseOf(err) == cmerr.PhaseNeighbor && (errors.Is(err, cmerr.Unreachable) || errors.Is(err, cmerr.Timeout)) {
			f.Problems = e.unresolved(ctx, err, readCounters().since(before), f.Elapsed)
		}
		return
	}
	f.Detail = ui.Neighbor(path)
	if path.Origin == resolver.OriginLocal || path.Origin == resolver.OriginNone || runtime.GOOS != "linux" {
		return
	}
	e.cached, e.pinned = path.HardwareAddr, e.kernelEntry().KernelState == routing.NeighborPermanent
	if e.checkOnWire(ctx, f); f.Err != nil {
		return
	}
	const grant = "Connections work without it. For the quickest, use a warpcmd that has CAP_NET_RAW and CAP_NET_ADMIN."
	switch c := e.capabilities; {
	case !c.NetRaw:
		f.warn(Problem{"missing_capability", e.holder + " lacks CAP_NET_RAW, so it cannot probe: after a failover, a stale address can stall a connect for seconds", grant})
	case !c.NetAdmin:
		f.warn(Problem{"missing_capability", e.holder + " lacks CAP_NET_ADMIN, so it cannot give the kernel a probe's answer, and a first connect asks again", grant})
	}
}

// unresolved explains a next hop whose hardware address was not found.
func (e *exam) unresolved(ctx context.Context, err error, counted counters, waited time.Duration) []Problem {
	hop, state := e.path.NextHop, e.kernelEntry().KernelState
	s, asking := e.askLink(context.WithoutCancel(ctx), routing.HardwareAddr{}, lastLook)
	switch {
	case len(s.owners) > 0:
		return []Problem{localFirewall(fmt.Sprintf("%v answers on %s from %v, but this host's firewall drops the kernel's requests for it, or the answers", hop, e.path.Port, s.owners[0]))}
	case errors.Is(asking, errNeverLeft),
		hop.Is6() && state != "" && waited > silenceLimit && counted[offered] > 0 && counted[solicitationsSent] == 0:
		return []Problem{localFirewall(fmt.Sprintf("this host's firewall drops our requests for %v: none left by %s", hop, e.path.Port))}
	case state == "" && e.datagramRefused():
		return []Problem{localFirewall(fmt.Sprintf("this host's firewall drops our packets to %v, so the kernel never asks for its hardware address", hop))}
	}
	return []Problem{e.absent(err.Error())}
}

// checkOnWire compares the hardware address that this host would use with the link's answers.
func (e *exam) checkOnWire(ctx context.Context, f *Finding) {
	hop, port := e.path.NextHop, e.path.Port
	s, err := e.askLink(ctx, e.cached, silenceLimit)
	if err != nil || errors.Is(ctx.Err(), context.Canceled) {
		if e.lacksNetRaw() {
			f.Detail += " (to be sure that it is there, and alone, takes CAP_NET_RAW)"
		}
		return
	}
	switch {
	case len(s.owners) > 1:
		f.fail(cmerr.Unreachable, Problem{"duplicate_address", fmt.Sprintf("%d hosts answer for %v on %s: %s", len(s.owners), hop, port, andList(s.owners)),
			"Connections reach either, and break when that changes. Find the hosts by those hardware addresses, and take the IP address from one. " +
				"If they are two ports of one host, set net.ipv4.conf.all.arp_ignore=1 there."})
		f.prove("hardware_addrs", s.owners)
		return
	case len(s.owners) == 0 && (e.pinned || e.path.Predicted):
		e.unheard = true // it may have ARP turned off, or packets may go another way, so TCP decides
		if f.Detail += ", although it answers no request"; !e.Target.HasPort {
			f.warn(e.leftoverEntry())
		}
	case len(s.owners) == 0:
		f.fail(cmerr.Unreachable, e.gone()...)
		return
	case s.owners[0] == e.cached:
		f.Detail += "; it answers, and no other host does"
	case e.pinned:
		f.fail(cmerr.Unreachable, Problem{"wrong_neighbor", fmt.Sprintf("a permanent neighbour entry sends packets for %v to %v, but it answers from %v", hop, e.cached, s.owners[0]),
			fmt.Sprintf("Delete the entry with 'ip neigh del %v dev %s', and mend whatever adds it.", hop.WithZone(""), port)})
		f.prove("hardware_addrs", []routing.HardwareAddr{e.cached, s.owners[0]})
		return
	default:
		e.moved(ctx, f, s.owners[0])
	}
	// This host's other ports may be on the link, and some networks answer for every address.
	rivals := slices.DeleteFunc(s.rivals, func(a routing.HardwareAddr) bool {
		return a == e.cached || slices.ContainsFunc(e.ports, func(p routing.Port) bool { return p.HardwareAddr == a })
	})
	if len(rivals) > 0 && f.Err == nil {
		owners := append([]routing.HardwareAddr{e.port.HardwareAddr}, rivals...)
		f.fail(cmerr.Unreachable, Problem{"duplicate_address", fmt.Sprintf("another host on %s has this host's address %v: %s answer for it", port, e.path.Source, andList(owners)),
			"Replies may go to either. The first hardware address is this host's: find the other, and take the IP address from one of them."})
		f.prove("hardware_addrs", owners)
	}
}

// moved reports a next hop that answers from another hardware address. The kernel hears
// the answers too, and believes them unless its entry has only just changed.
func (e *exam) moved(ctx context.Context, f *Finding, now routing.HardwareAddr) {
	stale := func() bool { return e.kernelEntry().KernelAddr == e.cached }
	for start, last := time.Now(), false; stale() && !last; {
		last = time.Since(start) > silenceLimit
		if _, err := e.askLink(ctx, now, silenceLimit); err != nil {
			break
		}
	}
	if stale() {
		f.fail(cmerr.Unreachable, e.changed(now, "and the kernel keeps the old one"))
	} else {
		f.Detail = fmt.Sprintf("%v is at %v", e.path.NextHop, now)
		f.warn(e.changed(now, "which asking it has just mended"))
		_, _ = e.manager.FlushNeighbors(ctx, e.path.NextHop) // otherwise it follows the kernel in a moment
	}
	f.prove("hardware_addrs", []routing.HardwareAddr{e.cached, now})
	e.cached = now
}

func (e *exam) changed(now routing.HardwareAddr, outcome string) Problem {
	return Problem{"stale_neighbor", fmt.Sprintf("%v has changed its hardware address from %v to %v, %s", e.path.NextHop, e.cached, now, outcome),
		fmt.Sprintf("Connections stall while a host keeps the old one; 'ip neigh del %v dev %s' drops it. After a failover, have the peer announce itself (net.ipv4.conf.all.arp_notify, net.ipv6.conf.all.ndisc_notify).",
			e.path.NextHop.WithZone(""), e.path.Port)}
}

// gone explains a next hop that is silent although its hardware address is known.
func (e *exam) gone() []Problem {
	return []Problem{e.absent(fmt.Sprintf("%v no longer answers on %s", e.path.NextHop, e.path.Port)), e.leftoverEntry()}
}

// leftoverEntry explains the neighbour entry of a next hop that is silent.
func (e *exam) leftoverEntry() Problem {
	hop, entry := e.path.NextHop, "the neighbour table"
	if e.pinned {
		entry = "a permanent neighbour entry"
	}
	return Problem{"neighbor_gone", fmt.Sprintf("%s still gives %v for %v, which does not answer there or anywhere else on the link", entry, e.cached, hop),
		fmt.Sprintf("Until the entry goes, connections time out and do not fail at once; 'ip neigh del %v dev %s' drops it.", hop.WithZone(""), e.path.Port)}
}

func (e *exam) absent(text string) Problem {
	who := "the host"
	if e.path.NextHop != e.path.Destination {
		who = "the gateway"
	}
	return Problem{"neighbor_absent", text, fmt.Sprintf(
		"Check that %s %v is up, has that address, and is on the same link or VLAN as %s.", who, e.path.NextHop, e.path.Port)}
}

// kernelEntry returns the kernel's entry for the next hop, which has no state if there is none.
func (e *exam) kernelEntry() resolver.Neighbor {
	neighbors, _ := e.kernel.Neighbors() // without the list there is no entry
	for _, n := range neighbors {
		if n.Addr.WithZone("") == e.path.NextHop.WithZone("") && n.PortIndex == e.path.PortIndex {
			return n
		}
	}
	return resolver.Neighbor{}
}

// unconfirmed reports whether the kernel has lately failed to reach the next
// hop, whose address may have come from a stale entry.
func (e *exam) unconfirmed() bool {
	state := e.kernelEntry().KernelState
	return state == routing.NeighborFailed || state == routing.NeighborIncomplete
}

// askAnew has the kernel ask the whole link, once it has given up on the old address.
func (e *exam) askAnew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	_, _ = e.kernel.Resolve(ctx, e.ip, e.query) // the kernel's entry shows the outcome
}

// changedMeanwhile returns the problem if the kernel, while connecting, has found the
// next hop at another hardware address. Without privilege nothing shows that sooner.
func (e *exam) changedMeanwhile() (Problem, bool) {
	now := e.kernelEntry().KernelAddr
	return e.changed(now, "which came to light only while connecting"), !e.cached.IsZero() && !now.IsZero() && now != e.cached
}

func andList(addrs []routing.HardwareAddr) string {
	return strings.ReplaceAll(ui.List(addrs), " ", " and ")
}
