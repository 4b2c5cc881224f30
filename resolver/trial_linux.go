package resolver

import (
	"cmp"
	"net/netip"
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
	if err = dropAnswers(fd, dst); err == nil && !q.unbound() {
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

// answered reports whether a SYN-ACK or a reset has come.
func (t *trial) answered() bool {
	if _, err := unix.Getpeername(t.fd); err == nil {
		return true // it was not dropped
	}
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(t.fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return errno == 0 && info[unix.SK_MEMINFO_DROPS] > 0
}

func (t *trial) close() { abandon(t.fd) }

// dropAnswers has a TCP socket drop what it receives. Newer kernels allow the
// filter only with CAP_NET_ADMIN. The least TTL needs no privilege, and passes
// only packets from a peer on the link that sends with a TTL of 255.
func dropAnswers(fd int, dst netip.Addr) error {
	const highestTTL = 255
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	switch {
	case unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll) == nil:
		return nil
	case dst.Is4():
		return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MINTTL, highestTTL)
	}
	return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MINHOPCOUNT, highestTTL)
}
