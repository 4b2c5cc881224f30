// Package deadline has a timer and a context for limits that are seldom reached.
//
// A set-up passes several such limits in a fraction of a millisecond. With the
// standard library's types each one allocates, joins its parent's map and may
// wake a thread to watch the new time. These do none of that until it matters.
package deadline

import (
	"container/heap"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

var epoch = time.Now()

// Now reads the monotonic clock, which is the cheaper one, from an arbitrary start.
func Now() time.Duration { return time.Since(epoch) }

// An Expirer is what a timer is set for.
type Expirer interface {
	// Expire runs in a goroutine of its own.
	Expire()
}

// A Timer calls an Expirer later. The zero Timer is stopped. It must not be
// copied while it runs.
type Timer struct {
	running atomic.Bool // spares Stop the lock

	// schedule.mu guards these.
	at    time.Duration
	e     Expirer
	place int // in schedule.timers, counting from 1; 0 while stopped
}

// schedule holds the running timers, behind one of the runtime's. That one is
// never put off or stopped, and finds nothing to do if it comes too early.
var schedule struct {
	mu     sync.Mutex
	timers timerHeap
	alarm  *time.Timer
	due    time.Duration // when alarm goes off; 0 if it will not
}

// Start has e expire after d, in place of whatever t was to do.
func (t *Timer) Start(d time.Duration, e Expirer) {
	now := Now()
	schedule.mu.Lock()
	defer schedule.mu.Unlock()
	t.at, t.e = now+min(max(d, 1), math.MaxInt64-now), e
	if t.place == 0 {
		t.running.Store(true)
		heap.Push(&schedule.timers, t)
	} else {
		heap.Fix(&schedule.timers, t.place-1)
	}
	setAlarm(now)
}

// Stop prevents the call, unless its time has come already.
func (t *Timer) Stop() {
	if !t.running.Load() {
		return
	}
	schedule.mu.Lock()
	defer schedule.mu.Unlock()
	if t.place != 0 {
		heap.Remove(&schedule.timers, t.place-1)
		t.e = nil
	}
}

// setAlarm brings the alarm forward to the first timer, which must exist.
func setAlarm(now time.Duration) {
	first := schedule.timers[0].at
	switch {
	case schedule.due != 0 && schedule.due <= first:
		return
	case schedule.alarm == nil:
		schedule.alarm = time.AfterFunc(first-now, ring)
	default:
		schedule.alarm.Reset(first - now)
	}
	schedule.due = first
}

func ring() {
	schedule.mu.Lock()
	defer schedule.mu.Unlock()
	schedule.due = 0
	for now := Now(); len(schedule.timers) > 0; {
		t := schedule.timers[0]
		if t.at > now {
			setAlarm(now)
			return
		}
		heap.Pop(&schedule.timers)
		go t.e.Expire()
		t.e = nil
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *timerHeap) Push(v any) {
	t := v.(*Timer)
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.place = nil, (*h)[:last], 0
	t.running.Store(false)
	return t
}
