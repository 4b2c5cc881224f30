package labtest

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"
)

// Patience bounds each wait in this package. It is generous so that only a
// fault, and not a busy machine, exhausts it.
const Patience = time.Minute

// Unavailable ends a test that cannot run on this machine, saying why. The test
// is skipped, unless CI=true: there, where nothing may go untested, it fails.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s (CI=true forbids skipping)", reason)
	}
	t.Skip(reason)
}

// Program returns the path of an installed program, or calls [Unavailable]. It
// also looks in the sbin directories, which an ordinary user's PATH omits.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + name); err == nil {
			return path
		}
	}
	Unavailable(t, "%s is not installed", name)
	return ""
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually repeats check until it returns nil. After [Patience] it ends the
// test with the last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Check(t, retry(Patience, check))
}

func retry(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
