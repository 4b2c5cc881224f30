package transport

import (
	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/wire"
)

// A recvWork is a place for one message. It is a posted receive, a blocking
// call's, or an early message that nobody has asked for yet.
type recvWork struct {
	data  vector  // the caller's buffers; data.len is the most it takes
	own   bool    // the bytes go to held instead
	held  *buffer // nil while empty
	early bool

	result Completion   // Len counts the bytes so far
	header wire.Header  // of the latest segment, whose payload ends the bytes so far
	waiter *poll.Waiter // the blocking call, or nil
}

// postedReceives are those of a QP or an SRQ that wait for a message.
type postedReceives struct {
	posted queue[*recvWork]
	spare  stock[recvWork]
}

// A recvQueue matches messages with receives. At any time there are either no
// early messages or no receives waiting.
type recvQueue struct {
	postedReceives
	early     queue[*recvWork] // whole messages
	earlyCost int              // the memory that they take

	current *recvWork   // where the message in progress goes, or nil
	offset  uint64      // its bytes so far
	opcode  wire.Opcode // its kind, once offset is not 0
}

// earlyOverhead is about what an early message costs beside its bytes.
const earlyOverhead = 256

var recvDepot depot

func (rq *postedReceives) newWork() *recvWork {
	r := rq.spare.get(&recvDepot)
	r.result.Op = Recv
	return r
}

func (rq *recvQueue) newEarlyMessage() *recvWork {
	r := rq.newWork()
	r.own, r.early, r.data.len = true, true, maxMessage
	return r
}

func (rq *postedReceives) free(r *recvWork) {
	r.held.free()
	list := r.data.release()
	*r = recvWork{}
	r.data.list = list
	rq.spare.put(&recvDepot, r)
}

func (r *recvWork) cost() int { return cap(r.held.bytes()) + earlyOverhead }

func (r *recvWork) fits(n int) bool { return n <= r.data.len-r.result.Len }

func (r *recvWork) store(p []byte) {
	if r.own {
		r.held = r.held.append(p)
	} else {
		r.data.scatter(p)
	}
	r.result.Len += len(p)
}

