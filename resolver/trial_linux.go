package resolver

import (
	"cmp"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A trial is a TCP socket that has sent a SYN, and drops the answer so that the
// peer's listener never sees a connection. The SYN meets the same rules and
// firewall as a real one. It makes the kernel ask for the next hop where no
// datagram may leave, and shows whether packets arrive some other way.
type trial struct{ fd int }

// startTrial sends the SYN, or returns nil if it cannot.
func (r *Resolver) startTrial(rt *route, q Query) *trial {
	dst := rt.path.Destination
	fd, err := r.routedSocket(dst, q)
	if err != nil {
		return nil
	}
	if err = dropAllInput(fd); err == nil && !q.unbound() {
		err = unix.Bind(fd, sockaddr(rt.path.Source, 0, rt.port.Index))
	}
	if err == nil {
		err = unix.Connect(fd, sockaddr(dst, cmp.Or(q.DestinationPort, discardPort), rt.port.Index))
	}
	if err != unix.EINPROGRESS { //nolint:errorlint // package unix does not wrap
		_ = unix.Close(fd)
		return nil
	}
	return &trial{fd}
}

// answered reports whether a SYN-ACK or a reset has come, and been dropped.
func (t *trial) answered() bool {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(t.fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return errno == 0 && info[unix.SK_MEMINFO_DROPS] > 0
}

func (t *trial) close() { abandon(t.fd) }

func dropAllInput(fd int) error {
	program := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
}
