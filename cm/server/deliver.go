package server

import (
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// deliver passes the peer's messages on until the connection has ended and
// none is left, or the call has ended.
func (h *hosted) deliver() {
	for {
		data, c, err := h.receive()
		if err != nil {
			// A held message that is too long shows here, and not in the QP's error.
			h.fail(rpc.Failure(err))
			return
		}
		if h.deliverOne(data, &c) != nil {
			return
		}
	}
}

// receive waits for the next message. Once the sending side is closed, it gives
// up on a peer that sends nothing for closeTimeout, unless a stop sets the limit.
func (h *hosted) receive() ([]byte, transport.Completion, error) {
	if open := h.end.sendOpen; open.Err() == nil {
		if data, c, err := h.qp.RecvCompletion(open); err == nil || open.Err() == nil {
			return data, c, err
		}
	}
	for {
		before := h.qp.Stats().Received
		ctx, cancel := h.closeContext()
		data, c, err := h.qp.RecvCompletion(ctx)
		interrupted := err != nil && ctx.Err() != nil
		cancel()
		if !interrupted {
			return data, c, err
		}
		if h.qp.Err() == nil && h.qp.Stats().Received == before {
			h.closeSilent(before)
		}
	}
}

// deliverOne does not count the message as hosted memory: if it did, a slow
// client could leave no room for its user's other connections.
func (h *hosted) deliverOne(data []byte, c *transport.Completion) error {
	h.end.delivered.Store(true)
	h.s.metrics.received.Add(float64(len(data)))
	for ; len(data) > maxPart; data = data[maxPart:] {
		if err := h.sendMessage(&pb.Message{Data: data[:maxPart], More: true}); err != nil {
			return err
		}
	}
	last := &pb.Message{Data: data, Solicited: c.Solicited, InvalidatedStag: c.Invalidated}
	if c.Op == transport.RecvImmediate {
		last.Immediate = &pb.Immediate{Value: c.Immediate}
	}
	return h.sendMessage(last)
}

func (h *hosted) sendMessage(m *pb.Message) error {
	return h.send(&pb.OpenResponse{Event: &pb.OpenResponse_Message{Message: m}})
}
