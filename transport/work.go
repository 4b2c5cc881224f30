package transport

import (
	"strconv"
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
)

// An Op is the kind of a work request or a completion.
type Op uint8

// The operations of a send queue. Immediates and atomics come from RFC 7306.
// Nothing negotiates them, and a peer that lacks them, as Linux's siw does,
// terminates the connection.
const (
	Send            = Op(rdmap.Send)            // deliver the bytes to the peer's next receive
	SendInvalidate  = Op(rdmap.SendInvalidate)  // a Send that also invalidates the peer's STag
	Write           = Op(rdmap.Write)           // place the bytes at Remote; the peer is not told
	WriteImmediate  = Op(rdmap.WriteImmediate)  // a Write, and then an Immediate
	Immediate       = Op(rdmap.Immediate)       // deliver eight bytes, using up one of the peer's receives
	Read            = Op(rdmap.Read)            // fill the buffer from Remote
	FetchAdd        = Op(rdmap.FetchAdd)        // add to the 64-bit word at Remote
	CompareSwap     = Op(rdmap.CompareSwap)     // replace the 64-bit word at Remote if it matches
	LocalInvalidate = Op(rdmap.LocalInvalidate) // invalidate one of our own STags, in queue order

	Recv              = Op(rdmap.Recv)          // in completions only: a Send arrived
	RecvImmediate     = Op(rdmap.RecvImmediate) // in completions only: an Immediate arrived
	End               = RecvImmediate + 1       // in completions only: the QP ended; see [QPConfig.ReportEnd]
	RecvWithImmediate = End + 1                 // in completions only: a Send arrived that has the flag WithImmediate
)

var opNames = [...]string{
	"Send", "SendInvalidate", "Write", "WriteImmediate", "Immediate", "Read",
	"FetchAdd", "CompareSwap", "LocalInvalidate", "Recv", "RecvImmediate", "End", "RecvWithImmediate",
}

// String returns the name of the constant.
func (op Op) String() string {
	if int(op) < len(opNames) {
		return opNames[op]
	}
	return "Op(" + strconv.Itoa(int(op)) + ")"
}

// Flags modify a [SendWR].
type Flags uint8

// The flags of a [SendWR].
const (
	Unsignaled Flags = 1 << iota // no completion, unless the request fails
	Inline                       // copy the bytes during the post; at most MaxInline
	Fence                        // start only when all earlier Reads and atomics have completed
	Solicited                    // mark a Send or an Immediate for the peer's [CQ.Notify]

	// Confirm makes a Send, a Write or an Immediate complete only when the peer has acted on it, so
	// that a refusal fails the request itself. The engine asks with a zero-length Read, which counts
	// against the ORD and serves many requests. With an ORD of 0 the flag has no effect. A warpcm
	// peer with a RecvCQ confirms a message only once a receive has it. As with a Read, a reply
	// to this or a later message may be received before the completion.
	// With Fence too, it waits for all earlier requests, so that no refusal of it is taken for theirs.
	Confirm

	// WithImmediate makes a Send carry the low 32 bits of Immediate. That is an extension of warpcm's.
	// The first such request asks the peer, with a zero-length Read. Unless the peer's QP has
	// [QPConfig.SendImmediate], the request then fails in its turn, unsent, as with [SendWR.Fail].
	WithImmediate

	// Expendable marks a request that the peer will not miss once it has closed, such as a grant of
	// credits. [QP.Close] does not report it as lost if it crosses the peer's close.
	Expendable

	allFlags = Unsignaled | Inline | Fence | Solicited | Confirm | WithImmediate | Expendable
)

// Limits on one work request. Its size is bounded by the protocol, at one byte
// less than 4 GiB.
const (
	MaxInline = 4096          // bytes that an Inline request may carry
	MaxBufs   = rdmap.MaxBufs // entries in a scatter or gather list: 1024
)

// A SendWR is a work request for a send queue. The zero value is an empty Send.
type SendWR struct {
	ID    uint64 // comes back in the completion
	Op    Op
	Flags Flags

	// Buf holds the bytes of a Send or a Write, or takes those of a Read. For an
	// atomic it is empty, or has eight bytes that take the original word in this host's
	// byte order. Bufs does the same with a list; set one or the other. The list itself
	// is copied.
	Buf  []byte
	Bufs [][]byte

	Remote    Remote // the target of a Write, Read or atomic; at least as long as the operation
	STag      uint32 // what SendInvalidate or LocalInvalidate invalidates
	Immediate uint64 // the value of Immediate, WriteImmediate, or a Send WithImmediate
	Atomic    Atomic // the operands of FetchAdd or CompareSwap

	// Fail, if not nil, makes the request fail as an adapter fails one with a bad local
	// key. Earlier requests complete as usual. Then this one completes with an error
	// that matches Fail, and the connection ends with a Terminate. If Fail matches
	// [ErrCut], it is reset instead.
	Fail error

	// Delay keeps the request from starting until that long after its post, and later
	// ones wait behind it. It is for tests.
	Delay time.Duration
}

// Atomic holds the operands of an atomic operation on a 64-bit word, which is
// stored in the target's byte order at an offset that is a multiple of eight.
type Atomic struct {
	Value   uint64 // what FetchAdd adds, or CompareSwap stores
	Compare uint64 // what CompareSwap expects

	// Masked makes the masks count (RFC 7306, section 5.1). For FetchAdd, no
	// carry leaves a bit that is set in Mask. CompareSwap compares the bits of
	// CompareMask and replaces those of Mask.
	Masked      bool
	Mask        uint64
	CompareMask uint64
}

// A RecvWR is a work request for a receive queue. A message that is longer than
// its buffers terminates the connection, unless it is Partial.
type RecvWR struct {
	ID uint64 // comes back in the completion

	// Buf takes the message. Bufs does the same with a list; set one or the
	// other. The list itself is copied.
	Buf  []byte
	Bufs [][]byte

	// Partial leaves what the buffers cannot hold to the QP's next receive. This one then
	// completes with More, so a message of any length can pass through little memory.
	Partial bool

	// Fail is like [SendWR.Fail]. The receive fails when a message reaches it.
	Fail error
}

// A Completion reports the end of one work request. Each queue completes in the
// order of posting. A Send or a Write completes when the kernel has taken its
// last byte, which says nothing about its arrival. After a failure ID, Op, QP and
// Err are set, and the rest is zero.
type Completion struct {
	ID          uint64
	Op          Op
	Solicited   bool   // Recv, RecvImmediate: the sender set the flag
	More        bool   // Recv: the next receive goes on with this message, and has its flags
	Withdrawn   bool   // Recv: [QP.WithdrawRecv] has ended it; without More it has no message
	Invalidated uint32 // Recv: the STag that the message invalidated, or 0
	Len         int    // the bytes moved; for RecvImmediate see [QPConfig.ReportWriteLen]
	Immediate   uint64 // RecvImmediate, RecvWithImmediate: the value
	Original    uint64 // FetchAdd, CompareSwap: the word before the operation
	QP          *QP
	Err         error // nil on success; for End, what [QP.Err] returns
}
