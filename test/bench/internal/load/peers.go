//go:build linux

package load

import (
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// bulkSize is the length of each Read beside a Mixed workload's round trips.
	bulkSize = 16 << 20

	// pause is the length of a Timers workload's sleep, and of the gap between a
	// Mixed workload's round trips. Without a gap, most of those would fall in the
	// moments when the bulk readers are off the cores.
	pause = time.Millisecond
)

// A flow is one connection to a server of many. Each call makes the next
// exchange and checks it.
type flow func() error

// openFlows makes a connection for each of ops, with messages of size bytes.
func (e *end) openFlows(size int, ops ...Op) ([]flow, error) {
	dial := e.dialSharedTCP
	if e.Stack != TCP {
		v, err := e.openVerbs()
		if err != nil {
			return nil, err
		}
		dial = v.dialShared
	}
	text := newText(size)
	flows := make([]flow, len(ops))
	for i, op := range ops {
		d := &data{size: size, window: 1, text: text, ring: make([]byte, size)}
		exchange, err := dial(op, d)
		if err != nil {
			return nil, err
		}
		n := int64(-1)
		flows[i] = func() error {
			n++
			got, err := exchange(n)
			if err != nil {
				return err
			}
			return d.check(n, got)
		}
	}
	return flows, nil
}

// together calls each flow over and over, from a goroutine of its own, for as
// long as more says. It returns the number of calls.
func together(flows []flow, more func() bool) (int64, error) {
	var (
		count atomic.Int64
		group errgroup.Group
	)
	for _, f := range flows {
		group.Go(func() error {
			for again := true; again; again = more() {
				if err := f(); err != nil {
					return err
				}
				count.Add(1)
			}
			return nil
		})
	}
	err := group.Wait()
	return count.Load(), err
}

// parallel returns the driver that keeps all of flows busy.
func parallel(flows []flow) driver {
	return func(d time.Duration) (int64, error) {
		start := time.Now()
		return together(flows, func() bool { return time.Since(start) < d })
	}
}

// background is the traffic of a process whose role is AsPeers. It flows only
// during its own contender's samples.
type background struct {
	flows    []flow
	stopping atomic.Bool
	group    errgroup.Group
}

func (b *background) start() {
	b.stopping.Store(false)
	b.group.Go(func() error {
		_, err := together(b.flows, func() bool { return !b.stopping.Load() })
		return err
	})
}

func (b *background) stop() error {
	b.stopping.Store(true)
	return b.group.Wait()
}

// timed returns the driver that calls measure over and over, and keeps what it
// returns for the percentiles.
func (e *end) timed(measure func() (time.Duration, error)) driver {
	return func(d time.Duration) (int64, error) {
		e.trips = e.trips[:0]
		for start := time.Now(); len(e.trips) == 0 || time.Since(start) < d; {
			took, err := measure()
			if err != nil {
				return 0, err
			}
			e.trips = append(e.trips, took)
		}
		return int64(len(e.trips)), nil
	}
}

// paced makes one exchange after a pause, and returns how long the exchange took.
func (f flow) paced() (time.Duration, error) {
	time.Sleep(pause)
	start := time.Now()
	err := f()
	return time.Since(start), err
}

// lateness sleeps, and returns by how much it overslept.
func lateness() (time.Duration, error) {
	start := time.Now()
	time.Sleep(pause)
	return time.Since(start) - pause, nil
}
