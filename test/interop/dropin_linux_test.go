//go:build interop

package interop

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/packet"
	"github.com/warpcm/warpcm/test/internal/rig"
)

// A cProgram is one of Debian's programs, with one end on Linux's libraries and
// the other on warpcm's.
type cProgram struct {
	name string
	// The command of each end, with ADDR and PORT for the listener's address.
	server, client string
	// isScript says that those are for a shell, in an empty directory.
	isScript bool
	// Patterns for whole lines that each end must print.
	serverPrints, clientPrints []string

	connections int
	// checkWire judges the last connection's data, for programs that do not.
	checkWire func(t *testing.T, tr transcript, ours role)
}

func cRping(size int) cProgram {
	common := fmt.Sprintf(" -a ADDR -p PORT -S %d -C %d -v -V", size, pings)
	p := cProgram{name: fmt.Sprint("rping-", size), server: "rping -s" + common, client: "rping -c" + common, connections: 1}
	for n := range pings {
		line := "ping data: " + regexp.QuoteMeta(pingText(n, size))
		p.serverPrints, p.clientPrints = append(p.serverPrints, "server "+line), append(p.clientPrints, line)
	}
	return p
}

func cUcmatose() cProgram {
	const count, size = 10, 100
	command := fmt.Sprintf("ucmatose -p PORT -C %d -S %d", count, size)
	prints := []string{"data transfers complete", "return status 0"}
	return cProgram{
		name: "ucmatose", server: command + " -b ADDR", client: command + " -s ADDR",
		serverPrints: prints, clientPrints: prints, connections: 1,
		checkWire: func(t *testing.T, tr transcript, _ role) {
			for _, linux := range []bool{false, true} {
				checkMessages(t, tr, linux, opSend, count, size)
			}
		},
	}
}

// cWriteBW has a connection for its own messages, and then one for the Writes.
func cWriteBW() cProgram {
	const count, size = 50, 64 << 10
	command := fmt.Sprintf("ib_write_bw -R -F -p PORT -n %d -s %d", count, size)
	prints := []string{`.*Transport type : IW`, fmt.Sprintf(` %d +%d +[\d.]+ +[\d.]*[1-9][\d.]*\s+[\d.]+`, size, count)}
	return cProgram{
		name: "ib_write_bw", server: command, client: command + " ADDR",
		serverPrints: prints, clientPrints: prints, connections: 2,
		checkWire: func(t *testing.T, tr transcript, ours role) {
			checkMessages(t, tr, ours == server, opWrite, count, size)
		},
	}
}

// checkMessages checks the number and size of one side's Sends or Writes, other
// than empty ones.
func checkMessages(t *testing.T, tr transcript, linux bool, opcode byte, count, size int) {
	var sizes []int
	sum := 0
	for _, m := range tr[2:] {
		if m.linux != linux || m.opcode() != opcode {
			continue
		}
		if sum += m.payloadSize(); m.last() && sum > 0 {
			sizes, sum = append(sizes, sum), 0
		}
	}
	if !slices.Equal(sizes, slices.Repeat([]int{size}, count)) {
		t.Errorf("the messages with opcode %d (from Linux: %v) have the sizes %v, want %d of %d", opcode, linux, sizes, count, size)
	}
}

// TestLinuxFacesTheCLibraries runs C programs under "cmctl run --iwarp" against
// stock siw.
func TestLinuxFacesTheCLibraries(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		rig.Dropin(t)
		l := &lab{guest: boot(t, self, "stock"), port: 7000}
		l.sockets = map[string]string{"daemon": rig.Daemon(t, self, labtest.Build(t, "cmd/warpcmd"))}
		l.kernelLog(t)
		for _, c := range []struct {
			cProgram
			way, network, prefix string
		}{
			{cRping(64), "embedded", "ipv4", ipv4},
			{cRping(65535), "embedded", "ipv6", ipv6},
			{cRping(9000), "daemon", "ipv4", ipv4},
			{cUcmatose(), "embedded", "ipv4", ipv4},
			{cWriteBW(), "embedded", "ipv4", ipv4},
		} {
			for _, r := range []role{client, server} {
				t.Run(fmt.Sprintf("%s-%s-%s-%s", c.name, c.network, c.way, r), func(t *testing.T) {
					l.runC(t, c.cProgram, r, c.way, c.prefix)
					l.checkKernelLog(t)
				})
			}
		}
		t.Run("early-ends", l.testCEarlyEnds)
	})
}

// kernelLog returns what the guest's kernel has logged since the last call.
func (g *guest) kernelLog(t *testing.T) string {
	return strings.TrimSuffix(g.start(t, "dmesg -c")(), success)
}

// noPortMapper is logged at a guest's first use of rdma_cm, because it runs no iwpmd.
var noPortMapper = regexp.MustCompile(`(?m)^.* iwpm_register_pid: Unable to send a nlmsg .*\n`)

func (g *guest) checkKernelLog(t *testing.T) {
	if log := noPortMapper.ReplaceAllString(g.kernelLog(t), ""); log != "" {
		t.Errorf("the guest's kernel logged:\n%s", log)
	}
}

// startC starts a program on warpcm's libraries.
func startC(t *testing.T, s side, program string, args ...string) *labtest.Process {
	cmd := exec.Command(rig.Dropin(t), append([]string{"run", "--iwarp", s.flag(), "--", program}, args...)...)
	cmd.Env = append(cmd.Environ(), "WARPCM_LOG=1", "WARPCM_LIB=")
	return s.host.Start(cmd)
}

