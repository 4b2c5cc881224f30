package transport

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/rdmap"
)

// An ending has those who are told of a QP's end. That has two steps: its work is
// flushed, and then, perhaps much later, its socket is closed.
type ending struct {
	ended, closed signal
	after         []func()
	watcher       func(cause error, closed bool) // see WatchEnd; nil after its last call
	reported      bool                           // a Close or Shutdown has returned
}

// Close is [QP.Shutdown] with the limit of [QPConfig.CloseTimeout]. It also waits
// out the hold of [Handover.HoldClose], so the socket is closed when it returns.
func (qp *QP) Close() error { return qp.close(context.Background(), true) }

// Shutdown ends the connection in an orderly way. It flushes the receives and
// drops unread messages, lets the work in the send queue complete, and waits for
// the peer to close too. So what was sent before it is not lost, even if the
// program exits as soon as it returns. It may be called in any state.
//
// Nil means that the peer's TCP has acknowledged every Send and Write, and that the
// peer has refused none. An error means that the peer may lack some, whether the QP
// ended during the call or before it. Only the first Close or Shutdown reports that,
// and those that overlap it; later ones return nil.
//
// If ctx ends while work is still queued, the connection is reset. If it ends during
// the hold of [Handover.HoldClose], the socket is closed later; see [QP.WaitClosed].
// A QP that has ended by itself closes its own socket.
func (qp *QP) Shutdown(ctx context.Context) error { return qp.close(ctx, false) }

func (qp *QP) close(ctx context.Context, bounded bool) error {
	if qp.trace != nil {
		defer qp.trace.Sync()
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	first := !qp.end.reported
	qp.core.Close(bounded)
	qp.update()
	if !qp.awaitClosed(ctx) {
		qp.core.GiveUp(interrupted(ctx, "closing"))
		if qp.update(); qp.io.closeDue { // only a read or write that is under way can delay it
			qp.awaitClosed(context.Background())
		}
	}
	qp.end.reported = true
	if loss := qp.core.Loss(); first && loss != nil {
		return loss
	}
	return nil
}

// StartClose begins what Close does, and does not wait. The outcome is left for the
// first Close or Shutdown, and for [QP.Loss].
func (qp *QP) StartClose() { qp.locked(func(core *rdmap.Conn) { core.Close(true) }) }

// Loss returns why the peer may lack some of what was sent, or nil. That is what a
// first Close would report, and it is settled once [QP.WaitClosed] has returned.
func (qp *QP) Loss() error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.loss()
}

func (qp *QP) loss() error {
	if loss := qp.core.Loss(); loss != nil {
		return loss
	}
	return nil
}

// Acknowledged reports whether the program could exit now and lose nothing: the send queue is
// empty, the peer's TCP has acknowledged all that was sent, and the hold of
// [Handover.HoldClose] is not needed. The peer may yet refuse a request. Once the socket is
// closed, it reports whether [QP.Loss] is nil; for a stream that is not a socket, only then is it true.
func (qp *QP) Acknowledged() bool {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.core.Acknowledged()
}

// CloseSend starts an orderly close, and does not wait. The work in the send queue
// is finished, and later work is never sent. Unlike Shutdown it lets the QP receive
// until the peer has closed too, which any iWARP peer does in turn; receives then
// fail with io.EOF. (A stream that has no CloseWrite method is closed whole.) A later Close or Shutdown ends that wait, and gives the outcome.
func (qp *QP) CloseSend() { qp.locked((*rdmap.Conn).CloseSend) }

// Abort ends the QP at once, flushes its work and resets the connection. Unless
// the QP has ended already, cause becomes its error; nil means cmerr.Closed.
// Messages that have arrived can still be received. With [Handover.HoldClose] the
// reset may come later, so call [QP.WaitClosed] or Close before the program exits.
func (qp *QP) Abort(cause error) {
	e, ok := errors.AsType[*cmerr.Error](cause)
	switch {
	case cause == nil:
		e = rdmap.ErrClosed
	case !ok || e.Error() != cause.Error():
		e = cmerr.Wrap(cause, cmerr.PhaseData, "the connection was aborted")
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.deferred != nil {
		qp.deferred.over = true
	}
	qp.core.Abort(e)
	if qp.update(); qp.io.closeDue {
		qp.awaitClosed(context.Background())
	}
}

// WaitClosed waits until the QP has ended and its socket is closed. It ends nothing
// and drops no message. It fails only if ctx ends first.
func (qp *QP) WaitClosed(ctx context.Context) error {
	if qp.trace != nil {
		defer qp.trace.Sync()
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if !qp.awaitClosed(ctx) {
		return interrupted(ctx, "waiting for the socket to close")
	}
	return nil
}

// awaitClosed releases qp.mu until the socket is closed, and reports false if ctx ends first.
func (qp *QP) awaitClosed(ctx context.Context) bool {
	if s := &qp.end.closed; !s.fired.IsSet() {
		closed := s.channel()
		qp.mu.Unlock()
		if !qp.config.Netpoll {
			lead(ctx, &qp.end.closed.fired, qp, 0, nil, qp.config.busy())
		}
		sleep(ctx, closed)
		qp.mu.Lock()
	}
	return qp.end.closed.fired.IsSet()
}

// Done returns a channel that is closed when the QP has ended and all its work
// has completed.
func (qp *QP) Done() <-chan struct{} {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.end.ended.channel()
}

// Err returns nil until the QP has ended, and then the reason: io.EOF if the
// peer closed in an orderly way, an error with the code cmerr.Closed if this
// side did, and otherwise the failure. A process that is killed between messages
// closes in an orderly way too; only a message of its own can say that a peer
// meant to leave.
func (qp *QP) Err() error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.err()
}

func (qp *QP) err() error {
	switch cause := qp.core.Err(); cause {
	case nil:
		return nil
	case rdmap.ErrPeerClosed:
		return io.EOF
	default:
		return cause
	}
}

// AfterEnd runs f in a goroutine of its own once the QP has ended, which may be
// at once. Until then it costs no goroutine.
func (qp *QP) AfterEnd(f func()) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.end.ended.fired.IsSet() {
		go f()
		return
	}
	qp.end.after = append(qp.end.after, f)
}

// WatchEnd follows the QP's end without the goroutine of [QP.AfterEnd], and replaces an
// earlier f. Package cm calls it; a program that uses cm must not.
//
// If the QP ends before its socket is closed, f is called then, with [QP.Err]. It is called
// for the last time once both have happened, with [QP.Loss] if that is not nil. It runs under
// the QP's lock, and must not block or call this package.
func (qp *QP) WatchEnd(f func(cause error, closed bool)) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.end.watcher = f
	qp.tellWatcher()
}

func (qp *QP) tellWatcher() {
	switch e, f := &qp.end, qp.end.watcher; {
	case f == nil || !e.ended.fired.IsSet():
	case e.closed.fired.IsSet():
		e.watcher = nil
		f(cmp.Or(qp.loss(), qp.err()), true)
	default:
		f(qp.err(), false)
	}
}
