package rdmap

// This file describes a connection to somebody who asks. It changes nothing.

// Queues says how full a connection's queues are. transport.Queues explains them.
type Queues struct {
	Unsent, InFlight        int
	Reads, ORD, PeerReads   int
	Receives                int
	HeldMessages, HeldBytes int
}

// Queues returns how full the queues are now.
func (c *Conn) Queues() Queues {
	sq, rq := &c.sq, &c.rq
	q := Queues{
		Unsent: sq.unsent.len, InFlight: sq.sent.len,
		Reads: sq.responses.Len(), ORD: sq.ord, PeerReads: c.responder.requests.Len(),
		Receives: rq.posted.len, HeldMessages: rq.early.len, HeldBytes: rq.earlyCost,
	}
	if w := rq.current; w != nil && w.early {
		q.HeldMessages, q.HeldBytes = q.HeldMessages+1, q.HeldBytes+w.cost()
	} else if w != nil {
		q.Receives++
	}
	return q
}

// Waits says what the protocol is waiting for. transport.Wait explains each.
type Waits struct {
	Receive, Region        bool
	FirstMessage           bool
	ORD                    bool
	Response, Confirmation bool
	PeerClose              bool
}

// Waits returns what the protocol is waiting for now. Whether the stream takes
// the output is for the driver to say.
func (c *Conn) Waits() (w Waits) {
	sq, rq, rx := &c.sq, &c.rq, &c.rx
	stalledFor := OK
	if rx.stalled != nil {
		stalledFor = rx.stalledFor
	}
	unclaimed := rq.current != nil && rq.current.early && rq.posted.Empty()
	w.Receive = stalledFor == noReceive || !rq.early.Empty() || unclaimed
	if state := c.closing.state; state != open && state != finishing {
		w.PeerClose = state == finSent
		return w
	}
	w.Region = stalledFor == RegionBusy || c.tx.regionBusy
	w.FirstMessage = c.opening.mustNotSend && !sq.unsent.Empty()
	if next := sq.unsent.first; next != nil && !next.late {
		w.ORD = next.Op.HasResponse() && sq.atORD()
	}
	// A peer answers in order, so the oldest request holds up the rest. Nothing
	// waits for the response to the nop.
	for i := range sq.responses.Len() {
		if r := sq.responses.At(i); !r.nop {
			w.Confirmation = r.confirms != 0
			w.Response = !w.Confirmation && !w.ORD
			break
		}
	}
	return w
}
