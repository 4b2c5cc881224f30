package transport

import (
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
)

// A deferredEnd holds back the events of a QP's end.
type deferredEnd struct {
	quiet  func(cause error) bool // see DeferEnd; nil if it has not been called
	active bool
	over   bool          // the events are to be released
	failed []rdmap.Event // the requests that failed since, which are released first
	events []rdmap.Event

	retry time.Duration
	timer *time.Timer // runs from the first failure
}

// DeferEnd makes the QP behave like one of InfiniBand, which has no connection to lose. If the
// connection ends before Close or Abort, for a cause that quiet accepts, nothing shows it but
// [QP.Err]. The QP stays connected and keeps its posted receives, until a request of its send
// queue fails, or it is closed or aborted. That request matches [ErrFlushedFirst]. If it was posted,
// it fails only after the time retry, as on a card that retransmits it. So a program first gets what
// the peer sent on its other QPs before it left.
//
// A post that is written at once then looks for the peer's close first, at the cost of a system
// call. quiet runs under the QP's lock, and must not call this package.
func (qp *QP) DeferEnd(quiet func(cause error) bool, retry time.Duration) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.deferred = &deferredEnd{quiet: quiet, retry: retry}
}

// endIsDeferred reports whether the QP has ended and hides it.
func (qp *QP) endIsDeferred() bool { return qp.deferred != nil && qp.deferred.active }

// filter returns the events that may be published now. It reuses their slice.
func (d *deferredEnd) filter(qp *QP, events []rdmap.Event) []rdmap.Event {
	now := events[:0]
	for _, e := range events {
		switch w := e.Work; {
		case e.Kind == rdmap.Ending:
			d.active = !d.over && d.quiet(qp.err())
		case !d.active:
		case e.Kind == rdmap.Delivered, e.Kind == rdmap.Ended, w != nil && w.Op.IsRecv() && w.Flushed && w.Caller == nil:
			d.events = append(d.events, e)
			continue
		case w != nil && w.Err != nil:
			w.Oldest = !d.over && len(d.failed) == 0 && !w.Op.IsRecv()
			d.over = d.over || d.retry <= 0 || w.Op.IsRecv() || w.Caller != nil
			d.failed = append(d.failed, e)
			continue
		}
		now = append(now, e)
	}
	if d.over = d.over || qp.core.Closing(); d.over && d.active {
		now = append(append(now, d.failed...), d.events...)
		d.failed, d.events, d.active = nil, nil, false
		if d.timer != nil {
			d.timer.Stop()
		}
	} else if len(d.failed) > 0 && d.timer == nil {
		d.timer = time.AfterFunc(d.retry, func() { qp.locked(func(*rdmap.Conn) { d.over = true }) })
	}
	return now
}
