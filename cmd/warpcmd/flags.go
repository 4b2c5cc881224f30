package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/escape"
	"github.com/warpcm/warpcm/internal/input"
)

type options struct {
	server      server.Config
	logFormat   string
	logLevel    string
	stopTimeout time.Duration
}

func (o *options) define(f *pflag.FlagSet) {
	c := &o.server
	c.Limits = server.DefaultLimits()
	f.SortFlags = false

	f.Var(cli.Socket(&c.Socket), "socket", "the Unix socket (default /run/warpcm/warpcm.sock for root, else $XDG_RUNTIME_DIR/warpcm/warpcm.sock)")
	f.Var(cli.Parsed(&c.Group, "GROUP", func(s string) (string, error) { return input.Trim(s), nil }), "group",
		"the group that may use the socket, by name or number (default: the daemon's)")
	f.BoolVar(&c.AllowOtherNamespaces, "allow-other-namespaces", false, "serve callers from other network namespaces, such as containers")
	f.Var(cli.Parsed(&c.MetricsAddr, "ADDR", input.Metrics), "metrics",
		"serve Prometheus metrics on this address: 9174 is on loopback, and :9174 on every address (default: off)")
	f.Var(cli.Choice(&o.logFormat, "text", "json"), "log-format", "the log's format")
	f.Var(cli.Preset(&o.logLevel, "debug|info|warn|error", "info", input.Level), "log-level", "the least that is logged; debug adds a line for each event")
	f.Var(cli.Preset(&o.stopTimeout, "D", "5s", input.Duration), "stop-timeout", "how long a stop waits for hosted connections to close in order")

	l := &c.Limits
	count := func(limit *int) pflag.Value { return cli.Number(limit, *limit, 1, math.MaxInt32) }
	f.Var(count(&l.Connections), "max-connections", "the most connections and unanswered requests per user")
	f.Var(count(&l.Listeners), "max-listeners", "the most listeners per user")
	f.Var(cli.Size(&l.HostedMemory, fmt.Sprintf("%dG", l.HostedMemory>>30), 1, math.MaxInt64), "max-hosted-memory",
		"the most memory per user for hosted regions and connections, such as 512M")
	f.Var(count(&l.Clients), "max-clients", "the most gRPC connections per user")
	f.Var(count(&l.Calls), "max-calls", "the most open gRPC calls per user")

	f.BoolVar(&c.Resolver.NoCache, "no-cache", false, "ask the kernel for every route and neighbour")
	f.BoolVar(&c.Resolver.AlwaysProbe, "always-probe", false, "send an ARP or NDP probe before every connect (needs CAP_NET_RAW)")
}

func (o *options) logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(o.logLevel)) // the flag takes only names that it knows
	opts := &slog.HandlerOptions{Level: level}
	if o.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(escape.JSONWriter(w), opts))
	}
	return slog.New(slog.NewTextHandler(escape.LineWriter(w), opts))
}

// warnOfUnknownVariables logs at any --log-level, for a setting has been lost.
func warnOfUnknownVariables(log *slog.Logger, flags *pflag.FlagSet) {
	for _, warning := range cli.UnknownVariables(flags) {
		_ = log.Handler().Handle(context.Background(), slog.NewRecord(time.Now(), slog.LevelWarn, warning, 0)) // as slog does
	}
}
