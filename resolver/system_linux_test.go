package resolver

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/routing"
)

// A refusing system is the real kernel, but for the features that it refuses.
type refusing struct {
	system
	features atomic.Uint32
	err      error
}

func refuse[T any](s *refusing, f feature, answer func() (T, error)) (none T, err error) {
	if feature(s.features.Load())&f != 0 {
		return none, s.err
	}
	return answer()
}

func (s *refusing) Route(f routing.Flow) (routing.Route, error) {
	return refuse(s, featureRoutes, func() (routing.Route, error) { return s.system.Route(f) })
}

func (s *refusing) Neighbor(portIndex int, addr netip.Addr) (routing.Neighbor, error) {
	return refuse(s, featureNeighbor, func() (routing.Neighbor, error) { return s.system.Neighbor(portIndex, addr) })
}

func (s *refusing) Watch(report func(routing.Change)) (monitor, error) {
	return refuse(s, featureChanges, func() (monitor, error) { return s.system.Watch(report) })
}

func (s *refusing) Rules() (*routing.Rules, error) { return refuse(s, featureRules, s.system.Rules) }
func (s *refusing) Ports() ([]routing.Port, error) { return refuse(s, featurePorts, s.system.Ports) }

func (s *refusing) Neighbors() ([]routing.Neighbor, error) {
	return refuse(s, featureNeighbors, s.system.Neighbors)
}

func (s *refusing) open() (_ system, kernel *routing.Kernel, err error) {
	kernel, err = routing.Open()
	s.system = native{kernel}
	return s, kernel, err
}

func refusal(errno syscall.Errno) error { return cmerr.Wrap(errno, cmerr.PhaseRoute, "asking") }

func refuses(f feature, err error) opener {
	s := &refusing{err: err}
	s.features.Store(uint32(f))
	return s.open
}

// A logBook keeps the lines of a log.
type logBook struct {
	mu    sync.Mutex
	lines []string
}

func (l *logBook) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(b))
	return len(b), nil
}

// want checks that the log has one line, which says that the system refuses
// what, or none if what is empty.
func (l *logBook) want(t *testing.T, what string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) != min(len(what), 1) || what != "" && !strings.Contains(l.lines[0], "refuses "+what+", so") {
		t.Errorf("the log is %q, and should tell once of %q", l.lines, what)
	}
}

func openWith(t *testing.T, h *labtest.Host, open opener) (*Resolver, *logBook) {
	log := new(logBook)
	return openOn(t, h, Config{Logger: slog.New(slog.NewTextHandler(log, nil))}, open), log
}

