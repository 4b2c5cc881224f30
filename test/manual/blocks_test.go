package manual

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var knownMarks = []string{"fails", "file", "from", "retry", "skip", "varies"}

// Every block is run by TestPages, is part of a file that other tests build, or
// says why it is neither.
func TestEveryBlockIsChecked(t *testing.T) {
	for _, p := range pages(t) {
		for i, b := range p.blocks {
			if err := check(t, b, p.blocks[i+1:]); err != nil {
				t.Errorf("%s:%d: %v", p.path, b.line, err)
			}
		}
	}
}

func check(t *testing.T, b block, later []block) error {
	for mark := range b.marks {
		if !slices.Contains(knownMarks, mark) {
			return fmt.Errorf("the mark %q is none of %v", mark, knownMarks)
		}
	}
	switch {
	case b.has("skip"):
		if b.marks["skip"] == "" {
			return errors.New(`give the reason, as in skip="needs systemd"`)
		}
	case b.has("from"):
		indent := regexp.MustCompile(`(?m)^[\t ]+`)
		if !strings.Contains("\n"+indent.ReplaceAllString(read(t, b.marks["from"]), ""), "\n"+indent.ReplaceAllString(b.text, "")) {
			return fmt.Errorf("these lines are not in %s", b.marks["from"])
		}
	case b.has("file"):
		if !slices.ContainsFunc(later, func(l block) bool { return l.runs() && strings.Contains(l.text, b.marks["file"]) }) {
			return fmt.Errorf("no later command uses %s", b.marks["file"])
		}
	case b.isShell():
		_, err := b.commands()
		return err
	case b.language == "json":
		for values := json.NewDecoder(strings.NewReader(b.text)); ; {
			if err := values.Decode(new(any)); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
		}
	case b.language != "text":
		return fmt.Errorf("nothing checks this %q block: mark it with file=, from= or skip=", b.language)
	}
	return nil
}

func TestUncheckedBlocksAreFound(t *testing.T) {
	for _, text := range []string{
		"```\nls\n```",
		"```go\nm.Close()\n```",
		"```go from=examples/hello/main.go\nm.Shut()\n```",
		"```c file=a.c\nint x;\n```\n```sh skip=\"no compiler\"\ncc a.c\n```",
		"```sh skip\nls\n```",
		"```sh skipped=\"why\"\nls\n```",
		"```console\nls\n```",
		"```json\n{\"a\":\n```",
	} {
		if p, err := parse("page", text); err != nil || check(t, p.blocks[0], p.blocks[1:]) == nil {
			t.Errorf("no objection to\n%s\n(parse: %v)", text, err)
		}
	}
}
