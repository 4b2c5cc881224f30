//go:build programs

package programs

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestTestingPageCoversTheGrammar(t *testing.T) {
	text, err := os.ReadFile("../../docs/testing.md")
	labtest.Check(t, err)
	page := string(text)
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
