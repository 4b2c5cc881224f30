package rdmap

import "github.com/warpcm/warpcm/internal/wire"

// An Event is something that has happened on a connection.
type Event struct {
	Kind   Kind
	Opcode wire.Opcode // of a message
	N      int32       // how many bytes or FPDUs; for a received Write, the bits of its uint32 length
	Work   *Work       // that is complete, and is the driver's again
}

// A Kind is a kind of event.
type Kind uint8

// The kinds of event. Those before Completed are only counted and observed.
const (
	bytesSent Kind = iota
	bytesReceived
	fpdusSent
	fpdusReceived
	messageSent
	messageReceived
	shortSent     // N messages of one FPDU each
	shortReceived // the same, and they are Sends
	readServed
	Stalled     // a message has found no receive, and the input waits
	CloseCalled // for the first time

	Completed // a work request has its result

	// The end of a connection has each of these three once. Ending comes first.
	Ending    // the peer reaches no more memory; the flushed work follows
	Delivered // no message is left for a posted receive; this may follow Ended
	Ended     // all work posted so far has completed

	ShutdownWrite // the driver is to send the FIN
	CloseStream   // the driver is to close the stream, and then call FreeBuffers
	ResetStream   // the same, with a reset
)

// Stats are a connection's counters, which transport.Stats explains.
type Stats struct {
	Sent, Received Traffic
	RecvStalls     uint64
	Served         Served
}

// Served counts the payload of the peer's Reads and Writes.
type Served struct{ ReadBytes, WriteBytes uint64 }

// Traffic counts one direction of a connection.
type Traffic struct {
	Bytes, FPDUs, Syscalls        uint64
	Sends, Writes, Reads, Atomics uint64
}

// Stats returns the counters so far.
func (c *Conn) Stats() Stats { return c.stats }

// Events returns what has happened since the last call, oldest first. The slice
// is good until the next call of any method.
func (c *Conn) Events() []Event {
	events := c.events
	c.events = events[:0]
	return events
}

// emit is the one place where events leave the core.
func (c *Conn) emit(e Event) {
	if c.observer != nil {
		c.observer.Event(e)
	}
	if e.Kind >= Completed {
		c.events = append(c.events, e)
	} else {
		c.stats.count(e)
	}
}

func (s *Stats) count(e Event) {
	switch e.Kind {
	case bytesSent:
		s.Sent.countBytes(e.N)
	case bytesReceived:
		s.Received.countBytes(e.N)
	case fpdusSent:
		s.Sent.FPDUs += uint64(e.N)
	case fpdusReceived:
		s.Received.FPDUs += uint64(e.N)
	case messageSent:
		s.Sent.countMessages(e.Opcode, 1)
	case messageReceived:
		if s.Received.countMessages(e.Opcode, 1); e.Opcode == wire.OpWrite {
			s.Served.WriteBytes += uint64(uint32(e.N))
		}
	case shortSent:
		s.Sent.FPDUs += uint64(e.N)
		s.Sent.countMessages(e.Opcode, uint64(e.N))
	case shortReceived:
		s.Received.FPDUs += uint64(e.N)
		s.Received.Sends += uint64(e.N)
	case readServed:
		s.Served.ReadBytes += uint64(e.N)
	case Stalled:
		s.RecvStalls++
	default:
	}
}

func (t *Traffic) countBytes(n int32) {
	t.Bytes += uint64(n)
	t.Syscalls++
}

func (t *Traffic) countMessages(op wire.Opcode, n uint64) {
	switch op {
	case wire.OpWrite:
		t.Writes += n
	case wire.OpReadRequest:
		t.Reads += n
	case wire.OpAtomicRequest:
		t.Atomics += n
	default:
		t.Sends += n
	}
}
