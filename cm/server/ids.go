package server

import (
	"sync/atomic"
	"time"
)

// idTick is the time that one id stands for. It allows 100,000 ids a second,
// with at most 14 digits until 2057, and below 2^53 for two thousand years.
const idTick = 10 * time.Microsecond

var idEpoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// An idSource gives ids that no earlier daemon gave: gRPC reconnects by itself,
// so a client may bring an id from before a restart. The ids count up from the
// time of the start, in ticks, and never overtake the clock.
type idSource struct {
	start time.Time
	base  uint64
	given atomic.Int64
}

func newIDSource(start time.Time) *idSource {
	us := start.UnixMicro()
	if start.After(idEpoch) { // a clock that was never set merely gives longer ids
		us -= idEpoch.UnixMicro()
	}
	return &idSource{start: start, base: uint64(us / idTick.Microseconds())}
}

// next returns a new id. It waits only if the daemon has used more than one for
// each tick of its life.
func (s *idSource) next() uint64 {
	n := s.given.Add(1)
	time.Sleep(time.Duration(n)*idTick - time.Since(s.start))
	return s.base + uint64(n)
}
