package poll

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A leadership is the right of one waiting caller to stand in for the dispatcher.
type leadership struct {
	taken atomic.Bool // since the dispatcher last slept

	mu      sync.Mutex // held by the leader; guards the fields below
	sleeper sleeper

	done   <-chan struct{} // of the latest leader's context
	detach func() bool     // not nil while that context's end wakes the leader
}

// Lead lets a caller that is about to block watch the sockets itself, so that its
// message wakes no thread but its own. It returns when f is set or ctx ends. It
// returns sooner if another caller leads, if callers of Drive are being woken, or once
// it has been woken for work that does not serve owner. The caller then waits in its own way.
func Lead(ctx context.Context, f *Flag, owner any) {
	p := current.Load()
	if !p.acquire() {
		return
	}
	if l := &p.leadership; p.wokenTasks.Load() == 0 && l.mu.TryLock() {
		p.lead(ctx, f, owner)
		l.mu.Unlock()
		p.startWorkers()
	}
	p.release()
}

func (p *poller) lead(ctx context.Context, f *Flag, owner any) {
	l := &p.leadership
	if !l.taken.Load() {
		l.taken.Store(true)
	}
	// Following a context allocates, so one that is used again stays followed. One that
	// is used once is not left to wake a later leader.
	if done := ctx.Done(); done != l.done {
		l.unfollow()
		l.done = done
		defer l.unfollow()
	}
	if l.done != nil && l.detach == nil {
		l.detach = context.AfterFunc(ctx, p.waker)
	}
	p.watchMainSet(0)
	defer p.watchMainSet(unix.EPOLLIN)
	for own := true; own && !f.IsSet() && ctx.Err() == nil; {
		var events []unix.EpollEvent
		if f.leader.Store(p); p.queued.Load() > 0 {
			events = Pending(int(p.set), l.sleeper.batch[:])
		} else if !f.IsSet() {
			events = l.sleeper.sleep(p.cores.Load() > 1)
		}
		if f.leader.Store(nil); p.report(events) {
			p.clearWake()
		}
		own = p.serveFor(owner, f) && p.wokenTasks.Load() == 0 && current.Load() == p
	}
}

// watchMainSet sets the events of the main set that wake the dispatcher.
func (p *poller) watchMainSet(events uint32) {
	_ = p.dispatcher.set.control(unix.EPOLL_CTL_MOD, int(p.set), events, mainSetID) // changing a member cannot fail
}

func (l *leadership) unfollow() {
	if l.detach != nil {
		l.detach()
		l.detach = nil
	}
}
