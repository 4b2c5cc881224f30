// Package rdmacm offers librdmacm's ids and event channels, for programs that
// are ported from C. New programs are shorter with package cm, on which this
// one is built.
//
// Each call has the name of its C counterpart, takes its arguments in the same
// order, and leads to the same events:
//
//	client: CreateID, ResolveAddr, ResolveRoute, CreateQP, Connect
//	server: CreateID, BindAddr, Listen; for each request: CreateQP, Accept
//	both:   Disconnect, Destroy
//
// Events are plain values, so there is nothing to acknowledge or free. Memory
// is registered and work is posted with package transport, through [ID.PD],
// [ID.QP], [ID.SendCQ] and [ID.RecvCQ].
//
// An [ID] with an [EventChannel] returns from a call at once, and the outcome
// follows as an event. An ID without one is in blocking mode: the call waits
// and returns the outcome, and [ID.Event] has the details.
//
// All types are safe for concurrent use, and errors are *cmerr.Error. A call
// that is out of order fails with cmerr.Invalid and changes nothing.
package rdmacm
