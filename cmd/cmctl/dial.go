package main

import (
	"context"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/input"
)

// A dialer connects to the peer of the command line.
type dialer struct {
	app     *app
	manager *cm.Manager
	params  cm.Params
}

// withDialer checks addr and the flags, and runs use while a manager is open.
func (a *app) withDialer(ctx context.Context, addr string, flags *connFlags, use func(context.Context, *dialer) error) error {
	peer, err := input.Remote(addr)
	if err != nil {
		return usage(err)
	}
	params, err := flags.active()
	if err != nil {
		return err
	}
	a.peer = peer.String()
	m, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	process.addManager(m)
	return use(ctx, &dialer{a, m, params})
}

func (d *dialer) dial(ctx context.Context, p cm.Params) (*cm.Conn, error) {
	conn, err := within(ctx, d.app, func(ctx context.Context) (*cm.Conn, error) { return d.manager.Dial(ctx, d.app.peer, p) })
	if err == nil {
		process.addConn(conn)
	}
	return conn, err
}
