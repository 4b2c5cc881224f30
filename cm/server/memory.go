package server

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

const (
	// regionOverhead is counted for each region besides its bytes.
	regionOverhead = 512

	// Each shared region is a mapping, of which Linux gives a process 65,530 by default.
	// A Go program that runs out of them dies.
	maxSharedPerUser = 8192
	maxShared        = 32768

	// Go lets as much garbage gather as its heap holds, so a region there would cost up
	// to twice its length. From this length on it is a mapping, while there are this few.
	leastPrivate = 64 << 10
	maxPrivate   = 16384

	// An idle Go program keeps freed memory for minutes. Once this much has
	// been freed it is returned to the system, a moment later to catch the rest.
	returnThreshold = 16 << 20
	returnDelay     = 100 * time.Millisecond
)

// memory holds the hosted clients' protection domains and regions.
type memory struct {
	quotas *quotas
	ids    *idSource

	mu       sync.Mutex // guards the fields below, and each domain's regions
	domains  map[uint64]*domain
	regions  map[uint64]*region
	shared   map[uint32]int // how many mappings each user has
	private  int            // how many regions are private mappings
	freed    uint64         // bytes since memory was last returned
	returner *time.Timer    // not nil while a return is due
}

type domain struct {
	id       uint64
	identity // of the caller that holds it
	pd       *transport.PD
	regions  map[uint64]*region // nil once the domain is closed
}

// A region's bytes last until it has been deregistered and no operation uses them.
type region struct {
	id     uint64
	memory *memory
	domain *domain
	mr     *transport.MR
	bytes  []byte
	terms  regionTerms
	since  time.Time
	length uint64
	cost   uint64
	shared bool
	mapped bool         // it is a private mapping
	users  atomic.Int32 // the operations, and the registration
}

// regionTerms says who may reach a region, and how.
type regionTerms struct {
	access     transport.Access
	connection uint64 // the only one that may, or 0
}

func newMemory(q *quotas, ids *idSource) *memory {
	return &memory{quotas: q, ids: ids, domains: map[uint64]*domain{}, regions: map[uint64]*region{}, shared: map[uint32]int{}}
}

func (m *memory) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.returner != nil {
		m.returner.Stop()
	}
}

func (m *memory) openDomain(owner identity) *domain {
	d := &domain{id: m.ids.next(), identity: owner, pd: transport.NewPD(), regions: map[uint64]*region{}}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.domains[d.id] = d
	return d
}

func (m *memory) closeDomain(d *domain) {
	m.mu.Lock()
	regions := d.regions
	d.regions = nil
	delete(m.domains, d.id)
	for id := range regions {
		delete(m.regions, id)
	}
	m.mu.Unlock()
	for _, r := range regions {
		m.free(r)
	}
}

func (m *memory) domain(uid uint32, id uint64) (*domain, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if d := m.domains[id]; d != nil && d.uid == uid {
		return d, nil
	}
	return nil, notFound("domain", id)
}

// region returns a user's region, having checked that it holds the given range.
func (m *memory) region(uid uint32, id, position, length uint64) (*region, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.regionLocked(uid, id, position, length)
}

// visible returns the regions after an id that c may see, in no order.
func (m *memory) visible(c *caller, after uint64) (list []*region) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, r := range m.regions {
		if id > after && c.sees(r.domain.uid) {
			list = append(list, r)
		}
	}
	return list
}

// use is like region, and also returns the bytes. They stay valid until the region's release.
func (m *memory) use(uid uint32, id, position, length uint64) (*region, []byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.regionLocked(uid, id, position, length)
	if err != nil {
		return nil, nil, err
	}
	r.users.Add(1)
	return r, r.bytes[position:][:length:length], nil
}

func (m *memory) regionLocked(uid uint32, id, position, length uint64) (*region, error) {
	r := m.regions[id]
	if r == nil || r.domain.uid != uid {
		return nil, notFound("region", id)
	}
	if position > r.length || length > r.length-position {
		return nil, invalid("%d bytes at position %d do not lie within region %d, which has %d", length, position, id, r.length)
	}
	return r, nil
}

