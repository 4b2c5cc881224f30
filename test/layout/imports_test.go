// Package layout_test guards the direction of the module's imports.
package layout_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const module = "github.com/warpcm/warpcm/"

// rows lists the module's parts from top to bottom. A part is a directory and
// whatever below it is not listed itself. It imports only from itself and from
// lower rows.
var rows = [][]string{
	{"test", "examples"},
	{"cmd/warpcmd", "cmd/cmctl", "dropin/core", "internal/scriptpeer"},
	{"cmd/internal/cli"},
	{"cm/server", "cm/client", "cm/rdmacm", "cm/stream"},
	{"cm"},
	{"cm/internal/local", "cm/internal/rpc"},
	{"cm/internal/backend"},
	{"resolver", "transport"},
	{"internal/mpa", "internal/rdmap"},
	{"routing", "arpcache", "internal/wire", "internal/poll", "internal/tcpinfo", "internal/trace"},
	{"api/warpcm/v1", "api/cmerr", "internal/buffer", "internal/fault", "internal/fifo", "internal/namespace", "internal/netlab"},
	{"internal/escape", "internal/input", "internal/version"},
}

// confined gives the only parts that may import packages with a given prefix.
var confined = map[string][]string{
	"github.com/vishvananda/netlink": {"routing", "internal/netlab", "cmd/cmctl", "test"},
	"google.golang.org/":             {"api/warpcm/v1", "cm/internal/rpc", "cm/server", "cm/client", "cmd/warpcmd", "cmd/cmctl", "test", "examples"},
	module + "api/warpcm/":           {"cm/internal/rpc", "cm/server", "cm/client", "cmd/warpcmd", "cmd/cmctl", "test", "examples"},
	module + "internal/netlab":       {"internal/netlab", "internal/scriptpeer", "cmd/cmctl", "test"},
}

// locate returns the part that holds a directory, and its row, or -1.
func locate(dir string) (part string, row int) {
	for ; dir != "."; dir = path.Dir(dir) {
		if row := slices.IndexFunc(rows, func(r []string) bool { return slices.Contains(r, dir) }); row >= 0 {
			return dir, row
		}
	}
	return "", -1
}

// objection says why code in dir may not import pkg, or returns "".
func objection(dir, pkg string) string {
	part, row := locate(dir)
	if row < 0 {
		return "its directory is in no row"
	}
	if pkg == "C" && part != "dropin/core" {
		return "only the core of the C libraries uses cgo"
	}
	for prefix, parts := range confined {
		if strings.HasPrefix(pkg, prefix) && !slices.Contains(parts, part) {
			return "that is only for " + strings.Join(parts, ", ")
		}
	}
	target, ours := strings.CutPrefix(pkg, module)
	if !ours {
		return ""
	}
	targetPart, targetRow := locate(target)
	switch {
	case part == targetPart:
		return ""
	case part == "internal/scriptpeer" && targetPart != "internal/netlab":
		return "the scripted peer shares no code with the product"
	case part == "examples" && strings.Contains(pkg, "/internal/"):
		return "examples use only what users can"
	case part == "dropin/core" && strings.Contains(pkg, "/internal/") && target != "internal/fault":
		return "the C libraries use only the public packages, and the faults that they share with cmctl"
	case targetRow <= row:
		return "that is not in a lower row"
	}
	return ""
}

// TestImportsPointDown reads the files, not the build, so that it covers every
// operating system. Tests may import what they like.
func TestImportsPointDown(t *testing.T) {
	root, files := os.DirFS("../.."), 0
	labtest.Check(t, fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && name != "." && (d.Name() == "testdata" || d.Name()[0] == '.'):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		files++
		file, err := parser.ParseFile(token.NewFileSet(), path.Join("../..", name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			pkg, _ := strconv.Unquote(spec.Path.Value)
			if why := objection(path.Dir(name), pkg); why != "" {
				t.Errorf("%s may not import %s: %s", name, pkg, why)
			}
		}
		return nil
	}))
	if files == 0 {
		t.Error("found no Go files")
	}
}

func TestWrongImportsAreCaught(t *testing.T) {
	for _, tt := range [][2]string{
		{"transport", module + "cm"},
		{"transport", module + "resolver"},
		{"cm/internal/local", module + "cm"},
		{"cm", "google.golang.org/grpc"},
		{"resolver", "github.com/vishvananda/netlink/nl"},
		{"internal/scriptpeer", module + "internal/wire"},
		{"examples/mesh", module + "internal/wire"},
		{"routing", "C"},
		{"cmd/cmctl", "C"},
		{"cmd/cmctl", module + "dropin/core"},
		{"dropin/core", module + "internal/rdmap"},
		{"dropin/core", module + "cm/internal/local"},
		{"elsewhere", "fmt"},
	} {
		if objection(tt[0], tt[1]) == "" {
			t.Errorf("%s was allowed to import %s", tt[0], tt[1])
		}
	}
}
