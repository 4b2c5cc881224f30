//go:build compat

package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			t.Fatalf("%v: %s", err, exit.Stderr)
		}
		labtest.Check(t, err)
		return v
	}
}

// release returns the folder with the last release's src and bin.
func release(t *testing.T) string {
	return strings.TrimSpace(string(must(exec.Command("../api/release").Output())(t)))
}

// The release's tests of cm/server are a gRPC client with hosted QPs, and its
// Python example is another.
func TestTheReleasesClientsWithThisDaemon(t *testing.T) {
	daemon := labtest.Build(t, "cmd/warpcmd")
	// These reach into the daemon's process: for the errors of Start and Shutdown, its logger, and its name server.
	inProcess := []string{"TestTheSocketFile", "TestAStopIsBounded", "TestTheLogIsLimitedAndHoldsNoPrivateData", "TestResolveGivesEveryAddress"}
	runTests(t, filepath.Join(release(t), "src"), daemon, inProcess, "cm/server", "cm/client", "cm/rdmacm", "examples/python")
}

func TestTheseClientsWithTheReleasesDaemon(t *testing.T) {
	tree, old := must(filepath.Abs("../.."))(t), release(t)
	// A later test of cm/rdmacm may be about something that was mended in the daemon.
	known := testNames(t, filepath.Join(old, "src/cm/rdmacm"))
	later := slices.DeleteFunc(testNames(t, filepath.Join(tree, "cm/rdmacm")), func(name string) bool { return slices.Contains(known, name) })
	later = append(later, "TestADaemonWithoutDescriptorsSaysSo") // as this one of cm/client is
	runTests(t, tree, filepath.Join(old, "bin/warpcmd"), later, "cm/client", "cm/rdmacm")
}

func testNames(t *testing.T, dir string) (names []string) {
	for _, file := range must(filepath.Glob(filepath.Join(dir, "*_test.go")))(t) {
		for _, m := range regexp.MustCompile(`(?m)^func (Test\w+)`).FindAllSubmatch(must(os.ReadFile(file))(t), -1) {
			names = append(names, string(m[1]))
		}
	}
	return names
}

