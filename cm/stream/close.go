package stream

import (
	"context"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

const (
	// closeTimeout is how long Close waits for the peer's TCP.
	closeTimeout = 5 * time.Second

	// lingerLimit is how long a closed stream goes on delivering what was written.
	lingerLimit = 10 * time.Minute

	// acknowledgePoll is how often a closer asks whether the peer's TCP has everything.
	// The kernel gives no sign of that, but a peer that is running closes in turn.
	acknowledgePoll = 10 * time.Millisecond
)

var errAborted = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the stream was aborted")

// CloseWrite ends this direction: the peer reads [io.EOF] after the bytes written so far,
// and can go on writing. It does not wait. A Write that is waiting fails.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	err, again := c.writeError(), c.writeClosed || c.peerClosed
	if again && !c.closed {
		c.mu.Unlock()
		return nil
	}
	c.writeClosed = true
	c.wake()
	c.mu.Unlock()
	if err != nil {
		return c.opError("close", err)
	}
	c.sendLast(halfClose)
	return nil
}

// sendLast posts m behind the last piece of any Write, which must have been told to stop.
func (c *Conn) sendLast(m message) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.qp.PostSend(controlRequest(m)); err != nil {
		c.abort(err)
	}
}

// Close ends the stream in both directions, and fails the calls that are waiting. Bytes that
// are not read yet are dropped. All that Write has accepted is still delivered.
//
// Close never waits for the peer's reader. It waits only until the peer's TCP has acknowledged
// those bytes and the end of the stream, so after nil the program may exit. If that takes over
// 5 seconds it returns a cmerr.Timeout error, and delivery goes on for up to 10 minutes, or
// until the manager is closed.
// Any other error means that the peer may lack some bytes, or that the stream was closed before.
func (c *Conn) Close() error {
	if !c.startClose() {
		return c.opError("close", errClosed)
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return c.awaitDelivery(ctx)
}

// Shutdown is like [Conn.Close], but waits for as long as ctx allows. It may follow
// Close or itself, and then reports on the same delivery.
func (c *Conn) Shutdown(ctx context.Context) error {
	c.startClose()
	return c.awaitDelivery(ctx)
}

// Abort resets the connection at once, so that the peer does not take the bytes so far
// for the whole stream. Some of them may be lost. It closes the stream too, and ends the
// delivery that follows a Close which has timed out.
func (c *Conn) Abort() {
	c.abort(errAborted)
	c.qp.Abort(errAborted) // the stream may have ended, and still be delivering
	c.startClose()
}

func (c *Conn) abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(cause)
}

// Done returns a channel that is closed when the connection is over, because either side
// has closed the stream or it has failed. Bytes that arrived before that can still be read.
func (c *Conn) Done() <-chan struct{} { return c.qp.Done() }

// Err returns nil until [Conn.Done] is closed, and then the reason. That matches
// [syscall.EPIPE] only if the peer closed the stream in order.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.ended == nil && c.qp.Err() != nil { // the last messages are on the CQ
		c.awaitPeer()
	}
	if c.ended == nil {
		return nil
	}
	return c.opError("wait", c.ended)
}

// startClose reports false if the stream was closed before.
func (c *Conn) startClose() (first bool) {
	c.closing.Do(func() {
		first = true
		c.mu.Lock()
		c.closed = true
		c.readDeadline.set(c, time.Time{})
		c.writeDeadline.set(c, time.Time{})
		c.wake()
		peerListens := c.ended == nil && !c.peerClosed
		c.mu.Unlock()
		if peerListens {
			c.sendLast(disconnect)
		}
		go c.linger()
	})
	return first
}

func (c *Conn) linger() {
	ctx, cancel := context.WithTimeout(context.Background(), lingerLimit)
	defer cancel()
	_ = c.qp.Shutdown(ctx) // Loss keeps the outcome
	_ = c.conn.Close()
}

// awaitDelivery returns nil once the peer's TCP has all that was written.
func (c *Conn) awaitDelivery(ctx context.Context) error {
	for !c.qp.Acknowledged() {
		if err := c.qp.Loss(); err != nil {
			return c.opError("close", err)
		}
		if err := ctx.Err(); err != nil {
			return c.opError("close", cmerr.Wrap(err, cmerr.PhaseData, "the peer has yet to acknowledge all that was written"))
		}
		pause, cancel := context.WithTimeout(ctx, acknowledgePoll)
		_ = c.qp.WaitClosed(pause)
		cancel()
	}
	return nil
}
