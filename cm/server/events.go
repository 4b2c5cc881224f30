package server

import (
	"context"
	"sync"
	"time"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// How many events, of about 1 KiB each, a watcher may fall behind. It may go beyond
// leastWatchQueue only while all its user's watchers are behind by under userWatchQueue.
const (
	watchQueue      = 4096
	leastWatchQueue = 16
	userWatchQueue  = 8192
)

// events passes what happens on to the watchers, and never waits for one.
type events struct {
	mu          sync.Mutex            // guards the sets, and each watcher's queue
	ports       map[*watcher]struct{} // every watcher
	connections map[*watcher]struct{} // those that have a caller
	behind      map[uint32]int        // the events that each user's watchers hold
}

// A watcher is one subscription.
type watcher struct {
	events *events
	caller *caller // whose listeners and connections it follows; nil for only ports
	ready  chan struct{}

	queue  []*pb.WatchEventsResponse
	taken  int    // events that next returned last, which the call may still hold
	missed uint64 // events that were dropped after those in queue
}

func newEvents() *events {
	return &events{ports: map[*watcher]struct{}{}, connections: map[*watcher]struct{}{}, behind: map[uint32]int{}}
}

func (ev *events) subscribe(c *caller) *watcher {
	w := &watcher{events: ev, caller: c, ready: make(chan struct{}, 1)}
	ev.mu.Lock()
	defer ev.mu.Unlock()
	ev.ports[w] = struct{}{}
	if c != nil {
		ev.connections[w] = struct{}{}
	}
	return w
}

func (ev *events) unsubscribe(w *watcher) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	delete(ev.ports, w)
	delete(ev.connections, w)
	w.count(-w.taken - len(w.queue))
}

// count adds n to the events that the watcher's user holds, and returns them. The caller holds the lock.
func (w *watcher) count(n int) int {
	if w.caller == nil {
		return 0
	}
	behind, uid := w.events.behind, w.caller.uid
	if behind[uid] += n; behind[uid] == 0 {
		delete(behind, uid)
	}
	return behind[uid]
}

// publish gives an event about a port to every watcher.
func (ev *events) publish(m *pb.WatchEventsResponse) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	for w := range ev.ports {
		w.push(func() *pb.WatchEventsResponse { return m })
	}
}

// publishAbout gives an event to the watchers that may see r.
func (ev *events) publishAbout(event pb.EventType, r *record, err error) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	var forOwner, forOthers *pb.WatchEventsResponse // made when first needed, and shared
	for w := range ev.connections {
		if !w.caller.sees(r.owner.uid) {
			continue
		}
		m := &forOthers
		if w.caller.uid == r.owner.uid {
			m = &forOwner
		}
		w.push(func() *pb.WatchEventsResponse {
			if *m == nil {
				*m = eventFor(w.caller.uid, event, r, err)
			}
			return *m
		})
	}
}

func eventFor(uid uint32, event pb.EventType, r *record, err error) *pb.WatchEventsResponse {
	m := &pb.WatchEventsResponse{Event: event, TimeUnixUs: time.Now().UnixMicro(), Connection: r.listing(uid), Error: rpc.Error(err)}
	if reject := m.Error.GetReject(); reject != nil && uid != r.owner.uid {
		reject.PrivateData = nil
	}
	return m
}

// push queues an event if there is room. The caller holds the lock.
func (w *watcher) push(event func() *pb.WatchEventsResponse) {
	if w.missed > 0 || len(w.queue) == watchQueue || len(w.queue) >= leastWatchQueue && w.count(0) >= userWatchQueue {
		w.missed++
		return
	}
	w.count(1)
	w.queue = append(w.queue, event())
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

// next waits for events, and says how many were dropped after them. Once ctx
// has ended and nothing is queued, ok is false.
func (w *watcher) next(ctx context.Context) (batch []*pb.WatchEventsResponse, missed uint64, ok bool) {
	w.events.mu.Lock()
	w.count(-w.taken)
	w.events.mu.Unlock()
	select {
	case <-w.ready:
	case <-ctx.Done():
	}
	w.events.mu.Lock()
	defer w.events.mu.Unlock()
	batch, missed = w.queue, w.missed
	w.queue, w.missed, w.taken = nil, 0, len(batch)
	return batch, missed, len(batch) > 0 || ctx.Err() == nil
}
