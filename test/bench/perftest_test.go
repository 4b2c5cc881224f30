//go:build linux

package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

func TestPerftestOutput(t *testing.T) {
	const (
		rule    = "---------------------------------------------------------------------------------------\n"
		start   = rule + " Dual-port       : OFF\t\tDevice         : warp0\n" + rule
		latHead = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n"
		latRow  = " 64      1000          4.50           90.00        6.25     \t       7.50        \t1.20   \t\t20.00   \t\t90.00  \n"
		bwHead  = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n"
		bwRow   = " 65536      1000             0.00               16.38  \t\t   0.031250\n"
		us      = time.Microsecond
	)
	for _, c := range []struct {
		spec      load.Spec
		head, row string
		want      load.Sample
		damage    [][2]string // each is a change that must be refused
	}{{
		latency(load.Perftest, small), latHead, latRow,
		load.Sample{Ops: 1000, Elapsed: 15000 * us, P50: 12500 * time.Nanosecond, P99: 40 * us},
		[][2]string{{"t_avg[usec]", "t_avg[nsec]"}, {" 64 ", " 2 "}, {"7.50", "-nan"}, {"7.50", "nan"}, {"7.50", "95.00"}, {"6.25", "25.00"}, {"4.50", "0.00"}, {"1.20", ""}},
	}, {
		stream(load.Perftest, load.Write, medium), bwHead, bwRow,
		load.Sample{Ops: 1000, Elapsed: 32000 * us},
		[][2]string{{"average[Gb", "average[MB"}, {"65536", "4096"}, {"16.38", "1953.12"}, {"16.38", "inf"}, {"16.38  \t\t   0.031250", "0.00 0.000000"}, {" 0.00 ", " -1 "}},
	}} {
		run, output := trial{Spec: c.spec, ops: 1000}, start+c.head+c.row+rule
		if got, err := parsePerftest(run, output); err != nil || got != c.want {
			t.Errorf("%v: got %+v, %v, want %+v", c.spec, got, err, c.want)
		}
		for _, change := range append(c.damage, [][2]string{
			{output, ""}, {c.head, ""}, {c.row, ""}, {c.row, c.row + c.row}, {c.row + rule, c.row}, {" 1000 ", " 999 "},
			{c.row + rule, c.row + "Failed to complete\n"},
		}...) {
			if got, err := parsePerftest(run, strings.Replace(output, change[0], change[1], 1)); err == nil {
				t.Errorf("%v: %q in place of %q gave %+v", c.spec, change[1], change[0], got)
			}
		}
	}
}

func TestPerftestRuns(t *testing.T) {
	if thing := lacks(latency(load.Perftest, small)); thing != "" {
		labtest.Unavailable(t, "not installed: %s", thing)
	}
	smoke(t, `^dropin/(lat|bw)$`, "-mtu", "1500")
}

func TestRowsAreLeftOutWithoutTheLibraries(t *testing.T) {
	dir := t.TempDir()
	for name, script := range map[string]string{"ib_send_lat": "", "cc": "", "go": "echo .", "make": "echo install a compiler; exit 2"} {
		labtest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	t.Setenv("PATH", dir)
	o, err := parseOptions([]string{"-run=^(lat/cq|dropin/lat|dropin/bw|dropin/qps)$"}, io.Discard)
	labtest.Check(t, err)
	p, err := newPlan(o)
	labtest.Check(t, err)
	var said strings.Builder
	p.printSkipped(&said)
	if want := "install a compiler), ib_write_bw. Leaving out dropin/lat, dropin/bw, dropin/qps."; len(p.rows) != 1 || !strings.Contains(said.String(), want) {
		t.Errorf("%d rows are left after %q, want 1 after %q", len(p.rows), &said, want)
	}
}

func TestPerftestRunsAtOneMTU(t *testing.T) {
	for _, c := range []struct {
		mtus []int
		at   int
		want bool
	}{{defaultMTUs, 1500, true}, {defaultMTUs, 9000, false}, {[]int{9000}, 9000, true}} {
		p := plan{options: options{mtus: c.mtus}, rows: allRows()}
		if got := slices.Contains(p.specs(c.at), latency(load.Perftest, small)); got != c.want {
			t.Errorf("at MTU %d of %v: got %v, want %v", c.at, c.mtus, got, c.want)
		}
	}
}
