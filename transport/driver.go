package transport

import (
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/rdmap"
)

// This file joins a QP's core to its link. It is the only one that releases the
// QP's lock for I/O.

// A budget bounds one run of a QP, which ends after so many steps or bytes.
type budget struct {
	steps int // each is at most one read and one write
	bytes int
}

var (
	shortTurn  = budget{steps: 1, bytes: 64 << 10}
	longTurn   = budget{steps: 8, bytes: rdmap.MaxOutput}
	callerTurn = budget{steps: 8, bytes: 8 * rdmap.MaxOutput} // on a goroutine that has posted work
)

// A driver is the state of a QP's I/O.
//
//	link ─ Notify ─▶ news ─ takeNews ─▶ readable, writable, hungUp ─▶ read, write
//	core ─ events ─▶ finDue, closeDue ─────────────────────────────▶ closeIfDue
type driver struct {
	link link // nil before Start, and once it is closed

	// One goroutine at a time runs a QP. Any other leaves its news or its work, which
	// the runner is sure to see, and goes on.
	running atomic.Bool
	news    atomic.Uint32 // the poll.Readiness that no runner has seen yet

	readable, writable, hungUp bool // as far as is known
	muted                      bool // until a run ends that leaves nothing to do, or no room to write
	blocked                    bool // a write of this run was, so the link is to watch for room

	// What the core has asked for, and the runner is yet to do.
	finDue, closeDue, resetDue bool

	timer    *time.Timer   // nil unless it is set
	deadline time.Duration // of timer
}

// A handler is a QP as its link sees it.
type handler QP

// Notify implements poll.Handler.
func (h *handler) Notify(r poll.Readiness) { h.io.news.Or(uint32(r)) }

// Serves implements poll.Handler.
func (h *handler) Serves(owner any) bool {
	cq, isCQ := owner.(*CQ)
	return owner == (*QP)(h) || isCQ && (cq == h.config.SendCQ || cq == h.config.RecvCQ)
}

// Run implements poll.Handler.
func (h *handler) Run(turn poll.Turn) (more bool) {
	qp, b := (*QP)(h), longTurn
	switch {
	case qp.io.running.Load():
		return false
	case turn == poll.Long:
		qp.mu.Lock()
	case qp.mu.TryLock():
		b = shortTurn
	default:
		return true
	}
	more = qp.run(b)
	qp.mu.Unlock()
	return more
}

// update follows every call of the core from outside a run. It passes on the core's
// events, and does the I/O that has become possible. It may release qp.mu meanwhile.
func (qp *QP) update() {
	qp.publish()
	if qp.hasIO() && qp.run(callerTurn) {
		qp.io.link.Schedule(poll.Long)
	}
}

// locked calls the core through f, under the QP's lock.
func (qp *QP) locked(f func(*rdmap.Conn)) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	f(&qp.core)
	qp.update()
}

// run does the QP's I/O within a budget, and reports whether there is more.
func (qp *QP) run(b budget) (more bool) {
	d := &qp.io
	if d.running.Load() {
		return false
	}
	d.running.Store(true)
	qp.writeScheduled = false
	for steps, moved := 0, 0; steps < b.steps && moved < b.bytes && qp.hasIO(); steps++ {
		qp.takeNews()
		if d.readable && qp.core.WantsInput() {
			moved += qp.read(1)
		}
		if d.writable && qp.core.HasOutput() {
			moved += qp.write(b.bytes)
		}
		qp.closeIfDue()
	}
	return qp.endRun()
}

// endRun lets others run the QP, and reports whether there is more to do, which the
// caller must then have scheduled. No news is lost: its bearer adds it and then looks at
// running, while this clears running and then looks at the news.
func (qp *QP) endRun() (more bool) {
	d := &qp.io
	if d.muted && d.writable && qp.hasIO() { // the next turn is sure to come, and looks for input itself
		d.readable = true
		d.running.Store(false)
		return true
	}
	if d.link != nil && (d.muted || d.blocked) {
		d.link.Watch(!d.writable)
	}
	d.muted, d.blocked = false, false
	d.running.Store(false)
	return qp.hasIO()
}

// muteFor mutes the link, if n bytes are worth it.
func (d *driver) muteFor(n int) {
	if n >= shortTurn.bytes/2 && !d.muted {
		d.muted = true
		d.link.Mute()
	}
}

// hasIO reports whether a run would do anything.
func (qp *QP) hasIO() bool {
	d := &qp.io
	return d.link != nil && (d.news.Load() != 0 || d.finDue || d.closeDue ||
		d.readable && qp.core.WantsInput() || d.writable && qp.core.HasOutput())
}

