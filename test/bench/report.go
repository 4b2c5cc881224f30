//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/warpcm/warpcm/internal/wire"
)

// chartDir is where the charts go, beside the page.
const chartDir = "performance"

// A report is everything that a run found.
type report struct {
	machine  string
	outcomes []outcome
	plots    []plot
}

// describeMachine is called before the run, for the load that others cause.
func describeMachine(o options) string {
	find := func(text []byte, pattern string) string {
		if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
			return string(m[1])
		}
		return "(unknown)"
	}
	file := func(path, pattern string) string {
		text, _ := os.ReadFile(path)
		return find(text, pattern)
	}
	version := func(program, flag, pattern string) string {
		text, _ := exec.Command(program, flag).Output()
		return find(text, pattern)
	}
	return fmt.Sprintf("Measured on %d cores of %s (CRC by %s), with Linux %s, %s, UCX %s and libfabric %s: %d pairs of %v samples, from a load average of %s.",
		runtime.NumCPU(), file("/proc/cpuinfo", `model name\s*: (.*\S)`), wire.CRCForm(), file("/proc/sys/kernel/osrelease", `^(\d+\.\d+)`),
		strings.Replace(runtime.Version(), "go", "Go ", 1),
		version("ucx_info", "-v", `(?i)version[=: ]+([\d.]+)`), version("fi_info", "--version", `libfabric: ([\d.]+)`),
		o.pairs, o.duration, file("/proc/loadavg", `^(\S+)`))
}

// verdict counts the targets, and names those that were not shown to hold.
func (r report) verdict() string {
	names := map[string][]string{}
	for _, o := range r.outcomes {
		names[o.verdict()] = append(names[o.verdict()], o.name)
	}
	verdict := fmt.Sprintf("Targets that hold: %d of %d.", len(names[held]), len(r.outcomes)-len(names[""]))
	if len(names[undecided]) > 0 {
		verdict += " Undecided: " + strings.Join(names[undecided], ", ") + "."
	}
	if len(names[missed]) > 0 {
		verdict += " Missed: " + strings.Join(names[missed], ", ") + "."
	}
	return verdict
}

func (r report) print(w io.Writer) {
	for _, s := range sections(r.outcomes) {
		fmt.Fprintf(w, "\n%s\n\n%s", s.title, s.table())
	}
	for _, p := range r.plots {
		fmt.Fprintf(w, "\n%s\n\n%s", p.Title, p.table())
	}
	fmt.Fprintf(w, "\n%s\n%s\n", r.machine, r.verdict())
}

// blocks returns the text that belongs between each pair of the page's markers.
func (r report) blocks() map[string]string {
	blocks := map[string]string{"summary": r.machine + "\n" + r.verdict() + "\n", "headlines": headlineTable(r.outcomes)}
	for _, s := range sections(r.outcomes) {
		blocks[s.name] = s.table()
	}
	for _, p := range r.plots {
		blocks[p.name] = fmt.Sprintf("![%s](%s/%s.svg)\n", p.Title, chartDir, p.name)
	}
	return blocks
}

func (r report) publish(path string) error {
	page, err := fillPage(path, r.blocks())
	if err != nil {
		return err
	}
	dir := filepath.Join(filepath.Dir(path), chartDir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, p := range r.plots {
		if err := os.WriteFile(filepath.Join(dir, p.name+".svg"), p.SVG(), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(path, []byte(page), 0o644)
}

// publishHeadlines fills in a page that has only those.
func (r report) publishHeadlines(path string) error {
	page, err := fillPage(path, map[string]string{"headlines": headlineTable(r.outcomes)})
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(page), 0o644)
}

// checkPage finds a missing page or marker before the run, not after it.
func checkPage(path string) error {
	var r report
	for _, mtu := range defaultMTUs {
		r.outcomes = append(r.outcomes, outcome{mtu: mtu})
	}
	r.outcomes = append(r.outcomes, outcome{row: row{target: atMost(1)}})
	for _, s := range allSweeps() {
		r.plots = append(r.plots, plot{name: s.file()})
	}
	_, err := fillPage(path, r.blocks())
	return err
}

// fillPage returns the page at path with each block between its markers.
func fillPage(path string, blocks map[string]string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%w; run from the top of the repository, or set -docs", err)
	}
	page := string(text)
	for name, block := range blocks {
		begin, end := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return "", fmt.Errorf("%s lacks the marker %s with %s after it", path, begin, end)
		}
		page = before + begin + "\n\n" + block + "\n" + end + after
	}
	return page, nil
}
