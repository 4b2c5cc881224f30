package manual

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const root = "../.."

// A page is one Markdown file.
type page struct {
	path   string   // from the repository's root
	prose  []string // its lines, with those of the blocks left empty
	blocks []block
}

// A block is a fenced block, or a "setup" comment, which counts as sh.
type block struct {
	line     int // of the opening fence, from 1
	language string
	marks    map[string]string // the fence's other words, such as varies or file=hello.go
	text     string
}

// A command is one shell command of an sh or console block.
type command struct {
	line  int
	text  string
	shown string // the output beneath it, in a console block
}

var (
	markSyntax = regexp.MustCompile(`(\w+)(?:="([^"]*)"|=(\S+))?`)
	background = regexp.MustCompile(`\s&(\s+#.*)?\n$`)
	// In an sh block, these lines belong to the loop or condition above them.
	compound = regexp.MustCompile(`^(\s|done\b|else\b|fi\b)`)
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(root, path))
	labtest.Check(t, err)
	return string(text)
}

// pages returns the README and everything in docs/.
func pages(t *testing.T) (all []page) {
	docs, err := filepath.Glob(root + "/docs/*.md")
	labtest.Check(t, err)
	for _, name := range append(docs, root+"/README.md") {
		path := strings.TrimPrefix(filepath.ToSlash(name), root+"/")
		p, err := parse(path, read(t, path))
		labtest.Check(t, err)
		all = append(all, p)
	}
	return all
}

func parse(path, text string) (page, error) {
	p := page{path: path}
	closer := "" // the line that ends the open block, if there is one
	for i, line := range strings.Split(text, "\n") {
		prose, trimmed := "", strings.TrimSpace(line)
		switch info, fenced := strings.CutPrefix(trimmed, "```"); {
		case closer != "" && trimmed == closer:
			closer = ""
		case closer != "":
			p.blocks[len(p.blocks)-1].text += line + "\n"
		case trimmed == "<!-- setup":
			closer, p.blocks = "-->", append(p.blocks, block{line: i + 1, language: "sh"})
		case fenced:
			language, words, _ := strings.Cut(info, " ")
			marks := map[string]string{}
			for _, m := range markSyntax.FindAllStringSubmatch(words, -1) {
				marks[m[1]] = m[2] + m[3]
			}
			closer, p.blocks = "```", append(p.blocks, block{line: i + 1, language: language, marks: marks})
		default:
			prose = line
		}
		p.prose = append(p.prose, prose)
	}
	if closer != "" {
		return p, fmt.Errorf("%s: the last block lacks its %s", path, closer)
	}
	return p, nil
}

func (b block) has(mark string) bool {
	_, ok := b.marks[mark]
	return ok
}

func (b block) isShell() bool { return b.language == "sh" || b.language == "console" }

// runs reports whether the block's lines are commands for TestPages to run.
func (b block) runs() bool {
	return b.isShell() && !b.has("skip") && !b.has("file") && !b.has("from")
}

func (b block) commands() (all []command, err error) {
	for i, line := range slices.Collect(strings.Lines(b.text)) {
		var last *command
		if len(all) > 0 {
			last = &all[len(all)-1]
		}
		text, prompted := strings.CutPrefix(line, "$ ")
		switch {
		case last != nil && (strings.HasSuffix(last.text, "\\\n") || b.language == "sh" && compound.MatchString(line)):
			last.text += line
		case prompted || b.language == "sh":
			all = append(all, command{line: b.line + 1 + i, text: text})
		case last == nil:
			return nil, errors.New(`a console block must begin with "$ " and a command`)
		default:
			last.shown += line
		}
	}
	return all, nil
}

var (
	duration = regexp.MustCompile(`\b(\d+(\.\d+)? ?(ns|µs|us|ms|s|m|h))+\b`)
	number   = regexp.MustCompile(`0x[0-9a-f]+|\d[\d.,]*( ?([kKMG]i?B?|B)\b)?`)
)

// matches reports whether output is what a page shows. Spacing and times never
// matter, and nor do numbers if they vary. In what is shown, "..." stands for
// any text, or by itself for any lines.
func matches(shown, output string, varies bool) bool {
	normal := func(text string) (lines []string) {
		text = duration.ReplaceAllString(text, "TIME")
		if varies {
			text = number.ReplaceAllString(text, "N")
		}
		for line := range strings.Lines(text) {
			if words := strings.Fields(line); len(words) > 0 {
				lines = append(lines, strings.Join(words, " ")+"\n")
			}
		}
		return lines
	}
	pattern := ""
	for _, line := range normal(shown) {
		if line == "...\n" {
			pattern += `(.*\n)*`
		} else {
			pattern += strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, `.*`)
		}
	}
	return regexp.MustCompile(`\A` + pattern + `\z`).MatchString(strings.Join(normal(output), ""))
}

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		shown, output string
		varies, want  bool
	}{
		{"ok  tcp  144 µs\n", "ok tcp\t1.5 ms\n\n", false, true},
		{"age 3s\n", "age 1m2s", false, true},
		{"port 7174\n", "port 7175\n", false, false},
		{"port 7174, 2.1 GB/s\n", "port 80, 900 MB/s\n", true, true},
		{"ok 1\n", "FAIL 1\n", true, false},
		{"a\n...\nz ...\n", "a\nb\nc\nz and more\n", false, true},
		{"a ...\n", "a b\nc\n", false, false},
		{"", "a warning\n", false, false},
		{"a\n", "", false, false},
	} {
		if got := matches(c.shown, c.output, c.varies); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
