package mpa

import (
	"time"

	"github.com/warpcm/warpcm/internal/wire"
)

// Terms are what a handshake has agreed. Apart from Nop, each field means what
// the field of the same name in transport.Handover does.
type Terms struct {
	Nop Nop // the one kind that is used, or NopNone; zero until that is known

	Passive               bool
	CRC                   bool
	MarkersIn, MarkersOut bool
	LargeSegments         bool
	IRD, ORD              int
	Sent, Received        Position
	ReadNopDue            bool
	AwaitFirstFPDU        bool
	FirstSendDelay        time.Duration
	Nudge                 bool
}

// A Position is how much of one direction the nop has used up.
type Position struct {
	Offset uint32 // bytes, markers included
	Sends  uint32 // the last sequence number used by a Send
	Reads  uint32 // the last sequence number used by a Read Request
}

// LocalTerminate returns the FPDU with which a responder that has had its nop
// gives up the connection for a reason of its own (RFC 6581, section 9.3).
func LocalTerminate(tx wire.Stream) []byte {
	return tx.Append(nil, wire.AppendTerminate(nil, wire.MPALocal, nil))
}
