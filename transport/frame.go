package transport

import "github.com/warpcm/warpcm/internal/wire"

// maxSmall is the longest message that fits the smallest MULPDU under either header.
const maxSmall = wire.MinMULPDU - wire.UntaggedHeaderLen

// stageSmall stages a whole message of up to maxSmall bytes.
func (qp *QP) stageSmall(h *wire.Header, payload []byte) {
	tx := &qp.tx
	h.Last, h.MSN = true, tx.nextMSN(h)
	tx.reserve()
	tx.staging.b = tx.stream.AppendSegment(tx.staging.b, h, payload)
	qp.countSegment(h)
}

func (tx *transmitter) nextMSN(h *wire.Header) uint32 { return tx.msn[h.Opcode.Queue()] + 1 }

// countSegment notes that a segment with the header h has been staged.
func (qp *QP) countSegment(h *wire.Header) {
	qp.tx.midMessage = !h.Last
	if h.Last && !h.Opcode.Tagged() {
		qp.tx.msn[h.Opcode.Queue()]++
	}
	qp.stats.Sent.FPDUs++
}

func (tx *transmitter) full() bool { return len(tx.staging.bytes()) > tx.limit }

// offloadSize is the most payload that Linux hands a driver as one packet, to be
// split into segments there.
const offloadSize = 65215

// fit sizes the batch's segments for the MSS, and the batch for a whole number
// of offload packets. A few bytes more would cost a packet of their own, which
// takes the kernel nearly as long as a full one.
func (tx *transmitter) fit(mss int) {
	tx.mulpdu = wire.MULPDU(mss, tx.stream.Markers)
	tx.limit = (writeSize/offloadSize*max(offloadSize/mss, 1) - 1) * mss
}

func (tx *transmitter) reserve() {
	if tx.staging == nil {
		tx.staging = fromPool(&outputPool, writeSize+wire.MaxFPDU)
	}
}

// openSegment starts the next FPDU of a message with left bytes to go. It fills
// in h.Last and h.MSN, and returns how many bytes the caller must append.
func (qp *QP) openSegment(h *wire.Header, left int) int {
	tx := &qp.tx
	n := left
	if header := h.Len(); n > wire.MinMULPDU-header {
		if tx.mulpdu == 0 {
			tx.fit(qp.link.mss())
		}
		n = min(n, tx.mulpdu-header)
	}
	h.Last, h.MSN = n == left, tx.nextMSN(h)
	tx.reserve()
	tx.fpdu = len(tx.staging.b)
	tx.staging.b = h.Append(wire.Begin(tx.staging.b))
	return n
}

// sealSegment completes the open FPDU, which carries n bytes, and moves h on.
func (qp *QP) sealSegment(h *wire.Header, n int) {
	tx := &qp.tx
	tx.staging.b = tx.stream.Seal(tx.staging.b, tx.fpdu)
	qp.countSegment(h)
	h.Offset += uint64(n)
}

// stageRun stages full segments from next, the coming bytes of a message that
// has begun, and returns how many it took. It always leaves some.
func (qp *QP) stageRun(h *wire.Header, next []byte) int {
	tx := &qp.tx
	if !tx.midMessage || tx.mulpdu == 0 || tx.stream.Markers {
		return 0
	}
	size := tx.mulpdu - h.Len()
	count := min((len(next)-1)/size, (tx.limit-len(tx.staging.b))/(tx.mulpdu+wire.FramingLen)+1)
	if count <= 0 {
		return 0
	}
	tx.staging.b = tx.stream.AppendRun(tx.staging.b, h, next[:count*size], size)
	qp.stats.Sent.FPDUs += uint64(count)
	return count * size
}
