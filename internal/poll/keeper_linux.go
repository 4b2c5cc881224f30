package poll

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/internal/deadline"
)

// A kept source goes back at the second sweep after its last loan, so within
// twice sweepInterval. Callers sweep well before the timer would, since one that
// moves a megabyte at a time is not here often.
const (
	sweepInterval = time.Millisecond
	earlySweep    = sweepInterval / 3
)

// A keeper returns to the background the sources that callers have kept and not
// come back for. While callers do come, they sweep its list themselves and put
// its timer off, so that no other thread has to wake.
type keeper struct {
	source Source       // the timer, in the background's set
	due    atomic.Int64 // when a caller is to sweep; 0 while the list is empty
	closed atomic.Bool  // set under mu

	mu    sync.Mutex // guards the fields below
	timer timer
	kept  []*Source
}

func (k *keeper) add(s *Source) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kept = append(k.kept, s); len(k.kept) == 1 {
		k.schedule()
	}
}

// tend sweeps if it is time to.
func (k *keeper) tend(now time.Duration) {
	if due := k.due.Load(); due != 0 && int64(now) >= due {
		k.Ready(0)
	}
}

// Ready sweeps, unless somebody just has.
func (k *keeper) Ready(Readiness) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if int64(deadline.Now()) >= k.due.Load() {
		k.kept = slices.DeleteFunc(k.kept, func(s *Source) bool { return !s.inspect() })
		k.schedule()
	}
}

func (k *keeper) schedule() {
	switch {
	case k.closed.Load():
	case len(k.kept) == 0:
		k.due.Store(0)
		k.timer.set(0)
	default:
		k.due.Store(int64(deadline.Now() + earlySweep))
		k.timer.set(sweepInterval)
	}
}

// close wakes the background, which then finds the keeper closed.
func (k *keeper) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.timer.set(atOnce)
	k.closed.Store(true)
}
