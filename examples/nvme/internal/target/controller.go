package target

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

const (
	version       = 1<<16 | 3<<8 // 1.3
	capabilities  = nvmf.CAPCommandsNVM | 60<<nvmf.CAPTimeoutShift | nvmf.CAPContiguous | (ioQueueSize - 1)
	keepAliveUnit = 100 * time.Millisecond
)

// A controller is one host's association with the target. It lasts as long as its
// admin queue. Commands other than Connect and the properties need it to be ready:
//
//	disabled ──CC.EN = 1──▶ ready ──CC.SHN──▶ shut down
//	    ▲                     │                   │
//	    └──────CC.EN = 0──────┴───────────────────┘
type controller struct {
	target    *Target
	id        uint16
	host      string // its NQN
	hostID    nvmf.UUID
	log       *slog.Logger
	keepAlive time.Duration
	timer     *time.Timer // ends the admin queue; nil if the host wants no keep-alive

	configuring sync.Mutex // orders changes of CC, which may wait for the disk

	mu        sync.Mutex          // guards the fields below
	config    uint32              // CC
	status    uint32              // CSTS
	granted   uint16              // how many I/O queues the host may connect
	queues    [maxIOQueues]*queue // by ID, less one
	eventHeld bool                // an Asynchronous Event Request is outstanding
	ended     bool
}

func (c *controller) ready() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status == nvmf.CSTSReady
}

// property carries out a Property Get or Set.
func (c *controller) property(cmd *command) (uint64, error) {
	p, set := cmd.Property(), cmd.FabricsType() == nvmf.FabricsPropertySet
	switch err := cmd.expect(0); {
	case !set && cmd.FabricsType() != nvmf.FabricsPropertyGet:
		return 0, nvmf.InvalidOpcode
	case err != nil:
		return 0, err
	case p.Width != nvmf.PropertyWidth(p.Offset), set && p.Offset != nvmf.PropCC:
		return 0, nvmf.InvalidField
	case set:
		return 0, c.configure(uint32(p.Value))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch p.Offset {
	case nvmf.PropCAP:
		return capabilities, nil
	case nvmf.PropVS:
		return version, nil
	case nvmf.PropCC:
		return uint64(c.config), nil
	case nvmf.PropCSTS:
		return uint64(c.status), nil
	}
	return 0, nvmf.InvalidField
}

// configure sets CC, and so enables, resets or shuts down the controller.
func (c *controller) configure(config uint32) error {
	c.configuring.Lock()
	defer c.configuring.Unlock()
	c.mu.Lock()
	raised, cleared := config&^c.config, c.config&^config
	c.config = config
	c.mu.Unlock()

	switch {
	case raised&nvmf.CCShutdown != 0:
		c.stop(nvmf.CSTSShutdownStarted)
		c.target.disk.awaitWrites()
		if err := c.target.disk.sync(); err != nil {
			c.log.Error("shutdown failed", "error", err)
			c.setStatus(nvmf.CSTSFatal)
			return nvmf.WriteFault
		}
		c.setStatus(nvmf.CSTSShutdownComplete)
	case cleared&nvmf.CCEnable != 0:
		c.stop(0)
	case raised&nvmf.CCEnable == 0: // nothing to do
	case config != nvmf.CCEnable|nvmf.CCEntrySizes: // another page size, command set or arbitration
		c.setStatus(nvmf.CSTSFatal)
	default:
		// A host that has reconnected repeats its writes, and goes on to newer ones. A
		// slow write from its last controller must not land on top of those.
		c.target.disk.awaitWrites()
		c.setStatus(nvmf.CSTSReady)
	}
	return nil
}

func (c *controller) setStatus(status uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.status = status
	}
}

// stop ends the I/O queues, and sets a status in which no new ones can connect.
func (c *controller) stop(status uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status, c.eventHeld = status, false
	for i, q := range c.queues {
		if q != nil {
			q.end(context.Canceled)
			c.queues[i] = nil
		}
	}
}

// detach takes note that a queue has ended. The admin queue takes the controller with it.
func (c *controller) detach(q *queue) {
	c.mu.Lock()
	if id := q.request.Queue; id > 0 {
		if c.queues[id-1] == q {
			c.queues[id-1] = nil
		}
		c.mu.Unlock()
		return
	}
	c.ended = true
	c.mu.Unlock()

	c.stop(nvmf.CSTSFatal)
	if c.timer != nil {
		c.timer.Stop()
	}
	c.target.mu.Lock()
	delete(c.target.controllers, c.id)
	c.target.mu.Unlock()
	c.log.Info("controller ended")
}
