//go:build systems

package systems

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"confine": confine})
	labtest.Main(m)
}

// A place is where cmctl can run.
type place struct {
	host    *labtest.Host
	command func(args ...string) *exec.Cmd
}

func (p place) start(t *testing.T, args ...string) *labtest.Process {
	return p.host.For(t).Start(p.command(args...))
}

// A network has the system under test and a Linux peer, with a gateway between.
//
//	host 192.0.2.1 ── 192.0.2.2 gateway 198.51.100.1 ── 198.51.100.2 peer
//	   2001:db8::1    2001:db8::2      2001:db8:1::1    2001:db8:1::2
type network struct {
	place // the system under test, whose command each test sets
	peer  place

	// refused lists the notices that cmctl should give, by what each says that
	// the system refuses.
	refused []string
}

const (
	host4, host6 = "192.0.2.1", "2001:db8::1"
	peer4, peer6 = "198.51.100.2", "2001:db8:1::2"
	gateway4     = "192.0.2.2"
	gatewayMAC   = "02:00:00:00:00:02"
)

func newNetwork(t *testing.T) *network {
	host, gateway, peer := labtest.NewHost(t, "host"), labtest.NewHost(t, "gateway"), labtest.NewHost(t, "peer")
	labtest.Pair(host, gateway, 1500)
	labtest.Veth(
		gateway, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24", "2001:db8:1::1/64"}},
		peer, netlab.Port{Name: "eth0", Addrs: []string{peer4 + "/24", peer6 + "/64"}})
	gateway.Sysctl("net.ipv4.ip_forward", "1")
	gateway.Sysctl("net.ipv6.conf.all.forwarding", "1")
	host.IP("route add 198.51.100.0/24 via " + gateway4)
	host.IP("route add 2001:db8:1::/64 via 2001:db8::2")
	peer.IP("route add default via 198.51.100.1")
	peer.IP("route add default via 2001:db8:1::1")
	return &network{place: place{host: host}, peer: place{peer, embedded(labtest.Build(t, "cmd/cmctl"))}}
}

// embedded returns the commands of a cmctl that looks for no daemon.
func embedded(cmctl string) func(args ...string) *exec.Cmd {
	return func(args ...string) *exec.Cmd { return exec.Command(cmctl, append([]string{"--embedded"}, args...)...) }
}

// goTool runs "go build" or "go test -c" with args and more environment, and
// returns the path of the program, whose file is called name.
func goTool(t *testing.T, name string, env []string, args ...string) string {
	t.Helper()
	program, last := filepath.Join(labtest.TempDir(t), name), len(args)-1
	cmd := exec.CommandContext(t.Context(), labtest.Program(t, "go"), args[:last]...)
	cmd.Args = append(cmd.Args, "-buildvcs=false", "-o", program, "github.com/warpcm/warpcm/"+args[last])
	cmd.Env = append(cmd.Environ(), append(env, "GOPROXY=off")...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return program
}

// An object is a line of cmctl's JSON output.
type object map[string]any

// objects parses output in which every line must be JSON.
func objects(t *testing.T, output string) (list []object) {
	t.Helper()
	for line := range strings.Lines(output) {
		var o object
		if err := json.Unmarshal([]byte(line), &o); err != nil {
			t.Fatalf("%q is not JSON: %v", line, err)
		}
		list = append(list, o)
	}
	return list
}

// want checks that some object in the output has all of the fields.
func want(t *testing.T, output string, fields object) {
	t.Helper()
	for _, o := range objects(t, output) {
		if failure, ok := o["error"].(map[string]any); ok {
			o = failure
		}
		matches := true
		for name, value := range fields {
			matches = matches && o[name] == value
		}
		if matches {
			return
		}
	}
	t.Errorf("no line has %v:\n%s", fields, output)
}

// wantNotice checks that an ended process gave each notice once, and no other.
func (n *network) wantNotice(t *testing.T, p *labtest.Process) {
	t.Helper()
	var said []string
	for _, match := range notice.FindAllStringSubmatch(p.Stderr(), -1) {
		said = append(said, match[1])
	}
	if !slices.Equal(said, n.refused) {
		t.Errorf("%v says that the system refuses %q, want %q", p, said, n.refused)
	}
}

var notice = regexp.MustCompile(`this system refuses (.*), so warpcm does without`)
