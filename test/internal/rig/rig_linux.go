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
func Daemon(t testing.TB, h *labtest.Host, program string) string {
	t.Helper()
	socket := filepath.Join(labtest.TempDir(t), "warpcm.sock")
	h.For(t).Start(exec.Command(program, "--socket", socket))
	labtest.Eventually(t, func() error {
		_, err := os.Stat(socket)
		return err
	})
	return socket
}

// Manager returns a manager for the test's own host, until the test ends. It
// works through the daemon at socket, or in this process if socket is empty.
func Manager(t testing.TB, socket string) *cm.Manager {
	t.Helper()
	open := func() (*cm.Manager, error) { return client.Open(Context(t), client.Config{Socket: socket}) }
	if socket == "" {
		open = func() (*cm.Manager, error) { return cm.Open(cm.Config{}) }
	}
	m, err := open()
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
