package resolver

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// The ports are read for watchers at most portBurst times at once and then once
// in portPause, so that a storm of changes cannot keep a core busy.
const (
	portPause = 10 * time.Millisecond
	portBurst = 32
)

// Ports reads the ports from the kernel, in order of index.
func (r *Resolver) Ports() ([]routing.Port, error) {
	if r.life.Err() != nil {
		return nil, errClosed
	}
	return r.system.Ports()
}

// Port returns the port that an IPv6 zone names: by its name, one of its
// alternative names, or else its index. Its Addrs may be left out. If there is
// no such port, the error is cmerr.Invalid.
func (r *Resolver) Port(zone string) (routing.Port, error) {
	if r.kernel != nil {
		if port, err := r.kernel.Port(zone); !isRefusal(err) {
			return port, err
		}
	}
	ports, err := r.Ports()
	if err != nil {
		return routing.Port{}, err
	}
	if i := slices.IndexFunc(ports, func(p routing.Port) bool { return p.Name == zone }); i >= 0 {
		return ports[i], nil
	}
	index, _ := strconv.Atoi(zone)
	if port, ok := findPort(ports, index); ok {
		return port, nil
	}
	return routing.Port{}, cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "this host has no port named %.64q", zone)
}

// A PortChange is what happened to a port. Its value is the name that JSON
// output uses.
type PortChange string

// The changes that a watcher is told of.
const (
	PortAdded   PortChange = "added"
	PortChanged PortChange = "changed"
	PortRemoved PortChange = "removed"
)

// A PortEvent reports a change to a port.
type PortEvent struct {
	Change PortChange
	Port   routing.Port // the port now, or as last seen if it was removed
	Old    routing.Port // the port before, for PortChanged
}

type watcher struct {
	fn      func(PortEvent)
	seen    []routing.Port // what its events add up to; only notifyWatchers uses it
	stopped atomic.Bool
}

type watchers struct {
	changed chan struct{}

	// reading is held from reading the ports until the watchers that are to
	// see that reading are settled, so that none is told of an older state.
	reading sync.Mutex

	mu  sync.Mutex // guards all
	all map[*watcher]struct{}
}

func (ws *watchers) signal() { offer(ws.changed, struct{}{}) }

// WatchPorts returns the present ports, and calls fn for each later change
// until stop is called or the resolver closes. Applying the events to the list
// gives the kernel's state, even if the kernel drops notifications. Changes in
// quick succession may be merged.
//
// All watchers share one goroutine, so fn must not block or call
// [Resolver.Close]. It may be called before WatchPorts returns, and a call that
// has begun may outlast stop.
func (r *Resolver) WatchPorts(fn func(PortEvent)) (ports []routing.Port, stop func(), err error) {
	if fn == nil {
		return nil, nil, cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "WatchPorts needs a function to call")
	}
	ws := &r.watchers
	ws.reading.Lock()
	defer ws.reading.Unlock()
	seen, err := r.Ports()
	if err != nil {
		return nil, nil, err
	}
	w := &watcher{fn: fn, seen: seen}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.all == nil {
		ws.all = make(map[*watcher]struct{})
	}
	ws.all[w] = struct{}{}
	for _, p := range seen {
		ports = append(ports, clonePort(p))
	}
	return ports, func() {
		w.stopped.Store(true)
		ws.mu.Lock()
		defer ws.mu.Unlock()
		delete(ws.all, w)
	}, nil
}

// notifyWatchers rereads the ports after each change until the resolver closes.
func (r *Resolver) notifyWatchers() {
	pace := rate.NewLimiter(rate.Every(portPause), portBurst)
	for {
		select {
		case <-r.watchers.changed:
		case <-r.life.Done():
			return
		}
		audience, ports, err := r.readForWatchers()
		if err != nil {
			r.watchers.signal() // try again
			audience = nil
		}
		for _, w := range audience {
			w.advance(ports)
		}
		if pace.Wait(r.life) != nil {
			return
		}
	}
}

func (r *Resolver) readForWatchers() (audience []*watcher, ports []routing.Port, err error) {
	ws := &r.watchers
	ws.reading.Lock()
	defer ws.reading.Unlock()
	ws.mu.Lock()
	audience = slices.Collect(maps.Keys(ws.all))
	ws.mu.Unlock()
	if len(audience) > 0 {
		ports, err = r.Ports()
	}
	return audience, ports, err
}

// advance tells the watcher how ports differs from what it has seen. Removals
// come last, so that an address which has moved never seems to be lost. Only one
// whose name another port has taken comes first.
func (w *watcher) advance(ports []routing.Port) {
	tell := func(change PortChange, port, old routing.Port) {
		if !w.stopped.Load() {
			w.fn(PortEvent{change, clonePort(port), clonePort(old)})
		}
	}
	var removed []routing.Port
	for _, old := range w.seen {
		switch _, ok := findPort(ports, old.Index); {
		case ok:
		case slices.ContainsFunc(ports, func(p routing.Port) bool { return p.Name == old.Name }):
			tell(PortRemoved, old, routing.Port{})
		default:
			removed = append(removed, old)
		}
	}
	for _, port := range ports {
		if old, ok := findPort(w.seen, port.Index); !ok {
			tell(PortAdded, port, routing.Port{})
		} else if !reflect.DeepEqual(port, old) {
			tell(PortChanged, port, old)
		}
	}
	for _, old := range removed {
		tell(PortRemoved, old, routing.Port{})
	}
	w.seen = ports
}

// findPort searches a list that is in order of index.
func findPort(ports []routing.Port, index int) (routing.Port, bool) {
	i, ok := slices.BinarySearchFunc(ports, index, func(p routing.Port, index int) int { return cmp.Compare(p.Index, index) })
	if !ok {
		return routing.Port{}, false
	}
	return ports[i], true
}

func clonePort(p routing.Port) routing.Port {
	p.Addrs = slices.Clone(p.Addrs)
	return p
}
