package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

// gracePeriod is how long a command that is interrupted, or has failed, still
// waits for its peer: many round trips, but no delay to speak of.
const gracePeriod = time.Second

// withGrace returns a context that ends [gracePeriod] after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(gracePeriod, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}

// disconnect closes conn and prints how it ended. cause is what stopped its
// user. It waits for the peer's close within --timeout, and only briefly once
// ctx has ended. It returns nil if the end was orderly and nothing was lost.
func (a *app) disconnect(ctx context.Context, conn *cm.Conn, cause error) error {
	ctx, stop := withGrace(ctx)
	defer stop()
	ctx, cancel := a.limit(ctx)
	defer cancel()
	// An error from closing means a loss, whatever its code. Close also waits
	// out a close hold, which a Shutdown whose time is up leaves running.
	lost := cmp.Or(conn.QP().Shutdown(ctx), conn.Close())
	if errors.Is(cause, cmerr.Canceled) {
		cause = nil // an interrupt does the connection no harm by itself
	}
	err := cmp.Or(unlessClosed(cause), unlessClosed(conn.Err()), lost)
	a.printDisconnected(conn.RemoteAddr(), err)
	return err
}

// unlessClosed returns the reason for a connection's end, or nil if it says only
// that one side chose to close.
func unlessClosed(reason error) error {
	if errors.Is(reason, io.EOF) || errors.Is(reason, cmerr.Closed) {
		return nil
	}
	return reason
}
