//go:build unix

package local

import (
	"math"
	"syscall"
)

// A handle is what package syscall's socket calls take.
type handle = int

// descriptorLimit returns how many descriptors the process may have.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}

func (d descriptor) close() { _ = syscall.Close(d.fd) }
