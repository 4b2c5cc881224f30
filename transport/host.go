package transport

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/wire"
)

// A host is a QP as its core sees it. It implements rdmap.Host, under the QP's lock.
type host QP

func (*host) Now() time.Duration { return now() }

func (h *host) MSS() int { return h.io.link.mss() }

func (h *host) Unacked() (int, bool) { return h.io.link.unacked() }

func (h *host) PeerNotReading() bool { return h.io.link.peerNotReading() }

func (*host) SinkSTag() uint32 { return rand.Uint32N(math.MaxUint32) + 1 }

func (h *host) SharedReceive() *rdmap.Work { return h.config.SRQ.take((*QP)(h)) }

// atomics makes atomic operations exclude each other across the whole process,
// even through regions that overlap (RFC 7306, section 5.3).
var atomics sync.Mutex

// An acquisition is a region that the core has locked for one kind of access.
type acquisition struct {
	region *MR // nil for none
	access rdmap.Access
}

func (h *host) Acquire(s rdmap.Span) ([]byte, wire.Cause) {
	a := &h.acquired
	if a.region == nil || a.region.stag != s.STag || a.access != s.Access {
		h.Release()
		if a.region, a.access = h.pd.find(s.STag), s.Access; a.region == nil {
			return nil, wire.SourceSTag
		}
		switch s.Access {
		case rdmap.RemoteRead:
			a.region.mu.RLock()
		case rdmap.RemoteAtomic:
			atomics.Lock()
			fallthrough
		default:
			a.region.mu.Lock()
		}
	}
	return a.region.reach((*QP)(h), s)
}

func (h *host) Release() {
	a := &h.acquired
	switch {
	case a.region == nil:
		return
	case a.access == rdmap.RemoteRead:
		a.region.mu.RUnlock()
	case a.access == rdmap.RemoteAtomic:
		a.region.mu.Unlock()
		atomics.Unlock()
	default:
		a.region.mu.Unlock()
	}
	a.region = nil
}

func (h *host) HasRegions() bool {
	h.pd.mu.RLock()
	defer h.pd.mu.RUnlock()
	return len(h.pd.regions) > 0
}

// Invalidate does not let a peer revoke a region that other connections share
// (RFC 5042, section 6.4.5).
func (h *host) Invalidate(stag uint32, byPeer bool) bool {
	mr := h.pd.find(stag)
	return mr != nil && (!byPeer || mr.qp == (*QP)(h)) && mr.revoke(stag)
}
