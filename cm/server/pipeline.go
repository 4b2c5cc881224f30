package server

import (
	"context"
	"sync"

	"github.com/warpcm/warpcm/internal/fifo"
	"github.com/warpcm/warpcm/transport"
)

// A pipeline holds a hosted connection's operations from their start to their
// completions, which the engine gives in the same order. They are numbered from 1.
// One goroutine adds them, and another takes the completions.
type pipeline struct {
	engine *transport.QP
	depth  uint64
	staged *staging // nil if all that has been added is posted

	// open ends when no further operation can succeed.
	open  context.Context
	shut  context.CancelFunc
	moved chan struct{} // has a token after a completion

	mu        sync.Mutex // guards the fields below
	queue     fifo.Queue[flight]
	completed uint64 // the number of the last that has left the queue
	cause     error  // why the oldest in the queue has failed, or nil

	// The numbers of the last Send or Write, of the last Read or atomic operation that has
	// completed, and of the last operation that holds memory for its data.
	lastOutput, lastAnswered, lastHolder uint64
}

// A flight is an operation, or a part of a Read, that awaits its completion.
type flight struct {
	id           uint64
	op           transport.Op
	size         int
	silent, more bool

	region *region // that its span is in, or nil
	data   *chunk  // what a Read fills, or nil
	held   []hold  // for the data that it sends, and that of operations before it
}

func (f *flight) release() {
	f.region.release()
	for i := range f.held {
		f.held[i].release()
	}
}

// A staging holds operations that are to be posted together.
type staging struct {
	wrs [128]transport.SendWR
	n   int
}

var stagings = sync.Pool{New: func() any { return new(staging) }}

func (p *pipeline) init(ctx context.Context, qp *transport.QP, depth int) {
	p.engine, p.depth, p.moved = qp, uint64(depth), make(chan struct{}, 1)
	p.open, p.shut = context.WithCancel(ctx)
	qp.AfterEnd(p.shut)
}

// add waits for room, and returns the operation's number. flush must follow. If it fails,
// it has released f.
func (p *pipeline) add(wr *transport.SendWR, f flight) (uint64, error) {
	p.mu.Lock()
	if completed := p.completed; uint64(p.queue.Len()) == p.depth {
		p.mu.Unlock()
		if err := p.awaitCompleted(completed + 1); err != nil {
			f.release()
			f.data.Free()
			return 0, err
		}
		p.mu.Lock()
	}
	f.op, f.size = wr.Op, f.size+len(wr.Buf)
	p.queue.Push(f)
	number := p.completed + uint64(p.queue.Len())
	if wr.Op < transport.Read {
		p.lastOutput = number
	}
	if f.held != nil {
		p.lastHolder = number
	}
	p.mu.Unlock()
	if wr.ID = number; f.silent {
		wr.Flags |= transport.Unsignaled
	}
	if p.staged == nil {
		p.staged = stagings.Get().(*staging)
	}
	p.staged.wrs[p.staged.n] = *wr
	if p.staged.n++; p.staged.n == len(p.staged.wrs) {
		p.flush()
	}
	return number, nil
}

// flush posts what has been added.
func (p *pipeline) flush() {
	if p.staged == nil {
		return
	}
	wrs := p.staged.wrs[:p.staged.n]
	wrs[len(wrs)-1].Flags &^= transport.Unsignaled    // its completion frees them all
	if err := p.engine.PostSend(wrs...); err != nil { // every request has been checked
		p.engine.Abort(err)
	}
	clear(wrs)
	p.staged.n = 0
	stagings.Put(p.staged)
	p.staged = nil
}

// keepUntil takes h over, and releases it when the given operation has completed.
func (p *pipeline) keepUntil(number uint64, h *hold) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if number <= p.completed {
		h.release()
		return
	}
	f := p.queue.At(int(number - p.completed - 1))
	f.held, p.lastHolder, *h = append(f.held, *h), max(p.lastHolder, number), hold{}
}

// progress returns the number of the last completed operation, and whether a later one holds memory.
func (p *pipeline) progress() (completed uint64, holding bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.completed, p.lastHolder > p.completed
}

// awaitCompleted waits until the given operation has completed.
func (p *pipeline) awaitCompleted(number uint64) error {
	p.flush()
	for {
		if completed, _ := p.progress(); completed >= number {
			return nil
		}
		select {
		case <-p.moved:
		case <-p.open.Done():
			return ended(p.open)
		}
	}
}

// complete takes out the operation that c is for, and the unsignaled ones before it, and counts
// their bytes. The caller gets its data. If it has failed it stays, and so do all after it.
func (p *pipeline) complete(c *transport.Completion, m *metrics) (f flight, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cause != nil {
		return f, false
	}
	last := c.ID
	if p.cause = c.Err; c.Err != nil {
		last--
	}
	for p.completed < last {
		f = p.queue.Pop()
		if p.completed++; f.op >= transport.Read {
			p.lastAnswered = p.completed
		}
		m.countOperation(f.op, f.size)
		f.release()
	}
	select {
	case p.moved <- struct{}{}:
	default:
	}
	return f, c.Err == nil
}

// oldest returns the id of the oldest operation in flight, if there is one, and why it has failed if it has.
func (p *pipeline) oldest() (id uint64, ok bool, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue.Len() == 0 {
		return 0, false, nil
	}
	return p.queue.At(0).id, true, p.cause
}

// unconfirmed reports whether no response from the peer has followed the last Send or Write.
func (p *pipeline) unconfirmed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastOutput > p.lastAnswered
}

// confirm notes that the peer has answered a Read that followed all the operations.
func (p *pipeline) confirm() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastOutput = 0
}

// discard frees what is left in flight, once the QP has ended and nothing more is added.
func (p *pipeline) discard() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; p.queue.Len() > 0; p.completed++ {
		f := p.queue.Pop()
		f.release()
		f.data.Free()
	}
}
