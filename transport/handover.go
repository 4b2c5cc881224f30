package transport

import (
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/trace"
	"github.com/warpcm/warpcm/internal/wire"
)

// A Handover is what the engine must know of a socket whose MPA handshake is
// over. Package cm makes one for each connection.
type Handover struct {
	Peer netip.AddrPort // for error messages only; optional

	Passive    bool // this side sent the reply
	CRC        bool // FPDUs carry a CRC, in both directions
	MarkersIn  bool // the peer sends markers
	MarkersOut bool // this side sends markers

	// LargeSegments says that both sides asked for FPDUs that are longer than TCP's
	// MSS. Long Sends and Writes then leave from their own buffers, which must not
	// change until they complete: the peer would find a bad CRC.
	LargeSegments bool

	IRD int // Reads and atomics that the peer may have outstanding
	ORD int // Reads and atomics that this side may have outstanding

	// Sent and Received say how much of each direction the nop used up.
	Sent, Received Position

	// ReadNopDue says that this side sent a Read nop, whose empty response is
	// still to come.
	ReadNopDue bool

	// AwaitFirstFPDU holds all output until the peer's first FPDU has arrived,
	// as a passive side without a nop must (RFC 5044, section 7.1.2).
	AwaitFirstFPDU bool

	// FirstSendDelay holds all output for this long, or until the peer's first
	// FPDU if that comes sooner. Linux resets a connection when bytes follow
	// the reply too closely.
	FirstSendDelay time.Duration

	// Nudge makes an active side send up to five zero-length Writes, at growing
	// intervals, while the peer stays silent. Linux's siw can overlook an FPDU
	// that follows its reply at once, until more bytes arrive.
	Nudge bool

	// HoldClose is for an active side that sent a nop. However the QP ends, the
	// stream stays open until the responder has sent something, or for up to 2 s.
	// The QP asks with a zero-length Read if its ORD allows, and nudges. Linux's siw
	// panics if the stream ends while it still awaits the nop.
	HoldClose bool
}

// A Position is a place in one direction of a connection. The zero value is the
// start, just behind the request or reply.
type Position struct {
	Offset uint32 // bytes so far, markers included
	Sends  uint32 // the last sequence number used by a Send
	Reads  uint32 // the last sequence number used by a Read Request
}

// maxReadDepth is the most that the 14 bits of RFC 6581 can hold.
const maxReadDepth = 1<<14 - 1

func (h *Handover) validate() error {
	switch {
	case h.IRD < 0 || h.IRD > maxReadDepth || h.ORD < 0 || h.ORD > maxReadDepth:
		return invalid("IRD %d and ORD %d must each be from 0 to %d", h.IRD, h.ORD, maxReadDepth)
	case h.AwaitFirstFPDU && h.FirstSendDelay > 0:
		return invalid("AwaitFirstFPDU and FirstSendDelay rule each other out")
	case h.Sent.Offset%4 != 0 || h.Received.Offset%4 != 0:
		return invalid("stream offsets %d and %d must be multiples of 4", h.Sent.Offset, h.Received.Offset)
	default:
		return nil
	}
}

func (h *Handover) terms() rdmap.Terms {
	return rdmap.Terms{
		Peer:           h.Peer,
		Out:            h.Sent.direction(h.CRC, h.MarkersOut),
		In:             h.Received.direction(h.CRC, h.MarkersIn),
		LargeSegments:  h.LargeSegments,
		IRD:            h.IRD,
		ORD:            h.ORD,
		ReadNopDue:     h.ReadNopDue,
		AwaitFirstFPDU: h.AwaitFirstFPDU,
		FirstSendDelay: h.FirstSendDelay,
		Nudge:          h.Nudge && !h.Passive,
		HoldClose:      h.HoldClose && !h.Passive,
	}
}

func (h *Handover) traced() trace.Terms {
	return trace.Terms{CRC: h.CRC, MarkersIn: h.MarkersIn, MarkersOut: h.MarkersOut, LargeSegments: h.LargeSegments, IRD: h.IRD, ORD: h.ORD}
}

func (p Position) direction(crc, markers bool) rdmap.Direction {
	return rdmap.Direction{
		Stream: wire.Stream{CRC: crc, Markers: markers, Offset: p.Offset},
		MSN:    [wire.Queues]uint32{wire.QueueSend: p.Sends, wire.QueueRequest: p.Reads},
	}
}
