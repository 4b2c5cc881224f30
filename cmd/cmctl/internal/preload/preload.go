// Package preload finds warpcm's C libraries, and works out the environment
// that makes the dynamic loader use them in place of the system's.
package preload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/internal/escape"
)

// The libraries' files. The first two are preloaded, and load the core when a
// program needs it.
const (
	verbs  = "libibverbs.so.1"
	rdmacm = "librdmacm.so.1"
	core   = "libwarpcm-core.so"
)

const howToBuild = "Install a C compiler and rdma-core's headers (on Debian: apt install gcc libibverbs-dev librdmacm-dev), " +
	"and run 'make build' in warpcm's source. Then use its bin/cmctl, or set WARPCM_LIB to its lib/warpcm."

// unusable returns an error that comes with advice.
func unusable(advice, format string, args ...any) error {
	return doctor.WithAdvice(cmerr.New(cmerr.Invalid, "", format, args...), advice)
}

// Find returns the absolute path of the libraries' folder: $WARPCM_LIB, or else
// ../lib/warpcm from this program's file. It fails unless all can be read.
func Find() (string, error) {
	if runtime.GOOS != "linux" {
		return "", unusable("Use a Linux container or virtual machine.", "the C libraries need Linux")
	}
	dir, origin := os.Getenv("WARPCM_LIB"), " ($WARPCM_LIB)"
	if dir == "" {
		self, err := os.Executable() // on Linux, with symbolic links resolved
		if err != nil {
			return "", unusable("Set WARPCM_LIB to the C libraries' folder.", "cannot find cmctl's own file: %w", err)
		}
		dir, origin = filepath.Join(filepath.Dir(self), "..", "lib", "warpcm"), ""
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", unusable("Set WARPCM_LIB to an absolute path.", "cannot tell where $WARPCM_LIB is: %w", err)
	}
	for _, name := range []string{verbs, rdmacm, core} {
		f, err := os.Open(filepath.Join(dir, name))
		switch {
		case errors.Is(err, fs.ErrPermission):
			return "", doctor.WithAdvice(cmerr.Wrap(err, "", "cannot read the C libraries"), "Check the permissions of the file and its folders.")
		case err != nil:
			return "", unusable(howToBuild, "the C libraries are missing: %s%s has no %s", dir, origin, name)
		}
		f.Close()
	}
	return dir, nil
}

// loaderSyntax matches what ld.so(8) splits at or expands in LD_LIBRARY_PATH.
// There is no way to escape it.
var loaderSyntax = regexp.MustCompile(`[:;]|\$\{?(ORIGIN|LIB|PLATFORM)\b`)

// Variables returns the variables that make programs load the libraries in dir.
// Each keeps what getenv has for it, and applying them twice changes nothing.
func Variables(dir string, getenv func(string) string) (map[string]string, error) {
	if s := loaderSyntax.FindString(dir); s != "" {
		return nil, unusable("Move the C libraries, or set WARPCM_LIB to a symbolic link to their folder.",
			"the dynamic loader cannot use %s, because of the %q in it", dir, s)
	}
	return map[string]string{
		"LD_LIBRARY_PATH": libraryPath(dir, getenv("LD_LIBRARY_PATH")),
		"LD_PRELOAD":      preloads(dir, getenv("LD_PRELOAD")),
		"ASAN_OPTIONS":    asanOptions(getenv("ASAN_OPTIONS")),
	}, nil
}

func libraryPath(dir, old string) string {
	if old == "" {
		return dir // an empty entry would mean the current directory
	}
	others := slices.DeleteFunc(strings.Split(old, ":"), func(entry string) bool { return entry == dir })
	return strings.Join(slices.Insert(others, 0, dir), ":")
}

// preloads puts the libraries after the user's, which may wrap their calls, and
// drops other copies of them. Preloading beats a program's RPATH, and lets
// libibverbs see the program's calls of sigaction.
func preloads(dir, old string) string {
	entries := strings.FieldsFunc(old, func(r rune) bool { return r == ':' || r == ' ' })
	entries = slices.DeleteFunc(entries, func(entry string) bool {
		name, _, _ := strings.Cut(filepath.Base(entry), ".so")
		return name == "libibverbs" || name == "librdmacm"
	})
	if strings.Contains(dir, " ") {
		dir = "" // a space would end the entry, so the loader must search LD_LIBRARY_PATH
	}
	return strings.Join(append(entries, filepath.Join(dir, verbs), filepath.Join(dir, rdmacm)), ":")
}

// asanOptions lets a program that was built with AddressSanitizer start although
// the sanitizer's runtime is not the first library.
func asanOptions(old string) string {
	const option = "verify_asan_link_order="
	switch {
	case strings.Contains(old, option):
		return old
	case old == "":
		return option + "0"
	}
	return option + "0:" + old
}

var plainWord = regexp.MustCompile(`^[\w/.:=,+@%-]+$`)

// Quote returns s as one word for a POSIX shell. Except for line ends, what is
// unprintable is left to printf, so the word is safe to show on a terminal.
func Quote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	var word strings.Builder
	for len(s) > 0 {
		_, n := utf8.DecodeRuneInString(s)
		switch char := s[:n]; {
		case char == "'":
			word.WriteString(`'\''`)
		case char == "\n" || escape.Text(char) == char:
			word.WriteString(char)
		default:
			for _, b := range []byte(char) {
				fmt.Fprintf(&word, `'"$(printf '\%03o')"'`, b)
			}
		}
		s = s[n:]
	}
	return "'" + word.String() + "'"
}
