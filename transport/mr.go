package transport

import (
	"io"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/wire"
)

// Access is a set of rights that a region gives to peers.
type Access uint8

// The rights. Each is granted separately.
const (
	RemoteRead Access = 1 << iota
	RemoteWrite
	RemoteAtomic

	allAccess = RemoteRead | RemoteWrite | RemoteAtomic
)

// An MR is a memory region: bytes that peers may reach. The package
// documentation says when the owner may touch them directly. Regions that
// overlap do not order each other's accesses, except for atomics.
type MR struct {
	pd     *PD
	qp     *QP // the only QP that may use it, or nil
	access Access
	base   uint64

	// mu guards the fields below and the bytes of buf. It is never held while
	// waiting for a peer.
	mu     sync.RWMutex
	buf    []byte
	stag   uint32 // 0 while the region is invalid
	closed bool
}

var errRegionClosed = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the memory region is closed")

func register(pd *PD, qp *QP, buf []byte, access Access, base uint64) (*MR, error) {
	if access&^allAccess != 0 {
		return nil, invalid("unknown access rights %#x", uint8(access))
	}
	mr := &MR{pd: pd, qp: qp, access: access, base: base}
	if _, err := mr.Rekey(buf); err != nil {
		return nil, err
	}
	return mr, nil
}

// Remote returns what a peer needs to reach the whole region. Its STag is 0
// while the region is invalid.
func (mr *MR) Remote() Remote {
	mr.mu.RLock()
	defer mr.mu.RUnlock()
	return mr.remote()
}

func (mr *MR) remote() Remote {
	return Remote{STag: mr.stag, Offset: mr.base, Length: uint64(len(mr.buf))}
}

// Len returns the size of the region, which is 0 once it is closed.
func (mr *MR) Len() int { return int(mr.Remote().Length) }

// ReadAt copies from the region while no peer is changing it. It implements
// [io.ReaderAt]; off counts from the region's first byte, whatever its base.
func (mr *MR) ReadAt(p []byte, off int64) (int, error) {
	mr.mu.RLock()
	defer mr.mu.RUnlock()
	switch {
	case mr.closed:
		return 0, errRegionClosed
	case off < 0:
		return 0, invalid("negative offset %d in a memory region", off)
	}
	n := copy(p, mr.buf[min(off, int64(len(mr.buf))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt copies into the region while no peer is using it. It implements
// [io.WriterAt], and writes nothing unless all of p fits.
func (mr *MR) WriteAt(p []byte, off int64) (int, error) {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	switch {
	case mr.closed:
		return 0, errRegionClosed
	case off < 0 || off > int64(len(mr.buf)-len(p)):
		return 0, invalid("%d bytes at offset %d do not fit a memory region of %d", len(p), off, len(mr.buf))
	}
	return copy(mr.buf[off:], p), nil
}

// Invalidate revokes the region's STag, if it has one. Once it returns, no peer
// touches the memory, and a peer that tries, or is halfway through a Write or
// Read, is terminated. It never waits for a peer.
func (mr *MR) Invalidate() {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	mr.invalidate()
}

func (mr *MR) invalidate() {
	if mr.stag != 0 {
		mr.pd.remove(mr, mr.stag)
		mr.stag = 0
	}
}

// Rekey invalidates the region and makes it valid again under a new STag, with
// the same rights and base, over buf, which may be the same memory. It
// allocates nothing, so each I/O can have a key of its own.
func (mr *MR) Rekey(buf []byte) (Remote, error) {
	if mr.base+uint64(len(buf)) < mr.base {
		return Remote{}, invalid("a region of %d bytes at base %#x wraps the 64-bit offset", len(buf), mr.base)
	}
	mr.mu.Lock()
	defer mr.mu.Unlock()
	if mr.closed {
		return Remote{}, errRegionClosed
	}
	mr.invalidate()
	if mr.stag = mr.pd.add(mr); mr.stag == 0 {
		return Remote{}, cmerr.New(cmerr.Closed, cmerr.PhaseData, "cannot register memory for a connection that has ended")
	}
	mr.buf = buf
	return mr.remote(), nil
}

// Close deregisters the region: it invalidates it for good and lets go of the
// memory. It always returns nil, and may be called again.
func (mr *MR) Close() error {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	mr.invalidate()
	mr.buf, mr.closed = nil, true
	return nil
}

// revoke invalidates the region if stag is still its key.
func (mr *MR) revoke(stag uint32) bool {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	if mr.stag != stag {
		return false
	}
	mr.invalidate()
	return true
}

// A span is the memory that a peer asks for.
type span struct {
	stag   uint32
	offset uint64
	length uint32
	access Access
}

// reach is the one gate between a peer and registered memory. It returns the
// bytes of s, or why the peer of qp may not have them. The caller holds mr.mu
// for as long as it uses them.
func (mr *MR) reach(qp *QP, s span) ([]byte, wire.Cause) {
	end := s.offset + uint64(s.length)
	switch {
	case mr.stag != s.stag, mr.stag == 0:
		return nil, wire.SourceSTag
	case mr.qp != nil && mr.qp != qp:
		return nil, wire.SourceStream
	case mr.access&s.access == 0:
		return nil, wire.SourceAccess
	case end < s.offset:
		return nil, wire.SourceWrap
	case s.offset < mr.base || end-mr.base > uint64(len(mr.buf)):
		return nil, wire.SourceBounds
	}
	return mr.buf[s.offset-mr.base : end-mr.base], noFault
}

// noFault is the wire.Cause of an operation that succeeded.
const noFault wire.Cause = 0
