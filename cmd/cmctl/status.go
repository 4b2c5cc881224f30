package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the daemon's version and quotas, and who fills them",
		Long: `Show the daemon's version, uptime and capabilities, how much of each quota is in
use, and which processes hold it. Each user has the whole of every quota.

Root and the daemon's own user see every user, and other users only themselves.`,
		Example: `  cmctl status
  cmctl status --json | jq '.clients | max_by(.holds.connections)'`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.status(cmd.Context()) },
	}
}

type statusObject struct {
	Version      string          `json:"version"`
	Socket       string          `json:"socket"`
	PID          int             `json:"pid"`
	UID          uint32          `json:"uid"`
	Uptime       int64           `json:"uptime_us"`
	Capabilities map[string]bool `json:"capabilities"`
	Quotas       []quotaObject   `json:"quotas"`
	Clients      []clientObject  `json:"clients"`
}

type quotaObject struct {
	UID      uint32          `json:"uid"`
	Resource client.Resource `json:"resource"`
	Flag     string          `json:"flag"`
	Limit    int64           `json:"limit"`
	Used     int64           `json:"used"`
}

type clientObject struct {
	UID     uint32                    `json:"uid"`
	PID     int                       `json:"pid"`
	Program string                    `json:"program,omitempty"`
	Holds   map[client.Resource]int64 `json:"holds"`
}

func (a *app) status(ctx context.Context) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	s, err := within(ctx, a, admin.Status)
	if err != nil {
		return err
	}
	users, err := within(ctx, a, admin.Users)
	if err != nil {
		return err
	}
	o := &statusObject{
		Version: s.Version, Socket: admin.Socket(), PID: s.PID, UID: s.UID, Uptime: ui.Micros(s.Uptime),
		Capabilities: map[string]bool{"net_raw": s.Capabilities.NetRaw, "net_admin": s.Capabilities.NetAdmin, "chown": s.Capabilities.Chown},
	}
	for _, u := range users {
		for _, q := range u.Quotas {
			o.Quotas = append(o.Quotas, quotaObject{u.UID, q.Resource, q.Flag, q.Limit, q.Used})
		}
		for _, p := range u.Processes {
			o.Clients = append(o.Clients, clientObject{u.UID, p.PID, p.Program, p.Holds})
		}
	}
	a.out.Object(o)
	a.printStatus(o, s.Uptime)
	return nil
}

func (a *app) printStatus(o *statusObject, uptime time.Duration) {
	var held []string
	for _, name := range []string{"net_raw", "net_admin", "chown"} {
		if o.Capabilities[name] {
			held = append(held, "CAP_"+strings.ToUpper(name))
		}
	}
	a.out.Linef("%s %s at %s, pid %d, uid %d, up %s", ui.Bold("warpcmd"), o.Version, o.Socket, o.PID, o.UID, uptime.Round(time.Second))
	a.out.Linef("capabilities: %s\n", cmp.Or(strings.Join(held, " "), "none"))

	quotas := ui.NewTable("UID", "QUOTA", "USED", "LIMIT", "FULL")
	for _, q := range o.Quotas {
		const nearlyFull = 90
		percent := int(100 * float64(q.Used) / float64(q.Limit))
		var full any = fmt.Sprintf("%d%%", percent)
		if percent >= nearlyFull {
			full = ui.Bad(fmt.Sprint(full))
		}
		quotas.Row(q.UID, q.Flag, amount(q.Resource, q.Used), amount(q.Resource, q.Limit), full)
	}
	a.out.Table(quotas)
	a.out.Linef("")

	clients := ui.NewTable("UID", "PID", "CONNECTIONS", "LISTENERS", "HOSTED MEMORY", "CLIENTS", "CALLS", "PROGRAM")
	for _, c := range o.Clients {
		clients.Row(c.UID, c.PID, c.Holds[client.ResourceConnections], c.Holds[client.ResourceListeners],
			amount(client.ResourceHostedMemory, c.Holds[client.ResourceHostedMemory]), c.Holds[client.ResourceClients], c.Holds[client.ResourceCalls], c.Program)
	}
	a.out.Table(clients)
}

// amount shows memory in powers of two, as the daemon's flag takes it.
func amount(r client.Resource, n int64) string {
	if r != client.ResourceHostedMemory {
		return fmt.Sprint(n)
	}
	size, unit := float64(n), "B"
	for _, larger := range []string{"KiB", "MiB", "GiB"} {
		if size >= 1024 {
			size, unit = size/1024, larger
		}
	}
	return fmt.Sprintf("%.4g %s", size, unit)
}
