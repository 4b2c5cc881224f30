package tcpinfo

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file speaks sock_diag(7), as ss does. It needs no privilege.

const infoAttribute = 2 // INET_DIAG_INFO

// A socketID is struct inet_diag_sockid.
type socketID struct {
	LocalPort, RemotePort [2]byte // big-endian
	Local, Remote         [16]byte
	Device                uint32
	Cookie                uint64
}

// A request is struct inet_diag_req_v2, behind its netlink header.
type request struct {
	Header                          unix.NlMsghdr
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              socketID
}

// A reply is struct inet_diag_msg. Attributes follow it.
type reply struct {
	Family, State, Timer, Retransmits   uint8
	ID                                  socketID
	Expires, Unread, Queued, UID, Inode uint32
}

var (
	errNotFound  = errors.New("the kernel has no such connection, or lacks sock_diag")
	errMalformed = errors.New("the kernel's answer to sock_diag is malformed")
)

// Find returns the figures of the connection between two addresses in the calling
// thread's network namespace, and the user who owns its socket. A socket that is
// bound to a device is found only with that device's index.
func Find(local, remote netip.AddrPort, device int) (_ Info, uid uint32, _ error) {
	s, err := find(local, remote, device)
	if err != nil {
		return Info{}, 0, err
	}
	return infoOf(&s.info, uintptr(s.filled), s.Unread, s.Queued), s.UID, nil
}

// FindRaw is [Find] for the kernel's own struct tcp_info. The fields that this
// kernel lacks are zero.
func FindRaw(local, remote netip.AddrPort, device int) (unix.TCPInfo, error) {
	s, err := find(local, remote, device)
	return s.info, err
}

// A socket is what the kernel says of one connection.
type socket struct {
	reply
	info   unix.TCPInfo
	filled int // bytes of info
}

func find(local, remote netip.AddrPort, device int) (socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return socket{}, os.NewSyscallError("opening sock_diag", err)
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, encodeRequest(local, remote, device)); err != nil {
		return socket{}, os.NewSyscallError("writing to sock_diag", err)
	}
	b := make([]byte, 4096)
	n, err := unix.Read(fd, b) // the kernel has answered during the write
	if err != nil {
		return socket{}, os.NewSyscallError("reading from sock_diag", err)
	}
	return parseReply(b[:n])
}

func encodeRequest(local, remote netip.AddrPort, device int) []byte {
	const anyCookie = 1<<64 - 1
	r := request{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (infoAttribute - 1), ID: socketID{Device: uint32(device), Cookie: anyCookie}}
	r.Header = unix.NlMsghdr{Len: uint32(binary.Size(r)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if remote.Addr().Is4() { // this finds an IPv6 socket with mapped addresses too
		r.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(r.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(r.ID.RemotePort[:], remote.Port())
	copy(r.ID.Local[:], local.Addr().AsSlice())
	copy(r.ID.Remote[:], remote.Addr().AsSlice())
	b, _ := binary.Append(nil, binary.NativeEndian, r) // r has a fixed size
	return b
}

func parseReply(b []byte) (socket, error) {
	messages, err := syscall.ParseNetlinkMessage(b)
	if err != nil || len(messages) == 0 {
		return socket{}, errMalformed
	}
	b = messages[0].Data
	if messages[0].Header.Type == unix.NLMSG_ERROR && len(b) >= 4 {
		if errno := syscall.Errno(-int32(binary.NativeEndian.Uint32(b))); errno != unix.ENOENT {
			return socket{}, os.NewSyscallError("sock_diag", errno)
		}
		return socket{}, errNotFound
	}
	var r reply
	n, err := binary.Decode(b, binary.NativeEndian, &r)
	if err != nil {
		return socket{}, errMalformed
	}
	// For want of a connection the kernel gives the listener on the local address.
	for b = b[n:]; len(b) >= unix.SizeofRtAttr && r.State != unix.BPF_TCP_LISTEN; {
		size := int(binary.NativeEndian.Uint16(b))
		if size < unix.SizeofRtAttr || size > len(b) {
			return socket{}, errMalformed
		}
		if binary.NativeEndian.Uint16(b[2:]) == infoAttribute {
			s := socket{reply: r}
			s.filled = copy(unsafe.Slice((*byte)(unsafe.Pointer(&s.info)), unsafe.Sizeof(s.info)), b[unix.SizeofRtAttr:size])
			return s, nil
		}
		b = b[min((size+3)&^3, len(b)):]
	}
	return socket{}, errNotFound // a socket in TIME_WAIT has no figures
}
