package rdmacm

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEventNames(t *testing.T) {
	for et, want := range map[EventType]string{
		EventEstablished: "RDMA_CM_EVENT_ESTABLISHED",
		0:                "EventType(0)",
		EventUser + 1:    "EventType(16)",
	} {
		if got := et.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// The manual's tables must have a place for each call and each event.
func TestManualMapsEverything(t *testing.T) {
	page, err := os.ReadFile("../../docs/librdmacm.md")
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for et := EventAddrResolved; et <= EventUser; et++ {
		names = append(names, "`"+strings.TrimPrefix(et.String(), "RDMA_CM_EVENT_")+"`")
	}
	files, _ := filepath.Glob("*.go")
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Name.IsExported() && !strings.HasSuffix(name, "_test.go") {
				names = append(names, "."+f.Name.Name+"(")
			}
		}
	}
	for _, name := range names {
		if !strings.Contains(string(page), name) {
			t.Errorf("the manual lacks %s", name)
		}
	}
}
