package stream

import (
	"github.com/warpcm/warpcm/internal/fifo"
	"github.com/warpcm/warpcm/transport"
)

const (
	// ourCredits is how many data messages the peer may send before it hears from us.
	// A message takes no memory once it has been counted, so credits return without a Read.
	ourCredits = 1024

	// firstBufferSize is that of a stream's first receive buffer. Each new one is twice
	// as large as the last, up to half of Config.ReadBuffer.
	firstBufferSize = 16 << 10
)

// A receiveBuffer is registered memory that the peer fills once, from start to end.
type receiveBuffer struct {
	memory       []byte
	region       *transport.MR
	filled, read int
}

// An inbound is the direction from the peer: our receive buffers, and the credits that we grant.
type inbound struct {
	qp      *transport.QP
	limit   int                        // on the memory of buffers and spare together
	buffers fifo.Queue[*receiveBuffer] // announced and not wholly read, oldest first
	open    int                        // how many of them, at the end, are not full
	held    int                        // their memory
	spare   []*receiveBuffer           // wholly read, and of the next size
	size    int                        // of the next buffer
	unread  int

	received, granted uint16 // counts of data messages, which wrap

	peerTable transport.Remote
	nextEntry uint64 // its offset in peerTable

	// When a Linux program closes its socket, any message that reaches it draws a reset,
	// which destroys the bytes that it has yet to send. So such a peer is granted
	// more only once it has used up its room or its credits, and all its bytes are here.
	grantLate bool
}

// init registers the first buffer, and returns it for our hello.
func (in *inbound) init(qp *transport.QP, limit int) (transport.Remote, error) {
	*in = inbound{qp: qp, limit: limit, size: min(firstBufferSize, limit/2), granted: ourCredits}
	return in.addBuffer()
}

// start takes in the peer's hello. Entry 0 of its table stands for our first buffer.
func (in *inbound) start(peer *hello) {
	in.peerTable, in.nextEntry, in.grantLate = peer.table, entrySize, peer.linux
}

func (in *inbound) addBuffer() (transport.Remote, error) {
	var b *receiveBuffer
	if last := len(in.spare) - 1; last >= 0 {
		b, in.spare = in.spare[last], in.spare[:last]
	} else {
		b = &receiveBuffer{memory: make([]byte, in.size)}
		var err error
		if b.region, err = in.qp.Register(b.memory, transport.RemoteWrite); err != nil {
			return transport.Remote{}, err
		}
	}
	in.buffers.Push(b)
	in.open++
	in.held += in.size
	in.size = min(2*in.size, in.limit/2)
	return b.region.Remote(), nil
}

// arrived counts a data message of n bytes.
func (in *inbound) arrived(n int) error {
	if in.received == in.granted {
		return violation("it sent a data message for which it had no credit")
	}
	room := 0
	var b *receiveBuffer
	if in.open > 0 {
		b = *in.buffers.At(in.buffers.Len() - in.open)
		room = len(b.memory) - b.filled
	}
	if n == 0 || n > room {
		return violation("it sent a data message for %d bytes, and its receive buffer had room for %d", n, room)
	}
	if b.filled += n; n == room {
		in.open--
	}
	in.received++
	in.unread += n
	return nil
}

// next returns the oldest bytes that are not read, of which there must be some.
// They stay as they are until consume.
func (in *inbound) next() []byte {
	b := *in.buffers.At(0)
	return b.memory[b.read:b.filled]
}

// consume marks n bytes of next as read.
func (in *inbound) consume(n int) {
	b := *in.buffers.At(0)
	in.unread -= n
	if b.read += n; b.read < len(b.memory) {
		return
	}
	in.buffers.Pop()
	in.held -= len(b.memory)
	if len(b.memory) < in.size {
		_ = b.region.Close()
		return
	}
	b.filled, b.read = 0, 0
	in.spare = append(in.spare, b)
}

func (in *inbound) canAddBuffer() bool { return in.open < tableEntries && in.held+in.size <= in.limit }

// grantDue reports whether the peer is to be given buffers or credits now.
func (in *inbound) grantDue() bool {
	credits := in.granted - in.received
	if in.grantLate {
		return credits == 0 || in.open == 0 && in.canAddBuffer()
	}
	return credits <= ourCredits/2 || in.canAddBuffer()
}

// grant announces the buffers that are free, and renews the peer's credits.
func (in *inbound) grant() error {
	in.granted = in.received + ourCredits
	credits := controlRequest(kindCredits | message(in.granted))
	requests := make([]transport.SendWR, 0, 2*tableEntries)
	for in.canAddBuffer() {
		buffer, err := in.addBuffer()
		if err != nil {
			return err
		}
		entry := transport.Remote{STag: in.peerTable.STag, Offset: in.peerTable.Offset + in.nextEntry, Length: entrySize}
		in.nextEntry = (in.nextEntry + entrySize) % in.peerTable.Length
		requests = append(requests, transport.SendWR{Op: transport.Write, Flags: controlFlags, Buf: appendEntry(nil, buffer), Remote: entry}, credits)
	}
	if len(requests) == 0 {
		requests = append(requests, credits)
	}
	return in.qp.PostSend(requests...)
}

// controlFlags are those of every request that carries none of the stream's bytes.
const controlFlags = transport.Unsignaled | transport.Expendable

func controlRequest(m message) transport.SendWR {
	return transport.SendWR{Op: transport.Send, Flags: controlFlags, Buf: order.AppendUint32(nil, uint32(m))}
}
