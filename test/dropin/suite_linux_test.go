package dropin_test

import (
	"flag"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

var showLog = flag.Bool("log", false, "set WARPCM_LOG for the C cases, so that a failure shows the libraries' reasons")

func TestMain(m *testing.M) { labtest.Main(m) }

// A testCase is one CASE of a C program in testdata. Its tags are:
//
//	iwarp       also run it with --iwarp
//	daemon      also run it through a daemon
//	by-number   also run it with QPs that are connected without rdma_cm
//	no-asan     do not run it under AddressSanitizer
//	link        give its host an eth0, with a second host at the far end
//	one-port    leave its host a single source port, 50000
//	unplug      change and then remove that link, when the case asks
//	NAME=VALUE  set that variable
type testCase struct {
	name    string
	tags    []string
	command []string
}

func (c testCase) has(tag string) bool { return slices.Contains(c.tags, tag) }

// TestSuite runs every case on the libraries as they are installed.
func TestSuite(t *testing.T) {
	t.Parallel()
	cmctl := rig.Dropin(t)
	runAll(t, buildCases(t), cmctl, []string{"iwarp", "daemon", "by-number"})
}

// TestSuiteUnderASan runs the cases with both their C and the libraries' built
// with AddressSanitizer, which also reports leaks.
func TestSuiteUnderASan(t *testing.T) {
	t.Parallel()
	cmctl := rig.Dropin(t)
	cases := buildCases(t, "-fsanitize=address", "-fno-omit-frame-pointer")
	env := []string{
		"WARPCM_LIB=" + rig.SanitizedLibraries(t),
		// The preloaded libraries come before the sanitizer's runtime, and hide none of its allocator.
		"ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=1",
	}
	runAll(t, slices.DeleteFunc(cases, func(c testCase) bool { return c.has("no-asan") }), cmctl, nil, env...)
}

// runAll runs each case embedded, and in those of the modes that it has as tags. Most
// cases wait more than they compute, so they do not count against -parallel.
func runAll(t *testing.T, cases []testCase, cmctl string, modes []string, env ...string) {
	const atOnce = 4
	var wg sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for _, c := range cases {
		for _, mode := range append([]string{"embedded"}, modes...) {
			if mode == "embedded" || c.has(mode) {
				slots <- struct{}{}
				wg.Go(func() {
					defer func() { <-slots }()
					t.Run(c.name+"/"+mode, func(t *testing.T) { c.run(t, cmctl, mode, env) })
				})
			}
		}
	}
	wg.Wait()
}

// buildCases compiles the C programs against the system's headers and
// libraries, and returns their cases.
func buildCases(t *testing.T, flags ...string) []testCase {
	sources, err := filepath.Glob("testdata/*.c")
	labtest.Check(t, err)
	cases := list(t, compile(t, slices.Concat(flags, sources, []string{"-libverbs", "-lrdmacm"})))
	// These are to find the libraries by the search path alone.
	for _, args := range [][]string{
		{"testdata/standalone/dlopen.c", "testdata/check.c", "testdata/process.c", "testdata/asan_fork.c", "-ldl"},
		{"testdata/standalone/rdmacm_only.c", "testdata/check.c", "-lrdmacm"},
	} {
		program := compile(t, slices.Concat(flags, args))
		cases = append(cases, list(t, labtest.Program(t, "env"), "-u", "LD_PRELOAD", program)...)
	}
	return cases
}

func compile(t *testing.T, args []string) string {
	program := filepath.Join(labtest.TempDir(t), "suite")
	args = append([]string{"-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-g", "-pthread", "-o", program}, args...)
	if out, err := exec.CommandContext(t.Context(), labtest.Program(t, "cc"), args...).CombinedOutput(); err != nil {
		t.Fatalf("compile the suite: %v\n%s", err, out)
	}
	return program
}

func list(t *testing.T, command ...string) (cases []testCase) {
	out := labtest.Self(t).Run(command[0], slices.Concat(command[1:], []string{"--list"})...)
	for line := range strings.Lines(out) {
		words := strings.Fields(line)
		cases = append(cases, testCase{words[0], words[1:], slices.Concat(command, words[:1])})
	}
	if len(cases) == 0 {
		t.Fatalf("%v lists no case", command)
	}
	return cases
}

var faultLine = regexp.MustCompile(`(?m)^warpcm: fault: .*\n`)

// run runs the case with no capabilities, in a host of its own.
func (c testCase) run(t *testing.T, cmctl, mode string, env []string) {
	host := labtest.NewHost(t, "host")
	if c.has("link") {
		labtest.Pair(host, labtest.NewHost(t, "neighbour"), 1500)
	}
	if c.has("one-port") {
		host.Sysctl("net.ipv4.ip_local_port_range", "50000 50000")
	}
	args, command := []string{"run", "--embedded"}, c.command
	switch mode {
	case "iwarp":
		args = append(args, "--iwarp")
	case "by-number":
		command = slices.Concat(command, []string{"--by-number"})
	case "daemon":
		args = []string{"run", "--socket", rig.Daemon(t, host, labtest.Build(t, "cmd/warpcmd"))}
	}
	cmd := exec.CommandContext(t.Context(), cmctl, slices.Concat(args, []string{"--"}, command)...)
	cmd.Env = append(slices.DeleteFunc(cmd.Environ(), func(v string) bool { return strings.HasPrefix(v, "WARPCM_") }), env...)
	for _, tag := range c.tags {
		if strings.Contains(tag, "=") {
			cmd.Env = append(cmd.Env, tag)
		}
	}
	if *showLog {
		cmd.Env = append(cmd.Env, "WARPCM_LOG=1")
	}
	p := host.Start(cmd, netlab.Caps())
	if c.has("unplug") {
		p.Await("waiting for a new hardware address")
		labtest.Check(t, host.Netlink.LinkSetHardwareAddr(host.Link("eth0"), net.HardwareAddr{2, 0, 0, 0, 0, 9}))
		p.Await("waiting for the link's removal")
		labtest.Check(t, host.Netlink.LinkDel(host.Link("eth0")))
	}
	if out := p.Succeed(); !strings.HasSuffix(out, "ok "+c.name+"\n") || strings.Contains(out, "FAIL") {
		t.Error("the case did not pass")
	}
	if faultLine.ReplaceAllString(p.Stderr(), "") != "" && !slices.Contains(cmd.Env, "WARPCM_LOG=1") {
		t.Error("the case wrote to its standard error")
	}
}
