package main

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

// A network is two hosts, and what a case has put between or beside them.
type network struct {
	t    *testing.T
	a, b *host
}

// A setUp builds part of a case.
type setUp func(n *network)

const (
	peer4, peer6   = "192.0.2.2:7174", "[2001:db8::2]:7174"
	far4, far6     = "198.51.100.2:7174", "[2001:db8:1::2]:7174"
	soon, patience = " --timeout 3.5s", " --timeout 40s" // for a fault that ends in a timeout, and for a measurement
)

func (n *network) newHost(name string) *host {
	return &host{Host: labtest.NewHost(n.t, name), t: n.t, global: []string{"--embedded"}, form: "--json"}
}

func serving(line string) setUp { return func(n *network) { n.b.serve(line) } }

var listening7174 = serving("listen :7174")

// closing accepts, and closes at the first message.
func closing(n *network) { oldPeer(n.b, scriptpeer.Reply(nil, nil)) }

func withoutPrivilege(n *network) { n.a.opts = []netlab.Option{netlab.Caps()} }
func withDaemon(n *network)       { n.a.startDaemon() }

func rule(hook, text string) string {
	if hook == "ingress" || hook == "egress" {
		return fmt.Sprintf(`table netdev t { chain c { type filter hook %s device "eth0" priority 0; %s; }; }`, hook, text)
	}
	return fmt.Sprintf(`table inet t { chain %s_ { type filter hook %[1]s priority 0; %s; }; }`, hook, text)
}

func here(hook, text string) setUp  { return func(n *network) { n.a.Nft(rule(hook, text)) } }
func there(hook, text string) setUp { return func(n *network) { n.b.Nft(rule(hook, text)) } }

func ipHere(commands ...string) setUp {
	return func(n *network) {
		for _, c := range commands {
			n.a.IP(c)
		}
	}
}

func limitRate(h *host, rate string) {
	h.Run("tc", strings.Fields("qdisc add dev eth0 root tbf burst 4k latency 400ms rate "+rate)...)
}

func mtu(bytes int) setUp {
	return func(n *network) {
		n.a.IP(fmt.Sprint("link set eth0 mtu ", bytes))
		n.b.IP(fmt.Sprint("link set eth0 mtu ", bytes))
	}
}

// routed makes b a router whose far link has the given MTU, and puts a new b behind it.
func routed(mtu int, routerRule string) setUp {
	return func(n *network) {
		router, far := n.b, n.newHost("far")
		labtest.Veth(router.Host, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24", "2001:db8:1::1/64"}},
			far.Host, netlab.Port{Name: "eth0", Addrs: []string{"198.51.100.2/24", "2001:db8:1::2/64"}})
		router.Sysctl("net.ipv4.ip_forward", "1")
		router.Sysctl("net.ipv6.conf.all.forwarding", "1")
		router.IP(fmt.Sprint("link set eth1 mtu ", mtu))
		n.a.IP("route add default via 192.0.2.2")
		n.a.IP("route add default via 2001:db8::2")
		far.IP("route add default via 198.51.100.1")
		far.IP("route add default via 2001:db8:1::1")
		if n.b = far; routerRule != "" {
			router.Nft(rule("output", routerRule))
		}
	}
}

// twin puts another host on the link, with the given addresses.
func twin(addrs ...string) setUp {
	return func(n *network) {
		c := n.newHost("c")
		n.b.IP("addr flush dev eth0")
		n.b.IP("link set eth0 address 02:00:00:00:01:00")
		n.b.AddBridge(netlab.Port{Name: "br0", MAC: "02:00:00:00:00:02", Addrs: []string{"192.0.2.2/24", "2001:db8::2/64"}})
		n.b.IP("link set eth0 master br0")
		labtest.Veth(n.b.Host, netlab.Port{Name: "eth1", Bridge: "br0"}, c.Host, netlab.Port{Name: "eth0", MAC: "02:00:00:00:00:03", Addrs: addrs})
		labtest.Check(n.t, n.b.AwaitUp("br0"))
	}
}

