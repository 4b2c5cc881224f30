//go:build linux

package main

import (
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

func TestQPsOutput(t *testing.T) {
	run := trial{Spec: byNumber(200)}
	want := load.Sample{Ops: 200, Elapsed: 31 * time.Millisecond}
	if got, err := parseQPs(run, "200 31000\n"); err != nil || got != want {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}
	for _, bad := range []string{"", "200\n", "199 31000\n", "qps: failed\n"} {
		if got, err := parseQPs(run, bad); err == nil {
			t.Errorf("%q gave %+v", bad, got)
		}
	}
}

func TestQPsRun(t *testing.T) {
	if thing := lacks(byNumber(200)); thing != "" {
		labtest.Unavailable(t, "not installed: %s", thing)
	}
	smoke(t, `^dropin/qps$`, "-mtu", "1500")
}
