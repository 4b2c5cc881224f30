package target

import (
	"context"
	"fmt"
	"time"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

// connect carries out a Connect, which makes a controller for an admin queue and
// joins an I/O queue to one. If it fails, the host may try again.
func (q *queue) connect(ctx context.Context, c *command) (uint64, error) {
	p := c.Connect()
	switch {
	case q.controller != nil:
		return 0, nvmf.SequenceError
	case p.Format != 0:
		return 0, nvmf.ConnectBadFormat
	case p.Queue != q.request.Queue:
		return nvmf.ParamQueue, nvmf.ConnectInvalidParam
	case p.Size == 0 || p.Size > q.request.SendSize:
		return nvmf.ParamSize, nvmf.ConnectInvalidParam
	}
	b, err := c.fetch(ctx, nvmf.ConnectDataSize)
	if err != nil {
		return 0, err
	}

	var result uint64
	switch data := nvmf.ParseConnectData((*[nvmf.ConnectDataSize]byte)(b)); {
	case data.Subsystem != q.target.config.NQN:
		return nvmf.ParamSubsystem, nvmf.ConnectInvalidParam
	case nvmf.CheckNQN(data.Host) != nil:
		return nvmf.ParamHost, nvmf.ConnectInvalidParam
	case p.Queue == 0:
		result, err = q.connectAdmin(data, p.KeepAlive)
	default:
		result, err = q.connectIO(data)
	}
	if err == nil {
		q.size = int(p.Size) + 1
		q.consumed.Store(1)
	}
	return result, err
}

func (q *queue) connectAdmin(data nvmf.ConnectData, keepAlive time.Duration) (uint64, error) {
	if data.Controller != nvmf.NewController {
		return nvmf.ParamController, nvmf.ConnectInvalidParam
	}
	t := q.target
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.controllers) == t.config.MaxControllers {
		return 0, nvmf.ConnectBusy
	}
	// IDs are given in turn, so that a late I/O queue of a controller that has
	// ended does not find a new one.
	id := t.lastID%nvmf.LastController + 1
	for t.controllers[id] != nil {
		id = id%nvmf.LastController + 1
	}
	c := &controller{target: t, id: id, host: data.Host, hostID: data.HostID, log: q.log.With("controller", id), granted: maxIOQueues}
	if keepAlive > 0 {
		c.keepAlive = (keepAlive + keepAliveUnit - 1).Truncate(keepAliveUnit)
		c.timer = time.AfterFunc(c.keepAlive, func() { q.end(fmt.Errorf("no Keep Alive came for %v", c.keepAlive)) })
	}
	t.lastID, t.controllers[id], q.controller = id, c, c
	c.log.Info("controller connected", "host", c.host)
	return uint64(id), nil
}

func (q *queue) connectIO(data nvmf.ConnectData) (uint64, error) {
	q.target.mu.Lock()
	c := q.target.controllers[data.Controller]
	q.target.mu.Unlock()
	switch {
	case c == nil, q.request.Controller != 0 && q.request.Controller != c.id:
		return nvmf.ParamController, nvmf.ConnectInvalidParam
	case data.Host != c.host:
		return nvmf.ParamHost, nvmf.ConnectInvalidParam
	case data.HostID != c.hostID:
		return nvmf.ParamHostID, nvmf.ConnectInvalidParam
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch id := q.request.Queue; {
	case id > c.granted:
		return nvmf.ParamQueue, nvmf.ConnectInvalidParam
	case c.status != nvmf.CSTSReady, c.queues[id-1] != nil:
		return 0, nvmf.SequenceError
	default:
		c.queues[id-1], q.controller = q, c
		return uint64(c.id), nil
	}
}
