package transport

import "sync"

// A PD is a protection domain: the peers of its QPs can reach its regions and no
// others. It holds only memory, and needs no closing.
type PD struct {
	mu      sync.RWMutex // guards regions, and the regions field of each QP
	regions map[uint32]*MR
}

// NewPD returns an empty protection domain.
func NewPD() *PD { return new(PD) }

// Register opens buf to the peers of all QPs in the domain, with the given
// rights, at tagged offsets from zero. Nothing is pinned or copied, and buf may
// be memory that Go did not allocate. No peer can invalidate the region.
//
// Memory that is not mapped, or whose mapping does not allow the access, is refused
// with cmerr.Invalid. A fault that comes later, as when a mapped file is truncated,
// terminates the connection that meets it.
func (pd *PD) Register(buf []byte, access Access) (*MR, error) {
	return register(pd, nil, buf, access, 0)
}

// RegisterAt is like [PD.Register], but gives buf's first byte the tagged offset base.
func (pd *PD) RegisterAt(buf []byte, access Access, base uint64) (*MR, error) {
	return register(pd, nil, buf, access, base)
}

// Register opens buf to this QP's peer alone, and is otherwise like
// [PD.Register]. The peer may invalidate the region, and the end of the QP does.
func (qp *QP) Register(buf []byte, access Access) (*MR, error) {
	return register(qp.pd, qp, buf, access, 0)
}

// RegisterAt is like [QP.Register], but gives buf's first byte the tagged offset base.
func (qp *QP) RegisterAt(buf []byte, access Access, base uint64) (*MR, error) {
	return register(qp.pd, qp, buf, access, base)
}

// boundRegions are the valid regions of one QP.
type boundRegions struct {
	set    map[*MR]struct{}
	closed bool // the QP has ended
}

// find returns the region that has the STag, or nil.
func (pd *PD) find(stag uint32) *MR {
	pd.mu.RLock()
	defer pd.mu.RUnlock()
	return pd.regions[stag]
}

// add gives mr a new STag. It returns 0 if mr belongs to a QP that has ended.
func (pd *PD) add(mr *MR) uint32 {
	pd.mu.Lock()
	defer pd.mu.Unlock()
	if mr.qp != nil {
		bound := &mr.qp.regions
		if bound.closed {
			return 0
		}
		if bound.set == nil {
			bound.set = make(map[*MR]struct{})
		}
		bound.set[mr] = struct{}{}
	}
	if pd.regions == nil {
		pd.regions = make(map[uint32]*MR)
	}
	stag := newSTag()
	for pd.regions[stag] != nil {
		stag = newSTag()
	}
	pd.regions[stag] = mr
	return stag
}

func (pd *PD) remove(mr *MR, stag uint32) {
	pd.mu.Lock()
	defer pd.mu.Unlock()
	delete(pd.regions, stag)
	if mr.qp != nil {
		delete(mr.qp.regions.set, mr)
	}
}

// unbind invalidates the regions of a QP that has ended.
func (pd *PD) unbind(qp *QP) {
	pd.mu.Lock()
	set := qp.regions.set
	qp.regions = boundRegions{closed: true}
	pd.mu.Unlock()
	for mr := range set {
		mr.Invalidate()
	}
}
