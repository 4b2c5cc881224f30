package server

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"
)

// An oldSocket cannot say which namespace it is in, as before Linux 5.14.
type oldSocket struct {
	*net.TCPConn
	listener *net.TCPListener
	asked    bool
}

func (s *oldSocket) SyscallConn() (syscall.RawConn, error) {
	if !s.asked {
		s.asked = true
		return nil, errors.ErrUnsupported
	}
	return s.listener.SyscallConn()
}

func TestASocketOfUnknownNamespaceClaimsItsPort(t *testing.T) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	want := l.Addr().(*net.TCPAddr).AddrPort().Port()
	if got := portToClaim(netip.AddrPort{}, &oldSocket{listener: l}); got != want {
		t.Errorf("claims port %d, want %d", got, want)
	}
}
