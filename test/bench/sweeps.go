//go:build linux

package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/warpcm/warpcm/test/bench/internal/chart"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// A sweep measures some contenders over a range, for a chart.
type sweep struct {
	name, title string
	xTitle      string
	xs          []int
	xLabel      func(int) string
	metric      metric
	logY        bool
	curves      []curve
}

type curve struct {
	name, color string
	spec        func(x int) load.Spec
}

// Okabe and Ito's colours, which stay apart for colour-blind readers.
const (
	blue      = "#0072B2"
	skyBlue   = "#56B4E9"
	vermilion = "#D55E00"
	green     = "#009E73"
	grey      = "#666666"
)

func allSweeps() []sweep {
	sizes := []int{small, 1 << 10, 16 << 10, 128 << 10, large}
	return []sweep{{
		name: "chart/latency", title: "Send latency in µs, half a round trip (lower is better)",
		xTitle: "Message size", xs: sizes, xLabel: sizeLabel, metric: halfTrip, logY: true,
		curves: []curve{
			{"warpcm, blocking", blue, func(x int) load.Spec { return latency(load.Warpcm, x) }},
			{"warpcm, busy polling", skyBlue, func(x int) load.Spec { return busy(latency(load.Warpcm, x)) }},
			{"raw TCP", grey, func(x int) load.Spec { return latency(load.TCP, x) }},
			{"UCX", vermilion, func(x int) load.Spec { return latency(load.UCX, x) }},
			{"libfabric", green, func(x int) load.Spec { return latency(load.Libfabric, x) }},
		},
	}, {
		name: "chart/bandwidth", title: "Send bandwidth in GB/s (higher is better)",
		xTitle: "Message size", xs: sizes, xLabel: sizeLabel, metric: bandwidth,
		curves: []curve{
			{"warpcm, CRC on", blue, func(x int) load.Spec { return stream(load.Warpcm, load.Send, x) }},
			{"warpcm, CRC off", skyBlue, func(x int) load.Spec { return noCRC(stream(load.Warpcm, load.Send, x)) }},
			{"raw TCP", grey, func(x int) load.Spec { return stream(load.TCP, load.Send, x) }},
			{"UCX", vermilion, func(x int) load.Spec { return stream(load.UCX, load.Send, x) }},
		},
	}, {
		name: "chart/connections", title: "Thousands of connections a second (higher is better)",
		xTitle: "At once", xs: []int{1, 4, 16, 64}, xLabel: func(x int) string { return fmt.Sprint(x) }, metric: connectRate,
		curves: []curve{
			{"warpcm, in process", blue, func(x int) load.Spec { return connects(load.Warpcm, x) }},
			{"warpcm, two daemons", skyBlue, func(x int) load.Spec { return connects(load.Daemon, x) }},
			{"raw TCP", grey, func(x int) load.Spec { return connects(load.TCP, x) }},
		},
	}}
}

func sizeLabel(size int) string {
	switch {
	case size >= 1<<20:
		return fmt.Sprint(size>>20, " MiB")
	case size >= 1<<10:
		return fmt.Sprint(size>>10, " KiB")
	}
	return fmt.Sprint(size, " B")
}

func (s sweep) specs() []load.Spec {
	var specs []load.Spec
	for _, x := range s.xs {
		for _, c := range s.curves {
			specs = append(specs, c.spec(x))
		}
	}
	return specs
}

// file names the sweep's picture, and its marker in the page.
func (s sweep) file() string { return strings.TrimPrefix(s.name, "chart/") }

// A plot is a sweep as it was measured.
type plot struct {
	name string
	chart.Chart
}

func (s sweep) plot(res results) plot {
	c := chart.Chart{Title: s.title, XTitle: s.xTitle, LogY: s.logY}
	for _, x := range s.xs {
		c.X = append(c.X, chart.Tick{At: float64(x), Label: s.xLabel(x)})
	}
	for _, curve := range s.curves {
		series := chart.Series{Name: curve.name, Color: curve.color}
		for _, x := range s.xs {
			v := summarize(res.values(curve.spec(x), s.metric))
			if math.IsInf(v.high, 1) {
				v.low, v.high = v.median, v.median
			}
			series.Points = append(series.Points, chart.Point{Low: v.low, Y: v.median, High: v.high})
		}
		c.Series = append(c.Series, series)
	}
	return plot{s.file(), c}
}

// table returns the medians.
func (p plot) table() string {
	lines := [][]string{{p.XTitle}}
	for _, x := range p.X {
		lines[0] = append(lines[0], x.Label)
	}
	for _, s := range p.Series {
		line := []string{s.Name}
		for _, point := range s.Points {
			line = append(line, figure(point.Y))
		}
		lines = append(lines, line)
	}
	return markdown(lines)
}
