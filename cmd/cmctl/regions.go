package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/transport"
)

func (a *app) regionsCommand() *cobra.Command {
	var filter ownerFilter
	cmd := &cobra.Command{
		Use:   "regions",
		Short: "List the memory regions that the daemon hosts, and their owners",
		Long: `List the memory regions that the daemon hosts for Python and gRPC clients, with
their owners and what peers may do to them. Go and C programs keep their regions
to themselves, so those are not listed. A region's key is never shown.

Root and the daemon's own user see everyone's, and other users their own.`,
		Example: `  cmctl regions
  cmctl regions --program python3`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.listRegions(cmd.Context(), &filter) },
	}
	filter.addFlags(cmd.Flags())
	return cmd
}

type regionObject struct {
	ID          uint64    `json:"id"`
	Domain      uint64    `json:"domain"`
	Connection  uint64    `json:"connection,omitempty"`
	Length      uint64    `json:"length"`
	Access      []string  `json:"access"`
	Shared      bool      `json:"shared"`
	Invalidated bool      `json:"invalidated"`
	UID         uint32    `json:"uid"`
	PID         int       `json:"pid"`
	Program     string    `json:"program,omitempty"`
	Since       time.Time `json:"since"`
}

func (a *app) listRegions(ctx context.Context, filter *ownerFilter) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	regions, err := within(ctx, a, admin.Regions)
	if err != nil {
		return err
	}
	table := ui.NewTable("ID", "DOMAIN", "CONNECTION", "BYTES", "ACCESS", "MEMORY", "UID", "PID", "AGE", "PROGRAM")
	for _, r := range regions {
		if !filter.matches(r.UID, r.PID, r.Program) {
			continue
		}
		rights := rightsOf(r.Access)
		a.out.Object(regionObject{r.ID, r.Domain, r.Connection, r.Length, rights, r.Shared, r.Invalidated, r.UID, r.PID, r.Program, r.Since})
		connection, access, memory := "any", strings.Join(rights, ","), "private"
		if r.Connection != 0 {
			connection = strconv.FormatUint(r.Connection, 10)
		}
		if r.Invalidated {
			access = "invalidated"
		}
		if r.Shared {
			memory = "shared"
		}
		table.Row(r.ID, r.Domain, connection, r.Length, access, memory, r.UID, r.PID, age(r.Since), r.Program)
	}
	a.out.Table(table)
	return nil
}

func rightsOf(access transport.Access) []string {
	rights := []string{}
	for _, right := range []struct {
		transport.Access
		name string
	}{{transport.RemoteRead, "read"}, {transport.RemoteWrite, "write"}, {transport.RemoteAtomic, "atomic"}} {
		if access&right.Access != 0 {
			rights = append(rights, right.name)
		}
	}
	return rights
}
