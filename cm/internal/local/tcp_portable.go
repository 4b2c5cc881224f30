//go:build !linux || portable

package local

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
)

// A dialer is ready to make one connection.
type dialer struct {
	net.Dialer
	source netip.AddrPort
}

// newDialer returns a dialer whose source is the path's.
func (b *Backend) newDialer(spec *backend.ConnectSpec, path *resolver.Path, q resolver.Query) (*dialer, error) {
	Unbind(spec.Bound)
	d := &dialer{source: netip.AddrPortFrom(path.Source, spec.Local.Port())}
	d.KeepAlive = -1
	d.SetMultipathTCP(false)
	if spec.Local != (netip.AddrPort{}) || path.Predicted { // otherwise the port need only be unique per peer
		d.LocalAddr = net.TCPAddrFromAddrPort(d.source)
	}
	d.Control = func(_, _ string, raw syscall.RawConn) error {
		_ = raw.Control(func(fd uintptr) {
			// Package net closes a socket that has connected to itself.
			_ = syscall.SetsockoptLinger(handle(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
			_ = descriptor{handle(fd)}.reuseAddr(d.LocalAddr != nil)
		})
		return b.resolver.Control(raw, q)
	}
	return d, nil
}

// connect makes the TCP connection to h.info.Remote, and gives it to h.
func (b *Backend) connect(ctx context.Context, h *handshake, d *dialer) error {
	c, err := d.DialContext(ctx, "tcp", h.info.Remote.String())
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "bind" {
		return sourceError(call.Err, d.source, h.info.Remote)
	} else if err != nil {
		return cmp.Or(backend.CauseOf(ctx), bare(err))
	}
	_ = c.(*net.TCPConn).SetLinger(-1)
	h.socket, h.info.Local = newStream(c, b.registry), addrPortOf(c.LocalAddr())
	return nil
}
