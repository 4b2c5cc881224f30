package local

import (
	"math"
	"syscall"
)

// A handle is what package syscall's socket calls take.
type handle = syscall.Handle

// descriptorLimit returns how many descriptors the process may have.
func descriptorLimit() int { return math.MaxInt32 }

func (d descriptor) close() { _ = syscall.Closesocket(d.fd) }
