package resolver

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/arpcache"
	"github.com/warpcm/warpcm/internal/namespace"
	"github.com/warpcm/warpcm/routing"
)

const (
	defaultCacheSize = 4096
	maxCacheSize     = 1 << 24
	defaultCacheTTL  = 30 * time.Second // the kernel's base_reachable_time
)

// Config holds a resolver's settings. The zero Config is the default.
type Config struct {
	// CacheSize is the most routes, and the most neighbours, that are kept.
	// The default is 4096 and the limit 16,777,216.
	CacheSize int

	// CacheTTL is how long an answer is kept if nothing invalidates it. It
	// bounds the life of the few changes that the kernel does not announce,
	// such as an ICMP redirect. The default is 30 s. It is at most 1 s on a
	// system that does not announce every kind of change.
	CacheTTL time.Duration

	// ProbeTimeout is how long a neighbour has to answer a [Resolver.Resolve]
	// that has no deadline. The default is as long as the kernel asks, which
	// is 3 s unless a sysctl says otherwise.
	ProbeTimeout time.Duration

	// NoCache makes every look-up and every connection ask the kernel for the
	// route and the neighbour.
	NoCache bool

	// AlwaysProbe makes [Resolver.Prepare] probe an Ethernet neighbour before
	// every connect, unless its entry is pinned. It needs CAP_NET_RAW.
	AlwaysProbe bool

	// Logger gets a warning when the system refuses something that the resolver
	// then does without, once for each such thing. The default is
	// [slog.Default], which is told once for the whole process.
	Logger *slog.Logger
}

// Capabilities says which privileges a resolver has.
type Capabilities struct {
	NetRaw   bool // CAP_NET_RAW: it sends its own probes, and checks stale entries
	NetAdmin bool // CAP_NET_ADMIN: it gives the kernel a probe's answer
	Chown    bool // CAP_CHOWN: it honours [Query.UID]
}

// A Resolver answers for the network namespace of the thread that called [New].
// It is safe for concurrent use. Every error is a *cmerr.Error.
type Resolver struct {
	config  Config // with the defaults filled in; CacheTTL is 0 for NoCache
	caps    Capabilities
	system  system
	kernel  *routing.Kernel // for what only Linux has; nil without netlink
	monitor monitor
	netns   *namespace.Namespace
	notices notices

	// rechecks says that NoCache is set, and that netlink answers and announces
	// everything. See recent.go.
	rechecks bool

	routes    *arpcache.Cache[routeKey, *route]
	neighbors *arpcache.Cache[hop, neighbor]
	defaults  *arpcache.Cache[struct{}, socketDefaults]
	prepared  *arpcache.Cache[preparation, Path]
	rules     ruleCache
	flights   flights
	trials    atomic.Int32 // trial SYNs whose sockets are open
	links     links
	limiter   *rate.Limiter
	watchers  watchers
	counters  counters

	life     context.Context // ends at Close
	stop     context.CancelFunc
	shutdown sync.Once

	mu    sync.Mutex // orders the start of tasks against Close
	tasks sync.WaitGroup
}

var errClosed = cmerr.New(cmerr.Closed, cmerr.PhaseRoute, "the resolver is closed")

// New returns a resolver, which the caller must close.
func New(config Config) (*Resolver, error) { return newResolver(config, openNative) }

func newResolver(config Config, open opener) (*Resolver, error) {
	switch {
	case config.CacheSize < 0 || config.CacheSize > maxCacheSize:
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "a cache size of %d is outside 0 to %d", config.CacheSize, maxCacheSize)
	case config.CacheTTL < 0:
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "the cache TTL, %v, is negative", config.CacheTTL)
	case config.ProbeTimeout < 0:
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "the probe timeout, %v, is negative", config.ProbeTimeout)
	}
	config.CacheSize = cmp.Or(config.CacheSize, defaultCacheSize)
	config.CacheTTL = cmp.Or(config.CacheTTL, defaultCacheTTL)
	if config.NoCache {
		config.CacheTTL = 0
	}

	r := &Resolver{
		config:    config,
		netns:     namespace.Current(),
		notices:   notices{logger: config.Logger},
		routes:    arpcache.New[routeKey, *route](config.CacheSize),
		neighbors: arpcache.New[hop, neighbor](config.CacheSize),
		defaults:  arpcache.New[struct{}, socketDefaults](1),
		prepared:  arpcache.New[preparation, Path](maxPrepared),
		limiter:   rate.NewLimiter(probeRate, probeBurst),
		watchers:  watchers{changed: make(chan struct{}, 1)},
	}
	r.life, r.stop = context.WithCancel(context.Background())
	if err := r.attach(open); err != nil {
		r.stop()
		r.netns.Close()
		return nil, err
	}
	r.notices.start()
	r.spawn(r.notifyWatchers)
	return r, nil
}

// attach opens the system, and adapts the resolver to what that allows.
func (r *Resolver) attach(open opener) error {
	s, kernel, err := newFallback(open, r.netns, &r.notices)
	if err != nil {
		return err
	}
	r.system, r.kernel, r.caps.Chown = s, kernel, hasChown()
	if s.lacks&featureNeighbors == 0 { // a probe's answer is always compared with the system's entry
		r.caps.NetRaw, r.caps.NetAdmin = hasNetRaw(), kernel.CanWriteNeighbors()
	}
	if r.config.AlwaysProbe && !r.caps.NetRaw {
		err = cmerr.New(cmerr.Permission, cmerr.PhaseNeighbor, "probing before every connect needs CAP_NET_RAW and Linux's neighbour table, and this process does not have both")
	} else {
		r.monitor, err = s.Watch(r.invalidate)
	}
	if err != nil {
		_ = s.Close()
		return err
	}
	if !s.announcesNeighbors() {
		r.system = &neighborPoller{system: s, wake: r.flights.wake}
		r.config.CacheTTL = min(r.config.CacheTTL, pollInterval)
	}
	r.rechecks = r.config.NoCache && s.lacks == 0 && s.announcesNeighbors()
	return nil
}

// Close fails waiting and later calls with cmerr.Closed, and returns when the
// resolver's goroutines have ended and its sockets are closed.
func (r *Resolver) Close() error {
	r.shutdown.Do(func() {
		r.mu.Lock()
		r.stop()
		r.mu.Unlock()
		_ = r.monitor.Close()
		r.links.retire(func(int) bool { return true })
		r.tasks.Wait()
		_ = r.system.Close()
		r.netns.Close()
		r.Flush(netip.Addr{})
	})
	return nil
}

// spawn runs task in a goroutine that Close waits for, unless Close has begun.
func (r *Resolver) spawn(task func()) (started bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil {
		return false
	}
	r.tasks.Go(task)
	return true
}

// Capabilities returns the privileges that [New] found.
func (r *Resolver) Capabilities() Capabilities { return r.caps }

// Control gives an unconnected or listening socket the device, mark, TOS and
// owner in q, so that it routes as q does. It makes no system call for a Query
// that sets none of them. A mark needs CAP_NET_ADMIN or CAP_NET_RAW.
func (r *Resolver) Control(c syscall.RawConn, q Query) error {
	q = r.forSocket(q)
	if q.Device == "" && q.Mark == 0 && q.TOS == 0 && !q.HasUID {
		return nil
	}
	var err error
	if controlErr := c.Control(func(fd uintptr) { err = applyQuery(fd, q) }); controlErr != nil {
		return cmerr.Wrap(controlErr, cmerr.PhaseBind, "setting the socket's routing options")
	}
	return err
}
