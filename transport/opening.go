package transport

import (
	"time"

	"github.com/warpcm/warpcm/internal/deadline"
)

// The first nudge follows a pause that a healthy peer's answer usually fits in.
// The last, 3.4 s in, outlasts a badly overloaded peer.
const (
	firstNudge  = 10 * time.Millisecond
	nudgeGrowth = 4
	maxNudges   = 5

	// nudgeSTag is arbitrary, but some adapters treat STag 0 specially.
	nudgeSTag = 1
)

// An opening is the state of a connection whose peer has sent no FPDU yet.
type opening struct {
	held     bool // output waits
	nudgeDue bool
	nudges   int
	interval time.Duration // until the next nudge; 0 if there is none
	timer    deadline.Timer
}

// beginOpening applies the hand-over's rules for the first FPDUs.
func (qp *QP) beginOpening(h *Handover) {
	o := &qp.opening
	o.held = h.AwaitFirstFPDU || h.FirstSendDelay > 0
	switch {
	case h.FirstSendDelay > 0:
		o.timer.Start(h.FirstSendDelay, (*openingTimeout)(qp))
	case h.Nudge && !h.Passive:
		o.interval = firstNudge
		o.timer.Start(o.interval, (*openingTimeout)(qp))
	}
}

// An openingTimeout is a QP whose peer has been silent for another interval.
type openingTimeout QP

func (t *openingTimeout) Expire() {
	qp, o := (*QP)(t), &t.opening
	qp.locked(func() {
		if o.interval == 0 { // the delay is over, or the whole opening
			o.held = false
			return
		}
		o.nudgeDue = qp.tx.stream.Offset > 0 // else there is nothing to overlook
		if o.nudges++; o.nudges < maxNudges {
			o.interval *= nudgeGrowth
			o.timer.Start(o.interval, t)
		}
	})
}

// end lifts the rules: the peer has spoken, or the connection is over.
func (o *opening) end() {
	o.timer.Stop()
	o.held, o.nudgeDue, o.interval = false, false, 0
}
