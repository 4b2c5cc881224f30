package transport

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"time"

	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/wire"
)

// turnLimit is how many system calls one direction of a QP gets before other
// QPs, and the caller who lent its goroutine, have their turn.
const turnLimit = 8

// A transmitter turns messages into FPDUs in a staging buffer, and writes that.
// Messages are never interleaved, because Linux does not accept it.
type transmitter struct {
	stream wire.Stream
	msn    [wire.Queues]uint32 // the last used on each queue

	staging *buffer // nil when all is written
	flushed int     // bytes of staging that are written
	fpdu    int     // where the open FPDU starts in staging
	mulpdu  int     // for this batch; 0 until a segment needs it
	limit   int     // no FPDU starts beyond this much staging
	written uint64  // bytes written since Start

	midMessage bool   // the current message has more segments
	responding bool   // the current or last message is a response to the peer
	terminate  []byte // the Terminate segment that is still to be staged

	busy    bool  // a goroutine is in transmit
	blocked bool  // nothing more is written until the socket is reported writable
	err     error // why a write failed
}

func (tx *transmitter) interest() poll.Readiness {
	if tx.blocked {
		return poll.Writable
	}
	return 0
}

// transmit stages and writes until there is nothing left, the socket is full or
// its turn is over. It releases qp.mu during each write.
func (qp *QP) transmit() {
	tx := &qp.tx
	qp.batch.pending = false
	idle := tx.staging == nil && qp.sq.unsent.len == 0 && qp.serving.requests.len == 0 && tx.terminate == nil && !qp.opening.nudgeDue
	if idle || tx.busy || tx.blocked {
		return
	}
	for calls := 0; qp.link != nil && tx.err == nil && qp.ending.how < dropOutput; calls++ {
		if tx.staging == nil && !qp.stage() {
			break
		}
		if calls == turnLimit || !qp.write() {
			tx.blocked = tx.err == nil
			break
		}
	}
}

// write makes one system call, and reports whether it took all that is staged.
func (qp *QP) write() bool {
	tx := &qp.tx
	link, out := qp.link, tx.staging.b[tx.flushed:]
	tx.busy = true
	qp.mu.Unlock()
	n, err := link.Write(out)
	qp.mu.Lock()
	tx.busy = false
	qp.free.Broadcast()

	if err != nil {
		qp.outputFailed(err)
		return false
	}
	if n == 0 {
		return false
	}
	tx.flushed += n
	tx.written += uint64(n)
	qp.stats.Sent.Bytes = tx.written
	qp.stats.Sent.Syscalls++
	qp.retire()
	if n < len(out) {
		return false
	}
	tx.dropStaging()
	return true
}

// lastWords bounds how long the input is still read after a write has failed.
const lastWords = time.Second

// outputFailed leaves it to the end of the input to end the QP, since that may
// yet hold messages or the peer's Terminate. It nearly always comes at once.
func (qp *QP) outputFailed(err error) {
	qp.tx.err = err
	time.AfterFunc(lastWords, func() { qp.locked(func() { qp.end(qp.broken(err), dropOutput) }) })
}

func (tx *transmitter) dropStaging() {
	tx.staging.free()
	tx.staging, tx.flushed = nil, 0
}

// stage fills a staging buffer, and reports whether there is anything to write.
// The peer's requests and our own take turns, a message at a time.
func (qp *QP) stage() bool {
	tx := &qp.tx
	tx.mulpdu, tx.limit = 0, writeSize
	for !tx.full() && qp.ending.cause == nil && !qp.opening.held {
		w, owed := qp.sq.next(), qp.serving.requests.len > 0
		if !tx.midMessage {
			if qp.opening.nudgeDue {
				qp.opening.nudgeDue = false
				qp.stageSmall(&wire.Header{Opcode: wire.OpWrite, STag: nudgeSTag}, nil)
			}
			if w == nil && !owed {
				break
			}
			tx.responding = owed && (w == nil || !tx.responding)
		}
		if tx.responding {
			qp.stageResponse()
		} else {
			qp.stageRequest(*qp.sq.unsent.at(0))
		}
	}
	if tx.terminate != nil {
		tx.reserve()
		tx.staging.b = tx.stream.Append(tx.staging.b, tx.terminate)
		tx.terminate = nil
		qp.stats.Sent.FPDUs++
	}
	qp.retire() // some requests send nothing
	return tx.staging != nil
}

