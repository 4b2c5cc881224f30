//go:build programs

package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

func TestMain(m *testing.M) { labtest.Main(m) }

const nobody = 65534

// The server's addresses, as [labtest.Pair] gives them.
const (
	server4 = "192.0.2.2"
	server6 = "2001:db8::2"
)

// A host runs programs in one network namespace, as nobody.
type host struct {
	*labtest.Host
	t     *testing.T
	cmctl string
	dir   string   // the programs' working directory, which they own
	flags []string // for cmctl run
	env   []string
}

// newHost returns a host that has only loopback.
func newHost(t *testing.T, name string) *host {
	labtest.NeedUsers(t)
	h := &host{Host: labtest.NewHost(t, name), t: t, cmctl: rig.Dropin(t), dir: labtest.TempDir(t)}
	h.flags = []string{"--embedded"} // never a daemon of the machine's
	labtest.Check(t, os.Chown(h.dir, nobody, nobody))
	return h
}

// twoHosts makes the test parallel, and returns two hosts joined by eth0. They
// pass flags to cmctl run.
func twoHosts(t *testing.T, flags ...string) (server, client *host) {
	t.Parallel()
	server, client = newHost(t, "server"), newHost(t, "client")
	labtest.Pair(client.Host, server.Host, 1500)
	server.flags, client.flags = append(server.flags, flags...), append(client.flags, flags...)
	return server, client
}

// bothDevices runs f on two hosts whose device looks like RoCE, and on two whose
// device looks like iWARP, for programs that tell the two apart.
func bothDevices(t *testing.T, name string, f func(t *testing.T, server, client *host)) {
	for suffix, flags := range map[string][]string{"": nil, ",iwarp": {"--iwarp"}} {
		t.Run(name+suffix, func(t *testing.T) {
			server, client := twoHosts(t, flags...)
			f(t, server, client)
		})
	}
}

// writeFile makes a file that the programs own, and returns its path.
func (h *host) writeFile(name string, data []byte) string {
	path := filepath.Join(h.dir, name)
	labtest.Check(h.t, os.WriteFile(path, data, 0o644))
	labtest.Check(h.t, os.Chown(path, nobody, nobody))
	return path
}

// A job is a running program.
type job struct {
	*labtest.Process
	t    *testing.T
	line string
}

// start starts a command line through cmctl run. Spaces separate its words.
func (h *host) start(line string) *job {
	h.t.Helper()
	words := strings.Fields(line)
	words[0] = labtest.Program(h.t, words[0])
	return h.startPlain(h.cmctl, slices.Concat([]string{"run"}, h.flags, []string{"--"}, words)...)
}

// startPlain starts a program without the libraries.
func (h *host) startPlain(program string, args ...string) *job {
	h.t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = h.dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + h.dir, "WARPCM_LOG=1"}, h.env...)
	p := h.Start(cmd, netlab.Sysfs(), netlab.Caps(), netlab.User(nobody, nobody))
	h.t.Cleanup(func() {
		select {
		case <-p.Done():
		default:
			killTree(p.Pid())
		}
	})
	return &job{p, h.t, strings.Join(cmd.Args[1:], " ")}
}

// killTree kills a process and its descendants. A process group would miss
// fio's jobs, which start sessions of their own.
func killTree(pid int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	var children []string
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		children = append(children, strings.Fields(string(text))...)
	}
	_ = unix.Kill(pid, unix.SIGKILL)
	for _, child := range children {
		if pid, err := strconv.Atoi(child); err == nil {
			killTree(pid)
		}
	}
}

// serve starts a server, and waits until its host has a TCP listener. Its output
// cannot tell, because C buffers what goes to a pipe.
func (h *host) serve(line string) *job {
	h.t.Helper()
	return h.start(line).awaitListener(`[0-9A-F]{4}`)
}

// awaitPort waits until the job's host listens on a TCP port.
func (j *job) awaitPort(port int) *job {
	j.t.Helper()
	return j.awaitListener(fmt.Sprintf("%04X", port))
}

func (j *job) awaitListener(hexPort string) *job {
	j.t.Helper()
	listener := regexp.MustCompile(`:` + hexPort + ` 0+:0000 0A `) // 0A is the state LISTEN
	labtest.Eventually(j.t, func() error {
		select {
		case <-j.Done():
			j.t.Fatalf("%s ended without listening: %v", j.line, j.Wait())
		default:
		}
		for _, table := range []string{"tcp", "tcp6"} {
			if text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", j.Pid(), table)); listener.Match(text) {
				return nil
			}
		}
		return fmt.Errorf("%s does not listen", j.line)
	})
	return j
}

func (j *job) output() string { return j.Stdout() + j.Stderr() }

// passes checks that the job exits 0, having printed a match for each pattern.
func (j *job) passes(patterns ...string) *job {
	j.t.Helper()
	rig.Succeed(j.Process)
	return j.printed(patterns...)
}

// fails checks that the job exits with an error and not by a signal, having
// printed a match for each pattern.
func (j *job) fails(patterns ...string) *job {
	j.t.Helper()
	if j.Exit() <= 0 {
		j.t.Fatalf("%s should exit with an error, but: %v", j.line, j.Wait())
	}
	return j.printed(patterns...)
}

// printed checks the output so far. In a pattern, ^ and $ match at each line.
func (j *job) printed(patterns ...string) *job {
	j.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(j.output()) {
			j.t.Fatalf("%s did not print %#q", j.line, pattern)
		}
	}
	return j
}

// never checks that nothing in the output so far matches pattern.
func (j *job) never(pattern string) *job {
	j.t.Helper()
	if found := regexp.MustCompile("(?m).*(" + pattern + ").*").FindString(j.output()); found != "" {
		j.t.Fatalf("%s printed %q", j.line, found)
	}
	return j
}

// positive matches a decimal number above zero.
const positive = `(?:[1-9][\d.,]*|0\.0*[1-9]\d*)`
