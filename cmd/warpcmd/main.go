// Warpcmd is the warpcm daemon. It resolves addresses and sets up RDMA (iWARP)
// connections for the programs on this host, and hosts the queue pairs of those
// that are not written in Go. See docs/operations.md.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/escape"
	"github.com/warpcm/warpcm/internal/version"
)

func main() {
	// A log reader that goes away must not take the daemon with it.
	signal.Ignore(syscall.SIGPIPE)
	routeGRPCLog()
	os.Exit(run(os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status: 0 after a stop, 1 on failure, 2 for wrong usage.
func run(args []string, stdout, stderr io.Writer) int {
	var (
		o      options
		status int
	)
	cmd := &cobra.Command{
		Use:   "warpcmd",
		Short: "Set up RDMA (iWARP) connections for the programs on this host",
		Long: `Warpcmd sets up RDMA (iWARP) connections for the programs on this host, which
call it over gRPC on a Unix socket. It runs in the foreground, logs to standard
error, and stops gracefully on SIGTERM or SIGINT. A second signal resets the
connections that are left. SIGHUP is logged, and changes nothing.

Every flag can also be set in the environment: --max-listeners is
WARPCM_MAX_LISTENERS. A flag wins over its variable.`,
		Example: `  warpcmd
  warpcmd --socket /tmp/warpcm.sock --metrics 9174 --log-level debug
  WARPCM_MAX_HOSTED_MEMORY=4G warpcmd`,
		Annotations:   map[string]string{cli.ManualSection: "8"},
		Args:          cli.NoSubcommand,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cli.ApplyEnvironment(cmd.Flags()); err != nil {
				return err
			}
			queue := newLogQueue(stderr, o.logger)
			defer queue.close()
			o.server.Logger, o.server.DroppedLogLines = o.logger(queue), &queue.dropped
			slog.SetDefault(o.server.Logger) // for the libraries, which must not block on standard error either
			o.server.Resolver.Logger = o.server.Logger
			warnOfUnknownVariables(o.server.Logger, cmd.Flags())
			if err := serve(&o); err != nil {
				o.server.Logger.Error("cannot start", "code", string(cmerr.CodeOf(err)), "error", err)
				status = 1
			}
			return nil
		},
	}
	o.define(cmd.Flags())
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	cli.Complete(cmd)
	if err := cmd.Execute(); err != nil {
		fmt.Fprintf(stderr, "warpcmd: %s\nRun \"warpcmd --help\" for usage.\n", escape.Text(err.Error()))
		return 2
	}
	return status
}

// serve runs the daemon until SIGTERM or SIGINT comes.
func serve(o *options) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	defer signal.Stop(signals) // until then, no further signal cuts a close hold short
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP) // for good: one during the exit must not kill either

	s, err := server.Start(o.server)
	if err != nil {
		return err
	}
	log := o.server.Logger
	if err := notifyReady(); err != nil {
		log.Warn("cannot tell systemd that the daemon is ready", "error", err)
	}
	for running := true; running; {
		select {
		case <-hangups:
			log.Info("ignoring SIGHUP: there is nothing to reload, and new settings need a restart")
		case sig := <-signals:
			log.Info("stopping", "signal", sig.String())
			running = false
		}
	}

	ctx, cancel := context.WithTimeout(context.Background(), o.stopTimeout)
	defer cancel()
	go func() {
		select {
		case <-signals:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := s.Shutdown(ctx); err != nil {
		log.Warn("the stop was not orderly", "error", err)
	}
	return nil
}
