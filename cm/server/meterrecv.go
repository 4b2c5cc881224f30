package server

import (
	"encoding/binary"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

const (
	// readStep is how much of a request gRPC is asked for at once, and so may keep a copy of.
	readStep = 256 << 10
	// reserveTimeout is how long a request that has its user's reserve may take to arrive.
	reserveTimeout = greetingTimeout / 2
	// fieldCost is about what a nested message or an element of a list takes once decoded.
	fieldCost = 128
)

// A frameReader is gRPC's own side of a stream. RecvMsg opens the flow-control window
// for a whole message as soon as it has the length. Here the length can be counted first.
type frameReader interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	WriteStatus(s *status.Status) error
}

// receive returns the next request undecoded, and the hold that room gave for its length.
func (m *meter) receive(room func(n int) (hold, error)) (message []byte, h hold, err error) {
	r, ok := grpc.ServerTransportStreamFromContext(m.ctx).(frameReader)
	if !ok { // another version of gRPC, with which a request is counted only once it is whole
		if err = m.ServerStream.RecvMsg(&message); err == nil {
			h, err = room(len(message))
		}
		return message, h, err
	}
	var header [5]byte
	if err := r.ReadMessageHeader(header[:]); errors.Is(err, io.EOF) {
		return nil, h, io.EOF
	} else if err != nil {
		return nil, h, m.broken(err)
	}
	size := binary.BigEndian.Uint32(header[1:])
	switch {
	case header[0] != 0:
		return nil, h, status.Error(codes.Internal, "grpc: the daemon takes no compressed message")
	case size > maxRequest:
		return nil, h, status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", size, maxRequest)
	}
	if h, err = room(int(size)); err != nil {
		return nil, h, err
	}
	if h.source == fromReserve { // which others are waiting for
		defer time.AfterFunc(reserveTimeout, func() {
			late := cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "a request of %d bytes did not arrive within %v, while its user had no room for it (warpcmd --max-hosted-memory)", size, reserveTimeout)
			_ = r.WriteStatus(rpc.Status(late)) // the client may have gone
		}).Stop()
	}
	step := readStep
	if h.source == fromSpare { // there is plenty, and each step waits for the client
		step = maxRequest
	}
	message = make([]byte, size)
	for rest := message; len(rest) > 0; {
		frames, err := r.Read(min(len(rest), step))
		if err != nil {
			h.release()
			return nil, h, m.broken(err)
		}
		rest = rest[frames.CopyTo(rest):]
		frames.Free()
	}
	return message, h, nil
}

// broken returns the status of a call whose stream could not be read.
func (m *meter) broken(err error) error {
	if m.ctx.Err() != nil {
		return status.FromContextError(m.ctx.Err()).Err()
	}
	return status.Errorf(codes.Internal, "grpc: the stream ended inside a message: %v", err)
}

func malformed(err error) error {
	return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
}

// RecvMsg implements grpc.ServerStream. The request is counted until the next one, or
// until releaseRequest.
func (m *meter) RecvMsg(v any) error {
	m.releaseRequest()
	b, h, err := m.receive(func(n int) (hold, error) { return m.requests.need(m.ctx, n) })
	if m.oneShot && errors.Is(err, io.EOF) {
		return status.Error(codes.Internal, "grpc: the call ended without its request")
	} else if err != nil {
		return err
	}
	message, held := v.(proto.Message), [2]hold{h}
	defer m.keepRequest(&held)
	if len(b)*fieldCost > streamWindow {
		if cost := countFields(message.ProtoReflect().Descriptor(), b, 0) * fieldCost; cost > streamWindow {
			if held[1], err = m.holdDecoded(cost, h); err != nil {
				return err
			}
		}
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxNesting}).Unmarshal(b, message); err != nil {
		return malformed(err)
	}
	if !m.oneShot {
		return nil
	}
	// Whatever followed would lie unread in the stream's window.
	errSecond := func(int) (hold, error) {
		return hold{}, status.Error(codes.Internal, "grpc: the call takes only one request")
	}
	if _, _, err := m.receive(errSecond); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// holdDecoded counts what decoding adds to a request whose bytes have the hold h. A Go
// program's Attach call has to outlive a full limit, so a moderate cost may use the reserve.
func (m *meter) holdDecoded(cost int, h hold) (hold, error) {
	decoded, err := m.requests.take(cost)
	switch {
	case err == nil, cost > maxPart:
		return decoded, err
	case h.source == fromReserve:
		return hold{}, nil
	case m.account.awaitReserve(m.ctx):
		return m.requests.add(cost, fromReserve), nil
	}
	return hold{}, err
}

func (m *meter) keepRequest(held *[2]hold) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.request = *held; m.ended {
		m.releaseRequestLocked()
	}
}

func (m *meter) releaseRequest() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.releaseRequestLocked()
}

func (m *meter) releaseRequestLocked() {
	for i := range m.request {
		m.request[i].release()
	}
}

// maxNesting is well above the depth of any request of the API.
const maxNesting = 16

// countFields returns how many nested messages and elements of lists decoding b would make.
// Two bytes can make one.
func countFields(d protoreflect.MessageDescriptor, b []byte, depth int) (n int) {
	for f := (fields{rest: b}); depth < maxNesting && f.next(); {
		number, kind := protowire.DecodeTag(f.tag)
		switch field := d.Fields().ByNumber(number); {
		case field == nil:
		case field.Message() != nil:
			n += 1 + countFields(field.Message(), f.bytes, depth+1)
		case field.IsList() && kind == protowire.BytesType:
			n += 1 + len(f.bytes)/8 // packed numbers take up to 16 times their bytes as the list grows
		case field.IsList():
			n++
		}
	}
	return n
}
