package differential

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

var (
	seedList = flag.String("seeds", "0-199", "the networks to build, such as 0-4999 or 17,42")
	atOnce   = flag.Int("networks", 24, "how many networks exist at a time")
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"agent": runAgent})
	labtest.Main(m)
}

func parseSeeds(t *testing.T) (seeds []int) {
	for span := range strings.SplitSeq(*seedList, ",") {
		bounds := strings.SplitN(span, "-", 2)
		first, err := strconv.Atoi(bounds[0])
		labtest.Check(t, err)
		last, err := strconv.Atoi(bounds[len(bounds)-1])
		labtest.Check(t, err)
		for seed := first; seed <= last; seed++ {
			seeds = append(seeds, seed)
		}
	}
	if len(seeds) == 0 || *atOnce < 1 {
		t.Fatal("-seeds and -networks must allow at least one network")
	}
	return seeds
}

func TestConnectsAsTCPDoes(t *testing.T) {
	seeds := parseSeeds(t)
	for _, program := range []string{"ip", "nft"} {
		labtest.Program(t, program)
	}
	labtest.Self(t)
	tally := tally{rows: map[string]row{}}
	// The networks mostly wait, so more run at once than t.Parallel would allow.
	var running sync.WaitGroup
	slots := make(chan struct{}, *atOnce)
	for _, seed := range seeds {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { testSeed(t, seed, &tally) })
		})
	}
	running.Wait()
	t.Log(&tally)

	// Agreement proves little if one outcome is rare.
	if all := tally.rows["all"]; all.flows >= 100*flowsPerNetwork {
		if all.verdicts[bothConnect] < all.flows/2 || all.verdicts[bothFail] < all.flows/10 || all.checked < all.flows/2 {
			t.Error("too few flows connected, failed or had their reports checked")
		}
	}
}

func testSeed(t *testing.T, seed int, tally *tally) {
	n := newNetwork(seed)
	defer func() {
		if t.Failed() {
			t.Logf("to repeat this, give -seeds %d; to build its network, run this in bash as root:\n%s", seed, n.script())
		}
	}()
	l := build(t, n)
	for _, f := range n.flows {
		plain, ours, v := l.compare(f, f, shortLimit)
		if v == disagree {
			t.Errorf("%v\n   TCP %v\nwarpcm %v\n%s", f, plain, ours, strings.Join(ours.misreports, "\n"))
		}
		tally.count(append([]string{"all", "API " + f.API, "capabilities " + n.hosts[f.Dialer].caps}, n.features...), v, ours.checked)
	}
}

// The comparison must notice when warpcm is given another flow than TCP is.
func TestPlantedFaultsAreFound(t *testing.T) {
	n := newHosts(0)
	a, b := n.hosts[0], n.hosts[1]
	a.caps, b.caps = "net_admin", "none"
	for _, h := range n.hosts {
		n.addAddresses(h)
		n.addDirectRoutes(h)
	}
	to := n.onLoopback(b)
	add(&a.routes, "route add %v %s", to, n.via(a, 0))
	add(&a.routes, "route add %v %s table 10", to, n.via(a, 1))
	add(&a.routes, "rule add fwmark 1 table 10")
	add(&a.routes, "rule add fwmark 2 prohibit")
	// This moves packets without warpcm's knowledge, which the comparison is not told.
	a.rule("inet", "route hook output priority mangle", "tcp dport 9000 meta mark set 1")
	l := build(t, n)

	good := flow{API: dial, To: netip.AddrPortFrom(to, 7175), Source: n.onLoopback(a)}
	with := func(change func(*flow)) flow {
		f := good
		change(&f)
		return f
	}
	refused, rerouted := with(func(f *flow) { f.Mark = 2 }), with(func(f *flow) { f.To = netip.AddrPortFrom(to, 9000) })
	for _, tt := range []struct {
		fault       string
		plain, ours flow
		want        verdict
	}{
		{"none", good, good, bothConnect},
		{"none, and no route", refused, refused, bothFail},
		{"a failure", good, refused, disagree},
		{"a connection", refused, good, disagree},
		{"another source", good, with(func(f *flow) { f.Source = n.onCable(a, 0) }), disagree},
		{"another link", good, with(func(f *flow) { f.Mark = 1 }), disagree},
		{"a wrong report", rerouted, rerouted, disagree},
	} {
		if plain, ours, got := l.compare(tt.plain, tt.ours, labtest.Patience); got != tt.want {
			t.Errorf("planted %s: verdict %d, want %d\n   TCP %v\nwarpcm %v", tt.fault, got, tt.want, plain, ours)
		}
	}
}

// A tally counts the verdicts of flows, by the features of their networks.
type tally struct {
	mu   sync.Mutex // guards rows
	rows map[string]row
}

type row struct {
	flows, checked int
	verdicts       [probeHelped + 1]int
}

func (t *tally) count(features []string, v verdict, checked int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, feature := range features {
		r := t.rows[feature]
		r.flows++
		r.verdicts[v]++
		r.checked += checked
		t.rows[feature] = r
	}
}

func (t *tally) String() string {
	const format = "\n%-32v %6v %10v %7v %13v %9v %16v"
	s := fmt.Sprintf(format, "", "flows", "connected", "failed", "probe helped", "disagree", "reports checked")
	for _, feature := range slices.Sorted(maps.Keys(t.rows)) {
		r := t.rows[feature]
		s += fmt.Sprintf(format, feature, r.flows, r.verdicts[bothConnect], r.verdicts[bothFail], r.verdicts[probeHelped], r.verdicts[disagree], r.checked)
	}
	return s
}
