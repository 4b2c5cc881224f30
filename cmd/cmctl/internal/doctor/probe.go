package doctor

import (
	"context"
	"errors"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// The doctor sends a peer only zero-length Writes and Reads. The peer's RDMA layer
// takes them without checking their target (RFC 5041, section 5.2; RFC 5040, section
// 5.2.1): they touch no memory, use no receive, and its program never sees them.
// Those that are posted together leave together, so they make a packet of any size.
const (
	writeSize    = 20 // a zero-length Write's FPDU
	readSize     = 52 // a Read Request's
	responseSize = 20 // a zero-length Read Response's

	maxReads  = 128  // outstanding at once, if the peer allows as many
	maxWrites = 2400 // in one exchange
	maxChases = 3

	lateACK = 150 * time.Millisecond // Linux delays one for 40 ms, and retransmits after 200
)

// The ways in which an exchange can fail.
var (
	errUnacknowledged = errors.New("TCP retransmits in vain")
	errGap            = errors.New("a segment of the peer's never arrives, although later ones do")
	errUnanswered     = errors.New("the peer's TCP takes what is sent, but its RDMA layer does not act on it")
	errOutOfTime      = errors.New("the time ran out")
	errEnded          = errors.New("the connection ended")
)

// A tcpState holds what the kernel has counted for a connection. The verdicts rest
// on it and not on the clock, which also counts the time that a busy host keeps
// either program waiting.
type tcpState struct {
	mss     int
	headers int // the bytes of IP and TCP headers in each packet
	minRTT  time.Duration
	sack    bool

	inFlight, sacked int           // segments
	unsent           bool          // bytes wait to be sent
	windowClosed     bool          // the peer's
	retries          int           // timeouts in a row
	sinceSend        time.Duration // since data was last sent

	acked, received     int64 // bytes
	sent, delivered     int   // data segments; both count those that were sent again
	resent              int
	arrived, outOfOrder int           // the peer's data segments
	busy                time.Duration // with data outstanding, and room in the peer's window
}

func (s *tcpState) idle() bool { return s.inFlight == 0 && !s.unsent }

// A prober measures the path of an established connection.
type prober struct {
	conn *cm.Conn
	cq   *transport.CQ

	// tcp reads the connection's state. It is nil where the system does not tell.
	tcp func() (tcpState, error)

	reads    int           // how many Reads may be outstanding
	pending  int           // how many are
	patience time.Duration // how long the peer's program may leave a Read unanswered
	lossy    bool          // packets are being lost, so it takes more retries to prove a stall
	failure  *stall        // what has ended the measuring, if anything
}

// newProbeQP returns a queue pair with room for the largest exchange.
func newProbeQP() (*transport.QP, *transport.CQ, error) {
	cq := transport.NewCQ(0)
	qp, err := transport.NewPD().NewQP(transport.QPConfig{SendCQ: cq, SendDepth: 2 * maxWrites, CloseTimeout: time.Second})
	return qp, cq, err
}

// safeReads returns how many Reads the peer is known to serve at once.
func safeReads(info cm.Info) int {
	switch {
	case !info.Peer.Enhanced: // it has not said, and Linux terminates on one too many
		return 0
	case info.Peer.IRD > cm.MaxReads: // it leaves the number to the programs
		return min(info.ORD, 1)
	}
	return min(info.ORD, maxReads)
}

// A batch is what one exchange sends.
type batch struct {
	writes, reads int

	// chase has small packets follow one that is late. They let TCP at both ends
	// see a loss at once, and show that small packets pass where a large one does not.
	chase bool
}

func (b batch) size() int { return b.writes*writeSize + b.reads*readSize }

// small returns the least batch that the peer answers.
func (p *prober) small() batch {
	if p.reads == 0 {
		return batch{writes: 1}
	}
	return batch{reads: 1}
}

// filling returns the largest batch of at most size bytes that the peer answers.
func (p *prober) filling(size int) batch {
	const mostReads = 5 // with Writes, these make up any multiple of four
	best := p.small()
	for reads := best.reads; reads <= min(p.reads, mostReads) && reads*readSize <= size; reads++ {
		if b := (batch{writes: min((size-reads*readSize)/writeSize, maxWrites), reads: reads}); b.size() > best.size() {
			best = b
		}
	}
	return best
}

func (p *prober) post(b batch) error {
	work := make([]transport.SendWR, b.writes+b.reads)
	for i := range work {
		// Some adapters treat STag 0 specially.
		work[i] = transport.SendWR{Op: transport.Write, Flags: transport.Unsignaled, Remote: transport.Remote{STag: 1}}
		if i >= b.writes {
			work[i].Op = transport.Read
		}
	}
	if b.reads > 0 {
		last := &work[len(work)-1]
		last.ID, last.Flags = uint64(b.reads), 0
		p.pending += b.reads
	}
	return p.conn.QP().PostSendAll(work...)
}

// A round is what the kernel counted around an exchange.
type round struct {
	before, after tcpState
	took          time.Duration
	chases        int
	overdue       bool // an acknowledgement was later than any peer delays one
}

// lostOut returns how many of our segments were lost, once all have been acknowledged.
func (r *round) lostOut() int {
	return max(r.after.sent-r.before.sent-(r.after.delivered-r.before.delivered), 0)
}

// exchange sends b, and waits until the peer has acknowledged and answered everything.
func (p *prober) exchange(ctx context.Context, b batch) (r round, err error) {
	const (
		leastPause, mostPause = 100 * time.Microsecond, 10 * time.Millisecond
		firstChase            = 5 * time.Millisecond
	)
	if r.before, err = p.state(); err != nil {
		return r, err
	}
	r.after = r.before
	start := time.Now()
	if b.size() > 0 && p.post(b) != nil {
		return r, errEnded
	}
	progress, chaseAfter := start, firstChase+2*r.before.minRTT
	for pause := leastPause; ; pause = min(2*pause, mostPause) {
		p.wait(ctx, pause)
		r.took = time.Since(start)
		now, err := p.state()
		if err != nil {
			return r, err
		}
		// The engine's own Writes to a silent peer are acknowledged too, and are no progress.
		if ours := r.after.acked-r.before.acked < int64(b.size()); ours && now.acked != r.after.acked || now.received != r.after.received {
			progress = time.Now()
		}
		r.after = now
		if p.pending == 0 && now.idle() && (p.tcp == nil || now.acked-r.before.acked >= int64(b.size())) {
			return r, nil
		}
		if err := p.stalled(&r, time.Since(progress), ctx.Err() != nil); err != nil {
			return r, err
		}
		r.overdue = r.overdue || now.inFlight > 0 && now.sinceSend > lateACK+2*now.minRTT
		// A chase that came before the last packet had left would become part of it.
		if b.chase && r.chases < maxChases && r.took > chaseAfter && now.sent > r.before.sent+r.chases && !now.unsent {
			chase := batch{writes: 1}
			if p.pending < p.reads {
				chase = batch{reads: 1}
			}
			if p.post(chase) != nil {
				return r, errEnded
			}
			r.chases, chaseAfter = r.chases+1, 4*chaseAfter
		}
	}
}

func (p *prober) state() (s tcpState, err error) {
	if p.tcp != nil {
		s, err = p.tcp()
	}
	if err != nil || p.conn.Err() != nil {
		return s, errEnded
	}
	return s, nil
}

// wait returns after d, or sooner if a Read has been answered.
func (p *prober) wait(ctx context.Context, d time.Duration) {
	if p.pending == 0 {
		time.Sleep(d)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, max(d, time.Millisecond))
	defer cancel()
	var done [maxChases + 1]transport.Completion
	n, _ := p.cq.Wait(ctx, done[:]) // it fails when the time is up
	for _, c := range done[:n] {
		if c.Err == nil {
			p.pending -= int(c.ID)
		}
	}
}

// stalled returns why an exchange that has made no progress for so long will make
// none, or nil if it yet may. When the time is over, less evidence has to do.
func (p *prober) stalled(r *round, quiet time.Duration, over bool) error {
	// Timeouts come at least 0.2, 0.6, 1.4, 3 and 6.2 s after the last progress.
	retries, long := 3, 1500*time.Millisecond
	switch {
	case over:
		retries, long = 1, 700*time.Millisecond
	case p.lossy:
		retries, long = 5, 6500*time.Millisecond
	}
	s := &r.after
	sending := !s.idle() && !s.windowClosed
	switch {
	case sending && quiet >= long && s.retries >= retries:
		return errUnacknowledged
	case !sending && quiet >= long && s.outOfOrder > r.before.outOfOrder:
		return errGap
	case !sending && (quiet >= max(p.patience, long) || over && quiet >= time.Second):
		return errUnanswered
	case over:
		return errOutOfTime
	}
	return nil
}

// close ends the connection, and waits for an orderly end only if nothing is stuck.
func (p *prober) close() {
	if s, _ := p.state(); p.pending > 0 || !s.idle() {
		p.conn.QP().Abort(nil)
	}
	_ = p.conn.Close() // what was sent had no content, so nothing can be lost
}
