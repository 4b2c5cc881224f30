package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/transport"
)

// dial opens a queue for at most depth commands at once.
func (c *Controller) dial(ctx context.Context, m *cm.Manager, address string, id uint16, depth int) (*queue, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	qp, err := transport.NewPD().NewQP(transport.QPConfig{MaxMessage: nvmf.ResponseSize})
	if err != nil {
		return nil, err
	}
	r := nvmf.Request{Queue: id, RecvSize: uint16(depth + 1), SendSize: uint16(depth)}
	if id != 0 {
		r.Controller = c.identity.Controller
	}
	conn, err := m.Dial(ctx, address, cm.Params{QP: qp, PrivateData: r.Bytes()})
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Reject != nil {
		if reason := nvmf.ParseRejection(e.Reject.PrivateData); reason != 0 {
			return nil, fmt.Errorf("%s rejected queue %d: %w", address, id, reason)
		}
	}
	if err != nil {
		return nil, err
	}
	slots, err := newSlots(conn, depth)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}

	q := &queue{controller: c, id: id, conn: conn, slots: slots, pending: make(map[uint16]pending)}
	q.open, q.shut = context.WithCancelCause(c.alive)
	context.AfterFunc(c.alive, func() { qp.Abort(c.Err()) })
	c.background.Go(func() { q.fail(q.receive()) })
	return q, nil
}

// newSlots returns depth slots, or as many as the target's reply allows.
func newSlots(conn *cm.Conn, depth int) (chan slot, error) {
	reply, err := nvmf.ParseReply(conn.PrivateData())
	if err != nil {
		return nil, err
	}
	if reply.RecvSize == 0 {
		return nil, errors.New("the target has room for no command")
	}
	slots := make(chan slot, min(depth, int(reply.RecvSize)))
	for range cap(slots) {
		// The regions are empty until a command gives them its buffer.
		in, inErr := conn.QP().Register(nil, transport.RemoteWrite)
		out, outErr := conn.QP().Register(nil, transport.RemoteRead)
		if err := cmp.Or(inErr, outErr); err != nil {
			return nil, err
		}
		slots <- slot{in, out}
	}
	return slots, nil
}
