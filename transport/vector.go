package transport

import "math"

// A vector is the caller's buffers of one work request, and a place in them.
type vector struct {
	bufs [][]byte // our copy of the list; used entries are trimmed in place
	next int      // the first entry with bytes left
	len  int      // the size of the whole
}

// maxMessage is the most that the protocol's length fields and an int can hold.
const maxMessage = min(math.MaxUint32, math.MaxInt)

// set fills the vector from a work request's Buf and Bufs.
func (v *vector) set(buf []byte, bufs [][]byte) error {
	switch {
	case len(bufs) == 0:
		v.bufs = append(v.bufs[:0], buf)
	case len(buf) > 0:
		return invalid("both Buf and Bufs are set")
	case len(bufs) > MaxBufs:
		return invalid("Bufs has %d entries; the limit is %d", len(bufs), MaxBufs)
	default:
		v.bufs = append(v.bufs[:0], bufs...)
	}
	var total uint64
	for _, b := range v.bufs {
		total += uint64(len(b))
	}
	if total > maxMessage {
		return invalid("a message of %d bytes is over the limit of %d", total, uint64(maxMessage))
	}
	v.next, v.len = 0, int(total)
	return nil
}

// cleared returns an empty vector that reuses v's list and holds no buffer.
func (v *vector) cleared() vector {
	clear(v.bufs)
	return vector{bufs: v.bufs[:0]}
}

// peek returns the next bytes that lie in one buffer.
func (v *vector) peek() []byte { return v.bufs[v.next] }

// take consumes and returns up to n of the next bytes, of which some must be left.
func (v *vector) take(n int) []byte {
	b := v.bufs[v.next]
	if n < len(b) {
		v.bufs[v.next] = b[n:]
		return b[:n]
	}
	v.next++
	return b
}

// gather appends the next n bytes to dst.
func (v *vector) gather(dst []byte, n int) []byte {
	for n > 0 {
		b := v.take(n)
		dst = append(dst, b...)
		n -= len(b)
	}
	return dst
}

// scatter copies p into the next bytes, which the caller knows to be enough.
func (v *vector) scatter(p []byte) {
	for len(p) > 0 {
		p = p[copy(v.take(len(p)), p):]
	}
}
