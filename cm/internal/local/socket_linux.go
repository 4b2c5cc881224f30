//go:build !portable

package local

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

// PassesSockets reports whether the sockets of links can go to another process.
const PassesSockets = true

// A tcpConn is the conn of a raw socket.
type tcpConn struct {
	*poll.Socket
	descriptor // the socket's
}

func (d descriptor) conn() *tcpConn {
	if d.private {
		return &tcpConn{poll.NewSocket(d.fd), d}
	}
	return &tcpConn{poll.Adopt(d.fd), d}
}

// newConn is d.conn for a handshake of b's.
func (b *Backend) newConn(d descriptor) *tcpConn {
	c := d.conn()
	if b.Netpoll {
		c.DriveByNetpoller()
	}
	return c
}

func (c *tcpConn) blocking() blockingConn { return plainStream{c.File()} }

func (c *tcpConn) newLink() backend.Link {
	if c.private {
		return backend.Link{Socket: c.Socket}
	}
	return backend.Link{Socket: c.Socket, Isolate: func() io.ReadWriteCloser { return c.blocking() }}
}

// A plainStream is a socket that a queue pair does not take for one.
type plainStream struct{ *os.File }

// SetLinger is how a queue pair resets a stream.
func (s plainStream) SetLinger(seconds int) (err error) {
	controlErr := control(s.File, func(d descriptor) {
		err = unix.SetsockoptLinger(d.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: int32(seconds)})
	})
	return cmp.Or(controlErr, err)
}

// CloseWrite sends a FIN.
func (s plainStream) CloseWrite() (err error) {
	controlErr := control(s.File, func(d descriptor) { err = unix.Shutdown(d.fd, unix.SHUT_WR) })
	return cmp.Or(controlErr, err)
}

// IsSocket reports whether c is for a backend's Initiate and Respond. If not, it
// is for a [Handshaker], as Multipath TCP is.
func IsSocket(c *net.TCPConn) bool {
	var protocol int
	_ = control(c, func(d descriptor) { protocol, _ = unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_PROTOCOL) })
	return protocol != unix.IPPROTO_MPTCP
}

// takeOver is adopt for a connected socket. It puts the addresses in info.
func (b *Backend) takeOver(s backend.Socket, info *backend.Info) (*tcpConn, error) {
	d, err := adopt(s)
	if err != nil {
		return nil, err
	}
	peer, err := d.peer()
	if err == nil {
		info.Remote = b.addrOf(peer)
		info.Local, err = b.localAddr(d)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	d.sendAtOnce()
	return b.newConn(d), nil
}

// adopt takes over a caller's socket, which it closes, and checks that it is
// plain TCP. The copy has none of the original's deadlines.
func adopt(s backend.Socket) (descriptor, error) {
	fd, err := poll.TakeOver(s)
	d := descriptor{fd: fd}
	if err != nil {
		return d, cmerr.Wrap(err, cmerr.PhaseTCP, "cannot take over the socket")
	}
	protocol, _ := unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	kind, _ := unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_TYPE)
	switch {
	case protocol == unix.IPPROTO_MPTCP:
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the socket uses Multipath TCP, which cannot carry RDMA: call SetMultipathTCP(false) on the listener or dialer")
	case protocol != unix.IPPROTO_TCP || kind != unix.SOCK_STREAM:
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the descriptor is not a TCP socket")
	default:
		return d, nil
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
	return raw.Control(func(fd uintptr) { f(descriptor{fd: int(fd)}) })
}

// reset does what closing would not, while the process that passed the socket has
// yet to close its copy.
func (d descriptor) reset() { _ = d.connect(address{}) }

// neverLinger undoes a setting that would make closing block.
func (d descriptor) neverLinger() error {
	return unix.SetsockoptLinger(d.fd, unix.SOL_SOCKET, unix.SO_LINGER, new(unix.Linger))
}

func (d descriptor) discardInput() {
	var sink [4096]byte
	_, _ = unix.Read(d.fd, sink[:])
}

func (d descriptor) peerHasGone() bool {
	var b [1]byte
	n, _, err := unix.Recvfrom(d.fd, b[:], unix.MSG_PEEK)
	return n <= 0 && !errors.Is(err, unix.EAGAIN)
}

// sendAtOnce turns Nagle's algorithm off. Like the options below it only tunes a
// connection, which does without it if the kernel refuses.
func (d descriptor) sendAtOnce() { _ = d.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) }

