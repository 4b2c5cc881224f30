//go:build linux

package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// The host of a virtual machine moves its cores about. While two of them share no cache, bulk
// data passes between them at half the speed, and every ratio changes. Nothing in the machine
// can prevent that, but a round can wait for it to end.

// farFactor is how many times the least crossing time shows that the cores are far apart.
const farFactor = 5

// A coreWatch follows the distance between two cores.
type coreWatch struct {
	patience time.Duration // what is left for all waits together

	least       time.Duration // of crossingTime
	rounds, far int
}

// awaitNear waits while the cores are far apart, but for no more than a second.
func (w *coreWatch) awaitNear() {
	const pause, tries = 20 * time.Millisecond, 50
	w.rounds++
	for range tries {
		d := crossingTime()
		if w.least == 0 || d < w.least {
			w.least = d
		}
		if d <= farFactor*w.least {
			return
		}
		if w.patience -= pause; w.patience < 0 {
			break
		}
		time.Sleep(pause)
	}
	w.far++
}

func (w *coreWatch) String() string {
	return fmt.Sprintf("%d of %d rounds began with the cores far apart.", w.far, w.rounds)
}

// crossingTime returns how long a cache line takes to pass between the first two
// cores that this process may use, or 0 if it has only one.
func crossingTime() time.Duration {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil || min(allowed.Count(), runtime.GOMAXPROCS(0)) < 2 {
		return 0
	}
	const crossings, limit = 2000, 50 * time.Millisecond
	var (
		turn  atomic.Int64
		both  sync.WaitGroup
		took  = limit
		begun = time.Now()
	)
	for player, core := int64(0), 0; player < 2; player, core = player+1, core+1 {
		for !allowed.IsSet(core) {
			core++
		}
		both.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var one unix.CPUSet
			one.Set(core)
			_ = unix.SchedSetaffinity(0, &one) // unpinned, it measures whichever cores it gets
			defer func() { _ = unix.SchedSetaffinity(0, &allowed) }()
			var start time.Time
			for n := player; n <= crossings+2; n += 2 {
				for spins := 1; turn.Load() != n; spins++ {
					if spins%4096 == 0 && time.Since(begun) > limit {
						return
					}
				}
				switch turn.Add(1); n {
				case 2: // both are running
					start = time.Now()
				case crossings + 2:
					took = time.Since(start)
				}
			}
		})
	}
	both.Wait()
	return took / crossings
}
