//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

func TestOtherBuildTakesItsTurns(t *testing.T) {
	// The other build knows four rows, has no cmctl, and records its jobs.
	dir := t.TempDir()
	other, jobs := filepath.Join(dir, "bench"), filepath.Join(dir, "jobs")
	self, err := os.Executable()
	labtest.Check(t, err)
	script := fmt.Sprintf(`#!/bin/sh
[ "$1" = -list ] && exec printf '%%s title\n' lat/cq lat/busy/ucx bw/cmctl dropin/lat
echo "$%s" >>'%s'
exec '%s'
`, jobEnv, jobs, self)
	labtest.Check(t, os.WriteFile(other, []byte(script), 0o755))

	out := string(briefly(t, `^(lat/(cq|calls|busy/ucx)|bw/cmctl|dropin/(lat|bw))$`, "-against", other, "-mtu", "1500"))
	for _, want := range []string{"\n| lat/cq ", "\n| lat/busy/ucx ", "cannot measure lat/calls, bw/cmctl, dropin/lat, dropin/bw.", " of 2."} {
		if !strings.Contains(out, want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
	given, err := os.ReadFile(jobs)
	labtest.Check(t, err)
	if strings.Count(string(given), `"Stack":"warpcm"`) != 4 || strings.Count(string(given), "\n") != 4 {
		t.Errorf("the other build was to run both ends of two rows, but its jobs were:\n%s", given)
	}
}

func TestWorseFollowsTheMetric(t *testing.T) {
	for _, c := range []struct {
		name        string
		metric      metric
		ours, other load.Sample
		worse       bool
	}{
		{"a little slower", roundTrip, load.Sample{Ops: 95}, load.Sample{Ops: 100}, false},
		{"slower", roundTrip, load.Sample{Ops: 85}, load.Sample{Ops: 100}, true},
		{"faster", roundTrip, load.Sample{Ops: 200}, load.Sample{Ops: 100}, false},
		{"a little less", bandwidth, load.Sample{Ops: 95}, load.Sample{Ops: 100}, false},
		{"less", bandwidth, load.Sample{Ops: 85}, load.Sample{Ops: 100}, true},
		{"more", bandwidth, load.Sample{Ops: 200}, load.Sample{Ops: 100}, false},
		{"a stray allocation", allocsPerOp, load.Sample{Ops: 1000, Allocs: 2}, load.Sample{Ops: 1000}, false},
		{"one for each", allocsPerOp, load.Sample{Ops: 1000, Allocs: 1000}, load.Sample{Ops: 1000}, true},
	} {
		r := row{name: c.name, metric: c.metric, ours: latency(load.Warpcm, small), other: latency(load.Warpcm, small)}
		r.other.OtherBuild = true
		c.ours.Elapsed, c.other.Elapsed = time.Second, time.Second
		var out strings.Builder
		worse := printComparison(&out, []outcome{r.judge(9000, results{r.ours: {c.ours}, r.other: {c.other}})})
		if slices.Contains(worse, c.name+" at MTU 9000") != c.worse || strings.Contains(out.String(), "WORSE") != c.worse {
			t.Errorf("%s: worse should be %v:%s", c.name, c.worse, &out)
		}
	}
}
