package server

import (
	"runtime/debug"
	"sync"
	"time"

	"github.com/warpcm/warpcm/transport"
)

const (
	// regionOverhead is counted for each region besides its bytes.
	regionOverhead = 512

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
	freed    uint64      // bytes since memory was last returned
	returner *time.Timer // not nil while a return is due
}

type domain struct {
	id      uint64
	uid     uint32
	pd      *transport.PD
	regions map[uint64]*region // nil once the domain is closed
}

type region struct {
	id     uint64
	domain *domain
	mr     *transport.MR
	length uint64
}

func newMemory(q *quotas, ids *idSource) *memory {
	return &memory{quotas: q, ids: ids, domains: map[uint64]*domain{}, regions: map[uint64]*region{}}
}

func (m *memory) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.returner != nil {
		m.returner.Stop()
	}
}

func (m *memory) openDomain(uid uint32) *domain {
	d := &domain{id: m.ids.next(), uid: uid, pd: transport.NewPD(), regions: map[uint64]*region{}}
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
	r := m.regions[id]
	if r == nil || r.domain.uid != uid {
		return nil, notFound("region", id)
	}
	if position > r.length || length > r.length-position {
		return nil, invalid("%d bytes at position %d do not lie within region %d, which has %d", length, position, id, r.length)
	}
	return r, nil
}

// add makes a region of d, which register gives to the engine.
func (m *memory) add(d *domain, length uint64, register func([]byte) (*transport.MR, error)) (*region, error) {
	if err := m.quotas.take(d.uid, hostedMemory, length+regionOverhead); err != nil {
		return nil, err
	}
	mr, err := register(make([]byte, length))
	if err != nil {
		m.quotas.give(d.uid, hostedMemory, length+regionOverhead)
		return nil, err
	}
	r := &region{id: m.ids.next(), domain: d, mr: mr, length: length}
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

// free frees a region that is in no map.
func (m *memory) free(r *region) {
	r.mr.Close()
	m.quotas.give(r.domain.uid, hostedMemory, r.length+regionOverhead)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.freed += r.length; m.freed >= returnThreshold && m.returner == nil {
		m.returner = time.AfterFunc(returnDelay, func() {
			m.mu.Lock()
			m.freed, m.returner = 0, nil
			m.mu.Unlock()
			debug.FreeOSMemory()
		})
	}
}
