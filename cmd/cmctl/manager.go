package main

import (
	"context"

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
