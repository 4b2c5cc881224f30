package target

import (
	"context"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

// namespaceID is that of the only namespace.
const namespaceID = 1

// io carries out a command of an I/O queue.
func (q *queue) io(ctx context.Context, c *command) error {
	switch c.Opcode {
	case nvmf.OpRead:
		return q.read(ctx, c)
	case nvmf.OpWrite:
		return q.write(ctx, c)
	case nvmf.OpFlush:
		return q.flush(c)
	}
	return nvmf.InvalidOpcode
}

func (q *queue) read(ctx context.Context, c *command) error {
	offset, n, err := q.target.locate(c)
	if err != nil {
		return err
	}
	if err := c.expectToHost(n); err != nil {
		return err
	}
	if err := q.syncIfFUA(c); err != nil {
		return err
	}
	data := c.buffer(n)
	if got, err := q.target.disk.file.ReadAt(data, offset); got < n {
		return q.fault(nvmf.UnrecoveredReadError, err)
	}
	return c.deliver(ctx, data)
}

func (q *queue) write(ctx context.Context, c *command) error {
	offset, n, err := q.target.locate(c)
	if err != nil {
		return err
	}
	if q.target.namespace.ReadOnly {
		return nvmf.WriteProtected
	}
	data, err := c.fetch(ctx, n)
	if err != nil {
		return err
	}
	switch err := q.target.disk.write(ctx, data, offset); {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return q.fault(nvmf.WriteFault, err)
	}
	return q.syncIfFUA(c)
}

// flush makes durable every write that was acknowledged before it, on any queue.
// NVMe promises nothing for writes that are still in flight, so it awaits none.
func (q *queue) flush(c *command) error {
	if c.Namespace != namespaceID && c.Namespace != nvmf.AllNamespaces {
		return nvmf.InvalidNamespace
	}
	if err := c.expect(0); err != nil {
		return err
	}
	return q.sync()
}

func (q *queue) syncIfFUA(c *command) error {
	if c.IO().Flags&nvmf.FUA == 0 {
		return nil
	}
	return q.sync()
}

func (q *queue) sync() error {
	if err := q.target.disk.sync(); err != nil {
		return q.fault(nvmf.WriteFault, err)
	}
	return nil
}

// fault logs the file's error, which a response cannot carry, and returns status.
func (q *queue) fault(status nvmf.Status, err error) error {
	q.log.Error("command failed", "status", status, "error", err)
	return status
}

// locate checks a Read or a Write, and returns the bytes of the file that it means.
func (t *Target) locate(c *command) (offset int64, n int, err error) {
	io, ns := c.IO(), t.namespace
	switch {
	case c.Namespace != namespaceID:
		return 0, 0, nvmf.InvalidNamespace
	case io.Flags&^(nvmf.FUA|nvmf.LimitedRetry) != 0, io.Blocks > maxTransfer>>ns.BlockShift:
		return 0, 0, nvmf.InvalidField
	case io.Start > ns.Blocks || uint64(io.Blocks) > ns.Blocks-io.Start: // their sum could overflow
		return 0, 0, nvmf.OutOfRange
	}
	return int64(io.Start << ns.BlockShift), int(io.Blocks << ns.BlockShift), nil
}
