package main

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

// parting is how long a command that is interrupted, or has failed, still waits
// for its peer: many round trips, but no delay to speak of.
const parting = time.Second

// linger returns a context that ends [parting] after ctx does.
func linger(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(parting, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}

// hangUp closes conn and prints how it ended. cause is what stopped its user.
// It waits for the peer's close within --timeout, and only briefly once ctx has
// ended. It returns nil if the end was orderly.
func (a *app) hangUp(ctx context.Context, conn *cm.Conn, cause error) error {
	ctx, stop := linger(ctx)
	defer stop()
	ctx, cancel := a.limit(ctx)
	defer cancel()
	closeErr := conn.QP().Shutdown(ctx)
	_ = conn.Close() // has only the daemon left to tell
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
