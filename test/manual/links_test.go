package manual

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	index    = "docs/README.md"
	glossary = "docs/glossary.md"
)

var (
	link    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading = regexp.MustCompile(`^#+ (.*)`)
	// What GitHub leaves out of a heading's anchor.
	punctuation = regexp.MustCompile(`[^\pL\d_ -]`)
)

func (p page) anchors() (all []string) {
	for _, line := range p.prose {
		if m := heading.FindStringSubmatch(line); m != nil {
			all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
		}
	}
	return all
}

func TestLinksLeadSomewhereAndTheIndexHasEveryPage(t *testing.T) {
	all, anchors, indexed := pages(t), map[string][]string{}, []string{"README.md", index}
	for _, p := range all {
		anchors[p.path] = p.anchors()
	}
	for _, p := range all {
		for i, line := range p.prose {
			for _, m := range link.FindAllStringSubmatch(line, -1) {
				if strings.Contains(m[1], "://") {
					continue
				}
				file, anchor, _ := strings.Cut(m[1], "#")
				target := p.path
				if file != "" {
					target = path.Join(path.Dir(p.path), file)
				}
				if _, err := os.Stat(path.Join(root, target)); err != nil || anchor != "" && !slices.Contains(anchors[target], anchor) {
					t.Errorf("%s:%d: %s leads nowhere", p.path, i+1, m[1])
				}
				if p.path == index {
					indexed = append(indexed, target)
				}
			}
		}
	}
	for _, p := range all {
		if !slices.Contains(indexed, p.path) {
			t.Errorf("%s does not link to %s", index, p.path)
		}
	}
}
