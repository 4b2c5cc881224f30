package e2e

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
)

// connect dials l from m, and returns the active and the passive end. Nobody
// else may use l meanwhile.
func connect(ctx context.Context, m *cm.Manager, l *cm.Listener, params [2]cm.Params) (conns [2]*cm.Conn, err error) {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		conns[0], err = m.Dial(ctx, l.Addr().String(), params[0])
		return err
	})
	g.Go(func() error {
		req, err := l.Next(ctx)
		if err == nil {
			conns[1], err = req.Accept(ctx, params[1])
		}
		return err
	})
	err = g.Wait()
	return conns, err
}
