package layout_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// impure matches the names that reach a lock, a socket, a clock or randomness.
var impure = regexp.MustCompile(`^(sync\.[^P]|os\.|net\.|unix\.|poll\.|rand\.|syscall\.[^E]|time\.(Now|Since|Until|After|Sleep|New|Tick))`)

func TestCoresArePure(t *testing.T) {
	for _, dir := range []string{"internal/rdmap", "internal/mpa", "internal/fault"} {
		names, err := filepath.Glob(filepath.Join("../..", dir, "*.go"))
		if labtest.Check(t, err); len(names) == 0 {
			t.Errorf("%s has no Go files", dir)
		}
		for _, name := range names {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
			labtest.Check(t, err)
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.GoStmt, *ast.ChanType:
					t.Errorf("%s has a goroutine or a channel", name)
				case *ast.SelectorExpr:
					if x, ok := node.X.(*ast.Ident); ok && impure.MatchString(x.Name+"."+node.Sel.Name) {
						t.Errorf("%s uses %s.%s", name, x.Name, node.Sel.Name)
					}
				}
			}
		}
	}
}
