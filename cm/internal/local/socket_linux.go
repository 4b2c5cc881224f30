package local

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
)

// A descriptor is a non-blocking socket that Go's poller does not know yet.
type descriptor int

// Control, Read and Write make a descriptor a syscall.RawConn that cannot wait.
func (d descriptor) Control(f func(uintptr)) error { f(uintptr(d)); return nil }
func (descriptor) Read(func(uintptr) bool) error   { return errors.ErrUnsupported }
func (descriptor) Write(func(uintptr) bool) error  { return errors.ErrUnsupported }

func newDescriptor(ipv4 bool) (descriptor, error) {
	family := unix.AF_INET6
	if ipv4 {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
	return descriptor(fd), err
}

// adopt takes over a caller's socket, which it closes, and checks that it is
// plain TCP. The copy has none of the original's deadlines.
func adopt(s backend.Socket) (descriptor, error) {
	defer s.Close()
	var d descriptor
	var dupErr error
	err := control(s, func(original descriptor) {
		var fd int
		fd, dupErr = unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 0)
		d = descriptor(fd)
	})
	if err = cmp.Or(err, dupErr); err != nil {
		return d, cmerr.Wrap(err, cmerr.PhaseTCP, "cannot take over the socket")
	}
	protocol, _ := unix.GetsockoptInt(int(d), unix.SOL_SOCKET, unix.SO_PROTOCOL)
	kind, _ := unix.GetsockoptInt(int(d), unix.SOL_SOCKET, unix.SO_TYPE)
	switch {
	case protocol == unix.IPPROTO_MPTCP:
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the socket uses Multipath TCP, which cannot carry RDMA: call SetMultipathTCP(false) on the listener or dialer")
	case protocol != unix.IPPROTO_TCP || kind != unix.SOCK_STREAM:
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the descriptor is not a TCP socket")
	default:
		if err = unix.SetNonblock(int(d), true); err == nil {
			return d, nil
		}
		err = cmerr.Wrap(err, cmerr.PhaseTCP, "cannot take over the socket")
	}
	d.close()
	return d, err
}

// control runs f on the socket's descriptor, whatever its deadlines.
func control(s syscall.Conn, f func(descriptor)) error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { f(descriptor(fd)) })
}

// file hands d to Go's poller. The file then owns it.
func (d descriptor) file() *os.File { return os.NewFile(uintptr(d), "tcp") }

func (d descriptor) close() { _ = unix.Close(int(d)) }

// reset ends the connection now. Closing would not, while the process that
// passed the socket has yet to close its copy.
func (d descriptor) reset() {
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(d), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
}

// discardInput drops what has arrived, so that closing sends a FIN and not a
// reset.
func (d descriptor) discardInput() {
	var sink [4096]byte
	_, _ = unix.Read(int(d), sink[:])
}

// peerHasGone reports whether the peer has closed or reset the connection with
// nothing left to read.
func (d descriptor) peerHasGone() bool {
	var b [1]byte
	n, _, err := unix.Recvfrom(int(d), b[:], unix.MSG_PEEK)
	return n <= 0 && !errors.Is(err, unix.EAGAIN)
}

func (d descriptor) set(level, option, value int) error {
	return unix.SetsockoptInt(int(d), level, option, value)
}

// tune sets the options that every connection has. Accepted sockets inherit
// them from their listener.
func (d descriptor) tune(deadPeer time.Duration) error {
	return cmp.Or(d.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), d.limitSilence(deadPeer))
}

// delayACKs lets each ACK of the set-up ride on the frame that follows it, which
// saves three packets. The request then arrives with the connection, and the
// listener wakes once. It is only a hint, which TCP drops as it sees fit.
func (d descriptor) delayACKs() { _ = d.set(unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) }

// limitSilence sets the dead-peer limit. The user timeout covers data in
// flight. On an idle connection, keepalive starts to ask halfway to the limit,
// and the user timeout then replaces its count of probes.
func (d descriptor) limitSilence(limit time.Duration) error {
	const maxKeepIdle = 32767 // seconds
	if limit = cmp.Or(limit, backend.DefaultDeadPeerTimeout); limit < 0 {
		return cmp.Or(d.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0), d.set(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 0))
	}
	return cmp.Or(
		d.set(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds())),
		d.set(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(min(max(limit/2/time.Second, 1), maxKeepIdle))),
		d.set(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 1),
		d.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	)
}

func queryFor(o *backend.SocketOptions) resolver.Query {
	q := resolver.Query{Device: o.Device, Mark: o.Mark, TOS: o.TOS}
	if o.UID != nil {
		q.UID, q.HasUID = *o.UID, true
	}
	return q
}

// sockaddr returns addr for a socket of the given family. zone is the index of
// the port that a link-local address is on.
func sockaddr(addr netip.AddrPort, ipv4 bool, zone int) unix.Sockaddr {
	ip := addr.Addr()
	if ipv4 {
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: int(addr.Port())}
	}
	sa := &unix.SockaddrInet6{Addr: ip.As16(), Port: int(addr.Port())}
	if ip.Zone() != "" {
		sa.ZoneId = uint32(zone)
	}
	return sa
}

// addrOf is the reverse of sockaddr. An IPv4 address is never left mapped, and
// a zone is the port's name.
func (b *Backend) addrOf(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		ip := netip.AddrFrom16(sa.Addr).Unmap()
		if sa.ZoneId != 0 {
			ip = ip.WithZone(b.portName(int(sa.ZoneId)))
		}
		return netip.AddrPortFrom(ip, uint16(sa.Port))
	}
	return netip.AddrPort{}
}

func (b *Backend) localAddr(d descriptor) (netip.AddrPort, error) {
	sa, err := unix.Getsockname(int(d))
	return b.addrOf(sa), err
}
