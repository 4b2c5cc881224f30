package main

import (
	"context"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

func (a *app) neighCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "neigh",
		Aliases: []string{"neighbor", "neighbour"},
		Short:   "Show the cached hardware addresses beside the kernel's",
		Long: `Show the cached hardware addresses beside the kernel's neighbour table.

The cache lives in the daemon. Without one, only the kernel's entries show.`,
		Example: `  cmctl neigh
  cmctl neigh flush 192.0.2.2`,
		Args: cli.NoSubcommand,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.listNeighbors(cmd.Context()) },
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "flush [IP]",
		Short: "Empty the daemon's cache, and leave the kernel's table alone",
		Example: `  cmctl neigh flush
  cmctl neigh flush 192.0.2.2`,
		Args: arguments(0, 1, "at most one IP address"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var only netip.AddrPort
			if len(args) > 0 {
				if only, err = input.IP(args[0]); err != nil {
					return usage(err)
				}
			}
			return a.flushNeighbors(cmd.Context(), only.Addr())
		},
	})
	return cmd
}

func (a *app) listNeighbors(ctx context.Context) error {
	m, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	neighbors, err := within(ctx, a, m.Neighbors)
	if err != nil {
		return err
	}
	table := ui.NewTable("ADDRESS", "PORT", "CACHED", "EXPIRES", "KERNEL", "STATE")
	for _, n := range neighbors {
		a.out.Object(struct {
			Address     netip.Addr            `json:"address"`
			Port        string                `json:"port"`
			Cached      bool                  `json:"cached"`
			CachedAddr  routing.HardwareAddr  `json:"hardware_addr,omitzero"`
			ExpiresIn   int64                 `json:"expires_in_us,omitzero"`
			KernelAddr  routing.HardwareAddr  `json:"kernel_hardware_addr,omitzero"`
			KernelState routing.NeighborState `json:"kernel_state,omitzero"`
		}{n.Addr, n.Port, n.Cached, n.CachedAddr, n.ExpiresIn.Microseconds(), n.KernelAddr, n.KernelState})
		cached, expires := cacheCells(n)
		table.Row(n.Addr, n.Port, cached, expires, n.KernelAddr, n.KernelState)
	}
	a.out.Table(table)
	return nil
}

func cacheCells(n resolver.Neighbor) (addr, expires any) {
	switch expires = n.ExpiresIn.Round(time.Second); {
	case !n.Cached:
		return "", ""
	case n.CachedAddr.IsZero():
		return ui.Bad("failed"), expires
	case !n.KernelAddr.IsZero() && n.KernelAddr != n.CachedAddr:
		return ui.Warn(n.CachedAddr.String()), expires
	}
	return n.CachedAddr, expires
}

func (a *app) flushNeighbors(ctx context.Context, only netip.Addr) error {
	m, err := daemon(ctx, a, client.Open)
	if err != nil {
		return err
	}
	defer m.Close()
	n, err := within(ctx, a, func(ctx context.Context) (int, error) { return m.FlushNeighbors(ctx, only) })
	if err != nil {
		return err
	}
	a.out.Object(map[string]int{"flushed": n})
	a.out.Linef("flushed %s from the cache", ui.Count(n, "neighbour"))
	return nil
}
