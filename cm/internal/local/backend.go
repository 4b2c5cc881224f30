package local

import (
	"context"
	"net/netip"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// A Backend sets up connections in this process. It implements
// [backend.Backend].
//
// Locks are taken in the order listener.mu, request.mu, the registry's.
type Backend struct {
	*Handshaker
	resolver *resolver.Resolver
	ports    portWatch
}

// Open returns a backend with a resolver of its own. The caller must close it.
func Open(cfg resolver.Config) (*Backend, error) {
	r, err := resolver.New(cfg)
	if err != nil {
		return nil, err
	}
	b := &Backend{Handshaker: NewHandshaker(backend.NewRegistry()), resolver: r}
	if err := b.watchPorts(); err != nil {
		r.Close()
		return nil, err
	}
	return b, nil
}

// Resolver returns the backend's resolver, which closes with it.
func (b *Backend) Resolver() *resolver.Resolver { return b.resolver }

// Registry implements [backend.Backend].
func (b *Backend) Registry() *backend.Registry { return b.registry }

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	b.registry.Shut()
	b.registry.Wait()
	return b.resolver.Close()
}

// Resolve implements [backend.Backend].
func (b *Backend) Resolve(ctx context.Context, dst netip.Addr, q resolver.Query) (resolver.Path, error) {
	return b.resolver.Resolve(ctx, dst, q)
}

// Ports implements [backend.Backend].
func (b *Backend) Ports(context.Context) ([]routing.Port, error) { return b.resolver.Ports() }

// Neighbors implements [backend.Backend].
func (b *Backend) Neighbors(context.Context) ([]resolver.Neighbor, error) {
	return b.resolver.Neighbors()
}

// FlushNeighbors implements [backend.Backend].
func (b *Backend) FlushNeighbors(_ context.Context, addr netip.Addr) (int, error) {
	if err := b.registry.Check(cmerr.PhaseNeighbor); err != nil {
		return 0, err
	}
	return b.resolver.Flush(addr), nil
}
