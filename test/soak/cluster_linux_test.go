//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const (
	hostCount = 4
	linkMTU   = 9000

	// Each host has two clients, which listen on these ports.
	embeddedPort = 7001 // does its own set-ups
	attachedPort = 7002 // goes through the daemon
)

// addresses returns the IPv4 and IPv6 address with this host number.
func addresses(n int) []string {
	return []string{fmt.Sprint("192.0.2.", n), fmt.Sprint("2001:db8::", n)}
}

func prefixes(n int) []string { return []string{addresses(n)[0] + "/24", addresses(n)[1] + "/64"} }

// A cluster is the hosts on a bridge, with their processes. Only the test's
// goroutine uses it.
type cluster struct {
	t         *testing.T
	self      *labtest.Host // holds the bridge
	hosts     []*host
	processes []*process
	totals    tally
	history   []string // the faults of this epoch
}

// A host is joined to the bridge by the link called port. For a relay to stand
// in between, a spare cable runs from relay to detour.
type host struct {
	*labtest.Host
	number              int
	port, relay, detour string
	daemon              *process
	clients             []*process
}

func newCluster(t *testing.T, seed uint64) *cluster {
	c := &cluster{t: t, self: labtest.Self(t), totals: tally{}}
	c.self.AddBridge(netlab.Port{Name: "bridge", MTU: linkMTU})
	dir := labtest.TempDir(t)
	for n := 1; n <= hostCount; n++ {
		h := &host{
			Host: labtest.NewHost(t, fmt.Sprint("host", n)), number: n,
			port: fmt.Sprint("port", n), relay: fmt.Sprint("relay", n), detour: fmt.Sprint("detour", n),
		}
		for _, key := range []string{"net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding", "net.ipv6.conf.all.keep_addr_on_down"} {
			h.Sysctl(key, "1")
		}
		labtest.Veth(h.Host, netlab.Port{Name: "eth0", Addrs: prefixes(n), MTU: linkMTU}, c.self, netlab.Port{Name: h.port, MTU: linkMTU, Bridge: "bridge"})
		labtest.Veth(c.self, netlab.Port{Name: h.relay, MTU: linkMTU}, c.self, netlab.Port{Name: h.detour, MTU: linkMTU})
		h.DisableOffloads("eth0")

		socket := filepath.Join(dir, h.Name+".sock")
		h.daemon = c.add(h, "daemon", func(int) []string { return []string{"daemon", socket} })
		for _, port := range []int{embeddedPort, attachedPort} {
			h.clients = append(h.clients, c.add(h, fmt.Sprint("client ", port), func(life int) []string {
				return []string{"client", socket, fmt.Sprint(port), fmt.Sprint(seed), fmt.Sprint(life<<24 | n<<16 | port)}
			}))
		}
		c.hosts = append(c.hosts, h)
	}
	return c
}

func (c *cluster) fail(format string, args ...any) {
	c.t.Helper()
	c.t.Fatalf("%s\nthe faults since the last rest:\n%s", fmt.Sprintf(format, args...), strings.Join(c.history, "\n"))
}

// checkAlive fails if a process has ended by itself, as one does on finding an
// invariant broken. Others may follow it, so all are shown, the earliest first.
func (c *cluster) checkAlive() {
	var ended []string
	for _, p := range c.processes {
		if p.Process == nil {
			continue
		}
		select {
		case <-p.Done():
			ended = append(ended, fmt.Sprintf("%s^ %s, which ended with %v\n", p.Stderr(), p.name, p.Wait()))
		default:
		}
	}
	if slices.Sort(ended); len(ended) > 0 { // a violation starts with its time
		c.fail("%s", strings.Join(ended, "\n"))
	}
}

// tellClients gives all the clients a command, and waits until each is done.
func (c *cluster) tellClients(command string) {
	for _, h := range c.hosts {
		for _, p := range h.clients {
			p.tell(command)
		}
	}
	for _, h := range c.hosts {
		for _, p := range h.clients {
			p.answer()
		}
	}
}

// A process is a daemon or a client, through all its restarts.
type process struct {
	*netlab.Process // nil while killed
	c               *cluster
	host            *host
	name            string
	args            func(life int) []string
	lives           int

	commands, answers *os.File
	decoder           *json.Decoder
	unanswered        int

	baseline, latest usage
}

func (c *cluster) add(h *host, name string, args func(life int) []string) *process {
	p := &process{c: c, host: h, name: h.Name + " " + name, args: args}
	labtest.Check(c.t, p.start())
	c.t.Cleanup(func() {
		if p.Process != nil {
			p.kill()
		}
	})
	c.processes = append(c.processes, p)
	return p
}

func (p *process) start() error {
	args := p.args(p.lives)
	p.lives++
	stdin, commands, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdin.Close()
	answers, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdout.Close()
	p.commands, p.answers, p.decoder, p.unanswered = commands, answers, json.NewDecoder(answers), 0

	cmd := labtest.RoleCommand(args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	cmd.Env = append(cmd.Env, "GORACE=halt_on_error=1")
	var options []netlab.Option
	if p.host.number%2 == 0 {
		options = append(options, netlab.Caps()) // these resolve without probes
	}
	p.Process, err = p.host.Host.Host.Start(cmd, options...)
	return err
}

func (p *process) kill() {
	p.Kill()
	_, _ = p.commands.Close(), p.answers.Close()
	p.Process = nil
}

func (p *process) tell(command string) {
	_, _ = fmt.Fprintln(p.commands, command) // if it has ended, answer says why
	p.unanswered++
}

// answer waits for the answers to all commands, and returns the last.
func (p *process) answer() report {
	var r report
	labtest.Check(p.c.t, p.answers.SetReadDeadline(time.Now().Add(3*patience)))
	for ; p.unanswered > 0; p.unanswered-- {
		r = report{}
		if err := p.decoder.Decode(&r); err != nil {
			time.Sleep(time.Second) // whichever process broke first has ended by then
			p.c.checkAlive()
			p.c.fail("%s does not answer: %v\n%s", p.name, err, p.Stderr())
		}
		for name, n := range r.Counts {
			p.c.totals[name] += n
		}
	}
	return r
}
