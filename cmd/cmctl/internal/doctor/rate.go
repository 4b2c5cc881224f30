package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

const (
	slowRate = 20e6 / 8 // bytes a second below which a link is called slow

	// A link that is limited lets a burst through at full speed first, so one
	// counts as fast only if it still is after so many bytes.
	volumeOut, volumeBack = 256 << 10, 128 << 10

	// slowSpell is how long every sample must be slow. A busy host makes many slow,
	// but not all.
	slowSpell = time.Second

	timingsInSample = 7
)

// A sample is some bytes, and how long the link took to carry them.
type sample struct {
	bytes int
	took  time.Duration
	lost  bool // some had to be sent again, so a fast sample may only follow a pause
}

func (s sample) rate() float64 { return float64(s.bytes) / max(s.took, time.Microsecond).Seconds() }

// sustained takes samples until the link has proved fast or slow, or next reports
// false with its last. It returns the rate if the link is slow, or else 0.
func sustained(volume int, next func() (sample, bool)) (rate float64, known bool) {
	const fastEnough = 3 // samples in a row, since a pause lets another burst through
	var spell sample
	for total, slow, fast := 0, 0, 0; ; {
		s, ok := next()
		total, slow = total+s.bytes, slow+1
		spell = sample{spell.bytes + s.bytes, spell.took + s.took, spell.lost || s.lost}
		switch {
		case !ok && spell.took >= slowSpell/2 && spell.bytes > 0 && spell.rate() < slowRate:
			return spell.rate(), true
		case !ok:
			return 0, false
		case spell.rate() >= slowRate || s.rate() >= slowRate && !spell.lost:
			spell, slow, fast = sample{}, 0, fast+1
			if total >= volume && fast >= fastEnough || total >= 4*volume {
				return 0, true
			}
		case spell.took >= slowSpell && slow >= 3:
			return spell.rate(), true
		default:
			fast = 0
		}
	}
}

// checkRate looks for a slow link in each direction.
func (d *dataExam) checkRate(ctx context.Context) {
	if d.failure != nil {
		return
	}
	direction := "to"
	rate, known := sustained(volumeOut, func() (sample, bool) { return d.sampleOut(ctx) })
	if z := d.sizes; d.failure != nil && errors.Is(d.failure.err, errUnacknowledged) {
		if z.out < z.full { // these were the first packets of the full size
			d.blackHole(ctx, "to", z.out, z.full, "TCP sent one again and again")
		}
		return
	}
	ways := "on the way there"
	if known && rate == 0 {
		var both bool
		if rate, both = d.rateBack(ctx); both {
			direction, ways = "from", "either way"
		}
	}
	switch {
	case rate > 0:
		d.f.warn(Problem{"slow_link", fmt.Sprintf("the path %s %v carries only about %s", direction, d.ip, ui.Rate(8*rate, "bit/s")),
			fmt.Sprintf("A link is limited or full. Check 'tc -s qdisc show dev %s' and 'ethtool %[1]s' here, the same at the peer, and the switches and routers between.", d.path.Port)})
		d.f.prove("bits_per_s", int64(8*rate))
	case known:
		d.note("no slow link %s", ways)
	}
}

// sampleOut sends a burst, and takes the time from the kernel.
func (d *dataExam) sampleOut(ctx context.Context) (sample, bool) {
	r, ok := d.try(ctx, d.filling(maxWrites*writeSize))
	if !ok && !errors.Is(d.failure.err, errOutOfTime) {
		return sample{}, false
	}
	if ok && d.reads == 0 { // a peer that is still reading the burst would delay the next one's acknowledgements
		_, ok = d.try(ctx, d.small())
	}
	const manyLosses = 3
	took := max(r.after.busy-r.before.busy-2*r.after.minRTT, 0)
	return sample{int(r.after.acked - r.before.acked), took, r.lostOut() >= manyLosses}, ok
}

// A timing makes one exchange, and says how long it took and whether a packet was lost.
type timing func() (took time.Duration, lost, ok bool)

// A gauge measures the direction from the peer. No kernel here times that, so the clock
// does, and a control shows how much of the time is the hosts' own.
type gauge struct {
	bytes     int
	large     timing // draws so many bytes from the peer
	control   timing // costs both hosts as much, and draws few
	roundTrip time.Duration

	// byKernel says that the peer's kernel answers. Then delays are rare but for the link's,
	// and a mean is right: it does not miss a link that lets several answers through at once.
	byKernel bool
}

// rateBack is [sustained] for the direction from the peer. Reads show what TCP meets.
// Pings serve a peer that allows few Reads, or whose program is too busy to time.
func (d *dataExam) rateBack(ctx context.Context) (rate float64, known bool) {
	if d.sizes.batched && d.reads >= maxReads/2 {
		exchange := func(b batch) timing {
			return func() (time.Duration, bool, bool) {
				r, ok := d.try(ctx, b)
				return r.took, r.after.outOfOrder > r.before.outOfOrder, ok
			}
		}
		b := batch{reads: d.reads - maxChases, chase: true}
		rate, known = gauge{b.reads * responseSize, exchange(b), exchange(d.filling(b.size())), d.roundTrip, false}.measure()
	}
	if size := d.sizes.back; !known && d.echo != nil && size > d.sizes.full/4 {
		ping := func(size int) timing {
			return func() (time.Duration, bool, bool) {
				start := time.Now()
				answered := d.echo.ping(ctx, size, size)
				return time.Since(start), false, answered[0] && answered[1] // a peer may limit its answers
			}
		}
		rate, known = gauge{2 * size, ping(size), ping(smallPing), d.roundTrip, true}.measure()
	}
	return rate, known
}

// typical returns the median of a few timings, which a busy program moves less than
// their mean. It returns the mean if no program answers, or if a packet was lost.
func (g gauge) typical(t timing) (took time.Duration, lost, ok bool) {
	var all [timingsInSample]time.Duration
	for i := range all {
		one, oneLost, ok := t()
		if !ok {
			return 0, false, false
		}
		all[i], took, lost = one, took+one/timingsInSample, lost || oneLost
	}
	if slices.Sort(all[:]); !lost && !g.byKernel {
		took = all[len(all)/2]
	}
	return took, lost, true
}

// allowance returns how long the large exchange may take before the link is to blame.
// It is sharp if the hosts' own time cannot hide a link that is far too slow.
func (g gauge) allowance() (limit time.Duration, sharp, ok bool) {
	took, _, ok := g.typical(g.control)
	hosts, link := 2*max(took-g.roundTrip, 0)+g.roundTrip/2, time.Duration(float64(g.bytes)/slowRate*float64(time.Second))
	return g.roundTrip + hosts + link, hosts <= link, ok
}

func (g gauge) measure() (rate float64, known bool) {
	limit, sharp, ok := g.allowance()
	if !ok {
		return 0, false
	}
	rate, known = sustained(volumeBack, func() (sample, bool) {
		took, lost, ok := g.typical(g.large)
		switch {
		case !ok:
			return sample{}, false
		case took <= limit:
			return sample{timingsInSample * g.bytes, 0, lost}, true
		}
		return sample{timingsInSample * g.bytes, timingsInSample * (took - g.roundTrip), lost}, true
	})
	if rate == 0 {
		return 0, known && sharp
	}
	// The hosts may have become busy meanwhile.
	if limit, _, ok = g.allowance(); ok && float64(g.bytes)/rate <= (limit-g.roundTrip).Seconds() {
		return 0, false
	}
	return rate, true
}
