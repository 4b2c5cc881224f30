package server

import (
	"context"
	"reflect"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
)

// requestOf is what decodeRequest must give, by way of the generated code.
func requestOf(m *pb.OpenRequest) request {
	r := request{id: m.Id, unsignaled: m.Unsignaled, unfenced: m.Unfenced}
	m.ProtoReflect().Range(func(f protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		if f.ContainingOneof() != nil {
			r.kind = requestKind(uint64(f.Number())<<3 | nested)
		} else if name := f.Name(); name != "id" && name != "unsignaled" && name != "unfenced" {
			r.hasSettings = true
		}
		return true
	})
	var span *pb.Span
	switch op := m.Operation.(type) {
	case *pb.OpenRequest_Send:
		r.data, r.more, r.solicited, r.stag, span = op.Send.Data, op.Send.More, op.Send.Solicited, op.Send.InvalidateStag, op.Send.Span
	case *pb.OpenRequest_Write:
		r.data, r.stag, r.offset, span = op.Write.Data, op.Write.Stag, op.Write.Offset, op.Write.Span
		r.hasImmediate, r.value = op.Write.Immediate != nil, op.Write.Immediate.GetValue()
	case *pb.OpenRequest_Read:
		r.stag, r.offset, r.length, span = op.Read.Stag, op.Read.Offset, op.Read.Length, op.Read.Span
	case *pb.OpenRequest_FetchAdd:
		r.stag, r.offset, r.value = op.FetchAdd.Stag, op.FetchAdd.Offset, op.FetchAdd.Add
	case *pb.OpenRequest_CompareSwap:
		r.stag, r.offset, r.compare, r.value = op.CompareSwap.Stag, op.CompareSwap.Offset, op.CompareSwap.Compare, op.CompareSwap.Swap
	case *pb.OpenRequest_Receive:
		r.partial, span = op.Receive.Partial, op.Receive.Span
	}
	r.hasSpan, r.region, r.position, r.size = span != nil, span.GetRegionId(), span.GetPosition(), span.GetLength()
	return r
}

// eachField returns, for every number, flag and string of bytes in m's type, a message that has only that.
func eachField(m protoreflect.Message) (all []protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		f := m.Descriptor().Fields().Get(i)
		with := func(v protoreflect.Value) {
			one := m.New()
			one.Set(f, v)
			all = append(all, one)
		}
		switch {
		case f.IsList(), f.Name() == "connect", f.Name() == "accept":
		case f.Message() != nil:
			with(m.NewField(f))
			for _, inner := range eachField(m.NewField(f).Message()) {
				with(protoreflect.ValueOf(inner))
			}
		default:
			with(protoreflect.ValueOf(map[protoreflect.Kind]any{
				protoreflect.BoolKind: true, protoreflect.BytesKind: []byte("data"), protoreflect.Uint32Kind: uint32(300),
				protoreflect.Uint64Kind: uint64(1 << 63), protoreflect.Int64Kind: int64(7),
			}[f.Kind()]))
		}
	}
	return all
}

func FuzzDecodeRequest(f *testing.F) {
	var previous []byte
	for _, m := range eachField(new(pb.OpenRequest).ProtoReflect()) {
		b, _ := proto.Marshal(m.Interface())
		if reflect.DeepEqual(requestOf(m.Interface().(*pb.OpenRequest)), request{}) {
			f.Errorf("%v is lost", m)
		}
		f.Add(b)
		f.Add(b[:len(b)-1])
		f.Add(append(previous, b...)) // which merges them
		previous = b
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		got, err := decodeRequest(b)
		var m pb.OpenRequest
		if proto.Unmarshal(b, &m) != nil || m.GetConnect() != nil || m.GetAccept() != nil {
			return // a fault may lie in a part that is never read
		}
		want := requestOf(&m)
		if len(got.data) == 0 && len(want.data) == 0 || got.kind == batchRequest {
			got.data, want.data = nil, nil
		}
		// A setting that comes twice counts even if the second is 0.
		if got.hasSettings = got.hasSettings && want.hasSettings; got.kind == cancelRequest {
			got.operands = operands{kind: cancelRequest}
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	})
}

// A plainStream is the stream of a version of gRPC that has no frameReader.
type plainStream struct {
	grpc.ServerStream
	message []byte
}

func (plainStream) Context() context.Context { return context.Background() }

func (s plainStream) RecvMsg(v any) error {
	*v.(*[]byte) = s.message
	return nil
}

func TestARequestIsCountedWithoutAFrameReader(t *testing.T) {
	q, _ := newQuotas(Limits{})
	b, _ := proto.Marshal(&pb.StoreRequest{Data: make([]byte, 1<<20)})
	var got pb.StoreRequest
	m := newMeter(plainStream{message: b}, account{quotas: q}, false)
	if err := m.RecvMsg(&got); err != nil || len(got.Data) != 1<<20 || q.total(hostedMemory) != int64(len(b)) {
		t.Errorf("got %d bytes and %v, and %d are counted", len(got.Data), err, q.total(hostedMemory))
	}
}
