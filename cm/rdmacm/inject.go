package rdmacm

import (
	"context"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A fault is what [ID.Inject] was given.
type fault struct {
	delay time.Duration
	err   error
}

// Inject is for testing a program's error paths. From now on ResolveAddr, ResolveRoute, Connect
// and Accept first wait for delay, which counts against their timeout. If err is not nil, they
// then fail with it, in the event that its code would have led to. Inject(0, nil) ends that.
func (id *ID) Inject(delay time.Duration, err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.fault = fault{delay, err}
}

// injected waits out the operation's injected delay, and returns its injected error.
func (op operation) injected(ctx context.Context) error {
	if op.fault.delay > 0 {
		select {
		case <-time.After(op.fault.delay):
		case <-ctx.Done():
			return cmerr.Wrap(ctx.Err(), op.call.phase, "%s, delayed by %v", op.call.name, op.fault.delay)
		}
	}
	return op.fault.err
}
