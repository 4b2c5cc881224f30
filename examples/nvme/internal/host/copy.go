package host

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
)

// CopyTo writes length bytes from offset to w, with as many reads in flight as the
// queue allows. Neither number need be a multiple of the block size.
func (ns *Namespace) CopyTo(ctx context.Context, w io.Writer, offset, length int64) error {
	if err := ns.CheckRange(offset, length); err != nil {
		return err
	}
	p := ns.newPipeline(func(c *chunk) error {
		_, err := w.Write(c.data)
		return err
	})
	for end := offset + length; offset < end; {
		c := p.next(offset)
		if c == nil {
			break
		}
		c.cut(int(min(int64(len(c.data)), end-offset)))
		p.start(c, func() error { return ns.Read(ctx, c.blocks, c.offset) })
		offset += int64(len(c.data))
	}
	return p.wait()
}

// CopyFrom writes all of r at offset, with as many writes in flight as the queue
// allows, and returns the length. A block that is covered only in part is read
// first, and keeps its other bytes. CopyFrom does not flush.
func (ns *Namespace) CopyFrom(ctx context.Context, r io.Reader, offset int64, flags nvmf.IOFlags) (n int64, err error) {
	if err := ns.CheckRange(offset, 0); err != nil {
		return 0, err
	}
	p := ns.newPipeline(func(c *chunk) error {
		n += int64(len(c.data))
		return nil
	})
	input := &io.LimitedReader{R: r, N: ns.Size - offset}
	for err == nil {
		c := p.next(offset)
		if c == nil {
			break
		}
		var got int
		if got, err = fill(input, c.data); got > 0 {
			c.cut(got)
			p.start(c, func() error { return ns.writeChunk(ctx, c, flags) })
			offset += int64(got)
		}
	}
	if err := p.wait(); err != nil {
		return n, err
	}
	if errors.Is(err, io.EOF) && input.N == 0 {
		if _, err = io.ReadFull(r, make([]byte, 1)); err == nil {
			return n, fmt.Errorf("the input goes on beyond the end of namespace %d; its first %d bytes were written", ns.ID, n)
		}
	}
	if errors.Is(err, io.EOF) {
		return n, nil
	}
	return n, err
}

// fill is io.ReadFull, but keeps r's own error. With ReadFull, an input that fails
// with io.ErrUnexpectedEOF would look like one that has merely ended.
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var got int
		got, err = r.Read(buf[n:])
		n += got
	}
	return n, err
}

func (ns *Namespace) writeChunk(ctx context.Context, c *chunk, flags nvmf.IOFlags) error {
	if len(c.data) == len(c.blocks) {
		return ns.Write(ctx, c.blocks, c.offset, flags)
	}
	merged := make([]byte, len(c.blocks))
	if err := ns.Read(ctx, merged, c.offset); err != nil {
		return err
	}
	copy(merged[c.skip:], c.data)
	return ns.Write(ctx, merged, c.offset, flags)
}
