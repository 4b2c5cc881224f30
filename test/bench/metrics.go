//go:build linux

package main

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// A metric turns a sample of messages of some size into a figure.
type metric struct {
	unit string
	of   func(s load.Sample, size int) float64

	higherIsBetter bool
	floor          float64 // below this a figure is noise, and counts as none
}

func (m metric) format(v float64) string { return strings.TrimSpace(figure(v) + " " + m.unit) }

func (m metric) ratio(ours, other float64) float64 { return max(ours, m.floor) / max(other, m.floor) }

func perSecond(s load.Sample) float64 { return float64(s.Ops) / s.Elapsed.Seconds() }

var (
	roundTrip   = metric{unit: "µs", of: func(s load.Sample, _ int) float64 { return 1e6 / perSecond(s) }}
	halfTrip    = metric{unit: "µs", of: func(s load.Sample, _ int) float64 { return 1e6 / perSecond(s) / 2 }}
	roundTrip50 = metric{unit: "µs", of: func(s load.Sample, _ int) float64 { return 1e6 * s.P50.Seconds() }}
	roundTrip99 = metric{unit: "µs", of: func(s load.Sample, _ int) float64 { return 1e6 * s.P99.Seconds() }}
	halfTrip50  = metric{unit: "µs", of: func(s load.Sample, _ int) float64 { return 1e6 * s.P50.Seconds() / 2 }}
	halfTrip99  = metric{unit: "µs", of: func(s load.Sample, _ int) float64 { return 1e6 * s.P99.Seconds() / 2 }}
	lateness99  = roundTrip99
	bandwidth   = metric{unit: "GB/s", higherIsBetter: true, of: func(s load.Sample, size int) float64 { return perSecond(s) * float64(size) / 1e9 }}
	messageRate = metric{unit: "M/s", higherIsBetter: true, of: func(s load.Sample, _ int) float64 { return perSecond(s) / 1e6 }}
	connectRate = metric{unit: "k/s", higherIsBetter: true, of: func(s load.Sample, _ int) float64 { return perSecond(s) / 1e3 }}
	requestRate = connectRate
	wholeTime   = metric{unit: "ms", of: func(s load.Sample, _ int) float64 { return 1e3 * s.Elapsed.Seconds() }}
	cpuPerGB    = metric{unit: "s/GB", of: func(s load.Sample, size int) float64 {
		return s.CPU.Seconds() / (float64(s.Ops) * float64(size) / 1e9)
	}}
	allocsPerOp = metric{floor: 0.01, of: func(s load.Sample, _ int) float64 { return float64(s.Allocs) / float64(s.Ops) }}
	memoryEach  = metric{unit: "KiB", of: func(s load.Sample, _ int) float64 { return float64(s.Memory) / float64(s.Ops) / 1024 }}
	cpuShare    = metric{unit: "% of a core", floor: 0.1, of: func(s load.Sample, _ int) float64 { return 100 * s.CPU.Seconds() / s.Elapsed.Seconds() }}
)

// values returns the figure of each of a spec's samples.
func (r results) values(spec load.Spec, m metric) []float64 {
	var values []float64
	for _, s := range r[spec] {
		if s.Ops > 0 {
			values = append(values, m.of(s, spec.Size))
		}
	}
	return values
}

// ratios returns the ratio of each pair.
func (r results) ratios(ours, other load.Spec, m metric) []float64 {
	var ratios []float64
	for round, s := range r[ours] {
		if beside := r[other][round]; s.Ops > 0 && beside.Ops > 0 {
			ratios = append(ratios, m.ratio(m.of(s, ours.Size), m.of(beside, other.Size)))
		}
	}
	return ratios
}

// confidence is the least chance that an interval holds the true median.
const confidence = 0.95

// A summary is the median of some values, and its confidence interval. That is
// unbounded if the values are too few.
type summary struct{ low, median, high float64 }

func (s summary) interval() string {
	if math.IsInf(s.high, 1) {
		return "too few pairs"
	}
	return figure(s.low) + " to " + figure(s.high)
}

// summarize assumes nothing of the values' distribution. Each falls below the true
// median as often as above, so the count of those below is binomial.
func summarize(values []float64) summary {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	s := summary{math.Inf(-1), (sorted[(n-1)/2] + sorted[n/2]) / 2, math.Inf(1)}
	logFactorial := func(n int) float64 { v, _ := math.Lgamma(float64(n + 1)); return v }
	for k, tail := 0, 0.0; ; k++ {
		tail += math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) - float64(n)*math.Ln2)
		if 2*tail > 1-confidence {
			return s
		}
		s.low, s.high = sorted[k], sorted[n-1-k]
	}
}

// figure formats v with three significant digits and at most three decimals.
func figure(v float64) string {
	if v == 0 {
		return "0"
	}
	decimals := min(max(2-int(math.Floor(math.Log10(math.Abs(v)))), 0), 3)
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
