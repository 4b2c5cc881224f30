package client_test

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/resolver"
)

func TestConnectionsAndListenersOutliveTheDaemon(t *testing.T) {
	labtest.CheckLeaks(t)
	r := newRig(t)
	m, outside := r.manager(), r.embedded()
	wildcard := must(m.Listen(r.ctx, ":0", cm.ListenConfig{}))(t)
	bound := must(must(m.Bind(r.ctx, "127.0.0.1:0", cm.BindConfig{}))(t).Listen(r.ctx, cm.ListenConfig{}))(t)
	active, passive := r.connect(m, bound) // which keeps the port in use

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL} {
		closedMeanwhile := must(m.Listen(r.ctx, ":0", cm.ListenConfig{}))(t)
		dialed := r.dial(m, bound.Addr().String())
		unanswered := must(bound.Next(r.ctx))(t)
		waiting := make(chan error, 1)
		go func() {
			req, err := wildcard.Next(r.ctx)
			if err == nil {
				err = req.Reject(nil)
			}
			waiting <- err
		}()

		labtest.Check(t, r.daemon.Signal(signal))
		<-r.daemon.Done()
		r.exchange(active, passive)
		wantError(t, errorOf(dialed()), cmerr.NoDaemon)
		wantError(t, errorOf(unanswered.Accept(r.ctx, cm.Params{})), cmerr.NoDaemon)
		wantError(t, errorOf(m.Dial(r.ctx, "127.0.0.1:1", cm.Params{})), cmerr.NoDaemon)
		wantError(t, errorOf(m.Ports(r.ctx)), cmerr.NoDaemon)
		labtest.Check(t, closedMeanwhile.Close())

		// The manager comes back by itself, without a call to prompt it.
		r.start()
		r.awaitKinds(map[client.Kind]int{client.KindListener: 2, client.KindHandedOff: 2})
		wantError(t, errorOf(outside.Dial(r.ctx, netip.AddrPortFrom(netip.IPv6Loopback(), wildcard.Addr().Port()).String(), cm.Params{})), cmerr.Rejected)
		labtest.Check(t, <-waiting)
		r.exchange(active, passive)
	}

	// A call that finds the daemon back finds the listeners back too.
	r.daemon.Kill()
	wantError(t, errorOf(m.Ports(r.ctx)), cmerr.NoDaemon)
	r.start()
	a, b := r.connect(m, bound)
	labtest.Check(t, errors.Join(a.Close(), b.Close()))

	for _, c := range r.awaitKinds(map[client.Kind]int{client.KindListener: 2, client.KindHandedOff: 2}) {
		if c.Local == active.LocalAddr() {
			labtest.Check(t, r.admin().Disconnect(r.ctx, c.ID))
		}
	}
	wantError(t, errorOf(passive.RecvMessage(r.ctx)), io.EOF)
	labtest.Check(t, m.Close())
	if list := must(r.admin().Connections(r.ctx))(t); len(list) != 0 {
		t.Errorf("after Close the daemon still holds %+v", list)
	}
}

func TestAListenerThatCannotBeRestored(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		labtest.Pair(self, labtest.NewHost(t, "peer"), 1500)
		r := newRig(t)
		m := r.manager()
		removed := make(chan string, 8)
		m.WatchPorts(func(e resolver.PortEvent) {
			if e.Change == resolver.PortRemoved {
				removed <- e.Port.Name
			}
		})
		homeless := must(m.Listen(r.ctx, "192.0.2.1:0", cm.ListenConfig{}))(t)
		displaced := must(m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)

		r.daemon.Kill()
		labtest.Check(t, self.Netlink.LinkDel(self.Link("eth0")))
		self.Listen(displaced.Addr().String())
		r.start()
		if _, err := homeless.Next(r.ctx); r.ctx.Err() != nil || !errors.Is(err, syscall.EADDRNOTAVAIL) {
			t.Errorf("the listener whose address has gone gives %v", err)
		}
		wantError(t, errorOf(displaced.Next(r.ctx)), cmerr.InUse)
		if len(removed) != 1 || <-removed != "eth0" {
			t.Error("the manager did not learn that the port had vanished meanwhile")
		}
	})
}

