//go:build linux

package load

import (
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
)

type openCall = grpc.BidiStreamingClient[pb.OpenRequest, pb.OpenResponse]

// daemon returns a client with gRPC's default settings.
func (e *end) daemon() (pb.ConnectionManagerServiceClient, error) {
	conn, err := grpc.NewClient("unix://"+e.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return pb.NewConnectionManagerServiceClient(conn), err
}

// openHosted connects to the server, with the settings in first.
func (e *end) openHosted(api pb.ConnectionManagerServiceClient, first *pb.OpenRequest) (openCall, *pb.Connection, error) {
	call, err := api.Open(e.ctx)
	if err != nil {
		return nil, nil, err
	}
	first.Operation = &pb.OpenRequest_Connect{Connect: &pb.Connect{Remote: e.Addr}}
	if err := call.Send(first); err != nil {
		return nil, nil, err
	}
	event, err := nextEvent(call)
	return call, event.GetEstablished(), err
}

func nextEvent(call openCall) (*pb.OpenResponse, error) {
	event, err := call.Recv()
	if end := event.GetDisconnected(); end != nil {
		return nil, fmt.Errorf("the hosted connection ended: %v", end)
	}
	return event, err
}

// hosted is a client whose QP is in the daemon, and whose bytes cross gRPC. Its
// server is an ordinary one.
type hosted struct {
	*end
	call    openCall
	pending int // Sends that await their completion
}

func (e *end) dialHosted() (driver, error) {
	api, err := e.daemon()
	if err != nil {
		return nil, err
	}
	h := &hosted{end: e}
	if h.call, _, err = e.openHosted(api, &pb.OpenRequest{}); err != nil {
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
	event, err := nextEvent(h.call)
	if event.GetCompletion() != nil {
		h.pending--
	}
	return event, err
}
