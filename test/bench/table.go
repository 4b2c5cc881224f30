//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// An outcome is a row as it was measured at one MTU.
type outcome struct {
	row
	mtu         int
	ours, other float64 // medians
	score       summary // of the ratios of the pairs, or of ours if nobody is compared
}

func (r row) judge(mtu int, res results) outcome {
	values := res.values(r.ours, r.metric)
	o := outcome{row: r, mtu: mtu, ours: summarize(values).median}
	if others := res.values(r.other, r.metric); others != nil {
		o.other = summarize(others).median
		values = res.ratios(r.ours, r.other, r.metric)
	}
	o.score = summarize(values)
	if mtu != targetMTU {
		o.target = target{}
	}
	return o
}

func (o outcome) hasTarget() bool { return o.target != target{} }

// The verdicts on a target.
const (
	held      = "yes"
	missed    = "NO"
	undecided = "undecided" // the interval spans it
)

// verdict returns "" for a row without a target.
func (o outcome) verdict() string {
	switch low, high := o.target.holds(o.score.low), o.target.holds(o.score.high); {
	case !o.hasTarget():
		return ""
	case low != high:
		return undecided
	case low:
		return held
	}
	return missed
}

func (o outcome) notHeld() bool { return o.hasTarget() && o.verdict() != held }

var columns = []string{"Row", "Measure", "warpcm", "Beside", "Ratio", "95% interval", "Target", "Holds"}

func (o outcome) cells() []string {
	cells := []string{o.name, o.title, o.metric.format(o.ours), "", "", o.score.interval(), "", o.verdict()}
	if len(o.specs()) > 1 {
		cells[3], cells[4] = label(o.row.other)+" "+o.metric.format(o.other), figure(o.score.median)
	}
	if o.hasTarget() {
		cells[6] = o.target.String()
	}
	return cells
}

// A section is one table of the report.
type section struct {
	name, title string
	outcomes    []outcome
}

// sections sorts outcomes into tables: those with a target, the others at that
// MTU, and each other MTU.
func sections(outcomes []outcome) []section {
	var all []section
	index := map[string]int{}
	for _, o := range outcomes {
		s := section{name: fmt.Sprint("mtu", o.mtu), title: fmt.Sprintf("MTU %d, without a target", o.mtu)}
		if o.hasTarget() {
			s = section{name: "targets", title: fmt.Sprintf("MTU %d, targets", o.mtu)}
		}
		if _, ok := index[s.name]; !ok {
			index[s.name] = len(all)
			all = append(all, s)
		}
		i := index[s.name]
		all[i].outcomes = append(all[i].outcomes, o)
	}
	return all
}

func (s section) table() string {
	lines := [][]string{columns}
	for _, o := range s.outcomes {
		lines = append(lines, o.cells())
	}
	return markdown(lines)
}

// headlines are the rows that a reader needs in order to choose.
var headlines = []string{
	"bw/write/crc", "large/write", "large/write/ucx", "p50/cq", "lat/busy/ucx", "lat/busy/libfabric", "dropin/lat/ucx",
	"mixed/read/p50", "rate/ucx", "conn/16/cache", "stream/two/http16", "python/region",
}

// headlineTable shows those rows without their names and targets.
func headlineTable(outcomes []outcome) string {
	lines := [][]string{columns[1:6]}
	for _, name := range headlines {
		for _, o := range outcomes {
			if o.name == name && o.mtu == targetMTU {
				lines = append(lines, o.cells()[1:6])
			}
		}
	}
	return markdown(lines)
}

// markdown returns a table whose first line is its heading, aligned so that it
// reads well in a terminal too. A column that has only a heading is left out.
func markdown(lines [][]string) string {
	widths := make([]int, len(lines[0]))
	for _, line := range lines[1:] {
		for i, cell := range line {
			if cell != "" {
				widths[i] = max(widths[i], utf8.RuneCountInString(cell), utf8.RuneCountInString(lines[0][i]))
			}
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	var b strings.Builder
	for _, line := range slices.Concat(lines[:1], [][]string{rule}, lines[1:]) {
		for i, cell := range line {
			if widths[i] > 0 {
				fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
			}
		}
		b.WriteString("|\n")
	}
	return b.String()
}
