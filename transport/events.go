package transport

import (
	"io"

	"github.com/warpcm/warpcm/internal/rdmap"
)

// publish acts on the core's events. It must come between a call of the core and
// the release of qp.mu.
func (qp *QP) publish() {
	events := qp.core.Events()
	if qp.deferred != nil {
		events = qp.deferred.filter(qp, events)
	}
	if len(events) > 0 {
		qp.actOn(events)
	}
	qp.setTimer()
}

func (qp *QP) actOn(events []rdmap.Event) {
	var locked *CQ // through a run of its completions
	for _, e := range events {
		switch w := e.Work; {
		case e.Kind != rdmap.Completed:
			locked.unlockAfterAdding()
			locked = nil
			qp.endStep(e.Kind)
		case w.Caller != nil:
			w.Caller.(*call).finish() // the caller reads the result and frees w
		case qp.silent && w.Op.IsRecv():
			qp.recvSlots.release(1)
			qp.free.Put(w)
		case qp.silent, w.Unsignaled && w.Err == nil:
			qp.sendSlots.release(1)
			qp.free.Put(w)
		default:
			cq := qp.config.SendCQ
			if w.Op.IsRecv() {
				cq = qp.config.RecvCQ
			}
			if cq != locked {
				locked.unlockAfterAdding()
				cq.mu.Lock()
				locked, cq.latest = cq, qp
			}
			qp.report(w, cq.entries.Add())
			cq.urgent = cq.urgent || w.Err != nil || w.Op.IsRecv() && w.Solicited
			qp.free.Put(w)
		}
	}
	locked.unlockAfterAdding()
	clear(events)
}

// report fills in the zero completion c.
func (qp *QP) report(w *rdmap.Work, c *Completion) {
	c.ID, c.Op, c.QP = w.ID, Op(w.Op), qp
	switch {
	case w.Flushed && w.Caller == nil:
		c.Err = flushed(w.Err, w.Oldest)
	case w.Err == rdmap.ErrPeerClosed && w.Op.IsRecv():
		c.Err = io.EOF
	case w.Err != nil:
		c.Err = w.Err
	case w.Op.IsAtomic():
		c.Len, c.Original = rdmap.AtomicSize, w.Value
	case w.Op.IsRecv():
		c.Len, c.Solicited, c.Invalidated, c.Immediate = w.Len, w.Solicited, w.STag, w.Value
		c.More, c.Withdrawn = w.More, w.Withdrawn
		if w.WithImmediate {
			c.Op = RecvWithImmediate
		} else if w.Op == rdmap.RecvImmediate && w.Caller == nil && qp.config.ReportWriteLen {
			c.Len = int(w.WriteLen)
		}
	default:
		c.Len = w.Len
	}
}

// endStep takes one step of the QP's end.
func (qp *QP) endStep(kind rdmap.Kind) {
	switch d := &qp.io; kind {
	case rdmap.Ending:
		qp.pd.unbind(qp)
	case rdmap.Delivered:
		if !qp.core.HasEarlyMessages() {
			qp.config.SRQ.forget(qp)
		}
		if cq := qp.config.homeCQ(); qp.config.ReportEnd && !qp.silent {
			cq.mu.Lock()
			*cq.entries.Add(), cq.urgent = Completion{Op: End, QP: qp, Err: qp.err()}, true
			cq.unlockAfterAdding()
		}
	case rdmap.Ended:
		qp.end.ended.fire()
		for _, f := range qp.end.after {
			go f()
		}
		if qp.end.after = nil; d.link == nil {
			qp.end.closed.fire()
		}
		qp.tellWatcher()
	case rdmap.ShutdownWrite:
		d.finDue = true
	case rdmap.CloseStream, rdmap.ResetStream:
		d.closeDue, d.resetDue = true, kind == rdmap.ResetStream
	}
}
