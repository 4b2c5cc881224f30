package stream

import (
	"github.com/warpcm/warpcm/internal/fifo"
	"github.com/warpcm/warpcm/transport"
)

// An outbound is the direction to the peer: the buffers and credits that it has granted.
type outbound struct {
	table     *transport.MR // where the peer announces buffers, each entry in turn
	nextEntry int
	buffers   fifo.Queue[transport.Remote] // what is left of them, oldest first

	sent, granted uint16 // counts of data messages, which wrap
	window        uint16 // the most credits that the peer ever grants
}

// init registers the table, and returns it for our hello.
func (out *outbound) init(qp *transport.QP) (_ transport.Remote, err error) {
	if out.table, err = qp.Register(make([]byte, tableEntries*entrySize), transport.RemoteWrite); err != nil {
		return transport.Remote{}, err
	}
	return out.table.Remote(), nil
}

// start takes in the peer's hello, whose buffer stands for entry 0 of our table.
func (out *outbound) start(peer *hello) {
	out.buffers.Push(peer.buffer)
	out.nextEntry, out.granted, out.window = 1, peer.credits, peer.credits
}

// credited acts on a credit message, and takes the buffers announced before it from the table.
func (out *outbound) credited(limit uint16) error {
	if credits := limit - out.sent; credits > out.window || credits < out.granted-out.sent {
		return violation("it moved its credit limit from %d to %d, when %d data messages had been sent and its window is %d",
			out.granted, limit, out.sent, out.window)
	}
	out.granted = limit
	for {
		var entry, empty [entrySize]byte
		offset := int64(out.nextEntry * entrySize)
		if _, err := out.table.ReadAt(entry[:], offset); err != nil || entry == empty {
			return err
		}
		switch buffer := parseEntry(entry); {
		case !usable(buffer):
			return violation("it announced a receive buffer of %d bytes at %#x", buffer.Length, buffer.Offset)
		case out.buffers.Len() == tableEntries:
			return violation("it announced a receive buffer in a table entry that is still in use")
		default:
			out.buffers.Push(buffer)
		}
		if _, err := out.table.WriteAt(empty[:], offset); err != nil {
			return err
		}
		out.nextEntry = (out.nextEntry + 1) % tableEntries
	}
}

// hasRoom reports whether the peer can take a data message.
//
// Linux posts exactly as many receives as it grants credits, though our other messages use
// receives too, and siw ends a connection that runs out. So a quarter of the credits stay
// unused. The peer renews them when half are used.
func (out *outbound) hasRoom() bool {
	return out.buffers.Len() > 0 && out.granted-out.sent > out.window/4
}

// claim uses up one credit, and returns the place for from 1 to n bytes.
func (out *outbound) claim(n int) transport.Remote {
	buffer := out.buffers.At(0)
	place := buffer.Slice(0, n)
	buffer.Offset += place.Length
	if buffer.Length -= place.Length; buffer.Length == 0 {
		out.buffers.Pop()
	}
	out.sent++
	return place
}
