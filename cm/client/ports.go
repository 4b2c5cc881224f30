package client

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// A portWatch passes on the daemon's news of ports. It remembers them, to find
// what has changed while the daemon was away.
type portWatch struct {
	known map[int]routing.Port // used by one session's reader at a time, and between sessions

	mu       sync.Mutex // guards watchers
	watchers map[*func(resolver.PortEvent)]struct{}
}

func (w *portWatch) watch(f func(resolver.PortEvent)) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watchers == nil {
		w.watchers = map[*func(resolver.PortEvent)]struct{}{}
	}
	w.watchers[&f] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watchers, &f)
	}
}

// reset takes the ports that a new session starts with.
func (w *portWatch) reset(list []*pb.Port) {
	var d rpc.Decoder
	ports := rpc.Map(list, d.Port)
	if w.known == nil {
		w.known = map[int]routing.Port{}
	}
	for _, index := range slices.Sorted(maps.Keys(w.known)) {
		if !slices.ContainsFunc(ports, func(p routing.Port) bool { return p.Index == index }) {
			w.tell(resolver.PortEvent{Change: resolver.PortRemoved, Port: w.known[index]})
		}
	}
	for _, p := range ports {
		if old, ok := w.known[p.Index]; !ok {
			w.tell(resolver.PortEvent{Change: resolver.PortAdded, Port: p})
		} else if !reflect.DeepEqual(old, p) {
			w.tell(resolver.PortEvent{Change: resolver.PortChanged, Port: p, Old: old})
		}
	}
}

func (w *portWatch) apply(m *pb.WatchEventsResponse) {
	var d rpc.Decoder
	w.tell(d.PortEvent(m))
}

func (w *portWatch) tell(e resolver.PortEvent) {
	if e.Change == resolver.PortRemoved {
		delete(w.known, e.Port.Index)
	} else {
		w.known[e.Port.Index] = e.Port
	}
	w.mu.Lock()
	watchers := slices.Collect(maps.Keys(w.watchers))
	w.mu.Unlock()
	for _, f := range watchers {
		(*f)(e)
	}
}
