//go:build !linux

package transport

import (
	"context"
	"io"
	"time"
)

// Without epoll every stream is pumped, and waiters can only sleep.

func attach(conn io.ReadWriteCloser, qp *QP) (link, *source, error) {
	return newPump(conn, qp), nil, nil
}

type source struct{}

func (*source) wait(ctx context.Context, w *waiter, _ time.Duration) { w.park(ctx) }

func (*source) poll(bool) {}

func (*source) expectUnattended() {}

type group struct{}

func (*group) source() *source { return nil }
