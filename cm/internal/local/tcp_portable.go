//go:build !linux || portable

package local

import (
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
// that ctx ends is left to go on, and is held, until it is acceptTime old.
func (b *Backend) connect(ctx context.Context, h *handshake, d *dialer) error {
	var (
		c      *net.TCPConn
		err    error
		done   = make(chan struct{})
		end    = time.Now().Add(acceptTime)
		remote = h.info.Remote
	)
	dialing, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(done)
		defer cancel()
		err = b.netns.Do(func() (err error) { c, err = d.DialTCP(dialing, "tcp", d.source, remote); return err })
		if err == nil {
			_ = c.SetLinger(-1)
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
		finish := func() {
			timer := time.AfterFunc(time.Until(end), cancel)
			defer timer.Stop()
			if <-done; err == nil {
				awaitByte(c, end)
			}
		}
		if !b.registry.Hold(finish) {
			end = longAgo
			finish()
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