// add makes a region of d, which register gives to the engine. It is the start of file, unless that is nil.
func (m *memory) add(d *domain, length uint64, terms regionTerms, file *memoryFile, register func([]byte) (*transport.MR, error)) (_ *region, err error) {
	r := &region{id: m.ids.next(), memory: m, domain: d, terms: terms, since: time.Now(), length: length, cost: length + regionOverhead, shared: file != nil}
	if r.shared {
		r.cost = file.held + regionOverhead
	}
	if err := m.quotas.take(d.uid, hostedMemory, r.cost); err != nil {
		return nil, err
	}
	if !r.shared {
		r.bytes, r.mapped = m.allocate(length)
	} else if r.bytes, err = m.mapFile(d.uid, file, length); err != nil {
		m.quotas.give(d.uid, hostedMemory, r.cost)
		return nil, err
	}
	r.users.Store(1)
	if r.mr, err = register(r.bytes); err != nil {
		r.release()
		return nil, err
	}
	m.mu.Lock()
	open := d.regions != nil
	if open {
		d.regions[r.id], m.regions[r.id] = r, r
	}
	m.mu.Unlock()
	if !open {
		m.free(r)
		return nil, notFound("domain", d.id)
	}
	return r, nil
}

func (m *memory) remove(uid uint32, id uint64) error {
	m.mu.Lock()
	r := m.regions[id]
	if r == nil || r.domain.uid != uid {
		m.mu.Unlock()
		return notFound("region", id)
	}
	delete(m.regions, id)
	delete(r.domain.regions, id)
	m.mu.Unlock()
	m.free(r)
	return nil
}

// allocate returns zeroed memory, and whether it is a mapping.
func (m *memory) allocate(length uint64) (_ []byte, mapped bool) {
	if length >= leastPrivate {
		if m.countPrivate(1) <= maxPrivate {
			if b, err := mapPrivate(length); err == nil {
				return b, true
			}
		}
		m.countPrivate(-1)
	}
	return make([]byte, length), false
}

func (m *memory) countPrivate(n int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.private += n
	return m.private
}

// mapFile maps the start of a user's file, if the limits allow another mapping.
func (m *memory) mapFile(uid uint32, file *memoryFile, length uint64) ([]byte, error) {
	m.mu.Lock()
	own, all := m.shared[uid], 0
	for _, n := range m.shared {
		all += n
	}
	m.shared[uid]++
	m.mu.Unlock()
	var (
		b   []byte
		err error
	)
	if own >= maxSharedPerUser || all >= maxShared {
		err = cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "user %d has %d shared regions, of at most %d, and all users have %d, of at most %d: use fewer and larger ones",
			uid, own, maxSharedPerUser, all, maxShared)
	} else if b, err = file.mapFirst(length); err == nil {
		return b, nil
	}
	m.unmapped(uid)
	return nil, err
}

func (m *memory) unmapped(uid uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.shared[uid]--; m.shared[uid] == 0 {
		delete(m.shared, uid)
	}
}

// free deregisters a region that is in no map.
func (m *memory) free(r *region) {
	r.mr.Close()
	r.release()
}

// release ends one use of r, which may be nil.
func (r *region) release() {
	if r == nil || r.users.Add(-1) > 0 {
		return
	}
	m, uid := r.memory, r.domain.uid
	switch {
	case r.shared:
		unmap(r.bytes)
		m.unmapped(uid)
	case r.mapped:
		unmap(r.bytes)
		m.countPrivate(-1)
	default:
		m.returnSoon(r.length)
	}
	r.bytes = nil // a slow Load may still have r
	m.quotas.give(uid, hostedMemory, r.cost)
}

// returnSoon notes that n bytes of the heap have been freed.
func (m *memory) returnSoon(n uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.freed += n; m.freed >= returnThreshold && m.returner == nil {
		m.returner = time.AfterFunc(returnDelay, func() {
			m.mu.Lock()
			m.freed, m.returner = 0, nil
			m.mu.Unlock()
			debug.FreeOSMemory()
		})
	}
}
