package bench

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestHistogramAgainstSortedSamples(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, spread := range []float64{0, 0.01, 1, 30} {
		var h Histogram
		samples := make([]time.Duration, 10000)
		for i := range samples {
			samples[i] = time.Duration(50 * math.Exp(spread*rng.Float64()))
			h.Add(samples[i])
		}
		slices.Sort(samples)
		for _, p := range []float64{1, 50, 99, 100} {
			want := samples[int(p)*len(samples)/100-1]
			if got := h.Percentile(p); math.Abs(float64(got-want)) > 0.004*float64(want) {
				t.Errorf("spread %v: p%v = %v, want %v", spread, p, got, want)
			}
		}
		bins, total := h.Bins(10), int64(0)
		for _, bin := range bins {
			total += bin.Count
		}
		if len(bins) > 10 || total != h.Count || bins[len(bins)-1].UpTo != slices.Max(samples) || h.Min != samples[0] {
			t.Errorf("spread %v: %d samples from %v in bins %v", spread, total, h.Min, bins)
		}
	}
}

func TestHistogramExtremes(t *testing.T) {
	var h Histogram
	if h.Percentile(50) != 0 || h.Mean() != 0 || h.Bins(5) != nil {
		t.Error("an empty histogram has values")
	}
	h.Add(0)
	h.Add(math.MaxInt64)
	if low, high := h.Percentile(50), h.Percentile(100); low != 0 || high < math.MaxInt64/100*99 {
		t.Errorf("p50 %v, p100 %v", low, high)
	}
}
