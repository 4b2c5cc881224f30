package e2e

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

// TestInstalledProgramsAndAnotherModule does what a user does after cloning:
// installs the commands, and writes a program that imports the client.
func TestInstalledProgramsAndAnotherModule(t *testing.T) {
	self, bin, module := labtest.Self(t), t.TempDir(), t.TempDir()
	clone, err := filepath.Abs("../..")
	labtest.Check(t, err)
	goTool := func(dir string, args ...string) {
		cmd := exec.CommandContext(t.Context(), labtest.Program(t, "go"), args...)
		cmd.Dir = dir
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOBIN="+bin, "GOPROXY=off", "GOWORK=off")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, out)
		}
	}
	goTool(clone, "install", "-buildvcs=false", "./cmd/...")

	sums, err := os.ReadFile(filepath.Join(clone, "go.sum"))
	labtest.Check(t, err)
	goMod := fmt.Appendf(nil, "module example.com/importer\ngo 1.26.0\nrequire %[1]s v0.0.0\nreplace %[1]s => %[2]q\n", "github.com/warpcm/warpcm", clone)
	labtest.Check(t, os.CopyFS(module, os.DirFS("testdata/importer")))
	labtest.Check(t, os.WriteFile(filepath.Join(module, "go.sum"), sums, 0o644))
	labtest.Check(t, os.WriteFile(filepath.Join(module, "go.mod"), goMod, 0o644))
	goTool(module, "install", "-buildvcs=false", "-mod=mod", ".")

	for _, name := range []string{"warpcmd", "cmctl"} {
		file, err := elf.Open(filepath.Join(bin, name))
		labtest.Check(t, err)
		if file.Section(".interp") != nil {
			t.Errorf("%s needs a dynamic loader", name)
		}
		labtest.Check(t, file.Close())
	}

	// From here on, nothing knows where the clone is, or finds any program.
	t.Chdir(t.TempDir())
	t.Setenv("PATH", "")
	cmctl, socket := filepath.Join(bin, "cmctl"), rig.Daemon(t, self, filepath.Join(bin, "warpcmd"))
	echo := self.Start(exec.Command(cmctl, "--socket", socket, "--json", "listen", "127.0.0.1:0", "--echo", "--count", "1"))
	addr := echo.Await(`"local":"(.*?)"`)[1]
	if got := self.Start(exec.Command(filepath.Join(bin, "importer"), socket, addr)).Succeed(); got != "from another module\n" {
		t.Errorf("the other module's program printed %q", got)
	}
	echo.Succeed()
	if got := self.Start(exec.Command(cmctl, "demo")).Succeed(); !strings.Contains(got, "probe") {
		t.Errorf("the demo made no hosts to probe:\n%s", got)
	}
}
