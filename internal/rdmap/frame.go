package rdmap

import (
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// This file cuts messages into DDP segments (RFC 5041, section 5.2) and frames
// them. Staging grows only by whole FPDUs, so a memory fault leaves it sound.

// maxSmall is the longest message that fits the smallest MULPDU under either header.
const maxSmall = wire.MinMULPDU - wire.UntaggedHeaderLen

// offloadSize is the most payload that Linux hands a driver as one packet, to be
// split into segments there.
const offloadSize = 65215

// begin starts a batch of about size bytes.
func (tx *transmitter) begin(size int) {
	room := MaxOutput
	for room > leastOutput && !tx.loan.cover(room) {
		room /= 4
	}
	tx.staging, tx.batch = buffer.Get(room), wire.Batch{Stream: tx.Stream}
	if room < MaxOutput {
		room -= room / 4 // for the last FPDU
	}
	tx.mulpdu, tx.limit = 0, min(size, room-4*wire.MinMULPDU)
}

// fit sizes the batch's segments for the MSS, and the batch for a whole number
// of offload packets. A few bytes more would cost a packet of their own, which
// takes the kernel nearly as long as a full one.
func (tx *transmitter) fit(mss int) {
	mss = min(mss, cap(tx.staging.B)/4)
	tx.mulpdu = wire.MULPDU(mss, tx.Markers)
	if packets := tx.limit / offloadSize; packets > 0 {
		tx.limit = (packets*max(offloadSize/mss, 1) - 1) * mss
	}
}

// position returns the place in the stream behind all that is staged.
func (tx *transmitter) position() uint64 {
	return tx.written + uint64(len(tx.staging.Bytes())-tx.batch.Written)
}

func (tx *transmitter) full() bool { return len(tx.staging.B) > tx.limit }

func (tx *transmitter) dropStaging() {
	tx.dropGaps()
	tx.staging.Free()
	tx.loan.repay()
	tx.staging, tx.batch = nil, wire.Batch{}
}

func (tx *transmitter) nextMSN(h *wire.Header) uint32 { return tx.MSN[h.Opcode.Queue()] + 1 }

func (tx *transmitter) stageULPDU(ulpdu []byte) {
	tx.staging.B = tx.Append(tx.staging.B, ulpdu)
	tx.batch.Padded = wire.Padding(len(ulpdu)) != 0
}

// stageSmall stages a whole message of up to maxSmall bytes.
func (c *Conn) stageSmall(h *wire.Header, payload []byte) {
	tx := &c.tx
	h.Last, h.MSN = true, tx.nextMSN(h)
	tx.staging.B = tx.AppendSegment(tx.staging.B, h, payload)
	c.staged(h, len(payload), 1)
	if c.observer != nil {
		c.observeSegment(true, h, payload)
	}
}

// stageSegments stages the left bytes of a message from data, or as many as fit,
// and returns how many. It moves h on, and sets h.Last if it reached the end.
func (c *Conn) stageSegments(h *wire.Header, data *vector, left int) (moved int) {
	tx := &c.tx
	size := wire.MinMULPDU - h.Len()
	if left > size {
		if tx.mulpdu == 0 {
			tx.fit(c.fpduSize())
		}
		size = tx.mulpdu - h.Len()
	}
	h.MSN = tx.nextMSN(h)
	for !h.Last && !tx.full() {
		if n := min(left-moved, size); tx.leavesGap(n, data) {
			h.Last = moved+n == left
			tx.stageAround(h, data.take(n))
			c.staged(h, n, 1)
			h.Offset += uint64(n)
			moved += n
			continue
		}
		// Full segments from one buffer, short of the last, have a quicker way.
		room := (tx.limit-len(tx.staging.B))/(h.Len()+size+wire.FramingLen) + 1
		if count := min((len(data.head)-1)/size, room); count > 0 && !tx.Markers {
			tx.staging.B = tx.AppendRun(tx.staging.B, h, data.take(count*size), size)
			c.staged(h, size, count)
			moved += count * size
			continue
		}
		n := min(left-moved, size)
		h.Last = moved+n == left
		fpdu := data.gather(h.Append(wire.Begin(tx.staging.B)), n)
		tx.staging.B = tx.Seal(fpdu, len(tx.staging.B))
		c.staged(h, n, 1)
		h.Offset += uint64(n)
		moved += n
	}
	if c.observer != nil {
		c.observeRun(true, h, moved, size)
	}
	return moved
}

// staged notes that count segments of size bytes have been staged, the last with the header h.
func (c *Conn) staged(h *wire.Header, size, count int) {
	tx := &c.tx
	tx.midMessage = !h.Last
	tx.batch.Padded = tx.batch.Padded || wire.Padding(h.Len()+size) != 0
	if h.Last && !h.Opcode.Tagged() {
		tx.MSN[h.Opcode.Queue()]++
	}
	c.emit(Event{Kind: fpdusSent, N: int32(count)})
}
