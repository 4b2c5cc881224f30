package transport

import (
	"sync"
	"sync/atomic"
)

// A group is the sockets of one CQ. Their set is a single source to the
// background, so a waiter takes over any number of them at the cost of one. It
// holds a descriptor only while it has members.
type group struct {
	mu  sync.Mutex // guards set, and changes of all
	set *epoll
	all atomic.Pointer[source]
}

// source returns the source of the whole group, or nil if it is empty.
func (g *group) source() *source { return g.all.Load() }

// add puts s in the group, and returns the source of the whole.
func (g *group) add(s *source) (*source, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.set == nil {
		set, err := newEpoll()
		if err != nil {
			return nil, err
		}
		all := &source{fd: set.fd, target: set, interest: readable}
		if err := background.add(all); err != nil {
			set.close()
			return nil, err
		}
		g.set = set
		g.all.Store(all)
	}
	err := g.set.add(s)
	g.closeIfEmpty()
	return g.source(), err
}

func (g *group) remove(s *source) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.set.remove(s)
	g.closeIfEmpty()
}

func (g *group) closeIfEmpty() {
	if g.set.size.Load() == 0 {
		background.remove(g.all.Swap(nil))
		g.set.close()
		g.set = nil
	}
}
