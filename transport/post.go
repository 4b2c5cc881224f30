package transport

import (
	"math"

	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/rdmap"
)

// maxBatched is the most that a post may carry and still be written with later ones.
// A larger one is worth a write of its own.
const maxBatched = 256 << 10

// PostSend adds work requests to the send queue, in order, and does not wait
// for the network. It may be called before the QP is connected, and after it
// has ended, when the requests are flushed. Reads and atomics beyond the ORD
// wait in the queue. The error is a [*PostError].
//
// The first post since a CQ of the QP was polled, or since the peer sent
// something, is written at once, and so are one of over 256 KiB and the next after
// it. The others are written together, by a goroutine that is started at once.
func (qp *QP) PostSend(wrs ...SendWR) error { return qp.postSend(wrs, false) }

// PostSendAll is like [QP.PostSend], but if it refuses one request it posts none,
// not even those before the error's Index.
func (qp *QP) PostSendAll(wrs ...SendWR) error { return qp.postSend(wrs, true) }

func (qp *QP) postSend(wrs []SendWR, all bool) (err error) {
	if qp.config.SendCQ == nil {
		return &PostError{Err: invalid("the QP has no SendCQ; give it one, or use the blocking calls")}
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if all && len(wrs) > 1 {
		if err := qp.checkAll(wrs); err != nil {
			return err
		}
	}
	size := 0
	for i := range wrs {
		w, refusal := qp.newSendWork(&wrs[i])
		if refusal == nil && !qp.sendSlots.acquire() {
			w.Free()
			refusal = errSendQueueFull
		}
		if refusal != nil {
			err = &PostError{Index: i, Err: refusal}
			break
		}
		size += min(w.Size(), maxBatched+1)
		qp.core.PostSend(w)
	}

	qp.publish()

	// A write costs as much as a hundred small posts, so a burst must share one.
	polls := qp.config.SendCQ.pollCount() + qp.config.RecvCQ.pollCount()
	switch {
	case !qp.burst || polls != qp.polls || size > maxBatched || qp.core.Err() != nil:
		qp.burst, qp.polls = size <= maxBatched, polls
		qp.io.readable = qp.io.readable || qp.deferred != nil
		qp.update()
	case !qp.writeScheduled && !qp.io.running.Load() && qp.hasIO():
		qp.writeScheduled = true
		qp.io.link.Schedule(poll.Short)
	}
	return err
}

// CopyUnsent gives the caller back the buffers of every Send and Write posted so far, without
// waiting: the engine copies whatever it has yet to take from them. Right after a post that was
// written at once, that is nothing. The requests complete as usual.
func (qp *QP) CopyUnsent() {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.core.CopyUnsent(); qp.core.Err() != nil {
		qp.update()
	}
}

// checkAll returns the error that posting wrs would give. While qp.mu is held, room can only grow.
func (qp *QP) checkAll(wrs []SendWR) error {
	for i := range wrs {
		w, err := qp.newSendWork(&wrs[i])
		if err != nil {
			return &PostError{Index: i, Err: err}
		}
		w.Free()
	}
	if room := int(qp.sendSlots.depth - qp.sendSlots.used.Load()); len(wrs) > room {
		return &PostError{Index: room, Err: errSendQueueFull}
	}
	return nil
}

func (qp *QP) newSendWork(wr *SendWR) (*rdmap.Work, error) {
	w := qp.free.Get(rdmap.Op(wr.Op))
	err := w.SetBuffers(wr.Buf, wr.Bufs)
	if err == nil && (wr.Op != Send || wr.Flags&^Unsignaled != 0) {
		err = qp.checkSend(wr, w.Size())
	}
	if err == nil && wr.Flags&Inline != 0 && wr.Fail == nil {
		err = w.Inline()
	}
	if err != nil {
		w.Free()
		return nil, err
	}
	if wr.Delay > 0 {
		qp.hold(w, wr.Delay)
	}
	w.Failure, w.Confirm, w.Expendable = failure(wr.Fail), wr.Flags&Confirm != 0, wr.Flags&Expendable != 0
	w.ID, w.Unsignaled, w.Fence, w.Solicited = wr.ID, wr.Flags&Unsignaled != 0, wr.Flags&Fence != 0, wr.Flags&Solicited != 0
	switch wr.Op {
	case Send:
		w.WithImmediate, w.Value = wr.Flags&WithImmediate != 0, wr.Immediate
	case SendInvalidate, LocalInvalidate:
		w.STag = wr.STag
	default:
		w.STag, w.Offset, w.Value, w.Atomic = wr.Remote.STag, wr.Remote.Offset, wr.Immediate, wr.Atomic.operands(wr.Op)
	}
	return w, nil
}

// operands returns a as the wire has it (RFC 7306, section 5.2.1).
func (a *Atomic) operands(op Op) rdmap.Atomic {
	switch {
	case op == CompareSwap && a.Masked:
		return rdmap.Atomic{Data: a.Value, Mask: a.Mask, Compare: a.Compare, CompareMask: a.CompareMask}
	case op == CompareSwap:
		return rdmap.Atomic{Data: a.Value, Mask: math.MaxUint64, Compare: a.Compare, CompareMask: math.MaxUint64}
	case a.Masked:
		return rdmap.Atomic{Data: a.Value, Mask: a.Mask, CompareMask: math.MaxUint64}
	default:
		return rdmap.Atomic{Data: a.Value, CompareMask: math.MaxUint64}
	}
}

// checkSend refuses a request of n bytes that could only end the connection, or
// that does not mean what its author thinks.
func (qp *QP) checkSend(wr *SendWR, n int) error {
	op, kind := wr.Op, rdmap.Op(wr.Op)
	switch {
	case op > LocalInvalidate:
		return invalid("%v is not an operation of a send queue", op)
	case wr.Flags&^allFlags != 0:
		return invalid("unknown flags %#x", uint8(wr.Flags))
	case wr.Flags&WithImmediate != 0 && op != Send:
		return invalid("the flag WithImmediate is for a Send, not a %v", op)
	case wr.Fail != nil: // it will send nothing
		return nil
	case n > 0 && kind.IsAtomic() && n != rdmap.AtomicSize:
		return invalid("%v takes no buffer, or one of %d bytes", op, rdmap.AtomicSize)
	case n > 0 && !kind.HasPayload() && !kind.HasResponse():
		return invalid("%v takes no buffer", op)
	case wr.Flags&Inline != 0 && (op == Read || n > 0 && kind.IsAtomic()):
		return invalid("a %v cannot be inline", op)
	case wr.Flags&Inline != 0 && n > MaxInline:
		return invalid("%d bytes of inline data; the limit is %d", n, MaxInline)
	case kind.HasResponse() && qp.core.RefusesReads():
		return rdmap.ErrNoORD
	case op == LocalInvalidate:
		if mr := qp.pd.find(wr.STag); qp.core.Err() == nil && (mr == nil || mr.qp != nil && mr.qp != qp) {
			return invalid("STag %#x names no valid region of this QP or its protection domain", wr.STag)
		}
	}
	return checkRemote(wr, n)
}

// checkRemote refuses a request of n bytes that does not fit its target.
func checkRemote(wr *SendWR, n int) error {
	const atomicSize = rdmap.AtomicSize
	switch op, kind := wr.Op, rdmap.Op(wr.Op); {
	case kind.IsAtomic() && wr.Remote.Length < atomicSize:
		return invalid("%v needs a remote region of %d bytes, not %d", op, atomicSize, wr.Remote.Length)
	case kind.IsAtomic() && wr.Remote.Offset%atomicSize != 0:
		return invalid("%v needs a remote offset that is a multiple of %d, not %#x", op, atomicSize, wr.Remote.Offset)
	case (op == Read || op == Write || op == WriteImmediate) && uint64(n) > wr.Remote.Length:
		return invalid("%v of %d bytes does not fit a remote region of %d", op, n, wr.Remote.Length)
	}
	return nil
}

// PostRecv adds receives to the receive queue, in order. It may be called before
// the QP is connected, and after it has ended, when the receives take the messages
// that are left and are then flushed. The error is a [*PostError].
func (qp *QP) PostRecv(wrs ...RecvWR) error {
	switch {
	case qp.config.RecvCQ == nil:
		return &PostError{Err: invalid("the QP has no RecvCQ; give it one, or use the blocking calls")}
	case qp.config.SRQ != nil:
		return &PostError{Err: errHasSRQ}
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	err := newRecvWork(wrs, qp.recvSlots, &qp.free, qp.core.AddRecv)
	qp.core.Resume()
	qp.update()
	return err
}

// WithdrawRecv completes the posted receive with the given ID at once, out of its turn and
// with Withdrawn set. No byte is lost: if a message has begun to fill it, it has that part and
// More, and the next receive gets the rest. It reports false if the receive has completed
// already, or is still in an SRQ.
func (qp *QP) WithdrawRecv(id uint64) (found bool) {
	qp.locked(func(core *rdmap.Conn) { found = core.WithdrawRecv(id) })
	return found
}

// FailBuffers is for memory that is about to be freed while posted work may name it. Each
// request that has yet to use a buffer for which match returns true then fails as if it
// had been posted with err as its Fail, and that buffer is not touched again. match sees
// the unused part of a buffer. It runs under the QP's lock, and must not call this package.
//
// Of an SRQ's receives it covers the one that the QP has taken. Call [SRQ.FailBuffers] first.
func (qp *QP) FailBuffers(match func(buf []byte) bool, err error) {
	qp.locked(func(core *rdmap.Conn) { core.FailBuffers(match, failure(err)) })
}

// newRecvWork gives add a work request for each of wrs, until one is refused.
func newRecvWork(wrs []RecvWR, slots *slots, free *rdmap.FreeList, add func(*rdmap.Work)) error {
	for i := range wrs {
		w := free.Get(rdmap.Recv)
		err := w.SetBuffers(wrs[i].Buf, wrs[i].Bufs)
		if err == nil && !slots.acquire() {
			err = errRecvQueueFull
		}
		if err != nil {
			w.Free()
			return &PostError{Index: i, Err: err}
		}
		w.ID, w.Partial, w.Failure = wrs[i].ID, wrs[i].Partial, failure(wrs[i].Fail)
		add(w)
	}
	return nil
}
