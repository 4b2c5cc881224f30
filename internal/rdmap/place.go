package rdmap

import (
	"encoding/binary"

	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// placeWrite places one segment of the peer's Write. The target of an empty one is
// not checked (RFC 5041, section 5.2). The region stays acquired through a run of
// Writes, because each locked instruction would wait for the copy before it.
func (c *Conn) placeWrite(h *wire.Header, payload []byte) wire.Cause {
	if len(payload) > 0 {
		target, verdict := c.host.Acquire(writeSpan(h, len(payload)))
		if verdict != OK && verdict != RegionBusy && c.owesResponses() {
			return responsesOwed
		}
		if verdict != OK {
			return taggedCause(verdict)
		}
		if h.Last { // C programs spin on the last byte
			buffer.CopyLastByteLast(target, payload)
		} else {
			copy(target, payload)
		}
	} else {
		c.rx.noteImmediate(h)
	}
	if !c.rx.midWrite {
		c.rx.writeLen = 0
	}
	c.rx.writeLen += uint32(len(payload))
	if h.Last && (c.rx.midWrite || len(payload) > 0) {
		c.emit(Event{Kind: messageReceived, Opcode: wire.OpWrite, N: int32(c.rx.writeLen)})
	}
	c.rx.midWrite = !h.Last
	return OK
}

func writeSpan(h *wire.Header, size int) Span {
	return Span{STag: h.STag, Offset: h.Offset, Length: uint32(size), Access: RemoteWrite}
}

// taggedCause restates a protection error as DDP's, which a Write's is. DDP has no
// code for missing rights (RFC 5040, figure 10).
func taggedCause(verdict wire.Cause) wire.Cause {
	switch verdict {
	case RegionBusy:
		return RegionBusy
	case wire.SourceBounds:
		return wire.TaggedBounds
	case wire.SourceStream:
		return wire.TaggedStream
	case wire.SourceWrap:
		return wire.TaggedWrap
	default:
		return wire.TaggedSTag
	}
}

// placeResponse places one segment of a Read Response. It can reach only the next
// bytes of the oldest outstanding Read (RFC 5040, section 5.2.2).
func (c *Conn) placeResponse(h *wire.Header, payload []byte) wire.Cause {
	r := c.sq.nextResponse()
	expected := r != nil && r.op == Read
	switch {
	case len(payload) == 0 && !expected:
		return wire.BadOpcode
	case len(payload) == 0:
	case !expected || h.STag != r.tag:
		return wire.TaggedSTag
	case h.Offset+uint64(len(payload)) < h.Offset:
		return wire.TaggedWrap
	case h.Offset != uint64(r.got) || len(payload) > r.size-r.got:
		return wire.TaggedBounds
	}
	if h.Last && r.got+len(payload) < r.size {
		return wire.Malformed
	}
	if c.failedInTurn(r.work) {
		return OK
	}
	if r.work != nil {
		r.work.data.scatter(payload)
	}
	if r.got += len(payload); h.Last {
		if r.query {
			c.sq.noteAnswer(h)
		}
		c.responseArrived()
	}
	return OK
}

// acceptAtomicResponse follows RFC 7306, section 5.2.2.
func (c *Conn) acceptAtomicResponse(payload []byte) wire.Cause {
	r := c.sq.nextResponse()
	if r == nil || !r.op.IsAtomic() {
		return wire.NoBuffer
	}
	var message wire.AtomicResponse
	if err := message.Parse(payload); err != nil {
		return causeOf(err)
	}
	if message.ID != r.tag {
		return wire.Malformed
	}
	if c.failedInTurn(r.work) {
		return OK
	}
	if w := r.work; w != nil {
		var word [AtomicSize]byte
		binary.NativeEndian.PutUint64(word[:], message.Original)
		w.data.scatter(word[:w.data.len])
		w.Value = message.Original
	}
	c.responseArrived()
	return OK
}

// placeRun is the quick way through the middle of a long message. It follows a
// segment of size bytes that has been placed, and was not its message's last. It
// places those behind it that only go on from there, and so have passed every check
// but their CRCs and the end of the buffer.
func (c *Conn) placeRun(h *wire.Header, size int) {
	if size == 0 {
		return
	}
	switch h.Opcode {
	case wire.OpWrite:
		target, _ := c.host.Acquire(writeSpan(h, size))
		c.rx.writeLen += uint32(c.openRun(target[size:], h, size))
	case wire.OpReadResponse:
		if r := c.sq.nextResponse(); r.work != nil {
			data := &r.work.data
			n := c.openRun(data.head, h, size)
			data.head, r.got = data.head[n:], r.got+n
		}
	default:
		if w := c.rq.current; w != nil { // one that holds the bytes itself has an empty head
			n := c.openRun(w.data.head, h, size)
			w.data.head, w.Len, c.rq.offset = w.data.head[n:], w.Len+n, h.Offset
		}
	}
}

// openRun moves a run from the input to dst, and returns the size of its payload.
func (c *Conn) openRun(dst []byte, h *wire.Header, size int) int {
	rx := &c.rx
	h.Offset += uint64(size)
	count, taken := rx.OpenRun(dst, rx.rest(), h, size)
	rx.consumed += taken
	c.emit(Event{Kind: fpdusReceived, N: int32(count)})
	if c.observer != nil {
		c.observeRun(false, h, count*size, size)
	}
	return count * size
}
