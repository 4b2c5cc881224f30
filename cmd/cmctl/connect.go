package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/internal/cli"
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
	cmd.Flags().Var(cli.Number(&recv, 0, 0, math.MaxInt32), "recv", "wait for this many messages")
	flags := addConnFlags(cmd).withPrivateData(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withDialer(cmd.Context(), args[0], flags, func(ctx context.Context, d *dialer) (err error) {
			if d.params.QP, err = newMessageQP(); err != nil {
				return err
			}
			conn, err := d.dial(ctx, d.params)
			if err != nil {
				return err
			}
			a.printEstablished(conn)
			return a.exchange(ctx, conn, send, recv)
		})
	}
	return cmd
}

// exchange sends the messages, waits for recv of the peer's, and disconnects.
func (a *app) exchange(ctx context.Context, conn *cm.Conn, send []string, recv int) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	// Both at once: a peer that echoes stops reading unless we read too.
	sent := make(chan error, 1)
	go func() { sent <- a.send(ctx, conn, send) }()
	err := a.receive(ctx, conn, recv)
	if err != nil {
		giveUp()
	}
	if errors.Is(err, cmerr.Timeout) && len(send) == 0 && conn.Info().Nop == cm.NopNone {
		err = cmerr.New(cmerr.Timeout, cmerr.PhaseData, "%w; without a nop a listener waits for the first message, so give --send here or --send-first there", err)
	}
	if err = cmp.Or(err, <-sent); err != nil {
		giveUp()
	}
	return cmp.Or(err, a.disconnect(ctx, conn, nil))
}

func (a *app) send(ctx context.Context, conn *cm.Conn, messages []string) error {
	for i, msg := range messages {
		ctx, cancel := a.limit(ctx)
		err := conn.Send(ctx, []byte(msg))
		cancel()
		if err != nil {
			return unfinished(conn, err, fmt.Sprintf("sending message %d of %d", i+1, len(messages)))
		}
	}
	return nil
}

func (a *app) receive(ctx context.Context, conn *cm.Conn, n int) error {
	for i := range n {
		msg, err := within(ctx, a, conn.RecvMessage)
		if errors.Is(err, cmerr.Timeout) && conn.Err() == nil {
			return cmerr.New(cmerr.Timeout, cmerr.PhaseData, "message %d of %d did not come from %v within %v", i+1, n, conn.RemoteAddr(), a.timeout)
		} else if err != nil {
			return unfinished(conn, err, fmt.Sprintf("waiting for message %d of %d", i+1, n))
		}
		a.printMessage(conn.RemoteAddr(), msg)
	}
	return nil
}

// unfinished explains why some work on conn was cut short.
func unfinished(conn *cm.Conn, err error, work string) error {
	switch {
	case errors.Is(err, io.EOF):
		return cmerr.New(cmerr.Closed, cmerr.PhaseData, "%s: %v disconnected", work, conn.RemoteAddr())
	case errors.Is(err, cmerr.Canceled):
		return cmerr.New(cmerr.Canceled, cmerr.PhaseData, "interrupted while %s", work)
	}
	return cmerr.Wrap(err, cmerr.PhaseData, "%s", work) // a broken connection's error names the peer
}
