package transport

import (
	"context"
	"sync"
	"time"

	"github.com/warpcm/warpcm/internal/poll"
)

// A call is a blocking call that waits for its work request.
type call struct {
	done   poll.Flag     // set under the QP's lock
	asleep bool          // guarded by the QP's lock
	wake   chan struct{} // gets a token if it is done while asleep
}

var callPool = sync.Pool{New: func() any { return &call{wake: make(chan struct{}, 1)} }}

func newCall() *call { return callPool.Get().(*call) }

func (c *call) free() {
	c.done.Clear()
	callPool.Put(c)
}

// finish ends the wait. It is free if the caller did the work itself.
func (c *call) finish() {
	if c.done.Set(); c.asleep {
		c.wake <- struct{}{}
	}
}

// await releases qp.mu until c is done or ctx ends.
func (qp *QP) await(ctx context.Context, c *call) {
	if !c.done.IsSet() && !qp.config.Netpoll {
		qp.mu.Unlock()
		lead(ctx, &c.done, qp, qp.config.BusyPoll, qp, qp.config.busy())
		qp.mu.Lock()
	}
	if c.done.IsSet() {
		return
	}
	c.asleep = true
	qp.mu.Unlock()
	woken := sleep(ctx, c.wake)
	qp.mu.Lock()
	if c.asleep = false; !woken && c.done.IsSet() {
		<-c.wake
	}
}

// sleep waits for a token from wake, and reports false if ctx ends first.
func sleep(ctx context.Context, wake <-chan struct{}) bool {
	select {
	case <-wake:
		return true
	case <-ctx.Done():
		return false
	}
}

// lead does the socket work that done waits for, on the caller's goroutine, for as
// long as package poll lets it. It spins first, for up to spin, above all on likeliest.
func lead(ctx context.Context, done *poll.Flag, owner any, spin time.Duration, likeliest *QP, busy bool) {
	if spin > 0 {
		for start := now(); !done.IsSet() && ctx.Err() == nil && now()-start < spin; {
			if poll.Spin(); !done.IsSet() {
				likeliest.tryRead(spinTries)
			}
		}
	}
	if done.IsSet() {
		return
	}
	if busy {
		poll.StopSpinning()
	}
	poll.Lead(ctx, done, owner)
}

// A signal is something that happens once. Its channel is made only if somebody
// asks for it. Its owner's lock guards it.
type signal struct {
	ch    chan struct{}
	fired poll.Flag
}

func (s *signal) channel() <-chan struct{} {
	if s.ch == nil {
		if s.ch = make(chan struct{}); s.fired.IsSet() {
			close(s.ch)
		}
	}
	return s.ch
}

func (s *signal) fire() {
	if !s.fired.IsSet() && s.ch != nil {
		close(s.ch)
	}
	s.fired.Set()
}
