package differential

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// listenTCP echoes one byte of one connection, which it resets when ctx ends.
func (a *agent) listenTCP(ctx context.Context, f flow) error {
	// For plain "tcp", Go would test IPv6 by binding, and some networks have no free port.
	version := "tcp6"
	if f.To.Addr().Is4() {
		version = "tcp4"
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, version, f.listenAddr())
	if err != nil {
		return err
	}
	l := listener.(*net.TCPListener)
	context.AfterFunc(ctx, func() { _ = l.SetDeadline(time.Now()) })
	a.serving.Go(func() {
		defer l.Close()
		conn, err := l.AcceptTCP()
		if err != nil {
			return
		}
		defer conn.Close()
		_ = conn.SetLinger(0)
		context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
		a.accept(end{Local: conn.LocalAddr().(*net.TCPAddr).AddrPort(), Remote: conn.RemoteAddr().(*net.TCPAddr).AddrPort()})
		_, _ = io.CopyN(conn, conn, 1)
		<-ctx.Done()
	})
	return nil
}

// connectTCP makes the system calls itself, because package net cannot parse
// every link's name as a zone.
func connectTCP(ctx context.Context, f flow) (end, error) {
	family, level, tos := unix.AF_INET6, unix.IPPROTO_IPV6, unix.IPV6_TCLASS
	if f.To.Addr().Is4() {
		family, level, tos = unix.AF_INET, unix.IPPROTO_IP, unix.IP_TOS
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return end{}, err
	}
	socket := os.NewFile(uintptr(fd), "socket")
	defer socket.Close()
	deadline, _ := ctx.Deadline()
	err = errors.Join(socket.SetDeadline(deadline), unix.SetsockoptInt(fd, level, tos, int(f.TOS)), unix.BindToDevice(fd, f.Device),
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	if f.Mark != 0 {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(f.Mark)))
	}
	if f.localAddr() != "" {
		err = errors.Join(err, os.NewSyscallError("bind", unix.Bind(fd, sockaddr(family, f.Source, f.SourcePort))))
	} else if f.ReservePort {
		_ = unix.Bind(fd, sockaddr(family, f.Source, 0)) // rdmacm also goes on without one
	}
	if err != nil {
		return end{}, err
	}
	if err := unix.Connect(fd, sockaddr(family, f.To.Addr(), f.To.Port())); !errors.Is(err, unix.EINPROGRESS) {
		return end{}, os.NewSyscallError("connect", err)
	}
	// The write waits for the connection, or gives its error.
	if _, err := socket.Write([]byte{1}); err != nil {
		return end{}, err
	}
	if _, err := socket.Read(make([]byte, 1)); err != nil {
		return end{}, err
	}
	var e end
	local, err := unix.Getsockname(fd)
	switch local := local.(type) {
	case *unix.SockaddrInet4:
		e.Local = netip.AddrPortFrom(netip.AddrFrom4(local.Addr), uint16(local.Port))
	case *unix.SockaddrInet6:
		e.Local = netip.AddrPortFrom(netip.AddrFrom16(local.Addr), uint16(local.Port))
	}
	return e, err
}

// sockaddr takes the zero Addr for the wildcard.
func sockaddr(family int, addr netip.Addr, port uint16) unix.Sockaddr {
	if family == unix.AF_INET {
		sa := &unix.SockaddrInet4{Port: int(port)}
		copy(sa.Addr[:], addr.AsSlice())
		return sa
	}
	sa := &unix.SockaddrInet6{Addr: addr.As16(), Port: int(port)}
	if addr.Zone() != "" {
		if link, err := net.InterfaceByName(addr.Zone()); err == nil { // or else connect fails
			sa.ZoneId = uint32(link.Index)
		}
	}
	return sa
}
