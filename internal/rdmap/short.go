package rdmap

import "github.com/warpcm/warpcm/internal/wire"

// This file has the quick ways through a burst of short messages. Each follows a message
// that went the general way, and does the same for those behind it that need no decision.
// It leaves the first that does to the general way again.

// stageShort stages the Sends and Writes at the front of the send queue that fit one
// segment, and ask for nothing special.
func (c *Conn) stageShort() {
	tx, sq := &c.tx, &c.sq
	if sq.unsent.Empty() || tx.midMessage || tx.Markers || c.closing.state != open || c.responseDue() || sq.confirm.wanted > sq.confirm.asked {
		return
	}
	start, sends, writes := len(tx.staging.B), int32(0), int32(0)
	defer func() { // also after a memory fault
		tx.SumEach(tx.staging.B[start:])
		c.emit(Event{Kind: shortSent, Opcode: wire.OpSend, N: sends})
		c.emit(Event{Kind: shortSent, Opcode: wire.OpWrite, N: writes})
	}()
	longest := min(max(tx.mulpdu-wire.UntaggedHeaderLen, maxSmall), minGap-1)
	for w := sq.unsent.first; w != nil && w.isPlain() && w.data.len <= longest && !tx.full(); w = sq.unsent.first {
		h := wire.Header{Opcode: wire.OpSend, Last: true, MSN: tx.MSN[wire.QueueSend] + 1}
		if w.segment.msn = h.MSN; w.Op == Write {
			h.Opcode, h.STag, h.Offset = wire.OpWrite, w.STag, w.Offset
		}
		tx.staging.B = tx.AppendUnsummed(tx.staging.B, &h, w.data.head)
		tx.batch.Padded = tx.batch.Padded || w.data.len%4 != 0 // either header fills its last word
		if w.Op == Write {
			writes++
		} else {
			tx.MSN[wire.QueueSend]++
			sends++
		}
		if c.observer != nil {
			c.observeSegment(true, &h, w.data.head)
		}
		w.end = tx.position()
		tx.dataEnd = w.end
		sq.sent.Push(sq.unsent.Pop())
	}
}

// isPlain reports whether w is a Send or a Write of one buffer that is not empty, with no option that staging heeds.
func (w *Work) isPlain() bool {
	return (w.Op == Send || w.Op == Write) && w.data.len > 0 && len(w.data.head) == w.data.len && w.Failure == nil && w.Released == nil &&
		!w.Fence && !w.Confirm && !w.WithImmediate && !w.Expendable && !w.Solicited
}

// deliverShort follows the last segment of a Send. It delivers the next Sends in the input, for as
// long as each is one segment and fits the one buffer of a receive that is posted.
func (c *Conn) deliverShort() {
	rx, rq := &c.rx, &c.rq
	if rx.Markers || c.closing.discarding || len(rx.rest()) == 0 {
		return
	}
	count := int32(0)
	defer func() { c.emit(Event{Kind: shortReceived, N: count}) }() // also after a memory fault
	for w := rq.posted.first; w != nil && w.Failure == nil && rq.early.Empty(); w = rq.posted.first {
		msn := rx.MSN[wire.QueueSend] + 1
		payload, size := rx.OpenSend(rx.rest(), msn, len(w.data.head))
		if size == 0 {
			return
		}
		if c.observer != nil {
			c.observeSegment(false, &wire.Header{Opcode: wire.OpSend, Last: true, MSN: msn}, payload)
		}
		rx.consumed, rx.MSN[wire.QueueSend] = rx.consumed+size, msn
		w.Len = copy(w.data.head, payload)
		rq.arrived, rq.received, count = rq.arrived+1, rq.received+1, count+1
		c.complete(rq.posted.Pop())
	}
}
