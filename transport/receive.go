package transport

import (
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/deadline"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/wire"
)

// A receiver reads the socket into a staging buffer and splits that into
// segments. An FPDU is whole and checked before any of it is placed.
type receiver struct {
	stream wire.Stream
	msn    [wire.Queues]uint32 // the last seen on each queue
	region *MR                 // the target of the Writes being placed, locked; nil outside consume

	input    *buffer // nil when all is consumed
	consumed int     // bytes of input that have been split off
	midWrite bool    // a Write has more segments

	// stalled is the segment in input that found no receive. Nothing is read
	// while there is one.
	stalled    []byte
	stalledAt  time.Duration
	stallTimer deadline.Timer

	busy   bool // a goroutine is reading the socket
	hungUp bool // the peer sends no more, though the kernel may hold some input
	eof    bool // the input has ended
}

// noReceive is the verdict on a segment that must wait for a receive. It is
// never sent.
const noReceive wire.Cause = 0xffff

func (rx *receiver) interest() poll.Readiness {
	switch {
	case rx.eof, rx.stalled != nil && rx.hungUp:
		return 0
	case rx.stalled != nil:
		return poll.Hangup
	default:
		return poll.Readable | poll.Hangup
	}
}

// receive reads and acts on input until there is none, a message has no receive
// or its turn is over. It releases qp.mu during each read, which it makes up
// to tries times while that finds nothing.
func (qp *QP) receive(tries int) {
	rx := &qp.rx
	if rx.busy {
		return
	}
	going := rx.input == nil || qp.consume()
	for calls := 0; going && calls < turnLimit; calls++ {
		before := qp.stats.Received.Bytes
		if going = qp.read(tries); qp.stats.Received.Bytes != before && !qp.consume() {
			break
		}
		tries = 1
	}
	if rx.stalled == nil {
		rx.shrink()
	}
}

// read reads the socket, and reports whether another read might get more.
func (qp *QP) read(tries int) bool {
	rx := &qp.rx
	if qp.link == nil || rx.eof || qp.ending.how >= dropOutput {
		return false
	}
	link, space := qp.link, rx.space()
	rx.busy = true
	qp.mu.Unlock()
	n, err := link.Read(space)
	for ; n == 0 && err == nil && tries > 1; tries-- {
		n, err = link.Read(space)
	}
	qp.mu.Lock()
	rx.busy = false
	qp.free.Broadcast()

	if err != nil {
		qp.inputEnded(err)
	}
	if n == 0 {
		return false
	}
	rx.input.b = rx.input.b[:len(rx.input.b)+n]
	qp.stats.Received.Bytes += uint64(n)
	qp.stats.Received.Syscalls++
	return n == len(space) || rx.hungUp
}

// rest returns the input that is not consumed: part of an FPDU, unless stalled.
func (rx *receiver) rest() []byte { return rx.input.bytes()[rx.consumed:] }

// space moves the rest to the front of a staging buffer, and returns the room behind it.
func (rx *receiver) space() []byte {
	to := rx.input
	if to == nil || to.pool != &inputPool {
		to = fromPool(&inputPool, readSize+wire.MaxFPDU)
	}
	rx.moveRest(to)
	return to.b[len(to.b):][:readSize]
}

// shrink trades the staging buffer for one that just holds the rest, so that a
// peer that pauses inside an FPDU costs little more than it sent.
func (rx *receiver) shrink() {
	const least = 2 << 10 // one size, and so one pool, for any part of an Ethernet FPDU
	switch n := len(rx.rest()); {
	case n == 0:
		rx.dropInput()
	case rx.input.pool == &inputPool:
		rx.moveRest(newBuffer(max(n, least)))
	}
}

func (rx *receiver) moveRest(to *buffer) {
	to.b = append(to.b[:0], rx.rest()...)
	if to != rx.input {
		rx.input.free()
	}
	rx.input, rx.consumed = to, 0
}

func (rx *receiver) dropInput() {
	rx.input.free()
	rx.input, rx.consumed, rx.stalled = nil, 0, nil
}

// consume acts on the whole FPDUs in the input, and reports false if it stalls.
// After the QP's end it discards them.
func (qp *QP) consume() bool {
	rx := &qp.rx
	if rx.stalled != nil && qp.ending.cause == nil && !qp.act(rx.stalled) {
		return false
	}
	rx.stalled = nil
	defer rx.unlockRegion()
	for qp.ending.cause == nil || qp.ending.listening {
		rest := rx.rest()
		n := rx.stream.Need(rest)
		if n > len(rest) {
			qp.retire()
			return true
		}
		segment, err := rx.stream.Open(rest[:n])
		rx.consumed += n
		if err != nil {
			qp.ending.listening = false
			qp.terminate(causeOf(err), nil)
			break
		}
		if qp.ending.listening {
			qp.heedTerminate(segment)
			continue
		}
		if qp.stats.Received.FPDUs++; qp.stats.Received.FPDUs == 1 {
			qp.opening.end()
		}
		qp.batch.run = 0
		if !qp.act(segment) {
			qp.retire()
			qp.stall(segment)
			return false
		}
	}
	rx.consumed = len(rx.input.bytes())
	return true
}

