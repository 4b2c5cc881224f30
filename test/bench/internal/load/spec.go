//go:build linux

// Package load holds the benchmark's workloads, each written once for raw TCP
// and once for warpcm's public API, and the process that runs one end of them.
package load

import (
	"fmt"
	"strings"
	"time"
)

// A Stack is what carries a workload.
type Stack string

// The stacks. Those from Cmctl on are programs of their own, which this package
// does not run.
const (
	TCP       Stack = "tcp"     // package net
	Warpcm    Stack = "warpcm"  // cm.Open
	Streams   Stack = "streams" // package stream, on cm.Open
	Daemon    Stack = "daemon"  // client.Open, with a daemon on each host
	Hosted    Stack = "hosted"  // the client's QP is in a daemon, and is driven over gRPC
	Regions   Stack = "regions" // the same, with shared regions and batches
	Cmctl     Stack = "cmctl"
	Perftest  Stack = "perftest" // on warpcm's C libraries, under cmctl run
	Verbs     Stack = "verbs"    // a C program of ours, likewise
	UCX       Stack = "ucx"
	Libfabric Stack = "libfabric"

	Python   Stack = "python"   // the Python package at both ends, from one region to another
	PyBytes  Stack = "pybytes"  // the same, from memory that is no region
	PySocket Stack = "pysocket" // Python's module socket
)

// UsesLibraries reports whether the stack needs warpcm's C libraries.
func (s Stack) UsesLibraries() bool { return s == Perftest || s == Verbs }

// IsPython reports whether the stack's two ends are Python programs.
func (s Stack) IsPython() bool { return s == Python || s == PyBytes || s == PySocket }

// isNet reports whether the stack gives a net.Conn.
func (s Stack) isNet() bool { return s == TCP || s == Streams }

// A Kind is the shape of a workload.
type Kind string

// The kinds, and what counts as one operation in each.
const (
	Latency  Kind = "latency"  // a round trip, one at a time
	Stream   Kind = "stream"   // a message that has arrived, with many in flight
	Transfer Kind = "transfer" // the one long message of a sample
	HTTP     Kind = "http"     // a GET by net/http, on a connection that stays open
	Connect  Kind = "connect"  // a connection that the client has seen the server close
	Idle     Kind = "idle"     // a connection that has been used and now rests

	Mixed   Kind = "mixed"   // a round trip, while other peers read in bulk from the same server
	Timers  Kind = "timers"  // a sleep of the server's, while its peers make round trips
	Passive Kind = "passive" // a Read by one of several peers, from a server that sleeps
)

// shared reports whether the kind's server has several peers at once.
func (k Kind) shared() bool { return k == Mixed || k == Timers || k == Passive }

// An Op is how a message travels.
type Op string

// The operations. The zero Op is a Send, or a plain write on raw TCP.
const (
	Send  Op = ""
	Write Op = "write"
	Read  Op = "read"
)

// A Spec names one workload on one stack. It is comparable.
type Spec struct {
	Stack    Stack
	Kind     Kind
	Op       Op
	Size     int // of a message
	Parallel int // Connect, HTTP: how many at once; Mixed, Passive: how many bulk readers
	QPs      int // Latency, Idle, and Connect on Verbs: how many connections; zero means one
	InFlight int // Stream: how many messages at once, a power of two; zero means enough to fill a socket
	Cores    int // the server's GOMAXPROCS; zero leaves it alone

	Calls       bool // blocking calls on the default QP, in place of a CQ; on a net.Conn, no coalescing
	OneProcess  bool // the client is its own server, over loopback
	Busy        bool // a CQ that polls
	NoCRC       bool
	Large       bool // large segments
	NoCache     bool // ask the kernel's tables for every connect
	AlwaysProbe bool

	Without string // a feature of the processor that GODEBUG is to hide
	Long    bool   // its samples are longer than the usual
	Twin    bool   // a second contender that differs in nothing

	OtherBuild bool `json:"-"` // run by the build that this one is compared with
}

// String returns a name that can also be a file's.
func (s Spec) String() string {
	words := []string{string(s.Stack), string(s.Kind)}
	add := func(set bool, word any) {
		if set {
			words = append(words, fmt.Sprint(word))
		}
	}
	add(s.Op != Send, s.Op)
	add(s.Size > 0, s.Size)
	add(s.Parallel > 0, s.Parallel)
	add(s.QPs > 0, fmt.Sprint(s.QPs, "qps"))
	add(s.InFlight > 0, fmt.Sprint(s.InFlight, "inflight"))
	add(s.Cores > 0, fmt.Sprint(s.Cores, "cores"))
	add(s.Calls, "calls")
	add(s.OneProcess, "oneprocess")
	add(s.Busy, "busy")
	add(s.NoCRC, "nocrc")
	add(s.Large, "large")
	add(s.Without != "", "no"+s.Without)
	add(s.Long, "long")
	add(s.Twin, "twin")
	add(s.NoCache, "nocache")
	add(s.AlwaysProbe, "probe")
	add(s.OtherBuild, "other")
	return strings.Join(words, "-")
}

// A Sample is the result of one timed run.
type Sample struct {
	Ops      int64
	Elapsed  time.Duration
	P50, P99 time.Duration // of the round trips, or of the timers' lateness; zero if unknown

	CPU    time.Duration // user and system time
	Allocs uint64
	Memory int64 // Idle: growth of the heap and stacks since before the first connection
}

// A driver is a client that is ready. It works for at least d, waits for
// what is in flight, and returns the number of operations.
type driver func(d time.Duration) (int64, error)
