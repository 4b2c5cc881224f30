package manual

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These pages are lists to look things up in. The benchmark writes much of the last.
var lists = []string{glossary, "docs/limits.md", "docs/performance.md"}

// An example must come before the page's second section does.
func TestPagesBeginWithAnExample(t *testing.T) {
	for _, p := range pages(t) {
		if slices.Contains(lists, p.path) {
			continue
		}
		if len(p.blocks) == 0 || strings.Count(strings.Join(p.prose[:p.blocks[0].line], "\n"), "\n## ") > 1 {
			t.Errorf("%s does not begin with an example", p.path)
		}
	}
}

// The glossary's headings in capitals are abbreviations. Where a page's text
// first uses one, it must be next to a parenthesis that spells it out, or in a link.
func TestAbbreviationsAreExplained(t *testing.T) {
	abbreviations := regexp.MustCompile(`(?m)^### ([A-Z]{2}\w*)$`).FindAllStringSubmatch(read(t, glossary), -1)
	if len(abbreviations) == 0 {
		t.Fatalf("found no abbreviation in %s", glossary)
	}
	// Headings, code, quotations and generated tables cannot explain themselves.
	exempt := regexp.MustCompile("(?m)^#.*|`[^`]*`|\"[^\"\n]*\"|(?s:<!-- bench:.*?<!-- /bench)")
	for _, p := range pages(t) {
		if p.path == glossary || p.path == "docs/performance.md" {
			continue
		}
		text := exempt.ReplaceAllString(strings.Join(p.prose, "\n"), "")
		for _, m := range abbreviations {
			word := `\b` + m[1] + `s?\b`
			first := regexp.MustCompile(word).FindStringIndex(text)
			if first == nil || m[1] == "RDMA" { // the README spells that out
				continue
			}
			explained := regexp.MustCompile(`\([^()]*` + word + `[^()]*\)|` + word + ` \(|\[[^]]*` + word + `[^]]*\]\(`).FindStringIndex(text)
			if explained == nil || explained[0] > first[0] {
				t.Errorf("%s: spell out %s where it first appears, or link it to the glossary: %q",
					p.path, m[1], text[max(first[0]-30, 0):first[1]])
			}
		}
	}
}
