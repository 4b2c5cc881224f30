package server

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

const (
	// closeTimeout bounds each wait for the peer of a closing connection, except
	// during a stop or if its client has set another limit.
	closeTimeout = 5 * time.Second
	// quietPeriod is how long an operation that the client has sent may take to
	// reach the daemon.
	quietPeriod = 200 * time.Millisecond
	// resetDelay is how long a reset waits for Sends whose arrival no Read can show.
	resetDelay = time.Second
)

// A hostedEnd is the state of a hosted connection's end. The output ends first,
// and the peer's messages are delivered until the input has ended too:
//
//	half-close ───────┐             ┌─ all done ─→ CloseSend ──┐
//	failed operation ─┼─→ endOutput ┤                          ├─→ close ─→ status
//	stop, Disconnect ─┘             └─ cut short ─→ reset ─────┤
//	the peer closes, the connection breaks, the call ends ─────┘
type hostedEnd struct {
	broken, output, disconnect, shutdown, leave sync.Once

	delivered atomic.Bool // a message has been given to gRPC

	sendOpen       context.Context // ends after CloseSend
	markSendClosed context.CancelFunc

	mu      sync.Mutex // guards the fields below
	request error      // the stop or Disconnect, if it came before any failure
	failure error      // the first sign that something was lost or left undone
}

// fail records err, unless it is nil or not the first.
func (h *hosted) fail(err error) {
	h.end.mu.Lock()
	defer h.end.mu.Unlock()
	h.end.failure = cmp.Or(h.end.failure, err)
}

func (h *hosted) failure() error {
	_, failure := h.outcome()
	return failure
}

func (h *hosted) outcome() (request, failure error) {
	h.end.mu.Lock()
	defer h.end.mu.Unlock()
	return h.end.request, h.end.failure
}

func (h *hosted) noteRequest(reason error) {
	h.end.mu.Lock()
	defer h.end.mu.Unlock()
	if h.end.request == nil && h.end.failure == nil {
		h.end.request = reason
	}
}

// abort resets the connection at once.
func (h *hosted) abort(cause error) {
	h.fail(cause)
	h.qp.Abort(cause)
}

// stop begins to close the connection because the daemon is stopping, which
// sets the only time limit.
func (h *hosted) stop() {
	h.noteRequest(errStopping)
	quiet := min(quietPeriod, h.s.stopTimeLeft()/2)
	h.endOutput(h.ops.halt(h.qp.Done(), quiet))
}

// disconnect begins to close the connection within closeTimeout, without
// waiting for the client to read its messages.
func (h *hosted) disconnect(reason error) {
	h.end.disconnect.Do(func() {
		h.noteRequest(reason)
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
			defer cancel()
			inTime := context.AfterFunc(ctx, func() {
				h.abort(cmerr.New(cmerr.Timeout, cmerr.PhaseData, "the connection to %v was reset: its operations did not finish within %v", h.remote, closeTimeout))
			})
			h.endOutput(h.ops.halt(h.qp.Done(), quietPeriod))
			inTime()
			h.shutdown(ctx, nil)
		}()
	})
}

// endOutput tells the peer that no more will come: in order if undone is nil,
// and otherwise by a reset. Only the first call counts, and the others wait for it.
func (h *hosted) endOutput(undone error) {
	h.end.output.Do(func() {
		if undone == nil {
			h.qp.CloseSend()
			h.end.markSendClosed()
			return
		}
		h.fail(undone)
		if h.ops.unconfirmed() {
			h.confirmOutput()
		}
		if h.qp.Err() == nil { // otherwise a Terminate may be on its way
			h.qp.Abort(undone)
		}
	})
}

// confirmOutput waits until the peer has the completed Sends and Writes, which
// a reset would destroy. It answers a Read only after them (RFC 5040, section 5.5).
func (h *hosted) confirmOutput() {
	ctx, cancel := h.closeContext()
	defer cancel()
	const anySTag = 1 // an empty Read's is not checked, but some adapters treat 0 specially
	switch err := h.qp.Read(ctx, nil, transport.Remote{STag: anySTag}); {
	case err == nil:
		h.ops.confirm()
	case cmerr.CodeOf(err) == cmerr.Invalid: // the ORD is 0
		select {
		case <-h.qp.Done():
		case <-time.After(resetDelay):
		}
	}
}

