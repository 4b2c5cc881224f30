package transport

import (
	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/poll"
)

// A sendWork is one request of a send queue, from its post to its completion.
type sendWork struct {
	id        uint64
	op        Op
	flags     Flags
	data      vector
	inline    *buffer // our copy of the bytes, for Inline
	remote    Remote
	stag      uint32 // what to invalidate; for a Read its sink, for an atomic its identifier
	immediate uint64
	atomic    Atomic

	moved     int    // bytes staged; for a Read, bytes received
	wrote     bool   // the Write of a WriteImmediate is staged
	end       uint64 // the stream position behind its last FPDU
	asking    bool   // its response is due
	late      bool   // posted after Close, and never to be sent
	abandoned bool   // its caller is gone, and its response is to be discarded

	original uint64
	err      error
	waiter   *poll.Waiter // the blocking call, or nil if it was posted
}

// A sendQueue holds each request first in unsent and then in sent. Requests
// leave sent in order, which is the order of their completions.
type sendQueue struct {
	unsent queue[*sendWork] // the oldest may be partly staged
	sent   queue[*sendWork]
	asked  queue[*sendWork] // Reads and atomics whose response is due
	ord    int
	spare  stock[sendWork]
}

var sendDepot depot

func (sq *sendQueue) free(w *sendWork) {
	w.inline.free()
	list := w.data.release()
	*w = sendWork{}
	w.data.list = list
	sq.spare.put(&sendDepot, w)
}

