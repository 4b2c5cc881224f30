//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/internal/fault"
)

// The files socket*.go put rsockets on package stream.
//
// An rsocket's descriptor is one end of a pair of Unix sockets, and the core relays between the other
// end and the stream. So blocking, peeking, polling, signals and cancellation are the kernel's own, and
// the C half asks the core only for set-up, names, options and the reason for an end.

// A socket is an rsocket.
type socket struct {
	family            C.int
	programFD, coreFD int
	pair              *os.File // has coreFD, which stays open until rclose

	ctx  context.Context // ends when the program has no more use for the socket
	stop context.CancelFunc

	conn   atomic.Pointer[stream.Conn] // nil until it is connected
	faults *connFaults                 // set before conn, and may be nil

	mu          sync.Mutex // guards the fields below
	state       C.enum_warpcm_socket_state
	closed      bool // by rclose, so programFD may be another's
	options     map[option]int
	local, peer netip.AddrPort
	binding     *cm.Binding       // or nil; it stays the same once the socket connects
	listener    *stream.Listener  // or nil
	accepted    chan *stream.Conn // a listener's connections, with one byte in the pair for each
	readShut    bool              // by rshutdown
	writeShut   bool

	receiveErr, sendErr error // why each direction has failed, which never changes again
	errorTaken          bool  // SO_ERROR has reported it
}

// pairBuffer is each end's SO_SNDBUF, which the kernel doubles.
const pairBuffer = 128 << 10

// untilExit ends when the process exits.
var untilExit, stopSockets = context.WithCancel(context.Background())

// newSocket makes a socket, and tells c its descriptors.
func newSocket(c *C.struct_warpcm_socket, family C.int, options map[option]int) (*socket, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, systemError("cannot open two descriptors", err)
	}
	if err := cmp.Or(setSendBuffer(fds[0], pairBuffer), setSendBuffer(fds[1], pairBuffer), syscall.SetNonblock(fds[1], true)); err != nil {
		syscall.Close(fds[0])
		syscall.Close(fds[1])
		return nil, systemError("cannot set its descriptors up", err)
	}
	s := &socket{family: family, options: maps.Clone(options), programFD: fds[0], coreFD: fds[1]}
	s.pair = os.NewFile(uintptr(s.coreFD), "rsocket")
	s.ctx, s.stop = context.WithCancel(untilExit)
	c.fd, c.core_fd = C.int(s.programFD), C.int(s.coreFD)
	return s, nil
}

func setSendBuffer(fd, size int) error {
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, size)
}

// withSocket is [table.with] under the socket's lock.
func withSocket(call string, c *C.struct_warpcm_socket, f func(*socket) error) C.int {
	return sockets.with(call, c, func(s *socket) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.closed {
			return refuse(syscall.EBADF, "another thread has closed the socket")
		}
		return f(s)
	})
}

//export createSocket
func createSocket(c *C.struct_warpcm_socket, family C.int) C.int {
	if err := faults.call(fault.CreateID); err != nil {
		return result("rsocket", err)
	}
	if _, err := manager(); err != nil {
		return result("rsocket", err)
	}
	return result("rsocket", sockets.add(c, func() (*socket, error) {
		s, err := newSocket(c, family, defaultOptions)
		if err == nil {
			s.blockWrites()
		}
		return s, err
	}))
}

// filler is more than the least send buffer holds.
var filler [16 << 10]byte

// blockWrites shrinks and fills the buffer of the program's end. Until allowWrites, poll then
// reports no POLLOUT, and a send waits or fails with EAGAIN, as while TCP connects.
func (s *socket) blockWrites() {
	_ = setSendBuffer(s.programFD, 0) // it has just worked
	for syscall.Sendto(s.programFD, filler[:], syscall.MSG_DONTWAIT, nil) == nil {
	}
}

// allowWrites undoes blockWrites. The caller holds s.mu.
func (s *socket) allowWrites() {
	// Each read makes room for a sender that waits, so take exactly the filler.
	n, _ := unix.IoctlGetInt(s.coreFD, unix.SIOCINQ)
	_, _ = syscall.Read(s.coreFD, make([]byte, n))
	if !s.closed {
		_ = setSendBuffer(s.programFD, pairBuffer)
	}
}

// destroySocket leaves the program's descriptor for the C half to close.
//
//export destroySocket
func destroySocket(c *C.struct_warpcm_socket) C.int {
	s, err := sockets.remove(c, func(*socket) error { return nil })
	if err != nil {
		return result("rclose", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.stop()
	s.freeAddress()
	go func() {
		awaitBackground(s)
		s.pair.Close()
	}()
	return 0
}

// freeAddress returns when others can bind the address. The caller holds s.mu.
func (s *socket) freeAddress() {
	if s.binding != nil {
		s.binding.Close()
	}
	if s.listener != nil {
		s.listener.Close()
	}
}

// shutdownSocket takes note of what the C half then does to the program's descriptor.
//
//export shutdownSocket
func shutdownSocket(c *C.struct_warpcm_socket, how C.int) C.int {
	return withSocket("rshutdown", c, func(s *socket) error {
		switch {
		case how != syscall.SHUT_RD && how != syscall.SHUT_WR && how != syscall.SHUT_RDWR:
			return invalid("%d is none of SHUT_RD, SHUT_WR and SHUT_RDWR", how)
		case s.state == C.WARPCM_SOCKET_LISTENING && how != syscall.SHUT_WR:
			s.stop()
			s.freeAddress()
		case s.state != C.WARPCM_SOCKET_CONNECTED:
			return errNotConnected
		}
		s.readShut, s.writeShut = s.readShut || how != syscall.SHUT_WR, s.writeShut || how != syscall.SHUT_RD
		if s.readShut && s.writeShut {
			s.stop()
		}
		return nil
	})
}

var errNotConnected = refuse(syscall.ENOTCONN, "the socket is not connected")

//export querySocket
func querySocket(c *C.struct_warpcm_socket, out *C.struct_warpcm_socket_status) C.int {
	return withSocket("rsocket", c, func(s *socket) error {
		*out = C.struct_warpcm_socket_status{state: s.state, receive_error: errnoOrZero(s.receiveErr), send_error: errnoOrZero(s.sendErr)}
		return nil
	})
}

func errnoOrZero(err error) C.int {
	if err == nil {
		return 0
	}
	return C.int(errnoOf(err))
}

//export socketAddresses
func socketAddresses(c *C.struct_warpcm_socket, out *C.struct_warpcm_addresses) C.int {
	return withSocket("rgetsockname", c, func(s *socket) error {
		storeAddress(&out.local, s.inFamily(cmp.Or(s.local, wildcard(s.family == syscall.AF_INET))))
		storeAddress(&out.peer, s.inFamily(s.peer))
		return nil
	})
}

func wildcard(is4 bool) netip.AddrPort {
	if is4 {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
}

// inFamily returns an address as the socket shows it: AF_INET6 has IPv4 addresses mapped.
func (s *socket) inFamily(a netip.AddrPort) netip.AddrPort {
	switch {
	case s.family == syscall.AF_INET || !a.Addr().Is4():
		return a
	case a.Addr().IsUnspecified():
		return netip.AddrPortFrom(netip.IPv6Unspecified(), a.Port())
	}
	return netip.AddrPortFrom(netip.AddrFrom16(a.Addr().As16()), a.Port())
}
