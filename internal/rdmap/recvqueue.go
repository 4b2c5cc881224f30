package rdmap

import (
	"cmp"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// A recvQueue matches messages with receives, both in order (RFC 5040, section
// 5.3). A message that finds no receive stalls the input, or is held as an early
// message. Between calls there are either no early messages or no receives waiting.
type recvQueue struct {
	posted    List
	early     List // whole messages
	earlyCost int  // the memory that they take
	loan      loan // for that, and for an early message in progress

	current *Work       // where the message in progress goes, or nil
	offset  uint64      // its bytes so far
	opcode  wire.Opcode // its kind, once offset is not 0

	given  uint64 // bytes of the oldest message that completed receives have had
	placed int    // bytes of the stalled segment that they have had

	// Whole messages so far. One that is held counts as received only if holding is the rule, by EarlyBytes.
	arrived, received uint64

	bufferAll   bool // the peer has hung up, and the rest of its messages are held
	endDeferred bool // Delivered waits until the early messages have been received
	endReported bool

	// failure is why messages were dropped after the connection's end. Receives
	// fail with it, since the cause of the end could pass for success.
	failure *cmerr.Error
}

// earlyOverhead is about what an early message costs beside its bytes.
const earlyOverhead = 256

func (w *Work) cost() int { return w.Buffered.Size() + earlyOverhead }

// AddRecv adds w to the receive queue. A call of Resume must follow.
func (c *Conn) AddRecv(w *Work) {
	if c.observer != nil {
		c.observePost(w)
	}
	c.rq.posted.Push(w)
}

// CancelRecv fails w with err, and consumes no message. w must be in the receive
// queue, with the one buffer buf or with none.
func (c *Conn) CancelRecv(w *Work, buf []byte, err *cmerr.Error) {
	rq := &c.rq
	if rq.current == w {
		// The part that has arrived becomes an early message. That stays one until it
		// is whole, so further cancellations copy nothing.
		early := newEarlyMessage()
		rq.current, early.Len, early.segment = early, w.Len, w.segment
		if w.buffers {
			early.Buffered, w.Buffered = w.Buffered, buffer.Chain{}
		} else if fault := buffer.Guard(func() { early.Buffered.Append(buf[:w.Len]) }); fault != nil {
			c.terminateForFault(c.faultError("receiving", fault))
		}
	} else {
		rq.posted.remove(w)
	}
	w.Err = err
	c.complete(w)
	c.receivesChanged()
}

// ReceiveFaulted reports that the Buffered bytes of a receive could not be copied to
// its buffer. It returns the error for that receive.
func (c *Conn) ReceiveFaulted(fault error) *cmerr.Error {
	err := c.faultError("receiving", fault)
	c.receiveFaulted(err)
	c.advance()
	return err
}

func (c *Conn) receiveFaulted(err *cmerr.Error) {
	c.terminateForFault(err)
	c.dropAfterFailure(err)
}

// receivesChanged gives early messages to waiting receives, and lets stalled input through.
func (c *Conn) receivesChanged() {
	c.matchEarly()
	c.retryStalled()
	c.advance()
}

// deliver takes one segment of a Send (RFC 5040, section 5.3) or an Immediate (RFC
// 7306, section 6).
func (c *Conn) deliver(h *wire.Header, payload []byte) wire.Cause {
	rq := &c.rq
	immediate := h.Opcode == wire.OpImmediate || h.Opcode == wire.OpImmediateSE
	switch {
	case h.Offset != rq.offset:
		return wire.BadMO
	case rq.offset > 0 && h.Opcode != rq.opcode:
		return wire.BadOpcode
	case immediate && !h.Last:
		return wire.Malformed
	}
	var value uint64
	if immediate {
		var err error
		if value, err = wire.ParseImmediate(payload); err != nil {
			return causeOf(err)
		}
		payload = nil
	}

	// After Close nobody will receive, and waiting would hold up the responses
	// that Close waits for.
	if c.closing.discarding {
		c.flushReceives(ErrClosed)
	} else if verdict := c.fill(h, payload); verdict != OK || rq.current == nil {
		return verdict
	}
	rq.offset, rq.opcode, rq.placed = rq.offset+uint64(len(payload)), h.Opcode, 0
	if !h.Last {
		return OK
	}
	w, writeLen, withImmediate := rq.current, c.rx.writeLen, c.rx.hasImmediate
	rq.current, rq.offset, c.rx.writeLen, c.rx.hasImmediate = nil, 0, 0, false
	c.emit(Event{Kind: messageReceived, Opcode: h.Opcode})
	if rq.arrived++; w == nil {
		return OK
	}
	if !w.early || c.config.EarlyBytes > 0 {
		rq.received++
	}
	if w.Solicited = h.Opcode.Solicited(); immediate {
		w.Op, w.Value, w.WriteLen = RecvImmediate, value, writeLen
	} else if withImmediate {
		w.WithImmediate, w.Value = true, uint64(c.rx.immediate)
	}
	if !w.early {
		rq.given = 0
		c.complete(w)
		return OK
	}
	rq.early.Push(w)
	rq.earlyCost += w.cost()
	c.matchEarly()
	return OK
}

// fill stores a segment's payload in the current receive, finding one if need be.
func (c *Conn) fill(h *wire.Header, payload []byte) wire.Cause {
	rq := &c.rq
	rest := c.fillParts(payload)
	if w := rq.current; (w == nil || w.early) && !c.mayBuffer(len(rest)) {
		return noReceive
	} else if w == nil {
		rq.current = newEarlyMessage()
	}

	w := rq.current
	w.segment.opcode, w.segment.msn, w.segment.size = h.Opcode, h.MSN, uint32(len(payload))
	receive := w
	if w.early && !rq.posted.Empty() {
		receive = rq.posted.first
	}
	switch tooLong := len(rest) > receive.data.len-(w.Len-w.taken); {
	case (tooLong || receive.Failure != nil) && c.owesResponses():
		return responsesOwed
	case receive.Failure != nil:
		c.failReceiveInTurn(receive, append(h.Append(nil), payload...))
		return OK
	case tooLong:
		c.overflow(receive, uint64(w.Len-w.taken)+uint64(len(rest)), append(h.Append(nil), payload...))
		return OK
	}
	if h.Last && h.Opcode.Invalidates() { // RFC 5040, section 5.3
		if !c.host.Invalidate(h.STag, true) {
			return wire.CannotInvalidate
		}
		w.STag = h.STag
	}
	w.store(rest)
	w.Len += len(rest)
	return OK
}

// nextReceive returns the oldest posted receive, or nil. It takes one from the
// shared queue if need be.
func (c *Conn) nextReceive() *Work {
	if c.rq.posted.Empty() {
		if w := c.host.SharedReceive(); w != nil {
			c.rq.posted.Push(w)
		}
	}
	return c.rq.posted.first
}

// overflow fails a receive, and the connection, for a message that has at least n bytes
// left (RFC 5041, section 7.1).
func (c *Conn) overflow(w *Work, n uint64, segment []byte) {
	err := cmerr.New(cmerr.Limit, cmerr.PhaseData, "a message of at least %d bytes met a receive of %d", c.rq.given+n, c.rq.given+uint64(w.data.len))
	if c.closing.cause == nil {
		err = c.terminateError(wire.TooLong, "%v", err)
	}
	c.failReceive(w, err, err, wire.TooLong, segment)
}

// failReceive fails w with its own error, and the connection with err and a Terminate.
func (c *Conn) failReceive(w *Work, own, err *cmerr.Error, cause wire.Cause, segment []byte) {
	early := w.early
	if !early { // else it is flushed as the current message
		if w == c.rq.current {
			c.rq.current = nil
		} else {
			c.rq.posted.remove(w)
		}
		w.Err = own
		c.complete(w)
	}
	c.sendTerminate(err, cause, segment)
	if !early {
		c.dropAfterFailure(err)
	}
}

// flushReceives fails every receive that is left. Whole early messages stay.
func (c *Conn) flushReceives(cause *cmerr.Error) {
	rq := &c.rq
	cause = cmp.Or(rq.failure, cause)
	if w := rq.current; w != nil && w.early {
		w.Free()
	} else if w != nil {
		c.flush(w, cause)
	}
	rq.current = nil
	rq.repayIfEmpty()
	for w := rq.posted.Pop(); w != nil; w = rq.posted.Pop() {
		c.flush(w, cause)
	}
}
