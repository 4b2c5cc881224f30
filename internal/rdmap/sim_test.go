package rdmap_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
)

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the simulator's first seed")
	seedCount = flag.Uint64("sim.runs", 300, "how many seeds the simulator tries")
)

const (
	maxRequests = 40 // of each send queue, and as many again during the close
	maxSize     = 3000
	maxSteps    = 1_000_000
	startTime   = time.Second
)

// A failure is a broken promise, on its way up the stack.
type failure string

// totals count what a run of seeds has come across.
type totals struct{ messages, cancellations, cleanCloses, losses int }

// A world is two cores joined by a simulated stream, on virtual time. Everything
// that happens in it follows from the seed.
type world struct {
	random  *rand.Rand
	totals  *totals
	clock   time.Duration
	text    []byte        // what messages are cut from
	markers map[bool]bool // whether the passive side sends them, and the active
	lastID  uint64
	sides   [2]*side

	calm     bool          // nothing is done that may lose data, so nothing may fail
	rarity   int           // otherwise, of such things
	slowness time.Duration // the most that a slow receiver takes over a message
}

func (w *world) chance(oneIn int) bool { return w.random.IntN(oneIn) == 0 }

// size returns the length of a message, and amount that of a piece of the stream.
func (w *world) size() int   { return w.random.IntN(maxSize>>w.random.IntN(11) + 1) }
func (w *world) amount() int { return 1 + w.random.IntN(16<<w.random.IntN(11)) }

func (w *world) pause() time.Duration {
	return time.Duration(w.random.Int64N(int64(8 * time.Second >> w.random.IntN(8))))
}

func newWorld(seed uint64, text []byte, t *totals) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), totals: t, clock: startTime, text: text}
	w.calm, w.rarity = w.chance(5), 1+w.random.IntN(30)
	w.slowness = time.Second << w.random.IntN(3) * 3 / 4
	w.markers = map[bool]bool{false: w.chance(4), true: w.chance(4)}
	a, b := &side{world: w, name: "A", ord: w.random.IntN(5)}, &side{world: w, name: "B", ord: w.random.IntN(5)}
	a.peer, b.peer, w.sides = b, a, [2]*side{a, b}
	a.socket, b.socket = connect(64 << w.random.IntN(11))
	crc := !w.chance(4)
	a.start(false, crc, b.ord)
	b.start(true, crc, a.ord)
	return w
}

// pass moves the clock on, and fires the timers.
func (w *world) pass(d time.Duration) {
	w.clock += d
	for _, s := range w.sides {
		if due := s.core.Deadline(); due != 0 && due <= w.clock {
			s.core.Expire()
			s.update()
		}
	}
}

// play does one random thing.
func (w *world) play() {
	switch s, n := w.sides[w.random.IntN(2)], w.random.IntN(10); {
	case n < 2 && w.clock >= s.appPaused:
		s.act()
	case n >= 2 && n < 7 && w.clock >= s.driverPaused:
		s.drive()
	case n >= 7 && w.clock >= s.linkPaused:
		s.socket.carry(w.amount())
	case !w.calm:
		w.pass(w.pause() / 50)
	}
	w.pass(10 * time.Microsecond)
}

// settle runs the drivers and the stream until nothing moves. Meanwhile it keeps a
// receive posted for each application that wants one.
func (w *world) settle(receiving bool) {
	for steps, moved := 0, true; moved; steps++ {
		moved = false
		for _, s := range w.sides {
			if steps > maxSteps {
				s.failf("the connection never comes to rest")
			}
			moved = receiving && s.keepReceiving() || moved
			moved = s.drive() || moved
			moved = s.socket.carry(w.amount()) || moved
		}
	}
}

// keepReceiving posts a receive if the last one had a message.
func (s *side) keepReceiving() bool {
	for i := len(s.receives) - 1; i >= 0; i-- {
		if r := s.receives[i]; !r.cancelled && (!r.done || r.failed) {
			return false
		}
	}
	s.postRecv(maxSize)
	s.update()
	return true
}

// await lets time pass until done. If slow is not nil, that side takes its time over
// each message, and answers it.
func (w *world) await(slow *side, done func() bool) {
	for range 200 {
		if w.settle(slow == nil); done() {
			return
		}
		if slow != nil && slow.keepReceiving() && len(slow.sends) < 2*maxRequests {
			slow.postSend()
			slow.update()
		}
		w.settle(false)
		w.pass(time.Duration(w.random.Int64N(int64(w.slowness))))
	}
	a, b := w.sides[0], w.sides[1]
	a.failf("a close never finishes; A has ended with %v, and B with %v", a.core.Err(), b.core.Err())
}

func (w *world) run() {
	for range w.random.IntN(1500) {
		w.play()
	}
	for _, s := range w.sides {
		s.busy = false
		s.core.Resume()
		s.update()
	}
	// One side closes, and the other receives, perhaps only much later, and then closes too.
	first := w.sides[w.random.IntN(2)]
	second := first.peer
	var slow *side
	if w.calm {
		w.settle(true)
	} else if w.chance(2) {
		slow = second
		for n := w.random.IntN(maxRequests); n > 0 && len(first.sends) < 2*maxRequests; n-- {
			first.post(rdmap.Send)
			first.update()
		}
	}
	first.close()
	first.update()
	w.await(slow, func() bool { return first.socket.closed })
	w.await(slow, func() bool { return second.toldOfEnd || second.closing })
	second.close()
	second.update()
	w.await(nil, func() bool { return second.socket.closed })
	first.checkEnd()
	second.checkEnd()
}

func simulate(seed uint64, text []byte, t *totals) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = fmt.Errorf("%s", r)
		default:
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	newWorld(seed, text, t).run()
	return nil
}

func TestSimulation(t *testing.T) {
	text := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text) // never fails
	var all totals
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		if err := simulate(seed, text, &all); err != nil {
			t.Fatalf("seed %d fails; repeat it with -sim.seed %[1]d -sim.runs 1\n%v", seed, err)
		}
	}
	t.Logf("%d seeds: %+v", *seedCount, all)
	if runs := int(*seedCount); runs >= 100 && min(all.messages, all.cancellations, all.cleanCloses, all.losses) < runs/10 {
		t.Error("too few of some outcome for the checks to mean much")
	}
}
