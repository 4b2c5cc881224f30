package main

import (
	"context"
	"errors"
	"os"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
)

// limit bounds one step by --timeout.
func (a *app) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, a.timeout)
}

// within runs f under [app.limit].
func within[T any](ctx context.Context, a *app, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := a.limit(ctx)
	defer cancel()
	return f(ctx)
}

// mayEmbed reports whether to work without a daemon after err. That is so only
// if none was named and none is there: a daemon that refuses us is a fault to
// mend, and a quiet fallback would hide it.
func (a *app) mayEmbed(err error) bool {
	return errors.Is(err, cmerr.NoDaemon) && a.socket == "" && os.Getenv(socketEnv) == ""
}

// open returns the manager that the global flags ask for.
func (a *app) open(ctx context.Context) (*cm.Manager, error) {
	if a.embedded {
		return cm.Open(cm.Config{})
	}
	ctx, cancel := a.limit(ctx)
	defer cancel()
	return client.OpenOrEmbed(ctx, client.Config{Socket: a.socket}, cm.Config{})
}

// daemon connects to warpcmd with client.Open or client.OpenAdmin.
func daemon[T any](ctx context.Context, a *app, open func(context.Context, client.Config) (T, error)) (T, error) {
	if a.embedded {
		var none T
		return none, cmerr.New(cmerr.NoDaemon, cmerr.PhaseDaemon, "this command needs a daemon, and --embedded uses none")
	}
	return within(ctx, a, func(ctx context.Context) (T, error) { return open(ctx, client.Config{Socket: a.socket}) })
}
