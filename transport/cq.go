package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/fifo"
	"github.com/warpcm/warpcm/internal/poll"
)

// A CQ is a completion queue, which any number of QPs may share. It grows and so
// never overflows. What bounds it is that a work request keeps its place in its
// own queue until its completion has been polled.
type CQ struct {
	spin         time.Duration
	hasBusyQP    atomic.Bool   // a caller may spin on one of its QPs
	hasNetpollQP atomic.Bool   // so Wait does no socket work
	polls        atomic.Uint32 // counts calls of Poll and Wait; see QP.PostSend
	filled       poll.Flag     // it has entries, or is closed

	mu      sync.Mutex // guards the fields below
	entries fifo.Queue[Completion]
	urgent  bool // an entry that is being added is a failure, or is solicited
	latest  *QP  // whose completion came last, and so is likeliest to have the next
	closed  bool

	// A token in wake stands for one sleeper that is to look again. It passes the
	// token on if it leaves entries behind.
	sleepers int
	wake     chan struct{}

	// The channels that Notify has handed out, or nil.
	notifyAny, notifySolicited chan struct{}

	onNext       func() // see OnNext; nil if none is due
	onUrgentOnly bool
}

// maxPreallocated bounds what a CQ allocates before it is needed.
const maxPreallocated = 1 << 16

var errCQClosed = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the completion queue is closed")

// NewCQ returns a completion queue that holds size entries before it has to grow.
func NewCQ(size int) *CQ { return NewBusyCQ(size, 0) }

// NewBusyCQ is like [NewCQ], but [CQ.Wait] polls the sockets for up to spin
// before it sleeps. That lowers latency if each end has a core to spare, and
// raises it otherwise. For up to 1 ms after Wait or Poll has spun, a peer's Read or
// Write on any busy-polled QP waits for the next such call.
func NewBusyCQ(size int, spin time.Duration) *CQ {
	cq := &CQ{spin: max(spin, 0)}
	cq.entries.Reserve(min(size, maxPreallocated))
	return cq
}

// Poll moves completions to out, oldest first, and returns how many. It never
// waits. If there are none, it first does the socket work that is due, so a loop of
// Polls makes progress even if it leaves other goroutines no core.
func (cq *CQ) Poll(out []Completion) int {
	cq.polls.Add(1)
	if !cq.filled.IsSet() && cq.spin == 0 {
		poll.Help()
	} else if !cq.filled.IsSet() {
		if cq.likeliest().tryRead(pollTries); !cq.filled.IsSet() {
			poll.Spin()
		}
	}
	return cq.take(out)
}

// Take is like [CQ.Poll], but does no socket work. It is for a caller that only looks in
// passing, and so should not take a busy CQ's sockets from the background.
func (cq *CQ) Take(out []Completion) int {
	cq.polls.Add(1)
	return cq.take(out)
}

// StopSpinning gives the sockets that polling a busy CQ has taken back to the background at
// once, and not after 1 ms. It is for a caller that will not poll for a while.
func (cq *CQ) StopSpinning() {
	if cq.hasBusyQP.Load() {
		poll.StopSpinning()
	}
}

// Wait is like [CQ.Poll], but blocks until there is at least one completion. It
// fails only when there is none and ctx has ended or the CQ is closed.
func (cq *CQ) Wait(ctx context.Context, out []Completion) (int, error) {
	if len(out) == 0 {
		return 0, invalid("Wait needs room for at least one completion")
	}
	cq.polls.Add(1)
	for {
		if !cq.filled.IsSet() && !cq.hasNetpollQP.Load() {
			lead(ctx, &cq.filled, cq, cq.spin, cq.likeliest(), cq.hasBusyQP.Load())
		}
		if n := cq.take(out); n > 0 {
			return n, nil
		}
		if err := cq.sleep(ctx); err != nil {
			return 0, err
		}
	}
}

// sleep returns when the queue may have entries.
func (cq *CQ) sleep(ctx context.Context) error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	switch {
	case cq.entries.Len() > 0:
		return nil
	case cq.closed:
		cq.wakeOne()
		return errCQClosed
	case ctx.Err() != nil:
		return interrupted(ctx, "waiting for a completion")
	case cq.wake == nil:
		cq.wake = make(chan struct{}, 1)
	}
	cq.sleepers++
	cq.mu.Unlock()
	sleep(ctx, cq.wake)
	cq.mu.Lock()
	cq.sleepers--
	return nil
}

