package main

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/bench"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/transport"
)

func (a *app) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure latency, bandwidth and the rate of connections",
		Example: `  cmctl bench serve :7175                              # on one host
  cmctl bench lat node2:7175 --op send --size 64       # on another
  cmctl bench bw node2:7175 --op write --size 1M
  cmctl bench connect node2:7175 --parallel 16`,
		Args: cli.NoSubcommand,
		RunE: cli.NeedSubcommand,
	}
	lat := a.measureCommand(&cobra.Command{
		Use:   "lat ADDR",
		Short: "Measure latency",
		Long: `Measure latency, one operation at a time. For send and write it is half the
round trip, each Write being followed by a message that announces it. For read
it is the whole operation. Every byte that comes back is checked.`,
		Example: `  cmctl bench lat node2:7175
  cmctl bench lat node2:7175 --op read --size 4k --busy-poll`,
	}, "64", a.latency)
	bw := a.measureCommand(&cobra.Command{
		Use:   "bw ADDR",
		Short: "Measure bandwidth and message rate",
		Long: `Measure bandwidth and message rate, with many operations in flight. Only payload
that the far end has confirmed counts, and samples of it are checked.`,
		Example: `  cmctl bench bw node2:7175 --op write --size 1M
  cmctl bench bw node2:7175 --op send --size 64 --duration 10s`,
	}, "1M", a.bandwidth)
	cmd.AddCommand(a.benchServeCommand(), lat, bw, a.benchConnectCommand())
	return cmd
}

func (a *app) benchServeCommand() *cobra.Command {
	var memory int
	cmd := &cobra.Command{
		Use:     "serve ADDR",
		Short:   "Be the far end of lat, bw and connect",
		Example: "  cmctl bench serve :7175",
		Args:    arguments(1, 1, "one address, such as :7175"),
	}
	cmd.Flags().Var(cli.Size(&memory, "256M", 1, 1<<30), "max-memory", "reject a run that would take the memory of all runs past this")
	flags := addConnFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		server := bench.NewServer(memory, a.timeout)
		return a.serve(cmd.Context(), args[0], flags, func(ctx context.Context, req *cm.Request, p cm.Params) {
			plan, err := server.Serve(ctx, req, p)
			if plan.Kind == bench.Connect && err == nil {
				return // a line for each would slow what is being measured
			}
			a.out.Object(struct {
				event
				Kind  bench.Kind   `json:"kind,omitempty"`
				Op    bench.Op     `json:"op,omitempty"`
				Size  int          `json:"size,omitempty"`
				Error *errorObject `json:"error,omitempty"`
			}{event{"served", req.RemoteAddr()}, plan.Kind, plan.Op, plan.Size, describe(err)})
			if err != nil {
				a.out.Linef(eventLine+"  %v", ui.Bad("failed"), req.RemoteAddr(), plainly(err))
			} else {
				a.out.Linef(eventLine+"  %s, %s of %s", "served", req.RemoteAddr(), plan.Kind, plan.Op, ui.Size(plan.Size))
			}
		})
	}
	return cmd
}

func (d *dialer) benchClient() bench.Client {
	return bench.Client{Timeout: d.app.timeout, Dial: func(ctx context.Context, qp *transport.QP, privateData []byte) (*cm.Conn, error) {
		p := d.params
		p.QP, p.PrivateData = qp, privateData
		return d.dial(ctx, p)
	}}
}

// measureCommand completes lat or bw, which differ in what they run and in the
// default size.
func (a *app) measureCommand(cmd *cobra.Command, size string, measure func(context.Context, bench.Client, bench.Plan, time.Duration) error) *cobra.Command {
	var plan bench.Plan
	var duration time.Duration
	cmd.Args = arguments(1, 1, "one address, such as node2:7175")
	f := cmd.Flags()
	f.Var(cli.Choice(&plan.Op, bench.Send, bench.Write, bench.Read), "op", "the operation")
	f.Var(cli.Size(&plan.Size, size, 1, bench.MaxSize), "size", "the size of each, such as 64, 4k or 1M")
	f.Var(cli.Duration(&duration, 3*time.Second), "duration", "how long to measure")
	f.BoolVar(&plan.BusyPoll, "busy-poll", false, "spin at both ends instead of sleeping; needs a free core at each")
	offer(cmd, "op", "send", "write", "read")
	flags := addConnFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if plan.Op == bench.Read && flags.ord == 0 {
			return usagef("--op read needs --ord above 0, such as --ord 16")
		}
		return a.withDialer(cmd.Context(), args[0], flags, func(ctx context.Context, d *dialer) error {
			return measure(ctx, d.benchClient(), plan, duration)
		})
	}
	return cmd
}

// fineMicros returns d in microseconds, to the nanosecond.
func fineMicros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// showProgress shows how far a run has come, and its result so far.
func (a *app) showProgress(share float64, result string) {
	a.out.Progress("%-20s %3.0f%%  %s", ui.Dim(ui.Bar(share, 20)), 100*min(share, 1), result)
}

