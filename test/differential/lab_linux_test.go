package differential

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/packet"
)

// capabilities names the sets that an agent may have.
var capabilities = map[string][]uintptr{
	"none":              nil,
	"net_raw":           {unix.CAP_NET_RAW},
	"net_admin":         {unix.CAP_NET_ADMIN},
	"net_raw,net_admin": {unix.CAP_NET_RAW, unix.CAP_NET_ADMIN},
}

// everywhere holds the sysctls of every host. A connect that gets no answer
// fails after 3 s, and a closed socket leaves its port free.
var everywhere = []sysctl{
	{"ipv4/tcp_syn_retries", "1"},
	{"ipv4/tcp_syn_linear_timeouts", "0"}, // since Linux 6.5
	{"ipv4/tcp_max_tw_buckets", "0"},
	{"ipv4/tcp_no_metrics_save", "1"},
}

// A lab is a network that has been built.
type lab struct {
	*network
	t     *testing.T
	nodes [2]*node
}

// A node is a host that has been built.
type node struct {
	*host
	ns       *labtest.Host
	tap      int // a packet socket for all its links
	requests *gob.Encoder
	reports  *gob.Decoder
	pipe     *os.File // behind reports
}

func (n *network) familyFlag() string {
	if n.v6 {
		return "-6"
	}
	return "-4"
}

// build must do what [network.script] says.
func build(t *testing.T, n *network) *lab {
	l := &lab{network: n, t: t}
	for i, h := range n.hosts {
		l.nodes[i] = &node{host: h, ns: labtest.NewHost(t, h.name)}
	}
	a, b := l.nodes[0], l.nodes[1]
	for cable := range cables {
		labtest.Veth(a.ns, netlab.Port{Name: a.links[cable], MAC: a.mac(cable)}, b.ns, netlab.Port{Name: b.links[cable], MAC: b.mac(cable)})
	}
	for _, h := range l.nodes {
		l.run(h, h.setup, "ip", "-batch", "-")
		for _, link := range append(h.links[:], "lo") {
			labtest.Check(t, h.ns.AwaitUp(link))
		}
	}
	for _, h := range l.nodes {
		l.run(h, h.routes, "ip", n.familyFlag(), "-batch", "-")
		l.run(h, h.nft, "nft", "-f", "-")
		labtest.Check(t, h.ns.Do(func() error {
			for _, s := range slices.Concat(everywhere, h.sysctls) {
				err := os.WriteFile("/proc/sys/net/"+s.path, []byte(s.value), 0)
				if err != nil && (!errors.Is(err, fs.ErrNotExist) || !slices.Contains(everywhere, s)) {
					return err
				}
			}
			return nil
		}))
	}
	l.awaitCarriers()
	for _, h := range l.nodes {
		l.startTap(h)
		l.startAgent(h)
	}
	return l
}

// run gives lines to a program in a host.
func (l *lab) run(h *node, lines []string, program string, args ...string) {
	if len(lines) == 0 {
		return
	}
	cmd := exec.Command(labtest.Program(l.t, program), args...)
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	h.ns.Start(cmd).Succeed()
}

// awaitCarriers waits until the first host has noticed the links that its peer
// has taken down.
func (l *lab) awaitCarriers() {
	a, b := l.nodes[0], l.nodes[1]
	for cable := range cables {
		if b.ns.Link(b.links[cable]).Attrs().Flags&net.FlagUp != 0 {
			continue
		}
		labtest.Eventually(l.t, func() error {
			if a.ns.Link(a.links[cable]).Attrs().OperState == netlink.OperUp {
				return errors.New("the link still has carrier")
			}
			return nil
		})
	}
}

func (l *lab) startTap(h *node) {
	all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL}) // in network order
	labtest.Check(l.t, h.ns.Do(func() (err error) {
		h.tap, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, int(all))
		return err
	}))
	l.t.Cleanup(func() { _ = unix.Close(h.tap) })
}

