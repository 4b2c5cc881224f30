package server

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file decodes the OpenRequests that follow the first. Generated code would copy
// their data, and turn a whole batch into objects of many times its size.

// maxBatch is the most requests in a batch.
const maxBatch = 1024

// fields walks over an encoded message.
type fields struct {
	rest   []byte
	broken bool

	tag   uint64 // the field's number and wire type
	value uint64 // of a varint
	bytes []byte // of a string or a message
}

// These make a tag from a field's number, as in 3<<3 | nested.
const (
	varint = uint64(protowire.VarintType)
	nested = uint64(protowire.BytesType)
)

// next moves to the next field, and reports whether there is one.
func (f *fields) next() bool {
	b := f.rest
	if len(b) == 0 {
		return false
	}
	if len(b) >= 2 && b[0] >= 1<<3 && b[0]|b[1] < 0x80 { // most tags, numbers and lengths are one byte
		switch tag, n := uint64(b[0]), int(b[1]); {
		case tag&7 == varint:
			f.rest, f.tag, f.value, f.bytes = b[2:], tag, uint64(n), nil
			return true
		case tag&7 == nested && n <= len(b)-2:
			f.rest, f.tag, f.bytes = b[2+n:], tag, b[2:2+n]
			return true
		}
	}
	number, kind, n := protowire.ConsumeTag(f.rest)
	if n >= 0 {
		f.rest, f.tag, f.bytes = f.rest[n:], protowire.EncodeTag(number, kind), nil
		switch kind {
		case protowire.VarintType:
			f.value, n = protowire.ConsumeVarint(f.rest)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(f.rest)
		default:
			n = protowire.ConsumeFieldValue(number, kind, f.rest)
		}
	}
	if f.broken = n < 0; f.broken {
		f.rest = nil
		return false
	}
	f.rest = f.rest[n:]
	return true
}

// A requestKind is the tag of a member of OpenRequest.operation.
type requestKind uint64

const (
	noRequest          requestKind = 0
	connectRequest                 = requestKind(2<<3 | nested)
	acceptRequest                  = requestKind(3<<3 | nested)
	sendRequest                    = requestKind(4<<3 | nested)
	writeRequest                   = requestKind(5<<3 | nested)
	readRequest                    = requestKind(6<<3 | nested)
	fetchAddRequest                = requestKind(7<<3 | nested)
	compareSwapRequest             = requestKind(8<<3 | nested)
	batchRequest                   = requestKind(11<<3 | nested)
	receiveRequest                 = requestKind(12<<3 | nested)
	cancelRequest                  = requestKind(13<<3 | nested)
)

// A request is an OpenRequest. Its bytes are those of the encoded one.
type request struct {
	id                   uint64
	unsignaled, unfenced bool
	hasSettings          bool // it has a field that is for the first message
	broken               bool // it is not protobuf
	operands
}

// operands are the fields of all the members of OpenRequest.operation.
type operands struct {
	kind requestKind
	data []byte // of a batch, the encoded Operations

	stag                   uint32
	offset, length         uint64
	value, compare         uint64 // of an atomic operation; value is also immediate data
	more, solicited        bool
	hasImmediate, partial  bool
	hasSpan                bool
	region, position, size uint64 // of the span
}

var errWireFormat = errors.New("it is not in protobuf's wire format")

func decodeRequest(b []byte) (r request, err error) {
	f := fields{rest: b}
	for f.next() {
		switch f.tag {
		case 1<<3 | varint:
			r.id = f.value
		case 17<<3 | varint:
			r.unsignaled = f.value != 0
		case 18<<3 | varint:
			r.unfenced = f.value != 0
		case 9<<3 | varint, 10<<3 | varint, 14<<3 | varint, 15<<3 | varint, 16<<3 | varint, 19<<3 | varint:
			r.hasSettings = r.hasSettings || f.value != 0
		default:
			r.decodeOperation(requestKind(f.tag), f.bytes)
		}
	}
	if f.broken || r.broken {
		return r, malformed(errWireFormat)
	}
	return r, nil
}