// PostRecv adds receives to the receive queue, in order. It may be called before
// the QP is connected, and after it has ended, when the receives are flushed.
// The error is a [*PostError].
func (qp *QP) PostRecv(wrs ...RecvWR) error {
	switch {
	case qp.config.RecvCQ == nil:
		return &PostError{Err: invalid("the QP has no RecvCQ; give it one, or use the blocking calls")}
	case qp.config.SRQ != nil:
		return &PostError{Err: errHasSRQ}
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	err := qp.rq.post(qp.recvSlots, wrs)
	qp.receivesChanged()
	return err
}

var errHasSRQ = invalid("the QP takes its receives from an SRQ; post them there")

func (rq *postedReceives) post(slots *slots, wrs []RecvWR) error {
	for i := range wrs {
		r := rq.newWork()
		err := r.data.set(wrs[i].Buf, wrs[i].Bufs)
		if err == nil && !slots.acquire() {
			err = errRecvQueueFull
		}
		if err != nil {
			rq.free(r)
			return &PostError{Index: i, Err: err}
		}
		r.result.ID = wrs[i].ID
		rq.posted.push(r)
	}
	return nil
}

// receivesChanged gives early messages to waiting receives, and lets stalled
// input through. It may release qp.mu.
func (qp *QP) receivesChanged() {
	rq := &qp.rq
	for rq.posted.len > 0 {
		if rq.early.len > 0 {
			early := rq.early.pop()
			rq.earlyCost -= early.cost()
			if r := qp.adopt(early); r != nil {
				qp.completeRecv(r)
			}
		} else if rq.current != nil && rq.current.early {
			rq.current = qp.adopt(rq.current)
		} else {
			break
		}
	}
	if qp.state == Closing || qp.ending.cause != nil {
		qp.settle()
	}
	qp.resume()
}

// adopt moves what there is of an early message to the oldest receive, and
// returns that. If it does not fit, the connection ends as it would have had
// the receive come first, and adopt returns nil.
func (qp *QP) adopt(early *recvWork) *recvWork {
	defer qp.rq.free(early)
	r := qp.rq.posted.pop()
	if !r.fits(early.result.Len) {
		qp.dropEarly()
		qp.overflow(r, early.result.Len, append(early.header.Append(nil), early.held.bytes()[early.header.Offset:]...))
		return nil
	}
	if r.own {
		r.held, early.held = early.held, nil
	} else {
		r.data.scatter(early.held.bytes())
	}
	early.result.ID = r.result.ID
	r.result, r.header = early.result, early.header
	return r
}

// overflow fails r, and the connection, for a message of at least n bytes.
func (qp *QP) overflow(r *recvWork, n int, segment []byte) {
	err := cmerr.New(cmerr.Limit, cmerr.PhaseData, "a message of at least %d bytes met a receive of %d", n, r.data.len)
	if qp.ending.cause == nil {
		err = qp.terminateError(wire.TooLong, "%v", err)
		qp.sendTerminate(err, wire.TooLong, segment)
	}
	r.fail(err)
	qp.completeRecv(r)
}

func (r *recvWork) fail(err error) { r.result = Completion{ID: r.result.ID, Op: Recv, Err: err} }

// deliver takes one segment of a Send or an Immediate. It changes nothing if it
// returns noReceive, so that it can be called again.
func (qp *QP) deliver(h *wire.Header, payload []byte) wire.Cause {
	rq := &qp.rq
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
	if qp.state != Closing {
		if fault := qp.fill(h, payload); fault != noFault || rq.current == nil {
			return fault
		}
	}
	rq.offset, rq.opcode = rq.offset+uint64(len(payload)), h.Opcode
	if !h.Last {
		return noFault
	}
	r := rq.current
	rq.current, rq.offset = nil, 0
	qp.stats.Received.Sends++
	if r != nil {
		if r.result.Solicited = h.Opcode.Solicited(); immediate {
			r.result.Op, r.result.Immediate = RecvImmediate, value
		}
		qp.completeRecv(r)
	}
	return noFault
}

// fill stores a segment's payload in the current receive, finding one if need be.
func (qp *QP) fill(h *wire.Header, payload []byte) wire.Cause {
	rq := &qp.rq
	if rq.current == nil {
		rq.current = qp.nextReceive()
	}
	r := rq.current
	if r == nil || r.early && !qp.mayHold(r.result.Len) {
		return noReceive
	}
	if !r.fits(len(payload)) {
		rq.current = nil
		qp.overflow(r, r.result.Len+len(payload), append(h.Append(nil), payload...))
		return noFault
	}
	if h.Last && h.Opcode.Invalidates() {
		// A region that other connections share is not this peer's to revoke
		// (RFC 5042, section 6.4.5).
		if mr := qp.pd.find(h.STag); mr == nil || mr.qp != qp || !mr.revoke(h.STag) {
			return wire.CannotInvalidate
		}
		r.result.Invalidated = h.STag
	}
	if r.early || r.waiter != nil { // only these can pass their bytes on
		r.header = *h
	}
	r.store(payload)
	return noFault
}

func (qp *QP) nextReceive() *recvWork {
	switch {
	case qp.config.SRQ != nil:
		return qp.config.SRQ.take(qp)
	case qp.rq.posted.len > 0:
		return qp.rq.posted.pop()
	case qp.mayHold(0):
		return qp.rq.newEarlyMessage()
	default:
		return nil
	}
}

// mayHold reports whether there is room for more of an early message that has n
// bytes so far. Once the peer has hung up, the socket's buffer bounds the rest,
// and reading it is the only way to learn how the connection ended.
func (qp *QP) mayHold(n int) bool {
	return qp.config.EarlyBytes > 0 && (qp.rq.earlyCost+n < qp.config.EarlyBytes || qp.rx.hungUp)
}

func (qp *QP) completeRecv(r *recvWork) {
	r.result.QP = qp
	switch {
	case r.early && r.result.Err == nil:
		qp.rq.early.push(r)
		qp.rq.earlyCost += r.cost()
	case r.early:
		qp.rq.free(r)
	case r.waiter != nil:
		r.waiter.Wake() // the caller reads the result and frees r
	default:
		qp.config.RecvCQ.push(&r.result)
		qp.rq.free(r)
	}
}

// flushReceives fails every receive that is left. Whole early messages stay.
func (qp *QP) flushReceives(cause *cmerr.Error) {
	rq := &qp.rq
	for r := rq.current; r != nil || rq.posted.len > 0; r = nil {
		if r == nil {
			r = rq.posted.pop()
		}
		if r.fail(orEOF(cause)); r.waiter == nil {
			r.fail(flushed(cause))
		}
		qp.completeRecv(r)
	}
	rq.current = nil
}

func (qp *QP) dropEarly() {
	for qp.rq.early.len > 0 {
		qp.rq.free(qp.rq.early.pop())
	}
	qp.rq.earlyCost = 0
}
