package main

import (
	"context"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/pipe"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

func (a *app) pipeCommand() *cobra.Command {
	var listen bool
	cmd := &cobra.Command{
		Use:   "pipe [--listen] ADDR",
		Short: "Join standard input and output to a byte stream",
		Long: `Join standard input and output to a byte stream, as netcat does. The peer is
another cmctl pipe, a Go program that uses cm/stream, or an rsockets program.

It half-closes at the end of its input, and exits when both directions have
ended. The exit status is 1 if anything may have been lost. Everything but the
stream goes to standard error, with --json too.`,
		Example: `  cmctl pipe --listen :7471 < /dev/null > copy.tar   # on one host
  tar -c data | cmctl pipe node2:7471                # on another`,
		Args: arguments(1, 1, "one address, such as node2:7471, or :7471 with --listen"),
	}
	cmd.Flags().BoolVarP(&listen, "listen", "l", false, "wait for one peer at ADDR, instead of connecting to it")
	flags := addConnFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.out.LeaveStdout()
		if listen {
			return a.withListener(cmd.Context(), args[0], flags, a.acceptPipe)
		}
		return a.withDialer(cmd.Context(), args[0], flags, a.dialPipe)
	}
	return cmd
}

func (a *app) dialPipe(ctx context.Context, d *dialer) error {
	conn, err := within(ctx, a, func(ctx context.Context) (*stream.Conn, error) {
		return stream.Dial(ctx, d.manager, a.peer, stream.Config{Params: d.params})
	})
	if err != nil {
		if cmerr.CodeOf(err) == cmerr.Rejected {
			return doctor.WithAdvice(pipe.Cause(err), "Check that the far end is 'cmctl pipe --listen', or another server for streams.")
		}
		return pipe.Cause(err)
	}
	return a.runPipe(ctx, conn)
}

func (a *app) acceptPipe(ctx context.Context, s *listening) error {
	l, err := stream.NewListener(s.listener, stream.Config{Params: s.params, Listen: cm.ListenConfig{OnFailure: s.onFailure}})
	if err != nil {
		return pipe.Cause(err)
	}
	defer context.AfterFunc(ctx, func() { l.Close() })()
	conn, err := l.AcceptStream()
	l.Close()
	switch {
	case err == nil:
		return a.runPipe(ctx, conn)
	case ctx.Err() != nil:
		return cmerr.New(cmerr.Canceled, cmerr.PhaseHandshake, "interrupted before a peer had connected")
	default:
		return pipe.Cause(err)
	}
}

func (a *app) runPipe(ctx context.Context, conn *stream.Conn) error {
	info := conn.Info()
	a.out.Object(struct {
		event
		Local netip.AddrPort `json:"local"`
		*terms
	}{event{"established", info.Remote}, info.Local, termsOf(info)})

	totals, err := pipe.Run(ctx, conn, os.Stdin, os.Stdout, a.out)
	a.out.Object(struct {
		event
		Sent     int64        `json:"sent_bytes"`
		Received int64        `json:"received_bytes"`
		Elapsed  int64        `json:"elapsed_us"`
		Error    *errorObject `json:"error,omitempty"`
	}{event{"disconnected", info.Remote}, totals.Sent, totals.Received, ui.Micros(totals.Elapsed), describe(err)})
	return err
}