// asymmetric adds a second link, by which b sends its replies.
func asymmetric(routes ...string) setUp {
	return func(n *network) {
		labtest.Veth(n.a.Host, netlab.Port{Name: "eth1", Addrs: []string{"203.0.113.1/24", "2001:db8:2::1/64"}},
			n.b.Host, netlab.Port{Name: "eth1", Addrs: []string{"203.0.113.2/24", "2001:db8:2::2/64"}})
		for _, name := range []string{"all", "eth0", "eth1"} {
			n.b.Sysctl("net.ipv4.conf."+name+".rp_filter", "0")
			n.a.Sysctl("net.ipv4.conf."+name+".rp_filter", "0")
		}
		for _, route := range routes {
			n.b.IP("route add " + route)
		}
	}
}

func strictFilter(n *network) { n.a.Sysctl("net.ipv4.conf.all.rp_filter", "1") }

const backByEth1, backByEth1v6 = "192.0.2.1 via 203.0.113.1", "2001:db8::1 via 2001:db8:2::1"

func entry(ip, mac, state string) setUp {
	return ipHere(fmt.Sprintf("neigh replace %s lladdr 02:00:00:00:00:%s dev eth0 nud %s", ip, mac, state))
}

// hosts returns a cmctl, still without its arguments, whose /etc/hosts holds only line.
func (h *host) hosts(line string) *exec.Cmd {
	cmd := h.command()
	script := `f=$(mktemp) && echo "$0" >$f && mount --bind $f /etc/hosts && rm $f && exec "$@"`
	wrapped := exec.Command(labtest.Program(h.t, "unshare"), slices.Concat([]string{"-m", "sh", "-c", script, line}, cmd.Args)...)
	wrapped.Env = cmd.Env
	return wrapped
}

// A diagnosis is what doctor must say of a network.
type diagnosis struct {
	name  string
	build []setUp
	args  string
	want  string // the step, its status and its causes; empty for a healthy network
	says  string // a pattern for the step's JSON fields, or for all steps' if it is healthy
}

const (
	dropsTooBig = "icmp type destination-unreachable drop; icmpv6 type packet-too-big drop"
	afterReply  = "tcp dport 7174 ct original packets > 2 @ih,0,32 != 0x4d504120" // data other than the MPA request
)

