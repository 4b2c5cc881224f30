package transport

import "github.com/warpcm/warpcm/internal/wire"

// placeWrite places one segment of the peer's Write. The target of an empty
// one is not checked (RFC 5041, section 5.2).
func (qp *QP) placeWrite(h *wire.Header, payload []byte) wire.Cause {
	rx := &qp.rx
	if len(payload) > 0 {
		s := span{stag: h.STag, offset: h.Offset, length: uint32(len(payload)), access: RemoteWrite}
		if rx.region == nil || rx.region.stag != h.STag {
			rx.unlockRegion()
			if rx.region = qp.pd.find(h.STag); rx.region == nil {
				return wire.TaggedSTag
			}
			rx.region.mu.Lock()
		}
		target, fault := rx.region.reach(qp, s)
		if fault != noFault {
			return taggedFault(fault)
		}
		copy(target, payload)
	}
	if h.Last && (rx.midWrite || len(payload) > 0) {
		qp.stats.Received.Writes++
	}
	rx.midWrite = !h.Last
	return noFault
}

// placeRun follows a segment with size bytes that has been placed, and was not its
// message's last. It places those behind it that only go on from there, and so
// have passed every check but their CRCs and the end of the buffer.
func (qp *QP) placeRun(h *wire.Header, size int) {
	if size == 0 {
		return
	}
	h.Offset += uint64(size)
	switch rq, w := &qp.rq, qp.sq.oldestAsked(); {
	case h.Opcode == wire.OpWrite:
		mr := qp.rx.region
		qp.openRun(mr.buf[h.Offset-mr.base:], h, size)
	case h.Opcode == wire.OpReadResponse:
		n := qp.openRun(w.data.head, h, size) // an abandoned Read has no buffer
		w.data.head, w.moved = w.data.head[n:], w.moved+n
	case rq.current != nil: // one that holds the bytes itself has no buffer either
		r := rq.current
		n := qp.openRun(r.data.head, h, size)
		r.data.head, r.result.Len, rq.offset = r.data.head[n:], r.result.Len+n, h.Offset
		r.header.Offset = h.Offset - uint64(size)
	}
}

// openRun moves a run from the input to dst, and returns the size of its payload.
func (qp *QP) openRun(dst []byte, h *wire.Header, size int) int {
	rx := &qp.rx
	count, taken := rx.stream.OpenRun(dst, rx.rest(), h, size)
	rx.consumed += taken
	qp.stats.Received.FPDUs += uint64(count)
	return count * size
}

// unlockRegion ends a run of Write segments. The lock is kept through one because
// each locked instruction would wait for the copy before it to reach the cache.
func (rx *receiver) unlockRegion() {
	if rx.region != nil {
		rx.region.mu.Unlock()
		rx.region = nil
	}
}

// taggedFault restates a protection fault as DDP's error, which a Write's is.
// DDP has no code for missing rights (RFC 5040, figure 10).
func taggedFault(fault wire.Cause) wire.Cause {
	switch fault {
	case wire.SourceBounds:
		return wire.TaggedBounds
	case wire.SourceStream:
		return wire.TaggedStream
	case wire.SourceWrap:
		return wire.TaggedWrap
	default:
		return wire.TaggedSTag
	}
}

// oldestAsked returns the request that the next response must answer, or nil.
func (sq *sendQueue) oldestAsked() *sendWork {
	if sq.asked.len == 0 {
		return nil
	}
	return *sq.asked.at(0)
}

// answered notes that the oldest asked request has its whole response.
func (sq *sendQueue) answered() {
	w := sq.asked.pop()
	if w.asking = false; w.abandoned {
		sq.free(w)
	}
}

// placeResponse places one segment of a Read Response. It can reach only the
// next bytes of the oldest outstanding Read.
func (qp *QP) placeResponse(h *wire.Header, payload []byte) wire.Cause {
	w := qp.sq.oldestAsked()
	expected := w != nil && w.op == Read
	switch {
	case len(payload) == 0 && !expected:
		return wire.BadOpcode
	case len(payload) == 0:
	case !expected || h.STag != w.stag:
		return wire.TaggedSTag
	case h.Offset+uint64(len(payload)) < h.Offset:
		return wire.TaggedWrap
	case h.Offset != uint64(w.moved) || len(payload) > w.data.len-w.moved:
		return wire.TaggedBounds
	}
	if h.Last && w.moved+len(payload) < w.data.len {
		return wire.Malformed
	}
	if !w.abandoned {
		w.data.scatter(payload)
	}
	w.moved += len(payload)
	if h.Last {
		qp.sq.answered()
	}
	return noFault
}

func (qp *QP) acceptAtomicResponse(payload []byte) wire.Cause {
	w := qp.sq.oldestAsked()
	if w == nil || !w.op.atomic() {
		return wire.NoBuffer
	}
	var r wire.AtomicResponse
	if err := r.Parse(payload); err != nil {
		return causeOf(err)
	}
	if r.ID != w.stag {
		return wire.Malformed
	}
	w.original = r.Original
	qp.sq.answered()
	return noFault
}
