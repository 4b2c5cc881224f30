//go:build soak

package soak

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"time"
)

// The two sides of a session.
const (
	active = iota
	passive
)

const (
	// calm is the bit of a seed that asks for a session which must succeed.
	calm uint64 = 1

	largest = 128 << 10 // bytes in a Write, Read or Send
	window  = 4         // rounds in flight

	deadPeer     = 3 * time.Second
	closeTimeout = 2 * time.Second
)

// A plan is what both sides of a session work out from its seed. In each round
// each side writes to the other's region, reads that back, adds to a counter
// there and sends a message.
type plan struct {
	seed     uint64
	rounds   int
	deadline time.Duration // for the set-up and for each blocking call
	reject   bool
	abortAt  [2]int        // the round at which each side gives up, if it gets there
	think    time.Duration // before each round
}

func newPlan(seed uint64) plan {
	random := rand.New(rand.NewPCG(seed, 0))
	p := plan{seed: seed, rounds: 1 + random.IntN(4), deadline: 15 * time.Second, abortAt: [2]int{-1, -1}}
	if seed&calm != 0 {
		return p
	}
	p.rounds = 1 + random.IntN(1<<random.IntN(8))
	p.deadline = between(random, 0, 4*time.Second) >> oneOf(random, 0, 0, 0, 1, random.IntN(14))
	p.reject = random.IntN(20) == 0
	p.abortAt = [2]int{random.IntN(20 * p.rounds), random.IntN(20 * p.rounds)}
	if random.IntN(10) == 0 { // long enough for faults to begin and end meanwhile
		p.think = between(random, 0, 4*time.Second) / time.Duration(p.rounds)
	}
	return p
}

// noise is where all data comes from. Nothing changes it.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 8*largest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

// written and message return what a side writes and sends in a round.
func (p plan) written(side, round int) []byte { return p.data(side, 2*round) }
func (p plan) message(side, round int) []byte { return p.data(side, 2*round+1) }

func (p plan) data(side, n int) []byte {
	random := rand.New(rand.NewPCG(p.seed, uint64(2*n+side+1)))
	size := random.IntN(largest >> random.IntN(12))
	return noise()[random.IntN(len(noise())-size):][:size]
}

// check compares every byte. Rounds differ in size and content, so it also
// finds data that was repeated, dropped or reordered.
func (p plan) check(what string, round int, got, want []byte) {
	if !bytes.Equal(got, want) {
		violated("session %#x, round %d: %s has %d bytes (%.16x), want %d (%.16x)", p.seed, round, what, len(got), got, len(want), want)
	}
	count(countBytes, len(got))
}

// checkCounter checks what a round's FetchAdd found.
func (p plan) checkCounter(round int, original uint64) {
	if original != uint64(round) {
		violated("session %#x, round %d: FetchAdd found %d", p.seed, round, original)
	}
}
