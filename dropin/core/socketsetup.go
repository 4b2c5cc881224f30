//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/internal/fault"
)

// parseAddress converts an address that the program has given for this socket.
func (s *socket) parseAddress(sa *C.struct_sockaddr) (netip.AddrPort, error) {
	if C.int(sa.sa_family) != s.family {
		return netip.AddrPort{}, refuse(syscall.EAFNOSUPPORT, "the address has the family %d, and the socket %d", sa.sa_family, s.family)
	}
	return parseAddress(sa)
}

//export bindSocket
func bindSocket(c *C.struct_warpcm_socket, sa *C.struct_sockaddr) C.int {
	if err := faults.call(fault.BindAddr); err != nil {
		return result("rbind", err)
	}
	return withSocket("rbind", c, func(s *socket) error {
		if s.local.IsValid() {
			return invalid("the socket is bound to %v already", s.local)
		}
		addr, err := s.parseAddress(sa)
		if err != nil {
			return err
		}
		return s.bindOnce(addr, s.options[reuseAddr] != 0)
	})
}

// bindOnce binds the socket, unless it is bound. The caller holds s.mu.
func (s *socket) bindOnce(addr netip.AddrPort, reuse bool) (err error) {
	if s.local.IsValid() {
		return nil
	}
	cfg := cm.BindConfig{Device: settings.device, ReuseAddr: reuse, IPv6Only: s.options[ipv6Only] != 0}
	if s.binding, err = openManager.Load().Bind(s.ctx, addr.String(), cfg); err == nil {
		s.local = s.binding.Addr()
	}
	return err
}

// mostAccepted bounds rlisten's backlog: the connections that wait for raccept with their descriptors
// readable. Package stream has a backlog of its own behind that.
const mostAccepted = 128

//export listenSocket
func listenSocket(c *C.struct_warpcm_socket, backlog C.int) C.int {
	if err := faults.call(fault.Listen); err != nil {
		return result("rlisten", err)
	}
	return withSocket("rlisten", c, func(s *socket) error {
		switch {
		case s.state == C.WARPCM_SOCKET_LISTENING && s.ctx.Err() == nil:
			return nil
		case s.state != C.WARPCM_SOCKET_NEW:
			return invalid("the socket has been used to connect, or has been shut down")
		}
		if err := s.bindOnce(wildcard(s.family == syscall.AF_INET), false); err != nil {
			return err
		}
		cfg := s.streamConfig()
		cfg.Listen.OnFailure = func(_ netip.AddrPort, err error) { logf("raccept: a caller is dropped: %v", err) }
		l, err := s.binding.Listen(s.ctx, cfg.Listen)
		if err != nil {
			return err
		}
		if s.listener, err = stream.NewListener(l, cfg); err != nil {
			return err
		}
		s.state, s.accepted = C.WARPCM_SOCKET_LISTENING, make(chan *stream.Conn, min(max(int(backlog), 1), mostAccepted))
		inBackground(s, s.acceptAll)
		return nil
	})
}

// acceptAll queues connections for raccept, until the listener ends. It then aborts those that are left.
func (s *socket) acceptAll() {
	defer context.AfterFunc(s.ctx, func() { s.listener.Close() })() // for exit
	for s.ctx.Err() == nil {
		conn, err := s.listener.AcceptStream()
		if err != nil {
			s.fail("raccept", err)
			break
		}
		select {
		case s.accepted <- conn:
			s.announceConnection()
		case <-s.ctx.Done():
			conn.Abort()
		}
	}
	s.listener.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.accepted) > 0 {
		(<-s.accepted).Abort()
	}
}

// announceConnection lets one raccept through. The pair has room for mostAccepted of these.
func (s *socket) announceConnection() {
	_ = syscall.Sendto(s.coreFD, []byte{0}, syscall.MSG_NOSIGNAL, nil) // it fails once the program has closed its end
}

