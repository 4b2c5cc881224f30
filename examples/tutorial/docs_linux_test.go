package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("../..", name))
	labtest.Check(t, err)
	return string(text)
}

// blocks returns a page's fenced blocks in one language.
func blocks(t *testing.T, page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		t.Fatalf("%s has no %s blocks", page, language)
	}
	return found
}

// Each sample must be a run of lines from a program that a test runs.
func TestSamplesAreRealCode(t *testing.T) {
	indent := regexp.MustCompile(`(?m)^\t+`)
	for page, files := range map[string][]string{
		"docs/tutorial.md": {
			"examples/hello/main.go", "examples/tutorial/main.go", "examples/tutorial/reject.go",
			"examples/tutorial/write.go", "examples/tutorial/read.go", "examples/tutorial/post.go",
		},
		"docs/streams.md":   {"examples/streams/main.go"},
		"docs/librdmacm.md": {"cm/rdmacm/example_linux_test.go"},
	} {
		for _, sample := range blocks(t, page, "go") {
			if !slices.ContainsFunc(files, func(name string) bool {
				return strings.Contains(indent.ReplaceAllString(read(t, name), ""), "\n"+indent.ReplaceAllString(sample, ""))
			}) {
				t.Errorf("this sample in %s is in none of %v:\n%s", page, files, sample)
			}
		}
	}
}

func TestCommandsPrintWhatTheTutorialShows(t *testing.T) {
	self := labtest.Self(t)
	daemon, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "s")})
	labtest.Check(t, err)
	defer daemon.Close()
	t.Setenv("WARPCM_SOCKET", daemon.Socket())

	var shown []string
	for _, block := range blocks(t, "docs/tutorial.md", "console") {
		command, want, _ := strings.Cut(block, "\n")
		rest, ok := strings.CutPrefix(command, "$ go run ./")
		if !ok {
			t.Fatalf("%q is not a command that this test can run", command)
		}
		args := strings.Fields(rest)
		shown = append(shown, args...)
		if got := self.Start(exec.Command(labtest.Build(t, args[0]), args[1:]...)).Succeed(); got != want {
			t.Errorf("%s printed:\n%swant:\n%s", command, got, want)
		}
	}
	for name := range steps {
		if !slices.Contains(shown, name) {
			t.Errorf("the tutorial never runs the step %q", name)
		}
	}
}
