package labtest

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	module = "github.com/warpcm/warpcm"
	binEnv = "WARPCM_LABTEST_BIN" // the directory that a test binary's processes build into
)

// Build builds one of the module's commands, such as "cmd/warpcmd", and returns
// the path of the program, which any user can run. It has the race detector if
// the test has. Under [Main], each command is built only once.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	dir := os.Getenv(binEnv)
	if dir == "" {
		dir = TempDir(t)
	}
	program := filepath.Join(dir, pkg, path.Base(pkg))
	Check(t, os.MkdirAll(filepath.Dir(program), 0o755))

	// Parallel tests may be in different processes.
	lock, err := os.Open(filepath.Dir(program))
	Check(t, err)
	defer lock.Close()
	Check(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if _, err := os.Stat(program); err == nil {
		return program
	}

	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", program} // debugging data would double the time
	if Race() {
		args = append(args, "-race")
	}
	cmd := exec.CommandContext(t.Context(), Program(t, "go"), append(args, module+"/"+pkg)...)
	cmd.Env = append(cmd.Environ(), "GOPROXY=off") // a namespace has no way out
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build %s (if a module is missing, run \"go mod download\"): %v\n%s", pkg, err, out)
	}
	return program
}

// Race reports whether the test binary has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// BuildsEnv returns the environment entry with which another test binary finds
// what [Build] has built for this one.
func BuildsEnv() string { return binEnv + "=" + os.Getenv(binEnv) }

// shareBuilds makes the directory for this process and its descendants to
// build into, unless it was given one.
func shareBuilds() (remove func(), err error) {
	if os.Getenv(binEnv) != "" {
		return func() {}, nil
	}
	dir, err := publicDir()
	if err != nil {
		return nil, err
	}
	return func() { _ = os.RemoveAll(dir) }, os.Setenv(binEnv, dir)
}

// TempDir is like t.TempDir, but every user can enter the directory, and its
// path is short enough for Unix sockets.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := publicDir()
	Check(t, err)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return dir
}

func publicDir() (string, error) {
	dir, err := os.MkdirTemp("", "warpcm")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}