// decodeOperation ignores a kind that it does not know. As in protobuf, one that
// comes again is merged, and another replaces it.
func (r *request) decodeOperation(kind requestKind, b []byte) {
	switch kind {
	case connectRequest, acceptRequest, sendRequest, writeRequest, readRequest,
		fetchAddRequest, compareSwapRequest, batchRequest, receiveRequest, cancelRequest:
	default:
		return
	}
	if r.kind != kind {
		r.operands = operands{kind: kind}
	}
	if kind == batchRequest {
		if r.data == nil {
			r.data = b[:len(b):len(b)]
		} else {
			r.data = append(r.data, b...)
		}
		return
	}
	f := fields{rest: b}
	for f.next() {
		switch kind {
		case sendRequest:
			r.decodeSend(&f)
		case receiveRequest:
			r.decodeReceive(&f)
		default:
			r.decodeRemote(&f)
		}
	}
	r.broken = r.broken || f.broken
}

func (r *request) decodeSend(f *fields) {
	switch f.tag {
	case 1<<3 | nested:
		r.data = f.bytes
	case 2<<3 | varint:
		r.more = f.value != 0
	case 3<<3 | varint:
		r.solicited = f.value != 0
	case 4<<3 | varint:
		r.stag = uint32(f.value)
	case 5<<3 | nested:
		r.hasSpan = true
		r.decodeNumbers(f.bytes, &r.region, &r.position, &r.size)
	}
}

func (r *request) decodeReceive(f *fields) {
	switch f.tag {
	case 1<<3 | nested:
		r.hasSpan = true
		r.decodeNumbers(f.bytes, &r.region, &r.position, &r.size)
	case 2<<3 | varint:
		r.partial = f.value != 0
	}
}

// decodeRemote decodes a field of a Write, a Read, a FetchAdd or a CompareSwap.
func (r *request) decodeRemote(f *fields) {
	is := func(kind requestKind, tag uint64) bool { return r.kind == kind && f.tag == tag }
	switch {
	case f.tag == 1<<3|varint:
		r.stag = uint32(f.value)
	case f.tag == 2<<3|varint:
		r.offset = f.value
	case is(writeRequest, 3<<3|nested):
		r.data = f.bytes
	case is(writeRequest, 4<<3|nested):
		r.hasImmediate = true
		r.decodeNumbers(f.bytes, &r.value)
	case is(writeRequest, 5<<3|nested), is(readRequest, 4<<3|nested):
		r.hasSpan = true
		r.decodeNumbers(f.bytes, &r.region, &r.position, &r.size)
	case is(readRequest, 3<<3|varint):
		r.length = f.value
	case is(fetchAddRequest, 3<<3|varint), is(compareSwapRequest, 4<<3|varint):
		r.value = f.value
	case is(compareSwapRequest, 3<<3|varint):
		r.compare = f.value
	}
}

// decodeNumbers decodes a message whose fields are integers, numbered from 1.
func (r *request) decodeNumbers(b []byte, to ...*uint64) {
	f := fields{rest: b}
	for f.next() {
		if i := f.tag>>3 - 1; f.tag&7 == varint && i < uint64(len(to)) {
			*to[i] = f.value
		}
	}
	r.broken = r.broken || f.broken
}

// batchElement is the tag of Operations.requests.
const batchElement = 1<<3 | nested

// checkBatch fails unless r is a batch that may be begun.
func (r *request) checkBatch() error {
	f, n := fields{rest: r.data}, 0
	for f.next() {
		if f.tag == batchElement {
			n++
		}
	}
	switch {
	case f.broken:
		return malformed(errWireFormat)
	case n > maxBatch:
		return invalid("a batch has %d requests, and the most is %d", n, maxBatch)
	case r.hasSettings || r.unsignaled || r.unfenced:
		return invalid("a batch takes no other field: each of its requests has its own")
	}
	return nil
}