var diagnoses = []diagnosis{
	{"a healthy router with a lower MTU", []setUp{routed(1400, ""), serving("rping -s --ird 1 --ord 1")}, far6 + patience, "", `1400 bytes pass both ways`},
	{"a healthy bench serve", []setUp{serving("bench serve :7174"), there("input", "icmp type echo-request drop")}, peer4 + patience, "", `the server is cmctl bench serve.*1500 bytes`},
	{"healthy, asymmetric and without ARP", []setUp{asymmetric(backByEth1), entry("192.0.2.2", "02", "permanent"),
		func(n *network) { n.b.Sysctl("net.ipv4.conf.eth0.arp_ignore", "8") }, closing}, peer4 + " --mpa-rev 1", "", `answers no request`},
	{"healthy, and only the daemon has privilege", []setUp{withDaemon, withoutPrivilege, serving("rping -s --ird 1")}, peer4 + patience, "", `alone, takes CAP_NET_RAW.*way back takes CAP_NET_RAW`},

	{"large packets are dropped", []setUp{listening7174, there("input", "meta length > 1337 drop")}, peer4 + patience, "data fail path_mtu", `to 192.0.2.2.*largest_packet:1337`},
	{"a router hides its MTU", []setUp{routed(1400, dropsTooBig), serving("rping -s"), withoutPrivilege}, far6 + patience, "data fail path_mtu missing_capability", `largest_packet:(1400|1[0-3]\d\d)`},
	{"this host drops large packets", []setUp{mtu(9000), serving("listen :7174 --mpa-rev 1"), here("output", "meta length > 1500 drop")}, peer6 + patience + " --mpa-rev 1", "data fail path_mtu", `largest_packet:1500`},
	{"large replies are dropped", []setUp{listening7174, here("input", "meta l4proto tcp meta length > 1000 drop")}, peer4 + patience, "data fail path_mtu", `from 192.0.2.2.*largest_packet:[5-9]\d\d\b`},
	{"large replies of rping are dropped", []setUp{serving("rping -s --ird 1"), there("output", "meta length > 1280 drop")}, peer6 + patience, "data fail path_mtu", `from 2001:db8::2.*largest_packet:1280`},

	{"output is dropped", []setUp{here("output", "tcp dport 7174 drop")}, peer4 + soon, "tcp fail local_firewall", `never left by eth0`},
	{"egress is dropped", []setUp{here("egress", "tcp dport 7174 drop"), withoutPrivilege}, peer6 + soon, "tcp fail local_firewall missing_capability", `never left`},
	{"output is reset", []setUp{here("output", "tcp dport 7174 reject with tcp reset"), withoutPrivilege}, peer4, "tcp fail local_firewall missing_capability", `rejects`},
	{"output is rejected", []setUp{here("output", "tcp dport 7174 reject with icmpx admin-prohibited")}, peer6, "tcp fail local_firewall", `rejects`},
	{"all output is dropped", []setUp{here("output", "drop"), withoutPrivilege}, peer4, "neighbor fail local_firewall", `never asks`},
	{"all input is dropped", []setUp{here("ingress", "drop")}, peer6, "neighbor fail local_firewall", `answers on eth0`},
	{"all egress is dropped", []setUp{here("egress", "drop")}, peer4, "neighbor fail local_firewall", `none left by eth0`},
	{"replies are dropped", []setUp{here("ingress", "tcp sport 7174 drop")}, peer6 + soon, "tcp fail local_firewall", `arrive on eth0`},
	{"replies are dropped unseen", []setUp{here("input", "tcp sport 7174 drop"), withoutPrivilege}, peer4 + soon, "tcp fail local_firewall missing_capability", `probably`},
	{"the peer drops, unseen", []setUp{there("input", "tcp dport 7174 drop"), entry("192.0.2.2", "02", "permanent"), withoutPrivilege}, peer4 + soon, "tcp fail syn_dropped missing_capability", `permanent neighbour entry`},

	{"rp_filter", []setUp{asymmetric(backByEth1), strictFilter, func(n *network) { n.b.Sysctl("net.ipv4.conf.all.arp_announce", "2") }},
		peer4 + soon, "tcp fail reverse_path", `eth1.rp_filter=2.*come in by eth1.*drops them`},
	{"rp_filter drops ARP", []setUp{asymmetric(backByEth1), strictFilter}, peer4 + soon, "tcp fail reverse_path", `ARP requests`},
	{"rp_filter, unseen", []setUp{asymmetric(backByEth1), strictFilter, withoutPrivilege}, peer4 + soon, "tcp fail reverse_path missing_capability", `eth1.rp_filter=2`},
	{"a reverse path rule", []setUp{asymmetric(backByEth1v6), here("prerouting", "meta l4proto tcp fib saddr . iif oif missing drop")}, peer6 + soon, "tcp fail reverse_path local_firewall", `come in by eth1`},

	{"two hosts", []setUp{twin("192.0.2.2/24")}, "192.0.2.2", "neighbor fail duplicate_address", `00:02 and \S+00:03|00:03 and \S+00:02`},
	{"two hosts, IPv6", []setUp{twin("2001:db8::2/64")}, peer6, "neighbor fail duplicate_address", `00:02 and \S+00:03|00:03 and \S+00:02`},
	{"another host has our address", []setUp{twin("192.0.2.1/24"), entry("192.0.2.2", "02", "reachable")}, peer4, "neighbor fail duplicate_address", `00:01 and \S+00:03`},

	{"the nop is dropped", []setUp{listening7174, there("input", afterReply+" drop")}, peer4, "nop fail nop_lost", `no acknowledgement`},
	{"the nop is rejected", []setUp{listening7174, there("input", afterReply+" reject with tcp reset")}, peer6, "nop fail nop_lost", `reset`},
	{"the nop is swallowed", []setUp{func(n *network) {
		l := n.b.Listen(peer4)
		go func() {
			if conn, err := l.Accept(); err == nil {
				n.t.Cleanup(func() { conn.Close() })
				_, _ = scriptpeer.New(conn).Respond(replyWithNop) // doctor's report shows a failure
			}
		}()
	}}, peer4, "nop warn nop_lost", `no sign`},
	{"the path dies", []setUp{listening7174, there("input", "tcp dport 7174 ct original packets > 20 drop")}, peer4 + patience, "data fail data_stalled", `stopped getting through`},

	{"the peer has a new hardware address", []setUp{entry("192.0.2.2", "09", "reachable"), withDaemon}, "192.0.2.2", "neighbor warn stale_neighbor", `from \S+00:09 to \S+00:02`},
	{"the gateway has a new one", []setUp{routed(1500, ""), entry("2001:db8::2", "09", "stale")}, "2001:db8:1::2", "neighbor warn stale_neighbor", `from \S+00:09 to \S+00:02`},
	{"the kernel finds a new one", []setUp{closing, entry("192.0.2.2", "09", "stale"), withDaemon, withoutPrivilege, func(n *network) {
		n.a.Sysctl("net.ipv4.neigh.eth0.locktime", "0")
	}}, peer4 + patience + " --mpa-rev 1", "tcp warn stale_neighbor", `from \S+00:09 to \S+00:02`},
	{"the peer has gone", []setUp{entry("192.0.2.9", "09", "reachable")}, "192.0.2.9:7174", "neighbor fail neighbor_absent neighbor_gone", `still gives \S+00:09`},
	{"a permanent entry is wrong", []setUp{entry("2001:db8::2", "09", "permanent")}, peer6, "neighbor fail wrong_neighbor", `ip neigh del 2001:db8::2 dev eth0`},

	{"requests are lost", []setUp{listening7174, there("input", "tcp dport 7174 numgen inc mod 10 9 drop")}, peer4 + patience, "data warn packet_loss", ` [1-9]\d* of \d+ on the way there.*loss_percent:[1-9]`},
	{"replies are lost", []setUp{listening7174, there("output", "tcp sport 7174 numgen inc mod 10 9 drop"), withoutPrivilege}, peer6 + patience, "data warn packet_loss", ` [1-9]\d* of \d+ on the way back`},
	{"a slow link out", []setUp{listening7174, func(n *network) { limitRate(n.a, "1mbit") }}, peer4 + patience, "data warn slow_link", `path to 192.0.2.2 carries only about ([89]\d\d k|1\.\d+ M)bit`},
	{"a slow link back", []setUp{serving("rping -s --ird 1"), func(n *network) { limitRate(n.b, "1mbit") }}, peer6 + patience, "data warn slow_link", `path from 2001:db8::2`},

	{"the peer's daemon is at a quota", []setUp{func(n *network) {
		socket := filepath.Join(labtest.TempDir(n.t), "warpcm.sock")
		n.b.Start(labtest.RoleCommand("daemon", socket, "one connection")).Await("ready")
		n.b.global = []string{"--socket", socket}
		server := n.b.serve("listen :7174")
		n.a.start("connect --recv 1 --timeout 1m " + peer4)
		server.Await("established")
	}}, peer4, "handshake fail peer_quota", `--max-connections`},
	{"no source port is left", []setUp{func(n *network) {
		n.b.Listen(peer4)
		n.a.Sysctl("net.ipv4.ip_local_port_range", "40000 40001")
		n.a.Listen(":40000")
		n.a.Dial(peer4)
	}}, peer4, "bind fail source_ports_exhausted", `40000 to 40001`},
	{"the listener is on loopback", []setUp{func(n *network) { n.a.Listen("127.0.1.1:7174") }}, "192.0.2.1:7174", "tcp fail loopback_listener", `127.0.1.1`},
}

