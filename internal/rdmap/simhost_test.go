package rdmap_test

import (
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/wire"
)

// The STags of each side's regions.
const (
	sourceSTag  = 0x10 + iota // never changes
	sinkSTag                  // each Write has a place of its own
	counterSTag               // for FetchAdd
	firstSpareSTag
)

type region struct {
	bytes  []byte
	access rdmap.Access
}

// A host is a core's world: virtual time, a simulated socket and plain memory.
type host struct {
	now     *time.Duration
	socket  *socket
	mss     int
	regions map[uint32]region
	busy    bool          // every region is
	shared  []*rdmap.Work // the shared receive queue
	tags    uint32

	acquired bool
}

func (h *host) Now() time.Duration   { return *h.now }
func (h *host) MSS() int             { return h.mss }
func (h *host) Unacked() (int, bool) { return h.socket.outstanding(), true }
func (h *host) PeerNotReading() bool { return false }
func (h *host) SinkSTag() uint32     { h.tags++; return 0x5100 + h.tags }
func (h *host) Release()             { h.acquired = false }

func (h *host) SharedReceive() (w *rdmap.Work) {
	if len(h.shared) > 0 {
		w, h.shared = h.shared[0], h.shared[1:]
	}
	return w
}

func (h *host) Acquire(s rdmap.Span) ([]byte, wire.Cause) {
	r, ok := h.regions[s.STag]
	switch size := uint64(len(r.bytes)); {
	case !ok:
		return nil, wire.SourceSTag
	case r.access&s.Access == 0:
		return nil, wire.SourceAccess
	case s.Offset > size || uint64(s.Length) > size-s.Offset:
		return nil, wire.SourceBounds
	case h.busy:
		return nil, rdmap.RegionBusy
	}
	h.acquired = true
	return r.bytes[s.Offset:], rdmap.OK
}

func (h *host) HasRegions() bool { return len(h.regions) > 0 }

func (h *host) Invalidate(stag uint32, _ bool) bool {
	_, ok := h.regions[stag]
	delete(h.regions, stag)
	return ok
}
