package transport

import (
	"container/list"
	"sync"

	"github.com/warpcm/warpcm/internal/rdmap"
)

// An SRQ is a shared receive queue: one supply of buffers for many QPs. A
// message takes the oldest buffer, and completes on its own QP's RecvCQ. While
// buffers are short, the QPs that wait get one each in turn. When a QP ends, only
// a buffer that it was filling is flushed; the rest stay for the others. An SRQ
// holds only memory, and needs no closing.
type SRQ struct {
	pd    *PD
	slots slots

	mu      sync.Mutex // guards the fields below, and each QP's srqWait
	posted  rdmap.List
	count   int // of posted
	free    rdmap.FreeList
	starved list.List // of *QP: those that wait for a buffer, longest first

	limit int // see OnLow
	onLow func()
}

// An srqWait is a QP's place among those that wait for a shared receive.
type srqWait struct {
	place *list.Element // in SRQ.starved, or nil
	turn  bool          // it has just left the front, and may take one buffer
}

// NewSRQ returns a shared receive queue for the domain's QPs that holds depth
// receives. Zero means 256, and the most is 2^20.
func (pd *PD) NewSRQ(depth int) (*SRQ, error) {
	srq := &SRQ{pd: pd}
	if err := srq.slots.setDepth("an SRQ's depth", depth); err != nil {
		return nil, err
	}
	return srq, nil
}

// PostRecv adds receives to the queue, in order. The error is a [*PostError].
func (srq *SRQ) PostRecv(wrs ...RecvWR) error {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	err := newRecvWork(wrs, &srq.slots, &srq.free, func(w *rdmap.Work) {
		srq.posted.Push(w)
		srq.count++
	})
	for !srq.posted.Empty() && srq.starved.Len() > 0 {
		qp := srq.starved.Remove(srq.starved.Front()).(*QP)
		qp.srqWait = srqWait{turn: true}
		srq.mu.Unlock()
		qp.locked((*rdmap.Conn).Resume)
		srq.mu.Lock()
	}
	return err
}

// OnLow has f called once, when a message takes a receive and leaves fewer than limit.
// It replaces any earlier request, and a limit of 0 only does that. f runs under the
// engine's locks: it must be quick, and must not call this package.
func (srq *SRQ) OnLow(limit int, f func()) {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	srq.limit, srq.onLow = limit, f
}

// FailBuffers is like [QP.FailBuffers], for the receives that no QP has taken.
func (srq *SRQ) FailBuffers(match func(buf []byte) bool, err error) {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	srq.posted.FailBuffers(match, failure(err))
}

// take returns the oldest receive, unless other QPs are waiting for it. Otherwise it
// returns nil, and resumes qp when its turn comes. srq may be nil.
func (srq *SRQ) take(qp *QP) *rdmap.Work {
	if srq == nil {
		return nil
	}
	srq.mu.Lock()
	defer srq.mu.Unlock()
	wait := &qp.srqWait
	turn := wait.turn
	wait.turn = false
	switch {
	case wait.place != nil:
	case !srq.posted.Empty() && (turn || srq.starved.Len() == 0):
		if srq.count--; srq.count < srq.limit {
			srq.limit = 0
			srq.onLow()
		}
		return srq.posted.Pop()
	case turn: // another QP was quicker
		wait.place = srq.starved.PushFront(qp)
	default:
		wait.place = srq.starved.PushBack(qp)
	}
	return nil
}

// forget drops a QP that wants no more receives. srq may be nil.
func (srq *SRQ) forget(qp *QP) {
	if srq == nil {
		return
	}
	srq.mu.Lock()
	defer srq.mu.Unlock()
	if wait := &qp.srqWait; wait.place != nil {
		srq.starved.Remove(wait.place)
		wait.place = nil
	}
}
