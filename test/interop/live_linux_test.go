//go:build interop

package interop

import (
	"bytes"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

var record = flag.Bool("record", false, "rewrite the recorded exchanges in testdata")

// A host's address is one of these and a digit.
const ipv4, ipv6 = "192.0.2.", "2001:db8::"

// A lab is a guest, and what runs on the host that faces it.
type lab struct {
	*guest
	capture *labtest.Capture
	sockets map[string]string // by way in
	port    uint16            // the last that was used
}

var ways = []string{"embedded", "daemon"}

// TestLinux boots each variant of siw once, and runs its rows against it.
func TestLinux(t *testing.T) {
	for _, variant := range []string{"stock", "p2p", "crc", "rev1", "gso"} {
		t.Run(variant, func(t *testing.T) {
			labtest.Run(t, func(t *testing.T, self *labtest.Host) {
				labtest.Build(t, "cmd/cmctl")
				l := &lab{guest: boot(t, self, variant), port: 7000}
				l.capture = self.Capture(tap)
				l.sockets = map[string]string{"daemon": rig.Daemon(t, self, labtest.Build(t, "cmd/warpcmd"))}
				for _, r := range rows {
					if r.variant == variant {
						t.Run(r.name, func(t *testing.T) { l.testRow(t, r) })
					}
				}
				if variant == "stock" || variant == "gso" {
					t.Run("large-segments", func(t *testing.T) { l.testLargeSegments(t, variant == "gso") })
				}
				if variant == "stock" {
					t.Run("in-a-row", l.testInARow)
					t.Run("python", l.testPython)
					t.Run("sizes", func(t *testing.T) { l.testSizes(t, ways, 64, 1500, 9000, 65535) })
				} else {
					t.Run("sizes", func(t *testing.T) { l.testSizes(t, ways[:1], 65535) })
				}
			})
		})
	}
}

func (l *lab) testRow(t *testing.T, r row) {
	for _, way := range ways {
		t.Run(way, func(t *testing.T) {
			tr, _ := l.run(t, r.exchange, way, ipv4)
			if request, reply := handshake(tr[0].data), handshake(tr[1].data); request != r.request || reply != r.reply {
				t.Errorf("the request is %q and the reply %q, want %q and %q", request, reply, r.request, r.reply)
			}
			if *record && way == ways[0] && !t.Failed() {
				text := fmt.Sprintf("# siw (%s) on %s\n%v", r.variant, l.versions, tr)
				labtest.Check(t, os.WriteFile(r.file(), []byte(text), 0o644))
			}
		})
	}
}

// testInARow gives siw every chance to overlook a prompt first FPDU.
func (l *lab) testInARow(t *testing.T) {
	const connections = 40
	nudged := 0
	for range connections {
		if _, nudges := l.run(t, rping(client, 64), "embedded", ipv4); nudges > 0 {
			nudged++
		}
	}
	t.Logf("%d of %d connections were nudged", nudged, connections)
}

func (l *lab) testSizes(t *testing.T, ways []string, sizes ...int) {
	for _, mtu := range []int{1500, 9000} {
		l.setMTU(t, mtu)
		for _, network := range []struct{ name, prefix string }{{"ipv4", ipv4}, {"ipv6", ipv6}} {
			for _, way := range ways {
				for _, r := range []role{client, server} {
					for _, size := range sizes {
						t.Run(fmt.Sprintf("mtu%d-%s-%s-%s-%d", mtu, network.name, way, r, size), func(t *testing.T) {
							tr, _ := l.run(t, rping(r, size), way, network.prefix)
							checkLongestFPDU(t, tr, size, mtu)
						})
					}
				}
			}
		}
	}
}

// testLargeSegments has warpcm ask for them. Only a siw that asks first may get them,
// since every one repeats the flag in its reply.
func (l *lab) testLargeSegments(t *testing.T, siwAsks bool) {
	const size, mtu = 65535, 1500
	for _, way := range ways {
		for _, r := range []role{client, server} {
			tr, _ := l.run(t, rping(r, size, "--large-segments"), way, ipv4)
			if !siwAsks || r == client {
				checkLongestFPDU(t, tr, size, mtu)
			} else if n := longestFPDU(tr); n != 64772 {
				t.Errorf("%s: the longest FPDU to a siw that asked has %d bytes", way, n)
			}
		}
	}
}

// longestFPDU returns the size of the longest that warpcm sent.
func longestFPDU(tr transcript) (longest int) {
	for _, m := range tr[2:] {
		if !m.linux {
			longest = max(longest, len(m.data))
		}
	}
	return longest
}

// checkLongestFPDU checks that warpcm's FPDUs fit the link, and use it.
func checkLongestFPDU(t *testing.T, tr transcript, size, mtu int) {
	const leastHeaders, mostHeaders = 40, 80 // of IP and TCP
	if longest := longestFPDU(tr); longest > mtu-leastHeaders || longest < min(size, mtu-mostHeaders) {
		t.Errorf("warpcm's longest FPDU has %d bytes, for pings of %d at MTU %d", longest, size, mtu)
	}
}

// nextSide returns a side whose listener has a new port, in the guest if warpcm is active.
func (l *lab) nextSide(t *testing.T, active bool, way, prefix string) side {
	l.port++
	listener := netip.MustParseAddr(prefix + "1")
	if active {
		listener = listener.Next()
	}
	return side{l.host.For(t), l.sockets[way], netip.AddrPortFrom(listener, l.port)}
}

// filler puts the listener's address in place of a command's ADDR and PORT.
func (s side) filler() *strings.Replacer {
	return strings.NewReplacer("ADDR", s.addr.Addr().String(), "PORT", strconv.Itoa(int(s.addr.Port())))
}

// run carries out an exchange, and checks both sides' results and the wire.
func (l *lab) run(t *testing.T, e exchange, way, prefix string) (tr transcript, nudges int) {
	s := l.nextSide(t, e.active, way, prefix)
	t.Cleanup(func() {
		if t.Failed() {
			tr, nudges := transcribe(l.frames(t), s.addr)
			t.Logf("on the wire, apart from %d nudges:\n%.4000s", nudges, tr)
		}
	})

	var wait func() string
	startLinux := func() { wait = l.start(t, s.filler().Replace(e.linux)) }
	if e.active {
		startLinux()
		l.awaitListener(t, l.port)
	}
	e.ours(t, s, startLinux)
	out := "\n" + wait()
	for _, line := range e.prints {
		if !strings.Contains(out, "\n"+line+"\n") {
			t.Errorf("Linux did not print %.80q", line)
		}
	}

	tr, nudges = transcribe(l.frames(t), s.addr)
	checkFPDUs(t, tr)
	return tr, nudges
}

// checkFPDUs checks that a connection was set up, and that nothing went wrong on it.
func checkFPDUs(t *testing.T, tr transcript) {
	if len(tr) < 2 {
		t.Fatal("the capture lacks the handshake")
	}
	for n, m := range tr[2:] {
		if m.opcode() == opTerminate {
			t.Errorf("FPDU %d is a Terminate", n)
		}
		if !bytes.Equal(m.data, tr.seal(m.data)) {
			t.Errorf("FPDU %d has a wrong CRC field", n)
		}
	}
}

func (l *lab) frames(t *testing.T) []netlab.Frame {
	frames, err := l.capture.Capture.Frames()
	labtest.Check(t, err)
	return frames
}
