//go:build systems

package systems

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// underGVisor returns a network whose host runs a sandbox with one of runsc's
// kinds of networking, and a function that gives the command for a program there.
func underGVisor(t *testing.T, networking string) (*network, func(args ...string) *exec.Cmd) {
	labtest.NeedUsers(t) // runsc needs real root
	n, bundle := newNetwork(t), labtest.TempDir(t)
	spec, err := json.Marshal(object{
		"ociVersion": "1.0.0",
		"root":       object{"path": "/", "readonly": true},
		"process":    object{"args": []string{"/bin/sh", "-c", "echo ready; exec sleep 900"}, "cwd": "/", "env": []string{"PATH=/usr/bin:/bin"}},
		"mounts":     []object{{"destination": os.TempDir(), "source": os.TempDir(), "type": "bind", "options": []string{"ro"}}},
	})
	labtest.Check(t, err)
	labtest.Check(t, os.WriteFile(filepath.Join(bundle, "config.json"), spec, 0o644))

	program, name := labtest.Program(t, "runsc"), filepath.Base(bundle)
	runsc := func(args ...string) *exec.Cmd {
		flags := []string{"--root", filepath.Join(bundle, "state"), "--ignore-cgroups", "--platform=ptrace", "--network=" + networking}
		return exec.Command(program, append(flags, args...)...)
	}
	n.host.Start(runsc("run", "--bundle", bundle, name)).Await("ready")
	inside := func(args ...string) *exec.Cmd { return runsc(append([]string{"exec", name}, args...)...) }
	n.command = func(args ...string) *exec.Cmd { return inside(n.peer.command(args...).Args...) }
	n.refused = []string{"route look-ups, the neighbour table and change notifications"}
	return n, inside
}

// TestGVisor uses gVisor's own TCP/IP stack, on loopback.
func TestGVisor(t *testing.T) {
	t.Parallel()
	n, inside := underGVisor(t, "none")
	for _, addr := range []string{"127.0.0.1", "::1"} {
		t.Run(addr, func(t *testing.T) {
			pipe(t, n.place, n.place, addr)
			server, client := rping(t, n.place, n.place, addr)
			n.wantNotice(t, server)
			n.wantNotice(t, client)
		})
	}
	t.Run("errors", func(t *testing.T) {
		n.wantFailure(t, "refused", "connect", "127.0.0.1:7")
		n.wantFailure(t, "no_route", "connect", peer4+":7")
	})

	// The daemon gives the notice in its log, and its clients give none.
	t.Run("warpcmd", func(t *testing.T) {
		const socket = "/dev/shm/warpcm.sock"
		daemon := n.host.For(t).Start(inside(labtest.Build(t, "cmd/warpcmd"), "--socket", socket))
		daemon.Await(socket)
		attached := place{n.host, func(args ...string) *exec.Cmd {
			return inside(append([]string{labtest.Build(t, "cmd/cmctl"), "--socket", socket}, args...)...)
		}}
		server, client := rping(t, attached, attached, "127.0.0.1")
		if said := server.Stderr() + client.Stderr(); said != "" {
			t.Errorf("the clients said %q", said)
		}
		if n.wantNotice(t, daemon); !strings.Contains(daemon.Stderr(), `level=WARN msg="this system refuses`) {
			t.Errorf("the notice is not in the daemon's log:\n%s", daemon.Stderr())
		}
	})
}

// TestGVisorWithHostNetworking reaches a Linux peer. The sandbox passes TCP on
// to the host's kernel, but still answers netlink itself.
func TestGVisorWithHostNetworking(t *testing.T) {
	t.Parallel()
	n, _ := underGVisor(t, "host")
	t.Run("resolve", n.testPortableAnswer)
	t.Run("IPv4", func(t *testing.T) { n.testConnections(t, host4, peer4) })
	t.Run("IPv6", func(t *testing.T) { n.testConnections(t, host6, peer6) })
}
