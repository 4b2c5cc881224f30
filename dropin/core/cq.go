//go:build dropin

package main

// #include "callbacks.h"
import "C"

import (
	"encoding/binary"
	"time"
	"unsafe"

	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/transport"
)

// A completionQueue is struct ibv_cq.
type completionQueue struct {
	engine  *transport.CQ
	context *C.struct_ibv_context
	users   users
	notify  func() // puts an event on the CQ's channel
}

//export createCQ
func createCQ(c *C.struct_ibv_cq) C.int {
	if err := faults.call(fault.CreateCQ); err != nil {
		return result("ibv_create_cq", err)
	}
	return result("ibv_create_cq", cqs.add(c, func() (*completionQueue, error) {
		// It grows as needed. It is a busy one so that pollCQ can spin; nothing waits on it.
		cq := &completionQueue{engine: transport.NewBusyCQ(0, time.Nanosecond), context: c.context}
		cq.notify = func() { C.call_cq_event(verbsCallbacks, c) }
		return cq, inRange("cqe", c.cqe, 1, C.WARPCM_MAX_CQE)
	}))
}

//export resizeCQ
func resizeCQ(c *C.struct_ibv_cq, cqe C.int) C.int {
	return cqs.with("ibv_resize_cq", c, func(*completionQueue) error {
		err := inRange("cqe", cqe, 1, C.WARPCM_MAX_CQE)
		if err == nil {
			c.cqe = cqe
		}
		return err
	})
}

//export destroyCQ
func destroyCQ(c *C.struct_ibv_cq) C.int {
	cq, err := cqs.remove(c, func(cq *completionQueue) error { return cq.users.check("CQ") })
	for batch := make([]transport.Completion, 8); err == nil && cq.engine.Take(batch) > 0; {
		continue // an entry holds a place in its SRQ until it is taken
	}
	return result("ibv_destroy_cq", err)
}

//export reqNotifyCQ
func reqNotifyCQ(c *C.struct_ibv_cq, solicitedOnly C.int) C.int {
	return cqs.with("ibv_req_notify_cq", c, func(cq *completionQueue) error {
		cq.engine.OnNext(solicitedOnly != 0, cq.notify)
		return nil
	})
}

//export pollCQ
func pollCQ(c *C.struct_ibv_cq, room C.int, first *C.struct_ibv_wc, spinning C.bool) C.int {
	cq, err := cqs.find(c)
	if err == nil && (room < 0 || room > 0 && first == nil) {
		err = invalid("there is no room for %d entries at %p", room, first)
	}
	if err != nil {
		return -result("ibv_poll_cq", err)
	}
	var batch [8]transport.Completion
	out, filled := unsafe.Slice(first, room), 0
	for more := room > 0; more; spinning = false {
		taken := batch[:min(len(batch), len(out)-filled)]
		var n int
		if spinning {
			n = cq.engine.Poll(taken)
		} else {
			n = cq.engine.Take(taken)
		}
		for i := range taken[:n] {
			// What a QP left here before it was reset or destroyed is dropped.
			if qp := taken[i].QP.Context().(*queuePair); qp.engine.Load() == taken[i].QP && !qp.destroyed.Load() {
				qp.convertCompletion(&taken[i], &out[filled])
				filled++
			}
		}
		more = n == len(taken) && filled < len(out)
	}
	// A program that has waited for its Write often watches its memory for the answer next.
	if filled > 0 && out[filled-1].opcode == C.IBV_WC_RDMA_WRITE {
		cq.engine.StopSpinning()
	}
	return C.int(filled)
}

var completionOpcodes = [...]C.enum_ibv_wc_opcode{
	transport.Send:              C.IBV_WC_SEND,
	transport.SendInvalidate:    C.IBV_WC_SEND,
	transport.Write:             C.IBV_WC_RDMA_WRITE,
	transport.WriteImmediate:    C.IBV_WC_RDMA_WRITE,
	transport.Read:              C.IBV_WC_RDMA_READ,
	transport.FetchAdd:          C.IBV_WC_FETCH_ADD,
	transport.CompareSwap:       C.IBV_WC_COMP_SWAP,
	transport.Recv:              C.IBV_WC_RECV,
	transport.RecvWithImmediate: C.IBV_WC_RECV,
	transport.RecvImmediate:     C.IBV_WC_RECV_RDMA_WITH_IMM,
}

func (qp *queuePair) convertCompletion(c *transport.Completion, wc *C.struct_ibv_wc) {
	*wc = C.struct_ibv_wc{
		wr_id: C.uint64_t(c.ID), opcode: completionOpcodes[c.Op], byte_len: C.uint32_t(c.Len), qp_num: C.uint32_t(qp.number),
	}
	if c.Err == nil && wc.opcode&C.IBV_WC_RECV != 0 {
		qp.polled.add()
	}
	switch {
	case c.Err != nil:
		if wc.status = qp.statusOf(c); wc.status != C.IBV_WC_WR_FLUSH_ERR {
			logf("QP %d: %v with the wr_id %d failed: %v", qp.number, c.Op, c.ID, c.Err)
		}
	case c.Op == transport.RecvImmediate:
		wc.wc_flags = C.IBV_WC_WITH_IMM
		binary.BigEndian.PutUint32(wc.anon0[:], uint32(c.Immediate>>32))
	case c.Op == transport.RecvWithImmediate:
		wc.wc_flags = C.IBV_WC_WITH_IMM
		binary.BigEndian.PutUint32(wc.anon0[:], uint32(c.Immediate))
	}
}
