package doctor

import (
	"testing"
	"time"
)

func TestOnlyAnUnbrokenSpellMakesALinkSlow(t *testing.T) {
	const bytes = 50_000
	fast, slow := sample{bytes: bytes, took: time.Millisecond}, sample{bytes: bytes, took: 400 * time.Millisecond}
	dropping := sample{bytes: bytes, took: 799 * time.Millisecond, lost: true}
	for name, tt := range map[string]struct {
		first, repeated []sample
		want            float64
	}{
		"a fast link":                  {nil, []sample{fast}, 0},
		"a busy host":                  {nil, []sample{slow, slow, fast}, 0},
		"one long pause":               {[]sample{{bytes: bytes, took: time.Minute}}, []sample{fast}, 0},
		"a limit behind a burst":       {[]sample{fast, fast, fast, fast}, []sample{slow}, 125_000},
		"a pause that refills a burst": {[]sample{fast, fast, fast, fast, slow, slow, fast}, []sample{slow}, 125_000},
		"a limit that drops":           {[]sample{dropping, fast}, []sample{slow}, 125_000},
	} {
		taken := 0
		rate, known := sustained(volumeOut, func() (sample, bool) {
			if taken++; taken <= len(tt.first) {
				return tt.first[taken-1], true
			}
			return tt.repeated[taken%len(tt.repeated)], taken < 100
		})
		if !known || int(rate+0.5) != int(tt.want) {
			t.Errorf("%s: got %v and %v after %d samples, want %v", name, rate, known, taken, tt.want)
		}
	}
}
