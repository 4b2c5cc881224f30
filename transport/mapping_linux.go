package transport

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readOnly reports whether a write to p would fault. It has the kernel OR a zero
// into the word, atomically, which is an operation of futex(2).
//
//go:nocheckptr
func readOnly(p *byte) bool {
	const (
		wakeOpPrivate = 5 | 128 // FUTEX_WAKE_OP_PRIVATE
		orZero        = 2 << 28 // FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)
	)
	var unused uint32 // nobody waits on it
	_, _, errno := syscall.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&unused)), wakeOpPrivate, 0, 0, uintptr(unsafe.Pointer(p))&^3, orZero)
	return errno == unix.EFAULT
}

// A mappingQuery is the start of struct procmap_query.
type mappingQuery struct{ size, flags, address, start, end, rights uint64 }

// checkMappings looks at every mapping under buf, for a hole or a page with fewer
// rights between its ends. It needs /proc and Linux 6.11, and otherwise finds nothing.
func checkMappings(buf []byte, access Access) error {
	const (
		procmapQuery       = 0xc0686611 // PROCMAP_QUERY
		readable, writable = 1, 2
	)
	if len(buf) <= pageSize || access == 0 {
		return nil
	}
	fd, err := unix.Open("/proc/self/maps", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(fd) }()
	first := uint64(uintptr(unsafe.Pointer(&buf[0])))
	for at := first; at < first+uint64(len(buf)); {
		q := mappingQuery{size: uint64(unsafe.Sizeof(mappingQuery{})), address: at}
		_, _, errno := syscall.Syscall(unix.SYS_IOCTL, uintptr(fd), procmapQuery, uintptr(unsafe.Pointer(&q)))
		switch {
		case errno == unix.ENOENT, errno == 0 && q.rights&(readable|writable) == 0:
			return invalid("cannot register %d bytes: the memory from byte %d is not mapped, or allows no access", len(buf), at-first)
		case errno != 0:
			return nil
		case access.writes() && q.rights&writable == 0:
			return invalid("cannot register %d bytes for Writes or atomics: the memory from byte %d is read-only", len(buf), at-first)
		}
		at = q.end
	}
	return nil
}
