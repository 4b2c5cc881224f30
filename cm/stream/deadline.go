package stream

import (
	"os"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

var errDeadline = temporary{cmerr.New(cmerr.Timeout, cmerr.PhaseData, "%w", os.ErrDeadlineExceeded)}

// A temporary is an error that leaves the stream usable. crypto/tls gives a connection
// up after any error that does not say so.
type temporary struct{ error }

func (e temporary) Unwrap() error { return e.error }
func (temporary) Timeout() bool   { return true }
func (temporary) Temporary() bool { return true }

// A deadline is that of one direction. Conn.mu guards it.
type deadline struct {
	at    time.Time   // zero for none
	timer *time.Timer // wakes the callers at that time; nil until it is needed
}

func (d *deadline) passed() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

func (d *deadline) set(c *Conn, at time.Time) {
	if d.at = at; d.timer != nil {
		d.timer.Stop()
	}
	if at.IsZero() {
		return
	}
	switch left := time.Until(at); {
	case left <= 0:
		c.wake()
	case d.timer != nil:
		d.timer.Reset(left)
	default:
		d.timer = time.AfterFunc(left, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			d.set(c, d.at) // it may have moved, and so may the wall clock
		})
	}
}

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

// SetReadDeadline makes present and future Reads fail from t on, with an error that matches
// [os.ErrDeadlineExceeded]. That loses nothing, and a later deadline lets them work again.
// The zero time means none.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readDeadline) }

// SetWriteDeadline is like [Conn.SetReadDeadline], for Writes.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", errClosed)
	}
	for _, d := range deadlines {
		d.set(c, t)
	}
	return nil
}
