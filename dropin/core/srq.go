//go:build dropin

package main

// #include "callbacks.h"
import "C"

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/transport"
)

// A sharedQueue is struct ibv_srq.
type sharedQueue struct {
	pd     *protectionDomain
	engine *transport.SRQ
	rq     recvQueue
	depth  C.uint32_t
	limit  atomic.Uint32           // 0 while the limit event is not armed
	qps    map[*queuePair]struct{} // guarded by ownership
}

//export createSRQ
func createSRQ(c *C.struct_ibv_srq, attr *C.struct_ibv_srq_attr) C.int {
	if err := faults.call(fault.CreateSRQ); err != nil {
		return result("ibv_create_srq", err)
	}
	return result("ibv_create_srq", srqs.add(c, func() (*sharedQueue, error) {
		pd, err := pds.find(c.pd)
		if err = cmp.Or(err, inRange("max_wr", attr.max_wr, 1, C.WARPCM_MAX_SRQ_WR), inRange("max_sge", attr.max_sge, 0, C.WARPCM_MAX_SGE)); err != nil {
			return nil, err
		}
		srq := &sharedQueue{pd: pd, depth: attr.max_wr, qps: map[*queuePair]struct{}{}}
		if srq.engine, err = pd.engine.NewSRQ(int(srq.depth)); err != nil {
			return nil, err
		}
		attr.max_sge = max(attr.max_sge, 1)
		srq.rq.pd, srq.rq.maxSGE, srq.rq.failBuffers = pd, C.int(attr.max_sge), srq.failBuffers
		pd.users++
		return srq, nil
	}))
}

func (srq *sharedQueue) failBuffers(match func([]byte) bool, err error) {
	srq.engine.FailBuffers(match, err)
	ownership.Lock()
	attached := slices.Collect(maps.Keys(srq.qps))
	ownership.Unlock()
	for _, qp := range attached {
		qp.failBuffers(match, err)
	}
}

//export modifySRQ
func modifySRQ(c *C.struct_ibv_srq, attr *C.struct_ibv_srq_attr, mask C.int) C.int {
	return srqs.with("ibv_modify_srq", c, func(srq *sharedQueue) error {
		switch {
		case mask&^(C.IBV_SRQ_MAX_WR|C.IBV_SRQ_LIMIT) != 0:
			return invalid("unknown bits in the mask %#x", mask)
		case mask&C.IBV_SRQ_MAX_WR != 0:
			return unsupported("resizing an SRQ")
		case mask == 0:
			return nil
		case attr.srq_limit > srq.depth:
			return inRange("srq_limit", attr.srq_limit, 0, int(srq.depth))
		}
		srq.limit.Store(uint32(attr.srq_limit))
		srq.engine.OnLow(int(attr.srq_limit), func() {
			srq.limit.Store(0)
			C.call_srq_event(verbsCallbacks, c, C.IBV_EVENT_SRQ_LIMIT_REACHED)
		})
		return nil
	})
}

//export querySRQ
func querySRQ(c *C.struct_ibv_srq, attr *C.struct_ibv_srq_attr) C.int {
	return srqs.with("ibv_query_srq", c, func(srq *sharedQueue) error {
		attr.max_wr, attr.max_sge, attr.srq_limit = srq.depth, C.uint32_t(srq.rq.maxSGE), C.uint32_t(srq.limit.Load())
		return nil
	})
}

//export destroySRQ
func destroySRQ(c *C.struct_ibv_srq) C.int {
	_, err := srqs.remove(c, func(srq *sharedQueue) error {
		if err := users(len(srq.qps)).check("SRQ"); err != nil {
			return err
		}
		srq.rq.close()
		srq.pd.users--
		return nil
	})
	return result("ibv_destroy_srq", err)
}
