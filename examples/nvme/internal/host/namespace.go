package host

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

// A Namespace is a disk of a controller.
type Namespace struct {
	ID        uint32
	Size      int64 // in bytes
	BlockSize int
	ReadOnly  bool

	controller *Controller
	transfer   int // the most bytes for one command, in whole blocks
}

// Namespaces returns the IDs of the active namespaces, or the first 1024.
func (c *Controller) Namespaces(ctx context.Context) ([]uint32, error) {
	data, err := c.identify(ctx, nvmf.IdentifyNamespaceList, 0)
	if err != nil {
		return nil, err
	}
	return nvmf.ParseNamespaceList(data), nil
}

// Namespace identifies a namespace. It fails for one that this host cannot use.
func (c *Controller) Namespace(ctx context.Context, id uint32) (*Namespace, error) {
	data, err := c.identify(ctx, nvmf.IdentifyNamespace, id)
	if err != nil {
		return nil, fmt.Errorf("namespace %d: %w", id, err)
	}
	info, err := nvmf.ParseNamespaceInfo(data)
	switch {
	case err != nil:
		return nil, fmt.Errorf("namespace %d: %w", id, err)
	case info.Blocks == 0:
		return nil, fmt.Errorf("namespace %d is not active", id)
	case info.Metadata != 0:
		return nil, fmt.Errorf("namespace %d has metadata, which this host does not support", id)
	case info.BlockShift < 9 || c.Limits.MaxTransfer>>info.BlockShift == 0:
		return nil, fmt.Errorf("namespace %d has blocks of 2^%d bytes; they must have from 512 to the transfer size, %d",
			id, info.BlockShift, c.Limits.MaxTransfer)
	case info.Blocks > math.MaxInt64>>info.BlockShift:
		return nil, fmt.Errorf("namespace %d has %d blocks, which is more than 2^63 bytes", id, info.Blocks)
	}
	return &Namespace{
		ID: id, Size: int64(info.Blocks << info.BlockShift), BlockSize: 1 << info.BlockShift, ReadOnly: info.ReadOnly,
		controller: c, transfer: c.Limits.MaxTransfer >> info.BlockShift << info.BlockShift,
	}, nil
}

// Read fills buf from offset. Both must be in whole blocks. It has one command in
// flight at a time, so call it from many goroutines, or use [Namespace.CopyTo].
func (ns *Namespace) Read(ctx context.Context, buf []byte, offset int64) error {
	return ns.readOrWrite(ctx, nvmf.OpRead, buf, offset, 0)
}

// Write is the counterpart of Read. The data is durable only after a Flush, or if
// flags has [nvmf.FUA].
func (ns *Namespace) Write(ctx context.Context, data []byte, offset int64, flags nvmf.IOFlags) error {
	return ns.readOrWrite(ctx, nvmf.OpWrite, data, offset, flags)
}

// Flush makes the writes that have completed durable.
func (ns *Namespace) Flush(ctx context.Context) error {
	_, err := ns.controller.io.do(ctx, request{Command: nvmf.Command{Opcode: nvmf.OpFlush, Namespace: ns.ID}, name: "Flush"})
	return err
}

// CheckRange returns an error unless the namespace has length bytes at offset.
func (ns *Namespace) CheckRange(offset, length int64) error {
	if offset < 0 || length < 0 || length > ns.Size-offset {
		return fmt.Errorf("%d bytes at offset %d do not fit namespace %d, which has %d", length, offset, ns.ID, ns.Size)
	}
	return nil
}

func (ns *Namespace) readOrWrite(ctx context.Context, opcode uint8, buf []byte, offset int64, flags nvmf.IOFlags) error {
	if err := ns.CheckRange(offset, int64(len(buf))); err != nil {
		return err
	}
	if offset%int64(ns.BlockSize) != 0 || len(buf)%ns.BlockSize != 0 {
		return fmt.Errorf("%d bytes at offset %d are not whole blocks of %d", len(buf), offset, ns.BlockSize)
	}
	io := nvmf.IO{Start: uint64(offset) / uint64(ns.BlockSize), Flags: flags}
	for part := range slices.Chunk(buf, ns.transfer) {
		io.Blocks = uint32(len(part) / ns.BlockSize)
		r := request{Command: io.Command(opcode, ns.ID)}
		if opcode == nvmf.OpRead {
			r.name, r.in = fmt.Sprint("Read at block ", io.Start), part
		} else {
			r.name, r.out = fmt.Sprint("Write at block ", io.Start), part
		}
		if _, err := ns.controller.io.do(ctx, r); err != nil {
			return err
		}
		io.Start += uint64(io.Blocks)
	}
	return nil
}
