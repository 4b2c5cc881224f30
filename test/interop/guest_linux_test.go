//go:build interop

package interop

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
	"github.com/warpcm/warpcm/test/internal/vm"
)

const (
	tap     = vm.Tap
	success = vm.Success
)

var kernelFault = vm.KernelFault

// A guest is Linux with siw, running under qemu.
type guest struct {
	host     *labtest.Host
	vm       *vm.Guest
	qemu     *netlab.Process
	versions string
}

// boot starts a guest with one of the variants of siw that guest/build makes.
// It runs until the test ends.
func boot(t *testing.T, host *labtest.Host, variant string) *guest {
	g, err := vm.Boot(host.Host, vm.Kernel{Series: "6.12", Args: "variant=" + variant})
	labtest.Check(t, err)
	t.Cleanup(func() {
		g.Qemu.Kill()
		console := g.Qemu.Stdout()
		if fault := kernelFault.FindString(console); fault != "" {
			t.Errorf("the guest's kernel reports %q", fault)
		}
		if t.Failed() {
			t.Logf("the guest's console:\n%s%s", console[max(0, len(console)-16<<10):], g.Qemu.Stderr())
		}
	})
	t.Logf("siw %s on %s", variant, g.Versions)
	return &guest{host, g, g.Qemu, g.Versions}
}

// start runs a shell command in the guest. The function that it returns waits
// for the command to succeed, and gives its output.
func (g *guest) start(t *testing.T, command string) (wait func() string) {
	shell, err := g.vm.Start(command)
	labtest.Check(t, err)
	t.Cleanup(func() { _ = shell.Close() })
	var out []byte
	read := func(limit time.Duration) error {
		_ = shell.SetReadDeadline(time.Now().Add(limit))
		more, err := io.ReadAll(shell)
		out = append(out, more...)
		return err
	}
	t.Cleanup(func() {
		if t.Failed() {
			_ = read(time.Second)
			t.Logf("Linux ran %s\n%.2000s", command, out)
		}
	})
	return func() string {
		t.Helper()
		err := read(labtest.Patience)
		raced := strings.HasSuffix(string(out), "exit status 255\n") && rig.RpingExitRace(string(out))
		if err != nil || !strings.HasSuffix(string(out), success) && !raced {
			t.Fatalf("Linux's command did not succeed; error: %v", err)
		}
		return string(out)
	}
}

func (g *guest) setMTU(t *testing.T, mtu int) {
	g.start(t, fmt.Sprint("ip link set eth0 mtu ", mtu))()
	g.host.For(t).Configure(netlab.Port{Name: tap, MTU: mtu})
}

func (g *guest) awaitListener(t *testing.T, port uint16) {
	g.start(t, fmt.Sprintf("until grep -q ':%04X [0:]* 0A ' /proc/net/tcp /proc/net/tcp6; do sleep 0.02; done", port))()
}
