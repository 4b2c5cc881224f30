package local

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"strings"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/namespace"
	"github.com/warpcm/warpcm/internal/tcpinfo"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// A Backend sets up connections in this process. It implements
// [backend.Backend].
//
// Locks are taken in the order listener.mu, request.mu, the registry's.
type Backend struct {
	*Handshaker

	// Netpoll, which may be set before the first use, has Go's netpoller watch the sockets
	// of handshakes. That wakes fewer threads where the calls come from there too, as gRPC's do.
	Netpoll bool

	resolver *resolver.Resolver
	ports    *backend.PortWatch
	netns    *namespace.Namespace // where every socket is made
}

// Open returns a backend with a resolver of its own, for the calling thread's network
// namespace. The caller must close it.
func Open(cfg resolver.Config) (*Backend, error) {
	r, err := resolver.New(cfg)
	if err != nil {
		return nil, err
	}
	registry := backend.NewRegistry()
	b := &Backend{Handshaker: NewHandshaker(registry), resolver: r, ports: backend.NewPortWatch(registry), netns: namespace.Current()}
	if err := b.watchPorts(); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Resolver returns the backend's resolver, which closes with it.
func (b *Backend) Resolver() *resolver.Resolver { return b.resolver }

// Sysctl returns a setting of the backend's network namespace, such as
// "ipv4/tcp_syn_retries", or "" if it cannot be read.
func (b *Backend) Sysctl(name string) string {
	var text []byte
	_ = b.netns.Do(func() (err error) { text, err = os.ReadFile("/proc/sys/net/" + name); return err })
	return strings.TrimSpace(string(text))
}

// FindTCP is [tcpinfo.Find] for a link, in the backend's network namespace.
func (b *Backend) FindTCP(link *backend.Info) (info tcpinfo.Info, uid uint32, err error) {
	err = b.netns.Do(func() (err error) {
		info, uid, err = tcpinfo.Find(link.Local, link.Remote, cmp.Or(link.Device, link.Path.PortIndex))
		return err
	})
	return info, uid, err
}

// Registry implements [backend.Backend].
func (b *Backend) Registry() *backend.Registry { return b.registry }

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	b.registry.Shut()
	b.registry.Wait()
	b.netns.Close()
	return b.resolver.Close()
}

// Resolve implements [backend.Backend].
func (b *Backend) Resolve(ctx context.Context, dst netip.Addr, q resolver.Query) (resolver.Path, error) {
	q.Unbound = true // as Connect leaves a socket that is given no source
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
