package rdmap

import (
	"errors"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// inputSize is the size of the buffer that the stream is read into.
const inputSize = 256 << 10

// A receiver splits the input into segments. An FPDU is whole and checked before
// any of it is placed (RFC 5044, section 6).
type receiver struct {
	Direction

	input    *buffer.Buffer // nil when all is consumed
	loan     loan           // for an input of inputSize
	consumed int            // bytes of input that have been split off
	midWrite bool           // a Write has more segments
	writeLen uint32         // of the latest Write, until a Send or an Immediate follows it
	large    bool           // both sides asked for large segments
	heard    bool           // a valid FPDU has come
	nopBytes int            // of the input, those that the counters leave out

	takesImmediates bool // the peer has been told that it may send them with Sends
	hasImmediate    bool // for the next Send
	immediate       uint32

	// stalled is the segment in input that must wait: for a receive, for its region,
	// or for our responses to earlier requests. Nothing is read while there is one.
	stalled    []byte
	stalledFor wire.Cause // which of those, while there is one

	hungUp bool // the peer sends no more, though the stream may hold some input
	eof    bool // the input has ended
}

// WantsInput reports whether the driver is to read the stream.
func (c *Conn) WantsInput() bool {
	state := c.closing.state
	return state != unconnected && state != closed && !c.rx.eof && c.rx.stalled == nil
}

// InputSpace returns the buffer for the next read. The driver calls it only if
// WantsInput, and reports with Input or InputEnded.
func (c *Conn) InputSpace() []byte {
	rx := &c.rx
	to, size := rx.input, inputSize
	if !rx.loan.cover(size) {
		size = max(leastInput, rx.Need(rx.rest()))
	}
	if cap(to.Bytes()) < size {
		to = buffer.Get(size)
	}
	if to != rx.input || len(to.B) > cap(to.B)/2 {
		rx.moveRest(to)
	}
	return to.B[len(to.B):cap(to.B)]
}

// Input reports that n bytes, perhaps none, have been read into the space.
func (c *Conn) Input(n int) {
	rx := &c.rx
	rx.input.B = rx.input.B[:len(rx.input.B)+n]
	if n > 0 {
		c.opening.unconfirmed = false
		c.consume()
		if counted := n - min(n, rx.nopBytes); counted > 0 {
			c.emit(Event{Kind: bytesReceived, N: int32(counted)})
		}
		rx.nopBytes = 0
		c.on(holdOver, nil)
		c.advance()
	}
	rx.shrink()
}

// Hangup reports that the peer has closed or reset the stream, or that it has
// failed. What is left to read is then bounded by the stream's own buffer.
func (c *Conn) Hangup() {
	c.rx.hungUp = true
	if c.config.EarlyBytes > 0 {
		c.bufferTheRest()
	} else if c.config.WaitForRecv && c.timers.due[stallTimer] != 0 {
		c.startTimer(stallTimer, c.config.RecvWait)
	}
}

// InputEnded reports a read's error, which is io.EOF for the peer's FIN.
func (c *Conn) InputEnded(err error) {
	c.rx.eof = true
	cause := c.explain(err)
	if cause == ErrPeerClosed && c.tx.err != nil {
		cause = c.tx.err // the kernel reports an error only once, and a write got it
	}
	// A peer that has seen our FIN may drop the rest of its message.
	if cause == ErrPeerClosed && c.closing.state < finSent && c.closing.cause == nil && c.midMessage() {
		cause = c.failure(cmerr.Reset, "the peer closed the connection in the middle of a message")
	}
	if cause == ErrPeerClosed {
		c.on(peerClosed, cause)
	} else {
		c.on(broken, cause)
	}
	c.rx.dropInput()
	c.advance()
}

// midMessage reports whether the peer has sent only part of a message.
func (c *Conn) midMessage() bool {
	r := c.sq.nextResponse()
	return len(c.rx.rest()) > 0 || c.rx.midWrite || c.rq.offset > 0 || r != nil && r.got > 0
}

// rest returns the input that is not consumed: part of an FPDU, unless stalled.
func (rx *receiver) rest() []byte { return rx.input.Bytes()[rx.consumed:] }

// shrink trades the input buffer for one that just holds the rest, so that a
// peer that pauses inside an FPDU costs little more than it sent.
func (rx *receiver) shrink() {
	const least = 2 << 10 // one size, and so one pool, for any part of an Ethernet FPDU
	switch n := len(rx.rest()); {
	case rx.stalled != nil:
	case n == 0:
		rx.dropInput()
	case rx.large && n >= minGap: // most reads end inside such an FPDU, and moving it there and back would be slow
	case cap(rx.input.B) >= inputSize:
		rx.moveRest(buffer.Get(max(n, least)))
		rx.loan.repay()
	}
}

func (rx *receiver) moveRest(to *buffer.Buffer) {
	to.B = append(to.B[:0], rx.rest()...)
	if to != rx.input {
		rx.input.Free()
	}
	rx.input, rx.consumed = to, 0
}

func (rx *receiver) dropInput() {
	rx.input.Free()
	rx.loan.repay()
	rx.input, rx.consumed, rx.stalled = nil, 0, nil
}

// retryStalled goes on from the stalled segment, if there is one.
func (c *Conn) retryStalled() {
	if c.rx.stalled == nil {
		return
	}
	c.consume()
	c.rx.shrink()
	if c.tx.err != nil && c.closing.state != closed {
		c.startTimer(drainTimer, drainTimeout)
	}
}

// consume acts on the whole FPDUs in the input, until one has to wait.
func (c *Conn) consume() {
	if err := buffer.Guard(c.actOnInput); err != nil {
		c.terminateForFault(c.faultError("receiving", err))
	}
	c.host.Release()
	if c.closing.cause != nil {
		c.rx.stalled = nil
		c.skimInput()
	}
}

func (c *Conn) actOnInput() {
	rx := &c.rx
	if rx.stalled != nil {
		if c.closing.cause != nil || c.act(rx.stalled) != OK {
			return
		}
		rx.stalled = nil
		c.stopTimer(stallTimer)
	}
	for c.closing.cause == nil {
		before := rx.consumed
		segment, err := rx.nextSegment()
		if err != nil {
			c.terminate(causeOf(err), nil)
		}
		if segment == nil {
			return
		}
		if c.observer != nil {
			c.observeEncoded(false, segment)
		}
		if !rx.heard {
			rx.heard = true
			c.endOpening()
		}
		if c.answersNop(segment) {
			rx.nopBytes = rx.consumed - before
		} else {
			c.emit(Event{Kind: fpdusReceived, N: 1})
		}
		if c.act(segment) != OK {
			rx.stalled = segment
			return
		}
	}
}

// nextSegment splits off an FPDU and returns its segment, or nil if none is whole.
func (rx *receiver) nextSegment() ([]byte, error) {
	rest := rx.rest()
	n := rx.Need(rest)
	if n > len(rest) {
		return nil, nil
	}
	rx.consumed += n
	return rx.Open(rest[:n])
}

// answersNop reports whether segment is the response to the handshake's Read nop.
func (c *Conn) answersNop(segment []byte) bool {
	r := c.sq.nextResponse()
	return r != nil && r.nop && isReadResponse(segment)
}

func isReadResponse(segment []byte) bool {
	var h wire.Header
	_, err := h.Parse(segment)
	return err == nil && h.Opcode == wire.OpReadResponse
}

// skimInput discards what follows the end of the connection. After an orderly close
// it looks for a Terminate, which says that the peer refused some of what was sent.
func (c *Conn) skimInput() {
	rx := &c.rx
	for c.closing.cause == ErrClosed && c.closing.loss == nil && c.closing.state != closed {
		var h wire.Header
		segment, err := rx.nextSegment()
		if err != nil {
			c.on(aborted, c.failure(cmerr.Reset, "the peer sent a damaged FPDU during the close"))
			break
		}
		if segment == nil {
			return
		}
		if c.observer != nil {
			c.observeEncoded(false, segment)
		}
		if payload, err := h.Parse(segment); err == nil && h.Opcode == wire.OpTerminate {
			c.terminated(payload)
		}
	}
	rx.consumed = len(rx.input.Bytes())
}

// act does what one segment asks, or terminates the connection. If the segment
// must wait, act changes nothing and returns why.
func (c *Conn) act(segment []byte) wire.Cause {
	var h wire.Header
	payload, err := h.Parse(segment)
	verdict := causeOf(err)
	if verdict == OK {
		verdict = c.dispatch(&h, payload)
	}
	switch {
	case verdict == RegionBusy, verdict == responsesOwed:
		c.rx.stalledFor = verdict
		return verdict
	case verdict == noReceive && c.config.RecvWait >= 0:
		c.rx.stalledFor = verdict
		c.beginStall()
		return noReceive
	case verdict == noReceive: // RFC 5041, section 7.1
		c.terminate(wire.NoBuffer, segment)
	case verdict != OK:
		c.terminate(verdict, segment)
	case c.closing.cause != nil:
	case !h.Last:
		c.placeRun(&h, len(payload))
	case h.Opcode == wire.OpSend:
		c.deliverShort()
	}
	return OK
}

// causeOf returns the cause in an error of package wire.
func causeOf(err error) wire.Cause {
	if err == nil {
		return OK
	}
	cause, _ := errors.AsType[wire.Cause](err)
	return cause
}

// dispatch checks an untagged segment's place in its queue (RFC 5041, section 7.1),
// and passes each kind of message to its handler.
func (c *Conn) dispatch(h *wire.Header, payload []byte) wire.Cause {
	if h.Opcode == wire.OpWrite {
		return c.placeWrite(h, payload)
	}
	c.host.Release()
	switch h.Opcode {
	case wire.OpReadResponse:
		return c.placeResponse(h, payload)
	case wire.OpTerminate:
		c.terminated(payload)
		return OK
	default:
	}

	queue := h.Opcode.Queue()
	var verdict wire.Cause
	switch {
	case h.MSN != c.rx.MSN[queue]+1:
		verdict = wire.BadMSN
	case queue == wire.QueueSend:
		verdict = c.deliver(h, payload)
	case h.Offset != 0:
		verdict = wire.BadMO
	case !h.Last: // these messages fit the smallest MULPDU
		verdict = wire.Malformed
	case queue == wire.QueueRequest:
		verdict = c.acceptRequest(h, payload)
	default:
		verdict = c.acceptAtomicResponse(payload)
	}
	if verdict == OK && h.Last {
		c.rx.MSN[queue]++
	}
	return verdict
}
