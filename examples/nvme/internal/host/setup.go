package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

const (
	adminDepth   = 31 // every controller has an admin queue of 32 entries
	pollInterval = 10 * time.Millisecond
)

// setUp takes the steps from nothing to a working I/O queue.
func (c *Controller) setUp(ctx context.Context, m *cm.Manager, address string) (err error) {
	if c.admin, err = c.dial(ctx, m, address, 0, adminDepth); err != nil {
		return err
	}
	if c.identity.Controller, err = c.connect(ctx, c.admin, c.config.KeepAlive); err != nil {
		return err
	}

	capabilities, err := c.property(ctx, nvmf.PropCAP)
	if err != nil {
		return err
	}
	if capabilities&nvmf.CAPCommandsNVM == 0 {
		return errors.New("the controller lacks the NVM command set")
	}
	pageShift := capabilities >> nvmf.CAPPageShift & 0xf
	c.cc = nvmf.CCEnable | nvmf.CCEntrySizes | pageShift<<nvmf.CCPageShift
	if err := c.configure(ctx, c.cc, nvmf.CSTSReady, nvmf.CSTSReady); err != nil {
		return fmt.Errorf("enabling the controller: %w", err)
	}
	c.background.Go(c.keepAlive)

	data, err := c.identify(ctx, nvmf.IdentifyController, 0)
	if err != nil {
		return err
	}
	c.Info = nvmf.ParseControllerInfo(data)
	if err := c.setLimits(int(capabilities&nvmf.CAPQueueSize), nvmf.MinPage<<pageShift); err != nil {
		return err
	}

	oneQueue := nvmf.Command{Opcode: nvmf.OpSetFeatures, CDW10: nvmf.FeatureQueues}
	if _, err := c.admin.do(ctx, request{Command: oneQueue, name: "Set Features"}); err != nil {
		return err
	}
	// Not by name again: that might lead to another of the name's addresses.
	if c.io, err = c.dial(ctx, m, c.admin.conn.RemoteAddr().String(), 1, c.Limits.Depth); err != nil {
		return err
	}
	if _, err := c.connect(ctx, c.io, 0); err != nil {
		return err
	}
	c.Limits.Depth, c.io.inCapsule = cap(c.io.slots), c.Limits.InCapsule
	return nil
}

// connect sends a queue's first command, and returns the controller's ID.
func (c *Controller) connect(ctx context.Context, q *queue, keepAlive time.Duration) (uint16, error) {
	const needsAuthentication = 3 << 17
	result, err := q.do(ctx, request{
		Command: nvmf.Connect{Queue: q.id, Size: uint16(cap(q.slots)), KeepAlive: keepAlive}.Command(),
		name:    fmt.Sprintf("Connect to %q", c.identity.Subsystem),
		out:     c.identity.Bytes(),
	})
	if err == nil && result&needsAuthentication != 0 {
		err = errors.New("the target requires authentication, which this host lacks")
	}
	return uint16(result), err
}

// setLimits checks that the controller will do, and works out c.Limits. A queue
// always keeps one entry empty, so MQES, its size less one, is also its depth.
func (c *Controller) setLimits(mqes int, page int64) error {
	info := &c.Info
	switch {
	case info.ID != c.identity.Controller:
		return fmt.Errorf("the controller has the ID %d in Connect, and %d in Identify", c.identity.Controller, info.ID)
	case info.SGLs&nvmf.SGLKeyed == 0:
		return errors.New("the controller takes no keyed descriptors")
	case info.KeepAliveUnit == 0:
		return errors.New("the controller has no keep-alive timer")
	case mqes == 0:
		return errors.New("the controller's queues have room for no command")
	}

	c.Limits = Limits{Depth: min(c.config.Depth, mqes), MaxTransfer: c.config.MaxTransfer}
	if info.MaxCommands != 0 {
		c.Limits.Depth = min(c.Limits.Depth, int(info.MaxCommands))
	}
	if info.MaxTransfer != 0 {
		// Beyond 2^24 pages it makes no difference, and the shift could overflow.
		c.Limits.MaxTransfer = int(min(int64(c.Limits.MaxTransfer), page<<min(info.MaxTransfer, 24)))
	}
	if info.SGLs&nvmf.SGLInCapsule != 0 && info.CapsuleOffset == 0 {
		room := int64(info.CapsuleSize)*16 - nvmf.CommandSize
		c.Limits.InCapsule = int(max(0, min(room, int64(c.Limits.MaxTransfer))))
	}
	return nil
}

func (c *Controller) property(ctx context.Context, offset uint32) (uint64, error) {
	get := nvmf.Property{Width: nvmf.PropertyWidth(offset), Offset: offset}.Command(nvmf.FabricsPropertyGet)
	return c.admin.do(ctx, request{Command: get, name: "Property Get"})
}

// configure sets CC, and waits until the bits of CSTS in mask equal want.
func (c *Controller) configure(ctx context.Context, cc, mask, want uint64) error {
	set := nvmf.Property{Offset: nvmf.PropCC, Value: cc}.Command(nvmf.FabricsPropertySet)
	if _, err := c.admin.do(ctx, request{Command: set, name: "Property Set"}); err != nil {
		return err
	}
	for start := time.Now(); ; time.Sleep(pollInterval) {
		switch status, err := c.property(ctx, nvmf.PropCSTS); {
		case err != nil:
			return err
		case status&nvmf.CSTSFatal != 0:
			return errors.New("the controller reports a fatal error")
		case status&mask == want:
			return nil
		case time.Since(start) > c.config.Timeout:
			return fmt.Errorf("the controller's status is still %#x after %v", status, c.config.Timeout)
		}
	}
}

func (c *Controller) identify(ctx context.Context, what, namespace uint32) (*[nvmf.IdentifySize]byte, error) {
	data := new([nvmf.IdentifySize]byte)
	cmd := nvmf.Command{Opcode: nvmf.OpIdentify, Namespace: namespace, CDW10: what}
	_, err := c.admin.do(ctx, request{Command: cmd, name: "Identify", in: data[:]})
	return data, err
}