// problems returns the steps that are not clean, less what only a busy machine causes.
func problems(steps []object) (found []string, first object) {
	for _, step := range steps {
		causes, _ := step["causes"].([]any)
		if causes = slices.DeleteFunc(causes, func(c any) bool { return c == "slow" || c == "syn_retransmitted" }); len(causes) > 0 {
			if found = append(found, strings.TrimSpace(fmt.Sprintln(append([]any{step["step"], step["status"]}, causes...)...))); first == nil {
				first = step
			}
		}
	}
	return found, first
}

func (d diagnosis) check(t *testing.T) {
	n := &network{t: t}
	n.a, n.b = twoHosts(t)
	for _, build := range d.build {
		build(n)
	}
	status := exitOK
	if strings.Contains(d.want, " fail ") {
		status = exitFailed
	}
	steps := n.a.start("doctor " + d.args).objects(status)
	if n.a.opts != nil && n.a.global[0] == "--embedded" { // whose lack of privilege is a warning in itself
		steps = slices.DeleteFunc(steps, func(o object) bool { return o["step"] == "neighbor" && o["status"] == "warn" })
	}
	found, step := problems(steps)
	text := fmt.Sprint(steps)
	if step != nil {
		if text = fmt.Sprint(step); step["advice"] == "" {
			t.Error("there is no advice")
		}
	}
	if strings.Join(found, ", ") != d.want || !regexp.MustCompile(d.says).MatchString(text) {
		t.Errorf("got %q, want %q and %s", found, d.want, d.says)
	}
}

