//go:build !race

package transport

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls never wait, so they need not tell Go's scheduler, which would
// answer a long one by moving other work to a new thread. They also skip the
// kernel's file layer. Neither is ever given an empty buffer.

func recv(fd int, b []byte) (int, error) { return transfer(unix.SYS_RECVFROM, fd, b, 0) }

func send(fd int, b []byte) (int, error) { return transfer(unix.SYS_SENDTO, fd, b, unix.MSG_NOSIGNAL) }

func transfer(call uintptr, fd int, b []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
