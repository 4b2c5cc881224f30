package rdmap

import "github.com/warpcm/warpcm/internal/buffer"

// This file is about messages that go to more than one receive. Only the oldest message
// that is not wholly received can be such a one. The peer sees nothing of it.

// WithdrawRecv completes the oldest posted receive with the given ID now, with the part
// of a message that it has. It reports whether there was one.
func (c *Conn) WithdrawRecv(id uint64) bool {
	rq := &c.rq
	match := func(w *Work) bool { return w != nil && !w.early && w.Caller == nil && w.ID == id }
	w := rq.current
	if match(w) {
		rq.current, w.More = nil, true
	} else {
		for w = rq.posted.first; w != nil && !match(w); {
			w = w.next
		}
		if w == nil {
			return false
		}
		rq.posted.remove(w)
	}
	w.Withdrawn = true
	rq.given += uint64(w.Len)
	c.complete(w)
	c.receivesChanged()
	return true
}

// completePart completes a receive that is full, and in no list, before its message's end.
func (c *Conn) completePart(w *Work) {
	w.Len, w.More = w.data.len, true
	c.rq.given += uint64(w.Len)
	c.complete(w)
}

// fillParts finds the receive for a segment's payload. It fills and completes the partial
// ones that are too short on the way, and returns what is left.
func (c *Conn) fillParts(payload []byte) []byte {
	rq := &c.rq
	for payload = payload[rq.placed:]; ; {
		if rq.current == nil && rq.early.Empty() && c.nextReceive() != nil {
			rq.current = rq.posted.Pop()
		}
		w := rq.current
		if w == nil || !w.splits(len(payload)) {
			return payload
		}
		room := w.data.len - w.Len
		w.data.scatter(payload[:room])
		payload, rq.placed, rq.current = payload[room:], rq.placed+room, nil
		c.completePart(w)
	}
}

// splits reports whether the receive w would leave some of n more bytes to the next.
func (w *Work) splits(n int) bool { return w.Partial && w.Failure == nil && n > w.data.len-w.Len }

// matchUnfinished moves an early message that is still arriving to the waiting receives, so
// that the rest is placed directly. That is for those that do not bound it otherwise, and
// for a connection that holds messages as a rule.
func (c *Conn) matchUnfinished() {
	rq := &c.rq
	for message := rq.current; message != nil && message == rq.current && message.early; { // it may have been freed
		w, left := rq.posted.first, message.Len-message.taken
		switch {
		case w == nil, w.Caller != nil, w.Failure != nil, !w.Partial && c.config.EarlyBytes == 0:
			return
		case left > w.data.len && !w.Partial:
			c.overflowEarly(w, message)
		case !c.moveEarly(w, message, min(left, w.data.len)):
		case left > w.data.len:
			c.completePart(rq.posted.Pop())
		default:
			w.Len, w.segment, rq.current = left, message.segment, rq.posted.Pop()
			message.Free()
		}
	}
}

// moveEarly copies the next n bytes of an early message to w. After a memory fault it
// reports false, and the connection has ended.
func (c *Conn) moveEarly(w, message *Work, n int) bool {
	skip := message.taken
	message.taken += n
	fault := buffer.Guard(func() {
		for piece := range message.Buffered.All {
			start := min(skip, len(piece))
			piece, skip = piece[start:min(start+n, len(piece))], skip-start
			w.store(piece)
			n -= len(piece)
		}
	})
	if fault != nil {
		c.receiveFaulted(c.faultError("receiving", fault))
	}
	return fault == nil
}

// store adds p to what the receive w has, which the caller knows to have room.
func (w *Work) store(p []byte) {
	if w.buffers {
		w.Buffered.Append(p)
	} else {
		w.data.scatter(p)
	}
}
