//go:build dropin

package main

// #include "callbacks.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/transport"
)

// A queuePair is struct ibv_qp. The engine's QP serves one connection, so RESET swaps in a new one.
type queuePair struct {
	c              *C.struct_ibv_qp
	number         uint32
	port           *qpPort
	caps           C.struct_ibv_qp_cap
	signalAll      bool
	pd             *protectionDomain
	sendCQ, recvCQ *completionQueue
	srq            *sharedQueue // or nil
	sq             sendQueue
	rq             recvQueue

	// These change under mu, and are read without it.
	engine    atomic.Pointer[transport.QP]
	logEnd    atomic.Pointer[func()]     // says, once, why the engine's QP has failed, if it has
	direct    atomic.Pointer[directLink] // nil unless it is connected by number
	faults    atomic.Pointer[connFaults] // nil without WARPCM_FAIL
	lastState atomic.Uint32              // see recorded
	followsCM atomic.Bool                // it is an id's own, and so is in RTS once it is connected
	destroyed atomic.Bool

	polled polledMessages

	mu   sync.Mutex // guards attr, and is held while an event is reported
	attr C.struct_ibv_qp_attr
}

//export createQP
func createQP(c *C.struct_ibv_qp, caps *C.struct_ibv_qp_cap, signalAll C.bool) C.int {
	if err := faults.call(fault.CreateQP); err != nil {
		return result("ibv_create_qp", err)
	}
	qp := &queuePair{c: c, caps: *caps, signalAll: bool(signalAll)}
	err := qp.checkCaps()
	if err == nil {
		err = assignNumber(qp)
	}
	if err != nil {
		return result("ibv_create_qp", err)
	}
	if err = qps.add(c, qp.attach); err != nil {
		releaseNumber(qp)
		return result("ibv_create_qp", err)
	}
	c.qp_num, *caps = C.uint32_t(qp.number), qp.caps
	return 0
}

// attach joins a new QP to its PD and queues.
func (qp *queuePair) attach() (*queuePair, error) {
	if err := qp.findParts(); err != nil {
		return nil, err
	}
	if err := qp.newEngine(); err != nil {
		return nil, err
	}
	qp.sq.pd, qp.sq.maxSGE, qp.sq.failBuffers = qp.pd, C.int(qp.caps.max_send_sge), qp.failBuffers
	qp.rq.pd, qp.rq.maxSGE, qp.rq.failBuffers = qp.pd, C.int(qp.caps.max_recv_sge), qp.failBuffers
	if qp.countUse(1); qp.srq != nil {
		qp.srq.qps[qp] = struct{}{}
	}
	return qp, nil
}

// checkCaps checks the QP's type and sizes, and raises those that are 0.
func (qp *queuePair) checkCaps() error {
	caps := &qp.caps
	switch qp.c.qp_type {
	case C.IBV_QPT_RC:
	case C.IBV_QPT_UC, C.IBV_QPT_UD, C.IBV_QPT_RAW_PACKET, C.IBV_QPT_XRC_SEND, C.IBV_QPT_XRC_RECV, C.IBV_QPT_DRIVER:
		return unsupported("a QP of another type than IBV_QPT_RC")
	default:
		return invalid("%d is no type of QP", qp.c.qp_type)
	}
	caps.max_send_wr, caps.max_send_sge = max(caps.max_send_wr, 1), max(caps.max_send_sge, 1)
	caps.max_recv_wr, caps.max_recv_sge = max(caps.max_recv_wr, 1), max(caps.max_recv_sge, 1)
	if qp.c.srq != nil {
		caps.max_recv_wr, caps.max_recv_sge = 0, 0
	}
	const leastInline = 64 // cards round up too, and programs have come to rely on it
	caps.max_inline_data = max(caps.max_inline_data, leastInline)
	return cmp.Or(
		inRange("max_send_wr", caps.max_send_wr, 0, C.WARPCM_MAX_WR),
		inRange("max_recv_wr", caps.max_recv_wr, 0, C.WARPCM_MAX_WR),
		inRange("max_send_sge", caps.max_send_sge, 0, C.WARPCM_MAX_SGE),
		inRange("max_recv_sge", caps.max_recv_sge, 0, C.WARPCM_MAX_SGE),
		inRange("max_inline_data", caps.max_inline_data, 0, C.WARPCM_MAX_INLINE),
	)
}

