package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/transport"
)

type topFlags struct {
	filter   connFilter
	interval time.Duration
	count    int
}

func (a *app) topCommand() *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the rate of each connection, and what it is waiting for",
		Long: `Show the rates of the daemon's connections until interrupted: the stuck ones
first, and then the busiest. A terminal shows as many as fit. Any other output
gets all of them after each interval.

Root and the daemon's own user see everyone's, and other users their own.`,
		Example: `  cmctl top
  cmctl top --program ib_write_bw --interval 5s
  cmctl top --count 1 --json | jq 'select(.activity == "stuck").id'`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.top(cmd.Context(), &f) },
	}
	cmd.Flags().Var(cli.Duration(&f.interval, time.Second), "interval", "time between reports")
	cmd.Flags().VarP(cli.Number(&f.count, 0, 0, math.MaxInt32), "count", "n", "stop after `N` reports; 0 is never")
	f.filter.addFlags(cmd.Flags())
	return cmd
}

func (a *app) top(ctx context.Context, f *topFlags) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	if err := a.needInspection(ctx, admin); err != nil {
		return err
	}
	var before map[uint64]*client.Inspection
	for reports := 0; ; reports++ {
		next := time.After(f.interval)
		list, err := a.inspectAll(ctx, admin, &f.filter)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		rows, now := make([]topRow, len(list)), map[uint64]*client.Inspection{}
		for i := range list {
			in := &list[i]
			rows[i], now[in.Connection.ID] = topRow{in, ratesOf(before[in.Connection.ID], in)}, in
		}
		if before = now; reports > 0 { // a rate needs two samples
			if a.printTop(rows); reports == f.count {
				return nil
			}
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil
		}
	}
}

// inspectAll inspects the established connections that filter selects.
func (a *app) inspectAll(ctx context.Context, admin *client.Admin, filter *connFilter) ([]client.Inspection, error) {
	conns, err := within(ctx, a, admin.Connections)
	if err != nil {
		return nil, err
	}
	var ids []uint64
	for _, c := range filter.apply(conns) {
		if c.Kind == client.KindHosted || c.Kind == client.KindHandedOff {
			ids = append(ids, c.ID)
		}
	}
	return admin.Inspect(ctx, ids...) // which has a limit for each thousand
}

// rates holds what a connection did in each second of an interval.
type rates struct {
	SentBytes     float64  `json:"sent_bytes_per_s"`
	ReceivedBytes float64  `json:"received_bytes_per_s"`
	SentOps       *float64 `json:"sent_ops_per_s,omitempty"` // nil if only TCP's figures are known
	ReceivedOps   *float64 `json:"received_ops_per_s,omitempty"`
}

// ratesOf returns nil unless both inspections have figures to compare. before may be nil.
func ratesOf(before, now *client.Inspection) *rates {
	if before == nil || !now.Time.After(before.Time) {
		return nil
	}
	rate := func(from, to uint64) float64 { return float64(to-min(from, to)) / now.Time.Sub(before.Time).Seconds() }
	ops := func(t transport.Traffic) uint64 { return t.Sends + t.Writes + t.Reads + t.Atomics }
	switch a, b := &before.Snapshot, &now.Snapshot; {
	case before.HasEngine && now.HasEngine:
		return &rates{
			SentBytes: rate(a.Sent.Bytes, b.Sent.Bytes), ReceivedBytes: rate(a.Received.Bytes, b.Received.Bytes),
			SentOps: new(rate(ops(a.Sent), ops(b.Sent))), ReceivedOps: new(rate(ops(a.Received), ops(b.Received))),
		}
	case a.TCP != nil && b.TCP != nil:
		return &rates{SentBytes: rate(a.TCP.BytesAcked, b.TCP.BytesAcked), ReceivedBytes: rate(a.TCP.BytesReceived, b.TCP.BytesReceived)}
	default:
		return nil
	}
}

type topRow struct {
	*client.Inspection
	rates *rates // or nil
}

// rank is highest for the row that is to come first.
func (r topRow) rank() float64 {
	switch {
	case r.Stuck > 0:
		return math.Inf(1)
	case r.rates == nil:
		return 0
	default:
		return r.rates.SentBytes + r.rates.ReceivedBytes
	}
}

func (a *app) printTop(rows []topRow) {
	slices.SortStableFunc(rows, func(x, y topRow) int { return cmp.Compare(y.rank(), x.rank()) })
	// The first six columns fit a terminal of 80.
	table := ui.NewTable("ID", "PROGRAM", "SENT", "RECEIVED", "ACTIVITY", "WAITING FOR", "REMOTE", "PID", "OPS/S", "RTT", "RETRANS")
	var total rates
	for _, row := range rows {
		a.out.Object(struct {
			*inspectionObject
			*rates
		}{inspectionObjectOf(row.Inspection), row.rates})

		var sent, received, ops, rtt, retransmits, wait string
		if r := row.rates; r != nil {
			total.SentBytes, total.ReceivedBytes = total.SentBytes+r.SentBytes, total.ReceivedBytes+r.ReceivedBytes
			if sent, received = ui.Rate(r.SentBytes, "B/s"), ui.Rate(r.ReceivedBytes, "B/s"); r.SentOps != nil {
				ops = fmt.Sprintf("%.0f", *r.SentOps+*r.ReceivedOps)
			}
		}
		if t := row.Snapshot.TCP; t != nil {
			rtt, retransmits = ui.Duration(t.RTT), fmt.Sprint(t.Retransmits)
		}
		if waits := row.Snapshot.Waits; len(waits) > 0 {
			wait = string(waits[0])
		}
		c := &row.Connection
		table.Row(c.ID, c.Program, sent, received, activityOf(row.Inspection).styled(), wait, addrCell(c.Remote), c.PID, ops, rtt, retransmits)
	}
	a.out.Screen(fmt.Sprintf("%s  %s, sent %s, received %s", time.Now().Format(time.TimeOnly),
		ui.Count(len(rows), "connection"), ui.Rate(total.SentBytes, "B/s"), ui.Rate(total.ReceivedBytes, "B/s")), table)
}
