package transport

import (
	"context"
	"errors"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/deadline"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/qphook"
)

// A manner is a way to let go of the socket. A later one overrides an earlier.
type manner uint8

const (
	// graceful writes what is staged, shuts the write side, and discards input
	// until the peer's FIN. A plain close would answer late input with a reset,
	// which destroys what the peer has not read yet.
	graceful   manner = iota
	dropOutput        // close now
	reset             // close now, and let the peer know that it was not orderly
)

// An ending is the state of a QP's end, which has two steps: its work is
// flushed, and then, perhaps much later, its socket is closed.
type ending struct {
	cause *cmerr.Error // the first reason to end; nil until there is one
	how   manner

	// After Close, until the peer has closed too, input is searched for a
	// Terminate, and lost is why the peer may not have all that was sent.
	listening bool
	lost      error

	shut    bool           // the write side is shut
	timed   bool           // timer has been started
	timer   deadline.Timer // gives up on the peer
	closers []*poll.Waiter // calls that wait for the socket to be closed

	// Those who are told of the first step.
	done     chan struct{} // made when first asked for
	observer qphook.Observer
	after    []func()
}

// Close is [QP.Shutdown] with the limit of [QPConfig.CloseTimeout].
func (qp *QP) Close() error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.limitClose()
	return qp.shutdown(context.Background())
}

// Shutdown ends the connection in an orderly way. It flushes the receives and
// drops unread messages, lets the work in the send queue complete, and waits for
// the peer to close too. So what was sent before it is not lost, even if the
// program exits as soon as it returns.
//
// It returns an error only if the peer may not have it all: the connection broke
// or was terminated meanwhile, or time ran out while the peer was not reading. If
// work was still queued then, the connection is reset. Either way the socket is
// closed. It may be called in any state, more than once. A QP that has ended
// by itself closes its own socket, and needs neither this call nor Close.
func (qp *QP) Shutdown(ctx context.Context) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.shutdown(ctx)
}

func (qp *QP) shutdown(ctx context.Context) error {
	e := &qp.ending
	qp.dropEarly()
	open := qp.link != nil
	switch {
	case qp.state == Connected && e.cause == nil:
		qp.state = Closing
		qp.flushReceives(errClosed)
		qp.resume()
	case qp.state == Unconnected:
		qp.end(errClosed, dropOutput)
	}
	qp.settle()

	if qp.link != nil {
		w := poll.NewWaiter()
		defer w.Free()
		e.closers = append(e.closers, w)
		if qp.await(ctx, w); !w.Woken() {
			qp.giveUp(interrupted(ctx, "closing, while the peer had not taken all that was sent"))
			qp.settle()
			// Only a read or write that is under way can delay the rest.
			qp.await(context.WithoutCancel(ctx), w)
		}
	}
	if !open {
		return nil
	}
	return e.lost
}

// Abort ends the QP at once, flushes its work and resets the connection. Unless
// the QP has ended already, cause becomes its error; nil means cmerr.Closed.
// Messages that have arrived can still be received.
func (qp *QP) Abort(cause error) {
	e, ok := errors.AsType[*cmerr.Error](cause)
	switch {
	case cause == nil:
		e = errClosed
	case !ok || e.Error() != cause.Error():
		e = cmerr.Wrap(cause, cmerr.PhaseData, "the connection was aborted")
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.end(e, reset)
	for qp.tx.busy || qp.rx.busy {
		qp.free.Wait()
	}
	qp.settle()
}

// Done returns a channel that is closed when the QP has ended and all its work
// has completed.
func (qp *QP) Done() <-chan struct{} {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	e := &qp.ending
	if e.done == nil {
		if e.done = make(chan struct{}); qp.state == Ended {
			close(e.done)
		}
	}
	return e.done
}

// Err returns nil until the QP has ended, and then the reason: io.EOF if the
// peer closed in an orderly way, an error with the code cmerr.Closed if this
// side did, and otherwise the failure. A process that is killed between messages
// closes in an orderly way too; only a message of its own can say that a peer
// meant to leave.
func (qp *QP) Err() error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.state != Ended {
		return nil
	}
	return orEOF(qp.ending.cause)
}

// AfterEnd runs f in a goroutine of its own once the QP has ended, which may be
// at once. Until then it costs no goroutine.
func (qp *QP) AfterEnd(f func()) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.state == Ended {
		go f()
		return
	}
	qp.ending.after = append(qp.ending.after, f)
}

