package transport

import (
	"io"
	"math/bits"
	"net/netip"
	"strconv"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/wire"
)

// A State is a stage in the life of a QP, which is never reused.
//
//	Unconnected ──Start──▶ Connected ──Close──▶ Closing
//	     │                     │                   │
//	     └─────────────────────┴──▶ Ended ◀────────┘
type State uint8

// The states of a QP.
const (
	Unconnected State = iota // work may be posted, and waits
	Connected
	Closing // queued work is being finished
	Ended   // all work has completed, and later work is flushed
)

// String returns the state's name in lower case.
func (s State) String() string {
	if s > Ended {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"unconnected", "connected", "closing", "ended"}[s]
}

// Stats are a QP's counters. They leave out the nop.
type Stats struct {
	Sent, Received Traffic
	RecvStalls     uint64 // times that reading stopped for want of a receive
}

// Traffic counts one direction of a connection.
type Traffic struct {
	Bytes    uint64 // of the TCP stream
	FPDUs    uint64
	Syscalls uint64 // that moved bytes
	Sends    uint64 // Sends and Immediates
	Writes   uint64 // Writes that were not empty
	Reads    uint64 // Read Requests
	Atomics  uint64 // Atomic Requests
}

// A QP is a queue pair: one end of a connection. It has no goroutine of its own.
// Whoever posts to it or waits on it does its work, and otherwise one background
// goroutine does, for the whole process.
type QP struct {
	pd        *PD
	config    QPConfig
	regions   boundRegions // guarded by pd.mu
	sendSlots slots
	recvSlots *slots // ownSlots, or the SRQ's
	ownSlots  slots

	// mu guards the fields below, and the buffers of unfinished work. It is
	// released around reads and writes of the socket, during which rx.busy or
	// tx.busy keeps others out of that direction, and in waits for those to end.
	//
	// It comes first in the package's lock order, and no two QPs' are held at once:
	//
	//	QP → atomics → MR → PD → stags
	//	QP → MR → CQ
	//	QP → SRQ, pump, those of package poll
	mu   sync.Mutex
	free sync.Cond // signalled when rx.busy or tx.busy is cleared

	state   State
	peer    netip.AddrPort
	link    link         // nil before Start and once the socket is closed
	source  *poll.Source // what a blocking call waits on; nil if it can only sleep
	opening opening
	ending  ending
	sq      sendQueue
	rq      recvQueue
	tx      transmitter
	rx      receiver
	serving responder
	batch   batcher
	stats   Stats
}

// NewQP returns an unconnected QP in the domain.
func (pd *PD) NewQP(config QPConfig) (*QP, error) {
	if err := config.resolve(pd); err != nil {
		return nil, err
	}
	qp := &QP{pd: pd, config: config}
	qp.free.L, qp.recvSlots = &qp.mu, &qp.ownSlots
	if err := qp.sendSlots.setDepth("SendDepth", config.SendDepth); err != nil {
		return nil, err
	}
	if err := qp.recvSlots.setDepth("RecvDepth", config.RecvDepth); err != nil {
		return nil, err
	}
	if config.SRQ != nil {
		qp.recvSlots = &config.SRQ.slots
	}
	return qp, nil
}

// Start connects an unconnected QP to a stream whose handshake is over. Package
// cm calls it; few programs need to. The QP owns conn from then on, and closes
// it even if Start fails, in which case the QP is unchanged.
//
// On Linux the engine takes over the descriptor of a [*net.TCPConn] or of an
// [*os.File] that is a socket. Any other stream costs two goroutines and gets
// segments that fit the smallest IPv6 MTU.
func (qp *QP) Start(conn io.ReadWriteCloser, h Handover) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	err := h.validate()
	switch {
	case conn == nil:
		return invalid("cannot start a QP without a connection")
	case qp.state == Ended:
		err = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the QP has ended, and cannot be connected")
	case qp.state != Unconnected:
		err = invalid("the QP is already connected")
	}
	if err != nil {
		_ = conn.Close()
		return err
	}
	if qp.link, qp.source, err = attach(conn, qp); err != nil {
		return cmerr.Wrap(err, cmerr.PhaseData, "handing the socket to the engine")
	}

	qp.state, qp.peer = Connected, h.Peer
	qp.tx.stream = wire.Stream{CRC: h.CRC, Markers: h.MarkersOut, Offset: h.Sent.Offset}
	qp.rx.stream = wire.Stream{CRC: h.CRC, Markers: h.MarkersIn, Offset: h.Received.Offset}
	qp.tx.msn, qp.rx.msn = h.Sent.lastMSNs(), h.Received.lastMSNs()
	qp.sq.ord = h.ORD
	if h.IRD > 0 {
		// Linux rounds its ORD up to a power of two, and uses all of it.
		qp.serving.depth = 1 << bits.Len(uint(h.IRD-1))
	}
	if h.ReadNopDue {
		qp.sq.asked.push(&sendWork{op: Read, abandoned: true})
	}
	qp.beginOpening(&h)
	qp.settle()
	return nil
}

// PD returns the QP's protection domain.
func (qp *QP) PD() *PD { return qp.pd }

// Context returns the value given in [QPConfig.Context].
func (qp *QP) Context() any { return qp.config.Context }

// State returns the QP's state at this moment.
func (qp *QP) State() State {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.state
}

// Stats returns the counters so far.
func (qp *QP) Stats() Stats {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.stats
}

// MULPDU returns the largest segment, DDP header included, that the QP would
// send now. It follows the connection's MSS, and is 0 without a connection.
func (qp *QP) MULPDU() int {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.link == nil {
		return 0
	}
	return wire.MULPDU(qp.link.mss(), qp.tx.stream.Markers)
}

// spinTries is how many reads a spinner makes in a row, with nothing between them.
const spinTries = 8

// ready does the work that the socket has become ready for. If another
// goroutine is at it, ready waits its turn: to return would only make the
// caller spin on a socket that is still ready.
func (qp *QP) ready(r poll.Readiness) {
	qp.mu.Lock()
	if r&poll.Hangup != 0 {
		qp.rx.hungUp = true
	}
	if r&(poll.Readable|poll.Hangup) != 0 {
		for qp.rx.busy {
			qp.free.Wait()
		}
		tries := 1
		if r&poll.Spinning != 0 {
			tries = spinTries
		}
		qp.receive(tries)
	}
	if r&poll.Writable != 0 {
		for qp.tx.busy {
			qp.free.Wait()
		}
		qp.tx.blocked = false
	}
	qp.settle()
	qp.mu.Unlock()
}

// settle follows every change of state: it writes what can be written, moves a
// close along, and says what the socket is to be watched for. It may release
// qp.mu meanwhile.
func (qp *QP) settle() {
	qp.transmit()
	if qp.state == Closing || qp.ending.cause != nil {
		qp.windDown()
	}
	if qp.link != nil {
		qp.link.Watch(qp.rx.interest() | qp.tx.interest())
	}
}

// locked is for timers. It runs f under the QP's lock, and then settles.
func (qp *QP) locked(f func()) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	f()
	qp.settle()
}
