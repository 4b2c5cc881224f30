//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"errors"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/internal/fault"
)

// This file injects the faults of resolving, of connecting, and of connections.

// connFaults is what is to go wrong with one connection. Its methods do nothing on nil.
type connFaults struct {
	cuts []fault.Hit

	// For a QP that is connected by number:
	unreachable bool
	notBefore   time.Time

	// These are guarded by the QP's sq.mu. On an rsocket, only relayOut uses them.
	requests, bytes uint64
	cut             bool
}

// resolve decides how an id's next resolution is to go.
func (f *injector) resolve(id *cmID, point fault.Point) {
	if f == nil {
		return
	}
	delay, failure := f.decide(point, "")
	err := errnoError(failure)
	if err == nil && f.portIsDown() {
		err = refuse(syscall.ENETUNREACH, "%v", errPortDown)
	}
	id.id.Inject(delay, err)
}

// setUpCodes has the codes for which package rdmacm reports each event.
var setUpCodes = map[int]cmerr.Code{
	C.RDMA_CM_EVENT_REJECTED:      cmerr.Rejected,
	C.RDMA_CM_EVENT_UNREACHABLE:   cmerr.Timeout,
	C.RDMA_CM_EVENT_CONNECT_ERROR: cmerr.Protocol,
}

// setUp decides how an id's connect or accept is to go, and the connection after it. qp may
// be nil. The caller holds id.mu.
func (f *injector) setUp(id *cmID, qp *queuePair, active bool) {
	if f == nil {
		return
	}
	point := fault.Accept
	if active {
		point = fault.Connect
	}
	delay, err := f.decideSetUp(point)
	if id.id.Inject(delay, err); err == nil {
		id.faults = f.newConn(qp)
	}
}

// decideSetUp counts a connect or an accept, and returns its delay and its failure.
func (f *injector) decideSetUp(point fault.Point) (time.Duration, error) {
	if f == nil {
		return 0, nil
	}
	switch delay, failure := f.decide(point, ""); {
	case failure.Value != 0:
		return delay, cmerr.New(setUpCodes[failure.Value], cmerr.PhaseHandshake, "%s was injected", failure.Name)
	case f.portIsDown():
		return delay, cmerr.New(cmerr.Timeout, cmerr.PhaseHandshake, "%v", errPortDown)
	default:
		return delay, nil
	}
}

// newConn counts a connection. qp may be nil.
func (f *injector) newConn(qp *queuePair) *connFaults {
	if f == nil {
		return nil
	}
	c := &connFaults{cuts: f.next(fault.Cut)}
	if qp != nil {
		qp.faults.Store(c)
	}
	return c
}

// aim decides how the connection of a QP that has been aimed at a number is to go.
func (f *injector) aim(qp *queuePair) *connFaults {
	if f == nil {
		return nil
	}
	delay, failure := f.decide(fault.Connect, "is never answered")
	c := f.newConn(qp)
	c.unreachable, c.notBefore = failure.Value != 0, time.Now().Add(delay)
	return c
}

// blocked returns why a QP that is connected by number can neither call nor be called now, or nil.
func (c *connFaults) blocked() error {
	switch {
	case c == nil:
		return nil
	case faults.portIsDown():
		return errPortDown
	case c.unreachable || time.Now().Before(c.notBefore):
		return errors.New("a fault of connect was injected")
	}
	return nil
}

// A cuttable is the connection of a QP or of an rsocket.
type cuttable interface {
	Cut()
	Done() <-chan struct{}
}

type cuttableStream struct{ *stream.Conn }

func (s cuttableStream) Cut() { s.Abort() }

// established starts the clocks of a connection's cuts.
func (c *connFaults) established(conn cuttable) {
	if c == nil {
		return
	}
	if faults.portIsDown() { // it went down during the handshake
		conn.Cut()
	}
	for _, hit := range c.cuts {
		if hit.Age == 0 {
			continue
		}
		go func() {
			select {
			case <-conn.Done():
			case <-time.After(hit.Age):
				logFault(hit.Text, "connection #%d is cut after %v", hit.N, hit.Age)
				conn.Cut()
			}
		}()
	}
}

// cutsAt counts a request of the send queue, and reports whether the connection is to be cut
// in its place. The caller holds the QP's sq.mu, or is an rsocket's relayOut.
func (c *connFaults) cutsAt(size uint64) bool {
	if c == nil {
		return false
	}
	if c.cut { // a full queue may have refused the request that was to fail
		return true
	}
	for _, hit := range c.cuts {
		if hit.Requests > 0 && c.requests >= hit.Requests || hit.Bytes > 0 && c.bytes+size > hit.Bytes {
			logFault(hit.Text, "connection #%d is cut after %d requests and %d bytes", hit.N, c.requests, c.bytes)
			c.cut = true
			return true
		}
	}
	c.requests, c.bytes = c.requests+1, c.bytes+size
	return false
}
