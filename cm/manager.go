package cm

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/local"
	"github.com/warpcm/warpcm/internal/trace"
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
	backend  backend.Backend
	registry *backend.Registry // the backend's: it holds the set-ups and connections
	streams  *local.Handshaker // for connections that the backend cannot take
	close    func() error      // shutdown, run once

	mu      sync.Mutex             // guards handles
	handles map[io.Closer]struct{} // listeners and bindings; nil once closed
}

// Open returns a manager that does all its work in this process. It needs
// no privilege. The caller must close it.
//
// On Linux the manager works in the network namespace of the thread that calls Open,
// whichever goroutine uses it later. Only host names are looked up in the process's.
func Open(cfg Config) (*Manager, error) {
	b, err := local.Open(cfg.Resolver)
	if err != nil {
		return nil, err
	}
	return NewManager(b), nil
}

// NewManager returns a manager that owns b. It is for package client: programs
// call [Open] or client.Open, and cannot name the argument's type.
func NewManager(b backend.Backend) *Manager {
	m := &Manager{backend: b, registry: b.Registry(), streams: local.NewHandshaker(b.Registry()), handles: map[io.Closer]struct{}{}}
	m.close = sync.OnceValue(m.shutdown)
	return m
}

// Close fails whatever is still being set up with cmerr.Closed, closes the
// manager's listeners and bindings, and closes its live connections as
// [Conn.Close] does, all at once. It returns their errors, joined: nil means that
// none of those connections lost anything.
//
// It waits until every socket of the manager is closed, so a program may exit
// right after it. That includes the sockets of aborted connections and of dials
// that have failed, which stay open for up to 4 seconds for the peer's sake.
// Further calls wait for the first, and return the same.
func (m *Manager) Close() error { return m.close() }

func (m *Manager) shutdown() error {
	defer trace.Flush()
	m.registry.Shut()
	m.mu.Lock()
	handles := m.handles
	m.handles = nil
	m.mu.Unlock()
	var closing sync.WaitGroup // each listener may wait for a daemon, and those waits must not add up
	for h := range handles {
		closing.Go(func() { _ = h.Close() })
	}
	closing.Wait()

	qps := m.registry.CloseQPs()
	m.registry.Wait() // first, so that a daemon hears how the connections ended
	var errs []error
	for _, qp := range qps {
		errs = append(errs, qp.Loss())
	}
	return errors.Join(append(errs, m.backend.Close())...)
}

// Resolve returns the port, source address and next hop that a connection to
// dst would use, with the next hop's hardware address. If ctx has a deadline, it
// asks a silent next hop until then; see [resolver.Resolver.Resolve].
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

// addHandle makes h close with the manager. If that is too late, it closes h now.
func (m *Manager) addHandle(h io.Closer) error {
	m.mu.Lock()
	closed := m.handles == nil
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

func (m *Manager) removeHandle(h io.Closer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.handles, h)
}
