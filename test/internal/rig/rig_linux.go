// Package rig starts the product for the tests that cross packages.
package rig

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// Daemon runs the warpcmd program in a host until the test ends, and returns
// the path of its socket.
func Daemon(t testing.TB, h *labtest.Host, program string, flags ...string) string {
	t.Helper()
	socket, _ := StartDaemon(t, h, program, flags...)
	return socket
}

// StartDaemon is like [Daemon], and also returns the process.
func StartDaemon(t testing.TB, h *labtest.Host, program string, flags ...string) (socket string, p *labtest.Process) {
	t.Helper()
	socket = filepath.Join(labtest.TempDir(t), "warpcm.sock")
	p = h.For(t).Start(exec.Command(program, append(flags, "--socket", socket)...))
	labtest.Eventually(t, func() error {
		_, err := os.Stat(socket)
		return err
	})
	return socket, p
}

// Open returns a manager that works through the daemon at socket, or in this
// process if socket is empty. The caller must close it.
func Open(ctx context.Context, socket string) (*cm.Manager, error) {
	if socket == "" {
		return cm.Open(cm.Config{})
	}
	return client.Open(ctx, client.Config{Socket: socket})
}

// Manager is like [Open], but the manager lasts until the test ends.
func Manager(t testing.TB, socket string) *cm.Manager {
	t.Helper()
	m, err := Open(Context(t), socket)
	labtest.Check(t, err)
	t.Cleanup(func() { labtest.Check(t, m.Close()) })
	return m
}

// Context returns a context that ends with the test, or after
// [labtest.Patience].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	return ctx
}
