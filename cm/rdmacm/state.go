package rdmacm

import (
	"context"
	"slices"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A state is a stage in the life of an ID.
//
//	idle ─▶ bound ─▶ listening
//	  └───────┴────▶ addrResolved ─▶ routeResolved ─▶ connecting ─▶ connected
//	                                     requested ───────┘
//
// An ID is busy while it is between two of the other states. A final event
// leads from anywhere to ended, and Destroy to destroyed.
type state uint8

const (
	idle state = iota
	busy
	bound
	listening
	addrResolved
	routeResolved
	requested
	connecting
	connected
	ended
	destroyed
)

// String completes the sentence "the id ...".
func (s state) String() string {
	return [...]string{
		idle:          "has no address yet",
		busy:          "has not finished an earlier call",
		bound:         "is bound",
		listening:     "is listening",
		addrResolved:  "has resolved its address but not its route",
		routeResolved: "has resolved its route",
		requested:     "is an unanswered request",
		connecting:    "is connecting",
		connected:     "is connected",
		ended:         "has ended",
		destroyed:     "has been destroyed",
	}[s]
}

// A call names a method for error messages, and says when it is allowed.
type call struct {
	name  string
	phase cmerr.Phase
	from  []state
}

// check returns an error unless c is allowed now. The caller holds id.mu.
func (id *ID) check(c call) error {
	switch {
	case slices.Contains(c.from, id.state):
		return nil
	case id.state == destroyed:
		return cmerr.New(cmerr.Closed, c.phase, "%s: the id %v", c.name, id.state)
	case id.state == ended:
		return cmerr.Wrap(context.Cause(id.life), c.phase, "%s: the id %v", c.name, id.state)
	default:
		return cmerr.New(cmerr.Invalid, c.phase, "%s is out of order: the id %v", c.name, id.state)
	}
}

// A step is the slow part of a call. It runs without the ID's lock, and
// returns a function that records the result with the lock held. That function
// must store whatever the step acquired, and returns the ID's next state and
// the event that reports it.
type step func() (record func() (state, Event))

// An operation is a call that has been allowed and has not finished.
type operation struct {
	id       *ID
	call     call
	before   state // where a failure that can be retried leads back to
	blocking bool  // the outcome goes to the caller, and not to the channel
	settings settings
	fault    fault
}

// begin checks that c is allowed and moves the ID to the state during. The
// caller must then call run or do.
func (id *ID) begin(c call, during state) (operation, error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if err := id.check(c); err != nil {
		return operation{}, err
	}
	if err := id.channel.room(); err != nil && !id.blocking {
		return operation{}, cmerr.Wrap(err, c.phase, "%s", c.name)
	}
	op := operation{id: id, call: c, before: id.state, blocking: id.blocking, settings: id.settings, fault: id.fault}
	id.state = during
	id.work.Add(1)
	return op, nil
}

// run takes a step whose outcome is an event: in the background, unless the ID
// is in blocking mode.
func (op operation) run(s step) error {
	if op.blocking {
		return op.do(s)
	}
	go op.do(s) //nolint:errcheck // the event carries the error
	return nil
}

// do takes a step and returns its error. A step that reports only to its
// caller gives an event without a type.
func (op operation) do(s step) error {
	id := op.id
	defer id.work.Done()
	record := s()

	id.mu.Lock()
	defer id.mu.Unlock()
	next, ev := record()
	if id.state >= ended {
		return id.check(op.call)
	}
	ev.ID = id
	if next == ended {
		id.end(ev.Err)
	}
	id.state = next
	switch {
	case ev.Type == 0:
	case op.blocking:
		id.last = ev
	default:
		id.channel.push(ev)
	}
	return ev.Err
}

// fail ends the ID with a final event that no call is waiting for. The caller
// holds id.mu.
func (id *ID) fail(t EventType, err error) {
	if id.state < ended {
		id.end(err)
		id.channel.push(Event{Type: t, ID: id, Err: err})
	}
}

// end cancels the ID's calls and has its sockets closed. A nil cause is an
// orderly end. The caller holds id.mu.
func (id *ID) end(cause error) {
	if cause == nil {
		cause = cmerr.New(cmerr.Closed, cmerr.PhaseData, "it was disconnected or rejected")
	}
	id.state = ended
	id.cancel(cause)
	go id.release()
}

// closeAll lets go of everything but the connection, whose last messages may
// still be unread. It runs once, as id.release, when no new call can begin.
func (id *ID) closeAll() {
	id.work.Wait()
	id.mu.Lock()
	unwatch, binding, listener, request := id.unwatch, id.binding, id.listener, id.request
	id.answered()
	id.mu.Unlock()

	if unwatch != nil {
		unwatch()
	}
	if binding != nil {
		binding.Close()
	}
	if listener != nil {
		listener.Close()
	}
	if request != nil {
		_ = request.Reject(nil) // it fails only if the request is already over
	}
}