func TestRestartsUnderLoadLeaveNothingBehind(t *testing.T) {
	labtest.CheckLeaks(t)
	r := newRig(t)
	m := r.manager()
	l := must(m.Listen(r.ctx, "127.0.0.1:7174", cm.ListenConfig{}))(t)
	var working sync.WaitGroup
	working.Go(func() {
		for req, err := l.Next(r.ctx); err == nil; req, err = l.Next(r.ctx) {
			working.Go(func() {
				if conn, err := req.Accept(r.ctx, cm.Params{}); err == nil {
					conn.Close()
				}
			})
		}
	})
	connected, stop := make(chan struct{}), make(chan struct{})
	var dialing sync.WaitGroup
	for range 8 {
		dialing.Go(func() {
			for r.ctx.Err() == nil {
				var report chan struct{}
				if conn, err := m.Dial(r.ctx, l.Addr().String(), cm.Params{}); err == nil {
					conn.Close()
					report = connected
				}
				if extra, err := m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{}); err == nil {
					extra.Close()
				}
				select {
				case <-stop:
					return
				case report <- struct{}{}:
				default:
				}
			}
		})
	}
	for range 5 {
		for range 20 {
			select {
			case <-connected:
			case <-r.ctx.Done():
				t.Fatal("connections are no longer being made")
			}
		}
		r.daemon.Kill()
		r.start()
	}
	close(stop)
	dialing.Wait()
	must(m.Ports(r.ctx))(t)
	r.awaitKinds(map[client.Kind]int{client.KindListener: 1})
	l.Close()
	working.Wait()
}

func TestTheFirstCallAfterARestartWorks(t *testing.T) {
	labtest.CheckLeaks(t)
	r := newRig(t)
	a, m := r.admin(), r.manager()
	calls := map[string]func() error{
		"Status":      func() error { return errorOf(a.Status(r.ctx)) },
		"Connections": func() error { return errorOf(a.Connections(r.ctx)) },
		"Watch":       func() error { return errorOf(a.Watch(r.ctx)) },
		"Ports":       func() error { return errorOf(m.Ports(r.ctx)) },
		"Disconnect": func() error {
			if err := a.Disconnect(r.ctx, 1); !errors.Is(err, cmerr.Invalid) { // which only a daemon can say
				return err
			}
			return nil
		},
	}
	for name, call := range calls {
		for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL} {
			w := must(a.Watch(r.ctx))(t)
			labtest.Check(t, r.daemon.Signal(signal))
			<-r.daemon.Done()
			wantError(t, errorOf(w.Next()), cmerr.NoDaemon)
			for range 3 * i { // each failure would lengthen a back-off
				wantError(t, call(), cmerr.NoDaemon)
			}
			r.start()
			if err := call(); err != nil {
				t.Errorf("%s after %v: %v", name, signal, err)
			}
		}
	}
	labtest.Check(t, a.Close())
	wantError(t, errorOf(a.Status(r.ctx)), cmerr.Closed)
}

// A daemon gives up its socket as it begins to stop, and the next one may start at once.
func TestAnAdminFollowsTheSocket(t *testing.T) {
	labtest.CheckLeaks(t)
	r := newRig(t)
	a, first := r.admin(), r.daemon
	w := must(a.Watch(r.ctx))(t)
	labtest.Check(t, os.Remove(r.cfg.Socket))
	if pid := must(a.Status(r.ctx))(t).PID; pid != first.Pid() {
		t.Errorf("without a socket, the answer is from process %d", pid)
	}
	r.start()
	if pid := must(a.Status(r.ctx))(t).PID; pid != r.daemon.Pid() {
		t.Errorf("the answer is from process %d, not from the new daemon", pid)
	}
	first.Kill()
	wantError(t, errorOf(w.Next()), cmerr.NoDaemon) // not Closed: the watcher stayed with its daemon
}
