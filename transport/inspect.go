package transport

import (
	"slices"
	"time"
)

// A Snapshot describes a QP at one moment.
type Snapshot struct {
	State State
	Stats
	Served Served
	Queues Queues

	// TCP is nil without a connection, for a stream that is not TCP, and on systems
	// other than Linux.
	TCP *TCPStats

	// Waits says what holds the QP up, causes before their effects. It is empty for an
	// idle QP. A busy one waits for moments all the time: it is stuck only if a later
	// snapshot has the same wait and the same counters.
	Waits []Wait
}

// Served counts the payload that the peer has moved by itself, in registered memory.
type Served struct {
	ReadBytes  uint64 // sent in answer to its Reads
	WriteBytes uint64 // placed by its completed Writes
}

// Queues says how full a QP's queues are. Blocking calls count as requests.
type Queues struct {
	Unsent   int // requests in the send queue that have not wholly left
	InFlight int // requests that have left, and are not complete

	Reads     int // Reads and atomics that await their responses
	ORD       int // the most that may
	PeerReads int // the peer's Reads and atomics that are not answered yet

	Receives     int // posted receives, those of an SRQ included
	HeldMessages int // messages that have come before their receives
	HeldBytes    int // the memory that they take

	Completions int // unpolled entries of the QP's CQs, those of other QPs included
}

// TCPStats holds what the kernel knows of a TCP connection. Sizes are in bytes.
type TCPStats struct {
	RTT, RTTVar, MinRTT time.Duration // the smoothed round trip, its mean deviation, and the shortest
	Retransmits         uint64        // segments that were sent again
	Timeouts, Probes    int           // retransmission timeouts, and window or keepalive probes, since the peer last answered

	MSS, CongestionWindow     int
	PeerWindow, ReceiveWindow int    // as last announced; -1 before Linux 5.4 and 6.2 respectively
	Unsent, Unacked, Unread   int    // in the socket's buffers
	BytesAcked, BytesReceived uint64 // the handshake included

	SinceSent, SinceReceived, SinceAck time.Duration // since data last left, data last came, and an acknowledgement last came
}

// Inspect returns the QP's counters and queues, TCP's figures, and what the QP is
// waiting for. It costs a few system calls, and never waits for the peer.
func (qp *QP) Inspect() Snapshot {
	s, upperWaits := qp.snapshot()
	if upperWaits != nil {
		upper := upperWaits()
		s.Waits = slices.Concat(upper, slices.DeleteFunc(s.Waits, func(w Wait) bool { return slices.Contains(upper, w) }))
	}
	return s
}

// ReportWaits is for a protocol with flow control of its own, which stops sending before
// any of the QP's queues is full. [QP.Inspect] calls f, with no lock held, and lists the
// waits that it returns first.
func (qp *QP) ReportWaits(f func() []Wait) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.upperWaits = f
}

func (qp *QP) snapshot() (_ Snapshot, upperWaits func() []Wait) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	stats, q := qp.core.Stats(), qp.core.Queues()
	s := Snapshot{
		State: qp.state(), Stats: statsOf(stats), Served: Served(stats.Served),
		Queues: Queues{
			Unsent: q.Unsent, InFlight: q.InFlight,
			Reads: q.Reads, ORD: q.ORD, PeerReads: q.PeerReads,
			Receives: q.Receives + qp.config.SRQ.len(), HeldMessages: q.HeldMessages, HeldBytes: q.HeldBytes,
			Completions: qp.config.SendCQ.len(),
		},
	}
	if qp.config.RecvCQ != qp.config.SendCQ {
		s.Queues.Completions += qp.config.RecvCQ.len()
	}
	if qp.io.link != nil {
		if info, ok := qp.io.link.tcpInfo(); ok {
			s.TCP = (*TCPStats)(&info)
		}
	}
	s.Waits = qp.waits(s.TCP)
	return s, qp.upperWaits
}

// len returns 0 for a nil CQ.
func (cq *CQ) len() int {
	if cq == nil {
		return 0
	}
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return cq.entries.Len()
}

// len returns 0 for a nil SRQ.
func (srq *SRQ) len() int {
	if srq == nil {
		return 0
	}
	srq.mu.Lock()
	defer srq.mu.Unlock()
	return srq.count
}
