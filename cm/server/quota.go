package server

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
)

// Limits bounds what each user may hold at once. Zero means the default. Past a
// limit a call fails at once with cmerr.Limit, naming warpcmd's flag for it.
type Limits struct {
	Connections  int   // requests, set-ups, and hosted and handed-off connections
	Listeners    int   // listeners
	HostedMemory int64 // bytes of regions, of messages on their way in either direction, and of each hosted connection's buffers
	Clients      int   // gRPC connections to the daemon's socket
	Calls        int   // open gRPC calls; a Go manager's set-ups share one
}

// DefaultLimits returns the limits that zero values stand for.
func DefaultLimits() Limits {
	return Limits{Connections: 65536, Listeners: 1024, HostedMemory: 1 << 30, Clients: 2048, Calls: 8192}
}

// A resource is something that is limited per user.
type resource int

const (
	connections resource = iota
	listeners
	hostedMemory
	clients
	calls
	resourceCount
)

var resources = [resourceCount]struct {
	key        pb.Resource
	flag, unit string
}{
	connections:  {pb.Resource_RESOURCE_CONNECTIONS, "--max-connections", "connections"},
	listeners:    {pb.Resource_RESOURCE_LISTENERS, "--max-listeners", "listeners"},
	hostedMemory: {pb.Resource_RESOURCE_HOSTED_MEMORY, "--max-hosted-memory", "bytes of hosted memory"},
	clients:      {pb.Resource_RESOURCE_CLIENTS, "--max-clients", "clients"},
	calls:        {pb.Resource_RESOURCE_CALLS, "--max-calls", "open calls"},
}

// amounts holds a number for each resource.
type amounts [resourceCount]int64

func (l Limits) amounts() amounts {
	return amounts{
		connections:  int64(l.Connections),
		listeners:    int64(l.Listeners),
		hostedMemory: l.HostedMemory,
		clients:      int64(l.Clients),
		calls:        int64(l.Calls),
	}
}

// quotas counts what each user holds.
type quotas struct {
	limits amounts

	mu       sync.Mutex // guards the fields below
	used     map[uint32]*usage
	reserves map[uint32]*reserve // that are in use
}

// A usage is what one user holds.
type usage struct {
	amounts  amounts
	borrowed int64 // of the hosted memory

	transfers atomic.Int32 // open Loads and Stores
}

func newQuotas(l Limits) (*quotas, error) {
	q := &quotas{used: map[uint32]*usage{}, reserves: map[uint32]*reserve{}}
	for r, limit := range l.amounts() {
		if limit < 0 {
			return nil, invalid("the limit of %d %s (%s) is negative", limit, resources[r].unit, resources[r].flag)
		}
		q.limits[r] = cmp.Or(limit, DefaultLimits().amounts()[r])
	}
	return q, nil
}

// take counts n more of r against a user, or fails if that is too many.
func (q *quotas) take(uid uint32, r resource, n uint64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	u := q.used[uid]
	if u == nil {
		u = new(usage)
	}
	used := &u.amounts
	if n > uint64(q.limits[r]-used[r]) {
		return cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "user %d has %d %s and cannot have %d more: the daemon's limit is %d (warpcmd %s)",
			uid, used[r], resources[r].unit, n, q.limits[r], resources[r].flag)
	}
	used[r] += int64(n)
	q.used[uid] = u
	return nil
}

// give undoes take.
func (q *quotas) give(uid uint32, r resource, n uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.giveLocked(uid, r, n)
}

func (q *quotas) giveLocked(uid uint32, r resource, n uint64) {
	u := q.used[uid]
	if u == nil { // n is 0
		return
	}
	if u.amounts[r] -= int64(n); u.amounts == (amounts{}) {
		delete(q.used, uid)
	}
}

// total returns how much of r all users hold.
func (q *quotas) total(r resource) (sum int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, u := range q.used {
		sum += u.amounts[r]
	}
	return sum
}

// most returns the most of r that any one user holds.
func (q *quotas) most(r resource) (n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, u := range q.used {
		n = max(n, u.amounts[r])
	}
	return n
}

func (q *quotas) describe(uid uint32) (list []*pb.Quota) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for r, used := range cmp.Or(q.used[uid], new(usage)).amounts {
		list = append(list, &pb.Quota{Resource: resources[r].key, Flag: resources[r].flag, Limit: q.limits[r], Used: used})
	}
	return list
}