func (qp *QP) takeNews() {
	d := &qp.io
	if d.news.Load() == 0 {
		return
	}
	news := poll.Readiness(d.news.Swap(0))
	d.readable = d.readable || news&poll.Readable != 0
	d.writable = d.writable || news&poll.Writable != 0
	if news&poll.Hangup != 0 && !d.hungUp {
		d.hungUp = true
		qp.core.Hangup()
		qp.publish()
	}
}

// read reads once, or up to tries times while that finds nothing.
func (qp *QP) read(tries int) int {
	d := &qp.io
	link, space := d.link, qp.core.InputSpace()
	qp.mu.Unlock()
	n, err := link.Read(space)
	for ; n == 0 && err == nil && tries > 1; tries-- {
		n, err = link.Read(space)
	}
	qp.mu.Lock()
	d.muteFor(n)

	// The end of the stream is a read of its own, and has no event of its own.
	d.readable = n == len(space) || n > 0 && d.hungUp
	if err != nil {
		qp.core.InputEnded(err)
	} else {
		qp.core.Input(n)
	}
	if n > 0 {
		qp.burst = false
	}
	qp.publish()
	return n
}

func (qp *QP) write(size int) (n int) {
	d := &qp.io
	d.muteFor(qp.core.NextPayload()) // before the framing, which takes a quarter of the time
	link, batch := d.link, qp.core.Output(size)
	if len(batch.Rest()) == 0 {
		qp.publish()
		return 0
	}
	d.muteFor(len(batch.Rest()))
	var blocked bool
	var err error
	if len(batch.Gaps) > 0 { // the lock keeps a cancelled call from taking its buffer back
		n, blocked, err = link.writeWithGaps(batch)
	} else {
		qp.publish()
		qp.mu.Unlock()
		n, blocked, err = link.write(batch)
		qp.mu.Lock()
	}

	d.writable, d.blocked = !blocked, blocked
	d.readable = d.readable || n > maxBatched // what has arrived meanwhile would wake the dispatcher
	if n > 0 || len(batch.Gaps) > 0 {
		qp.core.Wrote(n)
	}
	if err != nil {
		d.readable = true // which will say more
		qp.core.OutputFailed(err)
	}
	qp.publish()
	return n
}

func (qp *QP) closeIfDue() {
	switch d := &qp.io; {
	case d.closeDue:
		d.link.close(d.resetDue)
		d.link = nil
		qp.core.FreeBuffers()
		qp.setTimer()
		qp.end.closed.fire()
		qp.tellWatcher()
	case d.finDue:
		d.finDue = false
		d.link.closeWrite()
	}
}

// These are how many reads a spinner makes in a row, with nothing between them: in a
// call that waits, and in one Poll.
const spinTries, pollTries = 8, 3

// tryRead reads the link on the chance that something has arrived, which is quicker
// than asking epoll first. It is for busy polling, and qp may be nil.
func (qp *QP) tryRead(tries int) {
	if qp == nil || qp.io.running.Load() || !qp.mu.TryLock() {
		return
	}
	if d := &qp.io; !d.running.Load() && d.link != nil && qp.core.WantsInput() {
		d.running.Store(true) // for this one read
		if d.writable {
			d.link.ReadBySpinner()
		}
		qp.read(tries)
		if qp.endRun() && qp.run(shortTurn) {
			d.link.Schedule(poll.Long)
		}
	}
	qp.mu.Unlock()
}

// setTimer makes the QP's one timer follow the core's deadline.
func (qp *QP) setTimer() {
	if qp.core.Deadline() != qp.io.deadline { // apart from the rest, so that it is inlined
		qp.moveTimer()
	}
}

func (qp *QP) moveTimer() {
	d, deadline := &qp.io, qp.core.Deadline()
	switch {
	case deadline == 0:
		d.timer.Stop()
		d.timer = nil
	case d.timer == nil:
		d.timer = time.AfterFunc(deadline-now(), qp.expire)
	default:
		d.timer.Reset(deadline - now())
	}
	d.deadline = deadline
}

func (qp *QP) expire() {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.io.deadline != 0 {
		qp.io.deadline = -1 // the timer has to be set again, even for the same time
	}
	qp.core.Expire()
	qp.update()
}

var epoch = time.Now()

// now reads the monotonic clock, which is the cheaper one.
func now() time.Duration { return time.Since(epoch) }
