package rpc

import (
	"cmp"
	"errors"
	"io"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
)

// ErrorTrailer names the trailer that repeats a failed call's Error, for
// clients that have no library to read status details.
const ErrorTrailer = "warpcm-error-bin"

// maxMessage bounds an error's message. A status carries it three times, and
// many gRPC clients take only 8 KiB of trailers.
const maxMessage = 1024

var (
	errorCodes = NewEnum[pb.Code, cmerr.Code]("CODE_", pb.Code_name)
	phases     = NewEnum[pb.Phase, cmerr.Phase]("PHASE_", pb.Phase_name)
)

// CodesAndPhases yields every pair of them that a message can carry.
func CodesAndPhases(yield func(cmerr.Code, cmerr.Phase) bool) {
	for code := range errorCodes.values {
		for phase := range phases.values {
			if !yield(code, phase) {
				return
			}
		}
	}
}

var statusCodes = map[cmerr.Code]codes.Code{
	cmerr.Invalid:     codes.InvalidArgument,
	cmerr.NoHost:      codes.NotFound,
	cmerr.NoRoute:     codes.Unavailable,
	cmerr.Unreachable: codes.Unavailable,
	cmerr.Refused:     codes.Unavailable,
	cmerr.Rejected:    codes.FailedPrecondition,
	cmerr.Timeout:     codes.DeadlineExceeded,
	cmerr.Protocol:    codes.FailedPrecondition,
	cmerr.Terminated:  codes.Aborted,
	cmerr.Reset:       codes.Aborted,
	cmerr.PortRemoved: codes.Unavailable,
	cmerr.InUse:       codes.AlreadyExists,
	cmerr.Permission:  codes.PermissionDenied,
	cmerr.Limit:       codes.ResourceExhausted,
	cmerr.Canceled:    codes.Canceled,
	cmerr.Closed:      codes.Aborted,
	cmerr.NoDaemon:    codes.Unavailable,
}

// As the underlying error of a cmerr.Invalid error, these give it a more exact
// status than INVALID_ARGUMENT.
var (
	ErrNotFound   = errors.New("not found")
	ErrOutOfOrder = errors.New("out of order")
)

// AsError returns the *cmerr.Error that err holds, or makes one for it.
func AsError(err error) *cmerr.Error {
	if e, ok := errors.AsType[*cmerr.Error](err); ok {
		return e
	}
	return cmerr.New(cmerr.CodeOf(err), cmerr.PhaseDaemon, "%w", err)
}

// Error returns the message for err, or nil for nil.
func Error(err error) *pb.Error {
	if err == nil {
		return nil
	}
	e := AsError(err)
	m := &pb.Error{
		Code:    errorCodes.Value(e.Code),
		Phase:   phases.Value(e.Phase),
		Message: clip(e.Message),
		Errno:   uint32(e.Errno),
	}
	if r := e.Reject; r != nil {
		m.Reject = &pb.Rejection{PrivateData: r.PrivateData, Enhanced: r.Enhanced, Ird: int32Of(r.IRD), Ord: int32Of(r.ORD)}
	}
	if t := e.Terminate; t != nil {
		m.Terminate = &pb.Terminate{Layer: uint32(t.Layer), Type: uint32(t.Type), Code: uint32(t.Code), Remote: t.Remote}
	}
	return m
}

// ErrorOf is the inverse of [Error]. Whatever m holds, the result has a known
// code and phase and a bounded size.
func ErrorOf(m *pb.Error) error {
	if m == nil {
		return nil
	}
	e := &cmerr.Error{
		Code:    cmp.Or(errorCodes.Name(m.Code), cmerr.Reset),
		Phase:   cmp.Or(phases.Name(m.Phase), cmerr.PhaseDaemon),
		Message: clip(m.Message),
		Errno:   syscall.Errno(m.Errno),
	}
	if r := m.Reject; r != nil {
		e.Reject = &cmerr.Reject{PrivateData: privateData(r.PrivateData), Enhanced: r.Enhanced, IRD: int(r.Ird), ORD: int(r.Ord)}
	}
	if t := m.Terminate; t != nil {
		e.Terminate = &cmerr.Terminate{Layer: uint8(t.Layer), Type: uint8(t.Type), Code: uint8(t.Code), Remote: t.Remote}
	}
	return e
}

func clip(s string) string {
	if len(s) > maxMessage {
		s = s[:maxMessage-6] + "..." // which copies, and leaves room for a mended last character
	}
	return text(s)
}

// Failure returns the cause of a connection's end, or nil if it says only that
// one side closed in order.
func Failure(cause error) error {
	if cause == io.EOF || cmerr.CodeOf(cause) == cmerr.Closed { //nolint:errorlint // a wrapped EOF is a broken stream
		return nil
	}
	return cause
}

// Status returns the gRPC status for err, with its [Error] as the one detail.
func Status(err error) *status.Status {
	code := statusCodes[AsError(err).Code]
	switch {
	case errors.Is(err, ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, ErrOutOfOrder):
		code = codes.FailedPrecondition
	}
	m := Error(err)
	s := status.New(cmp.Or(code, codes.Unknown), m.Message)
	if detailed, err := s.WithDetails(m); err == nil {
		return detailed
	}
	return s
}

// StatusError returns the error in the details of a failed call's status, or
// nil if the failure did not come from the daemon's own code.
func StatusError(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if m, ok := detail.(*pb.Error); ok {
			return ErrorOf(m)
		}
	}
	return nil
}
