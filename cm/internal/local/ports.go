package local

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// portWatch shares one of the resolver's watchers, so that adding another
// cannot fail and costs no reading of the ports.
type portWatch struct {
	mu       sync.Mutex     // guards the maps
	names    map[int]string // by index, for the zones of link-local addresses
	watchers map[*func(resolver.PortEvent)]struct{}
}

func (b *Backend) watchPorts() error {
	w := &b.ports
	w.mu.Lock()
	defer w.mu.Unlock()
	w.names, w.watchers = map[int]string{}, map[*func(resolver.PortEvent)]struct{}{}
	ports, _, err := b.resolver.WatchPorts(b.portChanged)
	for _, p := range ports {
		w.names[p.Index] = p.Name
	}
	return err
}

// WatchPorts implements [backend.Backend].
func (b *Backend) WatchPorts(f func(resolver.PortEvent)) (stop func()) {
	w := &b.ports
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchers[&f] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watchers, &f)
	}
}

func (b *Backend) portChanged(e resolver.PortEvent) {
	w := &b.ports
	w.mu.Lock()
	if w.names[e.Port.Index] = e.Port.Name; e.Change == resolver.PortRemoved {
		delete(w.names, e.Port.Index)
	}
	watchers := slices.Collect(maps.Keys(w.watchers))
	w.mu.Unlock()

	if e.Change == resolver.PortRemoved {
		b.registry.RemovePort(e.Port)
	}
	for _, f := range watchers {
		(*f)(e)
	}
}

// portName returns the name of the port with that index, or else the index.
func (b *Backend) portName(index int) string {
	b.ports.mu.Lock()
	name, ok := b.ports.names[index]
	b.ports.mu.Unlock()
	if ok {
		return name
	}
	number := strconv.Itoa(index)
	return cmp.Or(b.findPort(named(number)).Name, number) // the watcher has yet to hear of it
}

// findPort asks the kernel for the first port that matches. It returns the zero
// Port if there is none.
func (b *Backend) findPort(match func(routing.Port) bool) routing.Port {
	ports, _ := b.resolver.Ports()
	if i := slices.IndexFunc(ports, match); i >= 0 {
		return ports[i]
	}
	return routing.Port{}
}

// named matches a port by name or by index, as a zone may give it.
func named(name string) func(routing.Port) bool {
	return func(p routing.Port) bool { return p.Name == name || strconv.Itoa(p.Index) == name }
}
