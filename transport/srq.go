package transport

import "sync"

// An SRQ is a shared receive queue: one supply of buffers for many QPs. A
// message takes the oldest buffer, and completes on its own QP's RecvCQ. When a
// QP ends, only a buffer that it was filling is flushed; the rest stay for the
// others. An SRQ holds only memory, and needs no closing.
type SRQ struct {
	pd    *PD
	slots slots

	mu sync.Mutex // guards the fields below
	postedReceives
	starved queue[*QP] // QPs that stopped reading for want of a buffer, each once
}

// NewSRQ returns a shared receive queue for the domain's QPs that holds depth
// receives. Zero means 256, and the most is 2^20.
func (pd *PD) NewSRQ(depth int) (*SRQ, error) {
	srq := &SRQ{pd: pd}
	if err := srq.slots.setDepth("an SRQ's depth", depth); err != nil {
		return nil, err
	}
	return srq, nil
}

// PostRecv adds receives to the queue, in order. The error is a [*PostError].
func (srq *SRQ) PostRecv(wrs ...RecvWR) error {
	srq.mu.Lock()
	err := srq.post(&srq.slots, wrs)
	for srq.posted.len > 0 && srq.starved.len > 0 {
		qp := srq.starved.pop()
		srq.mu.Unlock()
		qp.mu.Lock()
		qp.resume()
		qp.mu.Unlock()
		srq.mu.Lock()
	}
	srq.mu.Unlock()
	return err
}

// take returns the oldest receive. If there is none it returns nil, and resumes
// qp when one is posted.
func (srq *SRQ) take(qp *QP) *recvWork {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	if srq.posted.len > 0 {
		return srq.posted.pop()
	}
	remove(&srq.starved, qp)
	srq.starved.push(qp)
	return nil
}

// forget drops a QP that has ended.
func (srq *SRQ) forget(qp *QP) {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	remove(&srq.starved, qp)
}
