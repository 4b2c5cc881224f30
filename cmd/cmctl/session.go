package main

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/input"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

// A dialer connects to the peer of the command line.
type dialer struct {
	*cm.Manager
	app    *app
	params cm.Params
}

// openDialer checks addr and the flags, and opens a manager for the caller to
// close.
func (a *app) openDialer(ctx context.Context, addr string, flags *connFlags) (*dialer, error) {
	peer, err := input.Remote(addr)
	if err != nil {
		return nil, usageError{err}
	}
	params, err := flags.active()
	if err != nil {
		return nil, err
	}
	a.peer = peer.String()
	m, err := a.open(ctx)
	return &dialer{m, a, params}, err
}

func (d *dialer) dial(ctx context.Context, p cm.Params) (*cm.Conn, error) {
	return within(ctx, d.app, func(ctx context.Context) (*cm.Conn, error) { return d.Dial(ctx, d.app.peer, p) })
}

// A handler answers one request and sees its connection to the end. ctx ends
// when the server does.
type handler func(ctx context.Context, req *cm.Request, p cm.Params)

// serve listens on addr and runs handle for each request, in a goroutine of
// its own, until ctx ends. It waits for the handlers. Each holds a descriptor,
// so the limit on those bounds their number.
func (a *app) serve(ctx context.Context, addr string, flags *connFlags, handle handler) error {
	local, err := input.Local(addr)
	if err != nil {
		return usageError{err}
	}
	params, err := flags.passive()
	if err != nil {
		return err
	}
	m, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer m.Close()

	// Callers that never make a request are worth a note, but not a wait.
	dropped := make(chan error, 16)
	l, err := within(ctx, a, func(ctx context.Context) (*cm.Listener, error) {
		return m.Listen(ctx, local.String(), cm.ListenConfig{
			Device: params.Device, MaxRevision: params.MaxRevision,
			OnFailure: func(_ netip.AddrPort, err error) {
				select {
				case dropped <- err:
				default:
				}
			},
		})
	})
	if err != nil {
		return err
	}
	a.printListening(l.Addr())

	var running sync.WaitGroup
	defer running.Wait()
	defer l.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		for {
			select {
			case err := <-dropped:
				a.out.Notef("%s %v", ui.Warn("dropped:"), err)
			case <-ctx.Done():
				return
			}
		}
	})
	for {
		req, err := l.Next(ctx)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		running.Go(func() { handle(ctx, req, params) })
	}
}

// accept answers req within the time limit and prints the outcome. It returns
// the failure, if any, for callers that do not simply carry on.
func (a *app) accept(ctx context.Context, req *cm.Request, p cm.Params) (*cm.Conn, error) {
	conn, err := within(ctx, a, func(ctx context.Context) (*cm.Conn, error) { return req.Accept(ctx, p) })
	if err != nil {
		_ = req.Reject(nil) // in case the request is still unanswered
		a.printDisconnected(req.RemoteAddr(), err)
		return nil, err
	}
	a.printEstablished(conn)
	return conn, nil
}

// hangUp closes conn and prints how it ended. cause is what stopped its user.
// It returns nil if the end was orderly.
func (a *app) hangUp(conn *cm.Conn, cause error) error {
	closeErr := conn.Close()
	for _, err := range []error{cause, conn.Err(), closeErr} {
		if !orderly(err) {
			a.printDisconnected(conn.RemoteAddr(), err)
			return err
		}
	}
	a.printDisconnected(conn.RemoteAddr(), nil)
	return nil
}

// orderly reports whether err stands for a connection that one side chose to
// close.
func orderly(err error) bool {
	return err == nil || errors.Is(err, io.EOF) || errors.Is(err, cmerr.Closed) || errors.Is(err, cmerr.Canceled)
}
