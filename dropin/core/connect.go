//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"cmp"
	"unsafe"

	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/transport"
)

// A setUp is what an id was given at rdma_connect or rdma_accept.
type setUp struct {
	active bool
	qp     *queuePair // nil if the program moves its QP itself, which on iWARP it never does
	engine *transport.QP
}

//export connectID
func connectID(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return ids.with("rdma_connect", c, func(id *cmID) error {
		most := rdmacm.ConnParam{ResponderResources: C.WARPCM_MAX_READS, InitiatorDepth: C.WARPCM_MAX_READS}
		return id.begin(true, param, most, id.id.Connect)
	})
}

//export acceptID
func acceptID(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return ids.with("rdma_accept", c, func(id *cmID) error { return id.begin(false, param, id.request, id.id.Accept) })
}

// begin starts either side's set-up. defaults has the depths for a program that names none.
func (id *cmID) begin(active bool, c *C.struct_rdma_conn_param, defaults rdmacm.ConnParam, start func(*rdmacm.ConnParam) error) error {
	if c == nil {
		c = &C.struct_rdma_conn_param{responder_resources: C.RDMA_MAX_RESP_RES, initiator_depth: C.RDMA_MAX_INIT_DEPTH}
	}
	var (
		param rdmacm.ConnParam
		errs  [4]error
		qp    *queuePair
	)
	param.PrivateData, errs[0] = privateData(&c.private_data, c.private_data_len)
	param.ResponderResources, errs[1] = depth("responder_resources", c.responder_resources, defaults.ResponderResources)
	param.InitiatorDepth, errs[2] = depth("initiator_depth", c.initiator_depth, defaults.InitiatorDepth)
	qp, errs[3] = id.queuePair(uint32(c.qp_num))
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	if qp != nil && qp.direct.Load() != nil { // the program has aimed it by number, and it makes its own connection
		qp = nil
	}
	if qp != nil {
		if param.QP = qp.engine.Load(); param.QP.State() != transport.Unconnected {
			return invalid("QP %d has been connected or has failed: move it to RESET first", qp.number)
		}
	}

	id.mu.Lock() // so that the outcome is not reported before this is done
	defer id.mu.Unlock()
	faults.setUp(id, qp, active)
	if err := start(&param); err != nil {
		return err
	}
	if id.setUp = (setUp{active: active}); qp != nil && (id.c.qp != nil || settings.iwarp) {
		id.setUp.qp, id.setUp.engine = qp, param.QP
		qp.followCM(&param, id.timeout, active)
	}
	return nil
}

func privateData(data *unsafe.Pointer, n C.uint8_t) ([]byte, error) {
	if n == 0 || *data == nil {
		return nil, nil
	}
	return unsafe.Slice((*byte)(*data), n), inRange("private_data_len", C.int(n), 0, C.WARPCM_MAX_PRIVATE_DATA)
}

// depth returns an IRD or an ORD. Cards allow one Read at a depth of 0, and programs rely on it.
func depth(name string, given C.uint8_t, otherwise uint8) (uint8, error) {
	if given == rdmacm.MaxDepth {
		given = C.uint8_t(otherwise)
	}
	return max(uint8(given), 1), inRange(name, C.int(given), 0, C.WARPCM_MAX_READS)
}

// queuePair returns the id's QP, or else the one with the given number. A program may
// connect without any, and then gets nil.
func (id *cmID) queuePair(number uint32) (*queuePair, error) {
	if id.c.qp != nil {
		return qps.find(id.c.qp)
	}
	return qpByNumber(number), nil
}

// followCM makes the moves that librdmacm makes for an id's own QP. A passive side may
// send from now on, and an active side once it is connected.
func (qp *queuePair) followCM(param *rdmacm.ConnParam, timeout uint8, active bool) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.attr.max_dest_rd_atomic, qp.attr.max_rd_atomic = C.uint8_t(param.ResponderResources), C.uint8_t(param.InitiatorDepth)
	qp.attr.path_mtu, qp.attr.dest_qp_num, qp.attr.timeout = C.IBV_MTU_4096, C.WARPCM_CM_QP_NUM, C.uint8_t(timeout)
	if qp.followsCM.Store(true); !active {
		qp.moveToRTS()
	}
}

// moveToRTS makes the move for the program, and shows it in the public struct. The caller holds qp.mu.
func (qp *queuePair) moveToRTS() {
	qp.record(C.IBV_QPS_RTS)
	qp.c.state = C.IBV_QPS_RTS
}

// finish moves the id's own QP on once the set-up is over: to RTS, or to ERR if it failed.
func (s setUp) finish(established bool) {
	qp := s.qp
	if qp == nil {
		return
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	switch {
	case qp.destroyed.Load() || qp.engine.Load() != s.engine || qp.recorded() == C.IBV_QPS_ERR:
	case established:
		qp.moveToRTS()
	default:
		qp.flush()
	}
}

//export rejectID
func rejectID(c *C.struct_rdma_cm_id, data unsafe.Pointer, n C.uint8_t) C.int {
	return ids.with("rdma_reject", c, func(id *cmID) error {
		reason, err := privateData(&data, n)
		if err != nil {
			return err
		}
		return id.id.Reject(reason)
	})
}

//export disconnectID
func disconnectID(c *C.struct_rdma_cm_id) C.int {
	return ids.with("rdma_disconnect", c, func(id *cmID) error {
		id.qp().pauseBeforeClose()
		err := id.id.Disconnect()
		if conn := id.id.Conn(); err == nil && conn != nil {
			go awaitFlush(conn.QP())
		}
		return err
	})
}
