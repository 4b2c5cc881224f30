package cmerr

import "fmt"

// A Terminate is the cause in an iWARP Terminate message (RFC 5040, section
// 4.8; the registry is RFC 6580, section 3).
type Terminate struct {
	Layer  uint8 // 0 RDMAP, 1 DDP, 2 MPA
	Type   uint8 // the error type within the layer
	Code   uint8 // the error code within the type
	Remote bool  // the peer sent it; otherwise this side did
}

// String gives the three numbers and their meaning, such as
// "1/2/2 (DDP: no receive buffer was posted for the message)".
func (t Terminate) String() string {
	return fmt.Sprintf("%d/%d/%d (%s)", t.Layer, t.Type, t.Code, t.meaning())
}

func (t Terminate) meaning() string {
	if t.Layer == 0 && t.Type == 0 {
		return "RDMAP: local failure" // any code
	}
	if s, ok := terminateMeanings[[3]uint8{t.Layer, t.Type, t.Code}]; ok {
		return s
	}
	return "unknown cause"
}

var terminateMeanings = map[[3]uint8]string{
	{0, 1, 0}:    "RDMAP: invalid STag",
	{0, 1, 1}:    "RDMAP: access outside the region's bounds",
	{0, 1, 2}:    "RDMAP: the region does not grant this access",
	{0, 1, 3}:    "RDMAP: the STag belongs to another connection",
	{0, 1, 4}:    "RDMAP: the tagged offset wraps",
	{0, 1, 9}:    "RDMAP: the STag cannot be invalidated",
	{0, 1, 0xff}: "RDMAP: unspecified protection error",
	{0, 2, 5}:    "RDMAP: unsupported version",
	{0, 2, 6}:    "RDMAP: unexpected opcode",
	{0, 2, 7}:    "RDMAP: fatal error on this connection",
	{0, 2, 8}:    "RDMAP: fatal error on all connections",
	{0, 2, 9}:    "RDMAP: the STag cannot be invalidated",
	{0, 2, 0xff}: "RDMAP: unspecified operation error",
	{1, 0, 0}:    "DDP: local failure",
	{1, 1, 0}:    "DDP: invalid STag, or no right to write to it",
	{1, 1, 1}:    "DDP: access outside the region's bounds",
	{1, 1, 2}:    "DDP: the STag belongs to another connection",
	{1, 1, 3}:    "DDP: the tagged offset wraps",
	{1, 1, 4}:    "DDP: unsupported version",
	{1, 2, 1}:    "DDP: invalid queue number",
	{1, 2, 2}:    "DDP: no receive buffer was posted for the message",
	{1, 2, 3}:    "DDP: message sequence number out of range",
	{1, 2, 4}:    "DDP: invalid message offset",
	{1, 2, 5}:    "DDP: the message is too long for the receive buffer",
	{1, 2, 6}:    "DDP: unsupported version",
	{2, 0, 1}:    "MPA: the TCP connection was lost",
	{2, 0, 2}:    "MPA: bad CRC",
	{2, 0, 3}:    "MPA: a marker and the length field disagree",
	{2, 0, 4}:    "MPA: invalid request or reply frame",
	{2, 0, 5}:    "MPA: local failure",
	{2, 0, 6}:    "MPA: too little IRD for the peer's ORD",
	{2, 0, 7}:    "MPA: no nop in common",
}
