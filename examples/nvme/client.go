package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/host"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

// A client holds the flags that the host's commands share.
type client struct {
	flags     *flag.FlagSet
	config    host.Config
	namespace uint32
	offset    int64
}

func newClient(command string) *client {
	c := &client{flags: flag.NewFlagSet(command, flag.ContinueOnError), namespace: 1}
	c.flags.StringVar(&c.config.Subsystem, "nqn", defaultNQN, "the subsystem's `name`")
	c.flags.StringVar(&c.config.Host, "host-nqn", "", "this host's `name` (default a random one)")
	c.flags.IntVar(&c.config.Depth, "depth", 32, "the `number` of commands in flight, if the controller allows it")
	sizeFlag(c.flags, &c.config.MaxTransfer, "transfer", "the `bytes` for each command, if the controller allows it (default 128K)")
	c.flags.DurationVar(&c.config.KeepAlive, "keep-alive", 10*time.Second, "how long either side waits for a sign of life")
	c.flags.DurationVar(&c.config.Timeout, "timeout", 30*time.Second, "how long one command may take")
	if command != "identify" {
		sizeFlag(c.flags, &c.offset, "offset", "where to start in the namespace, in `bytes`")
		c.flags.Func("namespace", "the namespace's `ID` (default 1)", func(s string) error {
			id, err := strconv.ParseUint(s, 10, 32)
			c.namespace = uint32(id)
			return errors.Unwrap(err) // the flag package says the rest
		})
	}
	return c
}

// run connects, calls f, and shuts the controller down.
func (c *client) run(ctx context.Context, address string, f func(*host.Controller) error) error {
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	controller, err := host.Connect(ctx, m, address, c.config)
	if err != nil {
		return err
	}

	// f may be blocked on a terminal or a pipe, where nothing can interrupt it.
	done := make(chan error, 1)
	go func() { done <- f(controller) }()
	select {
	case err = <-done:
	case <-controller.Done():
		err = controller.Err()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return cmp.Or(err, controller.Close())
}

func identify(ctx context.Context, args []string) error {
	c := newClient("identify")
	address, _, err := parse(c.flags, args, "ADDR")
	if err != nil {
		return err
	}
	return c.run(ctx, address, func(controller *host.Controller) error {
		info, limits := controller.Info, controller.Limits
		fmt.Printf("subsystem    %q\n", info.Subsystem)
		fmt.Printf("model        %q, serial %q, firmware %q\n", info.Model, info.Serial, info.Firmware)
		fmt.Printf("controller   %d, NVMe %d.%d\n", info.ID, info.Version>>16, uint8(info.Version>>8))
		fmt.Printf("commands     %d in flight, of %d bytes; writes of up to %d in the capsule\n", limits.Depth, limits.MaxTransfer, limits.InCapsule)
		ids, err := controller.Namespaces(ctx)
		for _, id := range ids {
			switch ns, err := controller.Namespace(ctx, id); {
			case err != nil:
				fmt.Println(err) // the others may still be usable
			case ns.ReadOnly:
				fmt.Printf("namespace %-2d %d bytes in blocks of %d, read-only\n", id, ns.Size, ns.BlockSize)
			default:
				fmt.Printf("namespace %-2d %d bytes in blocks of %d\n", id, ns.Size, ns.BlockSize)
			}
		}
		return err
	})
}

func read(ctx context.Context, args []string) error {
	c, length := newClient("read"), int64(-1)
	sizeFlag(c.flags, &length, "length", "the `bytes` to read (default up to the end)")
	address, path, err := parse(c.flags, args, "ADDR [FILE]")
	if err != nil {
		return err
	}
	return c.run(ctx, address, func(controller *host.Controller) error {
		ns, err := controller.Namespace(ctx, c.namespace)
		if err != nil {
			return err
		}
		if length < 0 {
			length = max(0, ns.Size-c.offset)
		}
		if err := ns.CheckRange(c.offset, length); err != nil {
			return err
		}
		if path == "" || path == "-" {
			return ns.CopyTo(ctx, os.Stdout, c.offset, length)
		}
		f, err := os.Create(path) // only now, so that a mistake does not empty the file
		if err != nil {
			return err
		}
		return cmp.Or(ns.CopyTo(ctx, f, c.offset, length), f.Close())
	})
}

func write(ctx context.Context, args []string) error {
	c := newClient("write")
	fua := c.flags.Bool("fua", false, "make each write durable by itself (force unit access)")
	address, path, err := parse(c.flags, args, "ADDR [FILE]")
	if err != nil {
		return err
	}
	var flags nvmf.IOFlags
	if *fua {
		flags = nvmf.FUA
	}
	f := os.Stdin
	if path != "" && path != "-" {
		if f, err = os.Open(path); err != nil {
			return err
		}
		defer f.Close()
	}
	return c.run(ctx, address, func(controller *host.Controller) error {
		ns, err := controller.Namespace(ctx, c.namespace)
		if err != nil {
			return err
		}
		if err := ns.CheckRange(c.offset, remaining(f)); err != nil {
			return err
		}
		n, err := ns.CopyFrom(ctx, f, c.offset, flags)
		if err != nil {
			return err
		}
		if err := ns.Flush(ctx); err != nil {
			return err
		}
		fmt.Printf("wrote and flushed %d bytes\n", n)
		return nil
	})
}

// remaining returns how much of f is left to read, or 0 if only reading can tell.
func remaining(f *os.File) int64 {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	position, _ := f.Seek(0, io.SeekCurrent) // cannot fail for a regular file
	return max(0, info.Size()-position)
}
