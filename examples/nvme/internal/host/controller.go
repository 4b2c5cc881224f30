// Package host is the initiator's side of NVMe over Fabrics: it connects to a
// subsystem, and reads and writes its namespaces.
//
// To follow a command, read setup.go and dial.go (the association is made),
// namespace.go (blocks become commands) and queue.go (a command gets its key, and
// its response). copy.go and pipeline.go keep many of them in flight.
package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

// The bounds on a Config.
const (
	maxDepth     = 1024
	maxTransfer  = 8 << 20 // a keyed descriptor's length has 24 bits
	minKeepAlive = 100 * time.Millisecond
	maxKeepAlive = 24 * time.Hour
)

// ErrClosed is the error of a command on a controller that has been closed.
var ErrClosed = errors.New("the controller is closed")

// Config describes an association. The controller may lower Depth and MaxTransfer.
type Config struct {
	Subsystem   string // its NQN
	Host        string // our NQN; empty means a random one
	Depth       int    // the most I/O commands in flight; zero means 32
	MaxTransfer int    // the most bytes for one command; zero means 128 KiB

	// KeepAlive is how long either side waits for a sign of life from the other.
	// Zero means 10 seconds.
	KeepAlive time.Duration
	// Timeout is how long one command, or one step of set-up, may take. Zero
	// means 30 seconds.
	Timeout time.Duration
}

// Limits are what the host keeps to: the lower of its own and the controller's.
type Limits struct {
	Depth       int // I/O commands in flight
	MaxTransfer int // bytes for one command
	InCapsule   int // bytes of a write that travel with their command
}

// A Controller is an association with a target: an admin queue and one I/O queue.
// Its methods, and those of its namespaces, may be called concurrently.
//
// A command that the target refuses fails by itself, with an [nvmf.Status]. Any
// other fault ends the association, and every command. So does a context that ends
// while its command is in flight, since nothing else can take a buffer back from the
// target. The host does not reconnect.
type Controller struct {
	Info   nvmf.ControllerInfo
	Limits Limits

	config    Config
	identity  nvmf.ConnectData
	cc        uint64 // as last set
	admin, io *queue

	alive      context.Context // its cause is why the association ended
	fail       context.CancelCauseFunc
	background sync.WaitGroup
	closeOnce  sync.Once
}

// Connect connects to the subsystem at address, and enables and identifies its
// controller. ctx bounds only that. The caller must close the controller.
func Connect(ctx context.Context, m *cm.Manager, address string, config Config) (*Controller, error) {
	if err := config.resolve(); err != nil {
		return nil, err
	}
	c := &Controller{
		config:   config,
		identity: nvmf.ConnectData{HostID: nvmf.NewUUID(config.Host), Controller: nvmf.NewController, Subsystem: config.Subsystem, Host: config.Host},
	}
	c.alive, c.fail = context.WithCancelCause(context.Background())
	if err := c.setUp(ctx, m, address); err != nil {
		c.disconnect()
		return nil, err
	}
	return c, nil
}

// resolve fills in the defaults, and checks the rest.
func (c *Config) resolve() error {
	c.Host = cmp.Or(c.Host, nvmf.NewUUID(rand.Text()).NQN())
	c.Depth = cmp.Or(c.Depth, 32)
	c.MaxTransfer = cmp.Or(c.MaxTransfer, 128<<10)
	c.KeepAlive = cmp.Or(c.KeepAlive, 10*time.Second)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	switch {
	case c.Depth < 0 || c.Depth > maxDepth:
		return fmt.Errorf("the queue depth must be from 1 to %d, not %d", maxDepth, c.Depth)
	case c.MaxTransfer < 512 || c.MaxTransfer > maxTransfer:
		return fmt.Errorf("the transfer size must be from 512 to %d bytes, not %d", maxTransfer, c.MaxTransfer)
	case c.KeepAlive < minKeepAlive || c.KeepAlive > maxKeepAlive:
		return fmt.Errorf("the keep-alive timeout must be from %v to %v, not %v", minKeepAlive, maxKeepAlive, c.KeepAlive)
	case c.Timeout < 0:
		return fmt.Errorf("the timeout of %v is negative", c.Timeout)
	}
	return cmp.Or(nvmf.CheckNQN(c.Subsystem), nvmf.CheckNQN(c.Host))
}

// keepAlive runs until the association ends. It also notices a target that has
// fallen silent while no other command is in flight.
func (c *Controller) keepAlive() {
	ticker := time.NewTicker(c.config.KeepAlive / 3)
	defer ticker.Stop()
	for {
		select {
		case <-c.alive.Done():
			return
		case <-ticker.C:
		}
		r := request{Command: nvmf.Command{Opcode: nvmf.OpKeepAlive}, name: "Keep Alive", timeout: c.config.KeepAlive}
		if _, err := c.admin.do(c.alive, r); err != nil {
			c.fail(err)
		}
	}
}

// Done returns a channel that is closed when the association has ended.
func (c *Controller) Done() <-chan struct{} { return c.alive.Done() }

// Err returns nil until the association has ended, and then the reason.
func (c *Controller) Err() error { return context.Cause(c.alive) }

// Close shuts the controller down, which makes completed writes durable, and
// disconnects. Commands in flight fail. Only the first call can return an error.
func (c *Controller) Close() (err error) {
	c.closeOnce.Do(func() {
		c.io.close()
		err = c.configure(context.Background(), c.cc|nvmf.CCShutdownNormal, nvmf.CSTSShutdown, nvmf.CSTSShutdownComplete)
		if err != nil {
			err = fmt.Errorf("shutting down: %w", err)
		}
		c.disconnect()
	})
	return err
}

func (c *Controller) disconnect() {
	for _, q := range []*queue{c.io, c.admin} {
		if q != nil {
			q.close()
		}
	}
	c.fail(ErrClosed)
	c.background.Wait()
}
