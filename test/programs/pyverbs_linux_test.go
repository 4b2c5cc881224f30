//go:build programs

package programs

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

var pyverbsSeed = flag.Int("pyverbs-seed", 1, "seed for the attributes that rdma-core's Python tests draw")

// pyverbsResult matches what a case printed, its outcome and its name.
var pyverbsResult = regexp.MustCompile(`(?ms)(.*?)^RESULT (\w+) (\S+)\n`)

// TestPyverbs runs all of rdma-core's own tests. Those that are listed must pass,
// and each of the others must pass or skip itself.
func TestPyverbs(t *testing.T) {
	const (
		python  = "/usr/bin/python3" // the one that has Debian's modules
		source  = "/usr/share/doc/rdma-core/tests"
		longest = 5 * time.Minute
	)
	h, _ := twoHosts(t)
	if _, err := os.Stat(source); err != nil || exec.CommandContext(t.Context(), python, "-c", "import pyverbs").Run() != nil {
		labtest.Unavailable(t, "python3-pyverbs is not installed, or its tests in %s are not", source)
	}
	script, err := os.ReadFile("testdata/pyverbs_cases.py")
	labtest.Check(t, err)
	list, err := os.ReadFile("testdata/pyverbs_passes.txt")
	labtest.Check(t, err)
	missing := strings.Fields(string(list))

	j := h.start(fmt.Sprint(python, " ", h.writeFile("pyverbs_cases.py", script), " ", source, " ", *pyverbsSeed, " ", server4))
	select {
	case <-j.Done():
	case <-time.After(longest):
		t.Fatalf("the cases are still running after %v", longest)
	}
	counts := map[string]int{}
	for _, match := range pyverbsResult.FindAllStringSubmatch(j.Succeed(), -1) {
		output, outcome, name := match[1], match[2], match[3]
		counts[outcome]++
		i := slices.Index(missing, name)
		listed := i >= 0
		if listed {
			missing = slices.Delete(missing, i, i+1)
		}
		switch {
		case outcome == "pass" && !listed:
			t.Logf("%s passes: add it to testdata/pyverbs_passes.txt", name)
		case outcome != "pass" && (listed || outcome != "skip"):
			t.Errorf("%s: %s\n%s", name, outcome, output)
		}
	}
	if len(missing) > 0 {
		t.Errorf("these cases did not run: %v", missing)
	}
	t.Log(counts)
}
