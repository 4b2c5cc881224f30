package poll

import (
	"sync"
	"sync/atomic"
)

// A Group is a set of sockets that are waited on together. The set is a single
// source to the background, so a waiter takes over any number of them at the cost
// of one. The zero Group is empty, and an empty one holds no descriptor.
type Group struct {
	demand demand
	all    atomic.Pointer[Source] // the whole set, or nil
	only   atomic.Pointer[Source] // the member, while there is just one

	mu  sync.Mutex // guards set, and changes of all and only
	set *epoll
}

// Source returns what to wait on for any member's work, or nil if there is none.
func (g *Group) Source() *Source { return g.all.Load() }

// Share says that waiters elsewhere rely on the members too, so that none here
// keeps them between two waits.
func (g *Group) Share() { g.demand.shared.Store(true) }

// add puts s, which has a poller, in the group, and returns the source of the whole.
func (g *Group) add(s *Source) (*Source, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.set == nil {
		set, err := newEpoll()
		if err != nil {
			return nil, err
		}
		all := &Source{fd: set.fd, handler: set, poller: s.poller, group: g, demand: &g.demand}
		all.interest.Store(uint32(Readable))
		if err := s.poller.set.add(all); err != nil {
			set.close()
			return nil, err
		}
		g.set = set
		g.all.Store(all)
	}
	s.group, s.demand = g, &g.demand
	err := g.set.add(s)
	if err != nil {
		s.group = nil
	}
	g.recount()
	return g.Source(), err
}

func (g *Group) remove(s *Source) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.set.remove(s)
	g.recount()
}

// recount follows a change of members.
func (g *Group) recount() {
	n, only := g.set.census()
	if was := g.only.Swap(only); was != nil {
		was.reclaim()   // those who wait on the whole would not see its work
		was.interrupt() // and whoever waits on it alone does not see the others'
	}
	if n == 0 {
		all := g.all.Swap(nil)
		all.retire()
		all.poller.set.remove(all)
		g.set.close()
		g.set = nil
	}
}
