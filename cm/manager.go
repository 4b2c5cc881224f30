package cm

import (
	"context"
	"io"
	"net/netip"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/local"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// Config holds the settings of a manager that works in this process. The zero
// Config is the default.
type Config struct {
	Resolver resolver.Config
}

// A Manager makes connections. One is enough for a program, and sharing it
// shares its cache of routes and neighbours.
type Manager struct {
	backend      backend.Backend
	stopWatching func()
	close        func() error // shutdown, run once

	// starting is read-locked while a queue pair is started and entered in
	// conns. Closing and the removal of a port lock it, before mu.
	starting sync.RWMutex

	mu      sync.Mutex // guards the fields below; a queue pair's lock comes before it
	closed  bool       // written under starting too, so either lock will do to read it
	setUps  map[*setUp]struct{}
	conns   map[*Conn]struct{}
	handles map[io.Closer]struct{} // listeners and bindings
}

// Open returns a manager that does all its work in this process. It needs
// Linux, and no privilege. The caller must close it.
func Open(cfg Config) (*Manager, error) {
	b, err := local.Open(cfg.Resolver)
	if err != nil {
		return nil, err
	}
	return newManager(b), nil
}

func init() {
	backend.NewManager = func(b backend.Backend) any { return newManager(b) }
	backend.ListenerDone = func(l any) <-chan struct{} { return l.(*Listener).done }
}

// newManager returns a manager that owns b.
func newManager(b backend.Backend) *Manager {
	m := &Manager{backend: b, setUps: map[*setUp]struct{}{}, conns: map[*Conn]struct{}{}, handles: map[io.Closer]struct{}{}}
	m.close = sync.OnceValue(m.shutdown)
	m.stopWatching = b.WatchPorts(m.portChanged)
	return m
}

// Close fails whatever is still being set up with cmerr.Closed, closes the
// manager's listeners and bindings, and closes its connections in order and
// waits for them. Further calls wait for the first.
func (m *Manager) Close() error { return m.close() }

func (m *Manager) shutdown() error {
	m.starting.Lock()
	m.mu.Lock()
	m.closed = true
	for s := range m.setUps {
		s.ctx.Cancel(nil)
	}
	conns, handles := m.conns, m.handles
	m.conns, m.handles = nil, nil
	m.mu.Unlock()
	m.starting.Unlock()

	for h := range handles {
		_ = h.Close()
	}
	var closing sync.WaitGroup
	for c := range conns {
		closing.Go(func() { _ = c.Close() }) // each reports its own end
	}
	closing.Wait()
	m.stopWatching()
	return m.backend.Close()
}

// Resolve returns the port, source address and next hop that a connection to
// dst would use, with the next hop's hardware address.
func (m *Manager) Resolve(ctx context.Context, dst netip.Addr, q resolver.Query) (resolver.Path, error) {
	return m.backend.Resolve(ctx, dst, q)
}

// Ports lists the local network ports, in order of index.
func (m *Manager) Ports(ctx context.Context) ([]routing.Port, error) {
	return m.backend.Ports(ctx)
}

// WatchPorts calls f, in order, whenever a port appears, changes or vanishes,
// until stop is called or the manager is closed. f must not block.
func (m *Manager) WatchPorts(f func(resolver.PortEvent)) (stop func()) {
	return m.backend.WatchPorts(f)
}

// Neighbors lists the cached hardware addresses beside the kernel's.
func (m *Manager) Neighbors(ctx context.Context) ([]resolver.Neighbor, error) {
	return m.backend.Neighbors(ctx)
}

// FlushNeighbors drops addr from the cache, or everything if addr is the zero
// Addr, and returns how many entries it dropped. The kernel's table is not
// touched.
func (m *Manager) FlushNeighbors(ctx context.Context, addr netip.Addr) (int, error) {
	return m.backend.FlushNeighbors(ctx, addr)
}

// portChanged ends the connections of a port that has vanished. TCP alone
// would wait for the dead-peer limit.
func (m *Manager) portChanged(e resolver.PortEvent) {
	if e.Change != resolver.PortRemoved {
		return
	}
	m.starting.Lock()
	defer m.starting.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	for s := range m.setUps {
		s.lostPorts = append(s.lostPorts, e.Port.Index)
	}
	for c := range m.conns {
		if c.info.Path.PortIndex == e.Port.Index {
			go c.qp.Abort(c.portRemoved())
		}
	}
}

// hold makes h close with the manager. If that is too late, it closes h now.
func (m *Manager) hold(h io.Closer) error {
	m.mu.Lock()
	closed := m.closed
	if !closed {
		m.handles[h] = struct{}{}
	}
	m.mu.Unlock()
	if closed {
		_ = h.Close()
		return backend.ManagerClosed(cmerr.PhaseBind)
	}
	return nil
}

func (m *Manager) release(h io.Closer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.handles, h)
}
