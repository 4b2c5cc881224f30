package transport

// A queue is a first-in, first-out ring that grows as needed. Its users bound it.
type queue[T any] struct {
	ring  []T // its length is 0 or a power of two
	first int
	len   int
}

// at returns the i'th oldest element.
func (q *queue[T]) at(i int) *T { return &q.ring[(q.first+i)&(len(q.ring)-1)] }

func (q *queue[T]) push(v T) { *q.add() = v }

// add appends a zero element, and returns it.
func (q *queue[T]) add() *T {
	if q.len == len(q.ring) {
		q.grow(q.len + 1)
	}
	q.len++
	return q.at(q.len - 1)
}

// popInto moves the oldest elements to out, and returns how many.
func (q *queue[T]) popInto(out []T) int {
	out = out[:min(len(out), q.len)]
	for rest := out; len(rest) > 0; {
		run := q.ring[q.first&(len(q.ring)-1):]
		n := copy(rest, run)
		clear(run[:n])
		rest, q.first, q.len = rest[n:], q.first+n, q.len-n
	}
	return len(out)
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
