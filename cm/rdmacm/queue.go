package rdmacm

import (
	"cmp"
	"container/list"
)

// An eventQueue holds events in order of arrival. Taking out one ID's events
// costs time in proportion to their number, however many others there are. The
// zero eventQueue is empty.
type eventQueue struct {
	events  list.List               // of Event
	byOwner map[*ID][]*list.Element // each in order of arrival
}

// owner returns the ID that an unread event is withdrawn with. A request is its
// listener's, because nobody else knows the request's ID until it has been read.
func owner(ev Event) *ID { return cmp.Or(ev.ListenID, ev.ID) }

func (q *eventQueue) len() int { return q.events.Len() }

func (q *eventQueue) push(ev Event) {
	if q.byOwner == nil {
		q.byOwner = map[*ID][]*list.Element{}
	}
	id := owner(ev)
	q.byOwner[id] = append(q.byOwner[id], q.events.PushBack(ev))
}

// first returns the oldest event, which must exist.
func (q *eventQueue) first() Event { return q.events.Front().Value.(Event) }

// pop removes and returns the oldest event, which must exist.
func (q *eventQueue) pop() Event {
	ev := q.events.Remove(q.events.Front()).(Event)
	id := owner(ev)
	if own := q.byOwner[id]; len(own) > 1 {
		own[0], q.byOwner[id] = nil, own[1:]
	} else {
		delete(q.byOwner, id)
	}
	return ev
}

// withdraw removes and returns the events that id owns.
func (q *eventQueue) withdraw(id *ID) (events []Event) {
	for _, e := range q.byOwner[id] {
		events = append(events, q.events.Remove(e).(Event))
	}
	delete(q.byOwner, id)
	return events
}
