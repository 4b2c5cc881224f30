//go:build dropin

package main

// #include "core.h"
//
// // The members of the unions in struct ibv_send_wr, which cgo cannot name.
// typedef __typeof__(((struct ibv_send_wr *)0)->wr.rdma) rdma_target;
// typedef __typeof__(((struct ibv_send_wr *)0)->wr.atomic) atomic_target;
import "C"

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/warpcm/warpcm/transport"
)

// maxBatch is the most requests of a chain that go to the engine at once.
const maxBatch = 64

// A chain posts linked C requests of type S as the engine's of type W.
type chain[S, W any] struct {
	workQueue
	batch []W // guarded by mu
}

// post converts the requests from first on, and gives them to the engine. If one is
// refused, those before it have been posted, and *bad is set to it.
func (q *chain[S, W]) post(first *S, bad **S, next func(*S) *S, convert func(*S, *W) error, post func(...W) error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	var err error
	for first != nil && err == nil {
		end := first
		q.batch, q.buffers = q.batch[:0], q.buffers[:0]
		for ; end != nil && len(q.batch) < maxBatch; end = next(end) {
			var zero W
			q.batch = append(q.batch, zero)
			if err = convert(end, &q.batch[len(q.batch)-1]); err != nil {
				q.batch = q.batch[:len(q.batch)-1]
				break
			}
		}
		if refused, ok := errors.AsType[*transport.PostError](post(q.batch...)); ok {
			err, end = refused.Err, first
			for range refused.Index {
				end = next(end)
			}
		}
		first = end
	}
	if err != nil {
		*bad = first
	}
	return err
}

// postAll is post for a chain of which all or none is to be posted. Its caller bounds the length.
func (q *chain[S, W]) postAll(first *S, next func(*S) *S, convert func(*S, *W) error, post func(...W) error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.batch, q.buffers = q.batch[:0], q.buffers[:0]
	for wr := first; wr != nil; wr = next(wr) {
		var zero W
		q.batch = append(q.batch, zero)
		if err := convert(wr, &q.batch[len(q.batch)-1]); err != nil {
			return err
		}
	}
	return post(q.batch...)
}

type (
	sendQueue = chain[C.struct_ibv_send_wr, transport.SendWR]
	recvQueue = chain[C.struct_ibv_recv_wr, transport.RecvWR]
)

//export postSend
func postSend(c *C.struct_ibv_qp, wr *C.struct_ibv_send_wr, bad **C.struct_ibv_send_wr, whole C.bool) C.int {
	return qps.with("ibv_post_send", c, func(qp *queuePair) error {
		if qp.recorded() != C.IBV_QPS_RTS {
			if state := qp.state(); state < C.IBV_QPS_RTS {
				return invalid("QP %d is in the state %v, not RTS", qp.number, state)
			}
		}
		next := func(wr *C.struct_ibv_send_wr) *C.struct_ibv_send_wr { return wr.next }
		var err error
		if engine := qp.engine.Load(); whole {
			err = qp.sq.postAll(wr, next, qp.convertSend, engine.PostSendAll)
			*bad = wr
		} else {
			err = qp.sq.post(wr, bad, next, qp.convertSend, engine.PostSend)
		}
		if err == nil || *bad != wr {
			qp.connectDirect()
		}
		return err
	})
}

//export postRecv
func postRecv(c *C.struct_ibv_qp, wr *C.struct_ibv_recv_wr, bad **C.struct_ibv_recv_wr) C.int {
	return qps.with("ibv_post_recv", c, func(qp *queuePair) error {
		if qp.recorded() == C.IBV_QPS_RESET {
			return invalid("QP %d is in the state RESET", qp.number)
		}
		return postReceives(&qp.rq, wr, bad, qp.engine.Load().PostRecv)
	})
}

//export postSRQRecv
func postSRQRecv(c *C.struct_ibv_srq, wr *C.struct_ibv_recv_wr, bad **C.struct_ibv_recv_wr) C.int {
	return srqs.with("ibv_post_srq_recv", c, func(srq *sharedQueue) error {
		return postReceives(&srq.rq, wr, bad, srq.engine.PostRecv)
	})
}

func postReceives(q *recvQueue, wr *C.struct_ibv_recv_wr, bad **C.struct_ibv_recv_wr, post func(...transport.RecvWR) error) error {
	next := func(wr *C.struct_ibv_recv_wr) *C.struct_ibv_recv_wr { return wr.next }
	return q.post(wr, bad, next, func(wr *C.struct_ibv_recv_wr, out *transport.RecvWR) error {
		list, err := q.list(&wr.sg_list, wr.num_sge)
		out.ID = uint64(wr.wr_id)
		out.Bufs, out.Fail = q.resolve(list, true)
		if len(out.Bufs) == 1 {
			out.Buf, out.Bufs = out.Bufs[0], nil
		}
		if faults != nil && err == nil {
			return faults.recv(out)
		}
		return err
	}, post)
}

