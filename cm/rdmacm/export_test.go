package rdmacm

import "container/list"

const MaxUnread = maxUnread

// Unread lets a test wait for events without reading them.
func (ch *EventChannel) Unread() (n int) {
	ch.edit(func() { n = ch.queue.len() })
	return n
}

// HideAllBut makes any look at the unread events of other ids panic, until
// restore is called. It spares the oldest, which is on offer to readers.
func (ch *EventChannel) HideAllBut(id *ID) (restore func()) {
	hidden := map[*list.Element]any{}
	ch.edit(func() {
		for e := ch.queue.events.Front().Next(); e != nil; e = e.Next() {
			if e.Value.(Event).ID != id {
				hidden[e], e.Value = e.Value, nil
			}
		}
	})
	return func() {
		ch.edit(func() {
			for e, v := range hidden {
				e.Value = v
			}
		})
	}
}
