package transport

import (
	"math/bits"
	"sync"
)

// How many bytes one system call moves, give or take an FPDU. The sender is the
// slower side, and gains from larger writes up to this size.
const (
	readSize  = 256 << 10
	writeSize = 1 << 20
)

// A buffer is pooled memory. A QP holds one only while it has bytes to keep, so
// an idle connection holds none.
type buffer struct {
	b    []byte
	pool *sync.Pool // where it returns to; nil if it is too large to keep
}

// Sized buffers come in powers of two, from 64 B to 32 MiB.
const (
	minSizeClass = 6
	maxSizeClass = 25
)

var (
	inputPool, outputPool sync.Pool // staging buffers, with room for one more FPDU
	sizedPools            [maxSizeClass + 1]sync.Pool
)

// newBuffer returns an empty buffer for at least n bytes.
func newBuffer(n int) *buffer {
	class := max(bits.Len(uint(max(n, 1)-1)), minSizeClass)
	if class > maxSizeClass {
		return &buffer{b: make([]byte, 0, n)}
	}
	return fromPool(&sizedPools[class], 1<<class)
}

func fromPool(pool *sync.Pool, size int) *buffer {
	if b, ok := pool.Get().(*buffer); ok {
		return b
	}
	return &buffer{b: make([]byte, 0, size), pool: pool}
}

// bytes returns the contents. A nil buffer is empty.
func (b *buffer) bytes() []byte {
	if b == nil {
		return nil
	}
	return b.b
}

// append adds p, and returns b or the larger buffer that replaces it.
func (b *buffer) append(p []byte) *buffer {
	if n := len(b.bytes()) + len(p); b == nil || n > cap(b.b) && b.pool != nil {
		larger := newBuffer(n)
		larger.b = append(larger.b, b.bytes()...)
		b.free()
		b = larger
	}
	b.b = append(b.b, p...)
	return b
}

// free gives the buffer, which may be nil, back to its pool.
func (b *buffer) free() {
	if b != nil && b.pool != nil {
		b.b = b.b[:0]
		b.pool.Put(b)
	}
}