func (l *lab) startAgent(h *node) {
	stdin, requests, err := os.Pipe()
	labtest.Check(l.t, err)
	defer stdin.Close()
	reports, stdout, err := os.Pipe()
	labtest.Check(l.t, err)
	defer stdout.Close()
	l.t.Cleanup(func() { requests.Close(); reports.Close() })

	cmd := labtest.RoleCommand("agent")
	cmd.Stdin, cmd.Stdout = stdin, stdout
	cmd.Env = append(cmd.Env, "GOMAXPROCS=1") // saves a quarter of the test's CPU time
	h.ns.Start(cmd, netlab.Caps(capabilities[h.caps]...))
	h.requests, h.reports, h.pipe = gob.NewEncoder(requests), gob.NewDecoder(reports), reports
}

// ask has a host's agent take a step. Only connecting may fail.
func (l *lab) ask(h *node, req request) (r report) {
	labtest.Check(l.t, h.pipe.SetReadDeadline(time.Now().Add(req.Limit+labtest.Patience)))
	labtest.Check(l.t, h.requests.Encode(req))
	labtest.Check(l.t, h.reports.Decode(&r))
	if r.Err != "" && req.Step != connect {
		l.t.Fatalf("host %s, for %v: %s", h.name, req.Flow, r.Err)
	}
	return r
}

// neighbors returns the entries that a host's kernel has learnt, or tried to.
func (l *lab) neighbors(h *node) (entries []netlink.Neigh) {
	// All namespaces share one table, so other labs can interrupt the dump.
	labtest.Eventually(l.t, func() (err error) {
		entries, err = h.ns.Netlink.NeighList(0, netlink.FAMILY_ALL)
		return err
	})
	return slices.DeleteFunc(entries, func(e netlink.Neigh) bool { return e.State&netlink.NUD_NOARP != 0 })
}

// forgetNeighbors undoes what earlier attempts have taught the kernels.
func (l *lab) forgetNeighbors() {
	for _, h := range l.nodes {
		for _, entry := range l.neighbors(h) {
			if entry.State&netlink.NUD_PERMANENT != 0 {
				continue
			}
			if err := h.ns.Netlink.NeighDel(&entry); !errors.Is(err, unix.ENOENT) {
				labtest.Check(l.t, err)
			}
		}
		for _, cable := range h.stale {
			mac, _ := net.ParseMAC(h.peer.mac(cable))
			labtest.Check(l.t, h.ns.Netlink.NeighSet(&netlink.Neigh{
				LinkIndex: linkIndex(cable), IP: l.onCable(h.peer, cable).AsSlice(), HardwareAddr: mac, State: netlink.NUD_STALE,
			}))
		}
	}
}

// forgetConnections empties the NAT tables and the taps.
func (l *lab) forgetConnections() {
	for _, h := range l.nodes {
		if slices.ContainsFunc(h.nft, func(table string) bool { return strings.Contains(table, "type nat") }) {
			labtest.Check(l.t, h.ns.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
		}
		l.sent(h)
	}
}

// A departure is how a segment left its host, after any NAT.
type departure struct {
	link   string
	mac    string // its destination
	source netip.Addr
}

func (d departure) String() string {
	return fmt.Sprintf("by %q from %v to %s", d.link, d.source, d.mac)
}

// sent reads a host's tap, and returns how the first data left for each TCP port.
func (l *lab) sent(h *node) map[uint16]departure {
	first, frame := map[uint16]departure{}, make([]byte, 2048)
	for {
		size, from, err := unix.Recvfrom(h.tap, frame, 0)
		if errors.Is(err, unix.EAGAIN) {
			return first
		}
		labtest.Check(l.t, err)
		segment, link := packet.Parse(frame[:size]), from.(*unix.SockaddrLinklayer)
		if _, seen := first[segment.To.Port()]; !seen && link.Pkttype == unix.PACKET_OUTGOING && len(segment.Payload) > 0 {
			name := append([]string{"lo"}, h.links[:]...)[link.Ifindex-1]
			first[segment.To.Port()] = departure{name, net.HardwareAddr(frame[:6]).String(), segment.From.Addr()}
		}
	}
}
