package mpa

import (
	"testing"

	"github.com/warpcm/warpcm/internal/wire"
)

// After a fallback to revision 1 the peer has never heard of a small IRD, and
// issues as many Reads as it would by default.
func TestPlainConnectionAdmitsTheUsualReads(t *testing.T) {
	for offered, want := range map[int]int{NoReads: 0, 0: 128, 2: 128, 500: 500} {
		m := Machine{offer: Offer{IRD: offered}}
		if m.adoptDepths(); m.terms.IRD != want {
			t.Errorf("initiator with IRD %d: got %d, want %d", offered, m.terms.IRD, want)
		}
		if got, _ := responderDepths(&m.offer, &wire.MPAFrame{}, NopNone); got != want {
			t.Errorf("responder with IRD %d: got %d, want %d", offered, got, want)
		}
	}
}
