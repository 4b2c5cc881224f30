package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/bench"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/rping"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
)

type rpingOptions struct {
	server, client                bool
	verbose, validate, persistent bool
	debug                         bool
	address, source               input.Endpoint
	port                          uint16
	count, size                   int
}

func (a *app) rpingCommand() *cobra.Command {
	var o rpingOptions
	cmd := &cobra.Command{
		Use:   "rping -s|-c -a HOST -p PORT",
		Short: "Ping with RDMA Reads and Writes, as rdma-core's rping does",
		Long: `Ping with RDMA Reads and Writes. The protocol and the flags are those of
rdma-core's rping, so either end can be that program.`,
		Example: `  cmctl rping -s -v
  cmctl rping -c -a 192.0.2.2 -C 3 -vV`,
		Args: arguments(0, 0, "its address after -a"),
	}
	f := cmd.Flags()
	f.BoolVarP(&o.server, "server", "s", false, "be the server")
	f.BoolVarP(&o.client, "client", "c", false, "be the client")
	f.VarP(cli.Parsed(&o.address, "HOST", parseRpingAddress), "address", "a", "the server's address (for the server, default: all)")
	f.VarP(cli.Preset(&o.port, "PORT", "7174", input.Port), "port", "p", "the server's port")
	f.VarP(cli.Number(&o.count, 0, 0, math.MaxInt32), "count", "C", "as the client, stop after this many pings (default: no limit)")
	f.VarP(cli.Size(&o.size, strconv.Itoa(rping.DefaultSize), rping.MinSize, rping.MaxSize), "size", "S", "as the client, the size of each ping")
	f.BoolVarP(&o.verbose, "verbose", "v", false, "print each ping's data")
	f.BoolVarP(&o.validate, "validate", "V", false, "as the client, check that each ping comes back unchanged")
	f.BoolVarP(&o.persistent, "persistent", "P", false, "as the server, serve any number of clients until interrupted")
	f.VarP(cli.Parsed(&o.source, "HOST", input.Host), "source", "I", "as the client, connect from this address")
	f.BoolVarP(&o.debug, "debug", "d", false, "print a line for each ping on standard error")
	f.BoolP("own-qp", "q", false, "has no effect, since cmctl always makes its own QP")
	flags := addConnFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case o.server == o.client:
			return usagef("rping needs either -s, to be the server, or -c, to be the client")
		case o.client && o.address.Host == "":
			return usagef("rping -c needs the server's address, as in -a 192.0.2.2")
		case f.Changed("source") && (o.server || f.Changed("from")):
			return usagef("-I is for the client, in place of --from; a server's address goes after -a")
		case !o.address.HasPort:
			if o.address.Port = o.port; !f.Changed("port") {
				a.warnIfAmbiguous(f.Lookup("address").Value.String())
			}
		case f.Changed("port") && o.address.Port != o.port:
			return usagef("-a gives port %d and -p gives port %d", o.address.Port, o.port)
		}
		if o.server {
			return a.rpingServer(cmd.Context(), &o, flags)
		}
		if f.Changed("source") {
			var err error
			if flags.from, err = within(cmd.Context(), a, o.lookupSource); err != nil {
				return err
			}
		}
		return a.withDialer(cmd.Context(), o.address.String(), flags, func(ctx context.Context, d *dialer) error {
			return a.rpingClient(ctx, d, &o)
		})
	}
	return cmd
}

// parseRpingAddress reads what follows -a, where a bare number is not a port.
func parseRpingAddress(s string) (input.Endpoint, error) {
	if s = input.Trim(s); s == "0" { // rdma-core's rping reads this as 0.0.0.0
		return input.Endpoint{Host: "0.0.0.0"}, nil
	}
	if strings.Contains(s, "*") {
		return input.Any(s)
	}
	return input.Host(s)
}

// lookupSource returns the address after -I, which rdma-core's rping lets be a name.
func (o *rpingOptions) lookupSource(ctx context.Context) (netip.AddrPort, error) {
	ips, err := cm.LookupHost(ctx, o.source.Host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	server, _ := o.address.IP()
	return netip.AddrPortFrom(input.Reachable(ips, server)[0], o.source.Port), nil
}

func (a *app) rpingServer(ctx context.Context, o *rpingOptions, flags *connFlags) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var taken atomic.Bool
	var outcome error // of the only connection
	err := a.serve(ctx, o.address.String(), flags, func(ctx context.Context, req *cm.Request, p cm.Params) {
		switch {
		case o.persistent:
			_ = a.answerPings(ctx, req, p, o) // one client's failure is not the server's
		case taken.Swap(true):
			_ = req.Reject([]byte("this rping server has a client already; -P serves several"))
		default:
			outcome = a.answerPings(ctx, req, p, o)
			stop()
		}
	})
	return cmp.Or(err, outcome)
}

