package server

import (
	"sync/atomic"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/warpcm/warpcm/internal/buffer"
)

// chunkOverhead is about what a chunk costs beside its bytes, in gRPC's queue too.
const chunkOverhead = 384

// A chunk is a piece of a response. It is a mem.Buffer, so gRPC sends it without a
// copy and says when it has, and until then it is counted.
type chunk struct {
	mem.SliceBuffer
	pooled *buffer.Buffer // or nil
	refs   atomic.Int32

	meter *meter // set when it is sent; that one's lock then guards hold
	hold  hold
}

func newChunk(b []byte, h hold) *chunk {
	c := &chunk{SliceBuffer: b, hold: h}
	c.refs.Store(1)
	return c
}

// pooledChunk returns a chunk of n bytes, which hold whatever was there before.
func pooledChunk(n int, h hold) *chunk {
	b := buffer.Get(n)
	c := newChunk(b.B[:n], h)
	c.pooled = b
	return c
}

// Ref implements mem.Buffer.
func (c *chunk) Ref() { c.refs.Add(1) }

// Free implements mem.Buffer. c may be nil.
func (c *chunk) Free() {
	if c == nil || c.refs.Add(-1) > 0 {
		return
	}
	c.pooled.Free()
	if c.meter != nil {
		c.meter.forget(c)
	} else {
		c.hold.release()
	}
}

// codec passes encoded messages through gRPC. A meter encodes and decodes them.
type codec struct{}

var _ encoding.CodecV2 = codec{}

func (codec) Name() string { return proto.Name }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return v.(mem.BufferSlice), nil }

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	*v.(*[]byte) = data.Materialize()
	return nil
}
