//go:build dropin

package main

// #include "callbacks.h"
import "C"

import (
	"errors"
	"time"

	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/transport"
)

// This file takes the port down, and brings it back.

var errPortDown = errors.New("the port has been taken down")

// maxRequestHold is how long a connection request waits for the port. By then the manager has rejected it.
const maxRequestHold = 30 * time.Second

func (f *injector) portIsDown() bool { return f != nil && f.outage.Load() != nil }

// scheduleOutages returns with the port down, if it is to be so from the start.
func (f *injector) scheduleOutages() {
	outages := f.plan.Outages()
	if len(outages) == 0 {
		return
	}
	if outages[0].Start == 0 {
		f.takePortDown(outages[0])
	}
	go func() {
		for _, o := range outages {
			if o.Start > 0 {
				time.Sleep(o.Start - time.Since(f.start))
				f.takePortDown(o)
			}
			if o.End == fault.Never {
				return
			}
			time.Sleep(o.End - time.Since(f.start))
			logFault(o.Text, "the port comes back")
			over := f.outage.Swap(nil)
			C.call_port_event(verbsCallbacks, true)
			close(*over)
		}
	}()
}

func (f *injector) takePortDown(o fault.Outage) {
	logFault(o.Text, "the port goes down")
	f.outage.Store(new(make(chan struct{})))
	C.call_port_event(verbsCallbacks, false)
	for _, object := range qps.objects.Range {
		qp := object.(*queuePair)
		if d, engine := qp.direct.Load(), qp.engine.Load(); engine.State() != transport.Unconnected && (d == nil || !d.loopsBack()) {
			engine.Cut()
		}
	}
	for _, id := range ids.objects.Range { // some have no QP of the program's
		if conn := id.(*cmID).id.Conn(); conn != nil {
			conn.QP().Cut()
		}
	}
	for s := range background.Range {
		if conn := s.(*socket).conn.Load(); conn != nil {
			conn.Abort()
		}
	}
}

// holdsRequest reports whether the port is down. If so, the listener hears of the request only
// when it comes back, as it would of a retransmission. Its backlog bounds those that wait.
func (f *injector) holdsRequest(ev rdmacm.Event) bool {
	if f == nil {
		return false
	}
	over := f.outage.Load()
	if over == nil {
		return false
	}
	go func() {
		select {
		case <-*over:
			if ev.ListenID.Context().(*cmID).announce(&ev) {
				return
			}
		case <-time.After(maxRequestHold):
		}
		ev.ID.Destroy()
	}()
	return true
}