func (qp *queuePair) convertSend(wr *C.struct_ibv_send_wr, out *transport.SendWR) error {
	list, err := qp.sq.list(&wr.sg_list, wr.num_sge)
	if err == nil {
		err = convertOperation(wr, out)
	}
	if err != nil {
		return err
	}
	out.ID = uint64(wr.wr_id)
	if wr.send_flags&C.IBV_SEND_SIGNALED == 0 && !qp.signalAll {
		out.Flags |= transport.Unsignaled
	} else if qp.confirms(out.Op) {
		out.Flags |= transport.Confirm
	}
	if wr.send_flags&C.IBV_SEND_FENCE != 0 {
		out.Flags |= transport.Fence
	}
	if wr.send_flags&C.IBV_SEND_SOLICITED != 0 {
		out.Flags |= transport.Solicited
	}

	isAtomic := out.Op == transport.FetchAdd || out.Op == transport.CompareSwap
	if written := isAtomic || out.Op == transport.Read; wr.send_flags&C.IBV_SEND_INLINE != 0 && !written {
		out.Flags |= transport.Inline
		out.Bufs, err = qp.sq.inline(list, qp.caps.max_inline_data)
	} else {
		out.Bufs, out.Fail = qp.sq.resolve(list, written)
	}
	if isAtomic && out.Fail == nil {
		out.Fail = checkAtomic(out)
	}
	if len(out.Bufs) == 1 {
		out.Buf, out.Bufs = out.Bufs[0], nil
	}
	if faults != nil && err == nil {
		return faults.send(qp, out)
	}
	return err
}

// confirms reports whether a signalled request completes only when the peer has acted on it, as
// all do on RoCE. A Write does, since programs then tell the peer by other means that it is there.
// A message tells of itself, and confirming it costs latency, so that needs a reason.
func (qp *queuePair) confirms(op transport.Op) bool {
	d := qp.direct.Load()
	return settings.confirmSends || op == transport.Write && !settings.iwarp || d != nil && d.rnrRetry.Load() != forEver
}

// convertOperation fills in the operation and its operands.
func convertOperation(wr *C.struct_ibv_send_wr, out *transport.SendWR) error {
	rdma, atomic := cast[C.rdma_target](&wr.wr), cast[C.atomic_target](&wr.wr)
	remote := func(rkey C.uint32_t) transport.Remote { // only the peer knows the region's length
		return transport.Remote{STag: uint32(rkey), Offset: uint64(rdma.remote_addr), Length: math.MaxUint64}
	}
	switch wr.opcode {
	case C.IBV_WR_SEND:
		out.Op = transport.Send
	case C.IBV_WR_SEND_WITH_INV:
		out.Op, out.STag = transport.SendInvalidate, binary.NativeEndian.Uint32(wr.anon0[:])
	case C.IBV_WR_RDMA_WRITE:
		out.Op, out.Remote = transport.Write, remote(rdma.rkey)
	case C.IBV_WR_RDMA_WRITE_WITH_IMM: // the four bytes of imm_data lead the eight of RFC 7306
		out.Op, out.Remote = transport.WriteImmediate, remote(rdma.rkey)
		out.Immediate = uint64(binary.BigEndian.Uint32(wr.anon0[:])) << 32
	case C.IBV_WR_RDMA_READ:
		out.Op, out.Remote = transport.Read, remote(rdma.rkey)
	case C.IBV_WR_ATOMIC_FETCH_AND_ADD:
		out.Op, out.Remote, out.Atomic.Value = transport.FetchAdd, remote(atomic.rkey), uint64(atomic.compare_add)
	case C.IBV_WR_ATOMIC_CMP_AND_SWP:
		out.Op, out.Remote = transport.CompareSwap, remote(atomic.rkey)
		out.Atomic.Compare, out.Atomic.Value = uint64(atomic.compare_add), uint64(atomic.swap)
	case C.IBV_WR_SEND_WITH_IMM:
		out.Op, out.Flags, out.Immediate = transport.Send, transport.WithImmediate, uint64(binary.BigEndian.Uint32(wr.anon0[:]))
	case C.IBV_WR_LOCAL_INV, C.IBV_WR_BIND_MW:
		return unsupported("work on a memory window")
	default:
		return invalid("opcode %d is not one for an RC QP of this device", wr.opcode)
	}
	return nil
}

// checkAtomic returns the error that an atomic is to complete with, or nil.
func checkAtomic(wr *transport.SendWR) error {
	const size = 8
	n := 0
	for _, buf := range wr.Bufs {
		n += len(buf)
	}
	switch {
	case n != size:
		return workFailure(C.IBV_WC_LOC_LEN_ERR, "an atomic needs a local buffer of %d bytes, not %d", size, n)
	case wr.Remote.Offset%size != 0:
		return workFailure(C.IBV_WC_REM_INV_REQ_ERR, "an atomic needs a remote address that is a multiple of %d, not %#x", size, wr.Remote.Offset)
	}
	return nil
}
