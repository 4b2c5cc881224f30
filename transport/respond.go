package transport

import (
	"encoding/binary"
	"sync"

	"github.com/warpcm/warpcm/internal/wire"
)

// A responder answers the peer's Reads and atomics, in the order of their arrival.
type responder struct {
	requests queue[request]
	depth    int // the most that may be unanswered
}

// A request is a Read or an atomic of the peer's.
type request struct {
	opcode wire.Opcode
	msn    uint32
	region *MR              // nil for an empty Read
	read   wire.ReadRequest // what is left of it
	atomic wire.AtomicRequest

	performed bool // the atomic has changed memory
	original  uint64
}

// atomics makes atomic operations exclude each other across the whole process,
// even through regions that overlap (RFC 7306, section 5.3).
var atomics sync.Mutex

// acceptRequest checks a Read Request or an Atomic Request, and queues it.
func (qp *QP) acceptRequest(h *wire.Header, payload []byte) wire.Cause {
	pending := &qp.serving.requests
	if pending.len >= qp.serving.depth {
		return wire.NoBuffer
	}
	r := request{opcode: h.Opcode, msn: h.MSN}
	var err error
	if h.Opcode == wire.OpReadRequest {
		err = r.read.Parse(payload)
	} else {
		err = r.atomic.Parse(payload)
	}
	if err != nil {
		return causeOf(err)
	}
	if fault := qp.authorize(&r); fault != noFault {
		return fault
	}

	if h.Opcode == wire.OpReadRequest {
		qp.stats.Received.Reads++
	} else {
		qp.stats.Received.Atomics++
		// An atomic waits only for earlier Reads, which must not see its result.
		if pending.len == 0 || pending.at(pending.len-1).performed {
			if fault := qp.perform(&r); fault != noFault {
				return fault
			}
		}
	}
	if pending.push(r); pending.len == 1 {
		qp.source.ExpectUnattended()
	}
	return noFault
}

func (r *request) source() span {
	if r.opcode == wire.OpReadRequest {
		return span{stag: r.read.SourceSTag, offset: r.read.SourceOffset, length: r.read.Size, access: RemoteRead}
	}
	return span{stag: r.atomic.STag, offset: r.atomic.Offset, length: atomicSize, access: RemoteAtomic}
}

// authorize finds r's region and checks that the peer may use it. The source of
// an empty Read is not checked (RFC 5040, section 5.2.1).
func (qp *QP) authorize(r *request) wire.Cause {
	s := r.source()
	if s.length == 0 {
		return noFault
	}
	if r.region = qp.pd.find(s.stag); r.region == nil {
		return wire.SourceSTag
	}
	r.region.mu.RLock()
	_, fault := r.region.reach(qp, s)
	r.region.mu.RUnlock()
	if fault == noFault && s.access == RemoteAtomic && s.offset%atomicSize != 0 {
		return wire.Malformed
	}
	return fault
}

func (qp *QP) perform(r *request) wire.Cause {
	atomics.Lock()
	defer atomics.Unlock()
	r.region.mu.Lock()
	defer r.region.mu.Unlock()
	word, fault := r.region.reach(qp, r.source())
	if fault == noFault {
		r.original, r.performed = binary.NativeEndian.Uint64(word), true
		binary.NativeEndian.PutUint64(word, r.atomic.Apply(r.original))
	}
	return fault
}

// stageResponse stages the answer to the oldest request, or as much as fits. The
// region is checked again, since its owner may have revoked it meanwhile.
func (qp *QP) stageResponse() {
	r := qp.serving.requests.at(0)
	var fault wire.Cause
	if r.opcode == wire.OpReadRequest {
		fault = qp.stageReadResponse(r)
	} else {
		fault = qp.stageAtomicResponse(r)
	}
	switch {
	case fault != noFault:
		qp.terminate(fault, r.segment())
	case !qp.tx.midMessage:
		qp.serving.requests.pop()
	}
}

func (qp *QP) stageReadResponse(r *request) wire.Cause {
	h := wire.Header{Opcode: wire.OpReadResponse, STag: r.read.SinkSTag, Offset: r.read.SinkOffset}
	if r.region == nil {
		qp.stageSmall(&h, nil)
		return noFault
	}
	r.region.mu.RLock()
	defer r.region.mu.RUnlock()
	source, fault := r.region.reach(qp, r.source())
	if fault != noFault {
		return fault
	}
	// The CRC covers the staged copy, so the owner cannot spoil it.
	for tx := &qp.tx; !h.Last && !tx.full(); {
		source = source[qp.stageRun(&h, source):]
		if tx.full() {
			break
		}
		n := qp.openSegment(&h, len(source))
		tx.staging.b = append(tx.staging.b, source[:n]...)
		qp.sealSegment(&h, n)
		source = source[n:]
	}
	r.read.SourceOffset += h.Offset - r.read.SinkOffset
	r.read.SinkOffset, r.read.Size = h.Offset, uint32(len(source))
	return noFault
}

func (qp *QP) stageAtomicResponse(r *request) wire.Cause {
	if !r.performed {
		if fault := qp.perform(r); fault != noFault {
			return fault
		}
	}
	response := wire.AtomicResponse{ID: r.atomic.ID, Original: r.original}
	qp.stageSmall(&wire.Header{Opcode: wire.OpAtomicResponse}, response.Append(make([]byte, 0, wire.AtomicResponseLen)))
	return noFault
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
