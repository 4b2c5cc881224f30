//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// A program is a contender with a benchmark of its own, which is started anew
// for each sample.
type program struct {
	name     string
	firstOps int64 // of its first run; zero if it is told a duration or a number of QPs instead
	env      []string
	args     func(t trial) (server, client []string)
	parse    func(t trial, output string) (load.Sample, error)
}

// A trial is one run of a program. Its length is given both ways.
type trial struct {
	load.Spec
	scratch  string
	port     string
	ops      int64
	duration time.Duration
}

var programs = map[load.Stack]program{
	load.UCX: {
		name: "ucx_perftest", firstOps: 20, args: ucxArgs, parse: parseUCX,
		// With the default segments, put and get are several times slower.
		env: []string{"UCX_TLS=tcp", "UCX_NET_DEVICES=" + device, "UCX_TCP_TX_SEG_SIZE=256k", "UCX_TCP_RX_SEG_SIZE=256k"},
	},
	load.Libfabric: {name: "fi_pingpong", firstOps: 20, args: libfabricArgs, parse: parseLibfabric},
	load.Cmctl:     {name: "cmctl", args: cmctlArgs, parse: parseCmctl},
	load.Perftest:  {name: "cmctl", firstOps: 1000, args: perftestArgs, parse: parsePerftest},
	load.Verbs:     {name: "cmctl", args: qpsArgs, parse: parseQPs},
}

func ucxArgs(t trial) (server, client []string) {
	test := []string{"tag_bw"}
	switch {
	case t.Kind == load.Latency:
		test = []string{"tag_lat"}
	case t.Op == load.Write:
		test = []string{"ucp_put_bw"}
	case t.Op == load.Read:
		test = []string{"ucp_get", "-O", "16"}
	}
	server = []string{"-p", t.port}
	return server, slices.Concat(server, []string{serverIP, "-t"}, test,
		[]string{"-s", fmt.Sprint(t.Size), "-n", fmt.Sprint(t.ops), "-w", fmt.Sprint(t.ops/4 + 1), "-R", "99", "-f", "-v"})
}

// parseUCX reads the iterations, the percentile and the overall latency, which
// for a ping-pong are of half a round trip.
func parseUCX(t trial, output string) (load.Sample, error) {
	v, err := lastNumbers(strings.ReplaceAll(output, ",", " "), 8, 0, 1, 3)
	if err != nil {
		return load.Sample{}, err
	}
	if t.Kind == load.Latency {
		return load.Sample{Ops: int64(v[0]), Elapsed: micros(2 * v[0] * v[2]), P99: micros(2 * v[1])}, nil
	}
	return load.Sample{Ops: int64(v[0]), Elapsed: micros(v[0] * v[2])}, nil
}

func libfabricArgs(t trial) (server, client []string) {
	both := []string{"-p", "tcp", "-e", "msg", "-d", device, "-S", fmt.Sprint(t.Size), "-I", fmt.Sprint(t.ops)}
	return slices.Concat(both, []string{"-B", t.port}), slices.Concat(both, []string{"-P", t.port, serverIP})
}

// parseLibfabric reads the time of a transfer, which is half a round trip.
func parseLibfabric(t trial, output string) (load.Sample, error) {
	v, err := lastNumbers(output, 8, 6)
	if err != nil {
		return load.Sample{}, err
	}
	return load.Sample{Ops: t.ops, Elapsed: micros(2 * float64(t.ops) * v[0])}, nil
}

func cmctlArgs(t trial) (server, client []string) {
	addr := serverIP + ":" + t.port
	command := "bw"
	if t.Kind == load.Latency {
		command = "lat"
	}
	client = []string{"bench", command, addr, "--embedded", "--json", "--op", opName(t.Op), "--size", fmt.Sprint(t.Size), "--duration", t.duration.String()}
	if t.Busy {
		client = append(client, "--busy-poll")
	}
	return []string{"bench", "serve", addr, "--embedded"}, client
}

func opName(op load.Op) string { return cmp.Or(string(op), "send") }

// parseCmctl reads a count, and its time or the latencies, which are of half a
// round trip.
func parseCmctl(t trial, output string) (load.Sample, error) {
	var result struct {
		Count   int64   `json:"count"`
		Elapsed float64 `json:"elapsed_us"`
		Mean    float64 `json:"mean_us"`
		P50     float64 `json:"p50_us"`
		P99     float64 `json:"p99_us"`
	}
	err := json.Unmarshal([]byte(output), &result)
	if t.Kind == load.Latency {
		elapsed := micros(2 * float64(result.Count) * result.Mean)
		return load.Sample{Ops: result.Count, Elapsed: elapsed, P50: micros(2 * result.P50), P99: micros(2 * result.P99)}, err
	}
	return load.Sample{Ops: result.Count, Elapsed: micros(result.Elapsed)}, err
}

