//go:build !windows

package cmerr

import "syscall"

func posix(errno syscall.Errno) syscall.Errno { return errno }
