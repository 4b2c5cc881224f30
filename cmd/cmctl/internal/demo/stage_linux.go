package demo

import (
	"context"
	"os/exec"

	"github.com/warpcm/warpcm/internal/netlab"
)

// isolate starts cmd in a new network namespace.
func isolate(cmd *exec.Cmd) (wait func() error, err error) {
	if err := netlab.Available(); err != nil {
		return nil, err
	}
	p, err := netlab.Isolate(cmd)
	return p.Wait, err
}

// stage makes this process's namespace into host a, adds host b, and performs.
func (cfg *Config) stage(ctx context.Context) error {
	a, err := netlab.Self()
	if err != nil {
		return err
	}
	defer a.Close()
	b, err := netlab.NewHost("b")
	if err != nil {
		return err
	}
	defer b.Close()
	err = netlab.Veth(
		a, netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.1/24"}, MAC: "02:00:00:00:00:01"},
		b, netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.2/24"}, MAC: "02:00:00:00:00:02"})
	if err != nil {
		return err
	}
	return cfg.perform(ctx, network{
		Scene{"namespaces", "Hosts a (192.0.2.1) and b (192.0.2.2) are network namespaces, joined by a veth."},
		startHere,
		func(cmd *exec.Cmd) (func() error, error) {
			p, err := b.Start(cmd)
			return p.Wait, err
		},
		"192.0.2.2",
	})
}
