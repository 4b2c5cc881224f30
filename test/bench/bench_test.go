//go:build linux

package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

const (
	page    = "../../docs/performance.md"
	mainEnv = "WARPCM_BENCH_TEST_MAIN" // makes the test binary be the benchmark
)

func TestMain(m *testing.M) {
	if os.Getenv(mainEnv) != "" {
		main()
		return
	}
	m.Run()
}

// briefly runs the benchmark with very short samples, and returns its output.
func briefly(t *testing.T, pattern string, args ...string) []byte {
	if err := netlab.Available(); err != nil {
		labtest.Unavailable(t, "%v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*labtest.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], append(args, "-run", pattern, "-pairs", "2", "-time", "5ms")...)
	// The race detector would otherwise hold each of the many processes for a second.
	cmd.Env = append(cmd.Environ(), mainEnv+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// smoke checks that each row that matches pattern is printed with a figure.
func smoke(t *testing.T, pattern string, args ...string) string {
	out := briefly(t, pattern, args...)
	for _, r := range allRows() {
		printed := regexp.MustCompile(`(?m)^\| ` + r.name + ` +\|[^|]+\| \d`).Match(out)
		if wanted := regexp.MustCompile(pattern).MatchString(r.name); printed != wanted {
			t.Errorf("row %s: printed is %v, want %v\n%s", r.name, printed, wanted, out)
		}
	}
	return string(out)
}

func TestEveryWorkloadRuns(t *testing.T) {
	out := smoke(t, `^(lat/(cq|calls|read)|bw/.*crc|bw/write/crc32|large/[a-z]*|self/bw|bw/cmctl|rate/tcp|conn/16/.*|allocs/.*|idle/.*|qps/1000|mixed/.*|timers/.*|passive/.*|hosted/(lat|bw)|regions/(write|read|send|reads))$`, "-mtu", "1500")
	if !strings.Contains(out, "is unchanged: this was not a full run") {
		t.Errorf("a partial run does not say that it leaves the page alone:\n%s", out)
	}
}

func TestPeersRun(t *testing.T) {
	labtest.Program(t, "ucx_perftest")
	labtest.Program(t, "fi_pingpong")
	smoke(t, `^(lat/busy/.*|bw/.*/ucx)$`, "-mtu", "9000")
}

func TestPythonRuns(t *testing.T) {
	if _, err := findPython(); err != nil {
		labtest.Unavailable(t, "%v", err)
	}
	smoke(t, `^python/`, "-mtu", "1500")
}

// The test is the client of the script's server, and sends it zeros.
func TestPythonChecksTheData(t *testing.T) {
	python, err := findPython()
	if err != nil {
		labtest.Unavailable(t, "%v", err)
	}
	const size = 1000
	job, err := json.Marshal(load.Job{Spec: load.Spec{Stack: load.PySocket, Size: size}, Role: load.AsServer, Addr: "127.0.0.1:0"})
	labtest.Check(t, err)
	cmd := python(transferSource)
	var said strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stderr = append(cmd.Env, jobEnv+"="+string(job)), strings.NewReader(string([]byte{load.Begin, load.End})), &said
	replies, err := cmd.StdoutPipe()
	labtest.Check(t, err)
	labtest.Check(t, cmd.Start())
	var addr string
	labtest.Check(t, json.NewDecoder(replies).Decode(&addr))
	conn, err := net.Dial("tcp", addr)
	labtest.Check(t, err)
	defer conn.Close()
	_, err = conn.Write(make([]byte, size))
	labtest.Check(t, err)
	if err := cmd.Wait(); err == nil || !strings.Contains(said.String(), "arrived damaged") {
		t.Errorf("got %v after %q", err, said.String())
	}
}

func TestProfilesOfEveryProcess(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	smoke(t, `^conn/1/daemons$`, "-mtu", "1500", "-cpuprofile", dir)
	for _, process := range []string{"client", "server", "client-daemon", "server-daemon"} {
		if info, err := os.Stat(filepath.Join(dir, "daemon-connect-1-mtu1500."+process+".pprof")); err != nil || info.Size() == 0 {
			t.Errorf("no profile of the %s: %v", process, err)
		}
	}
}

func TestBadArguments(t *testing.T) {
	t.Setenv("PATH", "")
	for args, want := range map[string]string{
		"-run=(":          "missing closing )",
		"-run=nothing":    `no row or chart matches "nothing"`,
		"-run=^rate/ucx":  "without ucx_perftest",
		"-run=dropin/bw$": "without ib_write_bw",
		"-mtu=1500,1500":  "different numbers",
		"-mtu=12":         "from 576",
		"-against=absent": "does not list its rows",
		"-pairs=0":        "above zero",
		"lat":             "use -run",
	} {
		var said strings.Builder
		o, err := parseOptions([]string{args}, &said)
		if err == nil {
			_, err = newPlan(o)
		}
		if err == nil || !strings.Contains(said.String()+err.Error(), want) {
			t.Errorf("%s: got %v after %q, want %q", args, err, said.String(), want)
		}
	}
}

func TestOnlyAFullRunIsPublished(t *testing.T) {
	for args, full := range map[string]bool{
		"-pairs=45": true, "-pairs=60": true, "-time=1s": true,
		"-pairs=44": false, "-time=10ms": false, "-mtu=1500": false, "-run=lat": false, "-cpuprofile=x": false,
	} {
		o, err := parseOptions([]string{"-list", args}, io.Discard)
		labtest.Check(t, err)
		p, err := newPlan(o)
		labtest.Check(t, err)
		if why := p.shortfall(); (why == "") != full {
			t.Errorf("%s: the shortfall is %q", args, why)
		}
	}
}

func TestComparedSpecsShareAHeat(t *testing.T) {
	all := heats(plan{rows: allRows()}.specs(targetMTU))
	for _, r := range allRows() {
		heat := all[slices.IndexFunc(all, func(h []load.Spec) bool { return slices.Contains(h, r.ours) })]
		if !slices.Contains(heat, r.specs()[0]) {
			t.Errorf("%s compares samples that were not taken in turns", r.name)
		}
	}
}

func TestPeersOutput(t *testing.T) {
	const (
		ucxHead = "iterations,99.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
		fiHead  = "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n"
		us      = time.Microsecond
	)
	for _, c := range []struct {
		spec   load.Spec
		output string
		want   load.Sample
	}{
		{latency(load.UCX, 64), ucxHead + " 200,20.500,11.000,12.500,5.55,4.88,90909,80000\n", load.Sample{Ops: 200, Elapsed: 5000 * us, P99: 41 * us}},
		{stream(load.UCX, load.Read, large), ucxHead + " 200,5.000,400.000,500.000,2500.00,2000.00,2500,2000\n", load.Sample{Ops: 200, Elapsed: 100000 * us}},
		{latency(load.Libfabric, 64), fiHead + "64      200     =200     25k         0.01s      4.57      14.00       0.07\n", load.Sample{Ops: 200, Elapsed: 5600 * us}},
		{busy(latency(load.Cmctl, 64)), `{"bench":"lat","p50_us":5,"p99_us":9.5,"mean_us":6,"count":100}` + "\n", load.Sample{Ops: 100, Elapsed: 1200 * us, P50: 10 * us, P99: 19 * us}},
		{stream(load.Cmctl, load.Write, large), `{"bench":"bw","count":7,"elapsed_us":90}` + "\n", load.Sample{Ops: 7, Elapsed: 90 * us}},
	} {
		parse, run := programs[c.spec.Stack].parse, trial{Spec: c.spec, ops: 200}
		if got, err := parse(run, c.output); err != nil || got != c.want {
			t.Errorf("%v: got %+v, %v, want %+v", c.spec, got, err, c.want)
		}
		for _, bad := range []string{"", ucxHead, fiHead, "ERROR no device"} {
			if got, err := parse(run, bad); err == nil {
				t.Errorf("%v: %q gave %+v", c.spec, bad, got)
			}
		}
	}
}
