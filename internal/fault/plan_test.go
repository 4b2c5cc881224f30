package fault

import (
	"slices"
	"testing"
	"time"
)

// due returns which of n occasions of Send are faults. The ith is at i seconds.
func due(t *testing.T, text string, n int) (occasions []int) {
	plan := NewPlan(mustParse(t, text))
	for i := 1; i <= n; i++ {
		plan.Next(Recv, time.Duration(i)*time.Second)
		for range plan.Next(Send, time.Duration(i)*time.Second) {
			occasions = append(occasions, i)
		}
	}
	return occasions
}

func TestTriggers(t *testing.T) {
	for text, want := range map[string][]int{
		"recv":                        nil,
		"send":                        {1, 2, 3, 4, 5, 6, 7, 8, 9, 10},
		"send:prob=1":                 {1, 2, 3, 4, 5, 6, 7, 8, 9, 10},
		"send:nth=4":                  {4},
		"send:every=3":                {3, 6, 9},
		"send:from=8":                 {8, 9, 10},
		"send:times=2":                {1, 2},
		"send:from=2,every=3":         {2, 5, 8},
		"send:from=5,every=2,times=2": {5, 7},
		"send:after=8s":               {8, 9, 10},
		"send:for=3s":                 {1, 2},
		"send:after=4s,for=2s":        {4, 5},
		"send:after=4s,nth=2":         {5},
		"send:nth=2;send:every=2,times=2;recv:nth=1": {2, 2, 4},
	} {
		if got := due(t, text, 10); !slices.Equal(got, want) {
			t.Errorf("%s gave %v, want %v", text, got, want)
		}
	}
}

func TestProbability(t *testing.T) {
	const n = 100000
	first := due(t, "send:prob=0.1,seed=7", n)
	if len(first) < 9500 || len(first) > 10500 { // five standard deviations
		t.Errorf("%d of %d were faults, want a tenth", len(first), n)
	}
	// Users keep their seeds, so these must be the same in every release.
	if want := []int{13, 27, 63, 81, 91, 100, 111, 118}; !slices.Equal(first[:len(want)], want) {
		t.Errorf("the seed 7 picks %v, want %v", first[:8], want)
	}
	if !slices.Equal(first, due(t, "recv:prob=0.5;send:prob=10%,seed=7", n)) {
		t.Error("a rule for another point changed the faults")
	}
	if slices.Equal(first, due(t, "send:prob=0.1,seed=8", n)) {
		t.Error("another seed gave the same faults")
	}
	if both := slices.Compact(due(t, "send:prob=0.1,seed=7;send:prob=0.1,seed=7", n)); len(both) < 18000 {
		t.Errorf("two rules with one seed picked %d occasions between them, want 19%% of %d", len(both), n)
	}
}

func TestOutages(t *testing.T) {
	const s = time.Second
	got := NewPlan(mustParse(t, "port_down:after=9;port_down:after=2,for=2;port_down:for=2;port_down:after=1,for=1;port_down:after=6,for=1")).Outages()
	want := []Outage{{0, 4 * s, "port_down:for=2"}, {6 * s, 7 * s, "port_down:after=6,for=1"}, {9 * s, Never, "port_down:after=9"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
