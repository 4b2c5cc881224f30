//go:build interop

package interop

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/packet"
	"github.com/warpcm/warpcm/test/internal/rig"
	"github.com/warpcm/warpcm/transport"
)

// A moment says when an attempt is ended.
type moment string

const (
	onceEstablished moment = "established"   // as soon as our side is
	duringSetUp     moment = "during-set-up" // at one of several times, up to that of a whole set-up
	afterRequest    moment = "after-request" // the same, but counted from the request
	beforeReply     moment = "before-reply"  // the server is stopped, and replies only afterwards
)

const (
	leastEnded = 200  // connections that must have offered the guest a nop
	lastPing   = 9000 // bytes, which is more than the server buffers of its output
)

// A responder is rping's persistent server in a guest.
type responder struct {
	*guest
	capture *labtest.Capture
	addr    netip.AddrPort
	pid     string        // in the guest
	setUp   time.Duration // what one takes
}

// TestLinuxSurvivesEarlyEnds ends connections at once, in every way. A stock
// kernel hits a BUG if the stream ends after a request that offered a nop, and
// before siw has reported the connection established. One that ends before siw
// has accepted it can take the listener with it.
func TestLinuxSurvivesEarlyEnds(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		labtest.Build(t, "cmd/cmctl")
		sockets := map[string]string{"daemon": rig.Daemon(t, self, labtest.Build(t, "cmd/warpcmd"))}
		boot(t, self, "stock").startResponder(t).testRoutes(t, sockets, leastEnded, routes)
	})
}

func (g *guest) startResponder(t *testing.T) *responder {
	r := &responder{guest: g, addr: netip.MustParseAddrPort(ipv4 + "2:7174"), capture: g.host.For(t).Capture(tap)}
	// The server is never killed, since a kernel can fail at that too.
	out := r.start(t, fmt.Sprintf("rping -s -P -v -S %d -a %v -p %d >/tmp/rping 2>&1 & echo $!", lastPing, r.addr.Addr(), r.addr.Port()))()
	r.pid, _, _ = strings.Cut(out, "\n")
	r.awaitListener(t, r.addr.Port())
	r.timeSetUp(t)
	return r
}

// testRoutes ends connections by each route, and checks that no fewer than least
// sent a request. The server must then still answer a ping.
func (r *responder) testRoutes(t *testing.T, sockets map[string]string, least int, routes []route) {
	timed, _ := r.connections(t)

	for _, route := range routes {
		for _, way := range route.ways {
			for _, m := range route.moments {
				if !t.Run(fmt.Sprintf("%s/%s/%s", route.name, way, m), func(t *testing.T) {
					for n := range route.times {
						share := float64(n+1) / float64(route.times+1)
						r.endEarly(t, side{r.host.For(t), sockets[way], r.addr}, route.open, m, share)
					}
				}) {
					t.Fatalf("the end of rping's output:\n%s", r.start(t, "tail -20 /tmp/rping")())
				}
			}
		}
	}

	requests, _ := r.connections(t)
	requests -= timed
	t.Logf("%d connections sent a request", requests)
	if requests < least {
		t.Errorf("that is fewer than %d", least)
	}
	// The second ping pushes the first out of the server's buffer.
	e := rping(client, lastPing)
	e.ours(t, side{r.host.For(t), "", r.addr}, nil)
	labtest.Eventually(t, func() error {
		if out := r.start(t, "cat /tmp/rping")(); !strings.Contains(out, e.prints[0]+"\n") {
			return fmt.Errorf("Linux did not print the ping, but:\n%s", out[max(len(out)-2000, 0):])
		}
		return nil
	})
}

// timeSetUp finds the span over which to spread the ends of unfinished set-ups.
// Its connections hear from the guest before they close.
func (r *responder) timeSetUp(t *testing.T) {
	m := rig.Manager(t, "")
	r.setUp = labtest.Patience
	for range 5 {
		start := time.Now()
		conn, err := m.Dial(rig.Context(t), r.addr.String(), cm.Params{})
		labtest.Check(t, err)
		r.setUp = min(r.setUp, time.Since(start))
		labtest.Check(t, conn.Read(rig.Context(t), nil, transport.Remote{}))
		labtest.Check(t, conn.Close())
		r.awaitQuiet(t)
	}
	t.Logf("a set-up takes %v", r.setUp)
}

// endEarly makes one attempt and ends it. Where the moment leaves a choice, share
// is how far into a set-up that is.
func (r *responder) endEarly(t *testing.T, s side, open opener, m moment, share float64) {
	const lead = 200 * time.Millisecond                            // for the request to leave, and for an end to take effect
	delay := time.Duration(share * share * 1.5 * float64(r.setUp)) // the first steps are the shortest
	if m == beforeReply {
		r.start(t, "kill -STOP "+r.pid)()
		delay = 3 * lead // a busy guest can be late to answer the SYN
	}
	before, _ := r.connections(t)
	a := open(t, s, delay)
	if m == afterRequest || m == beforeReply {
		r.await(t, "no request was sent", func(requests, _ int) bool { return requests > before })
	}
	switch m {
	case onceEstablished:
		labtest.Check(t, a.settled())
		a.end()
	case duringSetUp, afterRequest:
		time.Sleep(delay)
		a.end()
		time.Sleep(2 * r.setUp) // a daemon may be yet to send the SYN
	case beforeReply:
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			a.end()
		}()
		defer func() { <-ended }()
		time.Sleep(lead)
		r.start(t, "kill -CONT "+r.pid)()
	}
	r.awaitQuiet(t)
}

// awaitQuiet waits for every connection to be over. rping's server can set up only
// one at a time.
func (r *responder) awaitQuiet(t *testing.T) {
	r.await(t, "a connection is still open", func(_, open int) bool { return open == 0 })
}

func (r *responder) await(t *testing.T, otherwise string, done func(requests, open int) bool) {
	labtest.Eventually(t, func() error {
		if fault := kernelFault.FindString(r.qemu.Stdout()); fault != "" {
			t.Fatalf("the guest's kernel reports %q", fault)
		}
		if !done(r.connections(t)) {
			return errors.New(otherwise)
		}
		return nil
	})
}

// connections counts the MPA requests so far, and the TCP connections that have
// seen neither a reset nor the guest's FIN.
func (r *responder) connections(t *testing.T) (requests, open int) {
	frames, err := r.capture.Capture.Frames()
	labtest.Check(t, err)
	type stage uint8
	const synSent, accepted, requested stage = 1, 2, 3
	live := make(map[netip.AddrPort]stage)
	for _, f := range frames {
		switch seg := packet.Parse(f.Data); {
		case seg.To == r.addr && seg.SYN:
			live[seg.From] = synSent
		case seg.From == r.addr && seg.SYN && live[seg.To] == synSent:
			live[seg.To] = accepted
		case seg.From == r.addr && seg.RST && live[seg.To] == synSent:
			t.Fatal("the guest refuses connections, so its listener has gone")
		case seg.To == r.addr && live[seg.From] == accepted && bytes.HasPrefix(seg.Payload, []byte("MPA ID Req Frame")):
			live[seg.From] = requested
			requests++
		case seg.To == r.addr && seg.RST:
			delete(live, seg.From)
		case seg.From == r.addr && (seg.RST || seg.FIN):
			delete(live, seg.To)
		}
	}
	return requests, len(live)
}
