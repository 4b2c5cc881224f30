package rdmap

import (
	"time"

	"github.com/warpcm/warpcm/internal/wire"
)

// A nudge is a zero-length Write. Linux's siw can overlook an FPDU that follows
// its reply at once, until more bytes arrive. The first nudge follows a pause that
// a healthy peer's answer usually fits in. The last, 3.4 s in, outlasts a badly
// overloaded peer.
const (
	firstNudge  = 10 * time.Millisecond
	nudgeGrowth = 4
	maxNudges   = 5
)

// holdLimit is how long the stream is held open for a responder that stays silent.
// A siw responder that awaits the nop panics its kernel if the stream ends first.
const holdLimit = 2 * time.Second

// emptySTag names the target of a zero-length Write or Read, which is never checked
// (RFC 5041, section 5.2). It is not 0, which some adapters treat specially.
const emptySTag = 1

// An opening is the state of a connection whose peer has sent no FPDU yet.
type opening struct {
	mustNotSend bool // a responder without a nop may not send first (RFC 5044, section 7.1.2)

	unconfirmed bool          // the responder may still await our nop, so the stream must not end
	holdEnd     time.Duration // when that stops mattering, if it is known from the start
	requested   bool          // a Read or an atomic has left, whose response will confirm it

	probeDue, nudgeDue bool
	nudges             int
	nudgeInterval      time.Duration
}

func (c *Conn) beginOpening(t *Terms) {
	o := &c.opening
	o.mustNotSend, o.unconfirmed = t.AwaitFirstFPDU || t.FirstSendDelay > 0, t.HoldClose
	if t.ReadNopDue {
		c.expectResponse(response{op: Read, nop: true})
	}
	if t.FirstSendDelay > 0 {
		c.startTimer(firstSendTimer, t.FirstSendDelay)
	} else if t.Nudge {
		c.startNudging()
		if t.ORD == 0 { // a hold could only do what is being done now
			o.holdEnd = c.host.Now() + holdLimit
		}
	}
}

// endOpening lifts the rules, because the peer has sent a valid FPDU.
func (c *Conn) endOpening() {
	c.opening = opening{}
	c.stopTimer(firstSendTimer)
	c.stopTimer(nudgeTimer)
}

func (c *Conn) startNudging() {
	c.opening.nudges, c.opening.nudgeInterval = 0, firstNudge
	c.startTimer(nudgeTimer, firstNudge)
}

func (c *Conn) nudge() {
	o := &c.opening
	o.nudgeDue = c.tx.Offset > 0 // else there is nothing to overlook
	if o.nudges++; o.nudges < maxNudges {
		o.nudgeInterval *= nudgeGrowth
		c.startTimer(nudgeTimer, o.nudgeInterval)
	}
}

// beginHold asks the responder for a sign that it is established, and reports
// false if there is no need to wait for one. The probe is a zero-length Read,
// which the responder answers without its application (RFC 5040, section 5.2.1).
func (c *Conn) beginHold() bool {
	o := &c.opening
	if !o.unconfirmed {
		return false
	}
	limit := holdLimit
	if o.holdEnd != 0 {
		limit = o.holdEnd - c.host.Now()
	}
	if limit <= 0 {
		return false
	}
	o.probeDue = c.sq.ord > 0 && !o.requested
	c.startNudging()
	c.startTimer(holdTimer, limit)
	return true
}

// openingDue reports whether a probe or a nudge can be staged now.
func (c *Conn) openingDue() bool {
	return (c.opening.probeDue || c.opening.nudgeDue) && !c.tx.midMessage && c.closing.state <= holding
}

func (c *Conn) stageOpening() {
	if c.opening.probeDue {
		c.stageEmptyRead(0, response{})
	} else {
		c.stageSmall(&wire.Header{Opcode: wire.OpWrite, STag: emptySTag}, nil)
	}
	c.opening.probeDue, c.opening.nudgeDue = false, false
}
