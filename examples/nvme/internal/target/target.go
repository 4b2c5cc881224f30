// Package target serves a file as an NVMe over Fabrics subsystem with one
// namespace.
//
// To follow a command, read target.go (a connection is accepted), queue.go (it
// receives capsules), connect.go (the first one joins it to a controller), and
// then admin.go or io.go. command.go moves the data for all of them.
package target

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/bits"
	"sync"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/transport"
)

// The bounds on what hosts can make the target hold.
const (
	maxIOQueues    = 4         // of a controller
	adminQueueSize = 32        // entries
	ioQueueSize    = 128       // entries
	maxInCapsule   = 4096      // bytes of data that may follow a command
	maxTransfer    = 128 << 10 // bytes of data for a command
	maxWorkers     = 32        // commands that a queue carries out at once; the rest wait

	capsuleSize = nvmf.CommandSize + maxInCapsule
)

// Config describes a target.
type Config struct {
	NQN       string    // the subsystem's name
	UUID      nvmf.UUID // the namespace's; by it, a host that reconnects knows the disk again
	Size      int64     // the file's; bytes behind the last whole block are not served
	BlockSize int       // a power of two from 512 to 4096; zero means 512
	ReadOnly  bool

	// MaxControllers bounds the hosts that are served at once. Zero means 16.
	MaxControllers int
	// Timeout is how long a host may take to connect a queue, and to take or
	// give a command's data. Zero means 30 seconds.
	Timeout time.Duration
	// Log hears of controllers, and of faults. Nil means the default logger.
	Log *slog.Logger
}

// A Target is a subsystem. Each host that connects gets a controller of its own.
type Target struct {
	config      Config
	namespace   nvmf.NamespaceInfo
	disk        disk
	connections chan struct{} // has a token for each

	mu          sync.Mutex // guards the fields below
	controllers map[uint16]*controller
	lastID      uint16
}

// New returns a target that serves f.
func New(f File, c Config) (*Target, error) {
	c.BlockSize = cmp.Or(c.BlockSize, 512)
	c.MaxControllers = cmp.Or(c.MaxControllers, 16)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.Log = cmp.Or(c.Log, slog.Default())
	switch err := nvmf.CheckNQN(c.NQN); {
	case err != nil:
		return nil, err
	case c.BlockSize < 512 || c.BlockSize > 4096 || c.BlockSize&(c.BlockSize-1) != 0:
		return nil, fmt.Errorf("the block size must be 512, 1024, 2048 or 4096, not %d", c.BlockSize)
	case c.Size < int64(c.BlockSize):
		return nil, fmt.Errorf("the file has %d bytes, which is less than a block of %d", c.Size, c.BlockSize)
	case c.MaxControllers < 0 || c.MaxControllers > nvmf.LastController:
		return nil, fmt.Errorf("the limit on controllers must be from 1 to %d, not %d", nvmf.LastController, c.MaxControllers)
	case c.Timeout < 0:
		return nil, fmt.Errorf("the timeout of %v is negative", c.Timeout)
	}
	shift := uint8(bits.TrailingZeros(uint(c.BlockSize)))
	return &Target{
		config:      c,
		namespace:   nvmf.NamespaceInfo{Blocks: uint64(c.Size) >> shift, BlockShift: shift, ReadOnly: c.ReadOnly},
		disk:        disk{file: f, readOnly: c.ReadOnly},
		connections: make(chan struct{}, c.MaxControllers*(1+maxIOQueues)),
		controllers: make(map[uint16]*controller),
	}, nil
}

// Serve serves the hosts that call l, until ctx ends or l fails. It then closes
// their connections and syncs the file. The end of ctx is no error.
func (t *Target) Serve(ctx context.Context, l *cm.Listener) error {
	var wg sync.WaitGroup
	queueCtx, endQueues := context.WithCancel(ctx)
	for {
		req, err := l.Next(ctx)
		if err != nil {
			endQueues()
			wg.Wait()
			if syncErr := t.disk.sync(); syncErr != nil || ctx.Err() != nil {
				return syncErr
			}
			return err
		}
		log := t.config.Log.With("peer", req.RemoteAddr())
		request, reason := t.admit(req)
		if reason != 0 {
			log.Warn("queue rejected", "reason", reason)
			_ = req.Reject(reason.Bytes()) // fails only if the host has gone
			continue
		}
		wg.Go(func() {
			defer func() { <-t.connections }()
			conn, err := accept(queueCtx, req, request)
			if err != nil {
				log.Warn("queue not accepted", "error", err)
				return
			}
			defer conn.Close()
			q := &queue{target: t, conn: conn, request: request, log: log.With("queue", request.Queue)}
			q.serve(queueCtx)
		})
	}
}

// admit checks a request. Unless it returns a rejection, it has taken a token
// for the connection.
func (t *Target) admit(req *cm.Request) (nvmf.Request, nvmf.Rejection) {
	r, reason := nvmf.ParseRequest(req.PrivateData())
	switch peer := req.Peer(); {
	case reason != 0:
		return r, reason
	case r.Queue > maxIOQueues:
		return r, nvmf.RejectQueue
	case r.SendSize == 0, r.SendSize >= ioQueueSize, r.Queue == 0 && r.SendSize >= adminQueueSize:
		return r, nvmf.RejectSendSize
	case r.RecvSize < r.SendSize:
		return r, nvmf.RejectRecvSize
	case peer.Enhanced && peer.IRD == 0: // we could never fetch a write's data
		return r, nvmf.RejectIRD
	}
	select {
	case t.connections <- struct{}{}:
		return r, 0
	default:
		return r, nvmf.RejectNoResources
	}
}

func accept(ctx context.Context, req *cm.Request, r nvmf.Request) (*cm.Conn, error) {
	// There are no receives to post. The engine holds the capsules that no worker
	// has taken yet, and stops reading beyond EarlyBytes. That must not happen to
	// a host that keeps to the queue's size, or the data that the workers are
	// waiting for would be stuck behind the capsules. A held message may count for
	// twice its length.
	qp, err := transport.NewPD().NewQP(transport.QPConfig{EarlyBytes: 2 * ioQueueSize * capsuleSize})
	if err != nil {
		return nil, err
	}
	return req.Accept(ctx, cm.Params{QP: qp, PrivateData: nvmf.Reply{RecvSize: r.SendSize + 1}.Bytes()})
}
