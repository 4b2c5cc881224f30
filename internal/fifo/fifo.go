// Package fifo has a first-in, first-out queue.
package fifo

// A Queue is a ring that grows as needed. Its users bound it. The zero Queue is empty.
type Queue[T any] struct {
	ring  []T // its length is 0 or a power of two
	first int
	len   int
}

// Len returns the number of elements.
func (q *Queue[T]) Len() int { return q.len }

// At returns the i'th oldest element.
func (q *Queue[T]) At(i int) *T { return &q.ring[(q.first+i)&(len(q.ring)-1)] }

// Push appends v.
func (q *Queue[T]) Push(v T) { *q.Add() = v }

// Add appends a zero element, and returns it.
func (q *Queue[T]) Add() *T {
	q.Reserve(q.len + 1)
	q.len++
	return q.At(q.len - 1)
}

// Pop removes the oldest element, which must exist.
func (q *Queue[T]) Pop() T {
	var zero T
	slot := q.At(0)
	v := *slot
	*slot = zero
	q.first++
	q.len--
	return v
}

// PopInto moves the oldest elements to out, and returns how many.
func (q *Queue[T]) PopInto(out []T) int {
	out = out[:min(len(out), q.len)]
	for rest := out; len(rest) > 0; {
		run := q.ring[q.first&(len(q.ring)-1):]
		n := copy(rest, run)
		clear(run[:n])
		rest, q.first, q.len = rest[n:], q.first+n, q.len-n
	}
	return len(out)
}

// Reserve makes room for n elements in all.
func (q *Queue[T]) Reserve(n int) {
	if n > len(q.ring) {
		q.grow(n)
	}
}

func (q *Queue[T]) grow(n int) {
	size := 2
	for size < n {
		size *= 2
	}
	ring := make([]T, size)
	for i := range q.len {
		ring[i] = *q.At(i)
	}
	q.ring, q.first = ring, 0
}
