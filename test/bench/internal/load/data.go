//go:build linux

package load

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

const (
	cacheLine = 64

	// shifts is the number of different messages. It is a prime, so a buffer of
	// a ring never gets the same message twice running.
	shifts = 251

	// The receiver compares all of a message of up to wholeSize bytes, and all
	// of every wholeEvery-th. Of the rest it compares the last cache line, and
	// one in every sampleStride bytes.
	wholeSize    = 4 << 10
	wholeEvery   = 64
	sampleStride = 16 << 10

	// A stream's window is enough bytes to fill a socket, in no more messages
	// than a QP's default depth.
	windowBytes = 4 << 20
	maxWindow   = 256

	countSize = 8 // a count of messages, big-endian
)

// data is a workload's working set and its check, the same for every stack.
// Messages are overlapping slices of one random text, so making one is free.
type data struct {
	size   int
	window int // messages in flight, and buffers in the ring; a power of two
	text   []byte
	ring   []byte
}

func newData(s Spec) *data {
	d := &data{size: s.Size, window: 2, text: newText(s.Size)}
	if s.Kind == Stream {
		for d.window < maxWindow && d.window*d.size < windowBytes {
			d.window *= 2
		}
	}
	d.window = cmp.Or(s.InFlight, d.window)
	d.ring = make([]byte, d.window*d.size)
	return d
}

// newText returns the text for messages of some size. A longer text begins with
// every shorter one, so a server can have peers of different sizes.
func newText(size int) []byte {
	text := make([]byte, size+shifts*cacheLine)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text) // never fails
	return text
}

// textOffset and ringOffset say where message n comes from and where it goes.
func (d *data) textOffset(n int64) int { return int(n%shifts) * cacheLine }
func (d *data) ringOffset(n int64) int { return int(n%int64(d.window)) * d.size }

func (d *data) message(n int64) []byte { return d.text[d.textOffset(n):][:d.size] }
func (d *data) buffer(n int64) []byte  { return d.ring[d.ringOffset(n):][:d.size] }

// last returns the message that ends a run of a stream. The receiver answers
// it with the count of messages so far, this one included.
func (d *data) last() []byte { return d.text[shifts*cacheLine:] }

// check fails unless got is message n.
func (d *data) check(n int64, got []byte) error {
	if !d.matches(n, got) {
		return fmt.Errorf("message %d, of %d bytes, arrived damaged or out of order", n, d.size)
	}
	return nil
}

// checkStream is check for a stream, in which any message may be the last.
func (d *data) checkStream(n int64, got []byte) (last bool, err error) {
	if bytes.Equal(got, d.last()) {
		return true, nil
	}
	return false, d.check(n, got)
}

func (d *data) matches(n int64, got []byte) bool {
	want := d.message(n)
	if len(got) != d.size || d.size <= wholeSize || n%wholeEvery == 0 {
		return bytes.Equal(got, want)
	}
	for i := 0; i+cacheLine <= d.size; i += sampleStride {
		if !bytes.Equal(got[i:i+cacheLine], want[i:i+cacheLine]) {
			return false
		}
	}
	return bytes.Equal(got[d.size-cacheLine:], want[d.size-cacheLine:])
}

func putCount(b []byte, n int64) []byte { return binary.BigEndian.AppendUint64(b[:0], uint64(n)) }
func getCount(b []byte) int64           { return int64(binary.BigEndian.Uint64(b)) }

// confirmed fails unless answer is the count n.
func confirmed(answer []byte, n int64) error {
	if len(answer) != countSize || getCount(answer) != n {
		return fmt.Errorf("%d messages were sent, but the receiver's count is %#x", n, answer)
	}
	return nil
}
