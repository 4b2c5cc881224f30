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
	"time"

	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
)

// A dialer is ready to make one connection.
type dialer struct {
	net.Dialer
	source netip.AddrPort // may be zero
}

// newDialer returns a dialer that has q's source and options.
func (b *Backend) newDialer(spec *backend.ConnectSpec, path *resolver.Path, q resolver.Query) (*dialer, error) {
	d := &dialer{source: sourceFor(path, q)}
	d.KeepAlive = -1
	d.SetMultipathTCP(false)
	bound := spec.Bound // the dial may outlast spec
	d.Control = func(_, _ string, raw syscall.RawConn) error {
		_ = raw.Control(func(fd uintptr) {
			// Package net closes a socket that has connected to itself.
			_ = syscall.SetsockoptLinger(handle(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
			_ = descriptor{handle(fd)}.reuseAddr(true) // so that a port that the system picks can be shared too
		})
		return b.beforeBind(raw, q, bound)
	}
	return d, nil
}

// connect makes the TCP connection to h.info.Remote, and gives it to h.
//
// Package net closes a cancelled socket even if it has just connected. So a connect
// that ctx ends is left to go on until it is acceptTime old. If it succeeds, the
// connection is held for acceptTime from then.
func (b *Backend) connect(ctx context.Context, h *handshake, d *dialer) error {
	var (
		c         *net.TCPConn
		err       error
		connected time.Time
		done      = make(chan struct{})
		began     = time.Now()
		remote    = h.info.Remote
	)
	prepare := d.Control
	d.Control = func(network, address string, raw syscall.RawConn) error {
		// No SYN leaves for a connect that has been given up already.
		return cmp.Or(prepare(network, address, raw), backend.CauseOf(ctx))
	}
	dialing, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(done)
		defer cancel()
		err = b.netns.Do(func() (err error) { c, err = d.DialTCP(dialing, "tcp", d.source, remote); return err })
		if err == nil {
			connected = time.Now()
			_ = c.SetLinger(-1)
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
		finish := func(limit time.Duration) {
			timer := time.AfterFunc(time.Until(began.Add(limit)), cancel)
			defer timer.Stop()
			if <-done; err == nil {
				awaitByte(c, connected.Add(limit))
			}
		}
		if !b.registry.Hold(func() { finish(acceptTime) }) {
			finish(0)
		}
		return backend.CauseOf(ctx)
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "bind" {
		return sourceError(call.Err, d.source, remote)
	}
	if errno := errnoOf(err); errno == syscall.ECONNRESET || errno == syscall.EPIPE {
		// The reset came after the connection was made, so the handshake is to report it.
		near, far := net.Pipe()
		far.Close()
		h.socket, h.info.Local = newStream(near, b.registry), d.source
		return nil
	} else if err != nil {
		return bare(err)
	}
	h.socket, h.info.Local = newStream(c, b.registry), addrPortOf(c.LocalAddr())
	return nil
}
