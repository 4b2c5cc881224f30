package main

import (
	"context"
	"net/netip"
	"sync"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/internal/input"
)

// A handler answers one request and sees its connection to the end. ctx ends
// when the server does.
type handler func(ctx context.Context, req *cm.Request, p cm.Params)

// A listening is a listener on the address of the command line, and what goes with it.
type listening struct {
	listener  *cm.Listener
	params    cm.Params
	onFailure func(netip.AddrPort, error) // notes a caller that was dropped, and never blocks
}

// withListener checks addr and the flags, and runs use while a listener is open.
func (a *app) withListener(ctx context.Context, addr string, flags *connFlags, use func(context.Context, *listening) error) error {
	local, err := input.Local(addr)
	if err != nil {
		return usage(err)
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
	s := &listening{params: params, onFailure: func(_ netip.AddrPort, err error) {
		select {
		case dropped <- err:
		default:
		}
	}}
	s.listener, err = within(ctx, a, func(ctx context.Context) (*cm.Listener, error) {
		return m.Listen(ctx, local.String(), cm.ListenConfig{Device: params.Device, MaxRevision: params.MaxRevision, OnFailure: s.onFailure})
	})
	if err != nil {
		return err
	}
	a.printListening(s.listener.Addr())
	if ip := s.listener.Addr().Addr(); doctor.LoopbackName(local.Host, ip) {
		a.out.Notef("%s %s maps to the loopback address %v, which no other host can reach. %s", ui.Warn("warning:"), local.Host, ip, doctor.ListenEverywhere)
	}

	var noting sync.WaitGroup
	defer noting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	noting.Go(func() {
		for {
			select {
			case err := <-dropped:
				a.out.Notef("%s %v", ui.Warn("dropped:"), err)
			case <-ctx.Done():
				return
			}
		}
	})
	return use(ctx, s)
}

// serve listens on addr and runs handle for each request, in a goroutine of
// its own, until ctx ends. It waits for the handlers. Each holds a descriptor,
// so the limit on those bounds their number.
func (a *app) serve(ctx context.Context, addr string, flags *connFlags, handle handler) error {
	return a.withListener(ctx, addr, flags, func(ctx context.Context, s *listening) error {
		var running sync.WaitGroup
		defer running.Wait()
		defer s.listener.Close()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for {
			req, err := s.listener.Next(ctx)
			if err != nil {
				if ctx.Err() != nil {
					return nil
				}
				return err
			}
			running.Go(func() { handle(ctx, req, s.params) })
		}
	})
}

// accept answers req within the time limit and prints the outcome. It returns
// the failure, if any, for callers that do not simply carry on.
func (a *app) accept(ctx context.Context, req *cm.Request, p cm.Params) (*cm.Conn, error) {
	conn, err := within(ctx, a, func(ctx context.Context) (*cm.Conn, error) { return req.Accept(ctx, p) })
	if err != nil {
		a.abandon(req, err)
		return nil, err
	}
	a.printEstablished(conn)
	return conn, nil
}

// abandon ends a request that could not be answered as intended, and prints why.
func (a *app) abandon(req *cm.Request, why error) {
	_ = req.Reject(nil) // in case it is still unanswered
	a.printDisconnected(req.RemoteAddr(), why)
}
