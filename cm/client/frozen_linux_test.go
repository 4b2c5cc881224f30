package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/resolver"
)

func (r *rig) freeze() {
	labtest.Check(r.t, r.daemon.Signal(syscall.SIGSTOP))
	labtest.Eventually(r.t, func() error {
		if stat := must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", r.daemon.Pid())))(r.t); !strings.Contains(string(stat), ") T ") {
			return errors.New("the daemon still runs")
		}
		return nil
	})
}

// allTimeOut makes the calls at once. Each must end with cmerr.Timeout, or with no error if
// it cannot have one.
func (r *rig) allTimeOut(calls map[string]func() error) {
	results := map[string]chan error{}
	for name, call := range calls {
		result := make(chan error, 1)
		results[name] = result
		go func() { result <- call() }()
	}
	for name, result := range results {
		select {
		case err := <-result:
			if cleanUp := strings.Contains(name, "Destroy") || strings.Contains(name, "Close"); !cleanUp && !errors.Is(err, cmerr.Timeout) {
				r.t.Errorf("%s: got %v, want a timeout", name, err)
			}
		case <-r.ctx.Done():
			r.t.Fatalf("%s has not returned", name)
		}
	}
}

func TestNoCallWaitsForEverForAFrozenDaemon(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, _ *labtest.Host) {
		const many = 100 // if so many waits of a second add up, they outlast the test's patience
		r, forever := newRig(t), context.Background()
		m, closing, admin, peer := r.manager(), r.manager(), r.admin(), r.embedded()
		loopback := netip.MustParseAddrPort("127.0.0.1:0")
		id := func() *rdmacm.ID { return must(rdmacm.CreateID(m, nil, nil))(t) }
		binding := must(m.Bind(r.ctx, loopback.String(), cm.BindConfig{}))(t)
		channel := rdmacm.CreateEventChannel()
		listeners := []*rdmacm.ID{id(), must(rdmacm.CreateID(m, channel, nil))(t)}
		for _, l := range listeners {
			labtest.Check(t, errors.Join(l.BindAddr(loopback), l.Listen(0)))
			for range many {
				r.dial(peer, l.LocalAddr().String())
			}
		}
		for range many {
			must(closing.Listen(r.ctx, loopback.String(), cm.ListenConfig{}))(t)
		}
		r.awaitKinds(map[client.Kind]int{client.KindListener: many + 2, client.KindRequest: 2 * many})

		r.freeze()
		client.SetLimits(time.Second)
		r.allTimeOut(map[string]func() error{
			"Open":              func() error { return errorOf(client.Open(forever, r.cfg)) },
			"OpenAdmin":         func() error { return errorOf(client.OpenAdmin(forever, r.cfg)) },
			"Resolve":           func() error { return errorOf(m.Resolve(forever, loopback.Addr(), resolver.Query{})) },
			"Ports":             func() error { return errorOf(m.Ports(forever)) },
			"Neighbors":         func() error { return errorOf(m.Neighbors(forever)) },
			"FlushNeighbors":    func() error { return errorOf(m.FlushNeighbors(forever, netip.Addr{})) },
			"Bind":              func() error { return errorOf(m.Bind(forever, loopback.String(), cm.BindConfig{})) },
			"Listen":            func() error { return errorOf(m.Listen(forever, loopback.String(), cm.ListenConfig{})) },
			"Binding.Listen":    func() error { return errorOf(binding.Listen(forever, cm.ListenConfig{})) },
			"Status":            func() error { return errorOf(admin.Status(forever)) },
			"Connections":       func() error { return errorOf(admin.Connections(forever)) },
			"Disconnect":        func() error { return admin.Disconnect(forever, 1) },
			"Watch":             func() error { return errorOf(admin.Watch(forever)) },
			"BindAddr":          func() error { return id().BindAddr(loopback) },
			"ID.Listen":         func() error { return id().Listen(0) },
			"ResolveAddr":       func() error { return id().ResolveAddr(netip.AddrPort{}, loopback, 0) },
			"ResolveAddr, from": func() error { return id().ResolveAddr(loopback, loopback, time.Millisecond) },
			"ID.Destroy":        func() error { listeners[0].Destroy(); return nil },
			"channel's Destroy": func() error { channel.Destroy(); return nil },
			"Manager.Close":     closing.Close,
		})

		// The daemon then frees all that was given up, and the manager works again.
		labtest.Check(t, r.daemon.Signal(syscall.SIGCONT))
		must(m.Ports(r.ctx))(t)
		listeners[1].Destroy()
		labtest.Eventually(t, func() error {
			if list, err := admin.Connections(r.ctx); err != nil || len(list) > 0 {
				return fmt.Errorf("the daemon holds %d things, or fails: %w", len(list), err)
			}
			return nil
		})
	})
}

// Bound sockets go to the daemon on a connection that holds only a few hundred.
func TestCallsEndWhenAFrozenDaemonTakesNoMoreSockets(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	m, calls := r.manager(), map[string]func() error{}
	for i := range 400 {
		b := must(m.Bind(r.ctx, "127.0.0.1:0", cm.BindConfig{}))(t)
		calls[fmt.Sprint("Dial ", i)] = func() error {
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			return errorOf(b.Dial(ctx, "127.0.0.1:1", cm.Params{}))
		}
	}
	r.freeze()
	r.allTimeOut(calls)
}

func TestADaemonWithoutDescriptorsSaysSo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pid := r.daemon.Pid()
	var usual unix.Rlimit
	labtest.Check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual))
	limit := uint64(len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)))(t)) + 20)
	labtest.Check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: usual.Max}, nil))
	refused := func(err error) {
		t.Helper()
		if !errors.Is(err, cmerr.Limit) || !errors.Is(err, syscall.EMFILE) || !strings.Contains(err.Error(), "run out of file descriptors") {
			t.Errorf("got %v", err)
		}
	}
	var admins []*client.Admin
	for range limit {
		a, err := client.OpenAdmin(r.ctx, r.cfg)
		if err != nil {
			refused(err)
			break
		}
		defer a.Close()
		admins = append(admins, a)
	}
	var crowd sync.WaitGroup
	for range 10 { // more than the daemon has in reserve
		crowd.Go(func() { refused(errorOf(client.OpenAdmin(r.ctx, r.cfg))) })
	}
	crowd.Wait()

	// With one descriptor free, a manager is refused the second that it needs.
	admins[0].Close()
	labtest.Eventually(t, func() error {
		for fd := range limit {
			if _, err := os.Lstat(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); err != nil {
				return nil
			}
		}
		return errors.New("the daemon has no descriptor free")
	})
	refused(errorOf(client.Open(r.ctx, r.cfg)))
	for _, a := range admins {
		a.Close()
	}
	labtest.Eventually(t, func() error {
		m, err := client.Open(r.ctx, r.cfg)
		if err != nil {
			return err
		}
		return m.Close()
	})
}
