//go:build soak

package soak

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// patience is how long anything may take once the faults have ended.
	patience = time.Minute
	// grace is how long a call may run on past its deadline, on a busy machine.
	grace = 2 * time.Second

	timeLayout = "15:04:05.000"
)

// The lines that a daemon or client takes on its standard input. It answers
// each with a report.
const (
	commandRun    = "run"    // start making connections
	commandPause  = "pause"  // stop, and wait for those made to end
	commandProbe  = "probe"  // reach every client in every way
	commandReport = "report" // measure
	commandDump   = "dump"   // list goroutines and descriptors on the standard error
)

// What the processes count.
const (
	countPosted    = "sessions with posted work"
	countBlocking  = "sessions with blocking calls"
	countHosted    = "hosted sessions"
	countBroken    = "broken sessions"
	countRejected  = "planned rejections"
	countFailed    = "failed set-ups"
	countCompleted = "completions"
	countBytes     = "bytes checked"
	countEvents    = "final events at daemons"
)

type report struct {
	Usage  usage
	Counts tally // since the last report
}

type usage struct {
	Connections, Goroutines, Descriptors int
	Heap                                 uint64
}

func (u usage) String() string {
	return fmt.Sprintf("%d connections, %d goroutines, %d descriptors, %d KiB of heap", u.Connections, u.Goroutines, u.Descriptors, u.Heap>>10)
}

type tally map[string]int

func (t tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprint(t[name], " ", name))
	}
	return strings.Join(parts, ", ")
}

var (
	countsMu sync.Mutex // guards counts
	counts   = tally{}
)

func count(name string, n int) {
	countsMu.Lock()
	defer countsMu.Unlock()
	counts[name] += n
}

// obey runs commands until the standard input ends. connections says how many
// the process holds.
func obey(commands map[string]func(), connections func() int) error {
	const fdDir = "/proc/self/fd/"
	out := json.NewEncoder(os.Stdout)
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		var r report
		switch in.Text() {
		case commandReport:
			r.Usage.Connections = connections()
			runtime.GC()
			runtime.GC() // empties the pools
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			fds, err := os.ReadDir(fdDir)
			if err != nil {
				return err
			}
			r.Usage.Goroutines, r.Usage.Descriptors, r.Usage.Heap = runtime.NumGoroutine(), len(fds), m.HeapAlloc
		case commandDump:
			fds, _ := os.ReadDir(fdDir)
			for _, fd := range fds {
				target, _ := os.Readlink(fdDir + fd.Name())
				fmt.Fprintln(os.Stderr, fd.Name(), target)
			}
			_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		default:
			commands[in.Text()]()
		}
		countsMu.Lock()
		r.Counts, counts = counts, tally{}
		countsMu.Unlock()
		if err := out.Encode(r); err != nil {
			return err
		}
	}
	return nil
}

// violated ends the process because an invariant is broken.
func violated(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s VIOLATION: %s\n", time.Now().Format(timeLayout), fmt.Sprintf(format, args...))
	_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
	os.Exit(1)
}

// watchdog ends the process unless done is called within limit and the grace.
// The grace is counted in short sleeps, so that time which the process spends
// stopped or starved is not held against the call.
func watchdog(what string, limit time.Duration) (done func()) {
	const steps = 20
	returned := make(chan struct{})
	timer := time.AfterFunc(limit, func() {
		for range steps {
			select {
			case <-returned:
				return
			case <-time.After(grace / steps):
			}
		}
		violated("%s has outlived its deadline of %v", what, limit)
	})
	return func() {
		timer.Stop()
		close(returned)
	}
}

// timed runs a call with a deadline, which it must keep.
func timed(what string, limit time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	defer watchdog(what, limit)()
	return call(ctx)
}

// persist repeats try until it succeeds, which it must within patience.
func persist(what string, try func() error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			violated("%s still fails after %v: %v", what, patience, err)
		}
	}
}
