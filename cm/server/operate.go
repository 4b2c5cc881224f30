package server

import (
	"cmp"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// operations does what the client of a hosted connection asks, one at a time.
type operations struct {
	*hosted

	halted      atomic.Bool   // no further operation is started
	unconfirmed atomic.Bool   // no response from the peer has followed the last Send or Write
	done        chan struct{} // closed when run has returned

	// busy is a lock that a select can wait for. It is held during an operation,
	// and guards the fields below.
	busy chan struct{}
	err  error // why run has returned

	// A Send that comes in parts is gathered here, and counted as hosted memory.
	gathering bool
	parts     []byte
}

func (o *operations) init(h *hosted) {
	o.hosted, o.done, o.busy = h, make(chan struct{}), make(chan struct{}, 1)
}

// run does the client's operations. It returns nil if the client has closed its
// side and all of them are done.
func (o *operations) run() error {
	defer close(o.done)
	for {
		m, err := o.stream.Recv()
		o.busy <- struct{}{}
		switch {
		case errors.Is(err, io.EOF):
			o.err = o.checkWhole("the client closed its side")
		case err != nil:
			o.err = o.callEnded()
		default:
			o.err = o.start(m)
		}
		over := err != nil || o.err != nil
		if over {
			o.dropParts()
		}
		<-o.busy
		if over {
			return o.err
		}
	}
}

// start does one operation, unless the connection is closing.
func (o *operations) start(m *pb.OpenRequest) error {
	if o.halted.Load() {
		return cmerr.Wrap(o.connectionClosed(), cmerr.PhaseData, "operation %d was not done", m.GetId())
	}
	err := o.do(o.stream.Context(), m)
	if err == nil {
		return nil
	}
	if o.qp.Err() != nil {
		err = o.connectionClosed()
	}
	return cmerr.Wrap(err, cmerr.PhaseData, "operation %d failed", m.GetId())
}

func (o *operations) connectionClosed() error {
	return cmp.Or[error](rpc.Failure(o.qp.Err()), cmerr.New(cmerr.Closed, cmerr.PhaseData, "the connection to %v is closed", o.remote))
}

// halt lets the present operation finish and starts no other. It returns an
// error if the client has asked for more than was done, and nil if abandon is
// closed before that is known.
//
// gRPC cannot say whether a message is on its way, so a client that has not
// closed its side must stay quiet for the given time.
func (o *operations) halt(abandon <-chan struct{}, quiet time.Duration) error {
	o.halted.Store(true)
	select {
	case o.busy <- struct{}{}:
	case <-abandon:
		return nil
	}
	err := o.err
	if o.gathering {
		err = cmerr.Wrap(o.connectionClosed(), cmerr.PhaseData, "the %d bytes of a Send in parts were not sent", len(o.parts))
	}
	<-o.busy
	if err != nil {
		return err
	}
	select {
	case <-o.done:
		return o.err
	case <-time.After(quiet):
		return nil
	}
}
