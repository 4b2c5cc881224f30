package routing

import (
	"math/rand/v2"
	"testing"
)

func TestCanonicalPortMatchesTheSameRules(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var ranges portRanges
		for range random.IntN(5) {
			a, b := 1+random.Uint32N(40), 1+random.Uint32N(40)
			ranges = append(ranges, portRange{first: uint16(min(a, b)), last: uint16(max(a, b))})
		}
		classes := map[uint16]bool{}
		for port := range uint16(100) {
			canonical := ranges.canonical(port)
			classes[canonical] = true
			for _, r := range ranges {
				if in := func(p uint16) bool { return r.first <= p && p <= r.last }; in(port) != in(canonical) {
					t.Fatalf("under %v, port %d became %d", ranges, port, canonical)
				}
			}
		}
		if len(classes) > 2*len(ranges)+1 {
			t.Fatalf("%v gave %d classes", ranges, len(classes))
		}
	}
	if got := (portRanges{{first: 16, last: 16, masked: true}}).canonical(17); got != 17 {
		t.Errorf("under a mask, port 17 became %d", got)
	}
}
