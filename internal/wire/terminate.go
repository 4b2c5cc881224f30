package wire

import (
	"encoding/binary"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A Cause is the reason in a Terminate message, as its first two bytes hold it:
// one hex digit each for the layer and the error type, and two for the code.
// Parsers return the Cause to send as their error.
type Cause uint16

// The causes that we send (RFC 6580, section 3).
const (
	SourceSTag       Cause = 0x0100 // the Source causes are for the target of a Read or an atomic
	SourceBounds     Cause = 0x0101
	SourceAccess     Cause = 0x0102
	SourceStream     Cause = 0x0103
	SourceWrap       Cause = 0x0104
	CannotInvalidate Cause = 0x0109
	RDMAPVersion     Cause = 0x0205
	BadOpcode        Cause = 0x0206
	Malformed        Cause = 0x0207 // "catastrophic error, localized to the stream"

	ShortSegment    Cause = 0x1000 // "local catastrophic error": DDP has no code of its own for this
	TaggedSTag      Cause = 0x1100
	TaggedBounds    Cause = 0x1101
	TaggedStream    Cause = 0x1102
	TaggedWrap      Cause = 0x1103
	TaggedVersion   Cause = 0x1104
	BadQueue        Cause = 0x1201
	NoBuffer        Cause = 0x1202
	BadMSN          Cause = 0x1203
	BadMO           Cause = 0x1204
	TooLong         Cause = 0x1205
	UntaggedVersion Cause = 0x1206

	BadCRC          Cause = 0x2002
	BadMarker       Cause = 0x2003
	MPALocal        Cause = 0x2005
	InsufficientIRD Cause = 0x2006
	NoSharedNop     Cause = 0x2007
)

// Header control bits: the segment length, the DDP header and the Read Request
// header follow (RFC 5040, section 4.8).
const (
	hasLength      = 0x80
	hasHeader      = 0x40
	hasReadRequest = 0x20

	terminateControlLen = 4
)

// Terminate returns the cause in its public form. Remote says that the peer sent it.
func (c Cause) Terminate(remote bool) *cmerr.Terminate {
	return &cmerr.Terminate{Layer: uint8(c >> 12), Type: uint8(c>>8) & 0x0f, Code: uint8(c), Remote: remote}
}

// Error gives the cause's numbers and their meaning.
func (c Cause) Error() string { return c.Terminate(false).String() }

// AppendTerminate appends the whole segment of a Terminate message to b,
// quoting what RFC 5040's figure 10 asks for from the offending segment, which
// may be nil.
func AppendTerminate(b []byte, c Cause, offending []byte) []byte {
	h := Header{Opcode: OpTerminate, Last: true, MSN: 1}
	b = binary.BigEndian.AppendUint16(h.Append(b), uint16(c))
	quoted := headerLen(offending)
	if quoted == 0 {
		return append(b, 0, 0)
	}
	flags := byte(hasLength | hasHeader)
	if c>>8 == SourceSTag>>8 && Opcode(offending[1]&0x0f) == OpReadRequest && len(offending) >= quoted+ReadRequestLen {
		flags |= hasReadRequest
		quoted += ReadRequestLen
	}
	b = binary.BigEndian.AppendUint16(append(b, flags, 0), uint16(len(offending)))
	return append(b, offending[:quoted]...)
}

// ParseTerminate returns the cause in the payload of a Terminate message, and
// false if it is too short to hold one. Unknown causes and trailing bytes are
// accepted.
//
// On little-endian machines Linux's siw swaps the layer with the type, and
// mirrors the header control bits. That is undone when the mirrored bits are
// set, or when only the swapped reading is a registered cause.
func ParseTerminate(payload []byte) (Cause, bool) {
	if len(payload) < terminateControlLen {
		return 0, false
	}
	c := Cause(binary.BigEndian.Uint16(payload))
	swapped := c&0xf000>>4 | c&0x0f00<<4 | c&0x00ff
	const mirrored = 0x07
	switch flags := payload[2]; {
	case flags&(hasLength|hasHeader|hasReadRequest) != 0, !swapped.registered():
		return c, true
	case flags&mirrored != 0, !c.registered():
		return swapped, true
	default:
		return c, true
	}
}

// QuotedHeader returns the DDP header that the payload of a Terminate message quotes, if it has a valid one.
func QuotedHeader(payload []byte) (h Header, ok bool) {
	const headerAt = terminateControlLen + 2 // behind the segment's length
	if len(payload) < headerAt || payload[2]&hasHeader == 0 {
		return h, false
	}
	_, err := h.Parse(payload[headerAt:])
	return h, err == nil
}

// registered reports whether RFC 6580 lists the cause.
func (c Cause) registered() bool {
	switch code := uint8(c); c >> 8 {
	case 0x00:
		return true
	case 0x01:
		return code <= 4 || code == 9 || code == 0xff
	case 0x02:
		return code >= 5 && code <= 9 || code == 0xff
	case 0x10:
		return code == 0
	case 0x11:
		return code <= 4
	case 0x12:
		return code >= 1 && code <= 6
	case 0x20:
		return code >= 1 && code <= 7
	default:
		return false
	}
}
