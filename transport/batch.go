package transport

import (
	"time"

	"github.com/warpcm/warpcm/internal/deadline"
)

// A write costs as much as a hundred small posts, so a run of posts must share
// one. But putting a write off delays it, so a post that may be the last of its
// run must not wait for another. The rule: the first two posts of a run are
// written at once, and the rest when the poster waits on the CQ or a helper
// goroutine gets to them, whichever is first.
const (
	runGap       = 20 * time.Microsecond // a longer pause ends a run
	runUnbatched = 2
	maxBatched   = 256 << 10 // a larger post is worth a write of its own
)

// A batcher tracks the current run of posts.
type batcher struct {
	run        int           // posts in it so far; input from the peer resets it
	last       time.Duration // when the last post or batch was done
	unsignaled bool          // the last post asked for no completion
	paid       bool          // the last write carried several requests

	pending bool   // posts are waiting to be written
	helping bool   // the helper goroutine has been started and has not run yet
	helper  func() // kept, so that starting it allocates nothing
}

// startPosted writes, now or soon, the size bytes that PostSend has just queued.
// Idle says that no earlier request was outstanding.
func (qp *QP) startPosted(size int, idle, unsignaled bool) {
	b := &qp.batch
	if qp.state != Connected || size > maxBatched {
		qp.writeLarge()
		return
	}
	if b.pending || qp.tx.busy || qp.tx.blocked {
		return // whoever writes next takes it along
	}
	// A caller that waits for each completion gains nothing from a batch.
	lockstep := idle && !b.unsignaled && !b.paid
	if b.run > 0 && (lockstep || deadline.Now()-b.last > runGap) {
		b.run = 0
	}
	b.unsignaled = unsignaled
	if b.run < runUnbatched {
		b.run++
		qp.writeBatch()
		return
	}
	b.pending = true
	qp.config.SendCQ.batched.Store(qp)
	if !b.helping {
		if b.helper == nil {
			b.helper = qp.helpBatch
		}
		b.helping = true
		go b.helper()
	}
}

// writeLarge writes at once. A caller that streams so may never have to wait, so
// it takes in the peer's answers on its way, which would otherwise each wake the
// background to compete with it.
func (qp *QP) writeLarge() {
	before := qp.tx.written
	qp.settle()
	if source := qp.source; qp.tx.written-before > maxBatched && !qp.tx.blocked {
		qp.mu.Unlock()
		source.Poll(true)
		qp.mu.Lock()
	}
}

func (qp *QP) helpBatch() {
	qp.mu.Lock()
	qp.batch.helping = false
	qp.mu.Unlock()
	qp.endBatch()
}

// endBatch writes the posts that were put off, if nobody has yet.
func (qp *QP) endBatch() {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.batch.pending {
		qp.writeBatch()
	}
}

func (qp *QP) writeBatch() {
	qp.batch.paid = qp.sq.unsent.len > runUnbatched
	qp.settle()
	qp.batch.last = deadline.Now()
}
