package rdmap

import "math"

// A vector is the caller's buffers of one work request, and a place in them.
type vector struct {
	head []byte   // what is left of the current buffer
	list [][]byte // our copy of Bufs; it outlives the request, to be used again
	next int      // the entry of list that follows head
	len  int      // the size of the whole
}

// MaxMessage is the most that the protocol's length fields and an int can hold.
const MaxMessage = min(math.MaxUint32, math.MaxInt)

// MaxBufs is the most entries in a scatter or gather list.
const MaxBufs = 1024

// set fills an empty vector from a work request's Buf and Bufs.
func (v *vector) set(buf []byte, bufs [][]byte) error {
	if v.head, v.len = buf, len(buf); len(bufs) == 0 && len(buf) <= MaxMessage {
		return nil
	}
	return v.setList(bufs)
}

func (v *vector) setList(bufs [][]byte) error {
	switch {
	case len(bufs) > 0 && v.len > 0:
		return Invalid("both Buf and Bufs are set")
	case len(bufs) > MaxBufs:
		return Invalid("Bufs has %d entries; the limit is %d", len(bufs), MaxBufs)
	}
	v.list = append(v.list, bufs...)
	total := uint64(v.len)
	for _, b := range bufs {
		total += uint64(len(b))
	}
	if total > MaxMessage {
		return Invalid("a message of %d bytes is over the limit of %d", total, uint64(MaxMessage))
	}
	v.len = int(total)
	return nil
}

// release lets go of the caller's buffers, and returns the emptied list.
func (v *vector) release() [][]byte {
	if v.head, v.next = nil, 0; len(v.list) > 0 {
		clear(v.list)
		v.list = v.list[:0]
	}
	return v.list
}

// take consumes and returns up to n of the next bytes, of which some must be left.
func (v *vector) take(n int) []byte {
	if len(v.head) == 0 {
		v.head = v.list[v.next]
		v.next++
	}
	b := v.head[:min(n, len(v.head))]
	v.head = v.head[len(b):]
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
