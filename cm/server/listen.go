package server

import (
	"context"
	"net/netip"
	"sync/atomic"

	"google.golang.org/grpc"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// A listenCall carries a listener's events to the one goroutine that sends them.
type listenCall struct {
	ctx    context.Context
	events chan *pb.ListenResponse // unbuffered: what waits here holds an entry, which the user's limit bounds
	drops  chan *pb.Dropped
	missed atomic.Uint64 // drops that found no room
}

func (v *service) Listen(m *pb.ListenRequest, stream grpc.ServerStreamingServer[pb.ListenResponse]) error {
	ctx, stop := until(stream.Context(), v.s.stopping)
	defer stop(nil)
	c := &listenCall{ctx: ctx, events: make(chan *pb.ListenResponse), drops: make(chan *pb.Dropped, maxDropNotices)}
	sc := &scope{caller: callerOf(ctx), expired: c.expired}
	// This runs beside the loop below, which a slow client may keep waiting.
	context.AfterFunc(ctx, func() { v.s.table.closeScope(sc, ended(ctx)) })
	result := make(chan error, 1)
	go func() {
		result <- v.s.listen(ctx, sc, m, nil, listenerClient{listening: c.listening, request: c.request, dropped: c.dropped})
	}()

	var drops <-chan *pb.Dropped // nil until the first message, which is the address
	for {
		var event *pb.ListenResponse
		select {
		case event = <-c.events:
			drops = c.drops
		case d := <-drops:
			d.Missed = c.missed.Swap(0)
			event = &pb.ListenResponse{Event: &pb.ListenResponse_Dropped{Dropped: d}}
		case err := <-result:
			return err
		}
		if stream.Send(event) != nil {
			stop(nil)
			return <-result
		}
	}
}

// tell blocks while the client is not reading, until the call ends.
func (c *listenCall) tell(m *pb.ListenResponse) {
	if c.ctx.Err() != nil {
		return
	}
	select {
	case c.events <- m:
	case <-c.ctx.Done():
	}
}

func (c *listenCall) listening(l *pb.Listening) {
	c.tell(&pb.ListenResponse{Event: &pb.ListenResponse_Listening{Listening: l}})
}

func (c *listenCall) request(r *pb.Connection) {
	c.tell(&pb.ListenResponse{Event: &pb.ListenResponse_Request{Request: r}})
}

func (c *listenCall) expired(id uint64, cause error) {
	c.tell(&pb.ListenResponse{Event: &pb.ListenResponse_Expired{Expired: &pb.Expired{RequestId: id, Error: rpc.Error(cause)}}})
}

// dropped never blocks.
func (c *listenCall) dropped(remote netip.AddrPort, err error) {
	select {
	case c.drops <- &pb.Dropped{Remote: rpc.AddrPort(remote), Error: rpc.Error(err)}:
	default:
		c.missed.Add(1)
	}
}
