package rdmap

import (
	"encoding/binary"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// MaxOutput is the most that one Output holds. The sender is the slower side of a
// stream, and gains from larger writes up to this size.
const MaxOutput = buffer.MaxSize

// drainTimeout bounds the wait for more input once a write has failed, on a stream
// that gives no sign of the peer's hang-up.
const drainTimeout = time.Second

// A transmitter turns messages into FPDUs in a staging buffer. The copy lets a
// cancelled call have its buffer back, and keeps a Read Response's CRC right while
// the region changes. Messages are never interleaved, because Linux does not accept it.
type transmitter struct {
	Direction

	staging *buffer.Buffer // nil when all is written
	loan    loan           // for staging
	batch   wire.Batch     // describes staging
	gaps    []wire.Gap     // in staging, from Output until Wrote
	large   bool           // both sides asked for large segments
	mulpdu  int            // for this batch; 0 until a segment needs it
	limit   int            // no FPDU starts beyond this much staging

	// Positions in the stream, counted from Start.
	written uint64
	dataEnd uint64 // behind the last Send or Write

	midMessage bool   // the current message has more segments
	responding bool   // the current or last message is a response to the peer
	regionBusy bool   // that response waits for its region
	terminate  []byte // the Terminate segment that is still to be staged

	err *cmerr.Error // why a write failed
}

// HasOutput reports whether Output has anything to do.
func (c *Conn) HasOutput() bool {
	switch state := c.closing.state; {
	case c.tx.err != nil || state == unconnected || state > writingLast:
		return false
	case c.tx.staging != nil:
		return true
	case state == writingLast:
		return c.tx.terminate != nil
	default:
		return c.openingDue() || c.messageDue()
	}
}

// NextPayload returns how many bytes of the next Send or Write are yet to be framed, or 0.
func (c *Conn) NextPayload() int {
	if w := c.sq.next(); w != nil && w.Op.HasPayload() {
		return w.data.len - w.Len
	}
	return 0
}

// messageDue reports whether a request or a response can be staged now.
func (c *Conn) messageDue() bool {
	return c.closing.state <= finishing && !c.opening.mustNotSend && !c.tx.regionBusy &&
		(c.sq.next() != nil || c.responseDue() || c.confirmDue())
}

// Output returns the FPDUs that are to be written next, which may be none. If it
// has to frame new ones, it stops at about size bytes. The driver calls it only
// if HasOutput, and reports with Wrote or OutputFailed.
//
// If the batch has gaps, it refers to the buffers of work requests. The driver then
// calls Wrote next, even with 0, before it acts on any event or makes any other call.
func (c *Conn) Output(size int) wire.Batch {
	tx := &c.tx
	if tx.staging == nil {
		tx.begin(size)
		if err := buffer.Guard(c.stage); err != nil {
			c.terminateForFault(c.faultError("sending", err))
		}
		if tx.batch.FPDUs, tx.batch.Gaps = tx.staging.B, tx.gaps; len(tx.staging.B) == 0 {
			tx.dropStaging()
		}
		c.retire() // some requests send nothing
		c.advance()
	}
	return tx.batch
}

// Wrote reports that the stream has taken n more bytes of the output.
func (c *Conn) Wrote(n int) {
	tx := &c.tx
	tx.written += uint64(n)
	if tx.batch.Written += n; len(tx.gaps) > 0 {
		c.fillGaps()
	}
	if len(tx.batch.Rest()) == 0 {
		tx.dropStaging()
	}
	c.emit(Event{Kind: bytesSent, N: int32(n)})
	c.retire()
	c.retryStalled() // it may have waited for a response of ours, or now holds up one of the peer's
	c.advance()
}

// OutputFailed reports a write's error. The connection lives until its input ends,
// since that may yet hold messages or the peer's Terminate.
func (c *Conn) OutputFailed(err error) {
	c.tx.err = c.explain(err)
	c.tx.dropStaging()
	c.startTimer(drainTimer, drainTimeout)
	c.retryStalled()
	c.advance()
}

func (c *Conn) drainExpired() {
	if c.rx.stalled == nil && !c.rx.hungUp {
		c.on(broken, c.tx.err)
	}
}

// stage fills the staging buffer. The peer's requests and our own take turns, a
// message at a time.
func (c *Conn) stage() {
	tx := &c.tx
	if c.closing.state == writingLast {
		tx.stageULPDU(tx.terminate)
		if c.observer != nil {
			c.observeEncoded(true, tx.terminate)
		}
		tx.terminate = nil
		c.emit(Event{Kind: fpdusSent, N: 1})
		return
	}
	if c.openingDue() {
		c.stageOpening()
	}
	overdue := c.sq.confirm.wanted > c.sq.confirm.asked // since an earlier batch
	for !tx.full() && c.messageDue() {
		if c.confirmDue() && (overdue || c.sq.next() == nil) {
			overdue = false
			c.stageConfirmation()
			continue
		}
		if !tx.midMessage {
			tx.responding = c.responseDue() && (c.sq.next() == nil || !tx.responding)
		}
		if tx.responding {
			c.stageResponse()
		} else {
			c.stageRequest(c.sq.unsent.first)
			c.stageShort()
		}
	}
}

// stageRequest stages w, the oldest unsent request, or as much of it as fits.
func (c *Conn) stageRequest(w *Work) {
	w.segment.msn = c.tx.MSN[wire.QueueSend] + 1
	switch {
	case c.failedInTurn(w):
		return
	case w.WithImmediate && !w.wrote:
		c.stageImmediate(w)
		return
	case w.Op == Send || w.Op == SendInvalidate: // RFC 5040, section 5.3
		h := wire.Header{Opcode: wire.OpSend}
		if w.Op == SendInvalidate {
			h.Opcode, h.STag = wire.OpSendInvalidate, w.STag
		}
		if w.Solicited {
			h.Opcode += wire.OpSendSE - wire.OpSend
		}
		if c.stageData(w, &h); !h.Last {
			return
		}
		c.emit(Event{Kind: messageSent, Opcode: h.Opcode})
	case w.Op == Write || w.Op == WriteImmediate && !w.wrote: // RFC 5040, section 5.1
		h := wire.Header{Opcode: wire.OpWrite, STag: w.STag, Offset: w.Offset}
		if c.stageData(w, &h); !h.Last {
			return
		}
		if w.data.len > 0 {
			c.emit(Event{Kind: messageSent, Opcode: h.Opcode})
		}
		if w.Op == WriteImmediate {
			w.wrote, c.tx.midMessage = true, true
			return
		}
	case w.Op == Immediate || w.Op == WriteImmediate: // RFC 7306, section 6
		h := wire.Header{Opcode: wire.OpImmediate}
		if w.Solicited {
			h.Opcode = wire.OpImmediateSE
		}
		c.stageSmall(&h, binary.BigEndian.AppendUint64(make([]byte, 0, wire.ImmediateLen), w.Value))
		c.emit(Event{Kind: messageSent, Opcode: h.Opcode})
	case w.Op.HasResponse() && c.sq.ord == 0: // posted before the ORD was known
		w.Err = ErrNoORD
	case w.Op.HasResponse():
		c.stageReadOrAtomic(w)
	case w.Op == LocalInvalidate:
		c.host.Invalidate(w.STag, false)
	}
	if w.end = c.tx.position(); w.carriesData() {
		c.tx.dataEnd = w.end
	}
	if w.Confirm = w.Confirm && w.Op <= Immediate && c.sq.ord > 0; w.Confirm {
		c.sq.confirm.wanted = w.end
	}
	c.sq.sent.Push(c.sq.unsent.Pop())
}

// stageData stages the bytes of a Send or Write whose first segment has the header
// h, until h.Last is set or the staging buffer is full.
func (c *Conn) stageData(w *Work, h *wire.Header) {
	if data := &w.data; data.len <= maxSmall && len(data.head) == data.len {
		c.stageSmall(h, data.head)
		return
	}
	h.Offset += uint64(w.Len)
	w.Len += c.stageSegments(h, &w.data, w.data.len-w.Len)
}

// stageReadOrAtomic stages a Read Request (RFC 5040, section 5.2.1) or an Atomic
// Request (RFC 7306, section 5.2.1).
func (c *Conn) stageReadOrAtomic(w *Work) {
	tag := c.host.SinkSTag() // known only to this request, it names no region
	c.expectResponse(response{work: w, op: w.Op, tag: tag, size: w.data.len})
	h, payload := wire.Header{Opcode: wire.OpReadRequest}, make([]byte, 0, wire.AtomicRequestLen)
	if w.Op == Read {
		r := wire.ReadRequest{SinkSTag: tag, Size: uint32(w.data.len), SourceSTag: w.STag, SourceOffset: w.Offset}
		payload = r.Append(payload)
	} else {
		a := &w.Atomic
		r := wire.AtomicRequest{Op: wire.FetchAdd, ID: tag, STag: w.STag, Offset: w.Offset, Data: a.Data, Mask: a.Mask, Compare: a.Compare, CompareMask: a.CompareMask}
		if w.Op == CompareSwap {
			r.Op = wire.CompareSwap
		}
		h.Opcode, payload = wire.OpAtomicRequest, r.Append(payload)
	}
	c.stageSmall(&h, payload)
	c.emit(Event{Kind: messageSent, Opcode: h.Opcode})
}