func (a *app) latency(ctx context.Context, c bench.Client, plan bench.Plan, duration time.Duration) error {
	h, err := c.Latency(ctx, plan, duration, func(h *bench.Histogram, elapsed time.Duration) {
		a.showProgress(float64(elapsed)/float64(duration), "p50 "+ui.Duration(h.Percentile(50))+", p99 "+ui.Duration(h.Percentile(99)))
	})
	if err != nil {
		return err
	}
	p := func(percent float64) float64 { return fineMicros(h.Percentile(percent)) }
	a.out.Object(struct {
		Bench bench.Kind `json:"bench"`
		Op    bench.Op   `json:"op"`
		Size  int        `json:"size"`
		P50   float64    `json:"p50_us"`
		P99   float64    `json:"p99_us"`
		P90   float64    `json:"p90_us"`
		P999  float64    `json:"p999_us"`
		Min   float64    `json:"min_us"`
		Mean  float64    `json:"mean_us"`
		Max   float64    `json:"max_us"`
		Count int64      `json:"count"`
	}{bench.Latency, plan.Op, plan.Size, p(50), p(99), p(90), p(99.9), fineMicros(h.Min), fineMicros(h.Mean()), fineMicros(h.Max), h.Count})

	span := "half the round trip"
	if plan.Op == bench.Read {
		span = "the whole operation"
	}
	a.out.Linef("%s of %s with %s, %s, %s\n", plan.Op, ui.Size(plan.Size), a.peer, span, ui.Count(h.Count, "sample"))
	for _, bin := range h.Bins(10) {
		share := float64(bin.Count) / float64(h.Count)
		a.out.Linef("%s", strings.TrimRight(fmt.Sprintf("  up to %7s  %5.1f%%  %s", ui.Duration(bin.UpTo), 100*share, ui.Bar(share, 50)), " "))
	}
	a.out.Linef("")
	table := ui.NewTable("MIN", "P50", "P90", "P99", "P99.9", "MAX")
	at := func(percent float64) string { return ui.Duration(h.Percentile(percent)) }
	table.Row(ui.Duration(h.Min), ui.Good(at(50)), at(90), at(99), at(99.9), ui.Duration(h.Max))
	a.out.Table(table)
	return nil
}

func (a *app) bandwidth(ctx context.Context, c bench.Client, plan bench.Plan, duration time.Duration) error {
	rates := func(t bench.Throughput) string {
		return fmt.Sprintf("%s (%s), %s", ui.Rate(t.ByteRate(), "B/s"), ui.Rate(8*t.ByteRate(), "bit/s"), ui.PerSecond(t.MessageRate(), "messages"))
	}
	t, err := c.Bandwidth(ctx, plan, duration, func(t bench.Throughput) { a.showProgress(float64(t.Elapsed)/float64(duration), rates(t)) })
	if err != nil {
		return err
	}
	a.out.Object(struct {
		Bench       bench.Kind `json:"bench"`
		Op          bench.Op   `json:"op"`
		Size        int        `json:"size"`
		ByteRate    float64    `json:"bytes_per_s"`
		MessageRate float64    `json:"msgs_per_s"`
		Count       int64      `json:"count"`
		Elapsed     int64      `json:"elapsed_us"`
	}{bench.Bandwidth, plan.Op, plan.Size, t.ByteRate(), t.MessageRate(), t.Messages, ui.Micros(t.Elapsed)})
	a.out.Linef("%s of %s with %s, %s confirmed in %s", plan.Op, ui.Size(plan.Size), a.peer, ui.Count(t.Messages, "message"), ui.Duration(t.Elapsed))
	a.out.Linef("%s", ui.Good(rates(t)))
	return nil
}

func (a *app) benchConnectCommand() *cobra.Command {
	var count, parallel int
	cmd := &cobra.Command{
		Use:   "connect ADDR",
		Short: "Measure connections a second, and the time in each step",
		Long: `Measure connections a second, and the time in each step. A connection counts
once it has been established and closed in order.`,
		Example: "  cmctl bench connect node2:7175 --count 5000 --parallel 16",
		Args:    arguments(1, 1, "one address, such as node2:7175"),
	}
	cmd.Flags().Var(cli.Number(&count, 1000, 1, math.MaxInt32), "count", "how many connections to make")
	cmd.Flags().Var(cli.Number(&parallel, 1, 1, 10000), "parallel", "how many to make at once")
	flags := addConnFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withDialer(cmd.Context(), args[0], flags, func(ctx context.Context, d *dialer) error {
			r, err := d.benchClient().Connect(ctx, count, parallel, func(done int, rate float64) {
				a.showProgress(float64(done)/float64(count), ui.PerSecond(rate, "connections"))
			})
			if r != nil {
				a.printConnectRate(r, parallel)
			}
			return err
		})
	}
	return cmd
}

func (a *app) printConnectRate(r *bench.Connections, parallel int) {
	medians := map[cmerr.Phase]int64{}
	table := ui.NewTable("STEP", "P50", "P99", "MAX", "TAKEN")
	row := func(name any, h *bench.Histogram) {
		table.Row(name, ui.Duration(h.Percentile(50)), ui.Duration(h.Percentile(99)), ui.Duration(h.Max), h.Count)
	}
	for step, h := range r.Steps() {
		medians[step] = ui.Micros(h.Percentile(50))
		row(step, h)
	}
	row(ui.Bold("total"), &r.Total)
	a.out.Object(struct {
		Bench    bench.Kind            `json:"bench"`
		Count    int                   `json:"count"`
		Failed   int                   `json:"failed"`
		Rate     float64               `json:"conns_per_s"`
		Parallel int                   `json:"parallel"`
		Elapsed  int64                 `json:"elapsed_us"`
		Steps    map[cmerr.Phase]int64 `json:"steps_us"`
	}{bench.Connect, r.Count, r.Failed, r.Rate(), parallel, ui.Micros(r.Elapsed), medians})
	a.out.Linef("%s to %s, %d at once, in %s; %d failed", ui.Count(r.Count, "connection"), a.peer, parallel, ui.Duration(r.Elapsed), r.Failed)
	a.out.Linef("%s\n", ui.Good(ui.PerSecond(r.Rate(), "connections")))
	a.out.Table(table)
}
