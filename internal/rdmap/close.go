package rdmap

import (
	"cmp"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A state is a stage in the life of the stream.
//
//	unconnected ─▶ open ─▶ finishing ─▶ writingLast ─▶ finSent ─▶ closed
//	                 │                       ▲                      ▲
//	                 ├─ our Terminate ───────┘                      │
//	                 └─ Abort, the peer's FIN, a broken stream ─────┘
//
// An initiator that has not heard from its responder passes through holding on each
// way out of open and finishing, unless it is the peer that has ended the stream.
//
// The connection ends, which completes all its work, on the way out of those two
// states. Only after CloseSend does it live on until the stream is closed.
//
//	Close:      closeCalled, workDone (ends), outputDone (our FIN), peerClosed
//	CloseSend:  closeCalled, workDone, outputDone (our FIN), peerClosed (ends)
//	the peer's: peerClosed (ends), which comes only when all its messages have been taken
type state uint8

const (
	unconnected state = iota
	open
	finishing   // doing the work that was posted before Close, and the responses owed
	holding     // waiting for a silent responder to show that it is established
	writingLast // writing what is staged, and the Terminate if there is one

	// finSent reads until the peer's FIN. Closing sooner would answer late input
	// with a reset, which destroys what the peer has not read (RFC 5040, section 6.2.1).
	finSent
	closed
	stateCount
)

// A trigger is something that moves a close along.
type trigger uint8

const (
	closeCalled trigger = iota // Close or CloseSend
	workDone                   // no work or response is left
	holdOver                   // the responder has sent something, or holdLimit has passed
	outputDone                 // no output is left
	terminating                // this side has a Terminate to send
	aborted                    // Abort
	timedOut                   // the closer has run out of time
	peerClosed                 // the peer's FIN
	broken                     // a reset, a dead peer or the peer's Terminate
	triggerCount
)

// transitions has every move between the states, and each function returns the next
// one. A pair that is not listed changes nothing. Triggers come from the calls in this
// file, from the input and from timers, and advance finds the rest.
var transitions = [stateCount][triggerCount]func(*Conn, *cmerr.Error) state{
	unconnected: {
		closeCalled: (*Conn).endUnconnected,
		aborted:     (*Conn).endUnconnected,
	},
	open: {
		closeCalled: (*Conn).beginFinishing,
		terminating: (*Conn).endWithTerminate,
		aborted:     (*Conn).endWithReset,
		peerClosed:  (*Conn).endWithPeer,
		broken:      (*Conn).endBroken,
	},
	finishing: {
		workDone:    (*Conn).endInOrder,
		terminating: (*Conn).endWithTerminate,
		aborted:     (*Conn).endWithReset,
		timedOut:    (*Conn).cutShort,
		peerClosed:  (*Conn).endWithPeer,
		broken:      (*Conn).endBroken,
	},
	holding: {
		holdOver:    (*Conn).leaveHolding,
		terminating: (*Conn).endWithTerminate,
		aborted:     (*Conn).endWithReset,
		timedOut:    (*Conn).stopWaitingInHold,
		peerClosed:  (*Conn).endWithPeer,
		broken:      (*Conn).endBroken,
	},
	writingLast: {
		outputDone:  (*Conn).sendFIN, // a FIN from the peer waits for finSent
		terminating: (*Conn).endWithTerminate,
		aborted:     (*Conn).endWithReset,
		timedOut:    (*Conn).cutShort,
		broken:      (*Conn).endBroken,
	},
	finSent: {
		terminating: (*Conn).endWithReset, // nothing can follow our FIN
		aborted:     (*Conn).endWithReset,
		timedOut:    (*Conn).stopWaitingForFIN,
		peerClosed:  (*Conn).endWithPeer,
		broken:      (*Conn).endBroken,
	},
}

// A closeMode is how the stream is to end. A later one overrides an earlier.
type closeMode uint8

const (
	graceful closeMode = iota // write what is left, send the FIN and await the peer's
	abrupt                    // close now; the kernel still sends what it has
	reset
)

// closing is the state of a connection's end.
type closing struct {
	state state
	mode  closeMode

	called     bool // Close or CloseSend
	discarding bool // Close: nobody wants the peer's messages any more

	cause *cmerr.Error // why the connection has ended; nil until then
	loss  *cmerr.Error // why the peer may lack some of what was posted
}

// Started reports whether the Conn has left the unconnected state.
func (c *Conn) Started() bool { return c.closing.state != unconnected }

// Closing reports whether Close or CloseSend has been called.
func (c *Conn) Closing() bool { return c.closing.called }

// Err returns why the connection has ended, or nil.
func (c *Conn) Err() *cmerr.Error { return c.closing.cause }

// Loss returns why the peer may lack some of what was posted before Close, or
// nil. It is final after GiveUp, or once the stream is closed.
func (c *Conn) Loss() *cmerr.Error { return c.closing.loss }

// CloseSend finishes the work posted so far, and then sends the FIN. Messages are
// received until the peer's.
func (c *Conn) CloseSend() {
	c.callClose()
	c.advance()
}

func (c *Conn) callClose() {
	if !c.closing.called && c.closing.cause == nil {
		c.emit(Event{Kind: CloseCalled})
	}
	c.closing.called = true
	c.on(closeCalled, ErrClosed)
}

// Close is CloseSend for an application that takes no more messages. If bounded,
// it gives up after CloseTimeout.
func (c *Conn) Close(bounded bool) {
	cl := &c.closing
	cl.discarding = true
	c.callClose()
	if bounded && cl.state != closed {
		c.boundClose()
	}
	if cl.state > finishing {
		c.end(ErrClosed) // which CloseSend has left undone
	}
	c.dropEarly()
	c.receivesChanged()
}

func (c *Conn) boundClose() {
	if c.timers.due[closeTimer] == 0 {
		c.startTimer(closeTimer, c.config.CloseTimeout)
	}
}

// GiveUp stops a Close from waiting for the peer any longer.
func (c *Conn) GiveUp(cause *cmerr.Error) {
	c.on(timedOut, c.explainWait(cause))
	c.advance()
}

// Abort ends the connection now, and resets the stream.
func (c *Conn) Abort(cause *cmerr.Error) {
	c.on(aborted, cause)
	c.rq.endDeferred = false
	c.advance()
}

// FreeBuffers is for a stream that is closed, and is not being read or written.
func (c *Conn) FreeBuffers() {
	c.tx.dropStaging()
	c.rx.dropInput()
}

func (c *Conn) on(t trigger, cause *cmerr.Error) {
	if move := transitions[c.closing.state][t]; move != nil {
		c.closing.state = move(c, cause)
	}
}

// advance follows every change. It fails the work that can no longer succeed, and
// finds the triggers that are conditions and not happenings.
func (c *Conn) advance() {
	cl := &c.closing
	if cl.state == open && c.tx.err == nil {
		return
	}
	if cl.cause == nil && c.tx.err != nil && c.rx.stalled != nil {
		// The end waits for the application to receive, which may be waiting to send.
		c.flushSends(c.tx.err)
	}
	if cl.state == finishing && c.sq.finished() && (c.tx.err != nil || !c.responseDue() && c.tx.staging == nil && c.confirmLast()) {
		c.on(workDone, nil)
	}
	if cl.state == finishing && cl.discarding && c.responder.requests.Len() > 0 && !c.responseDue() {
		c.boundClose() // the peer waits for a confirmation that will never come, and so may we
	}
	if cl.state == writingLast && !c.HasOutput() {
		c.on(outputDone, nil)
	}
	if cl.state == finSent && c.rx.eof {
		c.on(peerClosed, ErrPeerClosed)
	}
	switch {
	case cl.cause != nil:
		c.flushSends(cl.cause)
		c.flushReceives(cl.cause)
		c.reportDelivered()
		c.retryStalled() // which now discards it
	case cl.discarding:
		c.flushReceives(ErrClosed)
	case cl.state > finishing: // after CloseSend
		c.flushSends(ErrClosed)
	}
}

// end completes all work. Only the first cause counts.
func (c *Conn) end(cause *cmerr.Error) {
	if c.closing.cause != nil {
		return
	}
	c.closing.cause = cause
	c.emit(Event{Kind: Ending})
	if w := cmp.Or(c.sq.sent.first, c.sq.unsent.first); w != nil {
		w.Oldest = true
	}
	c.flushSends(cause)
	c.flushReceives(cause)
	c.responder = responder{}
	c.reportDelivered()
	c.emit(Event{Kind: Ended})
}

func (c *Conn) endUnconnected(cause *cmerr.Error) state {
	c.end(cause)
	return closed
}

func (*Conn) beginFinishing(*cmerr.Error) state { return finishing }

func (c *Conn) endInOrder(*cmerr.Error) state {
	if c.closing.discarding {
		c.end(ErrClosed)
	}
	return c.beginClosing(graceful)
}

func (c *Conn) endWithTerminate(cause *cmerr.Error) state {
	c.fail(cause)
	return c.beginClosing(graceful)
}

func (c *Conn) endWithReset(cause *cmerr.Error) state {
	c.fail(cause)
	return c.beginClosing(reset)
}

// cutShort is a reset that the closer did not ask for, and so must hear of.
func (c *Conn) cutShort(cause *cmerr.Error) state {
	c.lose(cause)
	return c.endWithReset(cause)
}

func (c *Conn) endBroken(cause *cmerr.Error) state {
	c.fail(cause)
	return c.closeStream(abrupt)
}

// endWithPeer follows the peer's FIN, which acknowledges all that the peer had
// when it closed. Whatever crossed that FIN will not be received.
func (c *Conn) endWithPeer(cause *cmerr.Error) state {
	if delivered, _ := c.dataAcked(); !delivered {
		c.lose(cause)
	}
	c.end(cause)
	return c.closeStream(abrupt)
}

// stopWaitingInHold judges the close now, and lets the hold run on.
func (c *Conn) stopWaitingInHold(cause *cmerr.Error) state {
	if delivered, exact := c.dataAcked(); !delivered || !exact {
		c.lose(cause)
	}
	return c.beginClosing(abrupt)
}

// stopWaitingForFIN loses nothing if the peer's TCP has every byte. Otherwise the
// kernel goes on trying, but the peer's next segment would draw a reset.
func (c *Conn) stopWaitingForFIN(cause *cmerr.Error) state {
	if n, exact := c.host.Unacked(); n > 1 || !exact {
		c.fail(cause)
	}
	return c.closeStream(abrupt)
}

// finOverdue gives up on the peer's FIN, unless the peer is merely slow to take the
// data of an orderly close. Then it is for the closer to give up.
func (c *Conn) finOverdue() {
	cause := c.closing.cause
	if n, _ := c.host.Unacked(); cause == nil || cause == ErrClosed && n > 1 {
		c.startTimer(finTimer, c.config.CloseTimeout)
		return
	}
	c.on(timedOut, c.closeTimeout())
}

func (c *Conn) closeTimeout() *cmerr.Error {
	return c.explainWait(c.failure(cmerr.Timeout, "closing: the peer did not take all that was sent within %v", c.config.CloseTimeout))
}

// beginClosing starts to let go of the stream, with a hold if the responder needs one.
func (c *Conn) beginClosing(mode closeMode) state {
	cl := &c.closing
	cl.mode = max(cl.mode, mode)
	if cl.state == holding || cl.state < holding && c.beginHold() {
		return holding
	}
	return c.leaveHolding(nil)
}

func (c *Conn) leaveHolding(*cmerr.Error) state {
	if c.closing.mode != graceful {
		return c.closeStream(c.closing.mode)
	}
	c.startTimer(finTimer, c.config.CloseTimeout)
	return writingLast
}

func (c *Conn) sendFIN(*cmerr.Error) state {
	c.emit(Event{Kind: ShutdownWrite})
	return finSent
}

func (c *Conn) closeStream(mode closeMode) state {
	if max(c.closing.mode, mode) == reset {
		c.emit(Event{Kind: ResetStream})
	} else {
		c.emit(Event{Kind: CloseStream})
	}
	c.timers = timers{}
	return closed
}
