package transport

import "sync"

// crateSize bounds what an idle queue keeps, and divides the trips to a pool.
const crateSize = 8

// A stock holds a queue's spare work requests, under the queue's lock. Taking each
// from a sync.Pool would cost a twentieth of the message rate.
type stock[T any] struct {
	spare [crateSize]*T
	len   int
}

// A depot holds the spares that stocks have no room for, in crates.
type depot struct{ full, empty sync.Pool }

func (s *stock[T]) get(d *depot) *T {
	if s.len == 0 {
		crate, ok := d.full.Get().(*[crateSize]*T)
		if !ok {
			return new(T)
		}
		s.spare, s.len, *crate = *crate, crateSize, [crateSize]*T{}
		d.empty.Put(crate)
	}
	s.len--
	v := s.spare[s.len]
	s.spare[s.len] = nil
	return v
}

func (s *stock[T]) put(d *depot, v *T) {
	if s.len == crateSize {
		crate, ok := d.empty.Get().(*[crateSize]*T)
		if !ok {
			crate = new([crateSize]*T)
		}
		*crate, *s = s.spare, stock[T]{}
		d.full.Put(crate)
	}
	s.spare[s.len] = v
	s.len++
}
