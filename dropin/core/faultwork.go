//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"errors"

	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/transport"
)

// This file injects the faults of work requests. Its callers check that faults is not nil.

// send counts a request for qp's send queue, and gives it its faults. The error is the post's.
// The caller holds qp.sq.mu.
func (f *injector) send(qp *queuePair, wr *transport.SendWR) error {
	if err := f.call(fault.PostSend); err != nil {
		return err
	}
	if wr.Fail != nil || qp.state() == C.IBV_QPS_ERR { // it fails or is flushed in any case
		return nil
	}
	size := len(wr.Buf)
	for _, buf := range wr.Bufs {
		size += len(buf)
	}
	delay, failure := f.decide(fault.Send, "")
	wr.Delay = delay
	if qp.faults.Load().cutsAt(uint64(size)) && failure.Value == 0 {
		failure = fault.Failure{Name: "a cut", Value: C.IBV_WC_RETRY_EXC_ERR}
	}

	oneSided := wr.Op != transport.Send && wr.Op != transport.SendInvalidate
	switch {
	case failure.Value == 0:
	case failure.Value == C.IBV_WC_RETRY_EXC_ERR: // the peer hears nothing of it
		wr.Fail = errors.Join(statusError(failure), transport.ErrCut)
	case failure.Value == C.IBV_WC_REM_ACCESS_ERR && oneSided && size > 0 && !settings.iwarp:
		// The peer really refuses it, and so gets its own event. The flags keep the earlier
		// requests from being blamed.
		wr.Remote.STag, wr.Flags = noKey, wr.Flags|transport.Confirm|transport.Fence
	default:
		wr.Fail = statusError(failure)
	}
	return nil
}

// noKey is an rkey that no region has.
const noKey = 0

// recv counts a receive, and gives it its fault. The error is the post's.
func (f *injector) recv(wr *transport.RecvWR) error {
	if err := f.call(fault.PostRecv); err != nil || wr.Fail != nil {
		return err
	}
	if _, failure := f.decide(fault.Recv, ""); failure.Value != 0 {
		wr.Fail = statusError(failure)
	}
	return nil
}

func statusError(failure fault.Failure) error {
	return workFailure(uint32(failure.Value), "%s was injected", failure.Name)
}
