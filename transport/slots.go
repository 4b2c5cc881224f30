package transport

import (
	"cmp"
	"sync/atomic"
)

// slots counts the work requests of one queue that are posted and not yet polled.
type slots struct {
	used  atomic.Int32
	depth int32
}

// acquire takes a slot if there is one. The queue's lock is held.
func (s *slots) acquire() bool {
	if s.used.Load() >= s.depth {
		return false
	}
	s.used.Add(1)
	return true
}

func (s *slots) release(n int) { s.used.Add(int32(-n)) }

func (s *slots) setDepth(name string, depth int) error {
	if depth < 0 || depth > maxDepth {
		return invalid("%s is %d; it must be from 0 to %d", name, depth, maxDepth)
	}
	s.depth = int32(cmp.Or(depth, defaultDepth))
	return nil
}
