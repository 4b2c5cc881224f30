package conformance

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
)

const (
	root        = "../.."
	thisPackage = "test/conformance"
	ruleCount   = 49
)

// testsIn returns the names of the tests and fuzz targets in a package.
func testsIn(t *testing.T, dir string) map[string]bool {
	files, err := filepath.Glob(filepath.Join(root, dir, "*_test.go"))
	must(t, err)
	names := map[string]bool{}
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(t, err)
		for _, m := range regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(\w+ \*testing\.[TF]\)`).FindAllSubmatch(source, -1) {
			names[string(m[1])] = true
		}
	}
	return names
}

func TestConformancePage(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "docs", "conformance.md"))
	must(t, err)
	page, mention := string(text), regexp.MustCompile("`(?:([\\w/]+)\\.)?((?:Test|Fuzz)\\w+)`")

	unnamed, packages := testsIn(t, thisPackage), map[string]map[string]bool{}
	for _, m := range mention.FindAllStringSubmatch(page, -1) {
		dir, name := cmp.Or(m[1], thisPackage), m[2]
		if packages[dir] == nil {
			packages[dir] = testsIn(t, dir)
		}
		if !packages[dir][name] {
			t.Errorf("the page names %s, which is not in %s", name, dir)
		}
		if dir == thisPackage {
			delete(unnamed, name)
		}
	}
	for name := range unnamed {
		t.Errorf("the page does not name %s", name)
	}

	rules := regexp.MustCompile(`(?m)^\| (\d+) \|.*`).FindAllStringSubmatch(page, -1)
	for i, rule := range rules {
		if rule[1] != strconv.Itoa(i+1) || !mention.MatchString(rule[0]) {
			t.Errorf("rule %d is misnumbered or has no test: %s", i+1, rule[0])
		}
	}
	if len(rules) != ruleCount {
		t.Errorf("the page has %d rules, want %d", len(rules), ruleCount)
	}
}
