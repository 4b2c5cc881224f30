package rdmap

import "github.com/warpcm/warpcm/internal/wire"

// iWARP acknowledges no message. But a peer acts on messages in order, so the response to a
// Read confirms all that came before the request (RFC 5040, section 5.5). This file sends
// zero-length Reads for the requests that want that, one for as many of them as possible.

// confirmMark is the source offset of such a Read. This engine answers one that has it only when
// the messages before it have been received, and so never after it has dropped one.
const confirmMark = 0x7761636b << 32 // "wack"

// A confirmation holds positions in the stream.
type confirmation struct {
	wanted uint64 // behind the last request that has Confirm
	asked  uint64 // wanted, when the last such Read was staged
	given  uint64 // of the last one that has been answered
	doubt  uint64 // behind the last Write that has completed

	atClose bool // all data must be confirmed before the stream is closed
}

func (sq *sendQueue) unconfirmed(w *Work) bool { return w.Confirm && w.end > sq.confirm.given }

// confirmLast reports whether a close that has finished its work may go on. If the data has
// to be confirmed first, it asks for that.
func (c *Conn) confirmLast() bool {
	confirm := &c.sq.confirm
	if !confirm.atClose || confirm.given >= c.tx.dataEnd {
		return true
	}
	confirm.wanted = max(confirm.wanted, c.tx.dataEnd)
	return false
}

// stageConfirmation stages the Read that is due. That of a close has no mark: like a
// FIN, it asks only that the data has arrived.
func (c *Conn) stageConfirmation() {
	mark := uint64(confirmMark)
	if c.sq.confirm.atClose && c.closing.state == finishing && c.sq.finished() {
		mark = 0
	}
	c.sq.confirm.asked = c.sq.confirm.wanted
	c.stageEmptyRead(mark, response{confirms: c.tx.position()})
}

// confirmDue reports whether a Read that asks for confirmation can be staged now.
func (c *Conn) confirmDue() bool {
	sq := &c.sq
	return sq.confirm.wanted > sq.confirm.asked && sq.responses.Len() < sq.ord && !c.tx.midMessage
}

// holdsMessage reports whether w has to wait until the Read that confirms it, or earlier requests,
// can go with it. Otherwise the peer might reply, or close, before it has seen that Read.
func (sq *sendQueue) holdsMessage(w *Work) bool {
	if w.Confirm {
		return w.isMessage() && sq.atORD()
	}
	return w.isMessage() && sq.confirm.wanted > sq.confirm.asked
}

// isMessage reports whether w takes one of the peer's receives.
func (w *Work) isMessage() bool { return w.Op <= Immediate && w.Op != Write }

// confirmBefore takes a Terminate that quotes h as confirmation of all that came before that segment.
// A Write is known only by its target, so that cannot be done while a completed one may be meant.
func (c *Conn) confirmBefore(h *wire.Header) {
	sq := &c.sq
	if h.Opcode == wire.OpWrite && sq.confirm.doubt > sq.confirm.given {
		return
	}
	before, w := sq.confirm.given, sq.sent.first
	for ; w != nil && !w.sent(h); w = w.next {
		before = max(before, w.end)
	}
	if first := sq.unsent.first; w != nil || first != nil && c.tx.midMessage && !c.tx.responding && first.sent(h) {
		sq.confirm.given = before
		c.retire()
	}
}

func (w *Work) writes() bool { return w.Op == Write || w.Op == WriteImmediate }

// sent reports whether h may be that of a segment of w, which has been staged at least in part.
func (w *Work) sent(h *wire.Header) bool {
	if h.Opcode == wire.OpWrite {
		return w.writes() && h.STag == w.STag && h.Offset-w.Offset < uint64(w.data.len)
	}
	return !h.Opcode.Tagged() && h.Opcode.Queue() == wire.QueueSend && w.isMessage() && h.MSN == w.segment.msn
}

// stageEmptyRead stages a zero-length Read, whose source is never checked (RFC 5040, section 5.2.1).
func (c *Conn) stageEmptyRead(sourceOffset uint64, r response) {
	request := wire.ReadRequest{SinkSTag: emptySTag, SourceSTag: emptySTag, SourceOffset: sourceOffset}
	c.stageSmall(&wire.Header{Opcode: wire.OpReadRequest}, request.Append(make([]byte, 0, wire.ReadRequestLen)))
	r.op = Read
	c.expectResponse(r)
}
