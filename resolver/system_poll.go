package resolver

import (
	"net/netip"
	"sync"
	"time"

	"github.com/warpcm/warpcm/routing"
)

const (
	// pollInterval bounds how long a change goes unseen that the system does
	// not announce.
	pollInterval = time.Second

	// neighborPollInterval is how often the system's entry is read while a
	// caller waits for a neighbour whose answer will not be announced.
	neighborPollInterval = 10 * time.Millisecond
)

// A poller is the monitor of a system that announces no changes. It reports
// that routes may have changed whenever it is asked, and ports once a second.
type poller struct {
	stop func()

	mu     sync.Mutex // keeps calls of report from overlapping
	report func(routing.Change)
}

func startPolling(report func(routing.Change)) *poller {
	stop, done := make(chan struct{}), make(chan struct{})
	p := &poller{report: report, stop: sync.OnceFunc(func() { close(stop); <-done })}
	go func() {
		defer close(done)
		for tick := time.Tick(pollInterval); ; {
			select {
			case <-tick:
				p.tell(routing.AddressChanged)
				p.Sync()
			case <-stop:
				return
			}
		}
	}()
	return p
}

func (p *poller) tell(kind routing.ChangeKind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report(routing.Change{Kind: kind})
}

func (p *poller) Sync() { p.tell(routing.RuleChanged) }

func (p *poller) Close() error {
	p.stop()
	return nil
}

// A neighborPoller is a system that announces no changes to neighbour entries.
// Shortly after an entry is found to have no address, it has those who wait for
// that neighbour read it again.
type neighborPoller struct {
	system
	wake    func(hop)
	pending sync.Map // the hops that have a timer
}

func (p *neighborPoller) Neighbor(portIndex int, addr netip.Addr) (routing.Neighbor, error) {
	n, err := p.system.Neighbor(portIndex, addr)
	if h := (hop{portIndex, addr}); err == nil && n.HardwareAddr.IsZero() && n.State != routing.NeighborNoARP {
		if _, pending := p.pending.LoadOrStore(h, nil); !pending {
			time.AfterFunc(neighborPollInterval, func() {
				p.pending.Delete(h)
				p.wake(h)
			})
		}
	}
	return n, err
}
