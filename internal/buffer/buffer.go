// Package buffer has the engine's pooled memory, and the guard for copies to and
// from memory that is not the engine's.
package buffer

import (
	"math/bits"
	"sync"
)

// Buffers come in powers of two, from 64 B to MaxSize.
const (
	minClass = 6
	maxClass = 20

	// MaxSize is the most that Get can be asked for.
	MaxSize = 1 << maxClass
)

var pools [maxClass + 1]sync.Pool

// A Buffer is pooled memory. A connection holds one only while it has bytes to
// keep, so an idle connection holds none.
type Buffer struct {
	B     []byte
	class int
	next  *Buffer // in a Chain
}

func classOf(n int) int { return max(bits.Len(uint(max(n, 1)-1)), minClass) }

// Size returns the memory that Get(n) takes.
func Size(n int) int { return 1 << classOf(n) }

// Get returns an empty buffer with room for at least n bytes.
func Get(n int) *Buffer {
	class := classOf(n)
	if b, ok := pools[class].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{B: make([]byte, 0, 1<<class), class: class}
}

// Bytes returns the contents. A nil buffer is empty.
func (b *Buffer) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.B
}

// Free gives the buffer, which may be nil, back to its pool.
func (b *Buffer) Free() {
	if b != nil {
		b.B, b.next = b.B[:0], nil
		pools[b.class].Put(b)
	}
}

// A Chain holds any number of bytes, and never moves them as it grows. The zero
// Chain is empty.
type Chain struct {
	first, last *Buffer
	size        int
}

// Size returns the memory that the chain takes.
func (c *Chain) Size() int { return c.size }

// Append adds a copy of p.
func (c *Chain) Append(p []byte) {
	for len(p) > 0 {
		p = p[copy(c.Extend(len(p)), p):]
	}
}

// Extend adds up to n bytes for the caller to fill, and returns them. An empty
// chain adds all n, if that is at most MaxSize.
func (c *Chain) Extend(n int) []byte {
	if c.last == nil || len(c.last.B) == cap(c.last.B) {
		b := Get(min(max(n, c.size), MaxSize))
		if c.last == nil {
			c.first = b
		} else {
			c.last.next = b
		}
		c.last, c.size = b, c.size+cap(b.B)
	}
	used := len(c.last.B)
	c.last.B = c.last.B[:used+min(n, cap(c.last.B)-used)]
	return c.last.B[used:]
}

// All yields the bytes in order, a piece at a time.
func (c *Chain) All(yield func([]byte) bool) {
	for b := c.first; b != nil && yield(b.B); {
		b = b.next
	}
}

// CopyTo copies the bytes to dst, which has room for them.
func (c *Chain) CopyTo(dst []byte) {
	for piece := range c.All {
		dst = dst[copy(dst, piece):]
	}
}

// Free empties the chain.
func (c *Chain) Free() {
	for b := c.first; b != nil; {
		next := b.next
		b.Free()
		b = next
	}
	*c = Chain{}
}