// delayACKs lets each ACK of the set-up ride on the frame that follows it, which
// saves three packets. The request then arrives with the connection, and the
// listener wakes once. It is only a hint, which TCP drops as it sees fit.
func (d descriptor) delayACKs() { _ = d.set(unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) }

// limitSilence sets the dead-peer limit. The user timeout covers data in
// flight. On an idle connection, keepalive starts to ask halfway to the limit,
// and the user timeout then replaces its count of probes.
func (d descriptor) limitSilence(limit time.Duration) {
	const maxKeepIdle = 32767 // seconds
	limit = max(cmp.Or(limit, backend.DefaultDeadPeerTimeout), 0)
	_ = d.set(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
	if limit > 0 {
		_ = d.set(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(min(max(limit/2/time.Second, 1), maxKeepIdle)))
		_ = d.set(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 1)
	}
	_ = d.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, flag(limit > 0))
}

// limitSilence sets the dead-peer limit of a socket that package net owns.
func limitSilence(c *net.TCPConn, limit time.Duration) {
	_ = control(c, func(d descriptor) { d.limitSilence(limit) })
}

func (b *Backend) inNamespace(c *tcpConn) bool { return b.netns.Has(c.fd) }

// query reads back what steers the packets of a socket that others have set up.
func (d descriptor) query(ipv4 bool) resolver.Query {
	level, option := unix.IPPROTO_IPV6, unix.IPV6_TCLASS
	if ipv4 {
		level, option = unix.IPPROTO_IP, unix.IP_TOS
	}
	tos, _ := unix.GetsockoptInt(d.fd, level, option)
	device, _ := d.device()
	var stat unix.Stat_t
	owned := unix.Fstat(d.fd, &stat) == nil
	return resolver.Query{Device: device, Mark: d.mark(), TOS: uint8(tos), UID: stat.Uid, HasUID: owned}
}

// Unbind closes a socket from Bind. Its address can be bound again at once,
// although the daemon, or a child between fork and exec, may still have a copy.
func Unbind(s backend.Socket) {
	_ = control(s, func(d descriptor) { _ = d.reuseAddr(true) })
	s.Close()
}

// adoptBound takes over a socket from Bind and gives it q's options. It sets
// SO_REUSEADDR, so that the TIME_WAIT of its connections keeps nobody out. After
// a cmerr.Invalid error, other copies of the socket are still fit for use.
func (b *Backend) adoptBound(s backend.Socket, q resolver.Query) (descriptor, error) {
	d, err := adopt(s)
	if err != nil {
		return d, err
	}
	// Only the first choice of a device is free. Another takes CAP_NET_RAW,
	// which this process may have and the socket's owner may lack.
	device, gone := d.device()
	switch {
	case errors.Is(gone, unix.ENODEV):
		err = cmerr.New(cmerr.PortRemoved, cmerr.PhaseBind, "the port that the socket is bound to was removed")
	case gone != nil && q.Device != "":
		err = cmerr.Wrap(gone, cmerr.PhaseBind, "cannot tell which port the socket is bound to")
	case device == "" || q.Device == "":
	case device == q.Device || device == b.portName(b.portIndex(q.Device, new(resolver.Path))): // a port can have several names
		q.Device = ""
	default:
		err = otherDevice(device, q.Device)
	}
	if err == nil {
		err = b.resolver.Control(poll.Descriptor(d.fd), q)
	}
	if err != nil {
		d.close()
		return d, err
	}
	_ = d.reuseAddr(true) // works on every socket
	return d, nil
}
