package routing

import "net/netip"

// Rules says which parts of a flow the host's policy rules can tell apart. A
// cache needs it to know when two flows must have the same route. It is
// immutable.
type Rules struct{ v4, v6 selectors }

type selectors struct {
	sourceTables                  []uint32 // where the rules that select by source lead; 0 for one that refuses
	sourcePorts, destinationPorts portRanges
}

func (r *Rules) of(dst netip.Addr) *selectors {
	if dst.Is4() || dst.Is4In6() {
		return &r.v4
	}
	return &r.v6
}

// BySource reports whether a rule of dst's family selects by source address.
func (r *Rules) BySource(dst netip.Addr) bool { return len(r.of(dst).sourceTables) > 0 }

// BySourcePort reports whether a rule of dst's family selects by source port.
func (r *Rules) BySourcePort(dst netip.Addr) bool { return len(r.of(dst).sourcePorts) > 0 }

// CanonicalPorts replaces each port with one that every rule of dst's family
// treats the same way. A port that no rule mentions becomes 0.
func (r *Rules) CanonicalPorts(dst netip.Addr, sourcePort, destinationPort uint16) (uint16, uint16) {
	s := r.of(dst)
	return s.sourcePorts.canonical(sourcePort), s.destinationPorts.canonical(destinationPort)
}

type portRanges []portRange

type portRange struct {
	first, last uint16
	masked      bool // the rule compares only some bits, so any port may match
}

// canonical returns the first port of the run that port is in. A run ends
// wherever a range starts or ends.
func (ranges portRanges) canonical(port uint16) uint16 {
	var start uint16
	matched := false
	for _, r := range ranges {
		switch {
		case r.masked:
			return port
		case port > r.last:
			start = max(start, r.last+1)
		case port >= r.first:
			start, matched = max(start, r.first), true
		}
	}
	if !matched {
		return 0
	}
	return start
}
