package rdmap

import "github.com/warpcm/warpcm/internal/wire"

// iWARP acknowledges no message. But a peer acts on messages in order, so the response to a
// Read confirms all that came before the request (RFC 5040, section 5.5). This file sends
// zero-length Reads for the requests that want that, one for as many of them as possible.

// A confirmation holds three positions in the stream.
type confirmation struct {
	wanted uint64 // behind the last request that has Confirm
	asked  uint64 // of the last Read or atomic
	given  uint64 // of the last one that has been answered
}

func (sq *sendQueue) unconfirmed(w *Work) bool { return w.Confirm && w.end > sq.confirm.given }

// confirmDue reports whether a Read that asks for confirmation can be staged now.
func (c *Conn) confirmDue() bool {
	sq := &c.sq
	return sq.confirm.wanted > sq.confirm.asked && sq.responses.Len() < sq.ord && !c.tx.midMessage
}

// holdsMessage reports whether w has to wait until earlier requests have asked for their
// confirmation. If it went first, the peer's reply could come before their completions.
func (sq *sendQueue) holdsMessage(w *Work) bool {
	return sq.confirm.wanted > sq.confirm.asked && !w.Confirm && w.Op <= Immediate && w.Op != Write
}

// stageEmptyRead stages a zero-length Read, whose source is never checked (RFC 5040, section 5.2.1).
func (c *Conn) stageEmptyRead(sourceOffset uint64, r response) {
	request := wire.ReadRequest{SinkSTag: emptySTag, SourceSTag: emptySTag, SourceOffset: sourceOffset}
	c.stageSmall(&wire.Header{Opcode: wire.OpReadRequest}, request.Append(make([]byte, 0, wire.ReadRequestLen)))
	r.op = Read
	c.expectResponse(r)
}
