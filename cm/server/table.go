package server

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// A scope is one streaming call, as the holder of entries.
type scope struct {
	*caller
	// expired tells the client that a request has ended unanswered, and may
	// block. It is nil in a call that is given no requests.
	expired func(id uint64, cause error)

	hosting bool // the daemon's engine would get the socket

	// The table's lock guards these.
	entries map[uint64]*entry
	closed  bool
}

// An entry is a listener, request or connection. Its kind changes so:
//
//	LISTENER ─────────────────────────────────────────┐
//	CONNECTING ⇄ REQUEST                              ├─→ ended
//	    └─→ HOSTED or HANDED_OFF ─────────────────────┘
//
// It starts as LISTENER or CONNECTING, and may end from any kind.
type entry struct {
	id    uint64
	since time.Time
	done  chan struct{} // closed when it has ended

	noMemory atomic.Bool // for a request: an accept has failed at --max-hosted-memory

	// The table's lock guards these.
	scope *scope
	state
}

// A state is the part of an entry that changes with its kind.
type state struct {
	kind          pb.Kind
	local, remote netip.AddrPort  // as far as they are known
	request       backend.Request // on the passive side, until it is established
	link          *backend.Link   // once it is established; it never changes
	passed        bool            // for a request on a socket that the client passed in
	listening     bool            // for a listener that has got its address
	hosted        *hosted         // for a hosted connection
	attachment    *attachment     // for a handed-off connection
	restored      bool            // for one that is listed on its owner's word

	// stop begins an orderly end of the entry, for the given reason. It must
	// not block.
	stop func(reason error)
}

func (e *entry) resource() resource {
	if e.kind == pb.Kind_KIND_LISTENER {
		return listeners
	}
	return connections
}

// A record is a copy of an entry, which needs no lock.
type record struct {
	id    uint64
	since time.Time
	owner identity
	state
}

func (e *entry) record() record { return record{e.id, e.since, e.scope.identity, e.state} }

// message describes r for a user. Only the owner is shown private data.
func (r *record) message(uid uint32) *pb.Connection {
	link := r.link
	if link == nil {
		link = &backend.Link{Info: backend.Info{Local: r.local, Remote: r.remote}}
		if r.request != nil {
			link.Info.Peer, link.Handover.Passive = r.request.Info().Peer, true
		}
	}
	m := rpc.Connection(&link.Info, &link.Handover)
	m.Id, m.Kind, m.SinceUnixUs = r.id, r.kind, r.since.UnixMicro()
	m.Uid, m.Pid = r.owner.uid, int32(r.owner.pid)
	if m.Peer != nil && uid != r.owner.uid {
		m.Peer.PrivateData = nil
	}
	return m
}

// listing is message with what an owner need not be told of itself.
func (r *record) listing(uid uint32) *pb.Connection {
	m := r.message(uid)
	m.Program = r.owner.program
	return m
}

// A table holds every entry of the daemon, and counts it against its user.
type table struct {
	quotas *quotas
	ids    *idSource

	// report is told of each event after it has happened, without the lock.
	report func(pb.EventType, record, error)
	silent atomic.Bool

	mu      sync.Mutex // guards entries, and what entries and scopes say it does
	entries map[uint64]*entry
}

func newTable(q *quotas, ids *idSource, report func(pb.EventType, record, error)) *table {
	return &table{quotas: q, ids: ids, report: report, entries: map[uint64]*entry{}}
}

var errScopeClosed = cmerr.New(cmerr.Canceled, cmerr.PhaseDaemon, "the client's call has ended")

// add makes an entry in sc, if its user has room for one.
func (t *table) add(sc *scope, st state) (*entry, error) {
	e := &entry{id: t.ids.next(), since: time.Now(), done: make(chan struct{}), state: st}
	t.mu.Lock()
	defer t.mu.Unlock()
	if sc.closed {
		return nil, errScopeClosed
	}
	if err := t.quotas.take(sc.uid, e.resource(), 1); err != nil {
		return nil, err
	}
	t.entries[e.id] = e
	e.moveTo(sc)
	return e, nil
}

func (e *entry) moveTo(sc *scope) {
	if e.scope != nil {
		delete(e.scope.entries, e.id)
	}
	if sc.entries == nil {
		sc.entries = map[uint64]*entry{}
	}
	e.scope, sc.entries[e.id] = sc, e
}

// become gives e a new state and reports the event. If e's scope has closed
// meanwhile it fails, and the caller must end e.
func (t *table) become(e *entry, st state, event pb.EventType) (record, error) {
	t.mu.Lock()
	if e.scope.closed {
		t.mu.Unlock()
		return record{}, errScopeClosed
	}
	e.state = st
	r := e.record()
	t.mu.Unlock()
	t.report(event, r, nil)
	return r, nil
}

