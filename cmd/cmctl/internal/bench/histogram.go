package bench

import (
	"math"
	"math/bits"
	"time"
)

// subBits splits each power of two into 128 buckets, so that a bucket's
// middle is within 0.4% of every value in it.
const subBits = 7

// A Histogram counts any number of durations in 57 KiB. The zero Histogram is
// empty.
type Histogram struct {
	Count    int64
	Min, Max time.Duration

	sum     time.Duration
	buckets [(64 - subBits) << subBits]int64
}

// Add counts d, which is not negative.
func (h *Histogram) Add(d time.Duration) {
	if h.Count == 0 || d < h.Min {
		h.Min = d
	}
	h.Max = max(h.Max, d)
	h.Count++
	h.sum += d
	shift := max(bits.Len64(uint64(d))-subBits-1, 0)
	h.buckets[shift<<subBits+int(d>>shift)]++
}

// value returns the duration that stands for a bucket.
func (h *Histogram) value(bucket int) time.Duration {
	shift := max(bucket>>subBits-1, 0)
	low := time.Duration(bucket-shift<<subBits) << shift
	return min(max(low+time.Duration(1)<<shift/2, h.Min), h.Max)
}

// Mean returns the exact mean, or 0 if the histogram is empty.
func (h *Histogram) Mean() time.Duration { return h.sum / time.Duration(max(h.Count, 1)) }

// Percentile returns the duration that p percent of the samples do not
// exceed, or 0 if the histogram is empty.
func (h *Histogram) Percentile(p float64) time.Duration {
	rank := max(int64(math.Ceil(p*float64(h.Count)/100)), 1)
	for i, n := range h.buckets[:] {
		if rank -= n; rank <= 0 {
			return h.value(i)
		}
	}
	return h.Max
}

// A Bin counts the samples above the bin before it and up to its own limit.
type Bin struct {
	UpTo  time.Duration
	Count int64
}

// Bins divides the samples for display into at most n bins, n being 2 or
// more. The limits grow by a constant factor up to the 99th percentile, and
// the last bin takes the tail.
func (h *Histogram) Bins(n int) []Bin {
	if h.Count == 0 {
		return nil
	}
	low, high := float64(max(h.Min, 1)), float64(h.Percentile(99))
	// Narrower bins than this would show the buckets and not the samples.
	factor := max(math.Pow(high/low, 1/float64(n-1)), 1.02)
	var bins []Bin
	for limit := low * factor; len(bins) < n-1 && limit < float64(h.Max); limit *= factor {
		bins = append(bins, Bin{UpTo: time.Duration(math.Ceil(limit))})
	}
	bins = append(bins, Bin{UpTo: h.Max})
	at := 0
	for i, count := range h.buckets[:] {
		for count > 0 && h.value(i) > bins[at].UpTo {
			at++
		}
		bins[at].Count += count
	}
	return bins
}
