//go:build programs

package programs

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func testingPage(t *testing.T) string {
	page, err := os.ReadFile("../../docs/testing.md")
	labtest.Check(t, err)
	return string(page)
}

// TestTestingPage runs the page's commands in one shell, as nobody, and compares what they
// print. Two need more than that user has: the packages are only checked to be installed,
// and make runs beforehand, in a copy of the source.
func TestTestingPage(t *testing.T) {
	t.Parallel()
	h := newHost(t, "ci")
	h.env = []string{"WARPCM_LOG=", "WARPCM_EMBEDDED=1"}
	prepare := func(script string) {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir, cmd.Env = h.dir, append(cmd.Environ(), "GOPROXY=off", "MAKEFLAGS=")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
	}
	copySource := exec.CommandContext(t.Context(), "sh", "-ec",
		`tar -C ../.. --exclude=./.git --exclude=./bin --exclude=./lib -c . | tar -C "$0" --no-overwrite-dir -x`, h.dir)
	labtest.Check(t, copySource.Run())

	script, want := "exec 2>&1\n", ""
	for _, block := range regexp.MustCompile("(?s)```(sh|console)\n(.*?)```").FindAllStringSubmatch(testingPage(t), -1) {
		if packages, ok := strings.CutPrefix(block[2], "sudo apt-get install -y "); ok {
			prepare(labtest.Program(t, "dpkg") + " -s " + packages)
			continue
		}
		for line := range strings.Lines(block[2]) {
			switch command, isCommand := strings.CutPrefix(line, "$ "); {
			case block[1] == "sh":
				script += line
			case isCommand && strings.HasPrefix(command, "make "):
				prepare(command)
			case isCommand:
				script += command
			default:
				want += linePattern(line)
			}
		}
	}
	got := h.startPlain("/bin/sh", "-c", script).Succeed()
	if !strings.Contains(want, "status") || !regexp.MustCompile(`\A`+want+`\z`).MatchString(got) {
		t.Errorf("the commands printed\n%s\nwhich does not match\n%s", got, want)
	}
}

// linePattern matches a line of a transcript. "..." stands for any text, or alone for any lines.
func linePattern(line string) string {
	if line == "...\n" {
		return `(?:.*\n)*`
	}
	return `[ \t]*` + strings.NewReplacer(`\.\.\.`, `.*`, " ", `[ \t]+`).Replace(regexp.QuoteMeta(line))
}

func TestTestingPageCoversTheGrammar(t *testing.T) {
	page := testingPage(t)
	for _, point := range fault.Points() {
		if !strings.Contains(page, "`"+string(point)+"`") {
			t.Errorf("the page lacks %s", point)
		}
	}
	examples := regexp.MustCompile("(?m)^\\| `(\\w+:.*?)`").FindAllStringSubmatch(page, -1)
	for _, example := range examples {
		_, err := fault.Parse(example[1])
		labtest.Check(t, err)
	}
	if len(examples) == 0 {
		t.Error("found no example")
	}
}
