package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

func (a *app) watchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "watch",
		Short: "Print the daemon's events as they happen",
		Long: `Print the daemon's events as they happen, until interrupted: listeners,
requests, connections, failed set-ups and changes to the network ports.

If the daemon goes away, watch says so, waits for it, and goes on.`,
		Example: `  cmctl watch
  cmctl watch --json | jq 'select(.error)'`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.watch(cmd.Context()) },
	}
}

func (a *app) watch(ctx context.Context) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	w, err := admin.Watch(ctx)
	if err != nil {
		return err
	}
	a.out.Notef("%s", ui.Dim("watching the daemon at "+admin.Socket()))
	for {
		e, err := w.Next()
		if ctx.Err() != nil {
			return nil
		} else if err == nil {
			a.printDaemonEvent(e)
			continue
		} else if !errors.Is(err, cmerr.NoDaemon) {
			return err
		}
		a.printDaemonEvent(client.Event{Type: eventDaemonLost, Time: time.Now(), Err: err})
		if w, err = watchAgain(ctx, admin); w == nil {
			return err
		}
		a.printDaemonEvent(client.Event{Type: eventDaemonBack, Time: time.Now()})
	}
}

// These events are watch's own.
const (
	eventDaemonLost client.EventType = "daemon_lost"
	eventDaemonBack client.EventType = "daemon_back"
)

// watchAgain waits for the next daemon. If ctx ends first, both results are nil.
func watchAgain(ctx context.Context, admin *client.Admin) (*client.Watcher, error) {
	const pause = 100 * time.Millisecond
	for {
		w, err := admin.Watch(ctx)
		switch cmerr.CodeOf(err) {
		case cmerr.NoDaemon, cmerr.Timeout, cmerr.Limit, cmerr.Canceled:
		default:
			return w, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, nil
		}
	}
}

func (a *app) printDaemonEvent(e client.Event) {
	o := struct {
		Event client.EventType `json:"event"`
		Time  time.Time        `json:"time"`
		*connectionObject
		TCPPort  uint16       `json:"tcp_port,omitempty"`
		Port     string       `json:"port,omitempty"`
		PortInfo *portObject  `json:"port_info,omitempty"`
		Missed   uint64       `json:"missed,omitempty"`
		Error    *errorObject `json:"error,omitempty"`
	}{Event: e.Type, Time: e.Time, Missed: e.Missed, Error: describe(e.Err)}

	var name any = e.Type
	var detail string
	switch c, p := e.Connection, e.Port; e.Type {
	case eventDaemonLost:
		detail = "waiting for it to come back"
	case eventDaemonBack:
		detail = "what happened meanwhile is not shown"
	case client.EventMissed:
		name, detail = ui.Warn(string(e.Type)), fmt.Sprintf("%d events were dropped because this watcher fell behind", e.Missed)
	case client.EventPortAdded, client.EventPortChanged, client.EventPortRemoved:
		o.Port, o.PortInfo = p.Name, portObjectOf(p)
		detail = fmt.Sprintf("%s %s mtu %d %v %s", p.Name, p.State, p.MTU, p.HardwareAddr, ui.List(p.Addrs))
	default:
		o.connectionObject, o.Port = connectionObjectOf(c), c.Info.Path.Port
		if c.Kind == client.KindListener {
			o.TCPPort = c.Local.Port()
		}
		if detail = fmt.Sprintf("pid %d", c.PID); c.ID != 0 { // a caller that was turned away has none
			detail = fmt.Sprintf("id %d %s", c.ID, detail)
		}
		if c.Local.IsValid() {
			detail += " local " + c.Local.String()
		}
		if c.Remote.IsValid() {
			detail += " remote " + c.Remote.String()
		}
	}
	if e.Err != nil {
		name, detail = ui.Bad(string(e.Type)), detail+": "+plainly(e.Err)
	}
	a.out.Object(o)
	a.out.Linef("%s %-15s %s", ui.Dim(e.Time.Local().Format("15:04:05.000")), name, detail)
}
