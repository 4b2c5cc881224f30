package server

import (
	"context"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// until returns a context that ends with parent, or with limit and its cause.
func until(parent, limit context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	if limit.Err() != nil {
		cancel(context.Cause(limit))
	}
	stop := context.AfterFunc(limit, func() { cancel(context.Cause(limit)) })
	return ctx, func(cause error) { stop(); cancel(cause) }
}

// explain replaces the cancellation err with the reason that the daemon gave
// for ending ctx, if it gave one.
func explain(ctx context.Context, err error) error {
	if reason, ok := context.Cause(ctx).(*cmerr.Error); ok && cmerr.CodeOf(err) == cmerr.Canceled { //nolint:errorlint // causes are never wrapped
		return reason
	}
	return err
}

// ended returns why ctx has ended.
func ended(ctx context.Context) error {
	return explain(ctx, cmerr.Wrap(ctx.Err(), cmerr.PhaseDaemon, "the client's call has ended"))
}

// A job is the context of one call. Whoever makes one must end it.
type job struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	call   *backend.Call // nil for a listener
}

// newListenJob returns a job without a time limit.
func newListenJob(parent context.Context) *job {
	ctx, cancel := context.WithCancelCause(parent)
	return &job{ctx: ctx, cancel: cancel}
}

// newJob reads a timeout_us field, and returns a job even with an error. Closing
// the backend waits for the job's end, and so for whatever link it has to abandon.
func (s *Server) newJob(parent context.Context, timeoutUs int64) (*job, error) {
	var d rpc.Decoder
	call := new(backend.Call)
	ctx, cancel := context.WithCancelCause(s.backend.Registry().Begin(parent, call, d.Timeout(timeoutUs, backend.DefaultSetupTimeout)))
	return &job{ctx, cancel, call}, d.Err()
}

// end frees what the job holds.
func (j *job) end() {
	if j.cancel(nil); j.call != nil {
		j.call.End()
	}
}

// stop cancels the job. The reason, unless nil, is what its set-up fails with.
func (j *job) stop(reason error) {
	if reason != nil {
		reason = rpc.AsError(reason)
	}
	j.cancel(reason)
}
