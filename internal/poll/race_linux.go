//go:build race

package poll

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Package syscall tells the race detector that what was written to any descriptor
// happens before it is read. These make calls that do nothing else.

var devZero, _ = syscall.Open("/dev/zero", unix.O_RDONLY|unix.O_CLOEXEC, 0)

func beforeWrite() { _, _ = syscall.Write(-1, nil) }
func afterRead()   { _, _ = syscall.Read(devZero, nil) }
