package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

func (a *app) connectCommand() *cobra.Command {
	var send []string
	var recv int
	cmd := &cobra.Command{
		Use:   "connect ADDR",
		Short: "Connect, exchange messages and disconnect",
		Long: `Connect, send the messages, wait for the peer's, and disconnect.

ADDR is host:port, [v6]:port or [fe80::1%eth0]:port.`,
		Example: `  cmctl connect node2:7174
  cmctl connect node2:7174 --send ping --recv 1
  cmctl connect '[2001:db8::2]:7174' --private-data-hex 0xC0FFEE --nop read`,
		Args: arguments(1, 1, "one address, such as node2:7174"),
	}
	cmd.Flags().StringArrayVar(&send, "send", nil, "send `TEXT` as one message; may be repeated")
	cmd.Flags().Var(numberFlag(&recv, 0, 0, math.MaxInt32), "recv", "wait for this many messages")
	flags := addConnFlags(cmd).withPrivateData(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		d, err := a.openDialer(ctx, args[0], flags)
		if err != nil {
			return err
		}
		defer d.Close()
		if d.params.QP, err = newMessageQP(); err != nil {
			return err
		}
		conn, err := d.dial(ctx, d.params)
		if err != nil {
			return err
		}
		a.printEstablished(conn)

		// Both at once: a peer that echoes stops reading unless we read too.
		sent := make(chan error, 1)
		go func() {
			ctx, cancel := a.limit(ctx)
			defer cancel()
			sent <- sendAll(ctx, conn, send)
		}()
		err = a.receive(ctx, conn, recv)
		if sendErr := <-sent; err == nil && sendErr != nil {
			err = unfinished(sendErr, "sending to %v", conn.RemoteAddr())
		}
		return cmp.Or(err, a.hangUp(conn, nil))
	}
	return cmd
}

func (a *app) receive(ctx context.Context, conn *cm.Conn, n int) error {
	for i := 1; i <= n; i++ {
		msg, err := within(ctx, a, conn.RecvMessage)
		if errors.Is(err, context.DeadlineExceeded) && conn.Err() == nil {
			return cmerr.New(cmerr.Timeout, cmerr.PhaseData, "message %d of %d did not come from %v within %v", i, n, conn.RemoteAddr(), a.timeout)
		} else if err != nil {
			return unfinished(err, "waiting for message %d of %d from %v", i, n, conn.RemoteAddr())
		}
		a.printMessage(conn.RemoteAddr(), msg)
	}
	return nil
}

// unfinished explains why the work that the format describes was cut short.
func unfinished(err error, format string, args ...any) error {
	if errors.Is(err, io.EOF) {
		err = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the peer disconnected")
	}
	return cmerr.Wrap(err, cmerr.PhaseData, format, args...)
}
