package resolver

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

var topologies = flag.Int("topologies", 200, "how many random topologies to compare with real connects")

const (
	topologyPorts    = 3
	flowsPerTopology = 40
)

// A topology is a host with random addresses, routes and rules. Every
// neighbour is permanent, with an address that names its port and IP address,
// so a SYN is on the wire when connect returns and shows where it was sent.
type topology struct {
	*rand.Rand
	commands []string
	subnets  [topologyPorts]int // several ports may be on one
	otherUID bool               // a second user exists
}

func pick[T any](t *topology, choices ...T) T { return choices[t.IntN(len(choices))] }

func (t *topology) chance(percent int) bool { return t.IntN(100) < percent }

func (t *topology) run(format string, args ...any) {
	t.commands = append(t.commands, fmt.Sprintf(format, args...))
}

// addressIn returns host number n of a subnet. Subnets from 100 up are remote.
func addressIn(v6 bool, subnet, n int) netip.Addr {
	if v6 {
		return ip(fmt.Sprintf("2001:db8:%d::%x", subnet, n))
	}
	return ip(fmt.Sprintf("10.%d.0.%d", subnet, n))
}

func subnetOf(v6 bool, subnet int) netip.Prefix {
	addr := addressIn(v6, subnet, 0)
	return netip.PrefixFrom(addr, addr.BitLen()/2)
}

func (t *topology) ownAddress(v6 bool, port int) netip.Addr {
	return addressIn(v6, t.subnets[port], pick(t, 1, 11)+port)
}

func neighborMAC(port int, addr netip.Addr) string {
	b := addr.AsSlice()
	subnet := b[1]
	if addr.Is6() {
		subnet = b[5]
	}
	return fmt.Sprintf("02:aa:%02x:%02x:%02x:%02x", port, len(b), subnet, b[len(b)-1])
}

func newTopology(seed int, otherUID bool) *topology {
	t := &topology{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), otherUID: otherUID}
	for port := range topologyPorts {
		t.subnets[port] = t.IntN(3)
		t.run("link add p%d type veth peer name far%d", port, port)
		t.run("link set far%d addrgenmode none arp off up", port)
		t.run("link set p%d addrgenmode none up", port)
		metric := pick(t, 0, 0, 100+port)
		for _, v6 := range []bool{false, true} {
			for _, n := range []int{1 + port, 11 + port} {
				t.run("address add %v/%d dev p%d metric %d", addressIn(v6, t.subnets[port], n), subnetOf(v6, 0).Bits(), port, metric)
			}
			for _, subnet := range []int{0, 1, 2, 100, 101} {
				for _, n := range []int{200, 201} {
					addr := addressIn(v6, subnet, n)
					t.run("neighbour add %v lladdr %s dev p%d nud permanent", addr, neighborMAC(port, addr), port)
				}
			}
		}
	}
	for _, v6 := range []bool{false, true} {
		for _, table := range []string{"main", "10", "11", "12"} {
			for i := range 1 + t.IntN(4) {
				t.addRoute(v6, table, 500+i)
			}
		}
	}
	return t
}

func (t *topology) addRoute(v6 bool, table string, metric int) {
	everything := netip.PrefixFrom(addressIn(v6, 0, 0), 0).Masked()
	prefix := pick(t, everything, everything, subnetOf(v6, 100), subnetOf(v6, 101), subnetOf(v6, t.IntN(3)))
	where := fmt.Sprintf("%v table %s metric %d", prefix, table, metric)
	port := t.IntN(topologyPorts)
	gateway := func(v6 bool) netip.Addr { return addressIn(v6, t.subnets[port], pick(t, 200, 201)) }
	switch n := t.IntN(100); {
	case n < 10:
		t.run("route add %s %s", pick(t, "blackhole", "prohibit", "unreachable", "throw"), where)
	case n < 25:
		t.run("route add %s dev p%d", where, port)
	case n < 35 && !v6:
		t.run("route add %s via inet6 %v dev p%d onlink", where, gateway(true), port)
	case n < 45 && !v6:
		t.run("route add %s via %v dev p%d onlink src %v", where, gateway(v6), port, t.ownAddress(v6, t.IntN(topologyPorts)))
	case n < 55:
		id := len(t.commands)
		t.run("nexthop add id %d via %v dev p%d onlink", id, gateway(v6), port)
		t.run("route add %s nhid %d", where, id)
	default:
		t.run("route add %s via %v dev p%d onlink", where, gateway(v6), port)
	}
}

