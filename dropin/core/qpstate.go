//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/transport"
)

// A qpState is an enum ibv_qp_state.
//
//	RESET ─▶ INIT ─▶ RTR ─▶ RTS        any ─▶ ERR        any ─▶ RESET
//
// ibv_modify_qp and rdma_cm make these moves. A QP is also in ERR once its connection
// is closing or has ended.
type qpState uint32

func (s qpState) String() string {
	if s > C.IBV_QPS_ERR {
		return fmt.Sprint(uint32(s))
	}
	return [...]string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}[s]
}

// recorded returns the state that the QP was last moved to.
func (qp *queuePair) recorded() qpState { return qpState(qp.lastState.Load()) }

// record moves the QP to a state. The caller holds qp.mu.
func (qp *queuePair) record(s qpState) { qp.lastState.Store(uint32(s)) }

// state returns the QP's state at this moment.
func (qp *queuePair) state() qpState {
	switch engine := qp.engine.Load().State(); {
	case engine >= transport.Closing:
		return C.IBV_QPS_ERR
	case engine == transport.Connected && qp.followsCM.Load():
		return C.IBV_QPS_RTS
	default:
		return qp.recorded()
	}
}

// moves has the legal moves other than those to RESET and ERR, with the attributes that
// each needs and those that it allows too (ibv_modify_qp(3)).
var moves = map[[2]qpState]struct{ needed, optional C.int }{
	{C.IBV_QPS_RESET, C.IBV_QPS_INIT}: {needed: C.IBV_QP_PKEY_INDEX | C.IBV_QP_PORT | C.IBV_QP_ACCESS_FLAGS},
	{C.IBV_QPS_INIT, C.IBV_QPS_INIT}:  {optional: C.IBV_QP_PKEY_INDEX | C.IBV_QP_PORT | C.IBV_QP_ACCESS_FLAGS},
	{C.IBV_QPS_INIT, C.IBV_QPS_RTR}: {
		C.IBV_QP_AV | C.IBV_QP_PATH_MTU | C.IBV_QP_DEST_QPN | C.IBV_QP_RQ_PSN | C.IBV_QP_MAX_DEST_RD_ATOMIC | C.IBV_QP_MIN_RNR_TIMER,
		C.IBV_QP_ACCESS_FLAGS | C.IBV_QP_PKEY_INDEX,
	},
	{C.IBV_QPS_RTR, C.IBV_QPS_RTS}: {
		C.IBV_QP_SQ_PSN | C.IBV_QP_MAX_QP_RD_ATOMIC | C.IBV_QP_RETRY_CNT | C.IBV_QP_RNR_RETRY | C.IBV_QP_TIMEOUT,
		C.IBV_QP_CUR_STATE | C.IBV_QP_ACCESS_FLAGS | C.IBV_QP_MIN_RNR_TIMER,
	},
	{C.IBV_QPS_RTS, C.IBV_QPS_RTS}: {optional: C.IBV_QP_CUR_STATE | C.IBV_QP_ACCESS_FLAGS | C.IBV_QP_MIN_RNR_TIMER},
}

type qpAttr = C.struct_ibv_qp_attr

