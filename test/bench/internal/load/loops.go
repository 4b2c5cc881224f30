//go:build linux

package load

import (
	"slices"
	"time"
)

// maxTrips bounds the round trips of one run that count towards its percentile.
const maxTrips = 1 << 18

// trips holds the times of a run's round trips.
type trips []time.Duration

func (t trips) percentile(p int) time.Duration {
	if len(t) == 0 {
		return 0
	}
	slices.Sort(t)
	return t[len(t)*p/100]
}

// An exchange moves message n and returns what came back.
type exchange func(n int64) ([]byte, error)

// pingPong returns the driver that times one exchange after another.
func (e *end) pingPong(exchange exchange) driver {
	var n int64
	e.trips = make(trips, 0, maxTrips)
	return func(d time.Duration) (int64, error) {
		e.trips = e.trips[:0]
		first, start := n, time.Now()
		for elapsed := time.Duration(0); elapsed < d; n++ {
			got, err := exchange(n)
			if err == nil {
				err = e.check(n, got)
			}
			if err != nil {
				return 0, err
			}
			before := elapsed
			elapsed = time.Since(start)
			if len(e.trips) < maxTrips {
				e.trips = append(e.trips, elapsed-before)
			}
		}
		return n - first, nil
	}
}

// stream returns the driver that calls send for one message after another,
// and then finish, with the count so far. If marked, the final message is
// [data.last].
func (e *end) stream(marked bool, send func(n int64, msg []byte) error, finish func(count int64) error) driver {
	var n int64
	return func(d time.Duration) (int64, error) {
		first := n
		// The clock would cost as much as a small message, so it is read once a window.
		for start := time.Now(); time.Since(start) < d; {
			for range e.window {
				if err := send(n, e.message(n)); err != nil {
					return 0, err
				}
				n++
			}
		}
		if marked {
			if err := send(n, e.last()); err != nil {
				return 0, err
			}
			n++
		}
		return n - first, finish(n)
	}
}

// churn returns the driver that calls connect over and over, from as many
// goroutines as the spec says.
func (e *end) churn(connect flow) driver { return parallel(slices.Repeat([]flow{connect}, e.Parallel)) }
