package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// While the daemon is away, attempts to attach start quick and slow down.
const (
	firstRetry = 10 * time.Millisecond
	lastRetry  = 500 * time.Millisecond
)

func (s *session) live() bool {
	select {
	case <-s.done:
		return false
	default:
		return true
	}
}

func (b *daemonBackend) latest() *session {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.session
}

// current returns a live session. If there is none it tries once to make one,
// so that a call succeeds as soon as the daemon is back.
func (b *daemonBackend) current(ctx context.Context) (*session, error) {
	if s := b.latest(); s != nil && s.live() && b.alive.Err() == nil {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout) // which includes the wait for others' attempts
	defer cancel()
	select {
	case b.attaching <- struct{}{}:
		defer func() { <-b.attaching }()
	case <-ctx.Done():
		return nil, cmerr.Wrap(ctx.Err(), cmerr.PhaseDaemon, "gave up waiting for the daemon at %s", b.socket)
	}
	if b.alive.Err() != nil {
		return nil, backend.ManagerClosed(cmerr.PhaseDaemon)
	}
	old := b.latest()
	if old != nil {
		if old.live() {
			return old, nil
		}
		old.running.Wait()
	}

	defer context.AfterFunc(b.alive, cancel)()
	var (
		s     *session
		ports []*pb.Port
	)
	err := dialFrom(b.netns, b.socket, func() (err error) { s, ports, err = attach(ctx, b.socket, b.registry); return err })
	if err != nil {
		if b.alive.Err() != nil {
			err = backend.ManagerClosed(cmerr.PhaseDaemon)
		}
		return nil, err
	}
	b.ports.Reset(rpc.Map(ports, new(rpc.Decoder).Port))
	s.start(func(m *pb.WatchEventsResponse) { b.ports.Apply(new(rpc.Decoder).PortEvent(m)) })
	b.restore(ctx, s)
	return s, nil
}

// restore gives a new session the listeners and connections of the earlier
// ones, and makes it the latest.
func (b *daemonBackend) restore(ctx context.Context, s *session) {
	// Waiting lets the call that found the daemon back rely on the listeners.
	var tried sync.WaitGroup
	for _, l := range b.openListeners() {
		tried.Add(1)
		b.background.Go(func() { l.restore(s, sync.OnceFunc(tried.Done)) })
	}
	allTried := make(chan struct{})
	b.background.Go(func() { tried.Wait(); close(allTried) })
	select {
	case <-allTried:
	case <-ctx.Done():
	}

	b.mu.Lock()
	b.session = s
	listeners, trackers := slices.Collect(maps.Keys(b.listeners)), slices.Collect(maps.Keys(b.trackers))
	b.mu.Unlock()
	for _, l := range listeners { // any that an old session confirmed meanwhile
		b.background.Go(func() { l.restore(s, func() {}) })
	}
	for _, t := range trackers {
		t.restore(s)
	}
}

// keepAttached attaches again whenever the daemon has gone, until Close.
func (b *daemonBackend) keepAttached() {
	delay := firstRetry
	for {
		s, since := b.latest(), time.Now()
		select {
		case <-s.done:
		case <-b.alive.Done():
			return
		}
		if time.Since(since) > lastRetry {
			delay = firstRetry
		}
		select {
		case <-time.After(delay):
		case <-b.alive.Done():
			return
		}
		delay = min(2*delay, lastRetry)
		_, _ = b.current(b.alive) // the next call that needs the daemon reports why it is away
	}
}

func (b *daemonBackend) openListeners() []*listener {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.listeners))
}
