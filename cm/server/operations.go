package server

import (
	"math"

	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/transport"
)

// do checks one request and starts it.
func (o *operations) do(r *request) error {
	switch {
	case r.hasSettings:
		return outOfOrder("only the first message may have domain_id, max_message_size and the connection's other settings")
	case r.kind == sendRequest:
		return o.sendPart(r)
	case r.kind == receiveRequest:
		return o.receives.add(r)
	case r.kind == cancelRequest:
		o.flush() // the answer may have to wait
		return o.receives.cancel(r.id)
	}
	if err := o.gathered.checkWhole("another operation came"); err != nil {
		return err
	}
	switch r.kind {
	case writeRequest:
		return o.write(r)
	case readRequest:
		return o.read(r)
	case fetchAddRequest:
		return o.atomic(r, transport.FetchAdd)
	case compareSwapRequest:
		return o.atomic(r, transport.CompareSwap)
	case batchRequest:
		return invalid("a batch may not hold a batch")
	case noRequest:
		return invalid("the message holds no operation")
	default:
		return outOfOrder("only the first message may be connect or accept")
	}
}

func (o *operations) sendPart(r *request) error {
	wr := transport.SendWR{Op: transport.Send, STag: r.stag}
	if wr.STag != 0 {
		wr.Op = transport.SendInvalidate
	}
	if r.solicited {
		wr.Flags = transport.Solicited
	}
	switch {
	case !r.more && !o.gathered.begun:
		return o.output(r, &wr)
	case r.hasSpan:
		return invalid("a Send in parts takes no span")
	}
	if err := o.gather(r.data); err != nil || r.more {
		return err
	}
	f := flight{id: r.id, size: int(o.gathered.size), silent: r.unsignaled, held: o.gathered.held}
	wr.Bufs, o.gathered = o.gathered.pieces, gathering{}
	o.fence(r, &wr)
	_, err := o.add(&wr, f)
	return err
}

func (o *operations) write(r *request) error {
	remote, err := remoteRange(r, max(uint64(len(r.data)), r.size))
	if err != nil {
		return err
	}
	wr := transport.SendWR{Op: transport.Write, Remote: remote}
	if r.hasImmediate {
		wr.Op, wr.Immediate = transport.WriteImmediate, r.value
	}
	return o.output(r, &wr)
}

// output starts a Send or Write of the request's span, or else of its data.
func (o *operations) output(r *request, wr *transport.SendWR) (err error) {
	f := flight{id: r.id, silent: r.unsignaled}
	switch wr.Buf = r.data; {
	case r.hasSpan && len(r.data) > 0:
		return invalid("it has both data and a span")
	case r.hasSpan:
		if f.region, wr.Buf, err = o.s.memory.use(o.uid, r.region, r.position, r.size); err != nil {
			return err
		}
	}
	o.fence(r, wr)
	number, err := o.add(wr, f)
	if err == nil && len(r.data) > 0 {
		o.lastUser = number
	}
	return err
}

// fence makes wr wait for the earlier operations whose results it could change. A
// responder may fetch a Read's bytes after it has acted on later messages (RFC 5040,
// section 5.5).
func (o *operations) fence(r *request, wr *transport.SendWR) {
	if !r.unfenced && (o.readsOpen || o.atomicOpen && wr.Op < transport.Read) {
		wr.Flags |= transport.Fence
		o.readsOpen, o.atomicOpen = false, false
	}
}

func (o *operations) read(r *request) error {
	switch {
	case o.ord == 0:
		return rdmap.ErrNoORD
	case !r.hasSpan && r.unsignaled:
		return invalid("a Read without a span cannot be unsignaled: its completion has the bytes")
	case r.hasSpan && r.length != 0 && r.length != r.size:
		return invalid("length is %d, but the span has %d bytes", r.length, r.size)
	}
	remote, err := remoteRange(r, max(r.length, r.size))
	if err != nil {
		return err
	}
	o.readsOpen = true
	if !r.hasSpan {
		return o.readInParts(r.id, remote)
	}
	wr, f := transport.SendWR{Op: transport.Read, Remote: remote}, flight{id: r.id, silent: r.unsignaled}
	if f.region, wr.Buf, err = o.s.memory.use(o.uid, r.region, r.position, r.size); err == nil {
		_, err = o.add(&wr, f)
	}
	return err
}

// readInParts starts a Read for each part as memory allows, so the whole may have any length.
func (o *operations) readInParts(id uint64, rest transport.Remote) (err error) {
	for more := true; more && err == nil; {
		size := int(min(rest.Length, maxPart))
		data := o.reads.tryChunk(size)
		if data == nil {
			o.flush()
			if data, err = o.reads.awaitChunk(o.open, size); err != nil {
				return err
			}
		}
		n := uint64(data.Len())
		wr := transport.SendWR{Op: transport.Read, Buf: data.SliceBuffer, Remote: transport.Remote{STag: rest.STag, Offset: rest.Offset, Length: n}}
		rest.Offset, rest.Length = rest.Offset+n, rest.Length-n
		more = rest.Length > 0
		_, err = o.add(&wr, flight{id: id, data: data, more: more})
	}
	return err
}

func (o *operations) atomic(r *request, op transport.Op) error {
	const wordSize = 8
	switch {
	case r.offset%wordSize != 0:
		return invalid("offset %d is not a multiple of %d, as that of an atomic operation must be", r.offset, wordSize)
	case o.ord == 0:
		return rdmap.ErrNoORD
	case r.unsignaled:
		return invalid("an atomic operation cannot be unsignaled: its completion has the word")
	}
	wr := transport.SendWR{
		Op:     op,
		Remote: transport.Remote{STag: r.stag, Offset: r.offset, Length: wordSize},
		Atomic: transport.Atomic{Value: r.value, Compare: r.compare},
	}
	o.fence(r, &wr)
	o.atomicOpen = true
	_, err := o.add(&wr, flight{id: r.id})
	return err
}

func remoteRange(r *request, length uint64) (transport.Remote, error) {
	if length > math.MaxUint64-r.offset {
		return transport.Remote{}, invalid("%d bytes at offset %d reach past the largest offset", length, r.offset)
	}
	return transport.Remote{STag: r.stag, Offset: r.offset, Length: length}, nil
}
