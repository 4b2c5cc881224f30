package poll

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/deadline"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// An end is a socket whose handler counts the bytes that a test sends it.
type end struct {
	*Socket
	far    int
	waitOn *Source
	lost   chan error

	mu     sync.Mutex
	got    int
	waiter *Waiter
}

func newEnd(t *testing.T, own func(int) *Socket) *end {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	labtest.Check(t, err)
	e := &end{Socket: own(fds[0]), far: fds[1], lost: make(chan error, 1)}
	t.Cleanup(func() { e.close(); unix.Close(e.far) })
	return e
}

func served(t *testing.T, g *Group) *end {
	e := newEnd(t, NewSocket)
	e.serve(t, g, false)
	return e
}

func (e *end) serve(t *testing.T, g *Group, patient bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	e.waitOn, err = e.Serve(e, g, patient)
	labtest.Check(t, err)
}

func (e *end) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.Close()
}

func (e *end) Lost(cause error) { e.lost <- cause }

func (e *end) Ready(Readiness) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		n, _ := e.Read(make([]byte, 64))
		if e.got += n; n > 0 && e.waiter != nil {
			e.waiter.Wake()
		}
	}
}

// Step takes one byte, as a handshake takes one frame.
func (e *end) Step() Readiness {
	if n, _ := e.Read(make([]byte, 1)); n == 0 {
		return Readable
	}
	return 0
}

func (e *end) send() { _, _ = unix.Write(e.far, []byte{0}) }

// wait sends a byte, if it is to, and waits for one.
func (e *end) wait(ctx context.Context, send bool) bool {
	w := NewWaiter()
	e.mu.Lock()
	e.waiter = w
	e.mu.Unlock()
	if send {
		e.send()
	}
	e.waitOn.Wait(ctx, w, 0)
	e.mu.Lock()
	defer e.mu.Unlock()
	defer w.Free()
	e.waiter = nil
	return w.Woken()
}

// servedUnattended checks that a byte is taken although nobody waits for it.
func (e *end) servedUnattended(t *testing.T) {
	t.Helper()
	count := func() int { e.mu.Lock(); defer e.mu.Unlock(); return e.got }
	before := count()
	e.send()
	eventually(t, "the background to read", func() bool { return count() > before })
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

// takeBells makes every waiter park until the test ends.
func takeBells(t *testing.T) *poller {
	p, err := holdBackground()
	labtest.Check(t, err)
	t.Cleanup(releaseBackground)
	for range p.bells {
		var b *bell
		eventually(t, "a bell", func() bool { b = p.bells.lend(deadline.Now()); return b != nil })
		t.Cleanup(b.giveBack)
	}
	return p
}

// settleIn waits until e is kept for so long that the kernel's set has let it go.
func (e *end) settleIn(t *testing.T) {
	t.Helper()
	ctx := patient(t)
	for left := false; !left; {
		if !e.wait(ctx, true) {
			t.Fatal("the socket never left the kernel's set")
		}
		e.source.mu.Lock()
		left = !e.source.entered
		e.source.mu.Unlock()
	}
}

func TestAKeptSocketGoesBackToTheBackground(t *testing.T) {
	labtest.CheckLeaks(t)
	for _, g := range []*Group{nil, new(Group)} {
		e := served(t, g)
		for range 3 {
			e.settleIn(t)
			e.servedUnattended(t)
		}
	}
}

func TestAGroupGrowsAndShrinksUnderItsWaiter(t *testing.T) {
	labtest.CheckLeaks(t)
	ctx, g := patient(t), new(Group)
	first := served(t, g)
	for range 20 {
		first.settleIn(t)
		second := served(t, g)
		if !first.wait(ctx, true) || !second.wait(ctx, true) {
			t.Fatal("a member of two was not served")
		}
		woken := make(chan bool)
		go func() { woken <- second.wait(ctx, false) }()
		eventually(t, "the waiter", func() bool { second.mu.Lock(); defer second.mu.Unlock(); return second.waiter != nil })
		first.close()
		if second.send(); !<-woken {
			t.Fatal("the member that was left was not served")
		}
		first = second
	}
	first.servedUnattended(t)
}

func TestAWaiterOnAGroupOfOneIsCountedOnceThatGrows(t *testing.T) {
	ctx, g := patient(t), new(Group)
	first, woken := served(t, g), make(chan bool)
	go func() { woken <- first.wait(ctx, false) }()
	eventually(t, "a sleeper", func() bool { return first.source.sleeper.Load() != nil })
	served(t, g)
	eventually(t, "it to park", func() bool { return g.demand.parked.Load() == 1 })
	if first.send(); !<-woken {
		t.Error("the waiter was not served")
	}
}

func TestARefusalToWatchAgainIsReported(t *testing.T) {
	e := served(t, nil)
	// The kernel refuses a descriptor that its set has already.
	for taken := false; !taken; {
		e.settleIn(t)
		taken = unix.EpollCtl(e.source.poller.set.fd, unix.EPOLL_CTL_ADD, e.FD(), &unix.EpollEvent{Fd: -1}) == nil
	}
	select {
	case err := <-e.lost:
		if !errors.Is(err, unix.EEXIST) {
			t.Errorf("got %v", err)
		}
	case <-patient(t).Done():
		t.Error("the engine was not told")
	}
}

func TestAnIdleWaiterGivesItsThreadToANewcomer(t *testing.T) {
	ctx, cancel := context.WithCancel(patient(t))
	var waiters sync.WaitGroup
	newcomer := served(t, nil)
	for range newcomer.source.poller.bells {
		idle := served(t, nil)
		waiters.Go(func() { idle.wait(ctx, false) })
		eventually(t, "a sleeper", func() bool { return idle.source.sleeper.Load() != nil })
	}
	waiters.Go(func() {
		for newcomer.wait(ctx, false) {
			continue
		}
	})
	eventually(t, "the newcomer to sleep in the kernel", func() bool {
		defer newcomer.send()
		return newcomer.source.sleeper.Load() != nil
	})
	cancel()
	waiters.Wait()
}

func TestDriveLeavesTheRestToTheEngine(t *testing.T) {
	for name, own := range map[string]func(int) *Socket{"private": NewSocket, "adopted": Adopt} {
		for _, parked := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", parked ", parked), func(t *testing.T) {
				labtest.CheckLeaks(t)
				if parked {
					takeBells(t)
				}
				for _, g := range []*Group{nil, new(Group)} {
					e, ctx := newEnd(t, own), patient(t)
					time.AfterFunc(time.Millisecond, func() { _, _ = unix.Write(e.far, []byte{0, 0}) })
					labtest.Check(t, errors.Join(e.Drive(ctx, Readable, e), ctx.Err()))
					if parked {
						eventually(t, "the background to leave the byte alone", func() bool { return e.source.wants() == 0 })
					}
					e.serve(t, g, true)
					eventually(t, "the second byte", func() bool { e.mu.Lock(); defer e.mu.Unlock(); return e.got == 1 })
				}
			})
		}
	}
}

