package target

import (
	"context"
	"encoding/hex"
	"math/bits"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

// admin carries out an admin command.
func (c *controller) admin(ctx context.Context, cmd *command) (uint64, error) {
	switch cmd.Opcode {
	case nvmf.OpIdentify:
		data, err := c.identify(uint8(cmd.CDW10), cmd.Namespace)
		if err != nil {
			return 0, err
		}
		return 0, cmd.deliver(ctx, data)
	case nvmf.OpSetFeatures:
		return c.setFeatures(cmd)
	case nvmf.OpKeepAlive:
		return 0, c.restartTimer(cmd)
	case nvmf.OpAsyncEvent:
		return 0, c.holdEventRequest(cmd)
	}
	return 0, nvmf.InvalidOpcode
}

func (c *controller) identify(what uint8, namespace uint32) ([]byte, error) {
	t := c.target
	switch what {
	case nvmf.IdentifyController:
		return nvmf.ControllerInfo{
			Serial:        hex.EncodeToString(t.config.UUID[:10]),
			Model:         "warpcm example",
			Firmware:      "1",
			Subsystem:     t.config.NQN,
			ID:            c.id,
			Version:       version,
			MaxTransfer:   uint8(bits.TrailingZeros(maxTransfer / nvmf.MinPage)),
			KeepAliveUnit: 1,
			MaxCommands:   ioQueueSize,
			Namespaces:    namespaceID,
			WriteCache:    true, // the system's page cache; without this a host sends no Flush
			SGLs:          nvmf.SGLSupported | nvmf.SGLKeyed | nvmf.SGLInCapsule,
			CapsuleSize:   capsuleSize / 16,
		}.Bytes(), nil
	case nvmf.IdentifyNamespaceList:
		switch {
		case namespace >= nvmf.AllNamespaces-1:
			return nil, nvmf.InvalidNamespace
		case namespace < namespaceID:
			return nvmf.NamespaceList(namespaceID), nil
		}
		return nvmf.NamespaceList(), nil
	case nvmf.IdentifyNamespace, nvmf.IdentifyNamespaceIDs:
		switch {
		case namespace != namespaceID:
			return nil, nvmf.InvalidNamespace
		case what == nvmf.IdentifyNamespace:
			return t.namespace.Bytes(), nil
		}
		return nvmf.NamespaceIDs(t.config.UUID), nil
	}
	return nil, nvmf.InvalidField
}

// setFeatures sets the one feature that there is: the number of I/O queues.
func (c *controller) setFeatures(cmd *command) (uint64, error) {
	const save = 1 << 31
	submission, completion := uint16(cmd.CDW11), uint16(cmd.CDW11>>16)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch err := cmd.expect(0); {
	case uint8(cmd.CDW10) != nvmf.FeatureQueues, submission == 0xffff, completion == 0xffff:
		return 0, nvmf.InvalidField
	case err != nil:
		return 0, err
	case cmd.CDW10&save != 0:
		return 0, nvmf.FeatureNotSaveable
	case c.queues != [maxIOQueues]*queue{}:
		return 0, nvmf.SequenceError
	}
	last := min(submission, completion, maxIOQueues-1)
	c.granted = last + 1
	return uint64(last)<<16 | uint64(last), nil
}

func (c *controller) restartTimer(cmd *command) error {
	if err := cmd.expect(0); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil && !c.ended {
		c.timer.Reset(c.keepAlive)
	}
	return nil
}

// holdEventRequest takes an Asynchronous Event Request. Its response would report
// an event, and this controller has none.
func (c *controller) holdEventRequest(cmd *command) error {
	if err := cmd.expect(0); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.eventHeld {
		return nvmf.TooManyAsyncEvents
	}
	c.eventHeld = true
	return errHeld
}