func init() { qphook.Observe = func(qp any, o qphook.Observer) { qp.(*QP).observe(o) } }

func (qp *QP) observe(o qphook.Observer) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.state == Ended {
		o.Ended(orEOF(qp.ending.cause))
		return
	}
	qp.ending.observer = o
}

// end records a reason to end. The next settle acts on it.
func (qp *QP) end(cause *cmerr.Error, how manner) {
	e := &qp.ending
	if e.listening && cause != errClosed && qp.stats.Sent.Sends+qp.stats.Sent.Writes > 0 {
		e.lost = cause
	}
	e.listening = false
	if e.cause == nil {
		e.cause = cause
	}
	if e.how = max(e.how, how); e.how == graceful {
		qp.limitClose()
	}
}

// limitClose starts the clock on closing the socket, unless it is running.
func (qp *QP) limitClose() {
	if qp.link == nil || qp.ending.timed {
		return
	}
	qp.ending.timed = true
	qp.ending.timer.Start(qp.config.CloseTimeout, (*closeTimeout)(qp))
}

// A closeTimeout is a QP that has waited long enough to close its socket.
type closeTimeout QP

func (t *closeTimeout) Expire() {
	qp := (*QP)(t)
	qp.locked(func() {
		qp.giveUp(qp.failure(cmerr.Timeout, "closing: the peer did not take all that was sent within %v", qp.config.CloseTimeout))
	})
}

// giveUp stops waiting for the peer. If the kernel has all our output, it goes
// on trying to deliver that after the close.
func (qp *QP) giveUp(cause *cmerr.Error) {
	switch {
	case qp.link == nil:
	case !qp.ending.shut:
		qp.end(cause, reset)
	case qp.link.delivered():
		qp.end(errClosed, dropOutput)
	default:
		qp.end(cause, dropOutput)
	}
}

// windDown takes whichever steps of the end have become possible.
func (qp *QP) windDown() {
	e, tx := &qp.ending, &qp.tx
	if e.cause == nil {
		qp.flushReceives(errClosed)
		if !qp.sq.finished() || qp.serving.requests.len > 0 || tx.staging != nil {
			return
		}
		qp.end(errClosed, graceful)
		e.listening = true
	}
	if tx.busy {
		return // its write may yet complete requests; it settles afterwards
	}
	qp.flush()
	if qp.link == nil {
		return
	}

	written := tx.staging == nil && tx.terminate == nil || tx.err != nil
	switch {
	case e.how > graceful, written && qp.rx.eof:
		if !qp.rx.busy {
			qp.closeSocket()
		}
	case written && !e.shut:
		e.shut = true
		qp.link.closeWrite()
	}
	if !qp.rx.busy && !e.listening {
		qp.rx.dropInput()
	}
}

// flush completes all work, and the first time announces the end.
func (qp *QP) flush() {
	e := &qp.ending
	first := qp.state != Ended
	if first {
		qp.pd.unbind(qp)
		qp.retire()
		if qp.state == Closing && (!qp.sq.finished() || qp.tx.staging != nil && e.cause != errPeerClosed) {
			e.lost = e.cause
		}
	}
	qp.flushSends(e.cause)
	qp.flushReceives(e.cause)
	if !first {
		return
	}

	qp.state = Ended
	qp.opening.end()
	qp.rx.stallTimer.Stop()
	qp.serving.requests = queue[request]{}
	if qp.config.SRQ != nil {
		qp.config.SRQ.forget(qp)
	}
	if qp.config.ReportEnd {
		qp.config.homeCQ().push(&Completion{Op: End, QP: qp, Err: orEOF(e.cause)})
	}
	if e.observer != nil {
		e.observer.Ended(orEOF(e.cause))
	}
	if e.done != nil {
		close(e.done)
	}
	for _, f := range e.after {
		go f()
	}
	e.observer, e.after = nil, nil
}

func (qp *QP) closeSocket() {
	e := &qp.ending
	qp.link.close(e.how == reset)
	qp.link, qp.source, e.listening = nil, nil, false
	qp.tx.dropStaging()
	e.timer.Stop()
	for _, w := range e.closers {
		w.Wake()
	}
	e.closers = nil
}
