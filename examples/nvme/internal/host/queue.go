package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/transport"
)

// A queue is one connection: a submission queue and its completion queue.
type queue struct {
	controller *Controller
	id         uint16
	conn       *cm.Conn
	inCapsule  int       // the most data to send with a command
	slots      chan slot // those that are free

	open context.Context // ends with the association, or at close
	shut context.CancelCauseFunc

	mu      sync.Mutex // guards the fields below
	pending map[uint16]pending
	lastID  uint16
}

// A slot is the right to have a command in flight. A region's rights are fixed, so
// it has one for each direction. Both are open to this connection alone.
type slot struct{ in, out *transport.MR }

// A request is a command and its data.
type request struct {
	nvmf.Command
	name    string        // for errors
	in, out []byte        // the data from the target, or for it
	timeout time.Duration // zero means the configured one
}

// pending is a command that awaits its response.
type pending struct {
	key      uint32 // 0 if it has none
	response chan nvmf.Response
}

// do runs a command, and returns its result. Once it returns, whatever it
// returns, the target cannot reach the request's data.
func (q *queue) do(ctx context.Context, r request) (uint64, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	var s slot
	select {
	case s = <-q.slots:
		defer func() { q.slots <- s }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case <-q.open.Done():
		return 0, context.Cause(q.open)
	}

	limit := cmp.Or(r.timeout, q.controller.config.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, noResponse(limit))
	defer cancel()
	response, err := q.exchange(ctx, s, r)
	if err != nil {
		q.fail(fmt.Errorf("%s: %w", r.name, err))
		return 0, context.Cause(q.open) // the first fault, which may have caused this one
	}
	if err := response.Err(r.Command); err != nil {
		return 0, fmt.Errorf("%s: %w", r.name, err)
	}
	return response.Result, nil
}

// exchange sends a command, and waits for its response.
func (q *queue) exchange(ctx context.Context, s slot, r request) (nvmf.Response, error) {
	var inCapsule []byte
	data, mr := r.out, s.out
	if r.in != nil {
		data, mr = r.in, s.in
	}
	switch length := uint32(len(data)); {
	case length == 0:
		r.Data = nvmf.Descriptor{Type: nvmf.Keyed}
	case r.out != nil && len(data) <= q.inCapsule:
		r.Data, inCapsule = nvmf.Descriptor{Type: nvmf.InCapsule, Length: length}, data
	default:
		// A fresh key, for this buffer alone. We ask the target to invalidate it, but it
		// need not, and Linux does not after some errors. So we revoke it in any case.
		remote, err := mr.Rekey(data)
		if err != nil {
			return nvmf.Response{}, q.explain(ctx, err)
		}
		defer mr.Invalidate()
		r.Data = nvmf.Descriptor{Type: nvmf.KeyedInvalidate, Address: remote.Offset, Length: length, Key: remote.STag}
	}

	p := pending{key: r.Data.Key, response: make(chan nvmf.Response, 1)}
	r.Flags, r.ID = nvmf.FlagSGL, q.add(p)
	if _, err := q.conn.QP().Do(ctx, transport.SendWR{Op: transport.Send, Bufs: [][]byte{r.Bytes(), inCapsule}}); err != nil {
		return nvmf.Response{}, q.explain(ctx, err)
	}
	select {
	case response := <-p.response:
		return response, nil
	case <-ctx.Done():
	case <-q.open.Done():
	}
	if len(p.response) > 0 { // a target may say why it refuses, and then close
		return <-p.response, nil
	}
	return nvmf.Response{}, cmp.Or(context.Cause(ctx), context.Cause(q.open))
}

// add gives a command an ID. They are used in turn, so that a response that comes
// twice does not complete a later command.
func (q *queue) add(p pending) uint16 {
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		q.lastID = (q.lastID + 1) % 0xffff // that value means "no command"
		if _, taken := q.pending[q.lastID]; !taken {
			q.pending[q.lastID] = p
			return q.lastID
		}
	}
}

// receive passes each response to its command, until something goes wrong.
func (q *queue) receive() error {
	for {
		message, completion, err := q.conn.QP().RecvCompletion(q.open)
		if err != nil {
			return q.explain(q.open, err)
		}
		response, err := nvmf.ParseResponse(message)
		if err != nil {
			return err
		}
		q.mu.Lock()
		p, ok := q.pending[response.ID]
		delete(q.pending, response.ID)
		q.mu.Unlock()
		switch {
		case !ok:
			return fmt.Errorf("the target answered command %d, which is not in flight", response.ID)
		case completion.Invalidated != 0 && completion.Invalidated != p.key:
			return fmt.Errorf("the target's response to command %d invalidated another command's key", response.ID)
		}
		p.response <- response
	}
}

// explain returns the reason behind the error of a call on the connection.
func (q *queue) explain(ctx context.Context, err error) error {
	switch end := q.conn.Err(); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(end, io.EOF):
		return errors.New("the target closed the connection")
	default:
		return cmp.Or(end, err)
	}
}

// fail ends the association, unless the queue was closed on purpose.
func (q *queue) fail(err error) {
	if q.open.Err() == nil {
		q.controller.fail(fmt.Errorf("queue %d to %v: %w", q.id, q.conn.RemoteAddr(), err))
	}
}

func (q *queue) close() {
	q.shut(ErrClosed)
	q.conn.Close() // only responses, not this result, tell what the target has done
}

// noResponse is the error of a command that has had this long.
type noResponse time.Duration

func (d noResponse) Error() string { return fmt.Sprintf("no response within %v", time.Duration(d)) }