// acceptSocket makes c the socket of a connection whose byte the C half has read.
//
//export acceptSocket
func acceptSocket(listener, c *C.struct_warpcm_socket) C.int {
	return withSocket("raccept", listener, func(l *socket) error {
		if len(l.accepted) == 0 {
			return invalid("the socket has stopped listening")
		}
		err := sockets.add(c, func() (*socket, error) {
			s, err := newSocket(c, l.family, l.options)
			if err != nil {
				return nil, err
			}
			s.setConnected(<-l.accepted)
			inBackground(s, s.relay)
			return s, nil
		})
		if err != nil { // as with TCP, the connection waits for another try
			l.announceConnection()
		}
		return err
	})
}

// setConnected records the connection. The caller holds s.mu, unless the socket is new.
func (s *socket) setConnected(conn *stream.Conn) {
	info := conn.Info()
	s.state, s.local, s.peer = C.WARPCM_SOCKET_CONNECTED, info.Local, info.Remote
	s.faults = faults.newConn(nil)
	s.conn.Store(conn)
}

//export connectSocket
func connectSocket(c *C.struct_warpcm_socket, sa *C.struct_sockaddr, doneFD C.int) C.int {
	return withSocket("rconnect", c, func(s *socket) error {
		switch s.state {
		case C.WARPCM_SOCKET_CONNECTING:
			return refuse(syscall.EALREADY, "the socket is still connecting to %v", s.peer)
		case C.WARPCM_SOCKET_CONNECTED, C.WARPCM_SOCKET_LISTENING:
			return refuse(syscall.EISCONN, "the socket is connected or listens")
		case C.WARPCM_SOCKET_FAILED:
			return s.receiveErr
		}
		peer, err := s.parseAddress(sa)
		if err != nil {
			return err
		}
		peer = loopbackForWildcard(peer)
		// A forked child knows the TCP socket by its local port, so that is reserved now.
		// If none is free, dial finds one to share.
		if err := s.bindOnce(wildcard(peer.Addr().Is4()), true); err != nil && !errors.Is(err, cmerr.InUse) {
			return err
		}
		done, err := notifier(int(doneFD))
		if err != nil {
			return err
		}
		s.state, s.peer = C.WARPCM_SOCKET_CONNECTING, peer
		cfg := s.streamConfig()
		inBackground(s, func() {
			conn, err := s.dial(peer, cfg)
			s.finishConnect(conn, err)
			if done(); err == nil {
				s.relay()
			}
		})
		return nil
	})
}

// loopbackForWildcard returns the destination that TCP would take.
func loopbackForWildcard(peer netip.AddrPort) netip.AddrPort {
	switch peer.Addr() {
	case netip.IPv4Unspecified():
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), peer.Port())
	case netip.IPv6Unspecified():
		return netip.AddrPortFrom(netip.IPv6Loopback(), peer.Port())
	}
	return peer
}

// notifier returns a function that writes to an eventfd, and must be called once. The owner of fd
// may close it before then. If fd is -1, the function does nothing.
func notifier(fd int) (func(), error) {
	if fd < 0 {
		return func() {}, nil
	}
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, systemError("cannot open a descriptor", err)
	}
	return func() {
		_, _ = syscall.Write(own, binary.NativeEndian.AppendUint64(nil, 1)) // an eventfd refuses only an overflow
		syscall.Close(own)
	}, nil
}

func (s *socket) dial(peer netip.AddrPort, cfg stream.Config) (*stream.Conn, error) {
	delay, err := faults.decideSetUp(fault.Connect)
	select {
	case <-time.After(delay):
	case <-s.ctx.Done():
	}
	var from stream.Dialer = openManager.Load()
	if s.binding != nil {
		from = s.binding
		defer s.binding.Close() // in case it is not used up
	}
	if err != nil {
		return nil, err
	}
	return stream.Dial(s.ctx, from, peer.String(), cfg)
}

// finishConnect shows the program the outcome of dial.
func (s *socket) finishConnect(conn *stream.Conn, err error) {
	if err != nil {
		s.fail("rconnect", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.setConnected(conn)
	}
	s.allowWrites()
}
