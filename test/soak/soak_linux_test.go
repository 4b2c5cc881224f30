//go:build soak

package soak

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

var (
	seedFlag = flag.Uint64("seed", 0, "the seed of the fault schedule and the traffic (default: a random one)")
	duration = flag.Duration("duration", 30*time.Second, "how long to inject faults, in all")
)

const (
	// epoch is the longest run of faults between two checks of the baseline.
	epoch = time.Minute

	// A resting process may be this far above its baseline. A resolver keeps its
	// probe sockets and their readers for a while, and maps do not shrink.
	spareGoroutines  = 4
	spareDescriptors = 2
	spareMemory      = 1 << 20
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"daemon": runDaemon, "client": runClient})
	labtest.Main(m)
}

func TestSoak(t *testing.T) {
	seed := *seedFlag
	for seed == 0 {
		seed = rand.Uint64()
	}
	again := fmt.Sprintf("make soak ARGS='-seed %d -duration %v'", seed, *duration)
	t.Log(again)
	defer func() {
		if t.Failed() {
			t.Logf("seed %d failed; to repeat its schedule: %s", seed, again)
		}
	}()

	c := newCluster(t, seed)
	c.rest()
	random, faults := rand.New(rand.NewPCG(seed, 0)), tally{}
	for left := *duration; left > 0; left -= epoch {
		c.tellClients(commandRun)
		c.play(schedule(random, c, min(left, epoch)), faults)
		c.rest()
		t.Logf("%v of faults done: %v", *duration-max(0, left-epoch), c.totals)
	}
	t.Logf("faults: %v", faults)
	for _, p := range c.processes {
		t.Logf("%s: %v at first, %v at last", p.name, p.baseline, p.latest)
	}
	for _, name := range []string{countPosted, countBlocking, countHosted, countBroken, countEvents} {
		if c.totals[name] == 0 {
			t.Errorf("the run had no %s, so it proves too little", name)
		}
	}
}

// play applies a schedule in real time.
func (c *cluster) play(events []event, faults tally) {
	c.history = nil
	start := time.Now()
	for _, e := range events {
		time.Sleep(time.Until(start.Add(e.at)))
		c.checkAlive()
		c.history = append(c.history, fmt.Sprintf("%s %s", time.Now().Format(timeLayout), e.what))
		if err := e.do(); err != nil {
			c.fail("%s: %v", e.what, err)
		}
		if e.kind != "" {
			faults[e.kind]++
		}
	}
}

// rest stops the traffic on a network that is whole again, checks that every
// client reaches every other, and waits for each process to return to its
// baseline. The first rest sets the baselines.
func (c *cluster) rest() {
	c.tellClients(commandPause)
	c.tellClients(commandProbe)
	time.Sleep(time.Second) // idle workers linger, and must not count towards a baseline
	for _, p := range c.processes {
		for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
			p.tell(commandReport)
			p.latest = p.answer().Usage
			if p.baseline == (usage{}) && p.latest.Connections == 0 {
				p.baseline = p.latest
			}
			if p.latest.within(p.baseline) {
				break
			}
			if time.Now().After(deadline) {
				p.tell(commandDump)
				p.answer()
				c.fail("%s rests at %v, but began at %v:\n%s", p.name, p.latest, p.baseline, p.Stderr())
			}
		}
	}
}

func (u usage) within(baseline usage) bool {
	return u.Connections == 0 &&
		u.Goroutines <= baseline.Goroutines+spareGoroutines &&
		u.Descriptors <= baseline.Descriptors+spareDescriptors &&
		u.Heap <= baseline.Heap+spareMemory
}

// An event is the start or the end of a fault.
type event struct {
	at   time.Duration
	kind string // empty for an end
	what string
	do   func() error
}

// schedule returns overlapping faults that have all ended after length. It
// deals the kinds like cards, so that even a short run has each.
func schedule(random *rand.Rand, c *cluster, length time.Duration) []event {
	var events []event
	var deck []faultKind
	busyUntil := map[string]time.Duration{}
	for at := time.Duration(0); at < length; at += between(random, 0, time.Second) {
		if len(deck) == 0 {
			deck = slices.Clone(faultKinds)
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		f := deck[0].make(random, c)
		if busyUntil[f.target] > at {
			continue
		}
		// The longer ones outlast the clients' deadlines.
		end := min(at+between(random, 0, 5*time.Second)>>random.IntN(3), length)
		what := fmt.Sprintf("%s, %s %s", deck[0].name, f.target, f.detail)
		events = append(events, event{at, deck[0].name, "start of " + what, f.start}, event{end, "", "end of " + what, f.end})
		busyUntil[f.target], deck = end, deck[1:]
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	return events
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
