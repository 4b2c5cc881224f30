package fault

import (
	"cmp"
	"hash/fnv"
	"math"
	"slices"
	"time"
)

// A Plan counts one process's occasions, and says which are faults. Only [Plan.Next] changes
// it, so the caller needs a lock round that alone.
type Plan struct {
	triggers map[Point][]*trigger
}

// A trigger is a rule with its counts.
type trigger struct {
	Rule
	stream      uint64 // tells this rule's random numbers from those of others with its seed
	seen, fired uint64
}

// A Hit is a rule that is due.
type Hit struct {
	*Rule
	N uint64 // the occasion's number, from 1, among those that the rule has counted
}

// NewPlan returns a plan that has counted nothing.
func NewPlan(rules []Rule) *Plan {
	p := &Plan{triggers: map[Point][]*trigger{}}
	for _, r := range rules {
		name := fnv.New64a()
		name.Write([]byte(r.Point))
		peers := p.triggers[r.Point]
		p.triggers[r.Point] = append(peers, &trigger{Rule: r, stream: name.Sum64() + uint64(len(peers))})
	}
	return p
}

// Has reports whether any rule is for point.
func (p *Plan) Has(point Point) bool { return len(p.triggers[point]) > 0 }

// Next counts an occasion of point, at the time now since the start, and returns the rules
// that are due, in the order given. Each rule counts by itself.
func (p *Plan) Next(point Point, now time.Duration) (hits []Hit) {
	for _, t := range p.triggers[point] {
		if now < t.After || now >= t.end() {
			continue
		}
		if t.seen++; t.due(t.seen) {
			t.fired++
			hits = append(hits, Hit{&t.Rule, t.seen})
		}
	}
	return hits
}

// Never is the end of a window or an outage that has none.
const Never = time.Duration(math.MaxInt64)

func (r *Rule) end() time.Duration {
	if r.For == 0 {
		return Never
	}
	return r.After + r.For
}

func (t *trigger) due(n uint64) bool {
	switch {
	case t.Nth > 0 && n != t.Nth, n < t.From, t.Times > 0 && t.fired == t.Times:
		return false
	case t.Every > 0 && (n-t.From)%t.Every != 0:
		return false
	default:
		return t.Prob == 0 || float64(mix(mix(mix(t.Seed)^t.stream)^n)>>11) < t.Prob*(1<<53)
	}
}

// mix is a step of SplitMix64. Users keep seeds in their tests, so no release may change
// which occasions a seed picks.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// An Outage is a time for which the port is down.
type Outage struct {
	Start, End time.Duration
	Text       string // of the rule that begins it
}

// Outages returns the port's outages in order. Those that overlap or touch are joined.
func (p *Plan) Outages() []Outage {
	var outages []Outage
	byStart := func(a, b *trigger) int { return cmp.Compare(a.After, b.After) }
	for _, t := range slices.SortedStableFunc(slices.Values(p.triggers[PortDown]), byStart) {
		if last := len(outages) - 1; last >= 0 && t.After <= outages[last].End {
			outages[last].End = max(outages[last].End, t.end())
		} else {
			outages = append(outages, Outage{t.After, t.end(), t.Text})
		}
	}
	return outages
}
