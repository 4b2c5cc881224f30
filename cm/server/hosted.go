package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/netip"
	"sync"

	"google.golang.org/grpc"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// What a hosted connection buffers before it pushes back, and what its user is
// charged for that.
const (
	streamWindow     = 64 << 10 // requests that the daemon has not read
	earlyBytes       = 64 << 10 // messages that the client has not read
	freeBuffer       = 64 << 10 // the message on its way, in each direction
	connectionMemory = streamWindow + earlyBytes + 2*freeBuffer
)

type openStream = grpc.BidiStreamingServer[pb.OpenRequest, pb.OpenResponse]

// A hosted is a connection whose queue pair is in the daemon. The call's own
// goroutine delivers the peer's messages, and a second does the client's
// operations. Each blocks on its destination, and that is the back-pressure.
type hosted struct {
	s      *Server
	uid    uint32
	stream openStream
	sendMu sync.Mutex // serialises stream.Send

	qp     *transport.QP
	entry  *entry
	remote netip.AddrPort
	ops    operations
	end    hostedEnd
}

func (v *service) Open(stream openStream) error {
	h := &hosted{s: v.s, uid: callerOf(stream.Context()).uid, stream: stream}
	err := h.run()
	// If this fails the client has gone, or gRPC has told it why.
	_ = h.send(&pb.OpenResponse{Event: &pb.OpenResponse_Disconnected{Disconnected: &pb.Disconnected{Error: rpc.Error(err)}}})
	return err
}

func (h *hosted) run() error {
	first, err := h.stream.Recv()
	switch {
	case errors.Is(err, io.EOF):
		return invalid("the call ended before its first message, which must be connect or accept")
	case err != nil:
		return err
	case first.Operation == nil:
		return invalid("the first message is empty, and must be connect or accept")
	case first.GetConnect() == nil && first.GetAccept() == nil:
		return outOfOrder("the first message must be connect or accept, not an operation")
	}
	if err := h.s.quotas.take(h.uid, hostedMemory, connectionMemory); err != nil {
		return err
	}
	defer h.s.quotas.give(h.uid, hostedMemory, connectionMemory)
	if err := h.newQP(first); err != nil {
		return err
	}
	h.ops.init(h)
	h.end.sendOpen, h.end.markSendClosed = context.WithCancel(context.Background())

	established, err := h.setUp(first)
	if err != nil {
		h.abort(err)
		_ = h.qp.WaitClosed(context.Background()) // the engine bounds it
		return err
	}
	// A client that cancels, or dies, resets the connection. Any sooner, and the
	// queue pair could refuse the socket, which would get no close hold.
	defer context.AfterFunc(h.stream.Context(), func() { h.abort(h.callEnded()) })()
	ignoreStop := context.AfterFunc(h.s.stopping, h.stop)
	if h.send(&pb.OpenResponse{Event: &pb.OpenResponse_Established{Established: established}}) == nil {
		go func() { h.endOutput(h.ops.run()) }()
		h.deliver()
	}
	h.close()
	ignoreStop()
	return explainSTag(h.status(), first.GetDomainId())
}

func (h *hosted) newQP(first *pb.OpenRequest) (err error) {
	pd := transport.NewPD()
	if id := first.GetDomainId(); id != 0 {
		d, err := h.s.memory.domain(h.uid, id)
		if err != nil {
			return err
		}
		pd = d.pd
	}
	size := uint64(first.GetMaxMessageSize())
	release, err := h.s.quotas.holdBuffer(h.uid, size)
	if err != nil {
		return cmerr.Wrap(err, cmerr.PhaseDaemon, "there is no room for a message of max_message_size")
	}
	release()
	h.qp, err = pd.NewQP(transport.QPConfig{EarlyBytes: earlyBytes, MaxMessage: int(min(size, math.MaxInt))})
	return err
}

// setUp connects or accepts, and starts the queue pair.
func (h *hosted) setUp(first *pb.OpenRequest) (*pb.Connection, error) {
	ctx, stop := until(h.stream.Context(), h.s.stopping)
	defer stop(nil)
	j, err := h.s.newJob(ctx, cmp.Or(first.GetConnect().GetTimeoutUs(), first.GetAccept().GetTimeoutUs()))
	defer j.end()
	if err != nil {
		return nil, err
	}
	var (
		sc   = &scope{caller: callerOf(ctx), hosting: true}
		e    *entry
		link backend.Link
	)
	if m := first.GetConnect(); m != nil {
		e, link, err = h.s.connect(j, sc, m, nil)
	} else {
		e, link, err = h.s.accept(j, sc, first.GetAccept())
	}
	if err == nil {
		err = h.s.endIfFailed(j, e, j.call.Start(&link, h.qp))
	}
	if err != nil {
		return nil, err
	}
	h.entry, h.remote = e, link.Info.Remote
	r, err := h.s.establish(e, &link, state{kind: pb.Kind_KIND_HOSTED, hosted: h, stop: h.disconnect})
	if err != nil {
		return nil, err
	}
	h.qp.AfterEnd(func() {
		// Whether an orderly end lost anything shows only after the last message.
		if h.fail(rpc.Failure(h.qp.Err())); h.failure() != nil {
			h.leaveTable()
		}
	})
	return r.message(h.uid), nil
}

// send blocks while the client is not reading. It fails only if the call has
// ended, and then returns once that has reset the connection.
func (h *hosted) send(m *pb.OpenResponse) error {
	h.sendMu.Lock()
	defer h.sendMu.Unlock()
	if h.stream.Send(m) == nil {
		return nil
	}
	if h.qp != nil {
		h.abort(h.callEnded())
	}
	return h.callEnded()
}

// callEnded returns why the stream has failed.
func (h *hosted) callEnded() error {
	if ctx := h.stream.Context(); ctx.Err() != nil {
		return ended(ctx)
	}
	return errScopeClosed
}
