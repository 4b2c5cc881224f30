package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// What a hosted connection may hold whatever its user's other calls do, and is charged for.
// All else is borrowed, or is counted when it is needed.
const (
	streamWindow  = 64 << 10              // requests that the daemon has not read
	requestBuffer = 33 << 10              // requests, from their arrival to their completion
	dataBuffer    = 8<<10 + chunkOverhead // a piece of a message, and another of a Read

	// The rest is the engine's 88 KiB, events, queues of defaultDepth and goroutines.
	connectionMemory = 256 << 10

	defaultDepth = 64
	maxDepth     = 4096
	depthCost    = 1 << 10 // an operation and a receive, beyond defaultDepth
	freeIRD      = 128
	irdCost      = 256 // a Read of the peer's, beyond freeIRD
)

const (
	// maxInFlight is the most that a connection borrows for requests, and again for Reads.
	maxInFlight = 8 << 20
	// maxQueued is the most that it borrows for events. gRPC stops taking them after 64 KiB,
	// which the smallest need this much for.
	maxQueued = 4 << 20
	// smallMessage is 64 KiB of data with what goes with it. One such is never refused or split.
	smallMessage = 65 << 10
	// earlyBytes is how much the engine holds of messages that nobody has asked for.
	earlyBytes = 64 << 10

	defaultMaxMessage = 16 << 20
)

// A hosted is a connection whose queue pair is in the daemon. One goroutine reads the
// client's requests and posts them, and the call's own turns completions into events.
// Each blocks on its destination, and that is the back-pressure.
//
//	gRPC ─▶ operations ─▶ pipeline ─▶ QP ─▶ CQ ─▶ deliver ─▶ outbox ─▶ gRPC
//	            └───────▶ receives ──▶─┘
type hosted struct {
	s      *Server
	uid    uint32
	stream *meter

	sendMu sync.Mutex // serialises the responses, and guards silent
	silent bool       // the last has been sent

	qp     *transport.QP
	cq     *transport.CQ
	entry  *entry
	remote netip.AddrPort

	domain       uint64
	maxMessage   int
	ord          int
	closeTimeout time.Duration

	ops      operations
	receives receives
	inline   inlineMessage
	out      outbox
	end      hostedEnd
	counted  counts // what the metrics have of it; guarded by their totals' lock
}

func (v *service) Open(stream grpc.BidiStreamingServer[pb.OpenRequest, pb.OpenResponse]) error {
	h := &hosted{s: v.s, uid: callerOf(stream.Context()).uid, stream: meterOf(stream.Context())}
	err := h.run()
	// If this fails the client has gone.
	_ = h.send(&pb.OpenResponse{Event: &pb.OpenResponse_Disconnected{Disconnected: &pb.Disconnected{Error: rpc.Error(err)}}})
	return err
}

func (h *hosted) run() error {
	first := new(pb.OpenRequest)
	switch err := h.stream.RecvMsg(first); {
	case errors.Is(err, io.EOF):
		return invalid("the call ended before its first message, which must be connect or accept")
	case err != nil:
		return err
	case first.Operation == nil:
		return invalid("the first message is empty, and must be connect or accept")
	case first.GetConnect() == nil && first.GetAccept() == nil:
		return outOfOrder("the first message must be connect or accept, not an operation")
	}
	if err := h.configure(first); err != nil {
		if errors.Is(err, cmerr.Limit) {
			h.s.noteNoMemory(h.uid, first.GetAccept().GetRequestId())
		}
		return err
	}
	h.end.sendOpen, h.end.markSendClosed = context.WithCancel(context.Background())

	established, err := h.setUp(first)
	if h.stream.releaseRequest(); err != nil {
		h.abort(err)
		_ = h.qp.Close() // drops a message that has come, and waits for the socket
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
	defer h.receives.discard()
	defer h.ops.discard()
	return explainSTag(h.status(), h.domain)
}

// configure reads the settings in the first message, counts the connection's memory and makes its QP.
func (h *hosted) configure(first *pb.OpenRequest) (err error) {
	depth, size := int(min(cmp.Or(first.GetQueueDepth(), defaultDepth), math.MaxInt32)), uint64(first.GetMaxMessageSize())
	switch us := first.GetCloseTimeoutUs(); {
	case depth > maxDepth:
		return invalid("queue_depth is %d, and the most is %d", first.GetQueueDepth(), maxDepth)
	case us < 0:
		return invalid("close_timeout_us is negative")
	default:
		h.closeTimeout = cmp.Or(time.Duration(min(us, math.MaxInt64/1000))*time.Microsecond, closeTimeout)
	}
	if err := h.stream.charge(hostedMemory, uint64(connectionMemory+max(depth-defaultDepth, 0)*depthCost)); err != nil {
		return err
	}
	pd := transport.NewPD()
	if h.domain = first.GetDomainId(); h.domain != 0 {
		d, err := h.s.memory.domain(h.uid, h.domain)
		if err != nil {
			return err
		}
		pd = d.pd
	}
	if size > streamWindow {
		if err := h.s.quotas.take(h.uid, hostedMemory, size); err != nil {
			return cmerr.Wrap(err, cmerr.PhaseDaemon, "there is no room for a message of max_message_size")
		}
		h.s.quotas.give(h.uid, hostedMemory, size)
	}
	h.maxMessage, h.cq = int(min(cmp.Or(size, defaultMaxMessage), math.MaxInt)), transport.NewCQ(0)
	h.qp, err = pd.NewQP(transport.QPConfig{
		SendCQ: h.cq, RecvCQ: h.cq, SendDepth: depth, RecvDepth: depth + 1, ReportEnd: true,
		Netpoll:      true, // each message passes through gRPC's goroutines too
		HoldMessages: true, EarlyBytes: earlyBytes, Budget: h.stream.account, CloseTimeout: h.closeTimeout,
	})
	if err != nil {
		return err
	}
	h.stream.responses.maxLoan = maxQueued
	h.ops.init(h, depth)
	h.receives = receives{h: h, depth: depth, allowed: first.GetPostedReceives()}
	h.inline = inlineMessage{h: h, memory: allowance{account: h.stream.account, base: dataBuffer, maxLoan: math.MaxInt, overdraft: smallMessage}}
	h.out = outbox{h: h, batches: first.GetBatchEvents()}
	return nil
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
	if j.call.ClientPID = sc.pid; err == nil {
		err = h.s.endIfFailed(j, e, j.call.Start(&link, h.qp))
	}
	if e != nil { // otherwise it was refused before it began
		err = j.call.TraceFailure(&link.Info, first.GetConnect() == nil, first.GetConnect().GetRemote(), err)
	}
	if extra := link.Handover.IRD - freeIRD; err == nil && extra > 0 {
		err = h.s.endIfFailed(j, e, h.stream.charge(hostedMemory, uint64(extra)*irdCost))
	}
	if err != nil {
		return nil, err
	}
	h.entry, h.remote, h.ord = e, link.Info.Remote, link.Handover.ORD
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
	if h.silent {
		return nil
	}
	h.silent = m.GetDisconnected() != nil
	return h.checkSent(h.stream.SendMsg(m))
}

// sendEncoded is send for an event that is encoded already; see meter.sendEncoded.
func (h *hosted) sendEncoded(head []byte, data ...*chunk) error {
	h.sendMu.Lock()
	defer h.sendMu.Unlock()
	return h.checkSent(h.stream.sendEncoded(head, data...))
}

// checkSent resets the connection if a response could not be sent.
func (h *hosted) checkSent(err error) error {
	if err == nil {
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
