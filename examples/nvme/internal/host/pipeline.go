package host

// A chunk is the part of a copy that one command moves.
//
//	offset
//	  │◄──────────── blocks ────────────►│
//	  │◄─ skip ─►│◄───── data ─────►│    │
type chunk struct {
	offset    int64  // of the first block
	blocks    []byte // whole blocks
	skip      int
	data      []byte // the part of blocks that belongs to the copy
	blockSize int
	done      chan error
}

// cut shortens the chunk to n bytes of data.
func (c *chunk) cut(n int) {
	c.data = c.data[:n]
	c.blocks = c.blocks[:(c.skip+n+c.blockSize-1)/c.blockSize*c.blockSize]
}

// A pipeline runs the chunks of a copy concurrently, and finishes them in order.
// It has a buffer for each command that the queue may have in flight.
type pipeline struct {
	ns      *Namespace
	finish  func(*chunk) error
	running []*chunk // oldest first
	err     error    // the first; no chunk is finished after it
}

func (ns *Namespace) newPipeline(finish func(*chunk) error) *pipeline {
	return &pipeline{ns: ns, finish: finish}
}

// next returns a full chunk whose data starts at offset, or nil after an error.
// If the queue is full, it first finishes the oldest.
func (p *pipeline) next(offset int64) *chunk {
	var buf []byte
	if len(p.running) < p.ns.controller.Limits.Depth {
		buf = make([]byte, p.ns.transfer)
	} else if buf = p.finishOldest().blocks[:p.ns.transfer]; p.err != nil {
		return nil
	}
	skip := int(offset % int64(p.ns.BlockSize))
	return &chunk{offset: offset - int64(skip), blocks: buf, skip: skip, data: buf[skip:], blockSize: p.ns.BlockSize}
}

func (p *pipeline) start(c *chunk, command func() error) {
	c.done = make(chan error, 1)
	p.running = append(p.running, c)
	go func() { c.done <- command() }()
}

func (p *pipeline) finishOldest() *chunk {
	c := p.running[0]
	p.running = p.running[1:]
	if err := <-c.done; p.err == nil {
		if p.err = err; err == nil {
			p.err = p.finish(c)
		}
	}
	return c
}

// wait waits for every chunk, even after an error, since to cancel a command would
// end the association. It returns the first error.
func (p *pipeline) wait() error {
	for len(p.running) > 0 {
		p.finishOldest()
	}
	return p.err
}
