package target

import (
	"context"
	"slices"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/transport"
)

// buffers are a worker's memory. None of it is registered: the target starts
// every transfer, so a host can reach nothing here.
type buffers struct {
	capsule [capsuleSize]byte
	data    []byte // grows to about maxTransfer
}

// A command is one that a worker is carrying out.
type command struct {
	nvmf.Command
	inCapsule []byte // what followed it
	queue     *queue
	buffers   *buffers
	usedKey   bool // data has moved by the descriptor's key
}

// check checks what all commands have in common: the flags and the descriptor.
func (c *command) check() error {
	d, have := c.Data, uint64(len(c.inCapsule))
	if c.Flags != nvmf.FlagSGL {
		return nvmf.InvalidField
	}
	switch d.Type {
	case nvmf.InCapsule:
		if d.Address > have {
			return nvmf.InvalidSGLOffset
		}
		if uint64(d.Length) > have-d.Address {
			return nvmf.InvalidSGLLength
		}
	case nvmf.Keyed, nvmf.KeyedInvalidate:
		if have > 0 || d.Address+uint64(d.Length) < d.Address {
			return nvmf.InvalidField
		}
	default:
		return nvmf.InvalidSGLType
	}
	return nil
}

// expect checks that the descriptor has exactly the n bytes that the command implies.
func (c *command) expect(n int) error {
	if c.Data.Length != uint32(n) {
		return nvmf.InvalidSGLLength
	}
	return nil
}

// expectToHost is expect for data that goes to the host, which no capsule can carry.
func (c *command) expectToHost(n int) error {
	if c.Data.Type == nvmf.InCapsule {
		return nvmf.InvalidSGLType
	}
	return c.expect(n)
}

// buffer returns n of the worker's bytes, which still hold an earlier command's data.
func (c *command) buffer(n int) []byte {
	c.buffers.data = slices.Grow(c.buffers.data[:0], n)
	return c.buffers.data[:n]
}

// fetch returns the command's n bytes of data, from the capsule or by an RDMA Read.
func (c *command) fetch(ctx context.Context, n int) ([]byte, error) {
	if err := c.expect(n); err != nil {
		return nil, err
	}
	if c.Data.Type == nvmf.InCapsule {
		return c.inCapsule[c.Data.Address:][:n], nil
	}
	data := c.buffer(n)
	return data, c.transfer(ctx, transport.Read, data)
}

// deliver gives the host data by an RDMA Write. The response is sent behind it,
// and so tells the host that the bytes are in place.
func (c *command) deliver(ctx context.Context, data []byte) error {
	if err := c.expectToHost(len(data)); err != nil {
		return err
	}
	return c.transfer(ctx, transport.Write, data)
}

func (c *command) transfer(ctx context.Context, op transport.Op, data []byte) error {
	c.usedKey = true
	remote := transport.Remote{STag: c.Data.Key, Offset: c.Data.Address, Length: uint64(c.Data.Length)}
	return c.queue.do(ctx, transport.SendWR{Op: op, Buf: data, Remote: remote})
}