func micros(n float64) time.Duration { return time.Duration(n * float64(time.Microsecond)) }

// lastNumbers returns some columns of the last line, which must have width of them.
func lastNumbers(output string, width int, columns ...int) ([]float64, error) {
	output = strings.TrimSpace(output)
	fields := strings.Fields(output[strings.LastIndexByte(output, '\n')+1:])
	if len(fields) != width {
		return nil, fmt.Errorf("its last line has %d columns, not %d", len(fields), width)
	}
	numbers := make([]float64, len(columns))
	for i, column := range columns {
		var err error
		if numbers[i], err = strconv.ParseFloat(fields[column], 64); err != nil {
			return nil, err
		}
	}
	return numbers, nil
}

// An outsider is a program as a contender.
type outsider struct {
	program
	lab  *lab
	next trial
}

// startProgram prepares a program. Most can only be told a number of
// operations, so at first they make two runs to find how many fill a sample.
func (l *lab) startProgram(spec load.Spec) (contender, error) {
	o := &outsider{program: programs[spec.Stack], lab: l, next: trial{Spec: spec, scratch: l.scratch, duration: l.sampleLength(spec)}}
	if o.name == "cmctl" {
		o.name = filepath.Join(l.scratch, o.name)
		if spec.OtherBuild {
			o.name = l.otherCmctl()
		}
		o.env = []string{"WARPCM_LIB=" + l.libraries(spec.OtherBuild)}
	}
	if o.firstOps == 0 || l.fills[spec] > 0 {
		return o, nil
	}
	for range 2 {
		if _, err := o.sample(); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func (o *outsider) sample() (load.Sample, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience+o.next.duration)
	defer cancel()
	port := o.lab.unique()
	o.next.port, o.next.ops = strconv.Itoa(port), cmp.Or(o.lab.fills[o.next.Spec], o.firstOps)
	serverArgs, clientArgs := o.args(o.next)
	server, err := o.start(o.lab.server, serverArgs)
	if err != nil {
		return load.Sample{}, err
	}
	defer server.Kill()
	if err := awaitListener(ctx, server, port); err != nil {
		return load.Sample{}, blame(server, err)
	}
	client, err := o.start(o.lab.client, clientArgs)
	if err != nil {
		return load.Sample{}, err
	}
	defer context.AfterFunc(ctx, client.Kill)()
	if err := client.Wait(); err != nil {
		return load.Sample{}, blame(client, err)
	}
	s, err := o.parse(o.next, client.Stdout())
	if err != nil {
		return s, blame(client, err)
	}
	const leastOps = 10
	o.lab.fills[o.next.Spec] = max(int64(float64(s.Ops)*o.next.duration.Seconds()/max(s.Elapsed, time.Microsecond).Seconds()), leastOps)
	return s, nil
}

func (o *outsider) start(host *netlab.Host, args []string) (*netlab.Process, error) {
	cmd := exec.Command(o.name, args...)
	cmd.Env = append(cmd.Environ(), o.env...)
	return host.Start(cmd, netlab.Sysfs())
}

func (*outsider) close() {}

func blame(p *netlab.Process, err error) error {
	return fmt.Errorf("%v: %w\n%s%s", p, err, p.Stdout(), p.Stderr())
}

// awaitListener watches the kernel's table, because these servers take any
// connection for their client.
func awaitListener(ctx context.Context, p *netlab.Process, port int) error {
	listening := fmt.Sprintf(":%04X 00000000:0000 0A ", port)
	for {
		if startsWithListener(fmt.Sprintf("/proc/%d/net/tcp", p.Pid()), listening) {
			return nil
		}
		select {
		case <-p.Done():
			return fmt.Errorf("it ended before it listened on port %d", port)
		case <-ctx.Done():
			return fmt.Errorf("it does not listen on port %d", port)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// startsWithListener reads only the head of the table, where the listeners
// are. Thousands of sockets in TIME_WAIT may follow.
func startsWithListener(table, entry string) bool {
	f, err := os.Open(table)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 4096)
	n, _ := f.Read(head)
	return strings.Contains(string(head[:n]), entry)
}
