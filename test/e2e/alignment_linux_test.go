package e2e

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
	"github.com/warpcm/warpcm/transport"
)

// A path is the kind of network between the two ends.
type path struct {
	name, listener string

	// rmem is tcp_rmem at both ends, where the window is to be small. Its maximum
	// decides the window scale, and so where a window can end.
	rmem string
}

var paths = []path{
	{"ipv4", "192.0.2.2:7174", ""},
	{"ipv6", "[2001:db8::2]:7174", ""},
	{"small-window", "192.0.2.2:7174", "4096 24000 24000"},
	{"small-scaled-window", "192.0.2.2:7174", "4096 60000 6291456"},
}

// TestNoSegmentEndsInsideATrailer reads the segments that a real wire would
// carry. Linux's siw finds a bad CRC in a good FPDU whose padding and CRC do not
// arrive together.
func TestNoSegmentEndsInsideATrailer(t *testing.T) {
	for _, mtu := range []int{1500, 1450, 1281} {
		for _, p := range paths {
			t.Run(fmt.Sprintf("mtu%d-%s", mtu, p.name), func(t *testing.T) {
				labtest.Run(t, func(t *testing.T, self *labtest.Host) { testAlignment(t, self, p, mtu) })
			})
		}
	}
}

func testAlignment(t *testing.T, self *labtest.Host, p path, mtu int) {
	peer := labtest.NewHost(t, "peer")
	labtest.Pair(self, peer, mtu)
	p.configure(t, self)
	p.configure(t, peer)
	// The daemon makes the listener's sockets in its own host, and passes them here.
	socket := rig.Daemon(t, peer, labtest.Build(t, "cmd/warpcmd"), "--allow-other-namespaces")
	l, err := rig.Manager(t, socket).Listen(rig.Context(t), p.listener, cm.ListenConfig{})
	labtest.Check(t, err)
	capture := self.Capture("eth0")
	narrow := p.rmem != ""
	a, b := newStations(t, rig.Manager(t, ""), l, narrow)

	random := rand.New(rand.NewPCG(uint64(mtu), 0))
	for _, m := range mixes {
		a.carry(t, b, m, random)
		b.carry(t, a, m, random)
	}
	labtest.Check(t, a.conn.Close())

	flows := readFlows(t, capture.Frames(), mtu)
	for name, s := range map[string]*station{"active": a, "passive": b} {
		f := flows[s.conn.LocalAddr()]
		if f == nil {
			t.Fatalf("the capture lacks the %s side's SYN", name)
		}
		trailers, err := f.trailers()
		labtest.Check(t, err)
		t.Logf("the %s side sent %d FPDUs in %d segments, of which %d filled the window", name, len(trailers), len(f.ends), f.atEdge)
		if sent := s.conn.QP().Stats().Sent.FPDUs; uint64(len(trailers)) < sent {
			t.Errorf("the capture has %d of the %s side's %d FPDUs", len(trailers), name, sent)
		}
		if narrow && f.atEdge < 20 {
			t.Errorf("the window was to hold the %s side back, but did so only %d times", name, f.atEdge)
		}
		if cuts := f.cuts(trailers); len(cuts) > 0 {
			t.Errorf("%d segments of the %s side end inside a trailer; the first: %s", len(cuts), name, cuts[0])
		}
	}
}

// configure also keeps a busy machine from provoking the two cuts that the kernel
// makes beyond a sender's reach: segments shortened by SACK options, and the probe
// into a small window when the retransmission timeout has passed.
func (p path) configure(t *testing.T, h *labtest.Host) {
	h.DisableOffloads("eth0")
	h.Sysctl("net.ipv4.tcp_sack", "0")
	if p.rmem == "" {
		return
	}
	h.Sysctl("net.ipv4.tcp_rmem", p.rmem)
	h.Sysctl("net.ipv4.tcp_moderate_rcvbuf", "0")
	routes, err := h.Netlink.RouteList(h.Link("eth0"), netlink.FAMILY_V4)
	labtest.Check(t, err)
	for _, r := range routes {
		r.RtoMin, r.RtoMinLock = int((5 * time.Second).Milliseconds()), true
		labtest.Check(t, h.Netlink.RouteReplace(&r))
	}
}

var mixes = []mix{
	{name: "pipelined Sends of 1, 2 and 3 bytes", count: 6000, chain: 200, batched: true, next: func(r *rand.Rand, _ int) (transport.Op, int) {
		return transport.Send, 1 + r.IntN(3)
	}},
	{name: "tiny Sends, posted one by one", count: 2000, chain: 1, next: func(r *rand.Rand, _ int) (transport.Op, int) {
		return transport.Send, 1 + r.IntN(3)
	}},
	{name: "random operations and sizes", count: 1500, chain: 7, next: func(r *rand.Rand, _ int) (transport.Op, int) {
		return []transport.Op{transport.Send, transport.Write, transport.Read}[r.IntN(3)], r.IntN(4 << r.IntN(12))
	}},
	{name: "Sends of about one segment", count: 400, chain: 50, next: func(_ *rand.Rand, n int) (transport.Op, int) {
		return transport.Send, 1100 + n
	}},
	{name: "bulk Writes", count: 4, chain: 1, batched: true, next: func(_ *rand.Rand, n int) (transport.Op, int) {
		return transport.Write, 400_000 + n
	}},
	{name: "bulk Reads", count: 4, chain: 1, batched: true, next: func(_ *rand.Rand, n int) (transport.Op, int) {
		return transport.Read, 400_000 + n
	}},
}
