package rdmap

import (
	"math"
	"time"
)

// A timer is one of the things that a Conn may be waiting for.
type timer uint8

const (
	firstSendTimer timer = iota // FirstSendDelay
	nudgeTimer                  // the next nudge
	stallTimer                  // RecvWait
	drainTimer                  // drainTimeout
	holdTimer                   // holdLimit
	finTimer                    // CloseTimeout, from the end of the work to the peer's FIN
	closeTimer                  // CloseTimeout, from the call of Close
	timerCount
)

// timers holds when each is due, or 0 if it is stopped.
type timers struct {
	due  [timerCount]time.Duration
	next time.Duration // no timer is due sooner; 0 if none has been started
}

func (c *Conn) startTimer(t timer, d time.Duration) {
	now := c.host.Now()
	c.timers.set(t, now+min(max(d, 1), math.MaxInt64-now))
}

func (c *Conn) stopTimer(t timer) { c.timers.due[t] = 0 }

func (ts *timers) set(t timer, due time.Duration) {
	if ts.due[t] = due; due != 0 && (ts.next == 0 || due < ts.next) {
		ts.next = due
	}
}

// Deadline returns the host's time at which Expire is to be called, or 0 for
// never. It may be too early, so that a timer that is often put off costs little.
func (c *Conn) Deadline() time.Duration { return c.timers.next }

// Expire does what has fallen due.
func (c *Conn) Expire() {
	now := c.host.Now()
	c.timers.next = 0
	for t := range timerCount {
		if due := c.timers.due[t]; due == 0 || due > now {
			c.timers.set(t, due)
			continue
		}
		c.stopTimer(t)
		switch t {
		case firstSendTimer:
			c.opening.mustNotSend = false
		case nudgeTimer:
			c.nudge()
		case stallTimer:
			c.stallExpired()
		case drainTimer:
			c.drainExpired()
		case holdTimer:
			c.on(holdOver, nil)
		case finTimer:
			c.finOverdue()
		default:
			c.on(timedOut, c.closeTimeout())
		}
	}
	c.advance()
}
