//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// A plan is what one run measures.
type plan struct {
	options
	rows    []row
	sweeps  []sweep
	skipped []string // rows and charts that need something that is not installed
	absent  []string // those things
	unknown []string // rows that the other build cannot measure
}

func newPlan(o options) (plan, error) {
	if o.against != "" {
		return newComparison(o)
	}
	p := plan{options: o}
	for _, r := range allRows() {
		if p.wants(r.name, r.specs()) {
			p.rows = append(p.rows, r)
		}
	}
	for _, s := range allSweeps() {
		if slices.Contains(o.mtus, targetMTU) && p.wants(s.name, s.specs()) {
			p.sweeps = append(p.sweeps, s)
		}
	}
	switch {
	case len(p.rows)+len(p.sweeps) > 0:
		if p.docs != "" && p.shortfall() == "" && !p.list {
			return p, checkPage(p.docs)
		}
		return p, nil
	case len(p.absent) > 0:
		return p, fmt.Errorf("nothing can be measured without %s", strings.Join(p.absent, " and "))
	}
	return p, fmt.Errorf("no row or chart matches %q; -list shows their names", o.pattern)
}

func (p *plan) wants(name string, specs []load.Spec) bool {
	if matches := p.pattern.MatchString(name); !matches || p.list {
		return matches
	}
	for _, s := range specs {
		if thing := lacks(s); thing != "" {
			p.skipped = append(p.skipped, name)
			if !slices.Contains(p.absent, thing) {
				p.absent = append(p.absent, thing)
			}
			return false
		}
	}
	return true
}

// lacks names something that a spec needs and this machine does not have, or returns "".
func lacks(s load.Spec) string {
	if s.Stack.IsPython() {
		if _, err := findPython(); err != nil {
			return fmt.Sprintf("Python with grpcio and protobuf (%v)", err)
		}
	}
	program, ok := programs[s.Stack]
	if !ok || s.Stack == load.Cmctl {
		return ""
	}
	switch s.Stack {
	case load.Perftest:
		program.name = perftestProgram(s)
	case load.Verbs:
		program.name = "cc"
	}
	if _, err := exec.LookPath(program.name); err != nil {
		return program.name
	}
	if s.Stack.UsesLibraries() {
		if err := makeLibraries("check"); err != nil {
			return fmt.Sprintf("what builds the C libraries (%v)", err)
		}
	}
	return ""
}

// rowsAt returns the rows to measure at an MTU. If the run has the targets' MTU,
// any other gets only the engine's bulk rows: the rest do not depend on it.
func (p plan) rowsAt(mtu int) []row {
	if mtu == targetMTU || !slices.Contains(p.mtus, targetMTU) {
		return p.rows
	}
	return slices.DeleteFunc(slices.Clone(p.rows), func(r row) bool {
		return r.ours != stream(load.Warpcm, r.ours.Op, large) && r.ours != noCRC(stream(load.Warpcm, r.ours.Op, large))
	})
}

func (p plan) specs(mtu int) []load.Spec {
	var specs []load.Spec
	for _, r := range p.rowsAt(mtu) {
		specs = append(specs, r.specs()...)
	}
	if mtu == targetMTU {
		for _, s := range p.sweeps {
			specs = append(specs, s.specs()...)
		}
	}
	return specs
}

// shortfall says why this run's figures are not fit to publish, if they are not.
func (p plan) shortfall() string {
	switch {
	case len(p.rows) < len(allRows()) || len(p.sweeps) < len(allSweeps()) || !slices.Equal(p.mtus, defaultMTUs):
		return "this was not a full run"
	case p.pairs < defaultPairs || p.duration < defaultDuration:
		return fmt.Sprintf("that takes at least %d pairs of %v", defaultPairs, defaultDuration)
	case p.profiles != "":
		return "profiling changes the figures"
	}
	return ""
}

func (p plan) printNames(w io.Writer) {
	for _, r := range p.rows {
		fmt.Fprintf(w, "%-20s %s\n", r.name, r.title)
	}
	for _, s := range p.sweeps {
		fmt.Fprintf(w, "%-20s %s\n", s.name, s.title)
	}
}

func (p plan) measure(mtu int, progress io.Writer) (results, error) {
	l, err := newLab(p.options, mtu)
	if err != nil {
		return nil, err
	}
	defer l.close()
	res, all := results{}, heats(p.specs(mtu))
	for i, specs := range all {
		start := time.Now()
		if err := l.race(specs, res); err != nil {
			return nil, err
		}
		fmt.Fprintf(progress, "MTU %d, heat %d of %d (%s) took %.0f s\n", mtu, i+1, len(all), describeHeat(specs[0]), time.Since(start).Seconds())
	}
	return res, nil
}

// record adds what was measured at one MTU to r.
func (p plan) record(r *report, mtu int, res results) {
	for _, row := range p.rowsAt(mtu) {
		r.outcomes = append(r.outcomes, row.judge(mtu, res))
	}
	if mtu == targetMTU {
		for _, s := range p.sweeps {
			r.plots = append(r.plots, s.plot(res))
		}
	}
}

func (p plan) printSkipped(progress io.Writer) {
	if len(p.absent) > 0 {
		fmt.Fprintf(progress, "Not installed: %s. Leaving out %s.\n", strings.Join(p.absent, ", "), strings.Join(p.skipped, ", "))
	}
}

func (p plan) execute(out, progress io.Writer) error {
	p.printSkipped(progress)
	r := report{machine: describeMachine(p.options)}
	for _, mtu := range p.mtus {
		res, err := p.measure(mtu, progress)
		if err != nil {
			return err
		}
		p.record(&r, mtu, res)
	}
	r.machine += " " + p.cores.String()
	r.print(out)

	if why := p.shortfall(); p.docs != "" && why != "" {
		fmt.Fprintf(progress, "%s is unchanged: %s.\n", p.docs, why)
	} else if p.docs != "" {
		if err := r.publish(p.docs); err != nil {
			return err
		}
		if p.docs == defaultPage {
			if err := r.publishHeadlines("README.md"); err != nil {
				return err
			}
		}
		fmt.Fprintf(progress, "Wrote %s and its charts.\n", p.docs)
	}
	if p.strict && (len(p.skipped) > 0 || slices.ContainsFunc(r.outcomes, outcome.notHeld)) {
		return errors.New("not every target was shown to hold")
	}
	return nil
}