func TestDriveEndsWithEveryKindOfContext(t *testing.T) {
	for _, parked := range []bool{false, true} {
		if parked {
			takeBells(t)
		}
		standard, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var expiring, cancelled, child deadline.Context
		expiring.Begin(t.Context(), 20*time.Millisecond)
		cancelled.Begin(t.Context(), 0)
		child.Begin(&cancelled, time.Hour)
		defer child.Cancel(nil)
		time.AfterFunc(40*time.Millisecond, func() { cancelled.Cancel(nil) })
		for _, ctx := range []context.Context{standard, &expiring, &child} {
			for _, e := range []*end{newEnd(t, NewSocket), newEnd(t, Adopt)} {
				if err := e.Drive(ctx, Readable, e); err != nil || ctx.Err() == nil {
					t.Errorf("parked %v: Drive gave %v while %T has %v", parked, err, ctx, ctx.Err())
				}
			}
		}
	}
}

func TestTheRelayServesACrowdAndYieldsToUnattendedWork(t *testing.T) {
	labtest.CheckLeaks(t)
	p, bystander := takeBells(t), served(t, nil)
	gather := func() (disperse func()) {
		ctx, cancel := context.WithCancel(patient(t))
		var waiters sync.WaitGroup
		for range 4 * crowdSize {
			e := served(t, nil)
			waiters.Go(func() {
				for e.wait(ctx, true) && ctx.Err() == nil {
					continue
				}
			})
		}
		eventually(t, "the relay to start", p.relaying.Load)
		return func() { cancel(); waiters.Wait() }
	}
	stopped := func() bool { return !p.relaying.Load() }

	gather()()
	eventually(t, "an idle relay to end", stopped)
	bystander.servedUnattended(t)

	gather()()
	for ctx := patient(t); !stopped(); bystander.Watch(Readable | Writable) { // work without end, and without waiters
		labtest.Check(t, ctx.Err())
		runtime.Gosched()
	}
	bystander.Watch(Readable)

	defer gather()()
	bystander.servedUnattended(t)
	bystander.waitOn.ExpectUnattended()
	eventually(t, "the relay to give way", stopped)
	bystander.servedUnattended(t)
	eventually(t, "the relay to resume", p.relaying.Load)
}
