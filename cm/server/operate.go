package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// operations reads what the client of a hosted connection asks, and starts it.
type operations struct {
	*hosted
	pipeline

	requests allowance // for the request in hand, and those whose data is in flight
	reads    allowance // for what Reads fetch, until gRPC has written it

	halted atomic.Bool   // no further operation is started
	done   chan struct{} // closed when run has returned

	// busy is a lock that a select can wait for. It is held during a request, and
	// guards the fields below.
	busy chan struct{}
	err  error // why run has returned

	message    []byte // the request in hand, which may be a batch
	held       hold   // for that
	lastUser   uint64 // the number in the pipeline of the last operation that has its data there
	gathered   gathering
	readsOpen  bool // a Read has been started since the last fence
	atomicOpen bool // or an atomic operation has
}

func (o *operations) init(h *hosted, depth int) {
	o.hosted, o.done, o.busy = h, make(chan struct{}), make(chan struct{}, 1)
	o.requests = allowance{account: h.stream.account, base: requestBuffer, maxLoan: maxInFlight, overdraft: smallMessage}
	o.reads = allowance{account: h.stream.account, base: dataBuffer, maxLoan: maxInFlight, overdraft: smallMessage}
	o.pipeline.init(h.stream.Context(), h.qp, depth)
}

// run starts the client's operations, and returns once they have completed or failed.
// The error is nil if the client has closed its side, and none was left unstarted.
func (o *operations) run() error {
	defer close(o.done)
	for over := false; !over; {
		message, held, err := o.stream.receive(o.room)
		o.busy <- struct{}{}
		switch {
		case err == nil:
			o.err = o.handle(message, held)
		case errors.Is(err, io.EOF):
			o.err = o.gathered.checkWhole("the client closed its side")
		case o.stream.Context().Err() != nil:
			o.err = o.callEnded()
		default:
			o.err = err
		}
		if over = err != nil || o.err != nil; over {
			o.gathered.drop()
		}
		<-o.busy
	}
	o.drain()
	return o.err
}

// drain waits until the engine has finished the operations that have been started.
func (o *operations) drain() {
	o.receives.stopWaiting()             // a response may lie behind a message
	_ = o.qp.Drain(context.Background()) // a failure shows in a completion
}

// room holds memory for the next request. The connection's own operations are waited
// for before its user's limit is drawn on.
func (o *operations) room(n int) (hold, error) {
	for {
		completed, holding := o.progress()
		if h, ok := o.requests.try(n); ok {
			return h, nil
		}
		if !holding {
			h, err := o.requests.insist(n)
			if err != nil {
				return h, cmerr.Wrap(err, cmerr.PhaseData, "there is no room for the next operation")
			}
			return h, nil
		}
		if o.awaitCompleted(completed+1) != nil {
			return hold{}, cmerr.Wrap(o.connectionClosed(), cmerr.PhaseData, "the next operation was not done")
		}
	}
}

// handle starts a request or a batch, up to the first failure.
func (o *operations) handle(message []byte, held hold) error {
	o.message, o.held, o.lastUser = message, held, 0
	defer func() {
		o.flush()
		o.keepUntil(o.lastUser, &o.held)
		o.message = nil
	}()
	r, err := decodeRequest(message)
	switch {
	case err != nil:
		return err
	case r.kind != batchRequest:
		return o.start(&r)
	}
	if err := r.checkBatch(); err != nil {
		return err
	}
	o.message = nil // no one request has it to itself
	for f := (fields{rest: r.data}); f.next(); {
		if f.tag != batchElement {
			continue
		}
		if r, err = decodeRequest(f.bytes); err == nil {
			err = o.start(&r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// start starts one operation, unless the connection is closing.
func (o *operations) start(r *request) error {
	if o.halted.Load() && r.kind != receiveRequest && r.kind != cancelRequest {
		return cmerr.Wrap(o.connectionClosed(), cmerr.PhaseData, "operation %d was not done", r.id)
	}
	if err := o.do(r); err != nil {
		return o.operationFailed(r.id, err)
	}
	return nil
}

func (o *operations) operationFailed(id uint64, err error) error {
	if o.qp.Err() != nil || o.open.Err() != nil && cmerr.CodeOf(err) == cmerr.Canceled {
		err = o.connectionClosed()
	}
	return cmerr.Wrap(err, cmerr.PhaseData, "operation %d failed", id)
}

func (o *operations) connectionClosed() error {
	return cmp.Or[error](rpc.Failure(o.qp.Err()), cmerr.New(cmerr.Closed, cmerr.PhaseData, "the connection to %v is closed", o.remote))
}

// halt lets the operations in flight finish and starts no other. It returns an
// error if the client has asked for more than was started, and nil if abandon is
// closed before that is known.
//
// gRPC cannot say whether a message is on its way, so a client that has not
// closed its side must stay quiet for the given time.
func (o *operations) halt(abandon <-chan struct{}, quiet time.Duration) error {
	o.halted.Store(true)
	o.receives.stopWaiting()
	select {
	case o.busy <- struct{}{}:
	case <-abandon:
		return nil
	}
	err := o.err
	if o.gathered.begun {
		err = cmerr.Wrap(o.connectionClosed(), cmerr.PhaseData, "the %d bytes of a Send in parts were not sent", o.gathered.size)
	}
	<-o.busy
	if o.drain(); err != nil {
		return err
	}
	select {
	case <-o.done:
		return o.err
	case <-time.After(quiet):
		return nil
	}
}

// unfinished returns an error if an operation of a closed connection got no completion.
func (o *operations) unfinished() error {
	if id, ok, cause := o.oldest(); ok {
		return o.operationFailed(id, cmp.Or(cause, o.connectionClosed()))
	}
	return nil
}