// act does what one segment asks, and reports false if it must wait for a receive.
func (qp *QP) act(segment []byte) bool {
	var h wire.Header
	payload, err := h.Parse(segment)
	fault := causeOf(err)
	if fault == noFault {
		fault = qp.dispatch(&h, payload)
	}
	switch {
	case fault == noReceive && qp.config.RecvWait >= 0:
		return false
	case fault == noReceive:
		qp.terminate(wire.NoBuffer, segment)
	case fault != noFault:
		qp.terminate(fault, segment)
	case !h.Last && qp.ending.cause == nil:
		qp.placeRun(&h, len(payload))
	}
	return true
}

// causeOf returns the cause in an error of package wire.
func causeOf(err error) wire.Cause {
	if err == nil {
		return noFault
	}
	cause, _ := errors.AsType[wire.Cause](err)
	return cause
}

func (qp *QP) dispatch(h *wire.Header, payload []byte) wire.Cause {
	if h.Opcode == wire.OpWrite {
		return qp.placeWrite(h, payload)
	}
	qp.rx.unlockRegion()
	switch h.Opcode {
	case wire.OpReadResponse:
		return qp.placeResponse(h, payload)
	case wire.OpTerminate:
		qp.terminated(payload)
		return noFault
	default:
	}

	queue := h.Opcode.Queue()
	var fault wire.Cause
	switch {
	case h.MSN != qp.rx.msn[queue]+1:
		fault = wire.BadMSN
	case queue == wire.QueueSend:
		fault = qp.deliver(h, payload)
	case h.Offset != 0:
		fault = wire.BadMO
	case !h.Last: // these messages fit the smallest MULPDU
		fault = wire.Malformed
	case queue == wire.QueueRequest:
		fault = qp.acceptRequest(h, payload)
	default:
		fault = qp.acceptAtomicResponse(payload)
	}
	if fault == noFault && h.Last {
		qp.rx.msn[queue]++
	}
	return fault
}

// stall stops reading until segment has somewhere to go.
func (qp *QP) stall(segment []byte) {
	rx := &qp.rx
	rx.stalled = segment
	qp.stats.RecvStalls++
	if qp.config.EarlyBytes > 0 {
		return // back-pressure, for as long as the peer bears it
	}
	rx.stalledAt = deadline.Now()
	rx.stallTimer.Start(qp.config.RecvWait, (*stallTimeout)(qp))
}

// A stallTimeout is a QP that may have waited too long for a receive.
type stallTimeout QP

func (t *stallTimeout) Expire() {
	qp, rx := (*QP)(t), &t.rx
	qp.locked(func() {
		if rx.stalled != nil && deadline.Now()-rx.stalledAt >= qp.config.RecvWait {
			qp.terminate(wire.NoBuffer, rx.stalled)
			qp.receive(1)
		}
	})
}

// resume carries on after a stall, if there is one.
func (qp *QP) resume() {
	if qp.rx.stalled != nil {
		qp.receive(1)
		qp.settle()
	}
}

// inputEnded ends the QP for a read that failed with err.
func (qp *QP) inputEnded(err error) {
	rx := &qp.rx
	rx.eof = true
	// The kernel reports an error only once, and a write may be the one to get it.
	for qp.tx.busy {
		qp.free.Wait()
	}
	if errors.Is(err, io.EOF) && qp.tx.err != nil {
		err = qp.tx.err
	}
	switch {
	// EPIPE means that our own output drew a reset after the peer's FIN.
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, io.ErrClosedPipe):
		qp.end(qp.broken(err), dropOutput)
	case qp.ending.cause != nil: // the FIN that a graceful end waits for
	case qp.midMessage():
		qp.end(qp.failure(cmerr.Reset, "the peer closed the connection in the middle of a message"), dropOutput)
	default:
		qp.end(errPeerClosed, dropOutput)
	}
}

// midMessage reports whether the peer has sent only part of a message.
func (qp *QP) midMessage() bool {
	read := qp.sq.oldestAsked()
	return len(qp.rx.rest()) > 0 || qp.rx.midWrite || qp.rq.offset > 0 || read != nil && read.moved > 0
}

// broken explains a socket error. TCP reports an ICMP error only when it gives
// up retransmitting, so those mean a timeout too.
func (qp *QP) broken(err error) *cmerr.Error {
	switch cmerr.CodeOf(err) {
	case cmerr.Timeout, cmerr.Unreachable, cmerr.NoRoute:
		return qp.failure(cmerr.Timeout, "the peer stopped answering: %w", err)
	default:
		return qp.failure(cmerr.Reset, "the connection broke: %w", err)
	}
}
