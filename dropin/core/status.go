//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"errors"
	"fmt"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// This file restates the engine's failures as completion statuses and asynchronous events.

// A workError is a fault in a work request, which completes with its status.
type workError struct {
	status uint32 // an enum ibv_wc_status
	reason string
}

func (e *workError) Error() string { return e.reason }

func workFailure(status uint32, format string, args ...any) error {
	return &workError{status, fmt.Sprintf(format, args...)}
}

// A terminateKind groups the causes of a Terminate (RFC 5040, section 4.8) as verbs does.
type terminateKind uint8

const (
	notTerminated terminateKind = iota
	badAccess                   // a wrong key, range or right
	noReceive
	tooLong
	badRequest
	otherFault
)

// terminateOf returns what kind of Terminate err reports, and whether the peer sent it.
func terminateOf(err error) (kind terminateKind, remote bool) {
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok || e.Code != cmerr.Terminated {
		return notTerminated, false
	}
	if e.Terminate == nil { // only a peer gives no cause
		return otherFault, true
	}
	const rdmap, ddp = 0, 1
	switch t := *e.Terminate; {
	case t.Layer <= ddp && t.Type == 1:
		kind = badAccess
	case t.Layer == ddp && t.Type == 2 && t.Code == 2:
		kind = noReceive
	case t.Layer == ddp && t.Type == 2 && t.Code == 5:
		kind = tooLong
	case t.Layer == ddp && t.Type == 2, t.Layer == rdmap && t.Type == 2 && t.Code == 6:
		kind = badRequest
	default:
		kind = otherFault
	}
	return kind, e.Terminate.Remote
}

// refusedStatuses has the status of a request that the peer answered with a Terminate.
var refusedStatuses = [...]uint32{
	badAccess:  C.IBV_WC_REM_ACCESS_ERR,
	noReceive:  C.IBV_WC_RNR_RETRY_EXC_ERR,
	tooLong:    C.IBV_WC_REM_INV_REQ_ERR,
	badRequest: C.IBV_WC_REM_INV_REQ_ERR,
	otherFault: C.IBV_WC_REM_OP_ERR,
}

// statusOf returns the status of a request that failed. As on a card, one request
// tells why the connection ended, and the others are flushed.
func (qp *queuePair) statusOf(c *transport.Completion) uint32 {
	if e, ok := errors.AsType[*workError](c.Err); ok {
		return e.status
	}
	kind, remote := terminateOf(c.Err)
	switch flushed := errors.Is(c.Err, transport.ErrFlushed); {
	case !flushed && c.Op == transport.Recv:
		return C.IBV_WC_LOC_LEN_ERR
	case !flushed: // the peer allows no Reads, or takes no Send with Immediate
		return C.IBV_WC_REM_INV_REQ_ERR
	case !errors.Is(c.Err, transport.ErrFlushedFirst) || qp.recorded() == C.IBV_QPS_ERR: // the program has asked for the flush
		return C.IBV_WC_WR_FLUSH_ERR
	case remote:
		return refusedStatuses[kind]
	case kind == notTerminated && !errors.Is(c.Err, cmerr.Closed) && !errors.Is(c.Err, cmerr.Canceled), qp.direct.Load() != nil && isSilentEnd(c.Err):
		return C.IBV_WC_RETRY_EXC_ERR
	default:
		return C.IBV_WC_WR_FLUSH_ERR
	}
}

// isSilentEnd reports whether a QP on RoCE would not learn of this end until it next sends: the
// peer has gone, has failed by itself, or has given up waiting for our receive.
func isSilentEnd(err error) bool {
	kind, remote := terminateOf(err)
	return kind == notTerminated || kind == otherFault && remote || kind == noReceive && !remote
}

// eventOf returns the asynchronous event for a QP that has ended with err, if there is one.
func eventOf(err error) (event uint32, ok bool) {
	switch kind, remote := terminateOf(err); {
	case kind == notTerminated, kind == noReceive && !remote, kind == tooLong && !remote: // a completion tells
		return 0, false
	case remote || kind == otherFault:
		return C.IBV_EVENT_QP_FATAL, true
	case kind == badAccess:
		return C.IBV_EVENT_QP_ACCESS_ERR, true
	default:
		return C.IBV_EVENT_QP_REQ_ERR, true
	}
}
