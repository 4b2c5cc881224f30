//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// tolerance is the share by which a row may be worse than in the other build.
const tolerance = 0.1

// otherCmctl is where the other build's cmctl is, if it has one.
func (o options) otherCmctl() string { return filepath.Join(filepath.Dir(o.against), "cmctl") }

// newComparison plans a run that sets each row beside the same row of the other build.
func newComparison(o options) (plan, error) {
	p := plan{options: o}
	listing, err := exec.Command(o.against, "-list").Output()
	if err != nil {
		return p, fmt.Errorf("%s does not list its rows as a build of this benchmark would: %w", o.against, err)
	}
	known := map[string]bool{}
	for line := range strings.Lines(string(listing)) {
		name, _, _ := strings.Cut(line, " ")
		known[name] = true
	}
	_, noCmctl := exec.LookPath(o.otherCmctl())
	_, noLibraries := os.Stat(o.libraries(true))
	for _, r := range allRows() {
		switch {
		case !o.pattern.MatchString(r.name):
		case !known[r.name], r.ours.Stack.IsPython(), r.ours.Stack == load.Cmctl && noCmctl != nil,
			r.ours.Stack.UsesLibraries() && (noCmctl != nil || noLibraries != nil):
			p.unknown = append(p.unknown, r.name)
		case p.wants(r.name, []load.Spec{r.ours}):
			r.other = r.ours
			r.other.OtherBuild = true
			p.rows = append(p.rows, r)
		}
	}
	if len(p.rows) == 0 {
		return p, fmt.Errorf("no row that both builds can measure matches %q; -list shows their names", o.pattern)
	}
	return p, nil
}

// worse reports whether this build's median is beyond the tolerance.
func (o outcome) worse() bool {
	if o.metric.higherIsBetter {
		return o.score.median < 1-tolerance
	}
	return o.score.median > 1+tolerance
}

// printComparison prints one table for all MTUs, and returns the rows that are worse.
func printComparison(w io.Writer, outcomes []outcome) (worse []string) {
	lines := [][]string{{"Row", "MTU", "This build", "The other", "Ratio", "95% interval", "Better is", "Worse"}}
	for _, o := range outcomes {
		better, verdict := "lower", ""
		if o.metric.higherIsBetter {
			better = "higher"
		}
		if o.worse() {
			verdict = "WORSE"
			worse = append(worse, fmt.Sprintf("%s at MTU %d", o.name, o.mtu))
		}
		lines = append(lines, []string{
			o.name, fmt.Sprint(o.mtu), o.metric.format(o.ours), o.metric.format(o.other),
			figure(o.score.median), o.score.interval(), better, verdict,
		})
	}
	fmt.Fprintf(w, "\n%s\nWorse by more than a tenth: %d of %d.", markdown(lines), len(worse), len(outcomes))
	if len(worse) > 0 {
		fmt.Fprintf(w, " They are %s.", strings.Join(worse, ", "))
	}
	fmt.Fprintln(w)
	return worse
}

// compare runs a plan from newComparison.
func (p plan) compare(out, progress io.Writer) error {
	p.printSkipped(progress)
	if len(p.unknown) > 0 {
		fmt.Fprintf(progress, "The other build cannot measure %s.\n", strings.Join(p.unknown, ", "))
	}
	if slices.Contains(p.unknown, "bw/cmctl") {
		fmt.Fprintf(progress, "Its cmctl would be %s.\n", p.otherCmctl())
	}
	if slices.ContainsFunc(p.unknown, func(name string) bool { return strings.HasPrefix(name, "dropin/") }) {
		fmt.Fprintf(progress, "Its C libraries would be in %s.\n", p.libraries(true))
	}
	var r report
	for _, mtu := range p.mtus {
		res, err := p.measure(mtu, progress)
		if err != nil {
			return err
		}
		p.record(&r, mtu, res)
	}
	if worse := printComparison(out, r.outcomes); p.strict && len(worse) > 0 {
		return errors.New("this build is worse than the other")
	}
	return nil
}
