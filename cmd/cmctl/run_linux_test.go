package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// emptyLibraries makes dir pass for the libraries' folder, so that these tests
// need no C compiler. The loader warns of the files and goes on. test/programs
// has the real ones.
func emptyLibraries(t *testing.T, dir string) string {
	labtest.Check(t, os.MkdirAll(dir, 0o755))
	for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1", "libwarpcm-core.so"} {
		labtest.Check(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	return dir
}

// runHost returns a host whose cmctl finds libraries in lib, and inherits none
// of the variables that run sets.
func runHost(t *testing.T) (h *host, lib string) {
	t.Parallel()
	h, _ = twoHosts(t)
	lib = emptyLibraries(t, labtest.TempDir(t))
	h.env = []string{"WARPCM_LIB=" + lib, "LD_PRELOAD=", "LD_LIBRARY_PATH=", "ASAN_OPTIONS=", "WARPCM_DEV=", "WARPCM_IWARP=", "WARPCM_EMBEDDED=",
		"WARPCM_TCP_PORTS=", "WARPCM_CONFIRM_SENDS=", "WARPCM_FAIL="}
	return h, lib
}

// shell runs a script, in which "$0" is cmctl, and returns its output.
func (h *host) shell(script string) string {
	h.t.Helper()
	cmctl := h.command()
	cmd := exec.Command("sh", "-ec", script, cmctl.Path)
	cmd.Env = cmctl.Env
	return h.Start(cmd).Succeed()
}

var runVariable = regexp.MustCompile(`(?m)^(LD_PRELOAD|LD_LIBRARY_PATH|ASAN_OPTIONS|WARPCM_(?:SOCKET|EMBEDDED|DEV|IWARP|TCP_PORTS|CONFIRM_SENDS|FAIL))=(.+)$`)

// variables picks those that run sets from the output of env(1).
func variables(env string) object {
	found := object{}
	for _, match := range runVariable.FindAllStringSubmatch(env, -1) {
		found[match[1]] = match[2]
	}
	return found
}

func wantVariables(t *testing.T, what string, got, want object) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestRunBecomesTheProgram(t *testing.T) {
	h, _ := runHost(t)
	for _, line := range []string{"run --", "run"} {
		j := h.run(line, "sh", "-c", `echo $$ "$@"; exit 7`, "sh", "--json=no", "--help", "--", "--dev")
		if want := strconv.Itoa(j.Pid()) + " --json=no --help -- --dev\n"; j.Exit() != 7 || j.Stdout() != want {
			t.Errorf("%s: status %d and %q, want 7 and %q", line, j.Exit(), j.Stdout(), want)
		}
	}

	script := filepath.Join(t.TempDir(), "script")
	labtest.Check(t, os.WriteFile(script, []byte(`echo "got $1"`), 0o755))
	if got := h.run("run", script, "it").Succeed(); got != "got it\n" {
		t.Errorf("a script without #! printed %q", got)
	}
}

func TestRunVariables(t *testing.T) {
	h, lib := runHost(t)
	h.env = append(h.env, "LD_PRELOAD=/mine/a.so /usr/lib/libibverbs.so.1:b.so", "LD_LIBRARY_PATH=/it's $mine\t`x`:", "ASAN_OPTIONS=detect_leaks=0")
	want := object{
		"LD_PRELOAD":      "/mine/a.so:b.so:" + lib + "/libibverbs.so.1:" + lib + "/librdmacm.so.1",
		"LD_LIBRARY_PATH": lib + ":/it's $mine\t`x`:",
		"ASAN_OPTIONS":    "verify_asan_link_order=0:detect_leaks=0",
		"WARPCM_EMBEDDED": "1", "WARPCM_DEV": "eth0", "WARPCM_IWARP": "1",
		"WARPCM_TCP_PORTS": "40000-40099", "WARPCM_CONFIRM_SENDS": "1", "WARPCM_FAIL": "reg_mr:errno=eio,nth=2;send",
	}
	const flags = " --embedded --iwarp --dev eth0 --tcp-ports 40000-40099 --confirm-sends --fail reg_mr:errno=EIO,nth=2 --fail send"
	wantVariables(t, "run", variables(h.run("run"+flags+" env").Succeed()), want)
	wantVariables(t, "JSON", h.run("run --print-env"+flags).last(exitOK), want)
	wantVariables(t, "eval", variables(h.shell(`eval "$("$0" run --print-env`+flags+`)"; env`)), want)
	wantVariables(t, "nested", variables(h.shell(`"$0" run`+flags+` "$0" run env`)), want)

	delete(want, "WARPCM_IWARP")
	delete(want, "WARPCM_CONFIRM_SENDS")
	delete(want, "WARPCM_FAIL")
	want["WARPCM_DEV"], want["WARPCM_TCP_PORTS"] = "lo", "7-7"
	wantVariables(t, "nested, with flags", variables(h.shell(`"$0" run`+flags+` "$0" run --iwarp=false --confirm-sends=false --tcp-ports 7 --fail none --dev lo env`)), want)
}

func TestRunRefusesBadPorts(t *testing.T) {
	h, _ := runHost(t)
	for _, ports := range []string{"0-9", "9-8", "1-65536", "1-", "-1", "1-2-3", "1,2", "http"} {
		for _, line := range []string{`"$0" run --tcp-ports=` + ports, "WARPCM_TCP_PORTS=" + ports + ` "$0" run`} {
			got := h.shell(line + ` echo started 2>&1 || echo "status $?"`)
			if strings.Contains(got, "started") || !strings.Contains(got, "such as 40000-40099") || !strings.Contains(got, "status 2") {
				t.Errorf("%s printed:\n%s", line, got)
			}
		}
	}
}

func TestRunRefusesBadFaults(t *testing.T) {
	h, _ := runHost(t)
	for line, want := range map[string]string{
		`"$0" run --fail send --fail reg_mr:nth=x`: `--fail: bad fault "reg_mr:nth=x": nth must be a whole number`,
		`"$0" run --fail ""`:                       "the SPEC is empty",
		`WARPCM_FAIL=cut "$0" run`:                 `WARPCM_FAIL: bad fault "cut": cut needs`,
	} {
		got := h.shell(line + ` echo started 2>&1 || echo "status $?"`)
		if strings.Contains(got, "started") || !strings.Contains(got, want) || !strings.Contains(got, "for example, ") || !strings.Contains(got, "status 2") {
			t.Errorf("%s printed:\n%s", line, got)
		}
	}
}

func TestRunChoosesTheDaemon(t *testing.T) {
	h, _ := runHost(t)
	socket := h.startDaemon()
	for script, want := range map[string]string{
		`"$0" run --socket warpcm.sock env`:                                             socket + ",",
		`WARPCM_SOCKET=warpcm.sock "$0" run env`:                                        socket + ",",
		`WARPCM_EMBEDDED=1 "$0" --socket warpcm.sock run env`:                           socket + ",",
		`WARPCM_SOCKET=/nowhere "$0" run --embedded env`:                                ",1",
		`export WARPCM_SOCKET=/nowhere; eval "$("$0" run --embedded --print-env)"; env`: ",1",
	} {
		env := variables(h.shell("cd " + filepath.Dir(socket) + "; " + script))
		daemon, _ := env["WARPCM_SOCKET"].(string)
		embedded, _ := env["WARPCM_EMBEDDED"].(string)
		if got := daemon + "," + embedded; got != want {
			t.Errorf("%s: socket and embedded are %q, want %q", script, got, want)
		}
	}
	h.run("run --dev eth1 true").fails("invalid", `no port named "eth1"`)
	h.global = []string{"--socket", socket + "x"}
	h.run("run true").fails("no_daemon", socket+"x")
}

func TestRunFindsLibrariesBesideItsRealFile(t *testing.T) {
	h, _ := runHost(t)
	root := labtest.TempDir(t)
	h.env = append(h.env, "WARPCM_LIB=", "ROOT="+root)
	h.shell(`mkdir -p "$ROOT/my tools/bin"; cp "$0" "$ROOT/my tools/bin/cmctl"; ln -s "my tools/bin/cmctl" "$ROOT/link"`)
	lib := filepath.Join(root, "my tools/lib/warpcm")
	got := h.shell(`"$ROOT/link" run --embedded true 2>&1 || echo "status $?"`)
	for _, want := range []string{lib + " has no libibverbs.so.1", "make build", "libibverbs-dev", "WARPCM_LIB", "status 1"} {
		if !strings.Contains(got, want) {
			t.Errorf("without libraries, %q is not in:\n%s", want, got)
		}
	}

	emptyLibraries(t, lib)
	wantVariables(t, "with libraries", variables(h.shell(`"$ROOT/link" run --embedded env`)), object{
		"LD_PRELOAD": "libibverbs.so.1:librdmacm.so.1", "LD_LIBRARY_PATH": lib,
		"ASAN_OPTIONS": "verify_asan_link_order=0", "WARPCM_EMBEDDED": "1",
	})
}

func TestRunFailures(t *testing.T) {
	h, lib := runHost(t)
	h.run("run no-such-program").fails("invalid", `"no-such-program": executable file not found`)
	h.run("run /no/such/program").fails("invalid", "no such file")
	h.run("run", filepath.Join(lib, "librdmacm.so.1")).fails("permission", "cannot run")
	h.run("run --dev eth1 true").fails("invalid", `no port named "eth1"`)
	if j := h.run("run --print-env true"); j.Exit() != exitUsage {
		t.Errorf("--print-env with a program: status %d", j.Exit())
	}

	for _, name := range []string{"a:b", "a;b", "$LIB"} {
		h.env = append(h.env, "WARPCM_LIB="+emptyLibraries(t, filepath.Join(lib, name)))
		h.run("run true").fails("invalid", "the dynamic loader cannot use")
	}

	h.env = append(h.env, "WARPCM_LIB="+lib)
	h.opts = []netlab.Option{netlab.Caps()}
	core := filepath.Join(lib, "libwarpcm-core.so")
	labtest.Check(t, os.Chmod(core, 0))
	h.run("run true").fails("permission", core)
	labtest.Check(t, os.Remove(core))
	h.run("run true").fails("invalid", "has no libwarpcm-core.so")
}

// The program starts as it would without cmctl.
func TestRunPassesOnSignalsLimitsAndDescriptors(t *testing.T) {
	h, _ := runHost(t)
	for _, traps := range []string{":", "trap '' HUP INT"} {
		var states []string
		for _, prefix := range []string{"", `"$0" run --embedded`} {
			states = append(states, h.shell(traps+`; ulimit -Sn 100; exec 7</dev/null
				`+prefix+` grep -hE '^(SigIgn|Max open)' /proc/self/status /proc/self/limits
				`+prefix+` ls /proc/self/fd`))
		}
		if states[0] != states[1] {
			t.Errorf("after %s, the program has\n%s\nand should have\n%s", traps, states[1], states[0])
		}
	}

	cmd := exec.Command("env", append([]string{"--block-signal=USR1"}, h.command("run", "grep", "SigBlk", "/proc/self/status").Args...)...)
	cmd.Env = h.command().Env
	if exec.Command("env", "--block-signal=USR1", "true").Run() != nil {
		labtest.Unavailable(t, "env has no --block-signal")
	}
	mask := strings.Fields(h.Start(cmd).Succeed())[1]
	if got, err := strconv.ParseUint(mask, 16, 64); err != nil || got != 1<<(unix.SIGUSR1-1) {
		t.Errorf("the mask is %s, want only SIGUSR1", mask)
	}
}
