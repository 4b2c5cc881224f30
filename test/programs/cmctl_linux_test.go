//go:build programs

package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// useDaemon starts warpcmd, as nobody, and has the host's programs use it. It
// names the socket by a relative path.
func (h *host) useDaemon() {
	h.startPlain(labtest.Build(h.t, "cmd/warpcmd"), "--socket", filepath.Join(h.dir, "warpcm.sock"))
	h.flags = []string{"--socket", "warpcm.sock"}
	labtest.Eventually(h.t, func() error { return h.startPlain(h.cmctl, "--socket", "warpcm.sock", "ports").Wait() })
}

func TestRpingAgainstCmctl(t *testing.T) {
	bothDevices(t, "client", func(_ *testing.T, server, client *host) {
		s := server.startPlain(server.cmctl, "--embedded", "rping", "-s", "-v").awaitPort(7174)
		client.start("rping -c -C 3 -vV -a "+server4).passes().pinged(1, 3, 64)
		s.passes().pinged(1, 3, 64)
	})
	bothDevices(t, "server", func(_ *testing.T, server, client *host) {
		s := server.serve("rping -s -C 3 -v")
		client.startPlain(client.cmctl, "--embedded", "rping", "-c", "-C", "3", "-vV", "-a", server4).passes().pinged(1, 3, 64)
		s.passes().pinged(1, 3, 64)
	})
}

func TestRpingThroughDaemons(t *testing.T) {
	for name, flags := range map[string]string{"plain": "", "ownQP": " -q"} {
		t.Run(name, func(t *testing.T) {
			server, client := twoHosts(t)
			var watchers []*job
			for _, h := range []*host{server, client} {
				h.useDaemon()
				w := h.startPlain(h.cmctl, "--socket", "warpcm.sock", "--json", "watch")
				w.Await(`(?i)watching`)
				watchers = append(watchers, w)
			}
			s := server.serve("env -C / rping -s -C 3 -v" + flags) // the socket's path must hold in another directory
			client.start("rping -c -C 3 -vV -a "+server4+flags).passes().pinged(1, 3, 64)
			s.passes().pinged(1, 3, 64)
			for _, w := range watchers {
				w.Await(`"event":"established".*192\.0\.2\.2:7174`)
			}
		})
	}
}

// The loader cannot preload a path that has a space, so cmctl takes another way.
func TestLibrariesInAFolderWithASpace(t *testing.T) {
	server, client := twoHosts(t)
	lib := filepath.Join(client.dir, "my libraries")
	labtest.Check(t, os.CopyFS(lib, os.DirFS(filepath.Join(client.cmctl, "../../lib/warpcm"))))
	client.env = append(client.env, "WARPCM_LIB="+lib)
	client.start("cat /proc/self/maps").passes(`/my libraries/libibverbs`, `/my libraries/librdmacm`).never(`ld\.so:`)
	rping(server, client, server4, 64, "")
}

// The inner cmctl is a Go program that has the libraries preloaded.
func TestNestedRun(t *testing.T) {
	h, _ := twoHosts(t, "--iwarp")
	h.start(h.cmctl+" run ibv_devinfo").passes(`^hca_id:\s+warp0$`, `transport:\s+iWARP`)
}

// server4b is the server's address on eth1.
const server4b = "198.51.100.2"

// confinement runs f on hosts that eth1 joins too, without daemons and with them.
func confinement(t *testing.T, f func(server, client *host)) {
	for _, mode := range []string{"embedded", "daemon"} {
		t.Run(mode, func(t *testing.T) {
			server, client := twoHosts(t)
			labtest.Veth(client.Host, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24"}},
				server.Host, netlab.Port{Name: "eth1", Addrs: []string{server4b + "/24"}})
			for _, h := range []*host{server, client} {
				// Otherwise each port answers for the other's address too.
				h.Sysctl("net.ipv4.conf.all.arp_ignore", "1")
				if mode == "daemon" {
					h.useDaemon()
				}
			}
			f(server, client)
		})
	}
}

func TestDevConfinesAServer(t *testing.T) {
	confinement(t, func(server, client *host) {
		server.flags = append(server.flags, "--dev", "eth1")
		server.start("ibv_devinfo -v").passes(`GID\[\s*0\]:\s+::ffff:198\.51\.100\.2`).never(`192\.0\.2\.2|2001:db8::2`)
		server.start("rping -s -a " + server4).fails(`rdma_bind_addr`)

		s := server.serve("rping -s -C 3 -v") // on every address
		client.start("rping -c -C 3 -v -a " + server4).fails(`RDMA_CM_EVENT_REJECTED`).never(`ping data`)
		client.start("rping -c -C 3 -vV -a "+server4b).passes().pinged(1, 3, 64)
		s.passes().pinged(1, 3, 64)
	})
}

func TestDevConfinesAClient(t *testing.T) {
	confinement(t, func(server, client *host) {
		client.flags = append(client.flags, "--dev", "eth1")
		s := server.serve("rping -s -C 3 -v")
		client.start("rping -c -C 3 -v -a " + server4).fails(`RDMA_CM_EVENT_ADDR_ERROR`).never(`ping data`)
		client.start("rping -c -C 3 -v -I 192.0.2.1 -a " + server4).fails().never(`ping data`)
		client.start("rping -c -C 3 -vV -a "+server4b).passes().pinged(1, 3, 64)
		s.passes().pinged(1, 3, 64)
	})
}

// The core's threads and signals must not stop a debugger.
func TestRpingUnderGDB(t *testing.T) {
	server, client := twoHosts(t)
	s := server.serve("rping -s -C 3 -v")
	client.start("gdb -nx -batch -ex run --args rping -c -C 3 -vV -a "+server4).
		passes(`ping data: rdma-ping-2: `, `exited normally`).never(`received signal`)
	s.passes().pinged(1, 3, 64)
}

// A C program answers the daemon's questions by itself, unless it is stopped.
func TestInspectingACProgram(t *testing.T) {
	server, client := twoHosts(t)
	client.useDaemon()
	s := server.serve("rping -s")
	c := client.start("rping -c -a " + server4)
	var id string
	shows := func(pattern string) {
		t.Helper()
		labtest.Eventually(t, func() error {
			args := []string{"conns", "show", id}
			if id == "" {
				args = []string{"conns", "--program", "rping", "--kind", "handed_off"}
			}
			out := client.startPlain(client.cmctl, append(args, "--socket", "warpcm.sock", "--json")...).Succeed()
			if !regexp.MustCompile(pattern).MatchString(out) {
				time.Sleep(200 * time.Millisecond) // each try costs a process
				return fmt.Errorf("cmctl %v prints %s", args, out)
			}
			id = regexp.MustCompile(`\d+`).FindString(out)
			return nil
		})
	}
	shows(`"program":"rping"`)
	shows(`"sent":{[^}]*"sends":[1-9].*"served":{"read_bytes":[1-9]\d*,"write_bytes":[1-9].*"rtt_us":[1-9]`)
	labtest.Check(t, s.Signal(syscall.SIGSTOP))
	labtest.Check(t, c.Signal(syscall.SIGSTOP))
	shows(`"owner_state":"stopped","note":"[^"]*only TCP's figures[^"]*","tcp":{"rtt_us":[1-9]`)
}
