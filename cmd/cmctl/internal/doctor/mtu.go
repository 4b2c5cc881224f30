package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// largestProbe is the largest packet that is tried: a jumbo frame's.
const largestProbe = 9216

// sizes holds what is known of the path's MTU. All are lengths of IP packets.
type sizes struct {
	full      int  // the largest that TCP would send
	out, back int  // the largest that have passed in each direction
	batched   bool // the peer answers many Reads in one packet
}

// rungs returns the sizes to try, in rising order, ending with full. One segment that
// never arrives stops a TCP connection for good, and the doctor makes only one. So
// it cannot bisect, and the steps are closest where the MTUs of tunnels lie.
func rungs(full int) []int {
	all := []int{128, 256, 384, 512, 576, 1350, 1450, 1472, 1476, 1492, 1550, 1600, 2044, 4092, 8900, 8950}
	for size := 600; size <= 1520; size += 20 {
		all = append(all, size)
	}
	for size := 2000; size <= 9000; size += 500 {
		all = append(all, size)
	}
	slices.Sort(all)
	return append(slices.DeleteFunc(all, func(size int) bool { return size >= full }), full)
}

// climb calls try for each rung until it returns false. If that is going to take
// longer than its share of the time, it leaves rungs out, but never the last.
func (d *dataExam) climb(full int, try func(size int) bool) {
	all, start := rungs(full), time.Now()
	for i := 0; try(all[i]) && i < len(all)-1; {
		due := float64(len(all)) * time.Since(start).Seconds() / (d.Timeout / 8).Seconds()
		i = min(max(i+1, int(due)), len(all)-1)
	}
}

// checkSizes looks for a size of packet that is dropped without a word.
func (d *dataExam) checkSizes(ctx context.Context) {
	r, ok := d.try(ctx, d.small())
	if !ok {
		return
	}
	first, z := r.after, &d.sizes
	z.full, z.out, z.back = min(first.mss+first.headers, largestProbe), first.headers+d.small().size(), first.headers
	if d.climbOut(ctx, first.headers); d.failure == nil && d.reads > 2*maxChases {
		d.climbBack(ctx, first.headers)
	}
	if d.failure != nil {
		return
	}
	if z.back+responseSize <= z.full && d.echo != nil {
		switch passes, known := d.pingPasses(ctx, z.full); {
		case passes:
			z.back = z.full
		case known:
			d.blackHole(ctx, "from", z.back, z.full, "TCP's reach it, and it answers small pings but no large ones")
			return
		}
	}
	switch {
	case z.back+responseSize > z.full:
		d.note("packets of %d bytes pass both ways", z.out)
	case d.echo == nil && !d.mayPing():
		d.note("packets of %d bytes reach the peer (to be sure of the way back takes CAP_NET_RAW, for pings)", z.out)
	default:
		d.note("packets of %d bytes reach the peer (it answers no pings, which would test the way back)", z.out)
	}
}

func (d *dataExam) climbOut(ctx context.Context, headers int) {
	z := &d.sizes
	d.climb(z.full, func(size int) bool {
		b := d.filling(min(size, z.full) - headers)
		if b.chase = true; b.size()+headers <= z.out {
			return true
		}
		r, ok := d.try(ctx, b)
		if ok {
			z.full = min(z.full, r.after.mss+headers) // a router may have told TCP of a lower MTU
			z.out = min(max(z.out, b.size()+headers), z.full)
			return true
		}
		s := &d.failure.after
		if smallOnesLost := s.sack && s.inFlight > 1 && s.sacked == 0; errors.Is(d.failure.err, errUnacknowledged) && !smallOnesLost {
			d.blackHole(ctx, "to", z.out, min(b.size(), s.mss)+headers, "TCP sent one again and again")
		}
		return false
	})
}

// climbBack has the peer send large packets, by asking for many responses at once.
func (d *dataExam) climbBack(ctx context.Context, headers int) {
	z := &d.sizes
	d.climb(min(z.full, headers+(d.reads-maxChases)*responseSize), func(size int) bool {
		b := batch{reads: (size - headers) / responseSize, chase: true}
		size = headers + b.reads*responseSize
		r, ok := d.try(ctx, b)
		switch {
		case ok && r.after.arrived-r.before.arrived <= 1+r.chases:
			z.back, z.batched = size, true
		case ok:
			z.batched = z.batched && r.after.arrived-r.before.arrived < b.reads/4
			return z.batched
		case errors.Is(d.failure.err, errGap):
			d.blackHole(ctx, "from", z.back, size, "the peer's TCP cannot get one through, although its later, small ones arrive")
		case errors.Is(d.failure.err, errUnanswered) && z.batched: // as when the peer's own firewall refuses the packet
			d.blackHole(ctx, "from", z.back, size, "the peer answered until its answer had to be so large, unless its program stopped just then")
		}
		return ok
	})
}

// blackHole reports that packets of one size pass and those of another do not.
// direction is "to" or "from" the peer.
func (d *dataExam) blackHole(ctx context.Context, direction string, passes, fails int, evidence string) {
	exact := false
	if d.echo != nil {
		passes, fails, exact = d.bisect(ctx, passes, fails)
	}
	if d.lossy && !exact {
		return // it may be bad luck
	}
	text := fmt.Sprintf("the path silently drops large packets %s %v: the largest that passes has %d bytes, with its IP header", direction, d.ip, passes)
	if !exact {
		text += fmt.Sprintf(", and none of %d gets through", fails)
	}
	text += " (" + evidence + "). Set-up works, and a larger message hangs"
	d.f.fail(cmerr.Timeout, Problem{"path_mtu", text, fmt.Sprintf(
		"Give every link and switch on the path the same MTU, or let ICMP's 'packet too big' through. Until then, run 'ip link set %s mtu %d' here, or put 'mtu %[2]d' on the route.",
		d.path.Port, passes)})
	d.f.prove("largest_packet", passes)
	if !exact && !d.mayPing() {
		d.f.Problems = append(d.f.Problems, unprivileged("ping, which would find the size to the byte"))
	}
}

// bisect narrows the two sizes by pings. It reports false, and leaves them as they
// are, unless pings meet the same limit.
func (d *dataExam) bisect(ctx context.Context, passes, fails int) (_, _ int, exact bool) {
	low, high := passes, d.sizes.full
	if ok, known := d.pingPasses(ctx, high); ok || !known {
		return passes, fails, false
	}
	for high-low > 1 {
		middle := (low + high) / 2
		switch ok, known := d.pingPasses(ctx, middle); {
		case !known:
			return passes, fails, false
		case ok:
			low = middle
		default:
			high = middle
		}
	}
	if low >= fails+2*writeSize { // the engine may have added a Write of its own to the packet that failed, but no more
		return passes, fails, false
	}
	return low, high, true
}

// pingPasses reports whether a ping of the given size is answered. A small one
// follows each, so that the verdict need not wait for a timeout, and a peer that
// limits its answers leaves the matter unknown.
func (d *dataExam) pingPasses(ctx context.Context, size int) (passes, known bool) {
	const tries, proof = 16, 6
	for try, misses, silences := 0, 0, 0; try < tries && ctx.Err() == nil && (silences < 3 || d.lossy); try++ {
		switch answered := d.echo.ping(ctx, size, smallPing); {
		case answered[0]:
			return true, true
		case !answered[1]:
			silences++
		case misses == proof-1:
			return false, true
		default:
			misses++
		}
	}
	return false, false
}
