// Cmctl resolves addresses, makes RDMA connections, measures them and finds
// out why they fail. It works through warpcmd if that is running, and on its
// own otherwise. docs/cmctl.md is its manual.
package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
)

// The exit statuses.
const (
	exitOK     = 0
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	process.exit(run(handleSignals(), os.Args[1:], os.Stdout, os.Stderr))
}

// An app holds what every command shares: the global flags and the output.
type app struct {
	socket   string
	embedded bool
	timeout  time.Duration

	out *ui.Printer

	// peer is the address that the command connects to, for advice on failure.
	peer string
	// hint says how else the command line may have been meant, also for that advice.
	hint string
}

// run runs one command line and returns the exit status.
func run(interrupt context.Context, args []string, stdout, stderr io.Writer) int {
	ctx, cancel := context.WithCancel(context.WithoutCancel(interrupt))
	defer cancel()
	var lostOutput atomic.Pointer[cmerr.Error]
	newPrinter := func(asJSON bool) *ui.Printer {
		return ui.New(stdout, stderr, asJSON, func(err error) {
			lostOutput.Store(cmerr.Wrap(err, "", "cannot write the output"))
			cancel()
		})
	}

	// A faulty command line is reported in JSON too, wherever the flag stands.
	a := &app{out: newPrinter(wantsJSON(args))}
	root := a.rootCommand(func(asJSON bool) {
		a.out = newPrinter(asJSON)
		slog.SetDefault(a.out.Logger("cmctl"))
		context.AfterFunc(interrupt, func() {
			a.out.Interrupted(func() { process.force(nil) }) // a blocked write cannot be called off
			cancel()
		})
	})
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if a.out.JSON() {
		root.SetOut(stderr) // help is not JSON
	}
	cli.Complete(root)

	cmd, err := root.ExecuteContextC(ctx)
	a.out.EndProgress()
	if lost := lostOutput.Load(); lost != nil {
		if lost.Errno != syscall.EPIPE { // a reader such as head has simply had enough
			a.out.Notef("cmctl: %v", lost)
		}
		return exitFailed
	}
	return a.finish(cmd, err)
}

// wantsJSON finds --json in a command line that may not parse. As with any
// flag, the last one counts.
func wantsJSON(args []string) (asJSON bool) {
	for _, arg := range args {
		if arg == "--" {
			break
		}
		if name, value, hasValue := strings.Cut(arg, "="); name == "--json" {
			on, err := input.Bool(value)
			asJSON = !hasValue || on || err != nil
		}
	}
	return asJSON
}
