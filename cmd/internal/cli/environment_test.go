package cli

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestWarningsOfVariables(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, prefix) {
			t.Setenv(name, "")
		}
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.String("socket", "", "")
	flags.String("max-hosted-memory", "", "")
	// The ends of the warnings of warpcmd and cmctl, which follow the name. "-" is no warning.
	const socket, memory = "; did you mean WARPCM_SOCKET?", "; did you mean WARPCM_MAX_HOSTED_MEMORY?"
	for name, want := range map[string][2]string{
		"WARPCM_SOKCET":             {socket, socket},
		"WARPCMD_SOCKET":            {socket, socket},
		"WRAPCM_SOCKET":             {socket, socket},
		"WARPCM_SOCKET_PATH":        {socket, "-"},
		"WARPCM_HOSTED_MEMORY":      {memory, "-"},
		"warpcm_max_hosted_memroy":  {memory, "-"},
		"WARPCM_COLOUR":             {"", "-"},
		"WARPCM_MAX_HOSTED_MEMORY":  {"-", "-"},
		"WARPCM_LIB":                {"-", "-"},
		"WARPCM_LABTEST_BIN":        {"-", "-"},
		"WARP_SOCKET":               {"-", "-"},
		"WARPCMD_OPTS_OF_MY_SCRIPT": {"-", "-"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "secret")
			for i, got := range [][]string{UnknownVariables(flags), MisspeltVariables()} {
				if want[i] == "-" && len(got) == 0 {
					continue
				}
				if !slices.Equal(got, []string{"ignoring the unknown variable " + name + want[i]}) {
					t.Errorf("got %q, want %q", got, want[i])
				}
			}
		})
	}
}

func TestEveryVariableInTheSourceIsKnown(t *testing.T) {
	root, quoted := os.DirFS("../../.."), regexp.MustCompile(`"WARPCM_([A-Z_]+)"`)
	seen := map[string]bool{}
	err := fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || strings.HasSuffix(name, "_test.go") || !slices.Contains([]string{".go", ".c"}, path.Ext(name)) {
			return err
		}
		source, err := fs.ReadFile(root, name)
		for _, match := range quoted.FindAllStringSubmatch(string(source), -1) {
			seen[match[1]] = true
			if !slices.Contains(variables, match[1]) && !isForTests(match[1]) {
				t.Errorf("%s reads %s, which environment.go does not list", name, match[0])
			}
		}
		return err
	})
	if err != nil || !seen["SOCKET"] {
		t.Errorf("found %v, %v", seen, err)
	}
}
