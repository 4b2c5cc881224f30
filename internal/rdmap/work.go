package rdmap

import (
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/wire"
)

// An Op is the kind of a work request.
type Op uint8

// The operations, which transport.Op explains.
const (
	Send Op = iota
	SendInvalidate
	Write
	WriteImmediate
	Immediate
	Read
	FetchAdd
	CompareSwap
	LocalInvalidate
	Recv
	RecvImmediate

	// Barrier sends nothing, and completes after all earlier requests.
	Barrier Op = 0xff
)

// IsAtomic reports whether op is an atomic operation.
func (op Op) IsAtomic() bool { return op == FetchAdd || op == CompareSwap }

// HasResponse reports whether the peer responds, so that the ORD applies.
func (op Op) HasResponse() bool { return op == Read || op.IsAtomic() }

// HasPayload reports whether the operation sends the caller's bytes.
func (op Op) HasPayload() bool { return op <= WriteImmediate }

// IsRecv reports whether op belongs to a receive queue.
func (op Op) IsRecv() bool { return op == Recv || op == RecvImmediate }

// A Work is one work request and, once it is complete, its result. Between the
// post and the Completed event it belongs to the Conn.
type Work struct {
	ID            uint64
	Op            Op
	Unsignaled    bool // for the driver
	Fence         bool
	Confirm       bool // it completes only when the peer has acted on it
	WithImmediate bool // a Send, or in a result the Send received, has 32 bits in Value
	Expendable    bool // it does not count towards Loss
	Solicited     bool // in a receive, part of the result
	Partial       bool // a receive that leaves what it cannot hold to the next
	More          bool // in the result of a receive: its message goes on in the next
	Withdrawn     bool // in the result of a receive: WithdrawRecv has ended it

	// STag and Offset name the peer's memory. STag is also what an invalidation
	// revokes and, in the result of a receive, what was revoked.
	STag   uint32
	Offset uint64
	// Value is immediate data, or in the result of an atomic the original word.
	Value  uint64
	Atomic Atomic

	// Failure, if not nil, is what the request fails with when its turn comes.
	Failure *cmerr.Error
	// Released, if not nil, holds the request back until the driver sets it.
	Released *bool

	// Caller is not nil for a call that blocks, and is otherwise the driver's affair.
	Caller any

	Len     int          // the bytes moved, so far or in all
	Err     *cmerr.Error // nil on success
	Flushed bool         // Err is why the connection ended
	Oldest  bool         // it was first in the send queue when the connection ended

	WriteLen uint32 // of the Write that an Immediate followed

	// Buffered has the bytes of an inline request. It has those of a received message
	// if the receive has no buffer, or if the message came before a blocking one.
	// The caller then copies them, and holds up nobody meanwhile.
	Buffered buffer.Chain

	data    vector
	buffers bool // a receive whose bytes go to Buffered
	early   bool // not a request, but a message that came before its receive
	taken   int  // of an early message, the bytes that partial receives have had

	detached bool   // CopyUnsent has seen it
	late     bool   // posted after Close, and never to be sent
	wrote    bool   // the Write that comes first in a WriteImmediate, or in a Send WithImmediate, is staged
	awaiting bool   // its response is due
	ordinal  int    // of that response, counting from the start of the connection
	end      uint64 // the stream position behind its last FPDU

	// The latest segment of a receive, for a Terminate to quote. In the send queue, msn is
	// the number that the request has if it is a message.
	segment struct {
		opcode    wire.Opcode
		msn, size uint32
	}

	list       *List
	prev, next *Work
}

// Atomic holds the operands of an atomic operation (RFC 7306, section 5.2.1).
type Atomic struct{ Data, Mask, Compare, CompareMask uint64 }

var workPool = sync.Pool{New: func() any { return new(Work) }}

// NewWork returns an empty work request.
func NewWork(op Op) *Work {
	w := workPool.Get().(*Work)
	w.Op = op
	return w
}

// Free gives w up, with the bytes that it holds.
func (w *Work) Free() {
	w.reset()
	workPool.Put(w)
}

func (w *Work) reset() {
	if w.Buffered.Size() > 0 {
		w.Buffered.Free()
	}
	list := w.data.release()
	*w = Work{}
	w.data.list = list
}

// A FreeList is NewWork and Free for an owner with a lock of its own. It goes to a pool
// only once for maxFree requests; going for each lowers the message rate by a seventh.
type FreeList struct {
	first *Work
	len   int
}

const maxFree = 16

var fullFreeLists sync.Pool // of the first of maxFree requests

// Get returns an empty work request.
func (f *FreeList) Get(op Op) *Work {
	if f.len == 0 {
		if f.first, _ = fullFreeLists.Get().(*Work); f.first == nil {
			return NewWork(op)
		}
		f.len = maxFree
	}
	w := f.first
	f.first, f.len, w.next, w.Op = w.next, f.len-1, nil, op
	return w
}

// Put gives w up.
func (f *FreeList) Put(w *Work) {
	if f.len == maxFree {
		fullFreeLists.Put(f.first)
		*f = FreeList{}
	}
	w.reset()
	f.first, f.len, w.next = w, f.len+1, f.first
}

// SetBuffers gives w the caller's memory: buf, or a copy of the list bufs.
func (w *Work) SetBuffers(buf []byte, bufs [][]byte) error { return w.data.set(buf, bufs) }

// BufferUpTo makes a receive keep a message of up to n bytes in Buffered.
func (w *Work) BufferUpTo(n int) { w.buffers, w.data.len = true, n }

// Size returns how many bytes w's buffers have.
func (w *Work) Size() int { return w.data.len }

// Inline replaces the caller's buffers, of up to buffer.MaxSize bytes, with a copy.
func (w *Work) Inline() error {
	b := w.Buffered.Extend(w.data.len)
	if err := buffer.Guard(func() { w.data.gather(b[:0], len(b)) }); err != nil {
		return Invalid("cannot copy the inline data: %v", err)
	}
	w.data.release()
	w.data.head = b
	return nil
}

// copyUnstaged replaces the caller's buffers with a copy of the bytes that are not staged yet.
func (w *Work) copyUnstaged() {
	for left := w.data.len - w.Len; left > 0; {
		room := w.Buffered.Extend(left)
		w.data.gather(room[:0], len(room))
		left -= len(room)
	}
	w.data.release()
	for piece := range w.Buffered.All {
		if w.data.head == nil {
			w.data.head = piece
		} else {
			w.data.list = append(w.data.list, piece)
		}
	}
}

// A List is a queue of work requests, from which any one can be taken in constant
// time. A request is in one list at most. The zero List is empty.
type List struct {
	first, last *Work
	len         int
}

// Empty reports whether the list has no request.
func (l *List) Empty() bool { return l.first == nil }

// Push appends w.
func (l *List) Push(w *Work) {
	if w.list, w.prev = l, l.last; l.last == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
	l.len++
}

// Pop removes the oldest request. It returns nil if there is none.
func (l *List) Pop() *Work {
	w := l.first
	if w != nil {
		l.remove(w)
	}
	return w
}

func (l *List) remove(w *Work) {
	if w.prev == nil {
		l.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		l.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.list, w.prev, w.next = nil, nil, nil
	l.len--
}

// complete gives w, which is in no list, back to the driver.
func (c *Conn) complete(w *Work) { c.emit(Event{Kind: Completed, Work: w}) }

// flush completes w, which is in no list, with the reason for the connection's end,
// unless it has an error of its own.
func (c *Conn) flush(w *Work, cause *cmerr.Error) {
	if w.Err == nil {
		w.Err, w.Flushed = cause, true
	}
	c.complete(w)
}
