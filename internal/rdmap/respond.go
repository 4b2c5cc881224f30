package rdmap

import (
	"encoding/binary"

	"github.com/warpcm/warpcm/internal/fifo"
	"github.com/warpcm/warpcm/internal/wire"
)

// AtomicSize is the size and alignment of an atomic's target (RFC 7306, section 5.1).
const AtomicSize = 8

// A responder answers the peer's Reads and atomics, in the order of their arrival
// (RFC 5040, section 5.5).
type responder struct {
	requests fifo.Queue[request]
	depth    int // the most that may be unanswered
}

// A request is a Read or an atomic of the peer's.
type request struct {
	opcode wire.Opcode
	msn    uint32
	read   wire.ReadRequest // what is left of it
	atomic wire.AtomicRequest
	after  uint64 // it is answered once so many messages have been received

	performed bool // the atomic has changed memory
	original  uint64
}

func (r *request) source() Span {
	if r.opcode == wire.OpReadRequest {
		return Span{STag: r.read.SourceSTag, Offset: r.read.SourceOffset, Length: r.read.Size, Access: RemoteRead}
	}
	return Span{STag: r.atomic.STag, Offset: r.atomic.Offset, Length: AtomicSize, Access: RemoteAtomic}
}

// acceptRequest checks a Read Request or an Atomic Request, and queues it.
func (c *Conn) acceptRequest(h *wire.Header, payload []byte) wire.Cause {
	// A peer could keep a close waiting for ever, so new requests are ignored once
	// our own work is done. Until then the peer may be closing too, and need answers.
	if c.closing.state >= finishing && c.sq.finished() {
		return OK
	}
	pending := &c.responder.requests
	if pending.Len() >= c.responder.depth { // RFC 5040, section 6.1
		return wire.NoBuffer
	}
	r := request{opcode: h.Opcode, msn: h.MSN}
	var err error
	if h.Opcode == wire.OpReadRequest {
		err = r.read.Parse(payload)
	} else {
		err = r.atomic.Parse(payload)
	}
	if r.read.Size == 0 && r.read.SourceSTag == emptySTag && r.read.SourceOffset == confirmMark {
		r.after = c.rq.arrived
	}
	verdict := causeOf(err)
	if verdict == OK {
		verdict = c.authorize(r.source())
		if verdict != OK && c.owesResponses() {
			return responsesOwed
		}
	}
	// An atomic waits only for earlier Reads, which must not see its result.
	if n := pending.Len(); verdict == OK && h.Opcode == wire.OpAtomicRequest && (n == 0 || pending.At(n-1).performed) {
		verdict = c.perform(&r)
	}
	if verdict == OK {
		pending.Push(r)
		c.emit(Event{Kind: messageReceived, Opcode: h.Opcode})
	}
	return verdict
}

// owesResponses reports whether a refusal is to wait. With its earlier Reads answered, the peer
// can complete all that was good, and tell which request was not.
func (c *Conn) owesResponses() bool { return c.responseDue() && c.tx.err == nil }

// responseDue reports whether there is a request that may be answered now.
func (c *Conn) responseDue() bool {
	requests := &c.responder.requests
	return requests.Len() > 0 && requests.At(0).after <= c.rq.received
}

// authorize checks that the peer may use s. The source of an empty Read is not
// checked (RFC 5040, section 5.2.1).
func (c *Conn) authorize(s Span) wire.Cause {
	if s.Length == 0 {
		return OK
	}
	_, verdict := c.host.Acquire(s)
	c.host.Release()
	switch {
	case verdict != OK && verdict != RegionBusy:
		return verdict
	case s.Access == RemoteAtomic && s.Offset%AtomicSize != 0:
		return wire.Malformed
	default:
		return OK
	}
}

func (c *Conn) perform(r *request) wire.Cause {
	word, verdict := c.host.Acquire(r.source())
	if verdict == OK {
		r.original, r.performed = binary.NativeEndian.Uint64(word), true
		binary.NativeEndian.PutUint64(word, r.atomic.Apply(r.original))
	}
	c.host.Release()
	return verdict
}

// stageResponse stages the answer to the oldest request, or as much as fits. The
// region is checked again, since its owner may have revoked it meanwhile.
func (c *Conn) stageResponse() {
	r := c.responder.requests.At(0)
	var (
		done    bool
		verdict wire.Cause
	)
	if r.opcode == wire.OpReadRequest {
		done, verdict = c.stageReadResponse(r)
	} else {
		done, verdict = true, c.stageAtomicResponse(r)
	}
	switch {
	case verdict == RegionBusy:
		c.tx.regionBusy = true
	case verdict != OK:
		c.terminate(verdict, r.segment())
	case done:
		c.responder.requests.Pop()
	}
}

// stageReadResponse follows RFC 5040, section 5.2.2.
func (c *Conn) stageReadResponse(r *request) (done bool, verdict wire.Cause) {
	h := wire.Header{Opcode: wire.OpReadResponse, STag: r.read.SinkSTag, Offset: r.read.SinkOffset}
	if r.read.Size == 0 {
		c.answerQuery(&r.read, &h)
		c.stageSmall(&h, nil)
		return true, OK
	}
	source, verdict := c.host.Acquire(r.source())
	if verdict == OK {
		source = source[:r.read.Size]
		n := c.stageSegments(&h, &vector{head: source}, len(source))
		r.read.SourceOffset, r.read.SinkOffset, r.read.Size = r.read.SourceOffset+uint64(n), h.Offset, r.read.Size-uint32(n)
		c.emit(Event{Kind: readServed, N: int32(n)})
	}
	c.host.Release()
	return h.Last, verdict
}

// stageAtomicResponse follows RFC 7306, section 5.2.2.
func (c *Conn) stageAtomicResponse(r *request) wire.Cause {
	if !r.performed {
		if verdict := c.perform(r); verdict != OK {
			return verdict
		}
	}
	response := wire.AtomicResponse{ID: r.atomic.ID, Original: r.original}
	c.stageSmall(&wire.Header{Opcode: wire.OpAtomicResponse}, response.Append(make([]byte, 0, wire.AtomicResponseLen)))
	return OK
}

// segment encodes what is left of the request, for a Terminate to quote (RFC
// 5040, section 4.8).
func (r *request) segment() []byte {
	h := wire.Header{Opcode: r.opcode, Last: true, MSN: r.msn}
	if r.opcode == wire.OpReadRequest {
		return r.read.Append(h.Append(nil))
	}
	return r.atomic.Append(h.Append(nil))
}
