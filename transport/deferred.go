package transport

import "github.com/warpcm/warpcm/internal/rdmap"

// A deferredEnd holds back the events of a QP's end.
type deferredEnd struct {
	quiet  func(cause error) bool // see DeferEnd; nil if it has not been called
	active bool
	over   bool // the events are to be released
	events []rdmap.Event
}

// DeferEnd makes the QP behave like one of InfiniBand, which has no connection to lose. If the
// connection ends before Close or Abort, for a cause that quiet accepts, nothing shows it but
// [QP.Err]. The QP stays connected and keeps its posted receives, until a request of its send
// queue fails, or it is closed or aborted. That request matches [ErrFlushedFirst].
//
// A post that is written at once then looks for the peer's close first, at the cost of a system
// call. quiet runs under the QP's lock, and must not call this package.
func (qp *QP) DeferEnd(quiet func(cause error) bool) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.deferred = &deferredEnd{quiet: quiet}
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
			w.Oldest, d.over = !d.over && !w.Op.IsRecv(), true
		}
		now = append(now, e)
	}
	if d.over = d.over || qp.core.Closing(); d.over && d.active {
		now, d.events, d.active = append(now, d.events...), nil, false
	}
	return now
}
