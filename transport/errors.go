package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/rdmap"
)

// ErrFlushed matches, under [errors.Is], the error of a posted work request that
// was cut short or never started because its QP ended. That error also matches
// the reason for the end, which is what a blocking call returns.
var ErrFlushed = errors.New("work request flushed")

// ErrFlushedFirst matches too for the oldest request of the send queue. If the QP ended
// because a warpcm peer refused a Read, an atomic or a request with [Confirm], that is the one,
// unless it is a Write and an earlier Write has completed without confirmation.
var ErrFlushedFirst = errors.New("work request flushed from the head of the send queue")

// ErrNotReading matches, under [errors.Is], a cmerr.Timeout error whose cause is a
// peer that is there but does not read: its TCP answers, with a closed window. It
// can come from the dead-peer limit, from a close, or from a blocking call's
// deadline. Only Linux 5.4 and later can tell.
var ErrNotReading = rdmap.ErrNotReading

// A PostError reports the first work request of a chain that could not be
// posted. Those before it were posted and will complete; it and those after it
// were not.
type PostError struct {
	Index int   // the request's place in the chain
	Err   error // cmerr.Limit for a full queue, otherwise cmerr.Invalid
}

// Error names the request and the reason.
func (e *PostError) Error() string { return fmt.Sprintf("work request %d: %v", e.Index, e.Err) }

// Unwrap returns the reason.
func (e *PostError) Unwrap() error { return e.Err }

var (
	errHasSRQ        = invalid("the QP takes its receives from an SRQ; post them there")
	errSendQueueFull = cmerr.New(cmerr.Limit, cmerr.PhaseData, "the send queue is full: poll its CQ, or raise SendDepth")
	errRecvQueueFull = cmerr.New(cmerr.Limit, cmerr.PhaseData, "the receive queue is full: poll its CQ, or raise its depth")
)

func invalid(format string, args ...any) *cmerr.Error { return rdmap.Invalid(format, args...) }

// interrupted returns the error of a call whose context has ended.
func interrupted(ctx context.Context, doing string) *cmerr.Error {
	return cmerr.Wrap(ctx.Err(), cmerr.PhaseData, "%s", doing)
}

// failure returns the error of a request whose Fail is err.
func failure(err error) *cmerr.Error {
	if err == nil {
		return nil
	}
	return invalid("%w", err)
}

// flushed returns the error of posted work whose QP ended for cause.
func flushed(cause *cmerr.Error, first bool) *cmerr.Error {
	e := *cause
	e.Message = "flushed: " + cause.Message
	e.Err = errors.Join(ErrFlushed, cause)
	if first {
		e.Err = errors.Join(e.Err, ErrFlushedFirst)
	}
	return &e
}
