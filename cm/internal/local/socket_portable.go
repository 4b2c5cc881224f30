//go:build !linux || portable

package local

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
)

// PassesSockets reports whether the sockets of links can go to another process.
const PassesSockets = false

// A tcpConn is the conn of a socket that package net owns.
type tcpConn struct{ *stream }

// IsSocket reports whether c is for a backend's Initiate and Respond.
func IsSocket(*net.TCPConn) bool { return true }

// takeOver makes a conn of a connected *net.TCPConn, and puts its addresses in info.
func (b *Backend) takeOver(s backend.Socket, info *backend.Info) (*tcpConn, error) {
	c := s.(*net.TCPConn) // any other comes from a daemon's client
	if err := c.SetDeadline(time.Time{}); err != nil {
		return nil, err // it is closed
	}
	info.Local, info.Remote = addrPortOf(c.LocalAddr()), addrPortOf(c.RemoteAddr())
	return &tcpConn{newStream(c, b.registry)}, nil
}

func (*Backend) inNamespace(*tcpConn) bool { return true }

// query cannot tell what steers the packets of a socket that others have set up.
func (*tcpConn) query(bool) resolver.Query { return resolver.Query{} }

// limitSilence sets the dead-peer limit of an idle connection: keepalive starts to
// ask halfway to it. Data in flight is left to the system's own limit.
func limitSilence(c *net.TCPConn, limit time.Duration) {
	const maxProbes = 10 // what older versions of Windows always send
	limit = cmp.Or(limit, backend.DefaultDeadPeerTimeout)
	half := max(limit/2, time.Second)
	probes := min(half/time.Second, maxProbes)
	_ = c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: limit > 0, Idle: half, Interval: half / probes, Count: int(probes)})
}

// A descriptor is a socket that only claims an address. Package net cannot use one
// that is bound already, so it is closed just before package net binds the address.
type descriptor struct{ fd handle }

func (b *Backend) newDescriptor(ipv4 bool) (d descriptor, err error) {
	family := syscall.AF_INET6
	if ipv4 {
		family = syscall.AF_INET
	}
	err = b.netns.Do(func() (err error) {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		if d.fd, err = syscall.Socket(family, syscall.SOCK_STREAM, syscall.IPPROTO_TCP); err == nil {
			syscall.CloseOnExec(d.fd)
		}
		return err
	})
	return d, err
}

func (d descriptor) set(level, option, value int) error {
	return syscall.SetsockoptInt(d.fd, level, option, value)
}

func (d descriptor) bind(a syscall.Sockaddr) error { return syscall.Bind(d.fd, a) }

// addressFor returns addr for a socket of the given family. zone is the index of
// the port that a link-local address is on.
func addressFor(addr netip.AddrPort, ipv4 bool, zone int) syscall.Sockaddr {
	if ipv4 {
		return &syscall.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
	}
	return &syscall.SockaddrInet6{Addr: addr.Addr().As16(), Port: int(addr.Port()), ZoneId: uint32(zone)}
}

func (b *Backend) localAddr(d descriptor) (addr netip.AddrPort, err error) {
	name, err := syscall.Getsockname(d.fd)
	switch a := name.(type) {
	case *syscall.SockaddrInet4:
		addr = netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		ip := netip.AddrFrom16(a.Addr)
		if a.ZoneId != 0 {
			ip = ip.WithZone(b.portName(int(a.ZoneId)))
		}
		addr = netip.AddrPortFrom(ip, uint16(a.Port))
	}
	return addr, err
}

// A reservation is the socket from Bind. Nothing but its Close is ever called.
type reservation struct {
	backend.Socket
	close func()
}

func (d descriptor) file() backend.Socket { return reservation{close: sync.OnceFunc(d.close)} }

// Close frees the address.
func (r reservation) Close() error {
	r.close()
	return nil
}

// Unbind closes a socket from Bind.
func Unbind(s backend.Socket) { s.Close() }

// beforeBind gives q's options to a socket of package net, and then frees the address
// of bound, if there is one. So an invalid option leaves a binding as it was.
func (b *Backend) beforeBind(raw syscall.RawConn, q resolver.Query, bound backend.Socket) error {
	lent, ok := bound.(backend.Lent) // any other comes from a daemon's client
	if lent.Device != "" && lent.Device != q.Device {
		return otherDevice(lent.Device, q.Device)
	}
	err := b.resolver.Control(raw, q)
	if ok && err == nil {
		Unbind(lent.Socket)
	}
	return err
}

// bare strips the addresses and the name of the call from an error of package net.
func bare(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		if _, explained := errors.AsType[*cmerr.Error](err); !explained {
			return errno
		}
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
