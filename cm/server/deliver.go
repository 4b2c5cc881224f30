package server

import (
	"errors"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// deliver turns the engine's completions into events, until the connection has
// ended and no message is left, or the call has ended.
func (h *hosted) deliver() {
	defer h.inline.drop()
	h.receives.begin()
	completions := make([]transport.Completion, 32)
	for ended := false; !ended || !h.receives.exhausted(); {
		n := h.cq.Take(completions)
		if n == 0 {
			if h.out.flush() != nil {
				return
			}
			n = h.await(completions)
		}
		for i := range completions[:n] {
			var err error
			switch c := &completions[i]; c.Op {
			case transport.End:
				ended = true
				h.receives.stopWaiting()
			case transport.Recv, transport.RecvImmediate:
				err = h.received(c)
			default:
				err = h.completed(c)
			}
			if err != nil {
				return
			}
		}
	}
	_ = h.out.flush() // a failure has reset the connection
}

// await waits for completions. Once the sending side is closed, it gives up on
// a peer that sends nothing for the close timeout, unless a stop sets the limit.
func (h *hosted) await(completions []transport.Completion) int {
	if open := h.end.sendOpen; open.Err() == nil {
		if n, err := h.cq.Wait(open, completions); err == nil {
			return n
		}
	}
	for {
		before := h.qp.Stats().Received
		ctx, cancel := h.closeContext()
		n, err := h.cq.Wait(ctx, completions)
		cancel()
		if err == nil {
			return n
		}
		if h.qp.Err() == nil && h.qp.Stats().Received == before {
			h.closeSilent(before)
		}
	}
}

// completed reports the oldest operation, or ends the connection if it has failed.
func (h *hosted) completed(c *transport.Completion) error {
	f, ok := h.ops.complete(c, h.s.metrics)
	if !ok {
		h.end.broken.Do(func() {
			err := h.ops.unfinished()
			h.fail(err)
			h.ops.halted.Store(true)
			h.ops.shut()
			go h.endOutput(err)
		})
		return nil
	}
	if f.silent {
		return nil
	}
	event := &h.out.completion
	event.Id, event.More, event.Original = f.id, f.more, c.Original
	switch {
	case f.data == nil:
		return h.out.add(completionEvent, event, nil)
	case f.data.Len() > firstPiece:
		return h.out.addChunks(completionEvent, event, f.data)
	}
	defer f.data.Free()
	return h.out.add(completionEvent, event, f.data.SliceBuffer)
}

// received acts on a receive's completion.
func (h *hosted) received(c *transport.Completion) error {
	r := h.receives.find(c.ID)
	if c.Err != nil {
		// A held message that is too long shows here, and not in the QP's error.
		if !errors.Is(c.Err, transport.ErrFlushed) {
			h.fail(rpc.Failure(c.Err))
		}
		h.inline.drop()
		h.receives.finish(r, true)
		return nil
	}
	h.s.metrics.received.Add(float64(c.Len))
	if r.region == nil {
		return h.inline.received(r, c)
	}
	event := h.messageEvent(r, c)
	event.Length = uint64(c.Len)
	h.receives.finish(r, false) // first, or the client could find no room for the next
	return h.out.add(messageEvent, event, nil)
}

// messageEvent describes a receive's completion. The result is good until the next call.
func (h *hosted) messageEvent(r *receive, c *transport.Completion) *pb.Message {
	h.end.delivered.Store(true)
	m := &h.out.message
	m.ReceiveId, m.More, m.Canceled, m.Length = r.id, c.More, c.Withdrawn, 0
	m.Solicited, m.InvalidatedStag, m.Immediate = c.Solicited, c.Invalidated, nil
	if c.Op == transport.RecvImmediate {
		m.Immediate = &pb.Immediate{Value: c.Immediate}
	}
	return m
}
