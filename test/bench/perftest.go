//go:build linux

package main

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// The headings of perftest's results, which give the columns and their units.
const (
	latencyHeading = "#bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec] " +
		"99% percentile[usec] 99.9% percentile[usec]"
	bandwidthHeading = "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]"
)

// perftestProgram names the program of perftest that measures a spec.
func perftestProgram(s load.Spec) string {
	if s.Kind == load.Latency {
		return "ib_" + opName(s.Op) + "_lat"
	}
	return "ib_" + opName(s.Op) + "_bw"
}

// perftestArgs returns the arguments of the cmctl that runs each end.
func perftestArgs(t trial) (server, client []string) {
	server = []string{"run", "--embedded", "--", perftestProgram(t.Spec), "-R", "-F", "-p", t.port, "-s", fmt.Sprint(t.Size), "-n", fmt.Sprint(t.ops)}
	if t.Kind != load.Latency {
		// The search for the peak takes time in the square of the iterations.
		server = append(server, "--noPeak", "--report_gbits", "--perform_warm_up")
	}
	return server, slices.Concat(server, []string{serverIP})
}

// parsePerftest reads latencies, which are of half a round trip, or a rate.
func parsePerftest(t trial, output string) (load.Sample, error) {
	if t.Kind == load.Latency {
		v, err := perftestResult(t, output, latencyHeading, 9)
		if err != nil {
			return load.Sample{}, err
		}
		least, most, median, mean, p99 := v[2], v[3], v[4], v[5], v[7]
		if least == 0 || !slices.IsSorted([]float64{least, median, p99, most}) || !slices.IsSorted([]float64{least, mean, most}) {
			return load.Sample{}, errors.New("its latencies are zero or out of order")
		}
		return load.Sample{Ops: t.ops, Elapsed: micros(2 * float64(t.ops) * mean), P50: micros(2 * median), P99: micros(2 * p99)}, nil
	}
	v, err := perftestResult(t, output, bandwidthHeading, 5)
	if err != nil {
		return load.Sample{}, err
	}
	const rounding = 0.01 // of the bandwidth, which has fewer digits than the rate
	gbits, perMicrosecond := v[3], v[4]
	if perMicrosecond == 0 || math.Abs(perMicrosecond*float64(t.Size)*8/1000-gbits) > rounding {
		return load.Sample{}, errors.New("its message rate is zero or disagrees with its bandwidth")
	}
	return load.Sample{Ops: t.ops, Elapsed: micros(float64(t.ops) / perMicrosecond)}, nil
}

// perftestResult returns the width numbers between the heading and the rule
// that ends the output. They must begin with the trial's size and iterations.
func perftestResult(t trial, output, heading string, width int) ([]float64, error) {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	at := slices.IndexFunc(lines, func(line string) bool { return strings.Join(strings.Fields(line), " ") == heading })
	if at < 0 || len(lines) != at+3 || strings.Trim(lines[at+2], "-") != "" {
		return nil, fmt.Errorf("its output does not end with the heading %q, one result and a rule", heading)
	}
	var numbers []float64
	for field := range strings.FieldsSeq(lines[at+1]) {
		n, err := strconv.ParseFloat(field, 64)
		if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
			return nil, fmt.Errorf("its result has %q for a figure", field)
		}
		numbers = append(numbers, n)
	}
	switch {
	case len(numbers) != width:
		return nil, fmt.Errorf("its result has %d columns, not %d", len(numbers), width)
	case numbers[0] != float64(t.Size) || numbers[1] != float64(t.ops):
		return nil, fmt.Errorf("its result is not for %d iterations of %d bytes", t.ops, t.Size)
	}
	return numbers, nil
}

// libraries is the directory of this build's C libraries, or of the other's.
func (o options) libraries(otherBuild bool) string {
	if otherBuild {
		return filepath.Join(filepath.Dir(o.against), "..", "lib", "warpcm")
	}
	return filepath.Join(o.scratch, "lib")
}

// makeLibraries runs make on the C libraries. An error has what it printed.
func makeLibraries(args ...string) error {
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	dir := filepath.Join(root, "dropin")
	if out, err := exec.Command("make", append([]string{"-s", "-C", dir}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(out)))
	}
	return nil
}
