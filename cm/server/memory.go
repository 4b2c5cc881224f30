package server

import (
	"context"
	"math"
	"runtime/debug"
	"sync"
	"time"

	"google.golang.org/grpc"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/transport"
)

const (
	// regionOverhead is counted for each region besides its bytes.
	regionOverhead = 512
	// maxRegion is what the 16-byte form of a region can describe.
	maxRegion = min(math.MaxUint32, math.MaxInt)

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

func (v *service) OpenDomain(_ *pb.OpenDomainRequest, stream grpc.ServerStreamingServer[pb.OpenDomainResponse]) error {
	ctx, stop := until(stream.Context(), v.s.stopped)
	defer stop(nil)
	d := v.s.memory.openDomain(callerOf(ctx).uid)
	defer v.s.memory.closeDomain(d)
	if err := stream.Send(&pb.OpenDomainResponse{DomainId: d.id}); err != nil {
		return err
	}
	<-ctx.Done()
	return ended(ctx)
}

func (v *service) Register(ctx context.Context, m *pb.RegisterRequest) (*pb.RegisterResponse, error) {
	var access transport.Access
	if m.GetRemoteRead() {
		access |= transport.RemoteRead
	}
	if m.GetRemoteWrite() {
		access |= transport.RemoteWrite
	}
	if m.GetRemoteAtomic() {
		access |= transport.RemoteAtomic
	}
	switch {
	case m.GetLength() == 0 || m.GetLength() > maxRegion:
		return nil, invalid("length is %d, and must be from 1 to %d", m.GetLength(), uint64(maxRegion))
	case access == 0:
		return nil, invalid("no peer could reach the region: set remote_read, remote_write or remote_atomic")
	}
	uid := callerOf(ctx).uid
	d, err := v.s.memory.domain(uid, m.GetDomainId())
	if err != nil {
		return nil, err
	}
	registerAt := d.pd.RegisterAt
	if id := m.GetConnectionId(); id != 0 {
		_, st := v.s.table.find(id, func(sc *scope) bool { return sc.uid == uid })
		if st.hosted == nil {
			return nil, notFound("hosted connection", id)
		}
		if st.hosted.qp.PD() != d.pd {
			return nil, invalid("connection %d was not opened in domain %d", id, d.id)
		}
		registerAt = st.hosted.qp.RegisterAt
	}
	r, err := v.s.memory.add(d, m.GetLength(), func(b []byte) (*transport.MR, error) { return registerAt(b, access, m.GetOffset()) })
	if err != nil {
		return nil, err
	}
	remote := r.mr.Remote()
	packed, err := remote.MarshalBinary()
	return &pb.RegisterResponse{RegionId: r.id, Stag: remote.STag, Offset: remote.Offset, Length: remote.Length, PackedRegion: packed}, err
}

func (v *service) Deregister(ctx context.Context, m *pb.DeregisterRequest) (*pb.DeregisterResponse, error) {
	return &pb.DeregisterResponse{}, v.s.memory.remove(callerOf(ctx).uid, m.GetRegionId())
}

func (v *service) Load(m *pb.LoadRequest, stream grpc.ServerStreamingServer[pb.LoadResponse]) error {
	uid := callerOf(stream.Context()).uid
	if _, err := v.s.memory.region(uid, m.GetRegionId(), m.GetPosition(), m.GetLength()); err != nil {
		return err
	}
	size := min(m.GetLength(), maxPart)
	release, err := v.s.quotas.holdBuffer(uid, size)
	if err != nil {
		return err
	}
	defer release()
	buf := make([]byte, size)
	for position, left := m.GetPosition(), m.GetLength(); left > 0; {
		part := buf[:min(left, size)]
		// Asking anew keeps a slow client from pinning a region that was freed.
		r, err := v.s.memory.region(uid, m.GetRegionId(), position, left)
		if err != nil {
			return err
		}
		if _, err := r.mr.ReadAt(part, int64(position)); err != nil {
			return err
		}
		if err := stream.Send(&pb.LoadResponse{Data: part}); err != nil {
			return err
		}
		position, left = position+uint64(len(part)), left-uint64(len(part))
	}
	return nil
}

func (v *service) Store(ctx context.Context, m *pb.StoreRequest) (*pb.StoreResponse, error) {
	r, err := v.s.memory.region(callerOf(ctx).uid, m.GetRegionId(), m.GetPosition(), uint64(len(m.GetData())))
	if err != nil {
		return nil, err
	}
	_, err = r.mr.WriteAt(m.GetData(), int64(m.GetPosition()))
	return &pb.StoreResponse{}, err
}