func TestDoctorExaminesThePath(t *testing.T) {
	t.Parallel()
	const atOnce = 12 // they mostly wait, so more may run than there are cores
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, atOnce)
	for _, d := range diagnoses {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(d.name, d.check)
		})
	}
}

func TestDoctorDoesNotSendYouToAFrozenDaemon(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	socket := filepath.Join(labtest.TempDir(t), "warpcm.sock")
	l, err := net.Listen("unix", socket) // which never accepts
	labtest.Check(t, err)
	defer l.Close()
	a.global = []string{"--socket", socket}
	got := fmt.Sprint(a.run("doctor 192.0.2.2 --timeout 1s").last(exitFailed))
	if !strings.Contains(got, "stopped or stuck") || strings.Contains(got, "cmctl conns") || strings.Contains(got, "context deadline") {
		t.Errorf("got %s", got)
	}
}

func TestDoctorSpendsOneConnectionAndSendsNoMessage(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	server := b.serve("listen :7174 --echo --send hi")
	steps := a.run("doctor " + peer4 + patience).objects(exitOK)
	if found, _ := problems(steps); found != nil || !regexp.MustCompile(`no loss.*1500 bytes pass both ways.*no slow link`).MatchString(fmt.Sprint(steps)) {
		t.Errorf("a healthy link gives %v", steps)
	}
	server.Await("disconnected")
	var events []string
	for _, o := range server.interrupt().objects(exitOK) {
		events = append(events, fmt.Sprint(o["event"], " ", o["error"]))
	}
	if got := strings.Join(events, ", "); got != "listening <nil>, request <nil>, established <nil>, disconnected <nil>" {
		t.Errorf("the server saw %s", got)
	}
}

func TestANameThatMapsToLoopbackDrawsAWarning(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	start := func(args ...string) *job {
		cmd := a.hosts("127.0.1.1 node1 localhost")
		cmd.Args = append(cmd.Args, args...)
		return &job{a.Start(cmd), t, strings.Join(args, " ")}
	}
	server := start("listen", "node1:0")
	server.Await("node1 maps to the loopback address 127.0.1.1")
	for name, want := range map[string]string{"node1": "name warn loopback_name", "localhost": ""} {
		if found, _ := problems(start("doctor", name, "--timeout=40s").objects(exitOK)); strings.Join(found, ", ") != want {
			t.Errorf("%s: got %q, want %q", name, found, want)
		}
	}
}
