//go:build linux

package main

import (
	"fmt"
	"strconv"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

const (
	small  = 64
	medium = 64 << 10
	large  = 1 << 20
	huge   = 200 << 20

	// readers is how many peers read in bulk from one server.
	readers = 4

	// targetMTU is the MTU at which the targets apply and the charts are drawn.
	targetMTU = 1500
)

// A row is one line of the report: a figure of ours, as a ratio to the same
// figure of another spec unless that is zero.
type row struct {
	name, title string
	metric      metric
	ours, other load.Spec
	target      target
}

// A target bounds a row's median. The zero target is none.
type target struct {
	relation string
	bound    float64
}

func atMost(bound float64) target  { return target{"≤", bound} }
func atLeast(bound float64) target { return target{"≥", bound} }
func above(bound float64) target   { return target{">", bound} }
func below(bound float64) target   { return target{"<", bound} }

func (t target) holds(v float64) bool {
	switch t.relation {
	case "≤":
		return v <= t.bound
	case "≥":
		return v >= t.bound
	case ">":
		return v > t.bound
	}
	return v < t.bound
}

func (t target) String() string { return t.relation + " " + strconv.FormatFloat(t.bound, 'f', -1, 64) }

func latency(stack load.Stack, size int) load.Spec {
	return load.Spec{Stack: stack, Kind: load.Latency, Size: size}
}

func stream(stack load.Stack, op load.Op, size int) load.Spec {
	return load.Spec{Stack: stack, Kind: load.Stream, Op: op, Size: size}
}

func readsInFlight(n int) load.Spec {
	return load.Spec{Stack: load.Regions, Kind: load.Stream, Op: load.Read, Size: small, InFlight: n}
}

func transfer(stack load.Stack) load.Spec {
	return load.Spec{Stack: stack, Kind: load.Transfer, Size: huge}
}

func connects(stack load.Stack, parallel int) load.Spec {
	return load.Spec{Stack: stack, Kind: load.Connect, Parallel: parallel}
}

func requests(parallel int) load.Spec {
	return load.Spec{Stack: load.TCP, Kind: load.HTTP, Size: small, Parallel: parallel}
}

func byNumber(qps int) load.Spec {
	return load.Spec{Stack: load.Verbs, Kind: load.Connect, QPs: qps}
}

func mixed(stack load.Stack, op load.Op) load.Spec {
	return load.Spec{Stack: stack, Kind: load.Mixed, Op: op, Size: small, Parallel: readers}
}

func timers(stack load.Stack, cores int) load.Spec {
	return load.Spec{Stack: stack, Kind: load.Timers, Size: small, Cores: cores}
}

func passive(stack load.Stack, cores int) load.Spec {
	return load.Spec{Stack: stack, Kind: load.Passive, Size: 4 * large, Parallel: readers, Cores: cores}
}

func busy(s load.Spec) load.Spec       { s.Busy = true; return s }
func calls(s load.Spec) load.Spec      { s.Calls = true; return s }
func noCRC(s load.Spec) load.Spec      { s.NoCRC = true; return s }
func noCache(s load.Spec) load.Spec    { s.NoCache = true; return s }
func probing(s load.Spec) load.Spec    { s.AlwaysProbe = true; return s }
func reading(s load.Spec) load.Spec    { s.Op = load.Read; return s }
func long(s load.Spec) load.Spec       { s.Long = true; return s }
func twin(s load.Spec) load.Spec       { s.Twin = true; return s }
func qps(s load.Spec, n int) load.Spec { s.QPs = n; return s }

func largeSegments(s load.Spec) load.Spec           { s.Large = true; return s }
func without(s load.Spec, feature string) load.Spec { s.Without = feature; return s }

// allRows returns every row, in the order of the report.
func allRows() []row {
	var (
		rows      []row
		none      target
		nobody    load.Spec
		ping      = latency(load.Warpcm, small)
		rawPing   = latency(load.TCP, small)
		read      = reading(calls(ping))
		pipelined = stream(load.Warpcm, load.Send, small)
		rawBulk   = stream(load.TCP, load.Send, large)
		idle      = load.Spec{Stack: load.Warpcm, Kind: load.Idle, Size: 64 << 10, QPs: 1000, Calls: true}
		ops       = []struct {
			op          load.Op
			name, title string
		}{{load.Write, "write", "Write"}, {load.Read, "read", "Read"}, {load.Send, "send", "Send"}}
	)
	add := func(name, title string, m metric, ours, other load.Spec, t target) {
		rows = append(rows, row{name, title, m, ours, other, t})
	}

	add("self/lat", "Raw TCP against itself: 64 B latency", halfTrip, twin(rawPing), rawPing, none)
	add("self/bw", "Raw TCP against itself: 1 MiB", bandwidth, twin(rawBulk), rawBulk, none)
	add("self/conn", "Raw TCP against itself: connections, 16 at once", connectRate, twin(connects(load.TCP, 16)), connects(load.TCP, 16), none)

	add("lat/cq", "64 B Send latency, blocking on a CQ", halfTrip, ping, rawPing, atMost(1.2))
	add("lat/calls", "64 B Send latency, blocking calls", halfTrip, calls(ping), rawPing, atMost(1.2))
	add("lat/read", "64 B Read from an application that sleeps", roundTrip, read, rawPing, atMost(1.3))
	add("lat/busy/ucx", "64 B Send latency, busy polling", halfTrip, busy(ping), latency(load.UCX, small), atMost(0.95))
	add("lat/busy/libfabric", "64 B Send latency, busy polling", halfTrip, busy(ping), latency(load.Libfabric, small), atMost(1))
	for _, o := range ops {
		add("bw/"+o.name+"/crc", "1 MiB "+o.title+", CRC on", bandwidth, stream(load.Warpcm, o.op, large), rawBulk, atLeast(0.8))
	}
	writes := stream(load.Warpcm, load.Write, large)
	add("bw/write/crc32", "1 MiB Write, CRC by three-way CRC32", bandwidth, without(writes, "avx2"), rawBulk, none)
	add("bw/write/library", "1 MiB Write, CRC by hash/crc32", bandwidth, without(writes, "pclmulqdq"), rawBulk, none)
	for _, o := range ops {
		ours, title := largeSegments(stream(load.Warpcm, o.op, large)), "1 MiB "+o.title+", large segments"
		add("large/"+o.name, title, bandwidth, ours, rawBulk, atLeast(0.9))
		add("large/"+o.name+"/ucx", title, bandwidth, ours, stream(load.UCX, o.op, large), above(1))
		add("large/"+o.name+"/cpu", "CPU time, "+title, cpuPerGB, ours, rawBulk, atMost(1.25))
	}
	for _, o := range ops {
		ours, title := noCRC(stream(load.Warpcm, o.op, large)), "1 MiB "+o.title+", CRC off"
		add("bw/"+o.name+"/nocrc", title, bandwidth, ours, rawBulk, atLeast(0.65))
		add("bw/"+o.name+"/ucx", title, bandwidth, ours, stream(load.UCX, o.op, large), above(1))
	}
	add("bw/cmctl", "1 MiB Write, CRC on, by cmctl bench bw", bandwidth, stream(load.Cmctl, load.Write, large), rawBulk, atLeast(0.35))
	cPing, cBulk := latency(load.Perftest, small), stream(load.Perftest, load.Write, medium)
	cmctlPing := busy(latency(load.Cmctl, small))
	add("dropin/lat", "ib_send_lat, 64 B, median", halfTrip50, cPing, cmctlPing, atMost(1.3))
	add("dropin/lat/mean", "ib_send_lat, 64 B, mean", halfTrip, cPing, cmctlPing, none)
	add("dropin/lat/ucx", "ib_send_lat, 64 B, mean", halfTrip, cPing, latency(load.UCX, small), atMost(1.15))
	add("dropin/bw", "ib_write_bw, 64 KiB", bandwidth, cBulk, stream(load.Cmctl, load.Write, medium), atLeast(0.7))
	add("dropin/bw/ucx", "ib_write_bw, 64 KiB", bandwidth, cBulk, stream(load.UCX, load.Write, medium), none)
	add("dropin/qps", "Connecting 2,000 QPs by number", wholeTime, byNumber(2000), byNumber(200), atMost(15))
	add("rate/ucx", "64 B pipelined Sends", messageRate, pipelined, stream(load.UCX, load.Send, small), atLeast(30))
	add("rate/tcp", "64 B pipelined Sends", messageRate, pipelined, stream(load.TCP, load.Send, small), none)

	for _, where := range []struct {
		name, title string
		oneProcess  bool
	}{{"two", "two processes", false}, {"one", "one process", true}} {
		beside := func(name, title string, m metric, raw load.Spec, t target) {
			raw.OneProcess = where.oneProcess
			ours := raw
			ours.Stack = load.Streams
			add("stream/"+where.name+"/"+name, "Stream, "+where.title+": "+title, m, ours, raw, t)
		}
		beside("bw", "copy by 1 MiB", bandwidth, rawBulk, atLeast(0.5))
		beside("bw32k", "copy by 32 KiB", bandwidth, calls(stream(load.TCP, load.Send, 32<<10)), atLeast(0.5))
		beside("http1", "HTTP requests, 1 at once", requestRate, requests(1), atLeast(0.6))
		beside("http16", "HTTP requests, 16 at once", requestRate, requests(16), atLeast(0.6))
		beside("lat", "64 B latency", halfTrip, rawPing, none)
	}

	for _, n := range []int{1, 16} {
		name, at := fmt.Sprintf("conn/%d/", n), fmt.Sprintf(", %d at once", n)
		ours, raw := connects(load.Warpcm, n), connects(load.TCP, n)
		add(name+"cache", "Connections in process"+at, connectRate, ours, raw, atLeast(0.65))
		add(name+"kernel", "Connections without the cache"+at, connectRate, noCache(ours), raw, map[int]target{16: atLeast(0.45)}[n])
		add(name+"kernel/probe", "Connections without the cache"+at, connectRate, noCache(ours), probing(ours), map[int]target{16: above(1)}[n])
		add(name+"probe", "Connections with a probe for each"+at, connectRate, probing(ours), raw, none)
		add(name+"daemons", "Connections through two daemons"+at, connectRate, connects(load.Daemon, n), raw, map[int]target{16: atLeast(0.25)}[n])
	}

	for _, o := range ops[1:] {
		name, title := "mixed/"+o.name, fmt.Sprintf("64 B %s beside %d bulk readers", o.title, readers)
		ours, raw := mixed(load.Warpcm, o.op), mixed(load.TCP, load.Send)
		add(name+"/p50", title+", median", roundTrip50, ours, raw, atMost(3))
		add(name+"/p99", title+", 99th percentile", roundTrip99, ours, raw, atMost(3))
	}
	for _, n := range []int{1, 2} {
		add(fmt.Sprint("timers/", n), fmt.Sprint("Timer lateness, 99th percentile, GOMAXPROCS ", n),
			lateness99, timers(load.Warpcm, n), timers(load.TCP, n), atMost(1.2))
		add(fmt.Sprint("passive/", n), fmt.Sprintf("4 MiB Reads by %d peers, GOMAXPROCS %d", readers, n),
			bandwidth, passive(load.Warpcm, n), passive(load.TCP, n), none)
	}

	// The runtime itself allocates now and then, as when it starts a thread.
	nothing := below(allocsPerOp.floor)
	add("allocs/cq", "Allocations per round trip on a CQ", allocsPerOp, ping, nobody, nothing)
	add("allocs/calls", "Allocations per round trip of blocking calls", allocsPerOp, calls(ping), nobody, nothing)
	add("allocs/busy", "Allocations per round trip, busy polling", allocsPerOp, busy(ping), nobody, nothing)
	add("allocs/read", "Allocations per 64 B Read", allocsPerOp, read, nobody, nothing)
	add("allocs/pipelined", "Allocations per pipelined Send", allocsPerOp, pipelined, nobody, nothing)
	for _, o := range ops {
		add("allocs/bulk/"+o.name, "Allocations per 1 MiB "+o.title, allocsPerOp, long(stream(load.Warpcm, o.op, large)), nobody, nothing)
	}
	add("idle/memory", "Heap and stacks of an idle connection", memoryEach, idle, nobody, atMost(16))
	add("idle/cpu", "CPU of 1,000 idle connections", cpuShare, idle, nobody, below(cpuShare.floor))
	add("qps/1000", "Latency on one CQ over 1,000 QPs", halfTrip, qps(ping, 1000), qps(ping, 10), atMost(1.5))
	add("qps/10000", "Latency on one CQ over 10,000 QPs", halfTrip, qps(ping, 10000), qps(ping, 10), atMost(1.5))

	add("p50/cq", "64 B Send latency, blocking on a CQ, median", halfTrip50, ping, rawPing, atMost(1.2))
	add("p50/calls", "64 B Send latency, blocking calls, median", halfTrip50, calls(ping), rawPing, atMost(1.2))
	add("p99/cq", "64 B Send latency, blocking on a CQ, 99th percentile", halfTrip99, ping, rawPing, atMost(1.2))
	add("p99/calls", "64 B Send latency, blocking calls, 99th percentile", halfTrip99, calls(ping), rawPing, atMost(1.2))
	add("p99/read", "99th percentile, 64 B Read", roundTrip99, read, rawPing, none)
	add("p99/busy", "99th percentile, 64 B Send, busy polling", halfTrip99, busy(ping), latency(load.UCX, small), none)
	for _, o := range ops {
		ours := stream(load.Warpcm, o.op, large)
		add("cpu/"+o.name+"/crc", "CPU time, 1 MiB "+o.title+", CRC on", cpuPerGB, ours, rawBulk, none)
		add("cpu/"+o.name+"/nocrc", "CPU time, 1 MiB "+o.title+", CRC off", cpuPerGB, noCRC(ours), rawBulk, none)
	}
	add("hosted/lat", "Hosted over gRPC: 64 B Send latency", halfTrip, latency(load.Hosted, small), rawPing, none)
	add("hosted/bw", "Hosted over gRPC: 1 MiB Send", bandwidth, stream(load.Hosted, load.Send, large), rawBulk, none)
	add("hosted/rate", "Hosted over gRPC: 64 B pipelined Sends", messageRate, stream(load.Hosted, load.Send, small), stream(load.UCX, load.Send, small), none)
	for _, o := range ops {
		deep := stream(load.Regions, o.op, large)
		if o.op != load.Send { // of which the client keeps as many in flight anyway
			deep.InFlight = 16
		}
		add("regions/"+o.name, "Hosted, shared regions: 1 MiB "+o.title+", 16 in flight", bandwidth, deep, rawBulk, atLeast(0.5))
	}
	add("regions/shallow", "Hosted, shared regions: 1 MiB Write, 4 in flight", bandwidth, stream(load.Regions, load.Write, large), rawBulk, none)
	add("regions/rate", "Hosted, shared regions: 64 B pipelined Sends", messageRate, stream(load.Regions, load.Send, small), stream(load.UCX, load.Send, small), atLeast(3))
	add("regions/reads", "Hosted, shared regions: 64 B Reads, 16 in flight", requestRate, readsInFlight(16), readsInFlight(1), atLeast(5))
	add("python/region", "Python: a 200 MiB Write from a region", wholeTime, transfer(load.Python), transfer(load.PySocket), atMost(2))
	add("python/bytes", "Python: a 200 MiB Write from bytes", wholeTime, transfer(load.PyBytes), transfer(load.PySocket), none)
	return rows
}

func (r row) specs() []load.Spec {
	if r.other == (load.Spec{}) {
		return []load.Spec{r.ours}
	}
	return []load.Spec{r.other, r.ours}
}

// label names a spec that ours is compared with.
func label(s load.Spec) string {
	if s.AlwaysProbe {
		return "probing"
	}
	switch s.Stack {
	case load.TCP:
		return "raw TCP"
	case load.UCX:
		return "UCX"
	case load.PySocket:
		return "a socket"
	case load.Regions:
		return fmt.Sprint(s.InFlight, " in flight")
	case load.Warpcm, load.Verbs:
		return fmt.Sprint(s.QPs, " QPs")
	}
	return string(s.Stack)
}
