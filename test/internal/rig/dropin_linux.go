package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// Dropin returns the path of a cmctl whose ../lib/warpcm holds the C libraries.
// Any user can run it. It calls [labtest.Unavailable] if the libraries cannot be
// built here. Under [labtest.Main], a test binary builds them only once.
func Dropin(t testing.TB) string {
	t.Helper()
	cmctl, _ := buildLibraries(t, "warpcm")
	return cmctl
}

// SanitizedLibraries is like [Dropin], but builds the C with AddressSanitizer,
// and returns the libraries' folder, for WARPCM_LIB.
func SanitizedLibraries(t testing.TB) string {
	t.Helper()
	_, dir := buildLibraries(t, "warpcm-asan", "SANITIZE=address")
	return dir
}

// buildLibraries builds cmctl, and the libraries into ../lib/name from there.
func buildLibraries(t testing.TB, name string, variables ...string) (cmctl, dir string) {
	t.Helper()
	goMod, err := exec.CommandContext(t.Context(), labtest.Program(t, "go"), "env", "GOMOD").Output()
	labtest.Check(t, err)
	source := filepath.Join(filepath.Dir(strings.TrimSpace(string(goMod))), "dropin")
	runMake := func(args ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), labtest.Program(t, "make"), append([]string{"-s", "-C", source}, args...)...)
		// A namespace has no way out, and the flags of an outer make are not for this one.
		cmd.Env = append(cmd.Environ(), "GOPROXY=off", "MAKEFLAGS=")
		return cmd.CombinedOutput()
	}
	if out, err := runMake("check"); err != nil {
		labtest.Unavailable(t, "cannot build the C libraries: %s", out)
	}

	cmctl = labtest.Build(t, "cmd/cmctl")
	dir = filepath.Join(filepath.Dir(cmctl), "..", "lib", name)
	labtest.Check(t, os.MkdirAll(dir, 0o755))

	// Parallel tests may be in different processes.
	lock, err := os.Open(dir)
	labtest.Check(t, err)
	defer lock.Close()
	labtest.Check(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	stamp := dir + ".built"
	if _, err := os.Stat(stamp); err == nil {
		return cmctl, dir
	}
	if out, err := runMake(append(variables, "OUT="+dir)...); err != nil {
		t.Fatalf("build the C libraries: %v\n%s", err, out)
	}
	labtest.Check(t, os.WriteFile(stamp, nil, 0o644))
	return cmctl, dir
}
