package transport

// A queue is a first-in, first-out ring that grows as needed. Its users bound it.
type queue[T any] struct {
	ring  []T // its length is 0 or a power of two
	first int
	len   int
}

// at returns the i'th oldest element.
func (q *queue[T]) at(i int) *T { return &q.ring[(q.first+i)&(len(q.ring)-1)] }

func (q *queue[T]) push(v T) {
	q.reserve(q.len + 1)
	*q.at(q.len) = v
	q.len++
}

// pop removes the oldest element, which must exist.
func (q *queue[T]) pop() T {
	var zero T
	slot := q.at(0)
	v := *slot
	*slot = zero
	q.first++
	q.len--
	return v
}

// reserve makes room for n elements in all.
func (q *queue[T]) reserve(n int) {
	if n > len(q.ring) {
		q.grow(n)
	}
}

func (q *queue[T]) grow(n int) {
	size := 2
	for size < n {
		size *= 2
	}
	ring := make([]T, size)
	for i := range q.len {
		ring[i] = *q.at(i)
	}
	q.ring, q.first = ring, 0
}

// remove takes v out of q, keeping the order, and reports whether it was there.
func remove[T comparable](q *queue[T], v T) bool {
	for i := range q.len {
		if *q.at(i) == v {
			for ; i > 0; i-- {
				*q.at(i) = *q.at(i - 1)
			}
			q.pop()
			return true
		}
	}
	return false
}
