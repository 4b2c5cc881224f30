// Nvme is an NVMe over Fabrics host, and a target that serves a file. Both work
// with Linux's own. docs/nvme.md is the manual.
//
//	nvme serve    [flags] ADDR FILE
//	nvme identify [flags] ADDR
//	nvme read     [flags] ADDR [FILE]
//	nvme write    [flags] ADDR [FILE]
//
// This package is only the command line. The protocol is in the packages host
// and target, and its formats are in nvmf.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
)

const usage = `usage:
  nvme serve    [flags] ADDR FILE     serve FILE as namespace 1
  nvme identify [flags] ADDR          describe the controller and its namespaces
  nvme read     [flags] ADDR [FILE]   copy from a namespace to FILE or standard output
  nvme write    [flags] ADDR [FILE]   copy FILE or standard input to a namespace, and flush

ADDR is HOST or HOST:PORT; the port is 4420 by default
For the flags, run "nvme COMMAND -h"`

var commands = map[string]func(ctx context.Context, args []string) error{
	"serve": serve, "identify": identify, "read": read, "write": write,
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.SetFlags(0)
		log.Fatal("nvme: ", err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 0:
		return errors.New(usage)
	case args[0] == "help", args[0] == "-h", args[0] == "-help", args[0] == "--help":
		fmt.Println(usage)
		return nil
	case commands[args[0]] == nil:
		return fmt.Errorf("there is no command %q\n%s", args[0], usage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := commands[args[0]](ctx, args[1:]); !errors.Is(err, flag.ErrHelp) {
		return err
	}
	return nil
}
