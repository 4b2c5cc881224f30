package transport

import (
	"cmp"
	"context"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/trace"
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

// Stats are a QP's counters. They leave out the nop and its response.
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
// Whoever posts to it writes its output, and goroutines that all QPs share do the rest.
type QP struct {
	pd        *PD
	config    QPConfig
	regions   boundRegions // guarded by pd.mu
	srqWait   srqWait      // guarded by the SRQ's lock
	sendSlots slots
	recvSlots *slots // ownSlots, or the SRQ's
	ownSlots  slots
	trace     *trace.Conn // or nil

	// mu guards the fields below, and the buffers of unfinished work. No two QPs'
	// are held at once. The package's lock order is:
	//
	//	MR.owner → MR.copier → QP → atomics → MR.mu → PD → stags
	//	QP → CQ, SRQ, pump, those of package poll
	mu         sync.Mutex
	core       rdmap.Conn
	io         driver
	free       rdmap.FreeList
	acquired   acquisition
	end        ending
	deferred   *deferredEnd  // or nil
	denied     Access        // see SetAccess
	silent     bool          // see StopReporting
	upperWaits func() []Wait // see ReportWaits; or nil

	// See PostSend.
	burst          bool   // a post has been written at once, and the peer has sent nothing since
	polls          uint32 // of the CQs, at that post
	writeScheduled bool
}

// NewQP returns an unconnected QP in the domain.
func (pd *PD) NewQP(config QPConfig) (*QP, error) {
	if err := config.resolve(pd); err != nil {
		return nil, err
	}
	qp := &QP{pd: pd, config: config}
	qp.recvSlots = &qp.ownSlots
	if err := qp.sendSlots.setDepth("SendDepth", config.SendDepth); err != nil {
		return nil, err
	}
	if err := qp.recvSlots.setDepth("RecvDepth", config.RecvDepth); err != nil {
		return nil, err
	}
	if config.SRQ != nil {
		qp.recvSlots = &config.SRQ.slots
	}
	for _, cq := range [...]*CQ{config.SendCQ, config.RecvCQ} {
		if cq != nil && config.busy() {
			cq.hasBusyQP.Store(true)
		}
		if cq != nil && config.Netpoll {
			cq.hasNetpollQP.Store(true)
		}
	}
	qp.core.Init((*host)(qp), config.core())
	qp.startTrace()
	return qp, nil
}

// Start connects an unconnected QP to a stream whose handshake is over. Package
// cm calls it; few programs need to. The QP owns conn from then on, and closes
// it even if Start fails, in which case the QP is unchanged.
//
// On Linux the engine takes over the descriptor of a [*net.TCPConn] or of an
// [*os.File] that is a socket. Any other stream costs two goroutines and gets
// segments that fit the smallest IPv6 MTU. If it has a method LossyClose() bool that
// returns true, an orderly close first has the peer confirm the data with a Read.
func (qp *QP) Start(conn io.ReadWriteCloser, h Handover) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	err := qp.start(conn, &h)
	if err == nil {
		qp.update()
	}
	return err
}

// Abandon resets a stream whose handshake is over, and which no QP is to have. It acts on none
// of the peer's messages, and returns when the stream is closed, after the hold of
// [Handover.HoldClose]. Package cm calls it; few programs need to.
func Abandon(conn io.ReadWriteCloser, h Handover) {
	qp, _ := NewPD().NewQP(QPConfig{}) // the zero config is valid
	qp.trace = nil                     // the failed set-up has a trace of its own
	qp.core.Observe(nil)
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.start(conn, &h) == nil { // a failure has closed the stream
		qp.core.Abort(rdmap.ErrClosed)
		qp.update()
		qp.awaitClosed(context.Background())
	}
}

// start connects the core, and does no I/O yet.
func (qp *QP) start(conn io.ReadWriteCloser, h *Handover) error {
	err := h.validate()
	switch {
	case conn == nil:
		return invalid("cannot start a QP without a connection")
	case qp.core.Err() != nil:
		err = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the QP has ended, and cannot be connected")
	case qp.core.Started():
		err = invalid("the QP is already connected")
	}
	if err != nil {
		_ = conn.Close()
		return err
	}
	if qp.io.link, err = attach(conn, qp); err != nil {
		qp.io.news.Store(0)
		return cmerr.Wrap(err, cmerr.PhaseData, "handing the socket to the engine")
	}
	qp.io.readable, qp.io.writable = true, true
	terms := h.terms()
	if stream, ok := conn.(interface{ LossyClose() bool }); ok {
		terms.ConfirmClose = stream.LossyClose()
	}
	if qp.trace != nil {
		qp.trace.Begin(h.Passive, h.Peer, h.traced())
	}
	qp.core.Start(&terms)
	return nil
}

// PD returns the QP's protection domain.
func (qp *QP) PD() *PD { return qp.pd }

// Context returns the value given in [QPConfig.Context].
func (qp *QP) Context() any { return qp.config.Context }

// SetAccess limits what this QP's peer may do, whatever a region allows. A new QP
// has all rights. Any other access terminates the connection.
func (qp *QP) SetAccess(access Access) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.denied = ^access
}

// SetRecvWait replaces [QPConfig.RecvWait] with d, and turns [QPConfig.WaitForRecv]'s unlimited
// wait off. It is for a limit that the peer names at set-up.
func (qp *QP) SetRecvWait(d time.Duration) {
	qp.locked(func(core *rdmap.Conn) { core.SetRecvWait(cmp.Or(d, defaultRecvWait)) })
}

// StopReporting drops the QP's completions from now on, failures and its End too. It
// is for a QP that is being given up, on CQs that others still use.
func (qp *QP) StopReporting() {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.silent = true
}

// State returns the QP's state at this moment.
func (qp *QP) State() State {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.state()
}

func (qp *QP) state() State {
	switch {
	case qp.core.Err() != nil && !qp.endIsDeferred():
		return Ended
	case qp.core.Closing():
		return Closing
	case qp.core.Started():
		return Connected
	default:
		return Unconnected
	}
}

// Stats returns the counters so far. [QP.Inspect] gives more, and costs more.
func (qp *QP) Stats() Stats {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return statsOf(qp.core.Stats())
}

func statsOf(s rdmap.Stats) Stats {
	return Stats{Sent: Traffic(s.Sent), Received: Traffic(s.Received), RecvStalls: s.RecvStalls}
}

// MULPDU returns the largest segment, DDP header included, that the QP would
// send now. It follows the connection's MSS, and is 0 without a connection.
func (qp *QP) MULPDU() int {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.io.link == nil {
		return 0
	}
	return qp.core.MULPDU()
}