// runTests runs the tests of some packages of a source tree, in which a cm/server
// that starts the program daemon takes the place of the real one.
func runTests(t *testing.T, tree, daemon string, skip []string, packages ...string) {
	replace := map[string]string{}
	for _, file := range must(filepath.Glob(filepath.Join(tree, "cm/server/*.go")))(t) {
		if !bytes.Contains(must(os.ReadFile(file))(t), []byte("package server_test\n")) {
			replace[file] = "" // as if it were deleted
		}
	}
	replace[filepath.Join(tree, "cm/server/server.go")] = must(filepath.Abs("testdata/server.go"))(t)
	// TestMetrics looks up each of the daemon's metrics in the manual, and only today's has them all.
	metricsTest, patched := filepath.Join(tree, "cm/server/operations_linux_test.go"), filepath.Join(t.TempDir(), "patched.go")
	const manual = "../../docs/operations.md"
	source := bytes.ReplaceAll(must(os.ReadFile(metricsTest))(t), []byte(manual), []byte(must(filepath.Abs(manual))(t)))
	labtest.Check(t, os.WriteFile(patched, source, 0o600))
	replace[metricsTest] = patched
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	labtest.Check(t, os.WriteFile(overlay, must(json.Marshal(map[string]any{"Replace": replace}))(t), 0o600))

	for _, pkg := range packages {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-timeout=5m", "-vet=off", "-overlay", overlay,
				"-skip", "^("+strings.Join(skip, "|")+")$|/^embedded$", "./"+pkg) // those subtests use no daemon
			cmd.Dir = tree
			cmd.Env = append(cmd.Environ(), "WARPCM_OTHER_DAEMON="+daemon)
			if out, err := cmd.CombinedOutput(); err != nil || bytes.Contains(out, []byte("[no test")) {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}

// A program of each version keeps its listener and its connection while the
// daemon is upgraded, and then downgraded.
func TestProgramsOutliveAnUpgrade(t *testing.T) {
	bin := filepath.Join(release(t), "bin")
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		old, current := filepath.Join(bin, "warpcmd"), labtest.Build(t, "cmd/warpcmd")
		socket, daemon := rig.StartDaemon(t, self, old)
		ctx, m := rig.Context(t), rig.Manager(t, socket)
		admin := must(client.OpenAdmin(ctx, client.Config{Socket: socket}))(t)
		defer admin.Close()
		const oldAddr, newAddr = "127.0.0.1:7174", "127.0.0.1:7175"
		l := must(m.Listen(ctx, newAddr, cm.ListenConfig{}))(t)
		oldListener := self.Start(exec.Command(filepath.Join(bin, "cmctl"), "listen", oldAddr, "--socket", socket))
		oldListener.Await("listening")
		lasting := must(m.Dial(ctx, oldAddr, cm.Params{}))(t)
		oldListener.Await("established")

		for i, program := range []string{current, old} {
			labtest.Check(t, daemon.Signal(syscall.SIGTERM))
			daemon.Succeed()
			daemon = self.Start(exec.Command(program, "--socket", socket))
			daemon.Await("listening")
			labtest.Eventually(t, func() error {
				if list := must(admin.Connections(ctx))(t); len(list) != 4 {
					return fmt.Errorf("the daemon holds %+v, not two listeners and the two ends of a connection", list)
				}
				return nil
			})
			message := fmt.Sprint("message-", i)
			labtest.Check(t, lasting.Send(ctx, []byte(message)))
			oldListener.Await(message)

			oldDialer := self.Start(exec.Command(filepath.Join(bin, "cmctl"), "connect", newAddr, "--send", message, "--socket", socket))
			conn := must(must(l.Next(ctx))(t).Accept(ctx, cm.Params{}))(t)
			if got := must(conn.RecvMessage(ctx))(t); string(got) != message {
				t.Errorf("got %q, want %q", got, message)
			}
			if _, err := conn.RecvMessage(ctx); !errors.Is(err, io.EOF) {
				t.Errorf("the connection ended with %v", err)
			}
			labtest.Check(t, conn.Close())
			oldDialer.Succeed()
		}
	})
}

func TestInspectingAcrossReleases(t *testing.T) {
	bin := filepath.Join(release(t), "bin")
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		cmctl, old := labtest.Build(t, "cmd/cmctl"), rig.Daemon(t, self, filepath.Join(bin, "warpcmd"))
		for _, line := range []string{"conns show 1", "conns --program rping", "top", "regions", "status"} {
			p := self.Start(exec.Command(cmctl, append(strings.Fields(line), "--socket", old)...))
			if status := p.Exit(); status != 1 || p.Stdout() != "" || !strings.Contains(p.Stderr(), "too old") {
				t.Errorf("cmctl %s with the release's daemon: exit status %d\n%s%s", line, status, p.Stdout(), p.Stderr())
			}
		}
		self.Start(exec.Command(cmctl, "conns", "--socket", old)).Succeed()

		ctx, socket := rig.Context(t), rig.Daemon(t, self, labtest.Build(t, "cmd/warpcmd"))
		oldListener := self.Start(exec.Command(filepath.Join(bin, "cmctl"), "listen", "127.0.0.1:7174", "--socket", socket))
		oldListener.Await("listening")
		conn := must(rig.Manager(t, "").Dial(ctx, "127.0.0.1:7174", cm.Params{}))(t)
		oldListener.Await("established")
		admin := must(client.OpenAdmin(ctx, client.Config{Socket: socket}))(t)
		defer admin.Close()
		in := must(admin.Inspect(ctx, must(admin.Connections(ctx))(t)[1].ID))(t)[0]
		if in.Owner != client.OwnerTooOld || in.HasEngine || in.Snapshot.TCP.BytesReceived == 0 || in.Connection.Program != "cmctl" {
			t.Errorf("the release's client gives %+v", in)
		}
		labtest.Check(t, conn.Send(ctx, []byte("unharmed")))
		oldListener.Await("unharmed")
	})
}
