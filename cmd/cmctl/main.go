// Cmctl resolves addresses, makes RDMA connections, measures them and finds
// out why they fail. It works through warpcmd if that is running, and on its
// own otherwise. docs/cmctl.md is its manual.
package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

// The exit statuses.
const (
	exitOK     = 0
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // the first signal asks for a clean end, and a second one kills
	// A closed pipe must end the command like any other lost output, and not
	// kill it before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// An app holds what every command shares: the global flags and the output.
type app struct {
	socket   string
	embedded bool
	timeout  time.Duration

	out *ui.Printer

	// peer is the address that the command connects to, for advice on failure.
	peer string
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
	a := &app{out: newPrinter(slices.Contains(args, "--json") || slices.Contains(args, "--json=true"))}
	root := a.rootCommand(func(asJSON bool) {
		a.out = newPrinter(asJSON)
		context.AfterFunc(interrupt, func() {
			a.out.Interrupted()
			cancel()
		})
	})
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if a.out.JSON() {
		root.SetOut(stderr) // help is not JSON
	}
	addBuiltins(root)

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