func (qp *queuePair) findParts() error {
	var errs [4]error
	qp.pd, errs[0] = pds.find(qp.c.pd)
	qp.sendCQ, errs[1] = cqs.find(qp.c.send_cq)
	qp.recvCQ, errs[2] = cqs.find(qp.c.recv_cq)
	if qp.c.srq != nil {
		qp.srq, errs[3] = srqs.find(qp.c.srq)
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	if qp.sendCQ.context != qp.pd.context || qp.recvCQ.context != qp.pd.context {
		return invalid("the PD and the CQs come from different calls of ibv_open_device")
	}
	return nil
}

func (qp *queuePair) countUse(n users) {
	qp.pd.users += n
	qp.sendCQ.users += n
	qp.recvCQ.users += n
}

// newEngine puts the QP in the state RESET. The caller holds qp.mu, unless the QP is new.
func (qp *queuePair) newEngine() error {
	config := transport.QPConfig{
		SendCQ: qp.sendCQ.engine, SendDepth: int(qp.caps.max_send_wr),
		RecvCQ: qp.recvCQ.engine, RecvDepth: int(qp.caps.max_recv_wr),
		Context: qp, WaitForRecv: true, RecvWait: lastRecvWait, ReportWriteLen: true, SendImmediate: true,
	}
	if qp.srq != nil {
		config.SRQ = qp.srq.engine
	}
	engine, err := qp.pd.engine.NewQP(config)
	if err != nil {
		return err
	}
	logEnd := sync.OnceFunc(func() {
		if e, ok := errors.AsType[*cmerr.Error](engine.Err()); ok && e.Code != cmerr.Closed {
			logf("QP %d: %v", qp.number, engine.Err())
		}
	})
	engine.AfterEnd(func() {
		logEnd()
		qp.reportEnd(engine)
	})
	qp.logEnd.Store(&logEnd)
	qp.engine.Store(engine)
	qp.polled.count.Store(0)
	qp.direct.Store(nil)
	qp.faults.Store(nil)
	qp.followsCM.Store(false)
	qp.attr = C.struct_ibv_qp_attr{}
	qp.record(C.IBV_QPS_RESET)
	return nil
}

// reportEnd raises the asynchronous events for a connection that has ended.
func (qp *queuePair) reportEnd(engine *transport.QP) {
	err := engine.Err()
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.destroyed.Load() || qp.engine.Load() != engine {
		return
	}
	if event, ok := eventOf(err); ok {
		C.call_qp_event(verbsCallbacks, qp.c, event)
	}
	if qp.srq != nil {
		C.call_qp_event(verbsCallbacks, qp.c, C.IBV_EVENT_QP_LAST_WQE_REACHED)
	}
}

func (qp *queuePair) failBuffers(match func([]byte) bool, err error) {
	qp.engine.Load().FailBuffers(match, err)
}

// Closing is orderly, and lets the send queue finish. A card would flush it at once, so that must not take long.
const (
	// maxStandstill is how long unfinished work may send nothing before the connection is reset.
	maxStandstill = 500 * time.Millisecond
	// lastRecvWait is how long a message waits for its receive, once its sender has closed,
	// before the program hears of the close.
	lastRecvWait = time.Second
)

// awaitFlush returns when a QP that is closing is done with the program's buffers.
func awaitFlush(engine *transport.QP) {
	for {
		sent := engine.Stats().Sent.Bytes
		select {
		case <-engine.Done():
			return
		case <-time.After(maxStandstill):
		}
		if engine.Stats().Sent.Bytes == sent && engine.Err() == nil {
			engine.Abort(cmerr.New(cmerr.Canceled, cmerr.PhaseData, "the QP was closed with work that the peer has not taken"))
		}
	}
}

// retire closes an engine's QP whose completions nobody wants, and waits for its flush and for its
// line in the log, since the program may exit next.
func retire(engine *transport.QP, logEnd func()) {
	engine.StopReporting()
	engine.StartClose()
	awaitFlush(engine)
	logEnd()
}

//export destroyQP
func destroyQP(c *C.struct_ibv_qp) C.int {
	return qps.with("ibv_destroy_qp", c, func(qp *queuePair) error {
		qp.mu.Lock()
		qp.destroyed.Store(true)
		qp.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), maxLinger)
		defer cancel()
		qp.direct.Load().linger(ctx)
		qp.pauseBeforeClose()
		retire(qp.engine.Load(), *qp.logEnd.Load())
		_, err := qps.remove(c, func(*queuePair) error {
			qp.sq.close()
			qp.rq.close()
			if qp.countUse(-1); qp.srq != nil {
				delete(qp.srq.qps, qp)
			}
			return nil
		})
		if err == nil {
			releaseNumber(qp)
		}
		return err
	})
}
