package rdmap

import (
	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/fifo"
)

// A sendQueue holds each request first in unsent and then in sent. Requests
// leave sent in order, which is the order of their completions (RFC 5040,
// section 5.5).
type sendQueue struct {
	unsent List // the oldest may be partly staged
	sent   List

	responses fifo.Queue[response] // that are due, oldest first; at most ord
	answered  int                  // how many have come so far
	ord       int

	confirm    confirmation
	immediates agreement
}

// A response is what a Read or an atomic of ours is waiting for.
type response struct {
	work     *Work // nil if the response is to be discarded
	op       Op
	nop      bool   // it answers the handshake's Read nop
	query    bool   // it says whether the peer takes a Send with Immediate
	confirms uint64 // the stream up to here; 0 unless it was asked to
	tag      uint32 // a Read's sink STag, or an atomic's identifier
	size     int
	got      int // bytes so far
}

// PostSend adds w to the send queue.
func (c *Conn) PostSend(w *Work) {
	if c.observer != nil {
		c.observePost(w)
	}
	last := c.sq.unsent.last
	w.late = c.closing.called && (w.Op != Barrier || last != nil && last.late)
	c.sq.unsent.Push(w)
	c.advance()
}

// CopyUnsent lets go of the caller's buffers of every Send and Write in the send queue.
func (c *Conn) CopyUnsent() {
	for w := c.sq.unsent.last; w != nil && !w.detached; w = w.prev {
		w.detached = true
		if !w.Op.HasPayload() || w.Failure != nil || w.Buffered.Size() > 0 || w.Op == WriteImmediate && w.wrote {
			continue
		}
		if err := buffer.Guard(w.copyUnstaged); err != nil {
			c.Abort(c.faultError("sending", err))
			return
		}
	}
}

// SendsPending reports whether the send queue has any request.
func (c *Conn) SendsPending() bool { return !c.sq.unsent.Empty() || !c.sq.sent.Empty() }

// RefusesReads reports whether the connection is open, and has an ORD of 0.
func (c *Conn) RefusesReads() bool { return c.closing.state == open && c.sq.ord == 0 }

// CancelSend completes w now, which must be in the send queue. It fails with err,
// unless its whole message is sure to be sent.
func (c *Conn) CancelSend(w *Work, err *cmerr.Error) {
	sq, err := &c.sq, c.explainWait(err)
	if w == sq.unsent.first && c.tx.midMessage && !c.tx.responding { // iWARP cannot abandon a message
		c.Abort(cmerr.Wrap(err, cmerr.PhaseData, "the connection was aborted in the middle of a message"))
		return
	}
	staged := w.list == &sq.sent
	w.list.remove(w)
	switch {
	case w.awaiting:
		w.Err = err
		sq.responses.At(w.ordinal - sq.answered).work = nil
	case !staged || w.Op == Barrier || c.tx.err != nil:
		w.Err = err
	case sq.confirm.wanted > sq.confirm.given:
		w.Err = cmerr.Wrap(err, cmerr.PhaseData, "the request has left, but the send queue awaits the peer's confirmation")
	case sq.postedReadBefore(w): // success would tell the caller that the Read's buffer is free
		w.Err = cmerr.Wrap(err, cmerr.PhaseData, "the request has left, but an earlier Read has not completed")
	default:
		w.Len = w.data.len
	}
	c.complete(w)
	c.retire() // w may have held up others
	c.advance()
}

// postedReadBefore reports whether a posted Read that is ahead of w awaits its response.
func (sq *sendQueue) postedReadBefore(w *Work) bool {
	for i := range sq.responses.Len() {
		if r := sq.responses.At(i).work; r != nil && (r.Op == Read || r.data.len > 0) && r.Caller == nil {
			return r.end <= w.end
		}
	}
	return false
}

// next returns the request that may be staged now, or nil.
func (sq *sendQueue) next() *Work {
	switch w := sq.unsent.first; {
	case w == nil, w.late,
		w.Released != nil && !*w.Released,
		(w.Failure != nil || w.Fence && w.Confirm) && !sq.sent.Empty(),
		w.Fence && sq.responses.Len() > 0,
		sq.holdsMessage(w), sq.holdsImmediate(w),
		w.Op.HasResponse() && sq.atORD():
		return nil
	default:
		return w
	}
}

// atORD reports whether another Read or atomic has to wait (RFC 5040, section 6.1).
func (sq *sendQueue) atORD() bool { return sq.ord > 0 && sq.responses.Len() >= sq.ord }

// finished reports whether all that was posted before Close has completed.
func (sq *sendQueue) finished() bool {
	return sq.sent.Empty() && (sq.unsent.Empty() || sq.unsent.first.late)
}

func (c *Conn) expectResponse(r response) {
	if w := r.work; w != nil {
		w.awaiting, w.ordinal = true, c.sq.answered+c.sq.responses.Len()
	}
	c.sq.responses.Push(r)
	c.opening.requested = true
}

// nextResponse returns the response that must come next, or nil.
func (sq *sendQueue) nextResponse() *response {
	if sq.responses.Len() == 0 {
		return nil
	}
	return sq.responses.At(0)
}

// responseArrived notes that the next response is whole.
func (c *Conn) responseArrived() {
	c.sq.answered++
	r := c.sq.responses.Pop()
	if c.sq.confirm.given = max(c.sq.confirm.given, r.confirms); r.work != nil {
		r.work.awaiting = false
	}
	c.retire()
}

// retire completes the requests that are written and answered.
func (c *Conn) retire() {
	for w := c.sq.sent.first; w != nil && !w.awaiting && w.end <= c.tx.written && !c.sq.unconfirmed(w); w = c.sq.sent.first {
		if w.Len = w.data.len; w.writes() {
			c.sq.confirm.doubt = w.end
		}
		c.complete(c.sq.sent.Pop())
	}
}

// flushSends fails every request that is left.
func (c *Conn) flushSends(cause *cmerr.Error) {
	sq := &c.sq
	for _, list := range [...]*List{&sq.sent, &sq.unsent} {
		for w := list.Pop(); w != nil; w = list.Pop() {
			if w.awaiting {
				sq.responses.At(w.ordinal - sq.answered).work = nil
			}
			if c.lostByFlush(w) {
				c.lose(cause)
			}
			c.flush(w, cause)
		}
	}
}
