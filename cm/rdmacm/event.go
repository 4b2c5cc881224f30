package rdmacm

import (
	"strconv"

	"github.com/warpcm/warpcm/api/cmerr"
)

// An EventType says what happened to an [ID].
//
// An ID gets at most one final event, after which it can only be destroyed.
// The final ones are [EventRejected], [EventUnreachable], [EventConnectError],
// [EventDisconnected] and [EventDeviceRemoval].
type EventType uint8

// The events of librdmacm that occur on iWARP. The zero EventType is none of
// them.
const (
	EventAddrResolved     EventType = iota + 1 // ResolveAddr found the port and the next hop
	EventAddrError                             // ResolveAddr failed, and may be called again
	EventRouteResolved                         // ResolveRoute succeeded
	EventRouteError                            // the path has gone since ResolveAddr
	EventConnectRequest                        // a peer wants to connect; the event has a new ID
	EventConnectError                          // Connect or Accept failed for another reason than the next two
	EventUnreachable                           // Connect or Accept ran out of time
	EventRejected                              // the peer declined, nothing listens there, or the set-up was reset
	EventEstablished                           // Connect or Accept succeeded
	EventDisconnected                          // the connection ended, and all its work has completed
	EventDeviceRemoval                         // the ID's port has vanished, or a listener's manager was closed
	EventAddrChange                            // the ID's port has a new hardware address
	EventAddrInfoResolved                      // ResolveAddrInfo succeeded
	EventAddrInfoError                         // ResolveAddrInfo failed
	EventUser                                  // WriteEvent was called
)

var eventNames = map[EventType]string{
	EventAddrResolved:     "ADDR_RESOLVED",
	EventAddrError:        "ADDR_ERROR",
	EventRouteResolved:    "ROUTE_RESOLVED",
	EventRouteError:       "ROUTE_ERROR",
	EventConnectRequest:   "CONNECT_REQUEST",
	EventConnectError:     "CONNECT_ERROR",
	EventUnreachable:      "UNREACHABLE",
	EventRejected:         "REJECTED",
	EventEstablished:      "ESTABLISHED",
	EventDisconnected:     "DISCONNECTED",
	EventDeviceRemoval:    "DEVICE_REMOVAL",
	EventAddrChange:       "ADDR_CHANGE",
	EventAddrInfoResolved: "ADDRINFO_RESOLVED",
	EventAddrInfoError:    "ADDRINFO_ERROR",
	EventUser:             "USER",
}

// String returns what rdma_event_str does, such as "RDMA_CM_EVENT_ESTABLISHED".
func (t EventType) String() string {
	if name, ok := eventNames[t]; ok {
		return "RDMA_CM_EVENT_" + name
	}
	return "EventType(" + strconv.Itoa(int(t)) + ")"
}

// An Event is struct rdma_cm_event. It may be kept for as long as it is useful.
type Event struct {
	Type EventType

	// ID is what the event happened to. For [EventConnectRequest] it is new,
	// and the receiver must destroy it.
	ID *ID
	// ListenID is the listener, for [EventConnectRequest].
	ListenID *ID

	// Err takes the place of status. It is nil unless the event reports a
	// failure, and so is nil when either side disconnected in order. A
	// close by this ID that may have lost data is a failure.
	Err error

	// Param holds what the peer sent, for [EventConnectRequest],
	// [EventEstablished] and [EventRejected]. The depths are seen from this
	// side: ResponderResources is the peer's InitiatorDepth, and the reverse.
	Param ConnParam

	// Arg is the argument of [ID.WriteEvent].
	Arg any
}

// setupFailure sorts the errors of a set-up as Linux's iWARP CM does.
func setupFailure(err error) EventType {
	switch cmerr.CodeOf(err) {
	case cmerr.Rejected, cmerr.Refused, cmerr.Reset:
		return EventRejected
	case cmerr.Timeout:
		return EventUnreachable
	case cmerr.PortRemoved:
		return EventDeviceRemoval
	default:
		return EventConnectError
	}
}
