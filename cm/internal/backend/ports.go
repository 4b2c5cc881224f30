package backend

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"

	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// maxFormerAddrs is how many of the addresses that a port has lost are remembered.
const maxFormerAddrs = 4096

// A Dependence says what a socket cannot do without. The zero Dependence needs nothing.
type Dependence struct {
	Addrs  [2]netip.Addr // addresses of this host
	Device int           // the index of the port that the socket is bound to, or 0
	Uplink bool          // its packets leave the host, by whichever port
}

// Dependence returns what the connection needs. One without a path needs nothing
// that is known, as it may not even be in the backend's network namespace.
func (in *Info) Dependence() Dependence {
	switch source := cmp.Or(in.Local.Addr(), in.Path.Source); {
	case in.Path.PortIndex == 0:
		return Dependence{}
	case in.Path.Origin == resolver.OriginLocal:
		return Dependence{Addrs: [2]netip.Addr{source, in.Remote.Addr()}, Device: in.Device}
	default:
		return Dependence{Addrs: [2]netip.Addr{source}, Device: in.Device, Uplink: true}
	}
}

// A removal is what went with a port that was deleted.
type removal struct {
	port       routing.Port
	addrs      map[netip.Addr]bool // those that it had, and that no other port has
	lastUplink bool
}

// ends reports whether no path can remain for a socket. A lost route does not count,
// because TCP takes another, or waits for one.
func (r *removal) ends(d Dependence) bool {
	return d.Device == r.port.Index || d.Uplink && r.lastUplink || r.addrs[d.Addrs[0]] || r.addrs[d.Addrs[1]]
}

// A PortWatch follows a backend's ports. It passes each event on to any number of
// watchers, and tells the registry of removals. One goroutine at a time feeds it.
type PortWatch struct {
	registry *Registry
	// former holds the addresses that each port has lost. The kernel takes them away
	// before it deletes a port, so the last event may not show them.
	former map[int][]netip.Addr

	mu       sync.Mutex // guards watchers, and changes to known
	known    map[int]routing.Port
	watchers map[*func(resolver.PortEvent)]struct{}
}

// NewPortWatch returns a watch that knows of no port yet.
func NewPortWatch(r *Registry) *PortWatch {
	return &PortWatch{
		registry: r,
		former:   map[int][]netip.Addr{},
		known:    map[int]routing.Port{},
		watchers: map[*func(resolver.PortEvent)]struct{}{},
	}
}

// WatchPorts implements [Backend].
func (w *PortWatch) WatchPorts(f func(resolver.PortEvent)) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchers[&f] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watchers, &f)
	}
}

// Name returns the name of the port with that index, or "".
func (w *PortWatch) Name(index int) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known[index].Name
}

// Reset makes the events that lead from the known ports to these.
func (w *PortWatch) Reset(ports []routing.Port) {
	remove := func(nameTaken bool) {
		for _, index := range slices.Sorted(maps.Keys(w.known)) {
			old := w.known[index]
			if !slices.ContainsFunc(ports, func(p routing.Port) bool { return p.Index == index }) &&
				nameTaken == slices.ContainsFunc(ports, func(p routing.Port) bool { return p.Name == old.Name }) {
				w.Apply(resolver.PortEvent{Change: resolver.PortRemoved, Port: old})
			}
		}
	}
	remove(true)
	for _, p := range ports {
		if old, ok := w.known[p.Index]; !ok {
			w.Apply(resolver.PortEvent{Change: resolver.PortAdded, Port: p})
		} else if !reflect.DeepEqual(old, p) {
			w.Apply(resolver.PortEvent{Change: resolver.PortChanged, Port: p, Old: old})
		}
	}
	remove(false) // last, since their addresses may have moved to other ports
}

// Apply takes the next event.
func (w *PortWatch) Apply(e resolver.PortEvent) {
	index := e.Port.Index
	w.noteLostAddrs(w.known[index], e.Port)
	w.mu.Lock()
	port := e.Port
	port.Addrs = slices.Clone(port.Addrs) // the watchers may change the event's
	if w.known[index] = port; e.Change == resolver.PortRemoved {
		delete(w.known, index)
	}
	watchers := slices.Collect(maps.Keys(w.watchers))
	w.mu.Unlock()

	if e.Change == resolver.PortRemoved {
		w.registry.removePort(w.removalOf(port))
		delete(w.former, index)
	}
	for _, f := range watchers {
		(*f)(e)
	}
}

func (w *PortWatch) noteLostAddrs(old, now routing.Port) {
	kept := addrsOf(now)
	former := w.former[now.Index]
	for _, p := range old.Addrs {
		if !kept[p.Addr()] && !slices.Contains(former, p.Addr()) {
			former = append(former, p.Addr())
		}
	}
	w.former[now.Index] = former[max(len(former)-maxFormerAddrs, 0):]
}

func addrsOf(port routing.Port) map[netip.Addr]bool {
	set := map[netip.Addr]bool{}
	for _, p := range port.Addrs {
		set[p.Addr()] = true
	}
	return set
}

func (w *PortWatch) removalOf(port routing.Port) *removal {
	r := &removal{port: port, addrs: addrsOf(port), lastUplink: true}
	for _, addr := range w.former[port.Index] {
		r.addrs[addr] = true
	}
	for _, other := range w.known {
		for _, p := range other.Addrs {
			delete(r.addrs, p.Addr())
		}
		// Tunnel drivers put a port in every namespace, down and without addresses.
		unused := other.State == routing.PortDown && len(other.Addrs) == 0
		r.lastUplink = r.lastUplink && (other.Type == routing.LinkLoopback || unused)
	}
	return r
}
