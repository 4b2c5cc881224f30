//go:build dropin

package main

// #include "callbacks.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

var eventTypes = map[rdmacm.EventType]uint32{
	rdmacm.EventAddrResolved:   C.RDMA_CM_EVENT_ADDR_RESOLVED,
	rdmacm.EventAddrError:      C.RDMA_CM_EVENT_ADDR_ERROR,
	rdmacm.EventRouteResolved:  C.RDMA_CM_EVENT_ROUTE_RESOLVED,
	rdmacm.EventRouteError:     C.RDMA_CM_EVENT_ROUTE_ERROR,
	rdmacm.EventConnectRequest: C.RDMA_CM_EVENT_CONNECT_REQUEST,
	rdmacm.EventConnectError:   C.RDMA_CM_EVENT_CONNECT_ERROR,
	rdmacm.EventUnreachable:    C.RDMA_CM_EVENT_UNREACHABLE,
	rdmacm.EventRejected:       C.RDMA_CM_EVENT_REJECTED,
	rdmacm.EventEstablished:    C.RDMA_CM_EVENT_ESTABLISHED,
	rdmacm.EventDisconnected:   C.RDMA_CM_EVENT_DISCONNECTED,
	rdmacm.EventDeviceRemoval:  C.RDMA_CM_EVENT_DEVICE_REMOVAL,
	rdmacm.EventAddrChange:     C.RDMA_CM_EVENT_ADDR_CHANGE,
}

// forwardEvents gives every id's events to the C half, for as long as the process lives.
func forwardEvents() {
	for ev := range allEvents.Events() {
		// Closing the manager at exit ends the listeners in this way, which is no fault.
		atExit := ev.Type == rdmacm.EventDeviceRemoval && errors.Is(ev.Err, cmerr.Closed)
		if ev.Err != nil && !atExit {
			logf("%v: %v", ev.Type, ev.Err)
		}
		if ev.Type != rdmacm.EventConnectRequest {
			// A request that was turned away still has its listener's context.
			if id := ev.ID.Context().(*cmID); id.id == ev.ID {
				id.forward(&ev)
			}
		} else if !faults.holdsRequest(ev) && !ev.ListenID.Context().(*cmID).announce(&ev) {
			go ev.ID.Destroy()
		}
	}
}

func (id *cmID) forward(ev *rdmacm.Event) {
	if qp := id.qp(); ev.Type == rdmacm.EventDisconnected && qp.hasUnpolledMessages() {
		go func() { // it is the id's last event
			qp.awaitPolling()
			id.report(ev)
		}()
		return
	}
	id.report(ev)
}

func (id *cmID) report(ev *rdmacm.Event) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.destroyed {
		return
	}
	out := id.convertEvent(ev)
	switch ev.Type {
	case rdmacm.EventEstablished:
		id.setUp.finish(true)
		id.faults.established(id.id.Conn().QP())
		if id.setUp.active && id.setUp.qp == nil && !settings.iwarp { // the program is to call rdma_establish
			out._type = C.RDMA_CM_EVENT_CONNECT_RESPONSE
		}
	case rdmacm.EventRejected, rdmacm.EventUnreachable, rdmacm.EventConnectError, rdmacm.EventDeviceRemoval:
		id.setUp.finish(false)
	default:
	}
	C.call_cm_event(id.callbacks, id.c, nil, out)
}

// announce gives a request on this listener its id, and reports whether the program will hear of it.
func (id *cmID) announce(ev *rdmacm.Event) bool {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.destroyed {
		return false
	}
	child := &cmID{id: ev.ID, callbacks: id.callbacks}
	out := child.convertEvent(ev)
	child.request.ResponderResources, child.request.InitiatorDepth = uint8(out.responder_resources), uint8(out.initiator_depth)
	if child.c = C.call_new_request(id.callbacks); child.c == nil {
		return false
	}
	ids.insert(child.c, child)
	ev.ID.SetContext(child)
	C.call_cm_event(id.callbacks, child.c, id.c, out)
	return true
}

func (id *cmID) convertEvent(ev *rdmacm.Event) *C.struct_warpcm_cm_event {
	out := &C.struct_warpcm_cm_event{
		_type:               eventTypes[ev.Type],
		status:              eventStatus(ev),
		responder_resources: C.uint8_t(min(ev.Param.ResponderResources, C.WARPCM_MAX_READS)),
		initiator_depth:     C.uint8_t(min(ev.Param.InitiatorDepth, C.WARPCM_MAX_READS)),
	}
	id.storeAddresses(&out.addresses)
	room := unsafe.Slice(cast[byte](&out.private_data), len(out.private_data)-1) // the most that the length can say
	out.private_data_len = C.uint8_t(copy(room, ev.Param.PrivateData))
	return out
}

// eventStatus returns a negative errno, except for a reject on a device that looks like
// RoCE. There programs expect one of InfiniBand's reasons.
func eventStatus(ev *rdmacm.Event) C.int {
	const invalidServiceID, consumerReject = 8, 28
	switch {
	case ev.Err == nil:
		return 0
	case ev.Type != rdmacm.EventRejected || settings.iwarp:
		return -C.int(errnoOf(ev.Err))
	case errors.Is(ev.Err, cmerr.Rejected):
		return consumerReject
	default:
		return invalidServiceID
	}
}
