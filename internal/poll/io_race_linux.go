//go:build race

package poll

import (
	"errors"
	"syscall"
)

// Package syscall tells the race detector that what was written to a socket
// happens before it is read.

// Recv reads a non-blocking socket into b, which is not empty.
func Recv(fd int, b []byte) (int, syscall.Errno) { return outcome(syscall.Read(fd, b)) }

func send(fd int, b []byte) (int, syscall.Errno) { return outcome(syscall.Write(fd, b)) }

func outcome(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}
