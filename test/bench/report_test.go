//go:build linux

package main

import (
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

func samples(ops ...int64) []load.Sample {
	var all []load.Sample
	for _, n := range ops {
		all = append(all, load.Sample{Ops: n, Elapsed: time.Second, P99: time.Millisecond, CPU: time.Second})
	}
	return all
}

func TestRatioIsTheMedianOfThePairs(t *testing.T) {
	r := row{name: "n", title: "t", metric: connectRate, ours: connects(load.Warpcm, 1), other: connects(load.TCP, 1)}
	// The ratios are 0.5, 0.6 and 3, twice each, though the medians are equal.
	res := results{r.ours: samples(2000, 1200, 3000, 2000, 1200, 3000), r.other: samples(4000, 2000, 1000, 4000, 2000, 1000)}
	for _, c := range []struct {
		mtu    int
		target target
		want   []string
	}{
		{1500, atLeast(3.5), []string{"≥ 3.5", "NO"}},
		{1500, atLeast(0.65), []string{"≥ 0.65", "undecided"}},
		{1500, atLeast(0.5), []string{"≥ 0.5", "yes"}},
		{1500, above(0.5), []string{"> 0.5", "undecided"}},
		{1500, above(3), []string{"> 3", "NO"}},
		{1500, atMost(3), []string{"≤ 3", "yes"}},
		{1500, atMost(0.6), []string{"≤ 0.6", "undecided"}},
		{1500, below(0.5), []string{"< 0.5", "NO"}},
		{9000, atLeast(0.65), []string{"", ""}},
	} {
		r.target = c.target
		want := append([]string{"n", "t", "2.00 k/s", "raw TCP 2.00 k/s", "0.600", "0.500 to 3.00"}, c.want...)
		if got := r.judge(c.mtu, res).cells(); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// The ranks are those of published tables for the sign test.
func TestIntervalOfTheMedian(t *testing.T) {
	inf := math.Inf(1)
	for n, want := range map[int]summary{
		1: {-inf, 1, inf}, 5: {-inf, 3, inf}, 6: {1, 3.5, 6}, 9: {2, 5, 8}, 15: {4, 8, 12}, 21: {6, 11, 16}, 100: {40, 50.5, 61},
	} {
		var values []float64
		for i := range n {
			values = append(values, float64(n-i))
		}
		if got := summarize(values); got != want {
			t.Errorf("%d values: got %v, want %v", n, got, want)
		}
	}
}

func TestOnlySamplesOfOneRoundArePaired(t *testing.T) {
	ours, other := connects(load.Warpcm, 1), connects(load.TCP, 1)
	res := results{ours: samples(1000, 2000, 3000, 4000), other: samples(2000, 0, 0, 1000)}
	if got := res.ratios(ours, other, connectRate); !slices.Equal(got, []float64{0.5, 4}) {
		t.Errorf("got %v", got)
	}
}

func TestPublishFillsInThePage(t *testing.T) {
	original, err := os.ReadFile(page)
	labtest.Check(t, err)
	path := filepath.Join(t.TempDir(), "page.md")
	labtest.Check(t, os.WriteFile(path, original, 0o644))
	labtest.Check(t, checkPage(path))

	p, res := plan{options: options{mtus: defaultMTUs}, rows: allRows(), sweeps: allSweeps()}, results{}
	for i, spec := range p.specs(targetMTU) {
		res[spec] = samples(int64(100+i), int64(200+i), int64(400+i))
	}
	r := report{machine: "A made-up machine."}
	for _, mtu := range defaultMTUs {
		p.record(&r, mtu, res)
	}
	var pages [2]string
	for i := range pages {
		labtest.Check(t, r.publish(path))
		text, err := os.ReadFile(path)
		labtest.Check(t, err)
		pages[i] = string(text)
	}

	if pages[0] != pages[1] {
		t.Error("publishing twice changes the page")
	}
	if !strings.Contains(pages[0], r.machine) || strings.Count(pages[0], "\n#") != strings.Count(string(original), "\n#") {
		t.Errorf("the machine or a heading is missing:\n%s", pages[0])
	}
	times := map[string]int{}
	for _, row := range slices.Concat(p.rows, p.rowsAt(9000)) {
		times[row.name]++
	}
	for name, want := range times {
		if n := strings.Count(pages[0], "\n| "+name+" "); n != want {
			t.Errorf("row %s is there %d times, not %d", name, n, want)
		}
	}
	for _, s := range p.sweeps {
		link := chartDir + "/" + s.file() + ".svg"
		svg, err := os.ReadFile(filepath.Join(filepath.Dir(path), link))
		labtest.Check(t, err)
		var picture struct {
			Points []struct {
				Y float64 `xml:"cy,attr"`
			} `xml:"g>circle"`
			Height float64 `xml:"height,attr"`
		}
		labtest.Check(t, xml.Unmarshal(svg, &picture))
		if !strings.Contains(pages[0], "("+link+")") || len(picture.Points) != len(s.specs()) {
			t.Errorf("%s is not linked, or has %d points of %d", link, len(picture.Points), len(s.specs()))
		}
		for _, point := range picture.Points {
			if !(point.Y > 0 && point.Y < picture.Height) {
				t.Errorf("%s has a point at height %v", link, point.Y)
			}
		}
	}
}

func TestREADMEGetsEveryHeadline(t *testing.T) {
	original, err := os.ReadFile("../../README.md")
	labtest.Check(t, err)
	path := filepath.Join(t.TempDir(), "README.md")
	labtest.Check(t, os.WriteFile(path, original, 0o644))
	var r report
	for _, row := range allRows() {
		row.title = "made up"
		r.outcomes = append(r.outcomes, outcome{row: row, mtu: targetMTU})
	}
	labtest.Check(t, r.publishHeadlines(path))
	text, err := os.ReadFile(path)
	labtest.Check(t, err)
	if n := strings.Count(string(text), "\n| made up "); n != len(headlines) {
		t.Errorf("it has %d of %d", n, len(headlines))
	}
}

func TestMissingMarkerIsFoundBeforeTheRun(t *testing.T) {
	original, err := os.ReadFile(page)
	labtest.Check(t, err)
	path := filepath.Join(t.TempDir(), "page.md")
	for _, marker := range []string{"<!-- bench:targets -->", "<!-- /bench:mtu9000 -->", "<!-- bench:latency -->"} {
		labtest.Check(t, os.WriteFile(path, []byte(strings.Replace(string(original), marker, "", 1)), 0o644))
		if err := checkPage(path); err == nil || !strings.Contains(err.Error(), marker) {
			t.Errorf("without %s: got %v", marker, err)
		}
	}
}
