package rdmap

import (
	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// This file is about messages that come before their receives. RFC 5041 (section
// 7.1) ends the connection for that. A software engine can wait, or hold them.

func newEarlyMessage() *Work {
	w := NewWork(Recv)
	w.early = true
	w.BufferUpTo(MaxMessage)
	return w
}

// mayBuffer reports whether there is room for n more bytes of an early message.
func (c *Conn) mayBuffer(n int) bool {
	const step = 64 << 10 // of the loan
	rq := &c.rq
	need := rq.earlyCost + earlyOverhead + buffer.Size(n) - leastEarly
	if rq.current != nil {
		need += 2 * rq.current.Buffered.Size() // which may double
	}
	// A receive that waits for this very message bounds it too.
	return c.wantsToBuffer() && rq.loan.cover((need+step-1)/step*step) || rq.current != nil && c.nextReceive() != nil
}

// repayIfEmpty ends the loan for early messages if there is none.
func (rq *recvQueue) repayIfEmpty() {
	if rq.early.Empty() && (rq.current == nil || !rq.current.early) {
		rq.loan.repay()
	}
}

// wantsToBuffer reports whether the settings allow more of an early message.
func (c *Conn) wantsToBuffer() bool {
	rq := &c.rq
	held := rq.earlyCost
	if rq.current != nil {
		held += rq.current.Len
	}
	if held < c.config.BytesPastRead && c.sq.responses.Len() > 0 { // the response may lie behind this message
		return true
	}
	return held < c.config.EarlyBytes || rq.bufferAll
}

// beginStall notes that the input has stopped for want of a receive.
func (c *Conn) beginStall() {
	if c.rx.stalled != nil && (c.config.EarlyBytes > 0 || c.timers.due[stallTimer] != 0) {
		return // it is the same stall
	}
	c.emit(Event{Kind: Stalled})
	if c.config.EarlyBytes == 0 { // otherwise it is back-pressure, for as long as the peer bears it
		c.startTimer(stallTimer, c.config.RecvWait)
	}
}

// stallExpired acts on a message that has waited RecvWait for a receive. A peer that
// has closed cannot be told, and may have reported success, so its messages are kept.
func (c *Conn) stallExpired() {
	switch {
	case c.rx.stalled == nil || c.closing.cause != nil:
	case c.rx.hungUp || c.tx.err != nil:
		c.rq.endDeferred = true
		c.bufferTheRest()
	case c.config.WaitForRecv:
		c.startTimer(stallTimer, c.config.RecvWait)
	default:
		c.terminate(wire.NoBuffer, c.rx.stalled)
	}
}

// bufferTheRest reads on to the end of the input, which is the only way to learn how
// the connection ended.
func (c *Conn) bufferTheRest() {
	c.rq.bufferAll = true
	c.receivesChanged()
}

// matchEarly gives early messages to the receives that are waiting.
func (c *Conn) matchEarly() {
	rq := &c.rq
	for !rq.early.Empty() && c.nextReceive() != nil {
		message, w := rq.early.first, rq.posted.first
		if w.Failure != nil {
			c.failReceiveInTurn(w, nil)
			return
		}
		left, cost := message.Len-message.taken, message.cost()
		switch {
		case left > w.data.len && !w.Partial:
			c.overflowEarly(w, message)
			return
		case w.Caller != nil && message.taken == 0:
			w.Buffered, message.Buffered = message.Buffered, buffer.Chain{}
		case !c.moveEarly(w, message, min(left, w.data.len)):
			return
		case left > w.data.len:
			c.completePart(rq.posted.Pop())
			continue
		}
		rq.early.Pop()
		rq.earlyCost, rq.given = rq.earlyCost-cost, 0
		w.Op, w.Len, w.Solicited, w.STag, w.Value = message.Op, left, message.Solicited, message.STag, message.Value
		if c.config.EarlyBytes == 0 {
			rq.received++
		}
		w.WriteLen, w.WithImmediate = message.WriteLen, message.WithImmediate
		c.complete(rq.posted.Pop())
		message.Free()
	}
	c.matchUnfinished()
	rq.repayIfEmpty()
}

// overflowEarly fails w, which is too short for an early message.
func (c *Conn) overflowEarly(w, message *Work) {
	s, left := message.segment, uint64(message.Len-message.taken)
	h := wire.Header{Opcode: s.opcode, Last: message != c.rq.current, STag: message.STag, MSN: s.msn, Offset: c.rq.given + left - uint64(s.size)}
	c.overflow(w, left, append(h.Append(nil), make([]byte, s.size)...))
}

// dropAfterFailure drops the messages behind one that could not be received.
func (c *Conn) dropAfterFailure(err *cmerr.Error) {
	c.dropEarly()
	c.rq.failure = err
}

// HasEarlyMessages reports whether any message waits for a receive.
func (c *Conn) HasEarlyMessages() bool { return !c.rq.early.Empty() }

func (c *Conn) dropEarly() {
	for w := c.rq.early.Pop(); w != nil; w = c.rq.early.Pop() {
		w.Free()
	}
	c.rq.earlyCost, c.rq.failure = 0, nil
	c.rq.repayIfEmpty()
}

// reportDelivered follows the end of the connection, once its messages allow it.
func (c *Conn) reportDelivered() {
	if rq := &c.rq; !rq.endReported && (!rq.endDeferred || rq.early.Empty()) {
		rq.endReported = true
		c.emit(Event{Kind: Delivered})
	}
}
