package routing

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// open returns a new host that has eth0, and a connection to its kernel.
func open(t *testing.T) (host, peer *labtest.Host, k *Kernel) {
	host, peer = labtest.NewHost(t, "host"), labtest.NewHost(t, "peer")
	labtest.Pair(host, peer, 9000)
	labtest.Check(t, host.Do(func() (err error) { k, err = Open(); return err }))
	t.Cleanup(func() { k.Close() })
	return host, peer, k
}

func TestPorts(t *testing.T) {
	host, peer, k := open(t)
	check := func(index int, want string) {
		t.Helper()
		ports, err := k.Ports()
		labtest.Check(t, err)
		p := ports[index]
		if got := fmt.Sprintf("%s %s %s %s %v %d %v %v", p.Name, p.Type, p.Kind, p.State, p.Carrier, p.MTU, p.HardwareAddr, p.Addrs); !strings.HasPrefix(got, want) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
	check(0, "lo loopback  up true 65536  [127.0.0.1/8 ::1/128]")
	check(1, "eth0 ethernet veth up true 9000 02:00:00:00:00:01 [192.0.2.1/24 2001:db8::1/64")
	peer.IP("link set eth0 down")
	check(1, "eth0 ethernet veth no_carrier false")
	host.IP("link set eth0 down")
	host.IP("address add 10.0.0.1 peer 10.0.0.2 dev eth0")
	host.Sysctl("net.ipv6.conf.eth0.accept_dad", "1")
	host.IP("address add 2001:db8::7/64 dev eth0") // tentative while the link is down
	check(1, "eth0 ethernet veth down false 9000 02:00:00:00:00:01 [192.0.2.1/24 10.0.0.1/32]")
}

// The table is changed in the middle of a real dump, which the kernel then marks.
func TestPortsAfterTheKernelInterruptsADump(t *testing.T) {
	host, _, k := open(t)
	link := host.Link("eth0")
	add := func(n int) {
		addr := &net.IPNet{IP: net.IP{10, 0, byte(n >> 8), byte(n)}, Mask: net.CIDRMask(32, 32)}
		labtest.Check(t, host.Netlink.AddrAdd(link, &netlink.Addr{IPNet: addr}))
	}
	const many = 1500 // several datagrams' worth
	for n := range many {
		add(n)
	}
	var interrupted atomic.Bool
	k.exchange = func(req *nl.NetlinkRequest) (replies [][]byte, err error) {
		if req.Type != unix.RTM_GETADDR || interrupted.Load() {
			return k.execute(req)
		}
		// Sending makes the kernel queue the dump's first datagram.
		labtest.Check(t, k.dumps.send(req))
		add(many)
		replies, err = k.dumps.receive(req.Seq)
		interrupted.Store(errors.Is(err, nl.ErrDumpInterrupted))
		return replies, err
	}
	ports, err := k.Ports()
	labtest.Check(t, err)
	if !interrupted.Load() {
		t.Fatal("the dump was not interrupted")
	}
	for n := range many + 1 {
		if addr := ip(fmt.Sprintf("10.0.%d.%d", n>>8, n&0xff)); !ports[1].Has(addr) {
			t.Fatalf("%v is missing", addr)
		}
	}
}

func TestLearnAndSolicit(t *testing.T) {
	host, _, k := open(t)
	if !k.CanWriteNeighbors() {
		t.Error("the owner of the namespace may not write neighbours")
	}
	index := host.Link("eth0").Attrs().Index
	const old, learned = "02:00:00:00:00:0a", "02:00:00:00:00:0b"
	for _, addr := range []string{"192.0.2.9", "2001:db8::9"} {
		for before, want := range map[string]string{
			"":                   learned + " reachable",
			"stale":              learned + " reachable",
			"reachable":          old + " reachable",
			"permanent":          old + " permanent",
			"noarp":              old + " noarp",
			"stale extern_learn": old + " stale",
		} {
			if before != "" {
				host.IP(fmt.Sprintf("neighbour add %s dev eth0 lladdr %s nud %s", addr, old, before))
				if err := k.Solicit(index, ip(addr)); !errors.Is(err, unix.EEXIST) {
					t.Errorf("soliciting over a %s entry: %v", before, err)
				}
			}
			labtest.Check(t, k.Learn(Neighbor{PortIndex: index, Addr: ip(addr), HardwareAddr: hardware(learned), Router: true}))
			n, err := k.Neighbor(index, ip(addr))
			if got := fmt.Sprint(n.HardwareAddr, " ", n.State); err != nil || got != want || n.Router != strings.HasPrefix(want, learned) {
				t.Errorf("%s over %q: got %+v, %v, want %s", addr, before, n, err, want)
			}
			host.IP("neighbour delete dev eth0 " + addr)
		}
	}
}

func TestRules(t *testing.T) {
	host, _, k := open(t)
	host.IP("-4 rule add sport 100-200 dport 7174 table 10")
	host.IP("-6 rule add from 2001:db8::1 table 10")
	rules, err := k.Rules()
	labtest.Check(t, err)
	for dst, want := range map[string]string{"192.0.2.2": "false true 100 7174", "::ffff:192.0.2.2": "false true 100 7174", "2001:db8::2": "true false 0 0"} {
		sourcePort, destinationPort := rules.CanonicalPorts(ip(dst), 150, 7174)
		if got := fmt.Sprint(rules.BySource(ip(dst)), rules.BySourcePort(ip(dst)), sourcePort, destinationPort); got != want {
			t.Errorf("%s: got %s, want %s", dst, got, want)
		}
	}
}

func TestClosedKernelAnswersNothing(t *testing.T) {
	_, _, k := open(t)
	labtest.Check(t, k.Close())
	_, routeErr := k.Route(Flow{Destination: ip("127.0.0.1")})
	_, portsErr := k.Ports()
	_, neighborErr := k.Neighbor(1, ip("127.0.0.1"))
	for _, err := range []error{routeErr, portsErr, neighborErr} {
		if !errors.Is(err, cmerr.Closed) {
			t.Errorf("got %v", err)
		}
	}
}

// The kernel's usual datagram has 32 KiB, and the netlink library reads 64.
func TestLongLinkRecords(t *testing.T) {
	host, peer, k := open(t)
	labtest.Veth(host, netlab.Port{Name: "last"}, peer, netlab.Port{Name: "last"})
	eth0, names := host.Link("eth0"), 0
	for _, total := range []int{260, 490} { // each takes 132 bytes
		for ; names < total; names++ {
			labtest.Check(t, host.Netlink.LinkAddAltName(eth0, fmt.Sprintf("%0*d", MaxPortName, names)))
		}
		if ports, err := k.Ports(); err != nil || len(ports) != 3 || !ports[1].Has(ip("192.0.2.1")) {
			t.Errorf("with %d names, got %+v, %v", names, ports, err)
		}
		if r, err := k.Route(Flow{Destination: ip("192.0.2.2")}); err != nil || r.Port.Name != "eth0" {
			t.Errorf("with %d names, got %+v, %v", names, r, err)
		}
	}
}

func TestSettingsAreRead(t *testing.T) {
	host, _, k := open(t)
	for key, value := range map[string]string{
		"ipv4.neigh.eth0.mcast_solicit": "5", "ipv4.neigh.eth0.app_solicit": "2", "ipv4.neigh.eth0.retrans_time_ms": "200", "ipv4.neigh.eth0.locktime": "300",
		"ipv6.neigh.eth0.mcast_solicit": "4", "ipv6.neigh.eth0.app_solicit": "0", "ipv6.neigh.eth0.retrans_time_ms": "500", "ipv6.neigh.eth0.locktime": "0",
		"ipv4.ip_local_port_range": "20000 20099",
	} {
		host.Sysctl("net."+key, value)
	}
	for addr, want := range map[string]string{"192.0.2.2": "{1.4s 3s}", "2001:db8::2": "{2s 0s}"} {
		if got, err := k.NeighborTimers(host.Link("eth0").Attrs().Index, ip(addr)); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v, want %s", addr, got, err, want)
		}
	}
	if first, last := k.EphemeralPorts(); first != 20000 || last != 20099 {
		t.Errorf("the source ports are %d to %d", first, last)
	}
}
