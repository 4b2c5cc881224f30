package main

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/transport"
)

// maxMessage is the longest message that listen and connect receive.
const maxMessage = 1 << 20

func newMessageQP() (*transport.QP, error) {
	return transport.NewPD().NewQP(transport.QPConfig{MaxMessage: maxMessage})
}

type listenOptions struct {
	reject, echo bool
	send         []string
	count        int
}

func (a *app) listenCommand() *cobra.Command {
	var o listenOptions
	cmd := &cobra.Command{
		Use:   "listen ADDR",
		Short: "Accept connections and print their messages",
		Long: `Accept connections and print their messages, until interrupted.

ADDR is host:port, [v6]:port, or :port for every address.
Port 0 picks a free port.`,
		Example: `  cmctl listen :7174 --echo
  cmctl listen 192.0.2.1:0 --send welcome --count 1
  cmctl listen :7174 --reject --private-data 'try later'`,
		Args: arguments(1, 1, "one address, such as :7174"),
	}
	f := cmd.Flags()
	f.BoolVar(&o.echo, "echo", false, "send every message back")
	f.StringArrayVar(&o.send, "send", nil, "send `TEXT` as soon as a peer is connected; may be repeated")
	f.BoolVar(&o.reject, "reject", false, "reject every request, with the private data as the reason")
	f.Var(cli.Number(&o.count, 0, 0, math.MaxInt32), "count", "exit once this many connections have ended (default: no limit)")
	flags := addConnFlags(cmd).withPrivateData(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		var ended atomic.Int64
		return a.serve(ctx, args[0], flags, func(ctx context.Context, req *cm.Request, p cm.Params) {
			a.converse(ctx, req, p, &o)
			if ended.Add(1) == int64(o.count) {
				stop()
			}
		})
	}
	return cmd
}

// converse answers one request and prints all that follows.
func (a *app) converse(ctx context.Context, req *cm.Request, p cm.Params, o *listenOptions) {
	a.printRequest(req)
	if o.reject {
		if err := req.RejectWith(p); err != nil {
			a.abandon(req, err)
		} else {
			a.printRejected(req)
		}
		return
	}
	var err error
	if p.QP, err = newMessageQP(); err != nil {
		a.abandon(req, err)
		return
	}
	conn, err := a.accept(ctx, req, p)
	if err != nil {
		return
	}
	// A Send fails only when the connection is over. Messages that came before
	// then are still to be printed, and the last receive reports the cause.
	for _, msg := range o.send {
		_ = conn.Send(ctx, []byte(msg))
	}
	for {
		msg, err := conn.RecvMessage(ctx)
		if err != nil {
			_ = a.disconnect(ctx, conn, err) // one peer's failure is not the listener's
			return
		}
		a.printMessage(conn.RemoteAddr(), msg)
		if o.echo {
			_ = conn.Send(ctx, msg)
		}
	}
}
