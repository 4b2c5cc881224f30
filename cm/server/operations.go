package server

import (
	"context"
	"math"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/transport"
)

// do does one operation, and gives the client its completion.
func (o *operations) do(ctx context.Context, m *pb.OpenRequest) error {
	if m.GetDomainId() != 0 || m.GetMaxMessageSize() != 0 {
		return outOfOrder("only the first message may have domain_id or max_message_size")
	}
	if send := m.GetSend(); send != nil {
		return o.sendPart(ctx, m.GetId(), send)
	}
	if err := o.checkWhole("another operation came"); err != nil {
		return err
	}
	switch op := m.Operation.(type) {
	case *pb.OpenRequest_Write:
		return o.write(ctx, m.GetId(), op.Write)
	case *pb.OpenRequest_Read:
		return o.read(ctx, m.GetId(), op.Read)
	case *pb.OpenRequest_FetchAdd:
		a := op.FetchAdd
		return o.atomic(ctx, m.GetId(), transport.FetchAdd, a.GetStag(), a.GetOffset(), transport.Atomic{Value: a.GetAdd()})
	case *pb.OpenRequest_CompareSwap:
		a := op.CompareSwap
		return o.atomic(ctx, m.GetId(), transport.CompareSwap, a.GetStag(), a.GetOffset(), transport.Atomic{Value: a.GetSwap(), Compare: a.GetCompare()})
	case nil:
		return invalid("the message holds no operation")
	}
	return outOfOrder("only the first message may be connect or accept")
}

// checkWhole fails if a Send still lacks its last part.
func (o *operations) checkWhole(what string) error {
	if o.gathering {
		return outOfOrder("%s before the last part of a Send, so its %d bytes were not sent", what, len(o.parts))
	}
	return nil
}

func (o *operations) dropParts() {
	o.s.quotas.give(o.uid, hostedMemory, uint64(len(o.parts)))
	o.gathering, o.parts = false, nil
}

func (o *operations) sendPart(ctx context.Context, id uint64, m *pb.Send) error {
	wr := transport.SendWR{Op: transport.Send, Buf: m.GetData(), STag: m.GetInvalidateStag()}
	if m.GetMore() || o.gathering {
		if uint64(len(o.parts))+uint64(len(wr.Buf)) > maxRegion {
			return invalid("a message cannot have more than %d bytes", uint64(maxRegion))
		}
		if err := o.s.quotas.take(o.uid, hostedMemory, uint64(len(wr.Buf))); err != nil {
			return err
		}
		o.gathering, o.parts = true, append(o.parts, wr.Buf...)
		if m.GetMore() {
			return nil
		}
		defer o.dropParts()
		wr.Buf = o.parts
	}
	if wr.STag != 0 {
		wr.Op = transport.SendInvalidate
	}
	if m.GetSolicited() {
		wr.Flags = transport.Solicited
	}
	if err := o.post(ctx, &wr); err != nil {
		return err
	}
	o.s.metrics.sent.Add(float64(len(wr.Buf)))
	return o.complete(&pb.Completion{Id: id})
}

func (o *operations) write(ctx context.Context, id uint64, m *pb.Write) error {
	remote, err := remoteRange(m.GetStag(), m.GetOffset(), uint64(len(m.GetData())))
	if err != nil {
		return err
	}
	wr := transport.SendWR{Op: transport.Write, Buf: m.GetData(), Remote: remote}
	if m.GetImmediate() != nil {
		wr.Op, wr.Immediate = transport.WriteImmediate, m.GetImmediate().GetValue()
	}
	if err := o.post(ctx, &wr); err != nil {
		return err
	}
	o.s.metrics.written.Add(float64(len(wr.Buf)))
	return o.complete(&pb.Completion{Id: id})
}

// post does a Send or Write, whose buffer is held for as long as the peer is slow.
func (o *operations) post(ctx context.Context, wr *transport.SendWR) error {
	if !o.gathering {
		release, err := o.s.quotas.holdBuffer(o.uid, uint64(len(wr.Buf)))
		if err != nil {
			return err
		}
		defer release()
	}
	o.unconfirmed.Store(true)
	_, err := o.qp.Do(ctx, *wr)
	return err
}

// read fetches one part at a time, so that a Read of any length takes one buffer.
func (o *operations) read(ctx context.Context, id uint64, m *pb.Read) error {
	rest, err := remoteRange(m.GetStag(), m.GetOffset(), m.GetLength())
	if err != nil {
		return err
	}
	size := min(rest.Length, maxPart)
	release, err := o.s.quotas.holdBuffer(o.uid, size)
	if err != nil {
		return err
	}
	defer release()
	buf := make([]byte, size)
	for more := true; more; {
		n := min(rest.Length, size)
		if err := o.qp.Read(ctx, buf[:n], transport.Remote{STag: rest.STag, Offset: rest.Offset, Length: n}); err != nil {
			return err
		}
		o.unconfirmed.Store(false)
		o.s.metrics.read.Add(float64(n))
		rest.Offset, rest.Length = rest.Offset+n, rest.Length-n
		more = rest.Length > 0
		if err := o.complete(&pb.Completion{Id: id, Data: buf[:n], More: more}); err != nil {
			return err
		}
	}
	return nil
}

func (o *operations) atomic(ctx context.Context, id uint64, op transport.Op, stag uint32, offset uint64, a transport.Atomic) error {
	const wordSize = 8
	if offset%wordSize != 0 {
		return invalid("offset %d is not a multiple of %d, as that of an atomic operation must be", offset, wordSize)
	}
	c, err := o.qp.Do(ctx, transport.SendWR{Op: op, Remote: transport.Remote{STag: stag, Offset: offset, Length: wordSize}, Atomic: a})
	if err != nil {
		return err
	}
	o.unconfirmed.Store(false)
	return o.complete(&pb.Completion{Id: id, Original: c.Original})
}

func (o *operations) complete(c *pb.Completion) error {
	return o.send(&pb.OpenResponse{Event: &pb.OpenResponse_Completion{Completion: c}})
}

func remoteRange(stag uint32, offset, length uint64) (transport.Remote, error) {
	if length > math.MaxUint64-offset {
		return transport.Remote{}, invalid("%d bytes at offset %d reach past the largest offset", length, offset)
	}
	return transport.Remote{STag: stag, Offset: offset, Length: length}, nil
}