// attributes has those that a QP keeps, each with its bit in a mask. The MTU, the PSNs
// and the depths have no effect: TCP does what they tune.
var attributes = [...]struct {
	bit  C.int
	name string
	copy func(to, from *qpAttr)
}{
	{C.IBV_QP_ACCESS_FLAGS, "IBV_QP_ACCESS_FLAGS", func(to, from *qpAttr) { to.qp_access_flags = from.qp_access_flags }},
	{C.IBV_QP_PKEY_INDEX, "IBV_QP_PKEY_INDEX", func(to, from *qpAttr) { to.pkey_index = from.pkey_index }},
	{C.IBV_QP_PORT, "IBV_QP_PORT", func(to, from *qpAttr) { to.port_num = from.port_num }},
	{C.IBV_QP_AV, "IBV_QP_AV", func(to, from *qpAttr) { to.ah_attr = from.ah_attr }},
	{C.IBV_QP_PATH_MTU, "IBV_QP_PATH_MTU", func(to, from *qpAttr) { to.path_mtu = from.path_mtu }},
	{C.IBV_QP_TIMEOUT, "IBV_QP_TIMEOUT", func(to, from *qpAttr) { to.timeout = from.timeout }},
	{C.IBV_QP_RETRY_CNT, "IBV_QP_RETRY_CNT", func(to, from *qpAttr) { to.retry_cnt = from.retry_cnt & 7 }},
	{C.IBV_QP_RNR_RETRY, "IBV_QP_RNR_RETRY", func(to, from *qpAttr) { to.rnr_retry = from.rnr_retry }},
	{C.IBV_QP_RQ_PSN, "IBV_QP_RQ_PSN", func(to, from *qpAttr) { to.rq_psn = from.rq_psn }},
	{C.IBV_QP_MAX_QP_RD_ATOMIC, "IBV_QP_MAX_QP_RD_ATOMIC", func(to, from *qpAttr) { to.max_rd_atomic = from.max_rd_atomic }},
	{C.IBV_QP_MIN_RNR_TIMER, "IBV_QP_MIN_RNR_TIMER", func(to, from *qpAttr) { to.min_rnr_timer = from.min_rnr_timer }},
	{C.IBV_QP_SQ_PSN, "IBV_QP_SQ_PSN", func(to, from *qpAttr) { to.sq_psn = from.sq_psn }},
	{C.IBV_QP_MAX_DEST_RD_ATOMIC, "IBV_QP_MAX_DEST_RD_ATOMIC", func(to, from *qpAttr) { to.max_dest_rd_atomic = from.max_dest_rd_atomic }},
	{C.IBV_QP_DEST_QPN, "IBV_QP_DEST_QPN", func(to, from *qpAttr) { to.dest_qp_num = from.dest_qp_num }},
}

// sortBits returns the names of the attributes in a mask, and its other bits.
func sortBits(mask C.int) (names []string, others C.int) {
	for _, a := range attributes {
		if mask&a.bit != 0 {
			names, mask = append(names, a.name), mask&^a.bit
		}
	}
	return names, mask
}

