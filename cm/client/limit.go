package client

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/warpcm/warpcm/cm/internal/backend"
)

// These bound a call whose context has no deadline, so that a daemon that is
// frozen hangs nobody. Only tests change them.
var (
	// callTimeout is for what the daemon answers by itself, attaching included.
	callTimeout = 10 * time.Second
	// resolveTimeout outlasts the daemon's own limit, whose error names the step.
	resolveTimeout = backend.DefaultSetupTimeout + grace
)

// withLimit gives ctx a deadline, unless it has one.
func withLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, limit)
}

// limitCall is the interceptor that leaves no unary call without a deadline.
func limitCall(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	ctx, cancel := withLimit(ctx, callTimeout)
	defer cancel()
	return invoke(ctx, method, request, reply, cc, opts...)
}
