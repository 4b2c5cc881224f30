package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/transport"
)

// errHeld is the outcome of a command that gets no response.
var errHeld = errors.New("the command is held")

// A queue is one connection: a submission queue and its completion queue.
type queue struct {
	target   *Target
	conn     *cm.Conn
	request  nvmf.Request
	log      *slog.Logger
	end      context.CancelCauseFunc // stops the workers; serve's caller then closes conn
	consumed atomic.Uint64           // commands so far

	// Connect sets these, before there is a second worker.
	controller *controller
	size       int
}

// serve carries out commands until the connection or ctx ends.
func (q *queue) serve(ctx context.Context) {
	ctx, q.end = context.WithCancelCause(ctx)
	q.conn.QP().AfterEnd(func() { q.end(q.conn.Err()) }) // even if every worker is busy

	var workers sync.WaitGroup
	if err := q.awaitConnect(ctx); err != nil {
		q.end(err)
	} else {
		for range min(q.size, maxWorkers) {
			workers.Go(func() { q.end(q.work(ctx)) })
		}
	}

	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) && !errors.Is(err, ctx.Err()) {
		q.log.Warn("queue failed", "error", err)
	}
	if q.controller != nil {
		q.controller.detach(q)
	}
	workers.Wait()
}

// awaitConnect answers commands until a Connect has succeeded.
func (q *queue) awaitConnect(ctx context.Context) error {
	limit := q.target.config.Timeout
	timer := time.AfterFunc(limit, func() { q.end(fmt.Errorf("no Connect succeeded within %v", limit)) })
	defer timer.Stop()
	for b := new(buffers); q.controller == nil; {
		if err := q.serveOne(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// work carries out one command after another. Blocking calls may overlap, so the
// workers share the connection with no lock.
func (q *queue) work(ctx context.Context) error {
	for b := new(buffers); ; {
		if err := q.serveOne(ctx, b); err != nil {
			return err
		}
	}
}

// serveOne receives a command, carries it out and responds. A command that fails
// gets a status; an error is fatal to the queue.
func (q *queue) serveOne(ctx context.Context, b *buffers) error {
	n, err := q.conn.Recv(ctx, b.capsule[:]) // a longer capsule ends the connection
	if err != nil {
		return err
	}
	c := &command{queue: q, buffers: b}
	if c.Command, c.inCapsule, err = nvmf.ParseCapsule(b.capsule[:n]); err != nil {
		return err
	}
	q.consumed.Add(1)

	result, err := q.execute(ctx, c)
	status, isStatus := errors.AsType[nvmf.Status](err)
	switch {
	case errors.Is(err, errHeld):
		return nil
	case err != nil && !isStatus:
		return err
	}
	response := nvmf.Response{
		Result: result, Queue: q.request.Queue, ID: c.ID,
		Status: status, DoNotRetry: status != nvmf.Success && status != nvmf.ConnectBusy,
	}
	if q.size > 0 {
		response.Head = uint16(q.consumed.Load() % uint64(q.size))
	}
	wr := transport.SendWR{Op: transport.Send, Buf: response.Bytes()}
	if c.usedKey && c.Data.Type == nvmf.KeyedInvalidate {
		wr.Op, wr.STag = transport.SendInvalidate, c.Data.Key
	}
	return q.do(ctx, wr)
}

// execute returns a command's result. An error that is an [nvmf.Status] is for the host.
func (q *queue) execute(ctx context.Context, c *command) (uint64, error) {
	if err := c.check(); err != nil {
		return 0, err
	}
	switch {
	case c.Opcode == nvmf.OpFabrics && c.FabricsType() == nvmf.FabricsConnect:
		return q.connect(ctx, c)
	case q.controller == nil:
		return 0, nvmf.SequenceError
	case c.Opcode == nvmf.OpFabrics && q.request.Queue == 0:
		return q.controller.property(c)
	case !q.controller.ready():
		return 0, nvmf.SequenceError
	case q.request.Queue == 0:
		return q.controller.admin(ctx, c)
	default:
		return 0, q.io(ctx, c)
	}
}

// do carries out a work request, for which the host has a limited time.
func (q *queue) do(ctx context.Context, wr transport.SendWR) error {
	ctx, cancel := context.WithTimeout(ctx, q.target.config.Timeout)
	defer cancel()
	_, err := q.conn.QP().Do(ctx, wr)
	return err
}