// rules returns commands for "ip -4" or "ip -6".
func (t *topology) rules(v6 bool) (commands []string) {
	for i := range 1 + t.IntN(6) {
		selectors := []string{
			"from " + t.ownAddress(v6, t.IntN(topologyPorts)).String(),
			"to " + subnetOf(v6, pick(t, 0, 1, 100, 101)).String(),
			pick(t, "fwmark 1", "fwmark 2/2"),
			pick(t, "uidrange 0-0", "uidrange 1000-1000"),
			pick(t, "ipproto tcp", "ipproto udp"),
			pick(t, "dport 7174", "dport 7000-8000", "dport 80-7174"),
			pick(t, "sport 2000-2499", "sport 2250-2999"),
			pick(t, "tos 0x10", "tos 0x08"),
			fmt.Sprintf("oif p%d", t.IntN(topologyPorts)),
		}
		if !t.otherUID {
			selectors[3] = "uidrange 0-0"
		}
		t.Shuffle(len(selectors), func(a, b int) { selectors[a], selectors[b] = selectors[b], selectors[a] })
		action := pick(t, "table 10", "table 11", "table 12")
		if t.chance(8) {
			action = pick(t, "prohibit", "blackhole", "unreachable", "table main suppress_prefixlength 0")
		}
		commands = append(commands, fmt.Sprintf("rule add priority %d %s%s %s",
			100+i, pick(t, "", "", "", "", "", "not "), strings.Join(selectors[:1+t.IntN(2)], " "), action))
	}
	return commands
}

func (t *topology) flow() (netip.Addr, Query) {
	v6 := t.chance(50)
	q := Query{
		Mark:            pick[uint32](t, 0, 0, 1, 2, 3),
		TOS:             pick[uint8](t, 0, 0, 0x10, 0x08, 0x13),
		DestinationPort: pick[uint16](t, 22, 80, 7174, 7175, 9000),
	}
	if t.chance(35) {
		q.Source = t.ownAddress(v6, t.IntN(topologyPorts))
	}
	if t.chance(20) {
		q.Device = fmt.Sprintf("p%d", t.IntN(topologyPorts))
	}
	if t.chance(30) {
		q.SourcePort = uint16(1900 + t.IntN(1200))
	}
	if t.chance(30) {
		q.UID, q.HasUID = 1000, true
	}
	return addressIn(v6, pick(t, 0, 1, 2, 100, 100, 101, 101), pick(t, 200, 201)), q
}

// A syn is where a connect's first packet went.
type syn struct {
	port   string
	source netip.Addr
	mac    string
}

func (s syn) String() string { return fmt.Sprintf("by %s from %v to %s", s.port, s.source, s.mac) }

// A wire sees the packets that a host sends, on every port.
type wire struct{ fd int }

func tapWire(t testing.TB, h *labtest.Host) (w wire) {
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	labtest.Check(t, h.Do(func() (err error) {
		w.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, int(all))
		return err
	}))
	t.Cleanup(func() { unix.Close(w.fd) })
	return w
}

// nextTCP returns the next TCP packet sent from sourcePort, and its link's index.
func (w wire) nextTCP(sourcePort int) (s syn, index int, err error) {
	b := make([]byte, 128)
	for {
		_, from, err := unix.Recvfrom(w.fd, b, 0)
		if err != nil {
			return syn{}, 0, fmt.Errorf("no TCP packet was sent: %w", err)
		}
		link := from.(*unix.SockaddrLinklayer)
		var tcp []byte
		switch etherType := binary.BigEndian.Uint16(b[12:]); {
		case etherType == unix.ETH_P_IP && b[23] == unix.IPPROTO_TCP:
			s.source, tcp = netip.AddrFrom4([4]byte(b[26:])), b[34:]
		case etherType == unix.ETH_P_IPV6 && b[20] == unix.IPPROTO_TCP:
			s.source, tcp = netip.AddrFrom16([16]byte(b[22:])), b[54:]
		}
		if tcp != nil && link.Pkttype == unix.PACKET_OUTGOING && int(binary.BigEndian.Uint16(tcp)) == sourcePort {
			s.mac = fmt.Sprintf("%02x:%02x:%02x:%02x:%02x:%02x", b[0], b[1], b[2], b[3], b[4], b[5])
			return s, link.Ifindex, nil
		}
	}
}

