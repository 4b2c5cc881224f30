//go:build linux

package main

import (
	"math"
	"slices"
	"strconv"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// A metric turns a sample of messages of some size into a figure.
type metric struct {
	unit string
	of   func(s load.Sample, size int) float64
}

func perSecond(s load.Sample) float64 { return float64(s.Ops) / s.Elapsed.Seconds() }

var (
	roundTrip   = metric{"µs", func(s load.Sample, _ int) float64 { return 1e6 / perSecond(s) }}
	halfTrip    = metric{"µs", func(s load.Sample, _ int) float64 { return 1e6 / perSecond(s) / 2 }}
	roundTrip99 = metric{"µs", func(s load.Sample, _ int) float64 { return 1e6 * s.P99.Seconds() }}
	halfTrip99  = metric{"µs", func(s load.Sample, _ int) float64 { return 1e6 * s.P99.Seconds() / 2 }}
	bandwidth   = metric{"GB/s", func(s load.Sample, size int) float64 { return perSecond(s) * float64(size) / 1e9 }}
	messageRate = metric{"M/s", func(s load.Sample, _ int) float64 { return perSecond(s) / 1e6 }}
	connectRate = metric{"k/s", func(s load.Sample, _ int) float64 { return perSecond(s) / 1e3 }}
	cpuPerGB    = metric{"s/GB", func(s load.Sample, size int) float64 {
		return s.CPU.Seconds() / (float64(s.Ops) * float64(size) / 1e9)
	}}
	allocsPerOp = metric{"", func(s load.Sample, _ int) float64 { return float64(s.Allocs) / float64(s.Ops) }}
	memoryEach  = metric{"KiB", func(s load.Sample, _ int) float64 { return float64(s.Memory) / float64(s.Ops) / 1024 }}
	cpuShare    = metric{"% of a core", func(s load.Sample, _ int) float64 { return 100 * s.CPU.Seconds() / s.Elapsed.Seconds() }}
)

// values returns the figure of each of a spec's samples.
func (r results) values(spec load.Spec, m metric) []float64 {
	var values []float64
	for _, s := range r[spec] {
		values = append(values, m.of(s, spec.Size))
	}
	return values
}

// A summary is the median and the quartiles of some values.
type summary struct{ low, median, high float64 }

func summarize(values []float64) summary {
	sorted := slices.Sorted(slices.Values(values))
	at := func(share float64) float64 {
		i, part := math.Modf(share * float64(len(sorted)-1))
		return sorted[int(i)]*(1-part) + sorted[min(int(i)+1, len(sorted)-1)]*part
	}
	return summary{at(0.25), at(0.5), at(0.75)}
}

// figure formats v with three significant digits and at most three decimals.
func figure(v float64) string {
	if v == 0 {
		return "0"
	}
	decimals := min(max(2-int(math.Floor(math.Log10(math.Abs(v)))), 0), 3)
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
