package labtest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
)

const (
	testEnv = "WARPCM_LABTEST_TEST" // the test that this process was started for
	roleEnv = "WARPCM_LABTEST_ROLE" // the role that it was started for
)

// Main is the body of a TestMain. It runs the whole test binary, benchmarks
// included, in one new network namespace with loopback up, and exits. Where
// that is impossible the tests run in place, and those that ask for a host are
// skipped. It also lets all the tests share what [Build] builds.
func Main(m *testing.M) {
	code, err := runMain(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runMain(m *testing.M) (int, error) {
	if netlab.Inside() {
		self, err := netlab.Self()
		if err != nil {
			return 0, err
		}
		self.Close()
		return m.Run(), nil
	}
	remove, err := shareBuilds()
	if err != nil {
		return 0, err
	}
	defer remove()
	if netlab.Available() != nil {
		return m.Run(), nil
	}
	cmd := selfCommand(os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	p, err := netlab.Isolate(cmd)
	if err != nil {
		return 0, err
	}
	if code := p.ExitCode(); code >= 0 {
		return code, nil
	}
	return 0, p.Wait()
}

// Run runs f in a new process, whose network namespace is empty but for
// loopback, and gives t its output and verdict. The process runs the test
// binary again for this one test, so what the test does outside f happens
// twice. A test or subtest calls Run at most once, and may be parallel.
func Run(t *testing.T, f func(t *testing.T, self *Host)) {
	t.Helper()
	RunWith(t, func(args, env []string) (string, error) {
		if err := netlab.Available(); err != nil {
			Unavailable(t, "%v", err)
		}
		cmd := selfCommand(args...)
		cmd.Env = append(cmd.Env, env...)
		var out strings.Builder
		cmd.Stdout, cmd.Stderr = &out, &out
		p, err := netlab.Isolate(cmd)
		Check(t, err)
		err = p.Wait()
		return out.String(), err
	}, f)
}

// RunWith is like [Run], but leaves it to run to start the new process, which
// may be on another kernel. That function runs the test binary with args, adds
// env to its environment, and returns all that it printed.
func RunWith(t *testing.T, run func(args, env []string) (string, error), f func(t *testing.T, self *Host)) {
	t.Helper()
	if strings.HasPrefix(os.Getenv(testEnv)+"/", t.Name()+"/") {
		f(t, Self(t))
		return
	}
	out, err := run(testFlags(t), []string{testEnv + "=" + t.Name(), BuildsEnv()})
	log := withMargin(out)
	switch {
	case err != nil:
		t.Fatalf("%v%s", err, withMargin(progress.ReplaceAllString(out, "$1")))
	case strings.Contains(log, "--- SKIP: "+t.Name()+" ("):
		t.Skip(log)
	case !strings.Contains(log, "--- PASS: "+t.Name()+" ("):
		t.Fatalf("the test did not run in its namespace; is its name the same each time?%s", log)
	default:
		t.Log(log)
	}
}

// progress matches the lines of a verbose test that would bury a failure: those
// of tests that passed, and a run of headings, whose last names what follows.
var progress = regexp.MustCompile(`(?m)^ *--- PASS: .*\n|^(=== .*\n)+`)

// withMargin keeps tools from reading the verdicts in out as this binary's.
func withMargin(out string) string {
	return "\n| " + strings.ReplaceAll(strings.TrimSpace(out), "\n", "\n| ")
}

// testFlags returns the arguments that make the test binary run t alone.
func testFlags(t *testing.T) []string {
	levels := strings.Split(t.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	args := []string{"-test.v", "-test.paniconexit0"}
	flag.Visit(func(f *flag.Flag) {
		switch value := f.Value.String(); {
		case f.Name == "test.run":
			if asked := strings.Split(value, "/"); len(asked) > len(levels) {
				levels = append(levels, asked[len(levels):]...)
			}
		case f.Name == "test.short", f.Name == "test.skip", f.Name == "test.gocoverdir", !strings.HasPrefix(f.Name, "test."):
			args = append(args, "-"+f.Name+"="+value)
		}
	})
	if deadline, ok := t.Deadline(); ok {
		// The inner process must time out first, for its stacks are the useful ones.
		args = append(args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	return append(args, "-test.run="+strings.Join(levels, "/"))
}

// Roles names the functions that the test binary can run as processes of their
// own. Call it first in TestMain. In a process started from [RoleCommand] it
// runs that role and exits, with status 1 if the role returns an error.
func Roles(roles map[string]func(args []string) error) {
	name, ok := os.LookupEnv(roleEnv)
	if !ok {
		return
	}
	err := errors.New("no such role")
	if role := roles[name]; role != nil {
		err = role(os.Args[1:])
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// RoleCommand returns the command that runs one of the [Roles], for
// [Host.Start].
func RoleCommand(name string, args ...string) *exec.Cmd {
	cmd := selfCommand(args...)
	cmd.Args[0] = name
	cmd.Env = append(cmd.Env, roleEnv+"="+name)
	return cmd
}

// selfCommand runs the test binary by a path that works for any user.
func selfCommand(args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe",
		Args: append([]string{os.Args[0]}, args...),
		Env:  append(os.Environ(), promptExit()),
	}
}

// NeedUsers calls [Unavailable] unless processes can be started as other users,
// which takes real root.
func NeedUsers(t testing.TB) {
	t.Helper()
	ids, _ := os.ReadFile("/proc/self/uid_map")
	if fields := strings.Fields(string(ids)); os.Geteuid() != 0 || len(fields) == 3 && fields[2] == "1" {
		Unavailable(t, "only root can run processes as other users")
	}
}