// claim takes the request with this id into sc, to be answered with offer. From
// then on stop is what stops it. An offer that cannot be sent claims nothing.
func (t *table) claim(sc *scope, id uint64, offer *backend.Offer, stop func(error)) (*entry, backend.Request, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[id]
	switch {
	case sc.closed:
		return nil, nil, errScopeClosed
	case e == nil || e.scope.uid != sc.uid:
		return nil, nil, notFound("request", id)
	case e.kind != pb.Kind_KIND_REQUEST:
		return nil, nil, outOfOrder("id %d is not an unanswered request: its kind is %s", id, kinds.Name(e.kind))
	case e.passed && sc.hosting: // with its copy, the client could block the engine for everyone
		return nil, nil, invalid("request %d came on a socket that a client passed in, so it cannot be hosted", id)
	}
	if err := offer.Check(e.request.Info().Peer.Enhanced); err != nil {
		return nil, nil, err
	}
	e.kind, e.stop = pb.Kind_KIND_CONNECTING, stop
	e.moveTo(sc)
	return e, e.request, nil
}

// end removes e, if it is still there and of the given kind, and reports that
// with the failure, which is nil for an orderly end.
func (t *table) end(e *entry, kind pb.Kind, failure error) {
	t.mu.Lock()
	if t.entries[e.id] != e || e.kind != kind {
		t.mu.Unlock()
		return
	}
	delete(t.entries, e.id)
	delete(e.scope.entries, e.id)
	t.quotas.give(e.scope.uid, e.resource(), 1)
	r := e.record()
	t.mu.Unlock()
	defer close(e.done)

	event := pb.EventType_EVENT_TYPE_FAILED
	switch {
	case r.listening:
		event = pb.EventType_EVENT_TYPE_LISTENER_CLOSED
	case r.link != nil:
		event = pb.EventType_EVENT_TYPE_DISCONNECTED
	}
	outlivesUs := kind == pb.Kind_KIND_HANDED_OFF && cmerr.CodeOf(failure) == cmerr.NoDaemon
	if !outlivesUs && !t.silent.Load() {
		t.report(event, r, failure)
	}
}

// stopReporting hides the ends that closing the daemon is about to cause.
func (t *table) stopReporting() { t.silent.Store(true) }

// find returns the entry with this id, and its state, if keep accepts the scope.
func (t *table) find(id uint64, keep func(*scope) bool) (*entry, state) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[id]; e != nil && keep(e.scope) {
		return e, e.state
	}
	return nil, state{}
}

// closeScope stops all that sc holds, and lets it take nothing more. Handed-off
// connections are not the daemon's to stop, and are only forgotten.
func (t *table) closeScope(sc *scope, reason error) {
	t.mu.Lock()
	sc.closed = true
	var stops []func(error)
	for _, e := range sc.entries {
		if e.kind == pb.Kind_KIND_HANDED_OFF {
			stops = append(stops, func(reason error) { t.end(e, pb.Kind_KIND_HANDED_OFF, reason) })
		} else {
			stops = append(stops, e.stop)
		}
	}
	t.mu.Unlock()
	for _, stop := range stops {
		stop(reason)
	}
}

// page returns the first n entries after an id that c may see, and whether
// there are more.
func (t *table) page(c *caller, after uint64, n int) (page []record, more bool) {
	t.mu.Lock()
	var visible []*entry
	for _, e := range t.entries {
		if e.id > after && c.sees(e.scope.uid) {
			visible = append(visible, e)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(visible, func(a, b *entry) int { return cmp.Compare(a.id, b.id) })

	t.mu.Lock()
	defer t.mu.Unlock()
	return rpc.Map(visible[:min(n, len(visible))], (*entry).record), len(visible) > n
}

// records returns the entries with these ids that c may see.
func (t *table) records(c *caller, ids []uint64) (list []record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if e := t.entries[id]; e != nil && c.sees(e.scope.uid) {
			list = append(list, e.record())
		}
	}
	return list
}

// each calls f for every entry, with the lock held.
func (t *table) each(f func(*entry)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		f(e)
	}
}

// count returns the number of entries of each kind.
func (t *table) count() map[pb.Kind]int {
	counts := map[pb.Kind]int{}
	t.each(func(e *entry) { counts[e.kind]++ })
	return counts
}

// awaitEmpty waits until the present entries have ended, or ctx has.
func (t *table) awaitEmpty(ctx context.Context) {
	t.mu.Lock()
	entries := slices.Collect(maps.Values(t.entries))
	t.mu.Unlock()
	for _, e := range entries {
		select {
		case <-e.done:
		case <-ctx.Done():
			return
		}
	}
}

// listenersOf returns the listeners that sc still holds.
func (t *table) listenersOf(sc *scope) (list []*entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range sc.entries {
		if e.kind == pb.Kind_KIND_LISTENER {
			list = append(list, e)
		}
	}
	return list
}
