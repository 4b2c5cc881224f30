//go:build linux

// Bench measures warpcm beside raw TCP, UCX and libfabric, and writes the
// figures of docs/performance.md, which also describes the method.
//
// Usage:
//
//	go run ./test/bench [flags]
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

const (
	// scratchEnv names the directory for sockets, cmctl and the C libraries, in
	// the process that has left the machine's network.
	scratchEnv = "WARPCM_BENCH_SCRATCH"

	module = "github.com/warpcm/warpcm"

	defaultPage     = "docs/performance.md"
	defaultPairs    = 45
	defaultDuration = 40 * time.Millisecond
)

var defaultMTUs = []int{targetMTU, 9000}

type options struct {
	pattern  *regexp.Regexp
	pairs    int
	duration time.Duration
	mtus     []int
	docs     string
	profiles string
	against  string // another build of this program
	list     bool
	strict   bool
	scratch  string
	cores    *coreWatch
}

// errReported stands for a failure that has been explained already.
var errReported = errors.New("failed")

func main() {
	var err error
	if job := os.Getenv(jobEnv); job != "" {
		err = work(job)
	} else {
		err = run(os.Args[1:])
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "bench:", err)
		}
		os.Exit(1)
	}
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	o := options{pattern: regexp.MustCompile(""), mtus: defaultMTUs, scratch: os.Getenv(scratchEnv)}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.Func("run", "measure only the rows and charts whose names match this `regexp`", func(s string) (err error) {
		o.pattern, err = regexp.Compile(s)
		return err
	})
	flags.Func("mtu", "the `list` of MTUs (default 1500,9000)", func(s string) error {
		o.mtus = nil
		for word := range strings.SplitSeq(s, ",") {
			mtu, err := strconv.Atoi(word)
			if err != nil || mtu < 576 || mtu > 65535 || slices.Contains(o.mtus, mtu) {
				return errors.New("give different numbers from 576 to 65535, with commas between them")
			}
			o.mtus = append(o.mtus, mtu)
		}
		return nil
	})
	flags.Func("against", "compare each row with the same row of another `build` of this benchmark", func(s string) (err error) {
		o.against, err = filepath.Abs(s)
		return err
	})
	flags.IntVar(&o.pairs, "pairs", defaultPairs, "how many samples to take of each contender; a third as many of those that need long ones")
	flags.DurationVar(&o.duration, "time", defaultDuration, "the length of a sample")
	flags.StringVar(&o.docs, "docs", defaultPage, "the `page` that a full run fills in; empty for none")
	flags.StringVar(&o.profiles, "cpuprofile", "", "write a CPU profile of each Go process to this `directory`")
	flags.BoolVar(&o.list, "list", false, "list the rows and charts, and measure nothing")
	flags.BoolVar(&o.strict, "strict", false, "fail if a target is missed, or with -against if a row is worse")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return o, err
	case err != nil:
		return o, errReported
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; to pick rows, use -run", flags.Arg(0))
	case o.pairs < 1 || o.duration <= 0:
		return o, errors.New("-pairs and -time must be above zero")
	}
	o.cores = &coreWatch{patience: 100 * time.Duration(o.pairs) * o.duration}
	return o, nil
}

func run(args []string) error {
	o, err := parseOptions(args, os.Stderr)
	if err != nil {
		return err
	}
	p, err := newPlan(o)
	switch {
	case err != nil:
		return err
	case o.list:
		p.printNames(os.Stdout)
		return nil
	case o.scratch == "":
		return isolate(p, args)
	case o.against != "":
		return p.compare(os.Stdout, os.Stderr)
	}
	return p.execute(os.Stdout, os.Stderr)
}

// moduleRoot returns the folder of the checkout.
func moduleRoot() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("finding the source: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

// build makes cmctl, the C libraries and our C program, if the plan needs them.
func (p plan) build() error {
	uses := func(stack load.Stack) bool {
		return slices.ContainsFunc(p.specs(targetMTU), func(s load.Spec) bool { return s.Stack == stack })
	}
	if uses(load.Cmctl) || uses(load.Perftest) || uses(load.Verbs) {
		build := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(p.scratch, "cmctl"), module+"/cmd/cmctl")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building cmctl: %w\n%s", err, out)
		}
	}
	if uses(load.Perftest) || uses(load.Verbs) {
		if err := makeLibraries("OUT=" + p.libraries(false)); err != nil {
			return fmt.Errorf("building the C libraries: %w", err)
		}
	}
	if uses(load.Verbs) {
		return p.buildQPs()
	}
	return nil
}

// isolate does what needs the machine's network, and then runs this program
// again without it.
func isolate(p plan, args []string) error {
	if err := netlab.Available(); err != nil {
		return err
	}
	if p.profiles != "" {
		if err := os.MkdirAll(p.profiles, 0o755); err != nil {
			return err
		}
	}
	scratch, err := os.MkdirTemp("", "warpcm")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	p.scratch = scratch
	if err := p.build(); err != nil {
		return err
	}

	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, args...)
	cmd.Env = append(cmd.Environ(), scratchEnv+"="+scratch)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt, syscall.SIGTERM)
	process, err := netlab.Isolate(cmd)
	if err != nil {
		return err
	}
	select {
	case <-interrupt:
		process.Kill()
		return errors.New("interrupted")
	case <-process.Done():
	}
	if process.ExitCode() == 1 {
		return errReported
	}
	return process.Wait()
}
