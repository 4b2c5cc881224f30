package transport

import (
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/wire"
)

// Access is a set of rights that a region gives to peers.
type Access uint8

// The rights. Each is granted separately.
const (
	RemoteRead   = Access(rdmap.RemoteRead)
	RemoteWrite  = Access(rdmap.RemoteWrite)
	RemoteAtomic = Access(rdmap.RemoteAtomic)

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

	// owner orders the owner's own calls, and copier its long copies. No QP takes either.
	owner  sync.RWMutex
	copier sync.Mutex

	// mu guards the fields below and the bytes of buf. It is held only briefly.
	mu     sync.RWMutex
	copy   *longCopy // the one under way, or nil
	buf    []byte
	stag   uint32 // 0 while the region is invalid
	closed bool
}

var errRegionClosed = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the memory region is closed")

func register(pd *PD, qp *QP, buf []byte, access Access, base uint64) (*MR, error) {
	if access&^allAccess != 0 {
		return nil, invalid("unknown access rights %#x", uint8(access))
	}
	if err := checkMappings(buf, access); err != nil {
		return nil, err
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
// allocates nothing, so each I/O can have a key of its own. Of the checks in
// [PD.Register] it makes only those on buf's first and last page.
func (mr *MR) Rekey(buf []byte) (Remote, error) {
	if mr.base+uint64(len(buf)) < mr.base {
		return Remote{}, invalid("a region of %d bytes at base %#x wraps the 64-bit offset", len(buf), mr.base)
	}
	if err := checkEnds(buf, mr.access); err != nil {
		return Remote{}, err
	}
	mr.owner.Lock()
	defer mr.owner.Unlock()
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
	mr.owner.Lock()
	defer mr.owner.Unlock()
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

// reach is the one gate between a peer and registered memory. It returns the bytes
// from the start of s, or why the peer of qp may not have s. The caller holds mr.mu
// for as long as it uses them.
func (mr *MR) reach(qp *QP, s rdmap.Span) ([]byte, wire.Cause) {
	end := s.Offset + uint64(s.Length)
	switch {
	case mr.stag != s.STag, mr.stag == 0:
		return nil, wire.SourceSTag
	case mr.qp != nil && mr.qp != qp:
		return nil, wire.SourceStream
	case mr.access&^qp.denied&Access(s.Access) == 0:
		return nil, wire.SourceAccess
	case end < s.Offset:
		return nil, wire.SourceWrap
	case s.Offset < mr.base || end-mr.base > uint64(len(mr.buf)):
		return nil, wire.SourceBounds
	case mr.copy != nil && mr.copy.holdsUp(qp, Access(s.Access)):
		return nil, rdmap.RegionBusy
	}
	return mr.buf[s.Offset-mr.base:], rdmap.OK
}