// PostSend adds work requests to the send queue, in order, and does not wait
// for the network. It may be called before the QP is connected, and after it
// has ended, when the requests are flushed. Reads and atomics beyond the ORD
// wait in the queue. The error is a [*PostError].
//
// A lone request is written at once. A chain, and a rapid run of requests of
// up to 256 KiB, share system calls.
func (qp *QP) PostSend(wrs ...SendWR) error {
	if qp.config.SendCQ == nil {
		return &PostError{Err: invalid("the QP has no SendCQ; give it one, or use the blocking calls")}
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	idle := qp.sendSlots.used.Load() == 0
	var (
		err  error
		size int
	)
	for i := range wrs {
		w, refusal := qp.newSendWork(&wrs[i])
		if refusal == nil && !qp.sendSlots.acquire() {
			qp.sq.free(w)
			refusal = errSendQueueFull
		}
		if refusal != nil {
			err = &PostError{Index: i, Err: refusal}
			break
		}
		size += min(w.data.len, maxBatched+1)
		qp.enqueue(w)
	}
	if len(wrs) > 0 {
		qp.startPosted(size, idle, wrs[len(wrs)-1].Flags&Unsignaled != 0)
	}
	return err
}

func (qp *QP) enqueue(w *sendWork) {
	w.late = qp.state == Closing
	qp.sq.unsent.push(w)
}

func (qp *QP) newSendWork(wr *SendWR) (*sendWork, error) {
	w := qp.sq.spare.get(&sendDepot)
	err := w.data.set(wr.Buf, wr.Bufs)
	if err == nil && (wr.Op != Send || wr.Flags&^Unsignaled != 0) {
		err = qp.checkSend(wr, w.data.len)
	}
	if err != nil {
		qp.sq.free(w)
		return nil, err
	}
	w.id, w.op, w.flags = wr.ID, wr.Op, wr.Flags
	if wr.Op != Send {
		w.remote, w.stag, w.immediate, w.atomic = wr.Remote, wr.STag, wr.Immediate, wr.Atomic
	}
	if wr.Flags&Inline != 0 {
		w.inline = newBuffer(w.data.len)
		w.inline.b = w.data.gather(w.inline.b, w.data.len)
		w.data.release()
		w.data.head = w.inline.b
	}
	return w, nil
}

// atomicSize is the size and alignment of an atomic's target.
const atomicSize = 8

// checkSend refuses a request of n bytes that could only end the connection, or
// that does not mean what its author thinks.
func (qp *QP) checkSend(wr *SendWR, n int) error {
	op := wr.Op
	switch {
	case op > LocalInvalidate:
		return invalid("%v is not an operation of a send queue", op)
	case wr.Flags&^allFlags != 0:
		return invalid("unknown flags %#x", uint8(wr.Flags))
	case n > 0 && !op.carries() && op != Read:
		return invalid("%v takes no buffer", op)
	case wr.Flags&Inline != 0 && op == Read:
		return invalid("a Read cannot be inline")
	case wr.Flags&Inline != 0 && n > MaxInline:
		return invalid("%d bytes of inline data; the limit is %d", n, MaxInline)
	case op.answered() && qp.state == Connected && qp.sq.ord == 0:
		return errNoORD
	case op == LocalInvalidate:
		if mr := qp.pd.find(wr.STag); qp.state != Ended && (mr == nil || mr.qp != nil && mr.qp != qp) {
			return invalid("STag %#x names no valid region of this QP or its protection domain", wr.STag)
		}
	case op.atomic() && wr.Remote.Length < atomicSize:
		return invalid("%v needs a remote region of %d bytes, not %d", op, atomicSize, wr.Remote.Length)
	case op.atomic() && wr.Remote.Offset%atomicSize != 0:
		return invalid("%v needs a remote offset that is a multiple of %d, not %#x", op, atomicSize, wr.Remote.Offset)
	case (op == Read || op == Write || op == WriteImmediate) && uint64(n) > wr.Remote.Length:
		return invalid("%v of %d bytes does not fit a remote region of %d", op, n, wr.Remote.Length)
	}
	return nil
}

// next returns the request that may be staged now, or nil.
func (sq *sendQueue) next() *sendWork {
	if sq.unsent.len == 0 {
		return nil
	}
	switch w := *sq.unsent.at(0); {
	case w.late,
		w.flags&Fence != 0 && sq.asked.len > 0,
		w.op.answered() && sq.ord > 0 && sq.asked.len >= sq.ord:
		return nil
	default:
		return w
	}
}

// finished reports whether all that was posted before Close has completed.
func (sq *sendQueue) finished() bool {
	return sq.sent.len == 0 && (sq.unsent.len == 0 || (*sq.unsent.at(0)).late)
}

// retire completes the requests that are written and answered.
func (qp *QP) retire() {
	sent, n := &qp.sq.sent, 0
	for ; n < sent.len; n++ {
		if w := *sent.at(n); w.asking || w.end > qp.tx.written {
			break
		}
	}
	if n > 0 {
		qp.completeSends(sent, n)
	}
}

// flushSends fails every request that is left.
func (qp *QP) flushSends(cause *cmerr.Error) {
	qp.sq.asked = queue[*sendWork]{}
	for _, q := range [...]*queue[*sendWork]{&qp.sq.sent, &qp.sq.unsent} {
		for i := range q.len {
			w := *q.at(i)
			if w.err = cause; w.waiter == nil {
				w.err = flushed(cause)
			}
		}
		qp.completeSends(q, q.len)
	}
}

// completeSends completes the first n requests of q, with one turn at the CQ's lock.
func (qp *QP) completeSends(q *queue[*sendWork], n int) {
	var cq *CQ // once it is locked
	for range n {
		w := q.pop()
		switch {
		case w.waiter != nil:
			w.waiter.Wake() // the caller reads the result and frees w
			continue
		case w.flags&Unsignaled != 0 && w.err == nil:
			qp.sendSlots.release(1)
		default:
			if cq == nil {
				cq = qp.config.SendCQ
				cq.mu.Lock()
			}
			w.report(qp, cq.entries.add())
			cq.announce(w.err != nil)
		}
		qp.sq.free(w)
	}
	if cq != nil {
		cq.mu.Unlock()
	}
}

// report fills in the zero completion c.
func (w *sendWork) report(qp *QP, c *Completion) {
	c.ID, c.Op, c.QP = w.id, w.op, qp
	switch {
	case w.err != nil:
		c.Err = w.err
	case w.op.atomic():
		c.Len, c.Original = atomicSize, w.original
	default:
		c.Len = w.data.len
	}
}
