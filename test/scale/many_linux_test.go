//go:build scale

package scale

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// runHolder makes args[1] connections to the echo server at args[0]. Its steps:
// start; connect and exchange a message on each; exchange again; close.
func runHolder(ctx context.Context, m *cm.Manager, args []string) error {
	n, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	conns := make([]*cm.Conn, n)
	each := func(f func(i int) error) error {
		var group errgroup.Group
		group.SetLimit(16)
		for i := range conns {
			group.Go(func() error { return f(i) })
		}
		return group.Wait()
	}
	greet := func(i int) error { return exchange(ctx, conns[i], fmt.Sprint(i), fmt.Sprint(i)) }

	steps := newStepper()
	for _, step := range []func(i int) error{
		func(int) error { return nil },
		func(i int) (err error) {
			if conns[i], err = m.Dial(ctx, args[0], cm.Params{}); err != nil {
				return err
			}
			return greet(i)
		},
		greet,
		func(i int) error { return conns[i].Close() },
	} {
		if err := each(step); err != nil {
			return err
		}
		if err := steps.next(); err != nil {
			return err
		}
	}
	return nil
}

// A cost is what one connection takes, on one side.
type cost struct {
	cpu  time.Duration
	live int64
}

// hold has one process make n connections to another, and returns their cost in
// each.
func hold(t *testing.T, n int, daemonIn way) (costs [2]cost) {
	hosts := [2]*labtest.Host{labtest.NewHost(t, "dialer"), labtest.NewHost(t, "listener")}
	labtest.Pair(hosts[0], hosts[1], 1500)
	var daemons [2]*labtest.Process
	var sockets [2]string
	for i, h := range hosts {
		daemons[i], sockets[i] = daemonIn(t, h)
	}
	roles := [2]*role{
		startRole(t, hosts[0], "holder", sockets[0], "192.0.2.2"+listenAddr, fmt.Sprint(n)),
		startRole(t, hosts[1], "echo", sockets[1]),
	}
	// The echo server's step ends on its cue, so it spans the holder's.
	step := func() [2]report {
		roles[0].cue()
		first := roles[0].report()
		roles[1].cue()
		return [2]report{first, roles[1].report()}
	}
	before := [2]report{roles[0].report(), roles[1].report()}
	held := step()
	t.Logf("%d connections in %v", n, held[0].Elapsed.Round(time.Millisecond))
	for i, h := range hosts {
		costs[i] = cost{(held[i].CPU - before[i].CPU) / time.Duration(n), (held[i].Live - before[i].Live) / int64(n)}
		t.Logf("%s: %s resident, %d goroutines, %d descriptors; for each connection %d bytes live and %v of CPU",
			h.Name, mib(held[i].Resident), held[i].Goroutines, held[i].Descriptors, costs[i].live, costs[i].cpu.Round(time.Microsecond))
		if held[i].Descriptors < n {
			t.Errorf("the %s holds only %d descriptors", h.Name, held[i].Descriptors)
		}
		if daemons[i] != nil {
			f := footprintOfProcess(t, daemons[i])
			t.Logf("%s's daemon: %s resident, %d descriptors", h.Name, mib(f.Resident), f.Descriptors)
		}
	}
	step() // all are still alive
	t.Logf("closed in %v", step()[0].Elapsed.Round(time.Millisecond))
	roles[0].cue()
	roles[0].Succeed()
	return costs
}

// Time is judged as CPU time, which other work on the machine hardly changes.
// A cost that grew with the number of connections would be ten times as high.
func TestManyConnections(t *testing.T) {
	bothWays(t, func(t *testing.T, daemonIn way) {
		var few, many [2]cost
		if !t.Run("1000", func(t *testing.T) { few = hold(t, 1000, daemonIn) }) ||
			!t.Run("10000", func(t *testing.T) { many = hold(t, 10_000, daemonIn) }) {
			return
		}
		for i, side := range []string{"dialer", "listener"} {
			if many[i].cpu > 2*few[i].cpu || many[i].live > few[i].live*5/4 {
				t.Errorf("a connection costs the %s %+v among 10,000, but %+v among 1,000", side, many[i], few[i])
			}
		}
	})
}
