package trace

import (
	"io/fs"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// privileged reports whether the program has rights that whoever set its environment may lack.
func privileged() bool {
	const atSecure = 23 // see getauxval(3)
	vector, _ := unix.Auxv()
	return slices.Contains(vector, [2]uintptr{atSecure, 1}) || os.Getuid() != os.Geteuid()
}

// openFlags keep a link or a named pipe, in a trace's place, from being followed or waited for.
const openFlags = unix.O_NOFOLLOW | unix.O_NONBLOCK

// sameFile looks at the owner too, since another user's new file may get a removed one's inode.
func sameFile(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Mode().IsRegular() && a.Sys().(*syscall.Stat_t).Uid == b.Sys().(*syscall.Stat_t).Uid
}
