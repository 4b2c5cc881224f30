package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/routing"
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
	qp     *transport.QP
	remote netip.AddrPort

	reason  atomic.Pointer[cmerr.Error] // why the daemon ended it, if it did
	closing atomic.Bool
	closeQP sync.Once
	sendMu  sync.Mutex // serialises stream.Send

	// Closing drops the messages that the queue pair holds, so after the
	// client's last operation it waits until taken has reached arrived.
	finishing      atomic.Bool
	arrived, taken atomic.Uint64

	opMu sync.Mutex // held during an operation; guards over
	over bool       // the call is ending, so no more operations are done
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
	// A client that cancels, or dies, resets the connection. So does returning
	// early; after an orderly end there is nothing left to reset.
	context.AfterFunc(h.stream.Context(), func() { h.qp.Abort(ended(h.stream.Context())) })

	established, err := h.setUp(first)
	if err != nil {
		return err
	}
	defer context.AfterFunc(h.s.stopping, func() { h.close(errStopping) })()
	if err := h.send(&pb.OpenResponse{Event: &pb.OpenResponse_Established{Established: established}}); err != nil {
		return err
	}
	go h.operate()
	h.deliver()
	h.close(nil)

	h.opMu.Lock()
	defer h.opMu.Unlock()
	h.over = true
	return h.failure()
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
	j, err := newTimedJob(ctx, cmp.Or(first.GetConnect().GetTimeoutUs(), first.GetAccept().GetTimeoutUs()))
	defer j.stop(nil)
	if err != nil {
		return nil, err
	}
	var (
		sc   = &scope{caller: callerOf(ctx), hosting: true}
		e    *entry
		link backend.Link
	)
	portRemovals := h.s.portRemovals.Load()
	if m := first.GetConnect(); m != nil {
		e, link, err = h.s.connect(j, sc, m, nil)
	} else {
		e, link, err = h.s.accept(j, sc, first.GetAccept())
	}
	if err == nil {
		link.Handover.Peer = link.Info.Remote
		err = h.s.endIfFailed(j, e, h.qp.Start(link.Socket, link.Handover))
	}
	if err != nil {
		return nil, err
	}
	h.remote = link.Info.Remote
	r, err := h.s.establish(e, &link, state{kind: pb.Kind_KIND_HOSTED, hosted: h, stop: func(reason error) { go h.close(reason) }})
	if err != nil {
		return nil, err
	}
	h.qp.AfterEnd(func() {
		if h.closing.Load() {
			h.close(nil) // what was sent may still be on its way
		}
		h.s.table.end(e, pb.Kind_KIND_HOSTED, rpc.Failure(h.failure()))
	})

	// If the port vanished during the set-up, the news came too early.
	if path := &link.Info.Path; h.s.portRemovals.Load() != portRemovals && path.PortIndex != 0 {
		ports, err := h.s.backend.Ports(ctx)
		if err == nil && !slices.ContainsFunc(ports, func(p routing.Port) bool { return p.Index == path.PortIndex }) {
			h.portRemoved(path.Port)
		}
	}
	return r.message(h.uid), nil
}

// note keeps the first reason that is not nil, which becomes the call's status.
func (h *hosted) note(reason error) {
	if reason != nil {
		h.reason.CompareAndSwap(nil, rpc.AsError(reason))
	}
}

// close closes the connection in order, and waits until its socket is closed.
func (h *hosted) close(reason error) {
	h.note(reason)
	h.closing.Store(true)
	h.closeQP.Do(func() { h.note(h.qp.Close()) })
}

// finish closes the connection once the messages that have arrived are delivered.
func (h *hosted) finish() {
	h.arrived.Store(h.qp.Stats().Received.Sends)
	h.finishing.Store(true)
	h.closeIfFinished()
}

func (h *hosted) closeIfFinished() {
	if h.finishing.Load() && h.taken.Load() >= h.arrived.Load() {
		h.close(nil)
	}
}

func (h *hosted) portRemoved(name string) {
	h.qp.Abort(cmerr.New(cmerr.PortRemoved, cmerr.PhaseData, "the connection to %v is lost: port %s was removed", h.remote, name))
}

// failure returns why the connection has ended, or nil if all was in order.
func (h *hosted) failure() error {
	if reason := h.reason.Load(); reason != nil {
		return reason
	}
	return rpc.Failure(h.qp.Err())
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
		h.qp.Abort(errScopeClosed)
	}
	return errScopeClosed
}

// deliver passes the peer's messages on until the connection has ended and
// none is left.
func (h *hosted) deliver() {
	for {
		data, c, err := h.qp.RecvCompletion(h.stream.Context())
		if err != nil {
			break
		}
		h.taken.Add(1)
		if h.deliverOne(data, &c) != nil {
			break
		}
		h.closeIfFinished()
	}
	<-h.qp.Done()
}

// deliverOne does not count the message as hosted memory: if it did, a slow
// client could leave no room for its user's other connections.
func (h *hosted) deliverOne(data []byte, c *transport.Completion) error {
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

// operate does the client's operations until one fails or there are no more,
// and then closes the connection.
func (h *hosted) operate() {
	ops := operations{hosted: h}
	defer ops.dropParts()
	for {
		m, err := h.stream.Recv()
		if errors.Is(err, io.EOF) {
			h.note(ops.checkWhole("the client closed its side"))
			h.finish()
			return
		}
		if err != nil {
			return // the call has ended, which resets the connection
		}
		if !h.do(&ops, m) {
			h.finish()
			return
		}
	}
}

// do does one operation, and reports whether there may be more.
func (h *hosted) do(ops *operations, m *pb.OpenRequest) bool {
	h.opMu.Lock()
	defer h.opMu.Unlock()
	if h.over {
		return false
	}
	err := ops.do(h.stream.Context(), m)
	if err == nil {
		return true
	}
	if end := h.qp.Err(); end != nil {
		err = cmp.Or[error](rpc.Failure(end), cmerr.New(cmerr.Closed, cmerr.PhaseData, "the connection to %v is closed", h.remote))
	}
	h.note(cmerr.Wrap(err, cmerr.PhaseData, "operation %d failed", m.GetId()))
	return false
}