func (a *app) answerPings(ctx context.Context, req *cm.Request, p cm.Params, o *rpingOptions) error {
	a.printRequest(req)
	conn, err := a.accept(ctx, req, p)
	if errors.Is(err, cmerr.Canceled) {
		return nil // an interrupt is how a server ends
	} else if err != nil {
		return err
	}
	var pings int64
	err = rping.Serve(ctx, conn.QP(), func(text []byte) {
		if o.verbose {
			a.printPing("server ping data", conn.RemoteAddr(), pings, text)
		}
		if o.debug {
			a.out.Notef("ping %d from %v: read %s", pings, conn.RemoteAddr(), ui.Count(len(text), "character"))
		}
		pings++
	})
	if ctx.Err() != nil {
		err = nil
	}
	err = cmp.Or(err, a.disconnect(ctx, conn, err))
	a.out.Object(pingSummary{event: event{"summary", conn.RemoteAddr()}, Pings: pings})
	a.out.Linef(eventLine+"  %s answered", ui.Bold("summary"), conn.RemoteAddr(), ui.Count(pings, "ping"))
	return err
}

type pingSummary struct {
	event
	Pings int64   `json:"pings"`
	Min   float64 `json:"min_us,omitempty"`
	Mean  float64 `json:"mean_us,omitempty"`
	Max   float64 `json:"max_us,omitempty"`
}

func (a *app) rpingClient(ctx context.Context, d *dialer, o *rpingOptions) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	conn, err := d.dial(ctx, d.params)
	if err != nil {
		return err
	}
	a.printEstablished(conn)
	var times bench.Histogram
	if err = a.sendPings(ctx, conn, o, &times); err != nil {
		giveUp()
	}
	err = cmp.Or(err, a.disconnect(ctx, conn, nil))

	a.out.Object(pingSummary{event{"summary", conn.RemoteAddr()}, times.Count, fineMicros(times.Min), fineMicros(times.Mean()), fineMicros(times.Max)})
	summary := ui.Count(times.Count, "ping") + " of " + ui.Size(o.size)
	if times.Count > 0 {
		if o.validate {
			summary += ", data checked"
		}
		summary += "; min " + ui.Duration(times.Min) + ", mean " + ui.Duration(times.Mean()) + ", max " + ui.Duration(times.Max)
	}
	a.out.Linef(eventLine+"  %s", ui.Bold("summary"), conn.RemoteAddr(), summary)
	return err
}

func (a *app) sendPings(ctx context.Context, conn *cm.Conn, o *rpingOptions, times *bench.Histogram) error {
	c, err := rping.NewClient(conn.QP(), o.size, o.validate)
	if err != nil {
		return err
	}
	// An interrupt lets the ping in flight finish, so that the server sees an
	// orderly end, but does not wait long for it.
	pinging, stop := withGrace(ctx)
	defer stop()

	for shown := time.Now(); ctx.Err() == nil && (o.count == 0 || times.Count < int64(o.count)); {
		start := time.Now()
		text, err := within(pinging, a, c.Ping)
		if errors.Is(err, cmerr.Canceled) {
			break
		} else if err != nil {
			return err
		}
		took := time.Since(start)
		times.Add(took)
		if o.debug {
			a.out.Notef("ping %d to %v: %s read and written back in %s", times.Count-1, conn.RemoteAddr(), ui.Size(o.size), ui.Duration(took))
		}
		if o.verbose {
			a.printPing("ping data", conn.RemoteAddr(), times.Count-1, text)
		} else if start.Sub(shown) >= bench.ReportEvery {
			shown = start
			a.out.Progress("%s, mean %s", ui.Count(times.Count, "ping"), ui.Duration(times.Mean()))
		}
	}
	return nil
}

// printPing prints a ping's text after the label that rdma-core gives it.
func (a *app) printPing(label string, remote netip.AddrPort, seq int64, text []byte) {
	a.out.Object(struct {
		event
		Seq  int64  `json:"seq"`
		Data ui.Hex `json:"data"`
	}{event{"ping", remote}, seq, text})
	a.out.Linef("%s: %s", label, string(text))
}
