package main

import (
	"context"
	"math"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
)

func (a *app) connsCommand() *cobra.Command {
	var filter connFilter
	cmd := &cobra.Command{
		Use:   "conns",
		Short: "List the daemon's listeners and connections, or inspect one",
		Long: `List the daemon's listeners, unanswered requests and connections. A hosted
connection runs in the daemon, and a handed-off one in the process shown.

Root and the daemon's own user see everyone's, and other users their own.`,
		Example: `  cmctl conns
  cmctl conns --program rping --remote 192.0.2.0/24
  cmctl conns show 3098072496518
  cmctl conns close 3098072496518`,
		Args: cli.NoSubcommand,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.listConnections(cmd.Context(), &filter) },
	}
	filter.addFlags(cmd.Flags())
	cmd.AddCommand(withID(&cobra.Command{
		Use:   "show ID",
		Short: "Show a connection's counters, and what it is waiting for",
		Long: `Show a connection's counters, its queues and TCP's figures, and say what it is
waiting for. It is called stuck only after a second without progress.

A handed-off connection's program has 2 s to answer. If it is stopped or hung,
only TCP's figures are shown. The exit status is 0 even for a stuck connection.`,
		Example: `  cmctl conns show 3098072496518
  cmctl conns show 3098072496518 --json | jq .tcp.rtt_us`,
	}, a.showConnection), withID(&cobra.Command{
		Use:     "close ID",
		Short:   "Close one of them",
		Example: "  cmctl conns close 3098072496518",
	}, a.closeConnection))
	return cmd
}

// withID makes cmd call run with its one argument, which is an id of the daemon's.
func withID(cmd *cobra.Command, run func(context.Context, uint64) error) *cobra.Command {
	cmd.Args = arguments(1, 1, "one ID from 'cmctl conns'")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := input.Number[uint64](args[0], 0, math.MaxUint64)
		if err != nil {
			return usagef("%q is not an ID; they are the numbers in the first column of 'cmctl conns'", args[0])
		}
		return run(cmd.Context(), id)
	}
	return cmd
}

type connectionObject struct {
	ID      uint64         `json:"id"`
	Kind    client.Kind    `json:"kind"`
	Local   netip.AddrPort `json:"local,omitzero"`
	Remote  netip.AddrPort `json:"remote,omitzero"`
	UID     uint32         `json:"uid"`
	PID     int            `json:"pid"`
	Program string         `json:"program,omitempty"`
	Since   time.Time      `json:"since,omitzero"`
	*terms
}

func connectionObjectOf(c client.Connection) *connectionObject {
	o := &connectionObject{ID: c.ID, Kind: c.Kind, Local: c.Local, Remote: c.Remote, UID: c.UID, PID: c.PID, Program: c.Program, Since: c.Since}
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

func age(since time.Time) time.Duration { return time.Since(since).Round(time.Second) }

// needInspection fails if the daemon is too old to inspect connections and to name programs.
func (a *app) needInspection(ctx context.Context, admin *client.Admin) error {
	_, err := a.inspect(ctx, admin, 0) // no connection has that id
	return err
}

func (a *app) inspect(ctx context.Context, admin *client.Admin, ids ...uint64) ([]client.Inspection, error) {
	return within(ctx, a, func(ctx context.Context) ([]client.Inspection, error) { return admin.Inspect(ctx, ids...) })
}

func (a *app) listConnections(ctx context.Context, filter *connFilter) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	if filter.program != "" {
		if err := a.needInspection(ctx, admin); err != nil {
			return err
		}
	}
	conns, err := within(ctx, a, admin.Connections)
	if err != nil {
		return err
	}
	table := ui.NewTable("ID", "KIND", "LOCAL", "REMOTE", "PORT", "UID", "PID", "AGE", "PROGRAM")
	for _, c := range filter.apply(conns) {
		a.out.Object(connectionObjectOf(c))
		table.Row(c.ID, c.Kind, addrCell(c.Local), addrCell(c.Remote), c.Info.Path.Port, c.UID, c.PID, age(c.Since), c.Program)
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