// runC runs both ends of a program, and checks their output and the wire.
func (l *lab) runC(t *testing.T, p cProgram, ours role, way, prefix string) {
	s := l.nextSide(t, ours == client, way, prefix)
	capture, fill := s.host.Capture(tap), s.filler()
	if p.isScript {
		enter := fmt.Sprintf("mkdir -p %[1]s && cd %[1]s || exit; ", labtest.TempDir(t))
		p.server, p.client = enter+p.server, enter+p.client
	}
	startOurs := func(command string) func() string {
		args := strings.Fields(fill.Replace(command))
		if p.isScript {
			args = []string{"sh", "-c", fill.Replace(command)}
		}
		process := startC(t, s, labtest.Program(t, args[0]), args[1:]...)
		if ours == server {
			awaitLocalListener(t, process, s.addr.Port())
		}
		return func() string { return rig.Succeed(process) }
	}
	var serverOutput, clientOutput func() string
	if ours == client {
		serverOutput = l.start(t, fill.Replace(p.server))
		l.awaitListener(t, s.addr.Port())
		clientOutput = startOurs(p.client)
	} else {
		serverOutput = startOurs(p.server)
		clientOutput = l.start(t, fill.Replace(p.client))
	}
	checkLines(t, client, clientOutput(), p.clientPrints)
	checkLines(t, server, serverOutput(), p.serverPrints)

	all := transcribeEach(capture.Frames(), s.addr)
	if len(all) != p.connections {
		t.Fatalf("%d connections were made, want %d", len(all), p.connections)
	}
	for _, tr := range all {
		checkFPDUs(t, tr)
		if reply := handshake(tr[1].data); !strings.HasPrefix(reply, "rev2 crc") {
			t.Errorf("the reply is %q, want revision 2 with CRCs", reply)
		}
	}
	if p.checkWire != nil {
		p.checkWire(t, all[len(all)-1], ours)
	}
}

func checkLines(t *testing.T, end role, output string, patterns []string) {
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)^` + pattern + `$`).MatchString(output) {
			t.Errorf("the %s did not print %.80q", end, pattern)
		}
	}
}

// awaitLocalListener reads the kernel's tables, since these servers buffer their
// output and would take any connection for their client.
func awaitLocalListener(t *testing.T, p *labtest.Process, port uint16) {
	entry := regexp.MustCompile(fmt.Sprintf(`:%04X [0:]+ 0A `, port))
	labtest.Eventually(t, func() error {
		select {
		case <-p.Done():
			t.Fatalf("%v has ended: %v", p, p.Wait())
		default:
		}
		for _, name := range []string{"tcp", "tcp6"} {
			// The tables are missing for a moment while cmctl, which has threads, executes the program.
			if table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", p.Pid(), name)); entry.Match(table) {
				return nil
			}
		}
		return fmt.Errorf("%v does not listen on port %d", p, port)
	})
}

// transcribeEach returns the connections to a listener that carried anything, in
// the order of their first segments.
func transcribeEach(frames []netlab.Frame, listener netip.AddrPort) (all []transcript) {
	var clients []netip.AddrPort
	for _, f := range frames {
		if seg := packet.Parse(f.Data); seg.To == listener && len(seg.Payload) > 0 && !slices.Contains(clients, seg.From) {
			clients = append(clients, seg.From)
			tr, _ := transcribe(frames, seg.From)
			all = append(all, tr)
		}
	}
	return all
}

// testCEarlyEnds is [TestLinuxSurvivesEarlyEnds] for a C program, which can end
// a connection by exiting, with no call to the libraries.
func (l *lab) testCEarlyEnds(t *testing.T) {
	quit := filepath.Join(labtest.TempDir(t), "quit")
	l.host.For(t).Run("cc", "-Wall", "-Wextra", "-Werror", "-o", quit, "testdata/quit.c", "-lrdmacm", "-libverbs")
	signalled := []moment{afterRequest, beforeReply}
	r := l.startResponder(t)
	r.testRoutes(t, l.sockets, 50, []route{
		{"exit", cQuits(quit, 1, "established", "exit"), ways, established, 6},
		{"destroy", cQuits(quit, 1, "established", "destroy"), ways, established, 6},
		{"disconnect", cQuits(quit, 1, "established", "disconnect"), ways, established, 3},
		{"exit-ord-0", cQuits(quit, 0, "established", "exit"), embedded, established, 2},
		{"destroy-ord-0", cQuits(quit, 0, "established", "destroy"), embedded, established, 2},
		{"exit-unfinished", cQuits(quit, 1, "signal", "exit"), ways, signalled, 2},
		{"destroy-unfinished", cQuits(quit, 1, "signal", "destroy"), ways, signalled, 2},
	})
	l.checkKernelLog(t)
}

// cQuits runs testdata/quit.c, which describes the arguments.
func cQuits(program string, ord int, when, how string) opener {
	return func(t *testing.T, s side, _ time.Duration) attempt {
		ctx := rig.Context(t)
		p := startC(t, s, program, s.addr.Addr().String(), fmt.Sprint(s.addr.Port()), strconv.Itoa(ord), when, how)
		t.Cleanup(func() {
			if out := p.Succeed(); out != "done\n" {
				t.Errorf("%v printed %q", p, out)
			}
		})
		if when == "signal" {
			return attempt{nil, func() { signalAndWait(ctx, t, p, syscall.SIGUSR1) }}
		}
		return attempt{func() error { p.Succeed(); return nil }, func() {}}
	}
}
