package cm

import (
	"cmp"
	"context"
	"net/netip"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/local"
)

// BindConfig holds the options that must be chosen before an address is
// claimed. The zero BindConfig is the default.
type BindConfig struct {
	Device    string // the only port to use, such as "eth0"
	ReuseAddr bool   // let later bindings share the address, until one listens
	IPv6Only  bool   // a wildcard address leaves IPv4 alone
}

// A Binding is a local address that has been claimed, and is not yet used. It
// serves one Dial or one Listen. Few programs need it: [Manager.Listen] and
// [Params.LocalAddr] bind by themselves.
type Binding struct {
	manager *Manager
	addr    netip.AddrPort
	config  BindConfig

	mu     sync.Mutex     // guards the fields below
	socket backend.Socket // nil once used or closed
	lent   bool           // a Dial or Listen has the socket, and will call takeBack
	closed bool
}

// Bind claims address, which is written as for [Manager.Listen]. Connections
// that were made on it before, live or in TIME_WAIT, are no obstacle.
func (m *Manager) Bind(ctx context.Context, address string, cfg BindConfig) (*Binding, error) {
	wanted, err := m.lookupLocal(ctx, address)
	if err != nil {
		return nil, err
	}
	socket, addr, err := m.backend.Bind(ctx, backend.BindSpec{
		Local:         wanted,
		SocketOptions: backend.SocketOptions{Device: cfg.Device},
		ReuseAddr:     cfg.ReuseAddr,
		IPv6Only:      cfg.IPv6Only,
	})
	if err != nil {
		return nil, err
	}
	b := &Binding{manager: m, addr: addr, config: cfg, socket: socket}
	if err := m.addHandle(b); err != nil {
		return nil, err
	}
	return b, nil
}

// Addr returns the address, with the port that was picked.
func (b *Binding) Addr() netip.AddrPort { return b.addr }

// Dial is [Manager.Dial] from this address, in place of p.LocalAddr. It tries
// only the first of a name's addresses. It uses the binding up, unless it fails
// with cmerr.Invalid or while it looks up the name (cmerr.PhaseName).
func (b *Binding) Dial(ctx context.Context, address string, p Params) (*Conn, error) {
	return b.manager.dial(ctx, address, &p, b)
}

// Listen is [Manager.Listen] on this address, with the binding's IPv6Only in
// place of cfg's. Unless it fails with cmerr.Invalid, it uses the binding up.
func (b *Binding) Listen(ctx context.Context, cfg ListenConfig) (*Listener, error) {
	spec, err := cfg.spec(b.addr)
	if err != nil {
		return nil, err
	}
	spec.IPv6Only = b.config.IPv6Only
	if spec.Bound, err = b.lend(&spec.SocketOptions); err != nil {
		return nil, err
	}
	l, err := b.manager.listen(ctx, spec)
	b.takeBack(err)
	return l, err
}

// lend returns the socket for one call, and puts the binding's device in opts.
// Only the backend can find some invalid arguments, so the binding keeps the
// socket open until takeBack.
func (b *Binding) lend(opts *backend.SocketOptions) (backend.Socket, error) {
	opts.Device = cmp.Or(opts.Device, b.config.Device)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.socket == nil || b.lent {
		return nil, cmerr.New(cmerr.Closed, cmerr.PhaseBind, "the binding of %v has been used or closed", b.addr)
	}
	b.lent = true
	return backend.Lent{Socket: b.socket, Device: b.config.Device}, nil
}

// takeBack undoes lend. err is the outcome of the call.
func (b *Binding) takeBack(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lent = false; b.closed || cmerr.CodeOf(err) != cmerr.Invalid {
		b.free()
	}
}

// free lets go of the socket. The caller holds b.mu.
func (b *Binding) free() {
	b.manager.removeHandle(b)
	local.Unbind(b.socket)
	b.socket = nil
}

// Close frees the address. It does nothing if the binding has been used.
func (b *Binding) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed = true; b.socket != nil && !b.lent {
		b.free()
	}
	return nil
}
