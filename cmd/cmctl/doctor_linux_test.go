package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

// oldPeer answers every request with reply, whatever it asks for.
func oldPeer(b *host, reply scriptpeer.Frame) {
	l := b.Listen("192.0.2.2:7174")
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			p := scriptpeer.New(conn)
			if _, err := p.Respond(reply); err == nil {
				_ = p.ExpectClose()
			}
			conn.Close()
		}
	}()
}

const dropSYNs = `table inet t { chain in { type filter hook input priority 0; tcp flags syn %s; }; }`

// faults break a real network. Unless a case names another target, doctor is
// asked about 192.0.2.2:7174.
var faults = []struct {
	name                string
	breakIt             func(t *testing.T, a, b *host)
	args                string
	step, status, cause string
	says                string // in the detail or the advice
}{
	{"no route", func(*testing.T, *host, *host) {}, "198.51.100.7:7174", "route", "fail", "no_route", "ip route add 198.51.100.7"},
	{"blackhole route", func(_ *testing.T, a, _ *host) { a.IP("route add blackhole 192.0.2.2") }, "", "route", "fail", "blackhole_route", "type blackhole"},
	{"prohibit rule", func(_ *testing.T, a, _ *host) { a.IP("-6 rule add to 2001:db8::2 prohibit") }, "[2001:db8::2]:7174", "route", "fail", "prohibit_route", "ip -6 rule"},
	{"link down", func(_ *testing.T, a, _ *host) { a.IP("link set eth0 down") }, "", "route", "fail", "link_down", "ip link set eth0 up"},
	{"link down IPv6", func(_ *testing.T, a, _ *host) { a.IP("link set eth0 down") }, "2001:db8::2", "route", "fail", "link_down", "ip link set eth0 up"},
	{"no carrier", func(_ *testing.T, _, b *host) { b.IP("link set eth0 down") }, "", "route", "fail", "no_carrier", "cable"},
	{"neighbour absent", func(*testing.T, *host, *host) {}, "192.0.2.77:7174 --timeout 2s", "neighbor", "fail", "neighbor_absent", "the host 192.0.2.77"},
	{"gateway absent", func(_ *testing.T, a, _ *host) { a.IP("route add default via 192.0.2.254") }, "198.51.100.7", "neighbor", "fail", "neighbor_absent", "the gateway 192.0.2.254"},
	{"port closed", func(*testing.T, *host, *host) {}, "", "tcp", "fail", "port_closed", "Start the server"},
	{"SYN dropped", func(_ *testing.T, _, b *host) {
		b.serve("listen :7174")
		b.Nft(fmt.Sprintf(dropSYNs, "drop"))
	}, "192.0.2.2:7174 --timeout 2s", "tcp", "fail", "syn_dropped", "firewall"},
	{"router without a route", func(_ *testing.T, a, b *host) {
		a.IP("route add default via 192.0.2.2")
		b.Sysctl("net.ipv4.ip_forward", "1")
	}, "198.51.100.7:7174", "tcp", "fail", "icmp_unreachable", "router"},
	{"HTTP server", func(_ *testing.T, _, b *host) {
		l := b.Listen("192.0.2.2:7174")
		// With IRD 10 the request holds a line feed, so the server answers at once.
		go func() { _ = (&http.Server{ReadHeaderTimeout: time.Minute}).Serve(l) }()
	}, "192.0.2.2:7174 --ird 10", "handshake", "fail", "not_mpa", "HTTP"},
	{"HTTP server awaiting a line", func(_ *testing.T, _, b *host) {
		l := b.Listen("192.0.2.2:7174")
		go func() { _ = (&http.Server{ReadHeaderTimeout: time.Minute}).Serve(l) }()
	}, "192.0.2.2:7174 --timeout 2s", "handshake", "fail", "not_mpa", "HTTP"},
	{"silent server", func(_ *testing.T, _, b *host) { b.Listen("192.0.2.2:7174") }, "192.0.2.2:7174 --timeout 2s", "handshake", "fail", "silent_server", "silent"},
	{"reject", func(_ *testing.T, _, b *host) { b.serve("listen :7174 --reject --private-data full") }, "", "handshake", "fail", "rejected", `"full"`},
	{"revision 1 peer that closes", func(_ *testing.T, _, b *host) { b.serve("listen :7174 --mpa-rev 1") }, "", "handshake", "warn", "revision_1", "--mpa-rev 1"},
	{"revision 1 peer that replies", func(_ *testing.T, _, b *host) { oldPeer(b, scriptpeer.Reply(nil, nil)) }, "", "handshake", "warn", "revision_1", "only MPA revision 1"},
	{"no peer-to-peer mode", func(_ *testing.T, _, b *host) {
		oldPeer(b, scriptpeer.Reply(&scriptpeer.Enhanced{IRD: 1, ORD: 1}, nil))
	}, "", "nop", "warn", "no_peer_to_peer", "declined"},
	{"no nop in common", func(_ *testing.T, _, b *host) { b.serve("listen :7174 --nop read") }, "192.0.2.2:7174 --nop write", "nop", "fail", "no_common_nop", "it takes read"},
	{"daemon not running", func(t *testing.T, a, _ *host) {
		a.global = []string{"--socket", filepath.Join(labtest.TempDir(t), "absent.sock")}
	}, "", "daemon", "fail", "no_daemon", "Start warpcmd"},
	{"no permission on its socket", func(t *testing.T, a, _ *host) {
		labtest.Check(t, os.Chmod(a.startDaemon(), 0))
		a.opts = []netlab.Option{netlab.Caps()}
	}, "", "daemon", "fail", "daemon_permission", "group"},
	{"SYN retransmitted", func(_ *testing.T, _, b *host) {
		b.serve("listen :7174")
		b.Nft(fmt.Sprintf(dropSYNs, "numgen inc mod 1000 0 drop"))
	}, "", "tcp", "warn", "syn_retransmitted", "this step is slow"},
	{"two ports on one subnet", func(_ *testing.T, a, b *host) {
		labtest.Veth(a.Host, netlab.Port{Name: "eth1", Addrs: []string{"192.0.2.11/24"}}, b.Host, netlab.Port{Name: "eth1"})
	}, "192.0.2.2", "route", "warn", "shared_subnet", "ip rule add from 192.0.2.11"},
	{"cmctl lacks capabilities", func(_ *testing.T, a, _ *host) { a.opts = []netlab.Option{netlab.Caps()} }, "192.0.2.2", "neighbor", "warn", "missing_capability", "cmctl lacks CAP_NET_RAW"},
	{"the daemon lacks a capability", func(_ *testing.T, a, _ *host) { a.startDaemon(netlab.Caps(unix.CAP_NET_RAW)) }, "192.0.2.2", "neighbor", "warn", "missing_capability", "warpcmd lacks CAP_NET_ADMIN"},
}

