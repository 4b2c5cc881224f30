//go:build linux

package load

import (
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
)

// hosted is a client whose QP is in the daemon. Its server is an ordinary one.
type hosted struct {
	*end
	call    grpc.BidiStreamingClient[pb.OpenRequest, pb.OpenResponse]
	pending int // Sends that await their completion
}

func (e *end) dialHosted() (driver, error) {
	daemon, err := grpc.NewClient("unix://"+e.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	h := &hosted{end: e}
	if h.call, err = pb.NewConnectionManagerServiceClient(daemon).Open(e.ctx); err != nil {
		return nil, err
	}
	if err := h.call.Send(&pb.OpenRequest{Operation: &pb.OpenRequest_Connect{Connect: &pb.Connect{Remote: e.Addr}}}); err != nil {
		return nil, err
	}
	if _, err := h.next(); err != nil {
		return nil, err
	}
	if e.Kind == Stream {
		return e.stream(true, h.send, func(count int64) error {
			answer, err := h.receive()
			if err != nil {
				return err
			}
			return confirmed(answer, count)
		}), nil
	}
	return e.pingPong(func(n int64) ([]byte, error) {
		if err := h.send(n, e.message(n)); err != nil {
			return nil, err
		}
		return h.receive()
	}), nil
}

func (h *hosted) send(_ int64, msg []byte) error {
	for h.pending >= h.window {
		if _, err := h.next(); err != nil {
			return err
		}
	}
	h.pending++
	return h.call.Send(&pb.OpenRequest{Operation: &pb.OpenRequest_Send{Send: &pb.Send{Data: msg}}})
}

// receive returns the peer's next message, which must fit one event.
func (h *hosted) receive() ([]byte, error) {
	for {
		event, err := h.next()
		if err != nil {
			return nil, err
		}
		if msg := event.GetMessage(); msg != nil {
			return msg.GetData(), nil
		}
	}
}

func (h *hosted) next() (*pb.OpenResponse, error) {
	event, err := h.call.Recv()
	if end := event.GetDisconnected(); end != nil {
		return nil, fmt.Errorf("the hosted connection ended: %v", end)
	}
	if event.GetCompletion() != nil {
		h.pending--
	}
	return event, err
}