func checkMove(from, to qpState, attr *qpAttr, mask C.int) error {
	move, legal := moves[[2]qpState{from, to}]
	missing, _ := sortBits(move.needed &^ mask)
	extra, others := sortBits(mask &^ (C.IBV_QP_STATE | move.needed | move.optional))
	switch {
	case to == C.IBV_QPS_RESET || to == C.IBV_QPS_ERR:
		return nil
	case from == C.IBV_QPS_RTS && to == C.IBV_QPS_SQD:
		return unsupported("the state SQD")
	case !legal:
		return invalid("a QP cannot move from %v to %v", from, to)
	case len(missing) > 0:
		return invalid("the move from %v to %v needs %s in the mask", from, to, strings.Join(missing, ", "))
	case others&(C.IBV_QP_ALT_PATH|C.IBV_QP_PATH_MIG_STATE|C.IBV_QP_CAP|C.IBV_QP_RATE_LIMIT) != 0:
		return unsupported("an alternate path, a new size or a rate limit")
	case len(extra) > 0:
		return invalid("the move from %v to %v does not take %s", from, to, strings.Join(extra, ", "))
	case others != 0:
		return invalid("the bits %#x of the mask do not apply to the move from %v to %v", others, from, to)
	}
	check := func(bit C.int, name string, value C.uint, least, most int) error {
		if mask&bit == 0 {
			return nil
		}
		return inRange(name, value, least, most)
	}
	return cmp.Or(
		check(C.IBV_QP_PORT, "port_num", C.uint(attr.port_num), C.WARPCM_PORT, C.WARPCM_PORT),
		check(C.IBV_QP_PKEY_INDEX, "pkey_index", C.uint(attr.pkey_index), 0, 0),
		check(C.IBV_QP_PATH_MTU, "path_mtu", C.uint(attr.path_mtu), C.IBV_MTU_256, C.IBV_MTU_4096),
		check(C.IBV_QP_DEST_QPN, "dest_qp_num", attr.dest_qp_num, 0, 1<<24-1),
		check(C.IBV_QP_TIMEOUT, "timeout", C.uint(attr.timeout), 0, 31),
		check(C.IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", C.uint(attr.max_rd_atomic), 0, C.WARPCM_MAX_READS),
		check(C.IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", C.uint(attr.max_dest_rd_atomic), 0, C.WARPCM_MAX_READS),
	)
}

//export modifyQP
func modifyQP(c *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, mask C.int, route *C.struct_warpcm_route) C.int {
	if err := faults.call(fault.ModifyQP); err != nil {
		return result("ibv_modify_qp", err)
	}
	return qps.with("ibv_modify_qp", c, func(qp *queuePair) error {
		old, logEnd := qp.engine.Load(), *qp.logEnd.Load()
		err := qp.modify(attr, mask, route)
		if qp.engine.Load() != old {
			retire(old, logEnd)
		}
		return err
	})
}

func (qp *queuePair) modify(attr *qpAttr, mask C.int, route *C.struct_warpcm_route) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	from := qp.state()
	to := from
	if mask&C.IBV_QP_STATE != 0 {
		to = qpState(attr.qp_state)
	}
	// On iWARP the connection manager has moved the QP to RTS. A program that was written
	// for RoCE makes the moves itself too, and they then only set the attributes.
	if settings.iwarp && qp.followsCM.Load() && from == C.IBV_QPS_RTS && to >= C.IBV_QPS_INIT && to <= from &&
		checkMove(to-1, to, attr, mask) == nil {
		to = from
	} else if err := checkMove(from, to, attr, mask); err != nil {
		return err
	}
	if to == C.IBV_QPS_RTR && attr.dest_qp_num != C.WARPCM_CM_QP_NUM && qp.engine.Load().State() == transport.Unconnected {
		d, err := newDirectLink(qp, attr, route)
		if err != nil {
			return err
		}
		defer qp.direct.Store(d) // callers are accepted from then on
	}
	if d := qp.direct.Load(); d != nil && to == C.IBV_QPS_RTS && mask&C.IBV_QP_RNR_RETRY != 0 {
		d.setRNRRetry(uint8(attr.rnr_retry) & forEver)
	}
	qp.c.state = uint32(to)
	switch to {
	case C.IBV_QPS_RESET:
		return qp.newEngine()
	case C.IBV_QPS_ERR:
		qp.flush()
		return nil
	}
	for _, a := range attributes {
		if mask&a.bit != 0 {
			a.copy(&qp.attr, attr)
		}
	}
	qp.engine.Load().SetAccess(remoteRights(qp.attr.qp_access_flags))
	qp.record(to)
	return nil
}

// flush moves the QP to ERR, and does not wait. Sends that are queued still leave. The caller holds qp.mu.
func (qp *queuePair) flush() {
	if qp.state() != C.IBV_QPS_ERR { // else the failure that came first is yet to be polled
		qp.record(C.IBV_QPS_ERR)
	}
	engine := qp.engine.Load()
	engine.StartClose()
	go awaitFlush(engine)
}

//export queryQP
func queryQP(c *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr) C.int {
	return qps.with("ibv_query_qp", c, func(qp *queuePair) error {
		qp.mu.Lock()
		defer qp.mu.Unlock()
		*attr = qp.attr
		c.state = uint32(qp.state())
		attr.qp_state, attr.cur_qp_state, attr.cap = c.state, c.state, qp.caps
		return nil
	})
}
