//go:build systems

package systems

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

var forWindows = []string{"GOOS=windows", "GOARCH=amd64"}

// startWine makes a Wine prefix whose server runs in the host, and returns a
// function that gives the command for a Windows program.
func startWine(t *testing.T, host *labtest.Host) func(args ...string) *exec.Cmd {
	loader, server := labtest.Program(t, "/usr/lib/wine/wine64"), labtest.Program(t, "/usr/lib/wine/wineserver64")
	assembler, linker := labtest.Program(t, "x86_64-w64-mingw32-as"), labtest.Program(t, "x86_64-w64-mingw32-ld")
	prefix := t.TempDir()
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Env = []string{"WINEPREFIX=" + prefix, "HOME=" + prefix, "TMPDIR=" + prefix, "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe="}
		return cmd
	}

	// Wine's services keep the output of the program that starts them, so it
	// must not be a pipe. They end with the server.
	log, err := os.Create(filepath.Join(prefix, "log"))
	labtest.Check(t, err)
	defer log.Close()
	run := func(program string, args ...string) error {
		cmd := command(program, args...)
		cmd.Stdout, cmd.Stderr = log, log
		p, err := host.Host.Start(cmd)
		if err != nil {
			return err
		}
		return p.Wait()
	}
	t.Cleanup(func() {
		for _, flag := range []string{"--kill", "--wait"} { // for this prefix alone
			_ = command(server, flag).Run()
		}
	})
	labtest.Check(t, run(server, "--persistent=120"))
	if err := run(loader, "wineboot", "--init"); err != nil {
		said, _ := os.ReadFile(log.Name())
		t.Fatalf("wineboot: %v\n%s", err, said)
	}

	// Go's runtime needs ProcessPrng, which Wine 8 lacks. This library forwards
	// it to the older call that does the same.
	definition, object := filepath.Join(prefix, "prng.def"), filepath.Join(prefix, "empty.o")
	labtest.Check(t, os.WriteFile(definition, []byte("LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"), 0o644))
	host.Run(assembler, "-o", object, os.DevNull)
	host.Run(linker, "--shared", "-e", "0", "-o", filepath.Join(prefix, "drive_c/windows/system32/bcryptprimitives.dll"), object, definition)

	return func(args ...string) *exec.Cmd { return command(loader, args...) }
}

func TestWine(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	wine := startWine(t, n.host)
	cmctl := goTool(t, "cmctl.exe", forWindows, "build", "cmd/cmctl")
	n.command = func(args ...string) *exec.Cmd { return wine(append([]string{cmctl}, args...)...) }
	n.refused = []string{"change notifications"}

	t.Run("cold neighbour", n.testColdNeighbor)
	t.Run("silent neighbour", func(t *testing.T) { n.wantFailure(t, "unreachable", "resolve", "192.0.2.9") })
	t.Run("tables", func(t *testing.T) {
		want(t, n.start(t, "--json", "ports").Succeed(), object{"name": "eth0", "type": "ethernet", "state": "up", "hardware_addr": "02:00:00:00:00:01"})
		if out := n.start(t, "neigh").Succeed(); !strings.Contains(out, gatewayMAC) {
			t.Errorf("the gateway is not among the neighbours:\n%s", out)
		}
	})
	t.Run("IPv4", func(t *testing.T) { n.testConnections(t, host4, peer4) })
	t.Run("IPv6", func(t *testing.T) {
		n := *n
		n.refused = append(n.refused, "route look-ups") // Wine has only IPv4's table
		n.testConnections(t, host6, peer6)
	})
	t.Run("errors", n.testErrors)

	t.Run("other commands", func(t *testing.T) {
		want(t, n.start(t, "--json", "demo").Succeed(), object{"name": "close", "status": "ok"})
		port := n.peer.start(t, "--json", "listen", ":0").Await(`"tcp_port":(\d+)`)[1]
		want(t, n.start(t, "--json", "doctor", peer4+":"+port).Succeed(), object{"step": "nop"})
	})
	t.Run("bench", func(t *testing.T) {
		peer := peer4 + ":" + n.peer.start(t, "--json", "bench", "serve", ":0").Await(`"tcp_port":(\d+)`)[1]
		for kind, limit := range map[string]string{"lat": "--duration=100ms", "bw": "--duration=100ms", "connect": "--count=20"} {
			want(t, n.start(t, "--json", "bench", kind, peer, limit).Succeed(), object{"bench": kind})
		}
	})
	t.Run("what needs Linux", func(t *testing.T) {
		daemon := n.host.For(t).Start(wine(goTool(t, "warpcmd.exe", forWindows, "build", "cmd/warpcmd")))
		if status := daemon.Exit(); status != 1 {
			t.Errorf("warpcmd exited with %d", status)
		}
		for _, said := range []string{
			daemon.Stderr(),
			n.wantFailure(t, "invalid", "run", "rping"),
			n.wantFailure(t, "invalid", "resolve", peer4, "--mark", "7"),
			n.wantFailure(t, "no_daemon", "conns"),
		} {
			if !strings.Contains(said, "needs Linux") {
				t.Errorf("%q does not say that it needs Linux", said)
			}
		}
	})
	for _, pkg := range []string{"api/cmerr", "routing"} {
		t.Run("go test "+pkg, func(t *testing.T) {
			out := n.host.For(t).Start(wine(goTool(t, "test.exe", forWindows, "test", "-c", pkg), "-test.v")).Succeed()
			if !strings.Contains(out, "Windows") {
				t.Errorf("no test for Windows ran:\n%s", out)
			}
		})
	}
}
