package poll

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// A reader is a handler that takes whatever arrives, and sets a flag.
type reader struct {
	socket  *Socket
	peer    int
	got     Flag
	endless atomic.Bool // it always has more work
	turns   [2]atomic.Int64
	inTurn  func(Turn)

	mu     sync.Mutex // guards closed, since a turn may follow the close
	closed bool
}

func (*reader) Notify(Readiness)        {}
func (r *reader) Serves(owner any) bool { return owner == r }

func (r *reader) Run(turn Turn) bool {
	r.turns[turn].Add(1)
	if r.inTurn != nil {
		r.inTurn(turn)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return false
	}
	if n, _ := r.socket.Read(make([]byte, 64)); n > 0 {
		r.got.Set()
	}
	return r.endless.Load()
}

func socketPair(t *testing.T) (s *Socket, peer int) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	labtest.Check(t, err)
	s = NewSocket(fds[0])
	t.Cleanup(func() { labtest.Check(t, errors.Join(s.Close(), unix.Close(fds[1]))) })
	return s, fds[1]
}

func serve(t *testing.T, r *reader, mode Mode) *reader {
	r.socket, r.peer = socketPair(t)
	labtest.Check(t, r.socket.Serve(r, mode))
	t.Cleanup(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.closed = true
	})
	return r
}

func (r *reader) send(t *testing.T) {
	r.got.Clear()
	_, err := unix.Write(r.peer, []byte{1})
	labtest.Check(t, err)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if !holds() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}

// lead starts a leader, and returns once it sleeps. The channel is closed when it returns.
func lead(ctx context.Context, t *testing.T, f *Flag, owner any) <-chan struct{} {
	var done chan struct{}
	eventually(t, "a leader", func() bool { // an earlier test's work may send one away
		attempt := make(chan struct{})
		go func() {
			defer close(attempt)
			Lead(ctx, f, owner)
		}()
		select {
		case <-attempt:
			return false
		case <-time.After(4 * keepTime):
			done = attempt
			return true
		}
	})
	return done
}

func TestWhatEndsALead(t *testing.T) {
	for name, end := range map[string]func(own, other *reader, cancel func()){
		"its own socket":   func(own, _ *reader, _ func()) { own.send(t) },
		"another's socket": func(_, other *reader, _ func()) { other.send(t) },
		"its flag":         func(own, _ *reader, _ func()) { own.got.Set() },
		"its context":      func(_, _ *reader, cancel func()) { cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			own, other := serve(t, new(reader), Default), serve(t, new(reader), Default)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := lead(ctx, t, &own.got, own)
			end(own, other, cancel)
			select {
			case <-done:
			case <-time.After(labtest.Patience):
				t.Fatal("Lead has not returned")
			}
			other.send(t)
			eventually(t, "the dispatcher to take over", other.got.IsSet)
		})
	}
}

func TestEndlessWorkHoldsUpNoOtherSocket(t *testing.T) {
	for i := range 4 {
		led := i%2 == 1
		quiet, first := serve(t, new(reader), []Mode{Default, Netpoll}[i/2]), serve(t, new(reader), Default)
		all := []*reader{first}
		if led { // the leader gives its own socket turn after turn
			lead(t.Context(), t, new(Flag), first)
		}
		for len(all) < 3*runtime.GOMAXPROCS(0) && !led {
			all = append(all, serve(t, new(reader), Default))
		}
		for _, r := range all {
			r.endless.Store(true)
			r.send(t)
		}
		for _, r := range all {
			eventually(t, "long turns for each", func() bool { return r.turns[Long].Load() > 100 })
		}
		quiet.send(t)
		eventually(t, "the quiet socket's turn", quiet.got.IsSet)
		for _, r := range all {
			r.endless.Store(false)
		}
	}
}

// Each long turn ends only once the other has begun.
func TestLongTurnsRunInParallel(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	var begun atomic.Int32
	for range 2 {
		var once atomic.Bool
		r := serve(t, &reader{inTurn: func(turn Turn) {
			if turn == Long && !once.Swap(true) {
				for begun.Add(1); begun.Load() < 2 && t.Context().Err() == nil; {
					time.Sleep(time.Millisecond)
				}
			}
		}}, Default)
		r.endless.Store(true)
		r.send(t)
	}
	eventually(t, "two long turns at once", func() bool { return begun.Load() == 2 })
}

func TestBusySocketReturnsToTheDispatcher(t *testing.T) {
	r := serve(t, new(reader), Busy)
	for _, stop := range []func(){StopSpinning, func() {}} { // or the lease runs out
		Spin()
		stop()
		r.send(t)
		eventually(t, "a turn", r.got.IsSet)
	}
}

// The netpoller reports the set once, however many of its sockets are ready.
func TestEveryNetpollSocketGetsItsTurn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var all []*reader
	for range 2*len(eventBatch{}) + 1 {
		all = append(all, serve(t, new(reader), Netpoll))
	}
	for range 3 {
		for _, r := range all {
			r.send(t)
		}
		for _, r := range all {
			eventually(t, "a turn", r.got.IsSet)
		}
	}
}

// oneByte is a task that reads a byte, and leaves the rest.
type oneByte struct{ *Socket }

func (s oneByte) Step() Readiness {
	if n, _ := s.Read(make([]byte, 1)); n == 0 {
		return Readable
	}
	return 0
}

func TestDriveFindsInputThatAnEarlierOneLeft(t *testing.T) {
	s, peer := socketPair(t)
	_, err := unix.Write(peer, []byte{1, 2})
	labtest.Check(t, err)
	for i, limit := range []time.Duration{labtest.Patience, labtest.Patience, time.Millisecond} {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		if err := s.Drive(ctx, Readable, oneByte{s}); err != nil || (ctx.Err() != nil) != (i == 2) {
			t.Errorf("call %d: %v, and its context: %v", i, err, ctx.Err())
		}
		cancel()
	}
}

func TestDrivesThatSleepAreWokenAndThenServed(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	var (
		drives  sync.WaitGroup
		readers [16]reader
	)
	for i := range readers {
		r := &readers[i]
		if r.socket, r.peer = socketPair(t); i%2 == 1 {
			r.socket.DriveByNetpoller()
		}
		drives.Go(func() {
			if err := errors.Join(r.socket.Drive(ctx, Readable, oneByte{r.socket}), ctx.Err()); err != nil {
				t.Errorf("drive %d: %v", i, err)
			}
		})
	}
	eventually(t, "a sleeper", func() bool { return readers[0].socket.asleep.Load() || readers[2].socket.asleep.Load() })
	for i := range readers {
		readers[i].send(t)
	}
	drives.Wait()

	for i := range readers {
		r := &readers[i]
		if labtest.Check(t, r.socket.Serve(r, Default)); r.socket.set != current.Load().set {
			t.Errorf("socket %d is not in the main set", i)
		}
		r.send(t)
		eventually(t, "a turn", r.got.IsSet)
		r.mu.Lock()
		r.closed = true
		r.mu.Unlock()
	}
	eventually(t, "callers to be let lead again", func() bool { return current.Load().wokenTasks.Load() == 0 })
}

func TestPollerEndsAfterTheLastSocket(t *testing.T) {
	var p *poller
	var done <-chan struct{}
	outer := t.Context()
	t.Run("with a socket", func(t *testing.T) {
		serve(t, new(reader), Netpoll)
		r := serve(t, new(reader), Busy)
		p, done = r.socket.poller, lead(outer, t, &r.got, r)
	})
	eventually(t, "its descriptors to close", func() bool { return p.users.Load() == 0 })
	<-done
}
