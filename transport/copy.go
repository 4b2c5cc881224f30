package transport

import (
	"io"
	"sync"

	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/rdmap"
)

// maxShortCopy is the most that an owner copies under the lock that QPs wait for.
// It takes about as long as their own copies do.
const maxShortCopy = 256 << 10

// A longCopy is a ReadAt or WriteAt that runs without the region's lock. A QP that
// meets it stops there, and leaves its goroutine to the others.
type longCopy struct {
	excludes Access

	mu      sync.Mutex // guards waiting
	waiting map[*QP]struct{}
}

// holdsUp reports whether an access must wait, and if so has qp resumed afterwards.
func (c *longCopy) holdsUp(qp *QP, access Access) bool {
	if c.excludes&access == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting[qp] = struct{}{}
	return true
}

// ReadAt copies from the region while no peer is changing it. It implements
// [io.ReaderAt]; off counts from the region's first byte, whatever its base.
func (mr *MR) ReadAt(p []byte, off int64) (int, error) {
	mr.owner.RLock()
	defer mr.owner.RUnlock()
	switch {
	case mr.closed:
		return 0, errRegionClosed
	case off < 0:
		return 0, invalid("negative offset %d in a memory region", off)
	}
	src := mr.buf[min(off, int64(len(mr.buf))):]
	n := min(len(p), len(src))
	if err := mr.ownerCopy(p[:n], src, mr.mu.RLocker(), RemoteWrite|RemoteAtomic); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt copies into the region while no peer is using it. It implements
// [io.WriterAt], and writes nothing unless all of p fits.
func (mr *MR) WriteAt(p []byte, off int64) (int, error) {
	mr.owner.Lock()
	defer mr.owner.Unlock()
	switch {
	case mr.closed:
		return 0, errRegionClosed
	case off < 0 || off > int64(len(mr.buf)-len(p)):
		return 0, invalid("%d bytes at offset %d do not fit a memory region of %d", len(p), off, len(mr.buf))
	}
	if err := mr.ownerCopy(mr.buf[off:][:len(p)], p, &mr.mu, allAccess); err != nil {
		return 0, err
	}
	return len(p), nil
}

// ownerCopy fills dst from src, while no peer makes an access that it excludes.
// Holding lock has the same effect.
func (mr *MR) ownerCopy(dst, src []byte, lock sync.Locker, excludes Access) error {
	if len(dst) <= maxShortCopy {
		lock.Lock()
		defer lock.Unlock()
	} else {
		defer mr.beginLongCopy(excludes)()
	}
	if fault := buffer.Guard(func() { copy(dst, src) }); fault != nil {
		return invalid("cannot copy %d bytes to or from a memory region: %v", len(dst), fault)
	}
	return nil
}

// beginLongCopy returns the function that ends the copy. That runs the QPs that have
// waited before another copy can begin, so a stream of copies cannot starve them.
func (mr *MR) beginLongCopy(excludes Access) (end func()) {
	mr.copier.Lock()
	c := &longCopy{excludes: excludes, waiting: map[*QP]struct{}{}}
	mr.setCopy(c)
	return func() {
		defer mr.copier.Unlock()
		mr.setCopy(nil)
		for qp := range c.waiting {
			qp.locked((*rdmap.Conn).Resume)
		}
	}
}

func (mr *MR) setCopy(c *longCopy) {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	mr.copy = c
}
