//go:build interop

package kernels

import (
	"flag"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/vm"
)

const root = "../.."

var (
	packages = flag.String("packages", "", "the packages whose tests run in a guest, such as \"./routing ./cm/...\", in place of the usual few")
	series   = flag.String("series", linux61.Series, "the guest's kernel for -packages: 6.1 or 6.12")
	testArgs = flag.String("flags", "", "flags for the test binaries of -packages, such as \"-test.run=Dial -test.v\"")
)

// onLinux61 gives the flags that select, in each package, the tests that CI
// runs on Linux 6.1.
var onLinux61 = map[string]string{
	"internal/netlab":   "",
	"routing":           "",
	"resolver":          "-test.run=^Test(Paths|Refusals|LinkKinds|NewNameReachesTheCache|PortsComeAndGo|ColdConnectSendsOneRequest)$",
	"test/differential": "-seeds=0-7 -networks=4",
}

// TestLinuxRunsPackages runs tests of "make test" in a guest.
func TestLinuxRunsPackages(t *testing.T) {
	kernel, selected := linux61, onLinux61
	if *packages != "" {
		kernel, selected = vm.Kernel{Series: *series}, map[string]string{}
		const withTests = `{{if or .TestGoFiles .XTestGoFiles}}{{slice .ImportPath (len .Module.Path)}}{{end}}`
		for pkg := range strings.FieldsSeq(goTool(t, append([]string{"list", "-f", withTests}, strings.Fields(*packages)...)...)) {
			selected[strings.TrimPrefix(pkg, "/")] = *testArgs
		}
		if len(selected) == 0 {
			t.Fatalf("%s has no tests", *packages)
		}
		// The guest is too slow to compile these for the tests that want them.
		labtest.Build(t, "cmd/cmctl")
		labtest.Build(t, "cmd/warpcmd")
	}
	for pkg, flags := range selected {
		t.Run(pkg, func(t *testing.T) {
			binary := filepath.Join(labtest.TempDir(t), "test")
			goTool(t, "test", "-c", "-o", binary, "./"+pkg)
			out, err := vm.Exec(t, kernel, filepath.Join(root, pkg), []string{labtest.BuildsEnv()},
				append([]string{binary, "-test.paniconexit0"}, strings.Fields(flags)...)...)
			t.Log(out)
			labtest.Check(t, err)
			if strings.Contains(out, "no tests to run") {
				t.Errorf("%q selects no test", flags)
			}
		})
	}
}

// goTool runs the go command at the root of the module, and returns its output.
func goTool(t *testing.T, args ...string) string {
	cmd := exec.CommandContext(t.Context(), labtest.Program(t, "go"), args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = root, &stderr
	cmd.Env = append(cmd.Environ(), "GOPROXY=off") // a namespace has no way out
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}