func TestDoctorNamesTheFault(t *testing.T) {
	t.Parallel()
	for _, fault := range faults {
		for _, mode := range []string{"embedded", "daemon"} {
			if mode == "daemon" && (fault.step == "daemon" || fault.cause == "missing_capability") {
				continue // these choose for themselves
			}
			t.Run(fault.name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				a, b := twoHosts(t)
				if mode == "daemon" {
					a.startDaemon()
				}
				fault.breakIt(t, a, b)
				args, status := fault.args, exitOK
				if args == "" {
					args = "192.0.2.2:7174"
				}
				if fault.status == "fail" {
					status = exitFailed
				}
				// Every other step must be clean, or slow on a busy machine.
				steps := slices.DeleteFunc(a.start("doctor "+args).objects(status), func(o object) bool {
					return o["status"] == "ok" || fmt.Sprint(o["causes"]) == "[slow]"
				})
				if len(steps) != 1 {
					t.Fatalf("want one step with a problem, got %v", steps)
				}
				got := steps[0]
				if got["step"] != fault.step || got["status"] != fault.status || got["causes"].([]any)[0] != fault.cause ||
					got["advice"] == "" || !strings.Contains(fmt.Sprint(got["detail"], got["advice"]), fault.says) {
					t.Errorf("got %v\nwant step %s, status %s, cause %s and %q", got, fault.step, fault.status, fault.cause, fault.says)
				}
			})
		}
	}
}
