package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// This file says who holds what.

// callers holds those that count as clients. The zero value is empty.
type callers struct {
	mu  sync.Mutex // guards all
	all map[*caller]struct{}
}

// add keeps c until its connection ends.
func (cs *callers) add(c *caller) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.all == nil {
		cs.all = map[*caller]struct{}{}
	}
	cs.all[c] = struct{}{}
	context.AfterFunc(c.connected, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		delete(cs.all, c)
	})
}

func (cs *callers) list() []*caller {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Collect(maps.Keys(cs.all))
}

// A holder is a process, and what it holds.
type holder struct {
	identity
	amounts amounts
}

// holders returns the processes that c may see, in order of user and process id.
func (s *Server) holders(c *caller) []*holder {
	type process struct {
		uid uint32
		pid int
	}
	found := map[process]*holder{}
	add := func(id *identity, r resource, n int64) {
		if !c.sees(id.uid) {
			return
		}
		p := process{id.uid, id.pid}
		if found[p] == nil {
			found[p] = &holder{identity: *id}
		}
		found[p].amounts[r] += n
	}
	for _, other := range s.callers.list() {
		add(&other.identity, clients, 1)
		for r := range resourceCount {
			add(&other.identity, r, other.held[r].Load())
		}
	}
	s.table.each(func(e *entry) { add(&e.scope.identity, e.resource(), 1) })
	for _, r := range s.memory.visible(c, 0) {
		add(&r.domain.identity, hostedMemory, int64(r.cost))
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *holder) int { return cmp.Or(cmp.Compare(a.uid, b.uid), cmp.Compare(a.pid, b.pid)) })
}

func (v *inspectionService) ListClients(ctx context.Context, _ *pb.ListClientsRequest) (*pb.ListClientsResponse, error) {
	var (
		m    pb.ListClientsResponse
		user *pb.User
	)
	for _, h := range v.s.holders(callerOf(ctx)) {
		if user == nil || user.Uid != h.uid {
			user = &pb.User{Uid: h.uid, Quotas: v.s.quotas.describe(h.uid)}
			m.Users = append(m.Users, user)
		}
		client := &pb.Client{Pid: int32(h.pid), Program: h.program}
		for r, used := range h.amounts {
			client.Holdings = append(client.Holdings, &pb.Holding{Resource: resources[r].key, Used: used})
		}
		user.Clients = append(user.Clients, client)
	}
	return &m, nil
}

func (v *inspectionService) ListRegions(ctx context.Context, m *pb.ListRegionsRequest) (*pb.ListRegionsResponse, error) {
	regions := v.s.memory.visible(callerOf(ctx), m.GetAfterId())
	slices.SortFunc(regions, func(a, b *region) int { return cmp.Compare(a.id, b.id) })
	return &pb.ListRegionsResponse{Regions: rpc.Map(regions[:min(pageSize, len(regions))], (*region).message), More: len(regions) > pageSize}, nil
}

func (r *region) message() *pb.Region {
	d, access := r.domain, r.terms.access
	return &pb.Region{
		Id: r.id, DomainId: d.id, ConnectionId: r.terms.connection,
		Uid: d.uid, Pid: int32(d.pid), Program: d.program, SinceUnixUs: r.since.UnixMicro(), Length: r.length,
		RemoteRead: access&transport.RemoteRead != 0, RemoteWrite: access&transport.RemoteWrite != 0, RemoteAtomic: access&transport.RemoteAtomic != 0,
		Shared: r.shared, Invalidated: r.mr.Remote().STag == 0,
	}
}
