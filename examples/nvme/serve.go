package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/examples/nvme/internal/target"
)

func serve(ctx context.Context, args []string) error {
	var config target.Config
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	flags.StringVar(&config.NQN, "nqn", defaultNQN, "the subsystem's `name`")
	sizeFlag(flags, &config.BlockSize, "block-size", "the `bytes` of a block, from 512 to 4K (default 512)")
	flags.BoolVar(&config.ReadOnly, "read-only", false, "refuse writes")
	flags.IntVar(&config.MaxControllers, "controllers", 16, "the `number` of hosts to serve at once")
	address, path, err := parse(flags, args, "ADDR FILE")
	if err != nil {
		return err
	}

	mode := os.O_RDWR
	if config.ReadOnly {
		mode = os.O_RDONLY
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && info.Mode()&os.ModeDevice == 0 {
		return fmt.Errorf("%s is neither a file nor a device", path)
	}
	f, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if config.Size, err = f.Seek(0, io.SeekEnd); err != nil { // unlike Stat, it works for a block device
		return err
	}
	if config.UUID, err = uuidOf(path); err != nil {
		return err
	}
	t, err := target.New(f, config)
	if err != nil {
		return err
	}

	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	l, err := m.Listen(ctx, address, cm.ListenConfig{})
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr(), "as", config.NQN)
	return t.Serve(ctx, l)
}

// uuidOf returns a UUID that a restart keeps, and that no other file has.
func uuidOf(path string) (nvmf.UUID, error) {
	machine, err := os.Hostname()
	if err != nil {
		return nvmf.UUID{}, err
	}
	path, err = filepath.Abs(path)
	return nvmf.NewUUID(machine + ":" + path), err
}
