//go:build programs

package programs

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestProgramsHaveNoPrivileges(t *testing.T) {
	h, _ := twoHosts(t)
	h.start("cat /proc/self/status /proc/self/maps").passes(
		`^Uid:(\s+65534){4}$`, `^CapPrm:\s+0+$`, `^CapEff:\s+0+$`, `^CapBnd:\s+0+$`,
		`/lib/warpcm/libibverbs\.so\.1$`, `/lib/warpcm/librdmacm\.so\.1$`,
		`^Threads:\s+1$`, // a program that uses no RDMA is left alone
	).never(`libwarpcm-core`)
}

func TestDevices(t *testing.T) {
	h, _ := twoHosts(t)
	h.start("ibv_devices").passes(`^\s+warp0\s+[0-9a-f]{16}$`).never(`0{16}`)
	h.start("ibv_devinfo -v").passes(`^hca_id:\s+warp0$`, `transport:\s+InfiniBand`, `state:\s+PORT_ACTIVE`,
		`link_layer:\s+Ethernet`, `GID\[\s*0\]:\s+::ffff:192\.0\.2\.2, RoCE v2`, `GID\[\s*\d+\]:\s+2001:db8::2, RoCE v2`)
	h.flags = append(h.flags, "--iwarp")
	h.start("ibv_devinfo -v").passes(`^hca_id:\s+warp0$`, `transport:\s+iWARP`, `state:\s+PORT_ACTIVE`)
}

func TestAsyncwatchWaits(t *testing.T) {
	h, _ := twoHosts(t)
	j := h.start("stdbuf -oL ibv_asyncwatch")
	j.Await(`warp0: async event FD \d+`)
	labtest.Check(t, j.Signal(unix.SIGTERM))
	if j.Exit() != -1 {
		t.Errorf("it should have waited until the signal, but: %v", j.Wait())
	}
}

var pingData = regexp.MustCompile(`(?m)^(?:server )?ping data: (.*)$`)

// pinged checks that an rping has printed exactly the data of so many pings of
// this size, for each of its clients in turn.
func (j *job) pinged(clients, pings, size int) {
	j.t.Helper()
	got := pingData.FindAllStringSubmatch(j.Stdout(), -1)
	if len(got) != clients*pings {
		j.t.Fatalf("%s printed %d pings, want %d", j.line, len(got), clients*pings)
	}
	for i, match := range got {
		// After its number, each ping runs through the characters from A to z,
		// and starts one further on. Its last byte is zero.
		n := i % pings
		want := fmt.Appendf(nil, "rdma-ping-%d: ", n)
		for c := n; len(want) < size-1; c++ {
			want = append(want, byte('A'+c%('z'-'A'+1)))
		}
		if match[1] != string(want) {
			j.t.Fatalf("%s: ping %d is %.100q, want %.100q", j.line, i, match[1], want)
		}
	}
}

// rping runs three pings of this size to an address, with flags at both ends.
func rping(server, client *host, addr string, size int, flags string) {
	client.t.Helper()
	args := fmt.Sprintf(" -a %s -S %d -C 3 -vV %s", addr, size, flags)
	s := server.serve("rping -s" + args)
	client.start("rping -c"+args).passes().pinged(1, 3, size)
	s.passes().pinged(1, 3, size)
}

func TestRping(t *testing.T) {
	for name, tt := range map[string]struct {
		addr  string
		size  int
		flags string
	}{
		"plain":      {server4, 64, ""},
		"ownQP":      {server4, 64, "-q"},
		"IPv6":       {server6, 64, ""},
		"IPv6,ownQP": {server6, 64, "-q"},
		"largest":    {server4, 65535, ""},
	} {
		bothDevices(t, name, func(_ *testing.T, server, client *host) { rping(server, client, tt.addr, tt.size, tt.flags) })
	}
}

func TestRpingWithOnlyLoopback(t *testing.T) {
	t.Parallel()
	h := newHost(t, "alone")
	h.start("ibv_devinfo -v").passes(`state:\s+PORT_ACTIVE`, `GID\[\s*0\]:\s+::ffff:127\.0\.0\.1`)
	rping(h, h, "127.0.0.1", 64, "")
	rping(h, h, "::1", 64, "")
}

func TestRpingServesOneClientAfterAnother(t *testing.T) {
	server, client := twoHosts(t)
	s := server.serve("stdbuf -oL rping -s -P -v")
	for range 3 {
		client.start("rping -c -C 2 -vV -a "+server4).passes().pinged(1, 2, 64)
	}
	s.Await(`(?s)(ping data: [^\n]*\n.*){6}`)
	s.pinged(3, 2, 64)
}

func TestRpingWithoutAServer(t *testing.T) {
	_, client := twoHosts(t)
	client.start("rping -c -C 1 -v -a " + server4).fails(`RDMA_CM_EVENT_REJECTED`).never(`ping data`)
	client.start("rping -c -C 1 -v -a 198.51.100.1").fails(`RDMA_CM_EVENT_ADDR_ERROR`).never(`ping data`) // no route
}

func TestUcmatose(t *testing.T) {
	for name, flags := range map[string]string{
		"plain":   "-c 4",
		"migrate": "-c 4 -m",
		"options": "-c 16 -C 50 -S 20000 -t 32 -a 14",
	} {
		bothDevices(t, name, func(_ *testing.T, server, client *host) {
			proof := []string{`^data transfers complete$`, `^test complete$`, `^return status 0$`}
			if strings.HasSuffix(flags, "-m") {
				proof = append(proof, `^migrating to new event channel$`)
			}
			s := server.serve("ucmatose " + flags)
			client.start("ucmatose -s " + server4 + " " + flags).passes(proof...)
			s.passes(proof...)
		})
	}
}

func TestSynchronousEndpoints(t *testing.T) {
	bothDevices(t, "rdma_server", func(_ *testing.T, server, client *host) {
		s := server.serve("rdma_server")
		client.start("rdma_client -s " + server4).passes(`^rdma_client: end 0$`)
		s.passes(`^rdma_server: end 0$`)
	})
	bothDevices(t, "rdma_xserver", func(_ *testing.T, server, client *host) {
		s := server.serve("rdma_xserver")
		client.start("rdma_xclient -s " + server4).passes(`rdma_xclient: end 0$`)
		s.passes(`rdma_xserver: end 0$`)
	})
}

func TestCmtime(t *testing.T) {
	server, client := twoHosts(t)
	s := server.serve("cmtime") // it never exits
	const row = `\s*:\s+` + positive
	client.start("cmtime -c 100 -s "+server4).passes(`^create qp`+row, `^connect`+row, `^disconnect`+row).never(`failure|event: `)
	s.never(`failure`)
}
