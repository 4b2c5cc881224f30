//go:build !portable

package local

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A descriptor is a non-blocking socket that nothing watches yet.
//
// Its methods are the system calls that every connection makes. They go around
// Go's scheduler, which would wake its monitor for them and answer a long one by
// moving other work to a new thread. But another process that has a copy of the
// socket can make any of them block, so then they do not.
type descriptor struct {
	fd      handle
	private bool
}

func (b *Backend) newDescriptor(ipv4 bool) (descriptor, error) {
	family := unix.AF_INET6
	if ipv4 {
		family = unix.AF_INET
	}
	fd, err := b.netns.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
	return descriptor{fd: fd, private: true}, err
}

func errorOf(errno syscall.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

// file hands d to Go's poller. The file then owns it.
func (d descriptor) file() *os.File { return os.NewFile(uintptr(d.fd), "tcp") }

func (d descriptor) set(level, option, value int) error {
	if !d.private {
		return unix.SetsockoptInt(d.fd, level, option, value)
	}
	v := int32(value)
	_, _, errno := syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(d.fd), uintptr(level), uintptr(option), uintptr(unsafe.Pointer(&v)), unsafe.Sizeof(v), 0)
	return errorOf(errno)
}

// get reads an option into the size bytes at value.
func (d descriptor) get(level, option uintptr, value unsafe.Pointer, size uint32) error {
	var errno syscall.Errno
	if d.private {
		_, _, errno = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(d.fd), level, option, uintptr(value), uintptr(unsafe.Pointer(&size)), 0)
	} else {
		_, _, errno = syscall.Syscall6(unix.SYS_GETSOCKOPT, uintptr(d.fd), level, option, uintptr(value), uintptr(unsafe.Pointer(&size)), 0)
	}
	return errorOf(errno)
}

func (d descriptor) tcpInfo(info *unix.TCPInfo) error {
	return d.get(unix.IPPROTO_TCP, unix.TCP_INFO, unsafe.Pointer(info), unix.SizeofTCPInfo)
}

func (d descriptor) mark() (mark uint32) {
	_ = d.get(unix.SOL_SOCKET, unix.SO_MARK, unsafe.Pointer(&mark), 4) // a kernel that refuses has no marks
	return mark
}

// device returns the name of the port that the socket is bound to, or "". It fails
// with ENODEV if that port is gone.
func (d descriptor) device() (string, error) {
	var name [unix.IFNAMSIZ]byte
	err := d.get(unix.SOL_SOCKET, unix.SO_BINDTODEVICE, unsafe.Pointer(&name), unix.IFNAMSIZ)
	return unix.ByteSliceToString(name[:]), err
}

func (d descriptor) bind(a address) error    { return d.give(unix.SYS_BIND, &a) }
func (d descriptor) connect(a address) error { return d.give(unix.SYS_CONNECT, &a) }

func (d descriptor) name() (a address, err error) {
	_, err = d.ask(unix.SYS_GETSOCKNAME, &a, 0)
	return a, err
}

func (d descriptor) peer() (a address, err error) {
	_, err = d.ask(unix.SYS_GETPEERNAME, &a, 0)
	return a, err
}

func (d descriptor) accept() (accepted descriptor, from address, err error) {
	accepted.fd, err = d.ask(unix.SYS_ACCEPT4, &from, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if accepted.private = true; err == nil && !d.private {
		_ = accepted.neverLinger() // it is inherited
	}
	return accepted, from, err
}

// give makes a call that takes an address.
func (d descriptor) give(call uintptr, a *address) error {
	var errno syscall.Errno
	if d.private {
		_, _, errno = syscall.RawSyscall(call, uintptr(d.fd), uintptr(unsafe.Pointer(a)), unsafe.Sizeof(*a))
	} else {
		_, _, errno = syscall.Syscall(call, uintptr(d.fd), uintptr(unsafe.Pointer(a)), unsafe.Sizeof(*a))
	}
	return errorOf(errno)
}

// ask makes a call that fills in an address.
func (d descriptor) ask(call uintptr, a *address, flags uintptr) (int, error) {
	var (
		size   = uint32(unsafe.Sizeof(*a))
		result uintptr
		errno  syscall.Errno
	)
	if d.private {
		result, _, errno = syscall.RawSyscall6(call, uintptr(d.fd), uintptr(unsafe.Pointer(a)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	} else {
		result, _, errno = syscall.Syscall6(call, uintptr(d.fd), uintptr(unsafe.Pointer(a)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	}
	return int(result), errorOf(errno)
}

// An address is the kernel's sockaddr_in6, or its shorter sockaddr_in. The zero
// address is of no family.
type address struct {
	family uint16
	port   [2]byte
	ipv4   [4]byte // IPv6 has its flow label here
	ipv6   [16]byte
	zone   uint32
}

// addressFor returns addr for a socket of the given family. zone is the index of
// the port that a link-local address is on.
func addressFor(addr netip.AddrPort, ipv4 bool, zone int) address {
	ip, a := addr.Addr(), address{family: unix.AF_INET}
	binary.BigEndian.PutUint16(a.port[:], addr.Port())
	if ipv4 {
		a.ipv4 = ip.As4()
		return a
	}
	a.family, a.ipv6 = unix.AF_INET6, ip.As16()
	if ip.Zone() != "" {
		a.zone = uint32(zone)
	}
	return a
}

// addrOf is the reverse of addressFor. An IPv4 address is never left mapped, and
// a zone is the port's name.
func (b *Backend) addrOf(a address) netip.AddrPort {
	port := binary.BigEndian.Uint16(a.port[:])
	switch a.family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4(a.ipv4), port)
	case unix.AF_INET6:
		ip := netip.AddrFrom16(a.ipv6).Unmap()
		if a.zone != 0 {
			ip = ip.WithZone(b.portName(int(a.zone)))
		}
		return netip.AddrPortFrom(ip, port)
	}
	return netip.AddrPort{}
}

func (b *Backend) localAddr(d descriptor) (netip.AddrPort, error) {
	a, err := d.name()
	return b.addrOf(a), err
}
