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

// A job is the context of one call. Whoever makes one must stop it.
type job struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// newJob returns a job without a time limit.
func newJob(parent context.Context) *job {
	ctx, cancel := context.WithCancelCause(parent)
	return &job{ctx, cancel}
}

// newTimedJob reads a timeout_us field. It returns a job even with an error.
func newTimedJob(parent context.Context, timeoutUs int64) (*job, error) {
	var d rpc.Decoder
	j := newJob(parent)
	ctx, release := context.WithTimeout(j.ctx, d.Timeout(timeoutUs, backend.DefaultSetupTimeout))
	return &job{ctx, func(cause error) { j.cancel(cause); release() }}, d.Err()
}

// stop ends the job. The reason, unless nil, is what its set-up fails with.
func (j *job) stop(reason error) {
	if reason != nil {
		reason = rpc.AsError(reason)
	}
	j.cancel(reason)
}
