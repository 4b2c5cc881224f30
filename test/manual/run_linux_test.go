package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// python is Debian's, the only one that sees python3-grpcio.
const python = "/usr/bin/python3"

// daemonReady is in the line that warpcmd logs once its socket takes calls.
const daemonReady = "msg=listening"

var (
	onNode2   = regexp.MustCompile(`# on node2\b`)
	underRun  = regexp.MustCompile(`cmctl run\b(?:.* -- ([\w.-]+)\s)?`)
	hasPython = regexp.MustCompile(`\bpython3 `)
)

func TestMain(m *testing.M) { labtest.Main(m) }

// TestPages runs each page's commands from top to bottom, on two new hosts.
func TestPages(t *testing.T) {
	built := build(t)
	for _, p := range pages(t) {
		if slices.ContainsFunc(p.blocks, block.runs) {
			name := strings.TrimSuffix(path.Base(p.path), ".md")
			if p.path == index {
				name = "index"
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				runPage(t, p, built)
			})
		}
	}
}

// build runs "make build" once for all pages, and returns where bin/ and lib/ are.
func build(t *testing.T) (built string) {
	labtest.Program(t, "make")
	built = labtest.TempDir(t)
	s := startShell(t, labtest.Self(t), built, "CFLAGS=-O0")
	s.start("command make build; exit") // A first build can take longer than labtest.Patience.
	if s.Wait() != nil {
		t.Fatalf("make build:\n%s", s.output())
	}
	labtest.Check(t, os.Symlink(python, built+"/bin/python3"))
	return built
}

func runPage(t *testing.T, p page, built string) {
	scratch := labtest.TempDir(t)
	for _, name := range []string{"/bin", "/lib"} {
		labtest.Check(t, os.Symlink(built+name, scratch+name))
	}
	library, err := filepath.Abs(root + "/python")
	labtest.Check(t, err)
	env := []string{
		"PATH=" + built + "/bin:" + os.Getenv("PATH") + ":/usr/sbin:/sbin",
		"PYTHONPATH=" + library, "PYTHONUNBUFFERED=1", "PYTHONDONTWRITEBYTECODE=1",
	}
	host1, host2 := labtest.NewHost(t, "node1"), labtest.NewHost(t, "node2")
	labtest.Pair(host1, host2, 1500)
	node1, node2 := startShell(t, host1, scratch, env...), startShell(t, host2, scratch, env...)

	for _, b := range p.blocks {
		if b.has("file") {
			labtest.Check(t, os.WriteFile(filepath.Join(scratch, b.marks["file"]), []byte(b.text), 0o644))
		}
		if !b.runs() {
			continue
		}
		commands, err := b.commands()
		labtest.Check(t, err)
		for _, c := range commands {
			t.Logf("%s:%d: %s", p.path, c.line, strings.TrimSpace(c.text))
			need(t, c.text, built)
			if onNode2.MatchString(c.text) {
				node2.follow(b, c)
			} else {
				node1.follow(b, c)
			}
		}
	}
}

// need ends the test if a command needs what the shell cannot find to be missing.
func need(t *testing.T, command, built string) {
	if m := underRun.FindStringSubmatch(command); m != nil {
		if _, err := os.Stat(built + "/lib/warpcm"); err != nil {
			labtest.Unavailable(t, "the rest of the page needs the C libraries; \"make -C dropin check\" says what to install")
		}
		if m[1] != "" {
			labtest.Program(t, m[1])
		}
	}
	if hasPython.MatchString(command) {
		const find = "import importlib.util as u; assert all(map(u.find_spec, ['grpc', 'google.protobuf', 'numpy']))"
		if exec.Command(python, "-c", find).Run() != nil {
			labtest.Unavailable(t, "the rest of the page needs Debian's python3-grpcio, python3-protobuf and python3-numpy")
		}
	}
}

// follow runs one of a block's commands, and ends the test unless it does what the page says.
func (s *shell) follow(b block, c command) {
	compare := func(shown string) error {
		if got := s.output(); b.language == "console" && !matches(shown, got, b.has("varies")) {
			return fmt.Errorf("line %d printed:\n%sbut the page shows:\n%s", c.line, got, c.shown)
		}
		return nil
	}
	attempt := func() error {
		if !s.run(c.text) && !b.has("fails") {
			return fmt.Errorf("line %d failed:\n%s", c.line, s.output())
		}
		return compare(c.shown)
	}
	switch {
	case background.MatchString(c.text):
		before := s.listeners()
		s.run(c.text)
		labtest.Eventually(s.t, func() error {
			if c.shown != "" {
				return compare(c.shown + "...\n")
			}
			isNew := func(inode string) bool { return !slices.Contains(before, inode) }
			if strings.Contains(s.output(), daemonReady) || slices.ContainsFunc(s.listeners(), isNew) {
				return nil
			}
			return fmt.Errorf("line %d does not listen. It printed:\n%s", c.line, s.output())
		})
	case b.has("retry"):
		labtest.Eventually(s.t, attempt)
	default:
		labtest.Check(s.t, attempt())
	}
}
