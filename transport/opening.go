package transport

import "time"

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
	interval time.Duration
	timer    *time.Timer
}

// beginOpening applies the hand-over's rules for the first FPDUs.
func (qp *QP) beginOpening(h *Handover) {
	o := &qp.opening
	o.held = h.AwaitFirstFPDU || h.FirstSendDelay > 0
	switch {
	case h.FirstSendDelay > 0:
		o.timer = time.AfterFunc(h.FirstSendDelay, qp.locked(func() { o.held = false }))
	case h.Nudge && !h.Passive:
		o.interval = firstNudge
		o.timer = time.AfterFunc(o.interval, qp.locked(qp.nudge))
	}
}

// nudge runs each time the peer has been silent for another interval.
func (qp *QP) nudge() {
	o := &qp.opening
	if o.timer == nil {
		return
	}
	o.nudgeDue = qp.tx.stream.Offset > 0 // else there is nothing to overlook
	if o.nudges++; o.nudges < maxNudges {
		o.interval *= nudgeGrowth
		o.timer.Reset(o.interval)
	}
}

// end lifts the rules: the peer has spoken, or the connection is over.
func (o *opening) end() {
	stopTimer(o.timer)
	*o = opening{}
}
