package stream

import (
	"encoding/binary"
	"math"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// rsockets has no specification. These are the formats of librdmacm's rsocket.c.

// A hello is the private data of both the request and the reply. It is big-endian:
//
//	0   version, 1
//	1   flags
//	2   credits, 16 bits
//	4   three zeros, and the size of a table for riomap, which we do not use
//	8   the sender's table: address, key, and number of entries
//	24  the sender's first receive buffer: address, key, and length
type hello struct {
	credits uint16           // how many data messages may be on their way to the sender
	table   transport.Remote // where to announce receive buffers; Length is in bytes
	buffer  transport.Remote
	linux   bool // the sender offers riomap, which only librdmacm does
}

const (
	version   = 1
	helloSize = 8 + 2*transport.RemoteSize

	flagBigEndian = 1 << 0
	flagIOMap     = 1 << 1

	// tableEntries is the size of our table, and the least that a peer's may have.
	// It is also the most receive buffers that are announced and not yet full.
	tableEntries = 2
)

// Messages and table entries are in the hosts' byte order, which must be the same.
var order = binary.NativeEndian

// byteOrderFlag returns what a hello says of this host.
func byteOrderFlag() byte {
	if order.Uint16([]byte{0, 1}) == 1 {
		return flagBigEndian
	}
	return 0
}

func (h *hello) marshal() []byte {
	b := binary.BigEndian.AppendUint16([]byte{version, byteOrderFlag()}, h.credits)
	b = append(b, 0, 0, 0, 0)
	table := h.table
	table.Length /= entrySize
	b, _ = table.AppendBinary(b) // both lengths fit 32 bits
	b, _ = h.buffer.AppendBinary(b)
	return b
}

// parseHello allows trailing bytes, because some adapters pad private data.
func parseHello(b []byte) (hello, error) {
	bad := func(format string, args ...any) (hello, error) {
		return hello{}, cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "the peer's private data does not open a stream: "+format, args...)
	}
	if len(b) < helloSize {
		return bad("it has %d bytes, and rsockets sends %d", len(b), helloSize)
	}
	h := hello{credits: binary.BigEndian.Uint16(b[2:]), linux: b[1]&flagIOMap != 0}
	_ = h.table.UnmarshalBinary(b[8:24]) // both have the right length
	_ = h.buffer.UnmarshalBinary(b[24:helloSize])
	h.table.Length *= entrySize
	switch {
	case b[0] != version:
		return bad("it has rsockets version %d, not %d", b[0], version)
	case b[1]&flagBigEndian != byteOrderFlag():
		return bad("the peer has another byte order, which rsockets cannot convert on iWARP")
	case h.credits == 0:
		return bad("it grants no credits")
	case h.table.Length < tableEntries*entrySize || !usable(h.table):
		return bad("it names a table of %d entries at %#x", h.table.Length/entrySize, h.table.Offset)
	case !usable(h.buffer):
		return bad("it names a receive buffer of %d bytes at %#x", h.buffer.Length, h.buffer.Offset)
	}
	return h, nil
}

// usable reports whether r has any bytes, and an address for each.
func usable(r transport.Remote) bool {
	return r.Length > 0 && r.Length-1 <= math.MaxUint64-r.Offset
}

// An entry of a table announces a receive buffer: its address, key and length.
// One that is all zeros is empty.
const entrySize = 16

func appendEntry(b []byte, buffer transport.Remote) []byte {
	b = order.AppendUint64(b, buffer.Offset)
	b = order.AppendUint32(b, buffer.STag)
	return order.AppendUint32(b, uint32(buffer.Length))
}

func parseEntry(b [entrySize]byte) transport.Remote {
	return transport.Remote{Offset: order.Uint64(b[:]), STag: order.Uint32(b[8:]), Length: uint64(order.Uint32(b[12:]))}
}

// A message is the whole of a Send. Its top three bits are its kind, and the rest its value.
type message uint32

const (
	messageSize         = 4
	valueMask   message = 1<<29 - 1

	kindData    message = 0 << 29 // the Write before it placed so many bytes
	kindCredits message = 4 << 29 // the low 16 bits of the count of data messages may rise to this
	kindIOMap   message = 6 << 29 // the peer has called riomap
	kindControl message = 7 << 29

	disconnect = kindControl // the sender neither writes nor reads any more
	keepAlive  = kindControl | 1
	halfClose  = kindControl | 2 // the sender writes no more
)

func (m message) kind() message { return m &^ valueMask }
func (m message) value() int    { return int(m & valueMask) }

// violation returns the error that ends a stream whose peer has broken the protocol.
func violation(format string, args ...any) error {
	return cmerr.New(cmerr.Protocol, cmerr.PhaseData, "the peer broke the rsockets protocol: "+format, args...)
}
