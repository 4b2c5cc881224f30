//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// A machine's speed drifts within a second, so many short samples give a narrower interval
// than a few long ones. Some contenders need long ones, and take part only in some rounds.
const (
	legRounds = 9 // how long a Go contender's processes last, so that no one process's luck decides a row
	longEvery = 3
)

// stretch returns how many times the usual length a spec's samples have.
func stretch(s load.Spec) int {
	_, isProgram := programs[s.Stack]
	switch {
	case s.Kind == load.Idle: // the CPU time of starting and ending one must be small beside what it looks for
		return 45
	case s.Kind == load.Mixed, s.Kind == load.Timers: // a percentile needs hundreds of operations, of a millisecond each
		return 15
	case isProgram, s.Long, s.Kind == load.Passive, s.Kind == load.Transfer, s.Stack == load.Hosted:
		return 4
	}
	return 1
}

func (l *lab) sampleLength(s load.Spec) time.Duration { return l.duration * time.Duration(stretch(s)) }

// results holds each spec's sample of each round, which is zero if it had no part in that.
// Two samples of one round form a pair.
type results map[load.Spec][]load.Sample

// race runs one heat.
func (l *lab) race(specs []load.Spec, into results) error {
	length := legRounds
	if l.profiles != "" {
		length = l.pairs // a profile is of one process
	}
	for _, spec := range specs {
		into[spec] = make([]load.Sample, l.pairs)
	}
	for first := 0; first < l.pairs; first += length {
		if err := l.runLeg(specs, first, min(first+length, l.pairs), into); err != nil {
			return err
		}
	}
	return nil
}

// runLeg runs some rounds with new processes. Each round has an order of its own,
// because a contender's speed depends a little on which ran before it.
func (l *lab) runLeg(specs []load.Spec, first, end int, into results) error {
	contenders := make([]contender, len(specs))
	for i, spec := range specs {
		c, err := l.start(spec)
		if err != nil {
			return fmt.Errorf("starting %v at MTU %d: %w", spec, l.mtu, err)
		}
		defer c.close()
		contenders[i] = c
	}
	for round := first; round < end; round++ {
		l.cores.awaitNear()
		for _, i := range rand.Perm(len(specs)) {
			if stretch(specs[i]) > 1 && round%longEvery != 0 {
				continue
			}
			s, err := contenders[i].sample()
			if err == nil && (s.Ops <= 0 || s.Elapsed <= 0) {
				err = fmt.Errorf("it reports %d operations in %v", s.Ops, s.Elapsed)
			}
			if err != nil {
				return fmt.Errorf("running %v at MTU %d: %w", specs[i], l.mtu, err)
			}
			into[specs[i]][round] = s
		}
	}
	return nil
}
