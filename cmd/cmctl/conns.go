package main

import (
	"context"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
)

func (a *app) connsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "conns",
		Short: "List the daemon's listeners and connections",
		Long: `List the daemon's listeners, unanswered requests and connections. A hosted
connection runs in the daemon, and a handed-off one in the process shown.

Root and the daemon's own user see everyone's, and other users their own.`,
		Example: `  cmctl conns
  cmctl conns close 3098072496518`,
		Args: cli.NoSubcommand,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.listConnections(cmd.Context()) },
	}
	cmd.AddCommand(&cobra.Command{
		Use:     "close ID",
		Short:   "Close one of them",
		Example: "  cmctl conns close 3098072496518",
		Args:    arguments(1, 1, "one ID from 'cmctl conns'"),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := strconv.ParseUint(strings.TrimSpace(args[0]), 10, 64)
			if err != nil {
				return usagef("%q is not an ID; they are the numbers in the first column of 'cmctl conns'", args[0])
			}
			return a.closeConnection(cmd.Context(), id)
		},
	})
	return cmd
}

type connectionObject struct {
	ID     uint64         `json:"id"`
	Kind   client.Kind    `json:"kind"`
	Local  netip.AddrPort `json:"local,omitzero"`
	Remote netip.AddrPort `json:"remote,omitzero"`
	UID    uint32         `json:"uid"`
	PID    int            `json:"pid"`
	Since  time.Time      `json:"since,omitzero"`
	*terms
}

func connectionObjectOf(c client.Connection) *connectionObject {
	o := &connectionObject{ID: c.ID, Kind: c.Kind, Local: c.Local, Remote: c.Remote, UID: c.UID, PID: c.PID, Since: c.Since}
	if c.Kind == client.KindHosted || c.Kind == client.KindHandedOff {
		o.terms = termsOf(c.Info)
	}
	return o
}

// addrCell is empty for an address that does not apply.
func addrCell(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}

func (a *app) listConnections(ctx context.Context) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	conns, err := within(ctx, a, admin.Connections)
	if err != nil {
		return err
	}
	table := ui.NewTable("ID", "KIND", "LOCAL", "REMOTE", "PORT", "UID", "PID", "AGE")
	for _, c := range conns {
		a.out.Object(connectionObjectOf(c))
		table.Row(c.ID, c.Kind, addrCell(c.Local), addrCell(c.Remote), c.Info.Path.Port, c.UID, c.PID, time.Since(c.Since).Round(time.Second))
	}
	a.out.Table(table)
	return nil
}

func (a *app) closeConnection(ctx context.Context, id uint64) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	ctx, cancel := a.limit(ctx)
	defer cancel()
	if err := admin.Disconnect(ctx, id); err != nil {
		return err
	}
	a.out.Object(map[string]uint64{"closed": id})
	a.out.Linef("closed %d", id)
	return nil
}
