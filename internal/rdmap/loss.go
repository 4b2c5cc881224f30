package rdmap

import "github.com/warpcm/warpcm/api/cmerr"

// This file decides what Close reports. iWARP acknowledges no message, so the
// evidence that the peer has one is its TCP's acknowledgement, on a stream that
// neither side has reset or terminated.

// lose records why the peer may lack something. Only the first reason counts.
func (c *Conn) lose(cause *cmerr.Error) {
	switch {
	case c.closing.loss != nil:
	case cause == ErrPeerClosed: // which callers would take for an orderly end
		c.closing.loss = c.failure(cmerr.Reset, "the peer closed the connection before it had all that was sent")
	default:
		c.closing.loss = cmerr.Wrap(cause, cmerr.PhaseData, "the peer may lack some of what was sent")
	}
}

// fail ends the connection in a way that leaves all its data in doubt.
func (c *Conn) fail(cause *cmerr.Error) {
	if c.tx.dataEnd > 0 {
		c.lose(cause)
	}
	c.end(cause)
}

// dataAcked reports whether the peer's TCP has acknowledged every Send and Write,
// and whether the stream can really tell.
func (c *Conn) dataAcked() (acked, exact bool) {
	if c.tx.dataEnd == 0 {
		return true, true
	}
	n, exact := c.unacked()
	return c.tx.dataEnd+uint64(n) <= c.tx.written, exact
}

// unacked returns how many written bytes await the peer's acknowledgement. Our FIN is not one.
func (c *Conn) unacked() (n int, exact bool) {
	if n, exact = c.host.Unacked(); c.closing.state == finSent {
		n = max(n-1, 0)
	}
	return n, exact
}

// Acknowledged reports whether the stream could be dropped now without loss or harm: all
// work is written, the peer's TCP has every byte, and no hold is due.
func (c *Conn) Acknowledged() bool {
	if cl := &c.closing; cl.loss != nil || cl.state == closed {
		return cl.loss == nil
	}
	if !c.Started() || c.SendsPending() || c.opening.unconfirmed {
		return false
	}
	n, exact := c.unacked()
	return n == 0 && exact
}

// lostByFlush reports whether Close must fail because w is being flushed. Close
// answers for all the work that it found queued. Before that it answers for posted
// data, since only a blocking call is sure to have been told.
func (c *Conn) lostByFlush(w *Work) bool {
	return !w.late && !w.Expendable && w.Op != Barrier && (c.closing.called || w.Caller == nil && w.carriesData())
}

// carriesData reports whether the peer's application could miss w.
func (w *Work) carriesData() bool {
	return w.Op <= Immediate && !w.Expendable && (w.Op != Write || w.data.len > 0)
}
