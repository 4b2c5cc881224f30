//go:build scale

package scale

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const listenAddr = ":7174"

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{
		"rank": withManager(runRank), "echo": withManager(runEcho), "holder": withManager(runHolder),
	})
	labtest.Main(m)
}

// withManager gives a role a manager: through the daemon whose socket is the
// first argument, or in the process if that is empty.
func withManager(role func(context.Context, *cm.Manager, []string) error) func([]string) error {
	return func(args []string) (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*labtest.Patience)
		defer cancel()
		var m *cm.Manager
		if args[0] == "" {
			m, err = cm.Open(cm.Config{})
		} else {
			m, err = client.Open(ctx, client.Config{Socket: args[0]})
		}
		if err != nil {
			return err
		}
		return errors.Join(role(ctx, m, args[1:]), m.Close())
	}
}

// startDaemon starts warpcmd with its default limits and returns its socket.
func startDaemon(t *testing.T, h *labtest.Host) (*labtest.Process, string) {
	socket := filepath.Join(labtest.TempDir(t), "warpcm.sock")
	daemon := h.Start(exec.Command(labtest.Build(t, "cmd/warpcmd"), "--socket", socket))
	labtest.Eventually(t, func() error {
		_, err := os.Stat(socket)
		return err
	})
	return daemon, socket
}

// A role goes through numbered steps. It reports at the end of each, and begins
// the next when the test says so.
type role struct {
	*labtest.Process
	t     *testing.T
	cues  io.Writer
	steps int
}

func startRole(t *testing.T, h *labtest.Host, name string, args ...string) *role {
	stdin, cues, err := os.Pipe()
	labtest.Check(t, err)
	defer stdin.Close()
	t.Cleanup(func() { _ = cues.Close() })
	cmd := labtest.RoleCommand(name, args...)
	cmd.Stdin = stdin
	return &role{Process: h.Start(cmd), t: t, cues: cues}
}

func (r *role) cue() {
	_, err := fmt.Fprintln(r.cues)
	labtest.Check(r.t, err)
}

// report waits for the end of the role's current step.
func (r *role) report() (rep report) {
	r.t.Helper()
	r.steps++
	labtest.Check(r.t, json.Unmarshal([]byte(r.Await(fmt.Sprintf(`(?m)^step %d (.*)\n`, r.steps))[1]), &rep))
	return rep
}

// A report is what a role has used when a step ends.
type report struct {
	Elapsed    time.Duration // in this step
	CPU        time.Duration // since the start, less what the reports took
	Live       int64         // bytes of heap and stacks
	Goroutines int
	footprint
}

// A stepper is the role's side of the steps.
type stepper struct {
	cues  *bufio.Reader
	steps int
	start time.Time
	spent time.Duration // CPU time, on reports
}

func newStepper() *stepper { return &stepper{cues: bufio.NewReader(os.Stdin), start: time.Now()} }

// next ends a step and waits for the cue to begin another.
func (s *stepper) next() error {
	r := report{Elapsed: time.Since(s.start), CPU: cpuTime() - s.spent}
	runtime.GC() // with the next, empties the pools
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	r.Live, r.Goroutines = int64(m.HeapAlloc+m.StackInuse), runtime.NumGoroutine()
	var err1 error
	r.footprint, err1 = footprintOf(os.Getpid())
	line, err2 := json.Marshal(r)
	s.steps++
	fmt.Printf("step %d %s\n", s.steps, line)
	s.spent = cpuTime() - r.CPU
	_, err3 := s.cues.ReadString('\n')
	s.start = time.Now()
	return errors.Join(err1, err2, err3)
}

func cpuTime() time.Duration {
	var u unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &u) // fails only for a wrong argument
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func cpuTimeOf(t *testing.T, p *labtest.Process) time.Duration {
	var used unix.Timespec
	labtest.Check(t, unix.ClockGettime(^int32(p.Pid())<<3|2, &used)) // the clock of clock_getcpuclockid(3)
	return time.Duration(used.Nano())
}

// A footprint is what the kernel says that a process holds.
type footprint struct {
	Resident    int64 // bytes of anonymous memory, which leaves out the program
	Peak        int64 // the most bytes ever resident, the program included
	Descriptors int
}

func footprintOf(pid int) (footprint, error) {
	status, err1 := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	fds, err2 := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	field := func(name string) (kib int64) {
		if m := regexp.MustCompile(name + `:\s*(\d+) kB`).FindSubmatch(status); m != nil {
			kib, _ = strconv.ParseInt(string(m[1]), 10, 64)
		}
		return kib << 10
	}
	return footprint{field("RssAnon"), field("VmHWM"), len(fds)}, errors.Join(err1, err2)
}

func footprintOfProcess(t *testing.T, p *labtest.Process) footprint {
	t.Helper()
	f, err := footprintOf(p.Pid())
	labtest.Check(t, err)
	return f
}

func mib(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

// exchange sends one message before it receives any, then checks the peer's.
func exchange(ctx context.Context, conn *cm.Conn, say, hear string) error {
	if err := conn.Send(ctx, []byte(say)); err != nil {
		return err
	}
	got, err := conn.RecvMessage(ctx)
	if err == nil && string(got) != hear {
		err = fmt.Errorf("%v said %q, want %q", conn.RemoteAddr(), got, hear)
	}
	return err
}

// runEcho sends every message back. Its first step ends when it listens, and
// the others at once.
func runEcho(ctx context.Context, m *cm.Manager, _ []string) error {
	l, err := m.Listen(ctx, listenAddr, cm.ListenConfig{})
	if err != nil {
		return err
	}
	go func() {
		for {
			request, err := l.Next(ctx)
			if err != nil {
				return
			}
			go echo(ctx, request)
		}
	}()
	for steps := newStepper(); ; {
		if err := steps.next(); err != nil {
			return err
		}
	}
}

// echo leaves it to the caller to notice a failure.
func echo(ctx context.Context, request *cm.Request) {
	conn, err := request.Accept(ctx, cm.Params{})
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		message, err := conn.RecvMessage(ctx)
		if err != nil || conn.Send(ctx, message) != nil {
			return
		}
	}
}

// A way gives a host a daemon and returns it with its socket, or else nil and "".
type way func(*testing.T, *labtest.Host) (*labtest.Process, string)

// bothWays runs test with no daemon, and with one on each host.
func bothWays(t *testing.T, test func(*testing.T, way)) {
	t.Run("embedded", func(t *testing.T) {
		test(t, func(*testing.T, *labtest.Host) (*labtest.Process, string) { return nil, "" })
	})
	t.Run("daemon", func(t *testing.T) { test(t, startDaemon) })
}
