package rdmap

import (
	"math/bits"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/internal/wire"
)

// A Host is the world around a Conn. Its methods do not wait, and do not call the Conn.
type Host interface {
	Memory

	// Now returns the time since any fixed moment in the past.
	Now() time.Duration
	// MSS returns the size of the stream's TCP segments.
	MSS() int
	// Unacked returns how many written bytes the peer's TCP has not acknowledged.
	// A FIN counts as one. If the stream cannot tell, exact is false and n is a
	// lower bound.
	Unacked() (n int, exact bool)
	// PeerNotReading reports whether the peer's TCP answers, but has no room for
	// what waits to be sent. It is false if the stream cannot tell.
	PeerNotReading() bool
	// SinkSTag returns a number, not 0, that a peer cannot guess.
	SinkSTag() uint32
	// SharedReceive returns a receive from a shared queue, or nil. After nil, the
	// host calls Resume when it may have one.
	SharedReceive() *Work
}

// Memory is the registered memory that the peer may reach.
type Memory interface {
	// Acquire returns a region's bytes from the start of s to the end of the
	// region, or why the peer may not have s. They may be used until the next
	// Acquire or Release. After RegionBusy, the host calls Resume when it is worth
	// trying again.
	Acquire(s Span) ([]byte, wire.Cause)
	// Release ends the use of the bytes from Acquire, if there is one.
	Release()
	// HasRegions reports whether the connection's protection domain has any region.
	HasRegions() bool
	// Invalidate revokes an STag, and reports whether it could.
	Invalidate(stag uint32, byPeer bool) bool
}

// A Span is the memory that a peer asks for.
type Span struct {
	STag   uint32
	Offset uint64
	Length uint32
	Access Access
}

// Access is a set of rights to a region.
type Access uint8

// The rights.
const (
	RemoteRead Access = 1 << iota
	RemoteWrite
	RemoteAtomic
)

// Verdicts on a segment or a Span, beside the causes that a Terminate can carry.
const (
	OK         wire.Cause = 0
	RegionBusy wire.Cause = 0xfffe // the region's owner is copying it
	noReceive  wire.Cause = 0xffff // the message has nowhere to go yet

	responsesOwed wire.Cause = 0xfffd // the segment is bad, but the requests before it are to be answered first
)

// Config holds the settings that transport.QPConfig explains, with the defaults
// filled in. EarlyBytes is 0 for a connection that holds no messages, and BytesPastRead
// takes its place for one that has WaitForRecv.
type Config struct {
	RecvWait      time.Duration
	WaitForRecv   bool
	EarlyBytes    int
	BytesPastRead int
	SendImmediate bool
	CloseTimeout  time.Duration
	Budget        Budget
}

// Terms are the outcome of the handshake, which transport.Handover explains.
type Terms struct {
	Peer           netip.AddrPort
	Out, In        Direction
	LargeSegments  bool
	IRD, ORD       int
	ReadNopDue     bool
	AwaitFirstFPDU bool
	FirstSendDelay time.Duration
	Nudge          bool
	HoldClose      bool
	ConfirmClose   bool // the stream has no half-close, and closing it can destroy what is on its way
}

// A Direction is the framing of one side's FPDUs, and where the next one stands.
type Direction struct {
	wire.Stream
	MSN [wire.Queues]uint32 // the last used on each queue
}

// A Conn is one end of a connection. It must not be copied after Init.
type Conn struct {
	host   Host
	config Config
	peer   netip.AddrPort

	sq        sendQueue
	rq        recvQueue
	responder responder
	tx        transmitter
	rx        receiver
	opening   opening
	closing   closing
	timers    timers

	observer Observer // or nil
	events   []Event
	stats    Stats
}

// Init makes the zero Conn an unconnected one, which takes work and keeps it.
func (c *Conn) Init(host Host, config Config) {
	c.host, c.config, c.rq.endDeferred = host, config, config.BytesPastRead > 0
	c.tx.loan.budget, c.rx.loan.budget, c.rq.loan.budget = config.Budget, config.Budget, config.Budget
}

// Start connects an unconnected Conn.
func (c *Conn) Start(t *Terms) {
	c.closing.state, c.peer = open, t.Peer
	c.tx.Direction, c.rx.Direction = t.Out, t.In
	c.tx.large, c.rx.large = t.LargeSegments, t.LargeSegments
	c.sq.ord, c.sq.confirm.atClose = t.ORD, t.ConfirmClose && t.ORD > 0
	if t.IRD > 0 {
		// Linux rounds its ORD up to a power of two, and uses all of it.
		c.responder.depth = 1 << bits.Len(uint(t.IRD-1))
	}
	c.beginOpening(t)
}

// MULPDU returns the largest segment that the Conn would send now.
func (c *Conn) MULPDU() int { return wire.MULPDU(c.fpduSize(), c.tx.Markers) }

// SetRecvWait bounds the wait for a receive, whatever WaitForRecv was.
func (c *Conn) SetRecvWait(d time.Duration) {
	c.config.RecvWait, c.config.WaitForRecv, c.config.BytesPastRead = d, false, 0
	c.stopTimer(stallTimer)
	c.receivesChanged()
}

// Resume goes on with what had to wait for a receive or a busy region.
func (c *Conn) Resume() {
	c.tx.regionBusy = false
	c.receivesChanged()
}
