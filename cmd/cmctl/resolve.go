package main

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

func (a *app) resolveCommand() *cobra.Command {
	var q resolver.Query
	var from netip.AddrPort
	cmd := &cobra.Command{
		Use:   "resolve HOST...",
		Short: "Show the route, local port and hardware address for each host",
		Long: `Show the route, the local port and the next hop's hardware address that a
connection to each host would use.
HOST:PORT also applies rules that select by port. A silent next hop is asked
for as long as TCP would ask, or else for as long as --timeout says.`,
		Example: `  cmctl resolve node2 192.0.2.7 2001:db8::2
  cmctl resolve 198.51.100.7 --from 192.0.2.1 --mark 0x10`,
		Args: arguments(1, math.MaxInt, "a host name or an address"),
	}
	cmd.Flags().Var(cli.Parsed(&from, "IP", input.IP), "from", "route from this address of ours")
	addDeviceFlag(cmd, &q.Device)
	cmd.Flags().Var(cli.Parsed(&q.Mark, "N", parseMark), "mark", "route as a socket with this firewall mark")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		hosts := make([]input.Endpoint, len(args))
		for i, arg := range args {
			if hosts[i], err = input.Host(arg); err != nil {
				return usage(err)
			}
			a.warnIfAmbiguous(arg)
		}
		if len(args) > 1 {
			a.hint = "" // it is not for every host
		}
		q.Source, q.SourcePort = from.Addr(), from.Port()
		return a.resolveAll(cmd.Context(), hosts, q, cmd.Flags().Changed("timeout"))
	}
	return cmd
}

func parseMark(s string) (uint32, error) {
	n, err := strconv.ParseUint(s, 0, 32)
	if err != nil {
		return 0, errors.New("give a 32-bit number, such as 16 or 0x10")
	}
	return uint32(n), nil
}

// resolveAll tries every host, even if one fails. Unless patient, it gives up on
// a silent next hop when TCP would, and not only at the timeout.
func (a *app) resolveAll(ctx context.Context, hosts []input.Endpoint, q resolver.Query, patient bool) (failed error) {
	m, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	for _, host := range hosts {
		q.DestinationPort = host.Port
		start := time.Now()
		path, err := within(ctx, a, func(ctx context.Context) (resolver.Path, error) {
			if !patient {
				ctx = resolver.WithDefaultLimit(ctx)
			}
			return resolveHost(ctx, m, host.Host, q)
		})
		if errors.Is(err, cmerr.Canceled) {
			return err
		} else if err != nil {
			if a.peer = host.Host; failed == nil || impossible(failed) {
				failed = reported(err) // wrong usage only if nothing else failed
			}
			a.printError(err, host.Host)
			continue
		}
		a.printPath(host, path, time.Since(start))
	}
	return failed
}

// resolveHost returns the path to the first of host's addresses that has one.
func resolveHost(ctx context.Context, m *cm.Manager, host string, q resolver.Query) (path resolver.Path, failure error) {
	ips, err := cm.LookupHost(ctx, host)
	if err != nil {
		return path, err
	}
	for _, ip := range input.Reachable(ips, q.Source) {
		if path, err = m.Resolve(ctx, ip, q); err == nil {
			return path, nil
		}
		// An address that this host has no route to tells the least.
		if failure == nil || errors.Is(failure, cmerr.NoRoute) {
			failure = err
		}
	}
	return path, failure
}

func (a *app) printPath(host input.Endpoint, path resolver.Path, elapsed time.Duration) {
	name := ""
	if _, numeric := host.IP(); !numeric {
		name = host.Host
	}
	a.out.Object(struct {
		Destination  netip.Addr           `json:"destination"`
		Port         string               `json:"port"`
		Source       netip.Addr           `json:"source"`
		NextHop      netip.Addr           `json:"next_hop"`
		HardwareAddr routing.HardwareAddr `json:"hardware_addr"`
		SourceGID    routing.GID          `json:"source_gid"`
		MTU          int                  `json:"mtu"`
		Origin       resolver.Origin      `json:"origin"`
		Elapsed      int64                `json:"elapsed_us"`
		Name         string               `json:"name,omitempty"`
		NeighborGID  routing.GID          `json:"neighbor_gid,omitzero"`
		Predicted    bool                 `json:"predicted,omitempty"`
	}{
		path.Destination, path.Port, path.Source, path.NextHop, path.HardwareAddr, path.SourceGID, path.MTU,
		path.Origin, ui.Micros(elapsed), name, path.NeighborGID, path.Predicted,
	})

	if name != "" {
		name += ": "
	}
	a.out.Linef("%s\n    %s %s", ui.Bold(name+ui.Route(path)), ui.Neighbor(path), ui.Dim("("+ui.Duration(elapsed)+")"))
	if !path.SourceGID.IsZero() {
		a.out.Linef("    source GID %v", path.SourceGID)
	}
	if !path.NeighborGID.IsZero() {
		a.out.Linef("    next hop's GID %v", path.NeighborGID)
	}
	if path.Predicted {
		a.out.Linef("    %s", ui.Warn("a prediction: a connection may take another path"))
	}
}