// stageRequest stages w, the oldest unsent request, or as much of it as fits.
func (qp *QP) stageRequest(w *sendWork) {
	sent := &qp.stats.Sent
	switch {
	case w.op == Send || w.op == SendInvalidate:
		h := wire.Header{Opcode: wire.OpSend}
		if w.op == SendInvalidate {
			h.Opcode, h.STag = wire.OpSendInvalidate, w.stag
		}
		if w.flags&Solicited != 0 {
			h.Opcode += wire.OpSendSE - wire.OpSend
		}
		if !qp.stageData(w, &h) {
			return
		}
		sent.Sends++
	case w.op == Write || w.op == WriteImmediate && !w.wrote:
		if !qp.stageData(w, &wire.Header{Opcode: wire.OpWrite, STag: w.remote.STag, Offset: w.remote.Offset}) {
			return
		}
		if w.data.len > 0 {
			sent.Writes++
		}
		if w.op == WriteImmediate {
			w.wrote, qp.tx.midMessage = true, true
			return
		}
	case w.op == Immediate || w.op == WriteImmediate:
		h := wire.Header{Opcode: wire.OpImmediate}
		if w.flags&Solicited != 0 {
			h.Opcode = wire.OpImmediateSE
		}
		qp.stageSmall(&h, binary.BigEndian.AppendUint64(make([]byte, 0, wire.ImmediateLen), w.immediate))
		sent.Sends++
	case w.op.answered() && qp.sq.ord == 0: // posted before the ORD was known
		w.err = errNoORD
	case w.op.answered():
		qp.stageQuestion(w)
	case w.op == LocalInvalidate:
		if mr := qp.pd.find(w.stag); mr != nil {
			mr.revoke(w.stag)
		}
	}
	w.end = qp.tx.written + uint64(len(qp.tx.staging.bytes()))
	qp.sq.sent.push(qp.sq.unsent.pop())
}

// stageData stages the bytes of a Send or Write whose first segment has the
// header h, and reports whether it reached the last.
func (qp *QP) stageData(w *sendWork, h *wire.Header) bool {
	tx, data := &qp.tx, &w.data
	if data.len <= maxSmall && len(data.head) == data.len {
		qp.stageSmall(h, data.head)
		return true
	}
	h.Offset += uint64(w.moved)
	for !h.Last && !tx.full() {
		if n := qp.stageRun(h, data.head); n > 0 {
			w.moved += len(data.take(n))
			continue
		}
		n := qp.openSegment(h, data.len-w.moved)
		tx.staging.b = data.gather(tx.staging.b, n)
		qp.sealSegment(h, n)
		w.moved += n
	}
	return h.Last
}

// stageQuestion stages a Read Request or an Atomic Request.
func (qp *QP) stageQuestion(w *sendWork) {
	// The sink is known only to this request, and names no region.
	w.stag = rand.Uint32N(math.MaxUint32) + 1
	w.asking = true
	qp.sq.asked.push(w)
	payload := make([]byte, 0, wire.AtomicRequestLen)
	if w.op == Read {
		r := wire.ReadRequest{SinkSTag: w.stag, Size: uint32(w.data.len), SourceSTag: w.remote.STag, SourceOffset: w.remote.Offset}
		qp.stageSmall(&wire.Header{Opcode: wire.OpReadRequest}, r.Append(payload))
		qp.stats.Sent.Reads++
		return
	}
	a := w.atomic
	r := wire.AtomicRequest{Op: wire.FetchAdd, ID: w.stag, STag: w.remote.STag, Offset: w.remote.Offset, Data: a.Value, CompareMask: math.MaxUint64}
	if w.op == CompareSwap {
		r.Op, r.Compare, r.Mask = wire.CompareSwap, a.Compare, math.MaxUint64
	}
	if a.Masked {
		r.Mask = a.Mask
		if w.op == CompareSwap {
			r.CompareMask = a.CompareMask
		}
	}
	qp.stageSmall(&wire.Header{Opcode: wire.OpAtomicRequest}, r.Append(payload))
	qp.stats.Sent.Atomics++
}