// closeContext returns a context that ends after the close timeout, unless the
// daemon is stopping by then. The end of a stop resets the connection.
func (h *hosted) closeContext() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(h.closeTimeout, func() {
		if h.s.stopping.Err() == nil {
			cancel()
		}
	})
	return ctx, func() { timer.Stop(); cancel() }
}

// closeSilent closes the connection to a peer that has sent nothing since
// received, without waiting for it any longer.
func (h *hosted) closeSilent(received transport.Traffic) {
	ctx, cancel := context.WithTimeout(context.Background(), 0)
	defer cancel()
	h.shutdown(ctx, func() {
		if h.qp.Stats().Received != received {
			h.fail(cmerr.New(cmerr.Timeout, cmerr.PhaseData, "%v was silent for %v, and what it sent then was dropped", h.remote, h.closeTimeout))
		}
	})
}

// close follows the last message. It returns once the socket is closed.
func (h *hosted) close() {
	ctx, cancel := h.closeContext()
	defer cancel()
	h.shutdown(ctx, nil)
}

// shutdown drops the unread messages, and learns whether the peer has all that
// was sent. Only the first call counts, and the others wait for it. check, if
// not nil, may add a failure before the end is reported.
func (h *hosted) shutdown(ctx context.Context, check func()) {
	h.end.shutdown.Do(func() {
		// The error's code may be Closed or Canceled, and still it means a loss.
		err := h.qp.Shutdown(ctx)
		if request, _ := h.outcome(); request == nil && cmerr.CodeOf(err) == cmerr.Timeout {
			err = withHint(err, fmt.Sprintf("a close waits for %v (close_timeout_us)", h.closeTimeout))
		}
		h.fail(err)
		h.fail(rpc.Failure(h.qp.Err()))
		if check != nil {
			check()
		}
		_ = h.qp.WaitClosed(context.Background()) // only the close hold is left
		h.leaveTable()
	})
}

// leaveTable reports the end to the watchers, and to a stop or Disconnect that
// is waiting for it.
func (h *hosted) leaveTable() {
	h.end.leave.Do(func() {
		request, failure := h.outcome()
		clientLeft := h.stream.Context().Err() != nil && !h.s.closed.Load()
		if failure != nil && h.s.stopping.Err() != nil && !clientLeft {
			h.s.stopOutcome.add(failure)
		} else if h.s.stopping.Err() != nil && !clientLeft && h.end.delivered.Load() {
			h.s.stopOutcome.addReader(callerOf(h.stream.Context()))
		}
		h.s.metrics.totals.update(h)
		h.s.table.end(h.entry, pb.Kind_KIND_HOSTED, cmp.Or(failure, rpc.Failure(request)))
	})
}

// lostOutput returns an error if the peer of an ended connection may lack a
// Send or a Write.
func (h *hosted) lostOutput() error {
	if failure := h.failure(); failure != nil && h.ops.unconfirmed() {
		return cmerr.Wrap(failure, cmerr.PhaseData, "connection %d has ended, but its peer may lack what was sent", h.entry.id)
	}
	return nil
}

// status returns what the call of a closed connection ends with. No completion
// follows it.
func (h *hosted) status() error {
	request, failure := h.outcome()
	quiet := quietPeriod + time.Duration(h.s.extraQuiet.Load())
	if request != nil || failure != nil {
		quiet = 0 // the call fails in any case
	}
	unstarted := h.ops.halt(nil, quiet)
	failure = cmp.Or(h.ops.unfinished(), unstarted, failure)
	if request == nil || failure == nil {
		return cmp.Or(request, failure)
	}
	both := *rpc.AsError(request)
	both.Message += ": " + failure.Error()
	return &both
}
