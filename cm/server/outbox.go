package server

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/internal/buffer"
)

// An eventKind has the field numbers of an event in OpenResponse, and of its data.
type eventKind struct{ event, data protowire.Number }

var (
	completionEvent = eventKind{event: 2, data: 2}
	messageEvent    = eventKind{event: 3, data: 1}
)

const (
	batchField        = 5 // of OpenResponse
	batchElementField = 1 // of Events

	// A batch fits a call's own buffer, and so never waits for its user's other calls.
	// batchHead is room for the tag and length before it.
	maxEvents = callBuffer - chunkOverhead - batchHead
	batchHead = 3
)

// An outbox encodes a hosted connection's completions and messages. It gathers them for a
// client that takes batches, and puts long data in no buffer but the one the engine filled.
type outbox struct {
	h       *hosted
	batches bool
	events  *buffer.Buffer // that are not sent yet, behind batchHead bytes; nil if there is none

	// These are used again for each event, and never have data.
	completion pb.Completion
	message    pb.Message
}

// add sends an event with up to firstPiece bytes of data, or keeps it for flush.
func (o *outbox) add(kind eventKind, event proto.Message, data []byte) error {
	if err := o.put(kind, event, data); err != nil {
		return err
	}
	return o.flushSingle()
}

// put is the first half of add. It copies the event, which the client cannot see yet.
func (o *outbox) put(kind eventKind, event proto.Message, data []byte) error {
	size := eventSize(kind, event, len(data))
	whole := protowire.SizeTag(kind.event) + protowire.SizeBytes(size)
	if len(o.events.Bytes())+protowire.SizeBytes(whole) >= maxEvents {
		if err := o.flush(); err != nil {
			return err
		}
	}
	if o.events == nil {
		o.events = buffer.Get(callBuffer)
		o.events.B = o.events.B[:batchHead]
	}
	b := o.events.B
	if o.batches {
		b = appendLength(b, batchElementField, whole)
	}
	o.events.B = append(appendEvent(b, kind, event, size, len(data)), data...)
	return nil
}

// flushSingle is the second half of add.
func (o *outbox) flushSingle() error {
	if o.batches {
		return nil
	}
	return o.flush()
}

// flush sends the events that have been kept.
func (o *outbox) flush() error {
	events := o.events
	if events == nil {
		return nil
	}
	defer events.Free()
	o.events = nil
	start := batchHead
	if o.batches {
		var room [batchHead]byte
		head := appendLength(room[:0], batchField, len(events.B)-batchHead)
		start -= len(head)
		copy(events.B[start:], head)
	}
	return o.h.sendEncoded(events.B[start:])
}

// addChunks sends an event by itself, with the chunks as its data. It takes them over.
func (o *outbox) addChunks(kind eventKind, event proto.Message, data ...*chunk) error {
	if err := o.flush(); err != nil {
		freeChunks(data)
		return err
	}
	n := 0
	for _, c := range data {
		n += c.Len()
	}
	return o.h.sendEncoded(appendEvent(make([]byte, 0, 64), kind, event, eventSize(kind, event, n), n), data...)
}

// eventSize returns the encoded size of an event with n bytes of data.
func eventSize(kind eventKind, event proto.Message, n int) int {
	size := proto.Size(event)
	if n > 0 {
		size += protowire.SizeTag(kind.data) + protowire.SizeBytes(n)
	}
	return size
}

// appendEvent encodes an OpenResponse but for the n bytes of data at its end. size is
// what eventSize has just returned.
func appendEvent(b []byte, kind eventKind, event proto.Message, size, n int) []byte {
	b, _ = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(appendLength(b, kind.event, size), event) // only a string can fail
	if n > 0 {
		b = appendLength(b, kind.data, n)
	}
	return b
}
