package rdmacm

import (
	"context"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
)

// maxUnread is far above what a program that reads its events ever has
// waiting, and keeps one that does not to about 12 MiB.
const maxUnread = 1 << 16

// An EventChannel is a queue of events, which any number of ids may share.
// Each ID's events arrive in order.
//
// Once 65,536 events are unread, calls that would add to them fail with
// cmerr.Limit and [EventAddrChange] is dropped. No other event is ever lost.
type EventChannel struct {
	out chan Event

	// mu guards the fields below, except that queue belongs to the goroutine
	// in offer while that runs. It is taken after any ID's lock.
	mu        sync.Mutex
	queue     eventQueue
	recall    chan struct{} // closed to stop offer; nil if offer was not started
	recalled  chan struct{} // closed by offer when it returns
	destroyed bool
}

// CreateEventChannel returns an empty channel, which the caller must destroy.
func CreateEventChannel() *EventChannel {
	return &EventChannel{out: make(chan Event)}
}

// Events returns the events as a Go channel, for a select or a range loop. It
// takes the place of the descriptor, and is closed by [EventChannel.Destroy].
func (ch *EventChannel) Events() <-chan Event { return ch.out }

// GetEvent waits for the next event. An event that is already there is
// returned even if ctx has ended, so an expired context makes it a poll. After
// [EventChannel.Destroy] the error is cmerr.Closed.
func (ch *EventChannel) GetEvent(ctx context.Context) (Event, error) {
	var ev Event
	ch.edit(func() {
		if ch.queue.len() > 0 {
			ev = ch.queue.pop()
		}
	})
	if ev.ID != nil {
		return ev, nil
	}
	select {
	case ev, ok := <-ch.out:
		if !ok {
			return Event{}, channelDestroyed()
		}
		return ev, nil
	case <-ctx.Done():
		return Event{}, cmerr.Wrap(ctx.Err(), cmerr.PhaseData, "wait for an event")
	}
}

// Destroy drops the unread events and wakes every reader. Unread connection
// requests are rejected, and so are later ones. Ids that still use the channel
// get no more events, and must be destroyed or migrated. Destroy may be called
// more than once.
func (ch *EventChannel) Destroy() {
	var unread []Event
	ch.edit(func() {
		if !ch.destroyed {
			ch.destroyed = true
			for ch.queue.len() > 0 {
				unread = append(unread, ch.queue.pop())
			}
			close(ch.out)
		}
	})
	discard(unread)
}

func channelDestroyed() error {
	return cmerr.New(cmerr.Closed, cmerr.PhaseData, "the event channel has been destroyed")
}

// discard destroys the ids that only the given events know of. It does so all at
// once, since each may have to wait for a daemon.
func discard(events []Event) {
	var destroying sync.WaitGroup
	for _, ev := range events {
		if ev.Type == EventConnectRequest {
			destroying.Go(ev.ID.Destroy)
		}
	}
	destroying.Wait()
}

// edit runs f with the queue to itself. Events wait in the queue, and not in a
// Go channel's buffer, so that Destroy and Migrate can take them back.
func (ch *EventChannel) edit(f func()) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.recall != nil {
		close(ch.recall)
		<-ch.recalled
		ch.recall = nil
	}
	f()
	if ch.queue.len() > 0 {
		ch.recall, ch.recalled = make(chan struct{}), make(chan struct{})
		go ch.offer(ch.recall, ch.recalled)
	}
}

// offer hands the queue to readers until it is empty or recalled.
func (ch *EventChannel) offer(recall <-chan struct{}, recalled chan<- struct{}) {
	defer close(recalled)
	for ch.queue.len() > 0 {
		select {
		case ch.out <- ch.queue.first():
			ch.queue.pop()
		case <-recall:
			return
		}
	}
}

// push queues an event, and reports whether anybody can still read it.
func (ch *EventChannel) push(ev Event) (ok bool) {
	ch.edit(func() {
		if ok = !ch.destroyed; ok {
			ch.queue.push(ev)
		}
	})
	return ok
}

// room returns an error unless the channel can take one more event.
func (ch *EventChannel) room() (err error) {
	ch.edit(func() {
		switch {
		case ch.destroyed:
			err = channelDestroyed()
		case ch.queue.len() >= maxUnread:
			err = cmerr.New(cmerr.Limit, cmerr.PhaseData, "the event channel holds %d unread events", ch.queue.len())
		}
	})
	return err
}

// withdraw removes and returns id's unread events, its requests included.
func (ch *EventChannel) withdraw(id *ID) (events []Event) {
	ch.edit(func() { events = ch.queue.withdraw(id) })
	return events
}