func (cq *CQ) likeliest() *QP {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return cq.latest
}

// pollCount returns 0 for a nil CQ.
func (cq *CQ) pollCount() uint32 {
	if cq == nil {
		return 0
	}
	return cq.polls.Load()
}

// Notify returns a channel that is closed once the CQ has an entry to poll, for
// use in a select. With solicitedOnly, only a failure or the receipt of a
// [Solicited] message counts. Entries that are already there count, so no
// wake-up is lost. Closing the CQ closes the channel too.
func (cq *CQ) Notify(solicitedOnly bool) <-chan struct{} {
	cq.StopSpinning()
	cq.mu.Lock()
	defer cq.mu.Unlock()
	armed := &cq.notifyAny
	if solicitedOnly {
		armed = &cq.notifySolicited
	}
	if *armed == nil {
		*armed = make(chan struct{})
	}
	ch, due := *armed, cq.closed
	for i := 0; i < cq.entries.Len() && !due; i++ {
		due = !solicitedOnly || cq.entries.At(i).urgent()
	}
	if due {
		fire(armed)
	}
	return ch
}

// OnNext has f called once, when the next entry is added, as ibv_req_notify_cq does.
// Entries that are already there do not count, so poll after calling it. solicitedOnly is
// as for [CQ.Notify], but does not narrow an earlier request that is still due. That
// request's function is replaced, and a nil f cancels it. f runs under the engine's
// locks: it must be quick, and must not call this package.
func (cq *CQ) OnNext(solicitedOnly bool, f func()) {
	cq.StopSpinning()
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.onUrgentOnly = solicitedOnly && (cq.onNext == nil || cq.onUrgentOnly)
	cq.onNext = f
}

// Close makes Wait fail instead of blocking, now and later. Completions still
// arrive and can be polled. A CQ holds only memory, so one that nobody waits on
// needs no closing. Close always returns nil.
func (cq *CQ) Close() error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.closed = true
	cq.filled.Set()
	cq.wakeOne()
	fire(&cq.notifyAny)
	fire(&cq.notifySolicited)
	return nil
}

func (c *Completion) urgent() bool { return c.Solicited || c.Err != nil }

func fire(armed *chan struct{}) {
	if *armed != nil {
		close(*armed)
		*armed = nil
	}
}

// unlockAfterAdding tells of the entries that were added, and releases cq.mu. cq may be nil.
func (cq *CQ) unlockAfterAdding() {
	if cq == nil {
		return
	}
	cq.filled.Set()
	cq.wakeOne()
	fire(&cq.notifyAny)
	if f := cq.onNext; f != nil && (cq.urgent || !cq.onUrgentOnly) {
		cq.onNext = nil
		f()
	}
	if cq.urgent {
		cq.urgent = false
		fire(&cq.notifySolicited)
	}
	cq.mu.Unlock()
}

func (cq *CQ) wakeOne() {
	if cq.sleepers > 0 {
		select {
		case cq.wake <- struct{}{}:
		default:
		}
	}
}

// take moves entries to out, and frees their places in the work queues.
func (cq *CQ) take(out []Completion) int {
	if !cq.filled.IsSet() {
		return 0
	}
	cq.mu.Lock()
	n := cq.entries.PopInto(out)
	if cq.entries.Len() > 0 || cq.closed {
		cq.wakeOne()
	} else {
		cq.filled.Clear()
	}
	cq.mu.Unlock()
	for rest := out[:n]; len(rest) > 0; {
		places, run := rest[0].places(), 1
		for run < len(rest) && rest[run].places() == places {
			run++
		}
		if places != nil {
			places.release(run)
		}
		rest = rest[run:]
	}
	return n
}

// places returns the slots of the queue that c comes from, or nil.
func (c *Completion) places() *slots {
	switch c.Op {
	case End:
		return nil
	case Recv, RecvImmediate, RecvWithImmediate:
		return c.QP.recvSlots
	default:
		return &c.QP.sendSlots
	}
}
