package transport

import (
	"cmp"
	"time"

	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/rdmap"
)

// A QPConfig describes a QP. The zero value gives one for blocking calls, which
// holds messages that arrive before they are asked for.
type QPConfig struct {
	// SendCQ and RecvCQ take the completions of posted work. They may be the
	// same, and one that is nil rules out posting to that queue. The blocking
	// calls work with or without them.
	SendCQ, RecvCQ *CQ

	// SRQ supplies the receives, in place of the QP's own queue. It needs a
	// RecvCQ, and rules out PostRecv and the blocking receives.
	SRQ *SRQ

	// SendDepth and RecvDepth bound the requests that are posted and whose
	// completions have not been polled. Zero means 256, and the most is 2^20.
	// Blocking calls do not count.
	SendDepth, RecvDepth int

	// Context is any value of the caller's; [QP.Context] returns it.
	Context any

	// ReportEnd asks for one completion with the operation End, on RecvCQ or
	// else SendCQ, when the QP ends, even if it was never connected. It
	// follows those of all work posted so far, and of all messages that the peer
	// sent before it closed.
	ReportEnd bool

	// ReportWriteLen is for a posted receive that an Immediate completes. Its Len is then not
	// 0, but the length of the Write that came just before, as in a WriteImmediate.
	ReportWriteLen bool

	// SendImmediate lets the peer use the flag [WithImmediate]. A receive that such a Send
	// completes has the operation RecvWithImmediate.
	SendImmediate bool

	// RecvWait is how long a QP with a RecvCQ stops reading when a message finds
	// no receive, before it terminates the connection. Zero means 2 s. If it is
	// negative, any QP terminates at once, as hardware does. If the peer has closed
	// by then, the QP ends as the peer did, and keeps the messages for later receives.
	RecvWait time.Duration

	// WaitForRecv makes a message wait for its receive for as long as the peer keeps the
	// connection open, as an rnr_retry of 7 does on InfiniBand. RecvWait, which must not
	// be negative, then applies only once the peer has closed. While a Read or an atomic
	// awaits its response, up to EarlyBytes of such messages are held so that it gets through.
	WaitForRecv bool

	// HoldMessages makes a QP with a RecvCQ treat messages that find no receive as one
	// without does: see EarlyBytes. It rules out WaitForRecv and an SRQ.
	HoldMessages bool

	// EarlyBytes is how much a QP without a RecvCQ holds of messages that nobody
	// has asked for yet. Beyond that it stops reading, with no time limit of its
	// own, which also delays the peer's Writes and Reads and the responses to
	// ours. Once the peer has closed, the rest of the socket's buffer is held too.
	// Zero means 4 MiB.
	EarlyBytes int

	// MaxMessage is the longest message that RecvMessage accepts. Zero means 16 MiB.
	MaxMessage int

	// BusyPoll is how long a blocking call polls the socket before it sleeps,
	// with the costs that [NewBusyCQ] describes.
	BusyPoll time.Duration

	// Netpoll has Go's netpoller watch the socket, as it does a net.Conn's, and callers
	// never wait in the kernel themselves. That is quicker where each message passes through
	// several goroutines, as in net/http, and slower where one goroutine waits and answers.
	// While the application keeps every core busy, input can wait for 10 ms. It rules out
	// busy polling.
	Netpoll bool

	// CloseTimeout bounds Close. It also bounds the wait for the peer's FIN after a
	// Terminate, and in Shutdown once the peer has everything. Zero means 5 s.
	CloseTimeout time.Duration

	// Budget, if not nil, is asked for the memory that the QP can do without.
	Budget Budget
}

const (
	defaultDepth        = 256
	maxDepth            = 1 << 20
	defaultRecvWait     = 2 * time.Second
	defaultEarlyBytes   = 4 << 20
	defaultMaxMessage   = 16 << 20
	defaultCloseTimeout = 5 * time.Second
)

// resolve checks c and fills in the defaults.
func (c *QPConfig) resolve(pd *PD) error {
	switch {
	case c.SRQ != nil && c.SRQ.pd != pd:
		return invalid("the SRQ belongs to another protection domain")
	case c.SRQ != nil && c.RecvCQ == nil:
		return invalid("a QP with an SRQ needs a RecvCQ")
	case c.ReportEnd && c.homeCQ() == nil:
		return invalid("ReportEnd needs a RecvCQ or a SendCQ")
	case c.EarlyBytes < 0 || c.MaxMessage < 0 || c.BusyPoll < 0 || c.CloseTimeout < 0:
		return invalid("EarlyBytes, MaxMessage, BusyPoll and CloseTimeout must not be negative")
	case c.Netpoll && c.busy():
		return invalid("Netpoll and busy polling rule each other out")
	case c.WaitForRecv && c.RecvWait < 0:
		return invalid("WaitForRecv and a negative RecvWait rule each other out")
	case c.HoldMessages && (c.WaitForRecv || c.RecvWait < 0 || c.SRQ != nil):
		return invalid("HoldMessages rules out WaitForRecv, a negative RecvWait and an SRQ")
	}
	c.RecvWait = cmp.Or(c.RecvWait, defaultRecvWait)
	c.EarlyBytes = cmp.Or(c.EarlyBytes, defaultEarlyBytes)
	c.MaxMessage = cmp.Or(c.MaxMessage, defaultMaxMessage)
	c.CloseTimeout = cmp.Or(c.CloseTimeout, defaultCloseTimeout)
	return nil
}

// core returns the settings of the QP's core.
func (c *QPConfig) core() rdmap.Config {
	core := rdmap.Config{RecvWait: c.RecvWait, WaitForRecv: c.WaitForRecv, SendImmediate: c.SendImmediate, CloseTimeout: c.CloseTimeout, Budget: c.Budget}
	switch {
	case c.HoldMessages, c.RecvCQ == nil && c.RecvWait >= 0:
		core.EarlyBytes = c.EarlyBytes
	case c.WaitForRecv:
		core.BytesPastRead = c.EarlyBytes
	}
	return core
}

// homeCQ returns the CQ that hears of the QP's end, or nil.
func (c *QPConfig) homeCQ() *CQ { return cmp.Or(c.RecvCQ, c.SendCQ) }

func (c *QPConfig) mode() poll.Mode {
	switch {
	case c.Netpoll:
		return poll.Netpoll
	case c.busy():
		return poll.Busy
	default:
		return poll.Default
	}
}

// busy reports whether any caller spins for the QP's work.
func (c *QPConfig) busy() bool {
	return c.BusyPoll > 0 || c.SendCQ != nil && c.SendCQ.spin > 0 || c.RecvCQ != nil && c.RecvCQ.spin > 0
}