// realConnect starts a TCP connect with system calls alone, sharing no code
// with the resolver, and returns what it put on the wire.
func (w wire) realConnect(h *labtest.Host, dst netip.Addr, q Query) (syn, error) {
	family, level, tos, source := unix.AF_INET6, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, netip.IPv6Unspecified()
	sockaddr := func(a netip.Addr, port uint16) unix.Sockaddr {
		return &unix.SockaddrInet6{Addr: a.As16(), Port: int(port)}
	}
	if dst.Is4() {
		family, level, tos, source = unix.AF_INET, unix.IPPROTO_IP, unix.IP_TOS, netip.IPv4Unspecified()
		sockaddr = func(a netip.Addr, port uint16) unix.Sockaddr {
			return &unix.SockaddrInet4{Addr: a.As4(), Port: int(port)}
		}
	}
	if q.Source.IsValid() {
		source = q.Source
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return syn{}, err
	}
	defer unix.Close(fd)
	defer unix.Shutdown(fd, unix.SHUT_RDWR) //nolint:errcheck // ends the connect even if a forked child shares the socket
	if q.HasUID {
		_ = unix.Fchown(fd, int(q.UID), -1) // fails where the user does not exist
	}
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(q.Mark)),
		unix.SetsockoptInt(fd, level, tos, int(q.TOS)),
		unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1),
		unix.BindToDevice(fd, q.Device),
		unix.Bind(fd, sockaddr(source, q.SourcePort)),
	); err != nil {
		return syn{}, err
	}
	if err := unix.Connect(fd, sockaddr(dst, q.DestinationPort)); !errors.Is(err, unix.EINPROGRESS) {
		return syn{}, err
	}
	var sourcePort int
	switch local, _ := unix.Getsockname(fd); local := local.(type) {
	case *unix.SockaddrInet4:
		sourcePort = local.Port
	case *unix.SockaddrInet6:
		sourcePort = local.Port
	}
	s, index, err := w.nextTCP(sourcePort)
	if err != nil {
		return syn{}, err
	}
	link, err := h.Netlink.LinkByIndex(index)
	if err != nil {
		return syn{}, err
	}
	s.port = link.Attrs().Name
	return s, nil
}

// compare checks one flow, and says which kind of case it was.
func (w wire) compare(t *testing.T, h *labtest.Host, r *Resolver, dst netip.Addr, q Query) (kind string) {
	path, err := r.Resolve(t.Context(), dst, q)
	plain, plainErr := w.realConnect(h, dst, q)
	bound, boundErr := plain, plainErr
	if err == nil && !q.Source.IsValid() {
		q := q
		q.Source = path.Source
		bound, boundErr = w.realConnect(h, dst, q)
	}
	got := syn{path.Port, path.Source, path.HardwareAddr.String()}
	fail := func(why string) string {
		t.Errorf("%s for %v, %+v:\nresolved %v, %v\n   plain %v, %v\n   bound %v, %v", why, dst, q, got, err, plain, plainErr, bound, boundErr)
		return "wrong"
	}

	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](plainErr)
		switch {
		case !errors.Is(err, cmerr.NoRoute):
			return fail("an unexpected error")
		case errno != 0 && errors.Is(err, errno):
			return "refused alike"
		case errno != 0 && dst.Is6() && (!q.Source.IsValid() || q.Device != ""):
			return "refused by another route" // the connect tried further than a look-up can
		case plainErr == nil && dst.Is4() && q.Device != "" && plain.mac == neighborMAC(int(q.Device[1]-'0'), dst):
			return "refused where IPv4 makes up a route"
		case plainErr == nil && dst.Is6() && !q.Source.IsValid():
			// A rule refuses the source that the kernel picks, once it is bound.
			q := q
			q.Source = plain.source
			if _, boundErr = w.realConnect(h, dst, q); boundErr != nil {
				return "refused once bound"
			}
		}
		return fail("another refusal")
	}
	switch {
	case dst.Is6() && q.Device != "" && path.Predicted && got.mac != bound.mac && got.port == bound.port && got.source == bound.source:
		return "same port and source, next hop mispredicted" // see routing.Route.Inexact
	case boundErr != nil || got != bound:
		return fail("another path than a bound connect's")
	case plainErr != nil || plain.source != got.source:
		return fail("another source than a plain connect's")
	case dst.Is4() && got != plain: // IPv6 does not route again with the source it picks
		return fail("another path than a plain connect's")
	}
	return "same path"
}

func TestRandomTopologiesAgreeWithConnect(t *testing.T) {
	var mu sync.Mutex // guards kinds
	kinds := map[string]int{}
	t.Cleanup(func() {
		t.Logf("flows: %v", kinds)
		if total := *topologies * flowsPerTopology; len(kinds) > 0 && kinds["same path"] < total/2 {
			t.Errorf("only %d of %d flows had a path to compare", kinds["same path"], total)
		}
	})
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	otherUID := strings.Contains(string(uidMap), "4294967295")

	for seed := range *topologies {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			h := labtest.NewHost(t, "host")
			top := newTopology(seed, otherUID)
			batch(t, h, top.commands...)
			rules4, rules6 := top.rules(false), top.rules(true)
			batchIn(t, h, "-4", rules4...)
			batchIn(t, h, "-6", rules6...)
			for port := range topologyPorts {
				labtest.Check(t, h.AwaitUp(fmt.Sprint("p", port)))
			}
			r, w := open(t, h, Config{}), tapWire(t, h)
			labtest.Check(t, h.Do(func() error {
				for range flowsPerTopology {
					dst, q := top.flow()
					kind := w.compare(t, h, r, dst, q)
					mu.Lock()
					kinds[kind]++
					mu.Unlock()
				}
				return nil
			}))
			if t.Failed() {
				t.Logf("routes and rules:\n%s\nIPv4:\n%s\nIPv6:\n%s",
					h.IP("route show table all"), strings.Join(rules4, "\n"), strings.Join(rules6, "\n"))
			}
		})
	}
}
