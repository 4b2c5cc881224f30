package server

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestIDsRiseAcrossRestartsAtAnyRate(t *testing.T) {
	for _, tt := range []struct {
		year  int
		below uint64
	}{{2001, 1e15}, {2027, 1e13}, {2056, 1e14}, {2200, 1 << 53}} {
		synctest.Test(t, func(t *testing.T) { // in which no time passes but by waiting
			time.Sleep(time.Until(time.Date(tt.year, time.June, 1, 0, 0, 0, 7000, time.UTC)))
			var last uint64
			for range 3 {
				ids := newIDSource(time.Now())
				for range 1000 {
					id := ids.next()
					if id <= last || id >= tt.below {
						t.Fatalf("in %d, id %d follows %d; want a higher one below %d", tt.year, id, last, tt.below)
					}
					last = id
				}
			}
		})
	}
}
