//go:build race

package transport

import "syscall"

// Package syscall tells the race detector that what was written to a socket
// happens before it is read.

func recv(fd int, b []byte) (int, error) { return syscall.Read(fd, b) }

func send(fd int, b []byte) (int, error) { return syscall.Write(fd, b) }
