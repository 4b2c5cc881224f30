//go:build dropin

package main

// #include "callbacks.h"
import "C"

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/internal/fault"
)

// The files fault*.go carry out WARPCM_FAIL, which docs/testing.md describes. This one has
// the counting, the log, and the calls that fail with an errno.

// faults is nil unless WARPCM_FAIL names a fault. It is set by coreStart, and never changes.
// The injector's methods do nothing on nil, except where they say that it must not be.
var faults *injector

type injector struct {
	start time.Time

	mu   sync.Mutex // held for plan.Next
	plan *fault.Plan

	outage atomic.Pointer[chan struct{}] // nil while the port is up; closed when it comes back
}

// startFaults reads WARPCM_FAIL, and starts its clock.
func startFaults(text string) error {
	rules, err := fault.Parse(text)
	if err != nil {
		printf("WARPCM_FAIL: %v", err)
		return invalid("WARPCM_FAIL is not valid")
	}
	if len(rules) == 0 {
		return nil
	}
	plan := fault.NewPlan(rules)
	if plan.Has(fault.Send) || plan.Has(fault.Cut) || plan.Has(fault.PortDown) {
		settings.confirmSends = true // or a Send that was lost could have completed with success
	}
	faults = &injector{start: time.Now(), plan: plan}
	faults.scheduleOutages()
	return nil
}

// printf writes a line whether WARPCM_LOG is set or not.
func printf(format string, args ...any) {
	line := fmt.Appendf(nil, format+"\x00", args...)
	C.call_log(verbsCallbacks, cast[C.char](&line[0]))
}

// logFault tells of a fault, and of the SPEC that asked for it.
func logFault(spec, format string, args ...any) {
	printf("fault: %s (--fail %s)", fmt.Sprintf(format, args...), spec)
}

// next counts an occasion. f must not be nil.
func (f *injector) next(point fault.Point) []fault.Hit {
	if !f.plan.Has(point) {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.plan.Next(point, time.Since(f.start))
}

// decide counts an occasion and logs its faults. Delays add up, and the first failure wins. If
// the failure comes about in a way of its own, instead says how. f must not be nil.
func (f *injector) decide(point fault.Point, instead string) (delay time.Duration, failure fault.Failure) {
	for _, hit := range f.next(point) {
		if delay += hit.Delay; hit.Delay > 0 {
			logFault(hit.Text, "%s #%d is delayed by %v", point, hit.N, hit.Delay)
		}
		if hit.Failure.Value == 0 || failure.Value != 0 {
			continue
		}
		if failure = hit.Failure; instead != "" {
			logFault(hit.Text, "%s #%d %s", point, hit.N, instead)
		} else {
			logFault(hit.Text, "%s #%d fails with %s", point, hit.N, failure.Name)
		}
	}
	return delay, failure
}

// call counts a call, waits out its delay, and returns the error that it is to fail with.
func (f *injector) call(point fault.Point) error {
	if f == nil {
		return nil
	}
	delay, failure := f.decide(point, "")
	time.Sleep(delay)
	return errnoError(failure)
}

func errnoError(failure fault.Failure) error {
	if failure.Value == 0 {
		return nil
	}
	return refuse(syscall.Errno(failure.Value), "%s was injected", failure.Name)
}
