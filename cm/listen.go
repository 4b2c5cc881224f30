package cm

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/warpcm/warpcm/cm/internal/backend"
)

// ListenConfig holds a listener's settings. The zero ListenConfig is the
// default.
type ListenConfig struct {
	Device   string // the only port to serve, such as "eth0"
	TOS      uint8  // the IPv4 type of service or IPv6 traffic class of its connections
	Mark     uint32 // their firewall mark; needs CAP_NET_ADMIN or CAP_NET_RAW
	IPv6Only bool   // a wildcard address leaves IPv4 alone

	// MaxRevision is the highest MPA revision to take, 1 or 2. Zero means 2.
	// With 1, the listener closes on a revision 2 request, as an old peer does.
	MaxRevision int

	// Backlog is the most requests that may be unanswered, counting those that
	// Next has returned. Further callers wait their turn. Zero means 4096.
	Backlog int
	// AnswerTimeout is how long a request may stay unanswered before it is
	// rejected. Zero means 30 seconds.
	AnswerTimeout time.Duration

	// MaxHandshakes is the most connections that may be held before they count
	// against the backlog. At the bound, the oldest that has had 250 ms and
	// still lacks a whole request makes room. Zero means 4096. The bound is
	// never more than half of the process's limit on descriptors.
	MaxHandshakes int
	// HandshakeTimeout is how long a connection may take to send its whole
	// request, and later its nop. Zero means 10 seconds.
	HandshakeTimeout time.Duration

	// OnFailure, if not nil, is told of each connection that is dropped before
	// it has made a valid request. remote is the zero AddrPort when accepting
	// itself fails, as it does while no descriptor is free. It must not block,
	// nor call [Listener.Close], which would wait for it for ever.
	OnFailure func(remote netip.AddrPort, err error)
}

func (c *ListenConfig) spec(local netip.AddrPort) (backend.ListenSpec, error) {
	spec := backend.ListenSpec{
		Local:            local,
		SocketOptions:    backend.SocketOptions{Device: c.Device, TOS: c.TOS, Mark: c.Mark},
		IPv6Only:         c.IPv6Only,
		MaxRevision:      c.MaxRevision,
		Backlog:          c.Backlog,
		AnswerTimeout:    c.AnswerTimeout,
		MaxHandshakes:    c.MaxHandshakes,
		HandshakeTimeout: c.HandshakeTimeout,
		OnFailure:        backend.TraceDrops(c.OnFailure),
	}
	return spec, spec.Check()
}

// A Listener yields connection requests.
type Listener struct {
	manager *Manager
	backend backend.Listener
	done    chan struct{} // closed by Close
	closing sync.Once
}

// Listen listens on address, which is "host:port", "[v6]:port" or ":port". With
// no host, or "[::]", it serves every address of both IP versions. Port 0 picks
// a free port. The ports are TCP's own, shared with ordinary sockets.
func (m *Manager) Listen(ctx context.Context, address string, cfg ListenConfig) (*Listener, error) {
	local, err := m.lookupLocal(ctx, address)
	if err != nil {
		return nil, err
	}
	spec, err := cfg.spec(local)
	if err != nil {
		return nil, err
	}
	return m.listen(ctx, spec)
}

func (m *Manager) listen(ctx context.Context, spec backend.ListenSpec) (*Listener, error) {
	bl, err := m.backend.Listen(ctx, spec)
	if err != nil {
		return nil, err
	}
	l := &Listener{manager: m, backend: bl, done: make(chan struct{})}
	if err := m.addHandle(l); err != nil {
		return nil, err
	}
	return l, nil
}

// Addr returns the listener's address, with the port that was picked.
func (l *Listener) Addr() netip.AddrPort { return l.backend.Addr() }

// Next waits for a request, which the caller must accept or reject.
//
// What callers do never makes it fail. Apart from ctx's, its errors are final:
// cmerr.Closed, or cmerr.PortRemoved if the port that has the listener's address
// or is its Device has vanished.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	r, err := l.backend.Next(ctx)
	if err != nil {
		return nil, err
	}
	return &Request{manager: l.manager, backend: r}, nil
}

// Done returns a channel that is closed once the listener has been closed, by
// [Listener.Close] or with its manager. The loss of its port does not close it.
func (l *Listener) Done() <-chan struct{} { return l.done }

// Close frees the address and rejects the requests that Next has not returned.
// Those that it has returned, and established connections, are not affected.
// It may be called more than once.
func (l *Listener) Close() error {
	defer l.closing.Do(func() { close(l.done) })
	l.manager.removeHandle(l)
	return l.backend.Close()
}
