package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/internal/poll"
)

// A call is a blocking call that waits for its work request.
type call struct {
	done   atomic.Bool   // set under the QP's lock
	asleep bool          // guarded by the QP's lock
	wake   chan struct{} // gets a token if it is done while asleep
}

var callPool = sync.Pool{New: func() any { return &call{wake: make(chan struct{}, 1)} }}

func newCall() *call { return callPool.Get().(*call) }

func (c *call) free() {
	c.done.Store(false)
	callPool.Put(c)
}

// finish ends the wait. It is free if the caller did the work itself.
func (c *call) finish() {
	if c.done.Store(true); c.asleep {
		c.wake <- struct{}{}
	}
}

// await releases qp.mu until c is done or ctx ends.
func (qp *QP) await(ctx context.Context, c *call) {
	if limit := qp.config.BusyPoll; limit > 0 && !c.done.Load() {
		qp.mu.Unlock()
		spin(ctx, limit, qp, c.done.Load)
		qp.mu.Lock()
	}
	if c.done.Load() {
		return
	}
	c.asleep = true
	qp.mu.Unlock()
	woken := qp.sleep(ctx, c.wake)
	qp.mu.Lock()
	if c.asleep = false; !woken && c.done.Load() {
		<-c.wake
	}
}

func (qp *QP) sleep(ctx context.Context, wake <-chan struct{}) bool {
	if qp.config.busy() {
		poll.StopSpinning()
	}
	return sleep(ctx, wake)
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

// spin polls the busy sockets, and above all that of likeliest, until done or for
// up to limit.
func spin(ctx context.Context, limit time.Duration, likeliest *QP, done func() bool) {
	for start := now(); !done() && ctx.Err() == nil && now()-start < limit; {
		if poll.Spin(); !done() {
			likeliest.probe(spinTries)
		}
	}
}

// A signal is something that happens once. Its channel is made only if somebody
// asks for it. Its owner's lock guards it.
type signal struct {
	ch    chan struct{}
	fired bool
}

func (s *signal) channel() <-chan struct{} {
	if s.ch == nil {
		if s.ch = make(chan struct{}); s.fired {
			close(s.ch)
		}
	}
	return s.ch
}

func (s *signal) fire() {
	if !s.fired && s.ch != nil {
		close(s.ch)
	}
	s.fired = true
}
