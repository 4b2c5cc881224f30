package stream

import (
	"context"
	"sync"

	"github.com/warpcm/warpcm/transport"
)

// waits is how a stream's callers wait, and who handles the peer's messages. Conn.mu guards it.
//
// One caller at a time waits on the receive CQ, so that a message wakes the goroutine that
// wants it and no other. A second caller waits for the first. While there is none, a message
// starts a goroutine, so that credits return although the application does nothing.
type waits struct {
	cq      *transport.CQ
	polling bool      // a caller waits on cq, and owns completions
	changed sync.Cond // for the other callers

	ctx        context.Context // of all waits on a CQ; nil until one needs it
	interrupt  context.CancelFunc
	background func() // given to the CQ; kept so that using it allocates nothing

	completions [receives + 1]transport.Completion // all that the CQ can hold, with its End
	posts       [receives]transport.RecvWR
}

func (c *Conn) initWaits() {
	c.cq, c.changed.L = transport.NewCQ(0), &c.mu
	c.background = func() { go c.serve() }
}

// awaitPeer waits for the peer's next messages, or for wake. It releases c.mu meanwhile.
func (c *Conn) awaitPeer() {
	if c.polling {
		c.changed.Wait()
		return
	}
	c.polling = true
	c.cq.OnNext(false, nil)
	c.handle(c.waitOn(c.cq, c.completions[:]))
	c.polling = false
	c.watchInBackground()
	c.changed.Broadcast()
}

// waitOn returns cq's next completions in out, or none after wake. It releases c.mu meanwhile.
func (c *Conn) waitOn(cq *transport.CQ, out []transport.Completion) []transport.Completion {
	if c.ctx == nil {
		c.ctx, c.interrupt = context.WithCancel(context.Background())
	}
	ctx := c.ctx
	c.mu.Unlock()
	defer c.mu.Lock()
	n, _ := cq.Wait(ctx, out) // only wake makes it fail
	return out[:n]
}

// wake makes every caller that waits look at the stream's state again.
func (c *Conn) wake() {
	if c.ctx != nil {
		c.interrupt()
		c.ctx = nil
	}
	c.changed.Broadcast()
}

// watchInBackground handles the messages that are here, and has serve called for the next.
func (c *Conn) watchInBackground() {
	c.cq.OnNext(false, c.background)
	if n := c.cq.Take(c.completions[:]); n > 0 {
		c.handle(c.completions[:n])
	}
}

func (c *Conn) serve() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.polling {
		c.watchInBackground()
	}
}
