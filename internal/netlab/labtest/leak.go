package labtest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// leakGrace is how long closed things have to finish closing.
const leakGrace = 10 * time.Second

// CheckLeaks fails the test if, once it and its later cleanups are over, a
// goroutine or descriptor is left that did not exist at this call. No other
// test may run in the process meanwhile, which [Run] ensures.
func CheckLeaks(t testing.TB) {
	t.Helper()
	leaks := watchLeaks()
	t.Cleanup(func() {
		if err := retry(leakGrace, leaks); err != nil {
			t.Error(err)
		}
	})
}

// watchLeaks returns a function that reports what has appeared since.
func watchLeaks() func() error {
	goroutines, before := goleak.IgnoreCurrent(), descriptors()
	return func() error {
		var errs []error
		for fd := range descriptors() {
			if !before[fd] {
				errs = append(errs, fmt.Errorf("leaked descriptor %s", fd))
			}
		}
		return errors.Join(append(errs, goleak.Find(goroutines))...)
	}
}

// descriptors returns the number and target of each open descriptor. It is
// empty on a system without /proc.
func descriptors() map[string]bool {
	const dir = "/proc/self/fd/"
	entries, _ := os.ReadDir(dir) // also starts the runtime's poller, which is never closed
	open := make(map[string]bool)
	for _, e := range entries {
		target, err := os.Readlink(dir + e.Name())
		if err == nil && !strings.HasPrefix(target, "/sys/fs/cgroup/") { // the runtime's too
			open[e.Name()+": "+target] = true
		}
	}
	return open
}
