package cm_test

import (
	"io"
	"runtime/metrics"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func goroutinesStarted() uint64 {
	sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// Each goroutine that starts may wake a thread, which costs more than a handshake's system calls.
func TestCostOfAConnection(t *testing.T) {
	const (
		connections    = 200
		maxAllocations = 80 // at both ends together
	)
	labtest.Run(t, func(t *testing.T, _ *labtest.Host) {
		r := newRig(t, openLocal)
		l := r.listen(cm.ListenConfig{})
		served := background(func() (_ struct{}, err error) {
			for i := 0; i <= connections && err == nil; i++ {
				var c *cm.Conn
				if c, err = r.next(l).Accept(r.ctx, cm.Params{}); err == nil {
					err = c.Close()
				}
			}
			return struct{}{}, err
		})
		address, before := l.Addr().String(), goroutinesStarted()
		allocations := testing.AllocsPerRun(connections, func() {
			c, err := r.m.Dial(r.ctx, address, cm.Params{})
			r.ok(err)
			if _, err := c.Recv(r.ctx, nil); err != io.EOF { //nolint:errorlint // it is never wrapped
				t.Fatalf("got %v, want the peer's close", err)
			}
			r.ok(c.Close())
		})
		r.ok(errOf(served()))
		started := goroutinesStarted() - before
		t.Logf("%v allocations each, and %d goroutines in all", allocations, started)
		if started >= connections { // a timer that expires starts one, as on a busy machine
			t.Errorf("%d connections started %d goroutines", connections, started)
		}
		if allocations > maxAllocations && !labtest.Race() { // under which pools drop things
			t.Errorf("a connection makes %v allocations, want at most %d", allocations, maxAllocations)
		}
	})
}
