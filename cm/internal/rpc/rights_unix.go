//go:build unix

package rpc

import (
	"os"

	"golang.org/x/sys/unix"
)

func rights(fd uintptr) []byte { return unix.UnixRights(int(fd)) }

// takeRights returns the first descriptor in the control messages, if there is
// one, and closes the others.
func takeRights(oob []byte) (first *os.File) {
	messages, _ := unix.ParseSocketControlMessage(oob)
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			if first == nil {
				first = os.NewFile(uintptr(fd), "tcp")
			} else {
				unix.Close(fd)
			}
		}
	}
	return first
}