func TestPortableAndRefusingSystems(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		open               opener
		gateways, hardware bool // it still knows these
		notice             string
	}{
		"portable": {open: func() (system, *routing.Kernel, error) { return nil, nil, nil }},
		"no netlink": {
			open:   func() (system, *routing.Kernel, error) { return nil, nil, refusal(syscall.EAFNOSUPPORT) },
			notice: "route look-ups, the policy rules, the neighbour table and change notifications",
		},
		"no request": {
			refuses(nativeFeatures, refusal(syscall.EACCES)), false, false,
			"route look-ups, the table of links and the neighbour table",
		},
		"no notifications": {refuses(featureChanges, refusal(syscall.EPERM)), true, true, "change notifications"},
		"no routes":        {refuses(featureRoutes, cmerr.New(cmerr.NoRoute, cmerr.PhaseRoute, "%w", syscall.EINVAL)), false, true, "route look-ups"},
		"no rules":         {refuses(featureRules, refusal(syscall.EPERM)), true, true, "the policy rules"},
		"no links":         {refuses(featurePorts, refusal(syscall.EACCES)), true, true, "the table of links"},
		"no single entry":  {refuses(featureNeighbor, refusal(syscall.EOPNOTSUPP)), true, true, "single neighbour look-ups"},
		"no neighbours":    {refuses(featureNeighbor|featureNeighbors, refusal(syscall.EACCES)), true, false, "the neighbour table"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, peer := pair(t)
			labtest.Veth(host, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.1/24"}}, peer, netlab.Port{Name: "eth1", Addrs: []string{"198.51.100.2/24"}})
			peer.IP("address add 203.0.113.9/32 dev lo")
			peer.Listen(":7174")
			host.IP("route add 203.0.113.0/24 via 192.0.2.2")
			r, log := openWith(t, host, tt.open)
			removed := make(chan string, 8)
			_, stop, err := r.WatchPorts(func(e PortEvent) {
				if e.Change == PortRemoved {
					removed <- e.Port.Name
				}
			})
			labtest.Check(t, err)
			defer stop()

			for dst, source := range map[netip.Addr]string{peer4: "192.0.2.1", peer6: "2001:db8::1"} {
				p := mustResolve(t, r, dst, Query{})
				if p.Port != "eth0" || p.Source != ip(source) || p.NextHop != dst || p.MTU != 1500 ||
					(p.HardwareAddr == peerMAC) != tt.hardware || (p.Origin == OriginNone) == tt.hardware {
					t.Errorf("the path to %v is %+v", dst, p)
				}
			}
			far := netip.AddrPortFrom(ip("203.0.113.9"), peerPort)
			wantConnect := func(q Query, port, source, gateway string) {
				t.Helper()
				labtest.Check(t, host.Do(func() error {
					conn, before, after, err := connect(t.Context(), r, far, q)
					if err != nil {
						return err
					}
					for _, p := range []Path{before, after} {
						if p.Port != port || p.Source != ip(source) || (p.NextHop == ip(gateway)) != tt.gateways || p.NextHop.IsValid() != tt.gateways {
							t.Errorf("the path is %+v, and should leave by %s", p, port)
						}
					}
					return conn.Close()
				}))
			}
			wantConnect(Query{}, "eth0", "192.0.2.1", "192.0.2.2")
			host.IP("route replace 203.0.113.0/24 via 198.51.100.2") // the very next connect must see this
			wantConnect(Query{}, "eth1", "198.51.100.1", "198.51.100.2")
			host.IP("route add 203.0.113.0/24 via 192.0.2.2 table 7")
			host.IP("rule add fwmark 7 table 7")
			wantConnect(Query{Mark: 7}, "eth0", "192.0.2.1", "192.0.2.2")

			// Nothing stays stale, even if nobody connects.
			mustResolve(t, r, far.Addr(), Query{})
			host.IP("neighbor replace 192.0.2.2 lladdr " + movedMAC.String() + " dev eth0")
			host.IP("link delete eth1")
			resolveUntil(t, r, far.Addr(), Query{}, func(_ Path, err error) bool { return errors.Is(err, cmerr.NoRoute) })
			resolveUntil(t, r, peer4, Query{}, func(p Path, err error) bool { return err == nil && (p.HardwareAddr == movedMAC) == tt.hardware })
			labtest.Eventually(t, func() error {
				if len(removed) == 0 {
					return errors.New("the watcher has not heard that eth1 is gone")
				}
				return nil
			})
			if name := <-removed; name != "eth1" || len(removed) > 0 {
				t.Errorf("the watcher was told that %s and %d more were removed", name, len(removed))
			}
			_, err = r.Neighbors()
			labtest.Check(t, err)
			log.want(t, tt.notice)
		})
	}
}

func TestRefusalAfterOpening(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	s := &refusing{err: refusal(syscall.EPERM)}
	r, log := openWith(t, host, s.open)
	log.want(t, "")
	s.features.Store(uint32(featureRoutes))
	for _, dst := range []netip.Addr{peer4, peer6} {
		if p := mustResolve(t, r, dst, Query{}); p.Port != "eth0" || p.HardwareAddr != peerMAC {
			t.Errorf("the path is %+v", p)
		}
	}
	log.want(t, "route look-ups")
}

// A route that forbids, a loopback port that is down and a shortage of memory
// fail as a refusal might, and must not be taken for one.
func TestWhatIsNoRefusal(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	batch(t, host, "link set lo down", "route add prohibit default")
	r, log := openWith(t, host, refuses(0, nil))
	_, err := r.Resolve(t.Context(), ip("203.0.113.9"), Query{})
	wantError(t, err, cmerr.NoRoute, cmerr.PhaseRoute, "prohibit")
	log.want(t, "")

	r, log = openWith(t, host, refuses(featureRoutes, refusal(syscall.ENOBUFS)))
	_, err = r.Resolve(t.Context(), peer4, Query{})
	wantError(t, err, cmerr.Limit, cmerr.PhaseRoute, "asking")
	log.want(t, "")
}

// Without notifications, a caller must not wait for its next request before it
// sees that the neighbour has answered.
func TestNeighborPollerWakesThoseWhoWait(t *testing.T) {
	t.Parallel()
	host, _ := pair(t)
	r, _ := openWith(t, host, refuses(featureChanges, refusal(syscall.EPERM)))
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	woken := make(chan hop, 1)
	want := hop{host.Link("eth0").Attrs().Index, peer4}
	p := &neighborPoller{system: r.system.(*neighborPoller).system, wake: func(h hop) { woken <- h }}
	_, err := p.Neighbor(want.portIndex, want.addr)
	labtest.Check(t, err)
	select {
	case got := <-woken:
		if got != want {
			t.Errorf("woke %v, want %v", got, want)
		}
	case <-ctx.Done():
		t.Error("nobody was woken")
	}
}

func TestDefaultLoggerIsToldOnceInAProcess(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, _ *labtest.Host) {
		labtest.CheckLeaks(t)
		log := new(logBook)
		slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
		for range 3 {
			r, err := newResolver(Config{}, refuses(featureChanges, refusal(syscall.EPERM)))
			labtest.Check(t, err)
			labtest.Check(t, r.Close())
		}
		log.want(t, "change notifications")
	})
}
