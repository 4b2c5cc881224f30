package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/poll"
)

// A CQ is a completion queue, which any number of QPs may share. It grows and so
// never overflows. What bounds it is that a work request keeps its place in its
// own queue until its completion has been polled.
type CQ struct {
	spin    time.Duration
	sockets poll.Group         // the sockets whose work a waiter here does
	batched atomic.Pointer[QP] // the QP that last put off a write

	mu      sync.Mutex // guards the fields below
	entries queue[Completion]
	waiters queue[*poll.Waiter]
	closed  bool

	// The channels that Notify has handed out, or nil.
	notifyAny, notifySolicited chan struct{}
}

// maxPreallocated bounds what a CQ allocates before it is needed.
const maxPreallocated = 1 << 16

var errCQClosed = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the completion queue is closed")

// NewCQ returns a completion queue that holds size entries before it has to grow.
func NewCQ(size int) *CQ { return NewBusyCQ(size, 0) }

// NewBusyCQ is like [NewCQ], but [CQ.Wait] polls the sockets for up to spin
// before it sleeps. That lowers latency if each end has a core to spare, and
// raises it otherwise.
func NewBusyCQ(size int, spin time.Duration) *CQ {
	cq := &CQ{spin: max(spin, 0)}
	cq.entries.reserve(min(size, maxPreallocated))
	return cq
}

// Poll moves completions to out, oldest first, and returns how many. It never blocks.
func (cq *CQ) Poll(out []Completion) int {
	if n := cq.take(out); n > 0 {
		return n
	}
	cq.sockets.Source().Poll(cq.spin > 0)
	return cq.take(out)
}

// Wait is like [CQ.Poll], but blocks until there is at least one completion. It
// fails only when there is none and ctx has ended or the CQ is closed. The
// caller does the socket work while it waits, so latency is lowest when one
// goroutine waits on a CQ that takes both the sends and the receives.
func (cq *CQ) Wait(ctx context.Context, out []Completion) (int, error) {
	if len(out) == 0 {
		return 0, invalid("Wait needs room for at least one completion")
	}
	for {
		if n := cq.take(out); n > 0 {
			return n, nil
		}
		if qp := cq.batched.Swap(nil); qp != nil {
			qp.endBatch() // no more posts are coming from this goroutine
			continue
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
	case cq.entries.len > 0:
		return nil
	case cq.closed:
		return errCQClosed
	case ctx.Err() != nil:
		return interrupted(ctx, "waiting for a completion")
	}
	w := poll.NewWaiter()
	cq.waiters.push(w)
	cq.mu.Unlock()
	cq.sockets.Source().Wait(ctx, w, cq.spin)
	cq.mu.Lock()
	remove(&cq.waiters, w)
	w.Free()
	return nil
}

// Notify returns a channel that is closed once the CQ has an entry to poll, for
// use in a select. With solicitedOnly, only a failure or the receipt of a
// [Solicited] message counts. Entries that are already there count, so no
// wake-up is lost. Closing the CQ closes the channel too.
func (cq *CQ) Notify(solicitedOnly bool) <-chan struct{} {
	cq.sockets.Source().ExpectUnattended()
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
	for i := 0; i < cq.entries.len && !due; i++ {
		due = !solicitedOnly || cq.entries.at(i).urgent()
	}
	if due {
		fire(armed)
	}
	return ch
}

// Close makes Wait fail instead of blocking, now and later. Completions still
// arrive and can be polled. A CQ holds a descriptor only while it has connected
// QPs, so one that nobody waits on needs no closing. Close always returns nil.
func (cq *CQ) Close() error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.closed = true
	for cq.waiters.len > 0 {
		cq.waiters.pop().Wake()
	}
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

func (cq *CQ) push(c *Completion) {
	cq.mu.Lock()
	*cq.entries.add() = *c
	cq.announce(c.urgent())
	cq.mu.Unlock()
}

// announce tells of the entry that was just added, under cq.mu.
func (cq *CQ) announce(urgent bool) {
	if cq.waiters.len > 0 {
		cq.waiters.pop().Wake()
	}
	fire(&cq.notifyAny)
	if urgent {
		fire(&cq.notifySolicited)
	}
}

// take moves entries to out, and frees their places in the work queues.
func (cq *CQ) take(out []Completion) int {
	cq.mu.Lock()
	n := cq.entries.popInto(out)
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
	case Recv, RecvImmediate:
		return c.QP.recvSlots
	default:
		return &c.QP.sendSlots
	}
}
