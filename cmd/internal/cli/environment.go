package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/internal/input"
)

const prefix = "WARPCM_"

// variables are those that cmctl and the libraries read, without the prefix.
// One shell or unit may hold them together with the daemon's.
var variables = []string{
	"SOCKET", "LIB", "EMBEDDED", "DEV", "IWARP", "TCP_PORTS", "CONFIRM_SENDS", "FAIL", "LOG",
	"TRACE", "TRACE_SIZE", "TRACE_TOTAL", "TRACE_KEYS", "TRACE_PAYLOAD",
}

// isForTests reports whether warpcm's own tests or benchmarks use a variable.
func isForTests(name string) bool {
	return slices.ContainsFunc([]string{"BENCH_", "LABTEST_", "NETLAB_", "OTHER_DAEMON", "TEST_"}, func(p string) bool { return strings.HasPrefix(name, p) })
}

// settings returns the flags that have a variable, by its name without the prefix.
func settings(flags *pflag.FlagSet) (names []string, byName map[string]*pflag.Flag) {
	byName = map[string]*pflag.Flag{}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Annotations[cobra.FlagSetByCobraAnnotation] == nil { // not --help or --version
			name := strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
			names, byName[name] = append(names, name), f
		}
	})
	return names, byName
}

// ApplyEnvironment sets each flag that was not given from its variable, such as
// WARPCM_MAX_CALLS for --max-calls. A blank variable counts as not set.
func ApplyEnvironment(flags *pflag.FlagSet) error {
	names, byName := settings(flags)
	for _, name := range names {
		text := os.Getenv(prefix + name)
		if f := byName[name]; input.Trim(text) != "" && !f.Changed {
			if err := f.Value.Set(text); err != nil {
				return fmt.Errorf("invalid value %q in %s: %w", text, prefix+name, err)
			}
		}
	}
	return nil
}

// UnknownVariables returns a warning for each WARPCM_ variable that is neither
// a flag's nor known to another part of warpcm. None is an error, since it may be
// meant for another version.
func UnknownVariables(flags *pflag.FlagSet) []string {
	names, _ := settings(flags)
	known := slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, variables))))
	return warnings(known, input.Similar, true)
}

// MisspeltVariables is like [UnknownVariables] for a program whose flags have no
// variables. It warns only of what is very near a name that cmctl or the
// libraries read.
func MisspeltVariables() []string { return warnings(variables, input.Nearest, false) }

func warnings(known []string, suggest func(string, []string) []string, all bool) (found []string) {
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(entry, "=")
		rest, exact := strings.CutPrefix(name, prefix)
		if !exact { // WARPCMD_, warpcm_ and the like
			head, tail, _ := strings.Cut(name, "_")
			if rest = tail; len(input.Nearest(head, []string{prefix})) == 0 || len(head) < len("WARPC") {
				continue
			}
		}
		if value == "" || isForTests(rest) || exact && slices.Contains(known, rest) {
			continue
		}
		near := input.Nearest(rest, known)
		if exact {
			near = suggest(rest, known)
		}
		if len(near) > 0 || exact && all {
			found = append(found, "ignoring the unknown variable "+name+input.DidYouMean(prefix, near))
		}
	}
	return found
}
