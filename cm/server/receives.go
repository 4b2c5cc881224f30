package server

import (
	"slices"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/transport"
)

// receives decides where a hosted connection's next messages go. Those for spans are
// posted to the engine as they come. One whose bytes travel inline is posted a piece at
// a time, so the receives behind it wait here.
type receives struct {
	h       *hosted
	depth   int  // of the client's Receives
	allowed bool // the connection has posted_receives

	mu     sync.Mutex // guards the fields below, and those of each receive
	queue  []*receive // the unanswered ones, oldest first
	posted int        // how many of them the engine has been given
	keys   uint64
	first  []byte  // the first piece of every inline receive
	own    receive // for a message that the client has not asked for
	eager  bool    // messages do not wait to be asked for
	over   bool    // no message is left
}

// A receive takes one message, or a part of one.
type receive struct {
	id, key  uint64  // the client's name for it, and the engine's
	region   *region // that span is in; nil if the bytes travel inline
	span     []byte
	partial  bool
	canceled bool
}

// begin lets messages come.
func (rs *receives) begin() {
	if !rs.allowed {
		rs.stopWaiting()
	}
}

// stopWaiting has messages delivered whether or not a Receive asks for them.
func (rs *receives) stopWaiting() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.eager = true
	rs.advance()
}

// add queues a client's Receive.
func (rs *receives) add(r *request) (err error) {
	switch {
	case !rs.allowed:
		return outOfOrder("a Receive needs posted_receives in the first message")
	case r.partial && r.size == 0:
		return invalid("a partial Receive needs a span of at least one byte")
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	asked := len(rs.queue)
	if asked > 0 && rs.queue[0] == &rs.own {
		asked--
	}
	switch {
	case rs.over:
		return nil
	case asked == rs.depth:
		return cmerr.New(cmerr.Limit, cmerr.PhaseData, "%d Receives are waiting already, which is the connection's queue_depth", asked)
	}
	next := &receive{id: r.id, partial: r.partial}
	if r.hasSpan {
		if next.region, next.span, err = rs.h.s.memory.use(rs.h.uid, r.region, r.position, r.size); err != nil {
			return err
		}
	}
	rs.queue = append(rs.queue, next)
	rs.advance()
	return nil
}

// advance posts all that can be. The caller holds the lock.
func (rs *receives) advance() {
	if rs.eager && !rs.over && len(rs.queue) == 0 {
		rs.own = receive{}
		rs.queue = append(rs.queue, &rs.own)
	}
	for rs.posted < len(rs.queue) && (rs.posted == 0 || rs.queue[rs.posted-1].region != nil) {
		r := rs.queue[rs.posted]
		rs.posted++
		rs.keys++
		if r.key = rs.keys; r.region != nil {
			rs.post(r, r.span, r.partial)
			continue
		}
		if rs.first == nil {
			rs.first = make([]byte, min(firstPiece, rs.h.maxMessage))
		}
		rs.post(r, rs.first, len(rs.first) < rs.h.maxMessage)
	}
}

func (rs *receives) post(r *receive, buf []byte, partial bool) {
	if err := rs.h.qp.PostRecv(transport.RecvWR{ID: r.key, Buf: buf, Partial: partial}); err != nil { // the queue has room for all
		rs.h.qp.Abort(err)
	}
}

// postPiece gives the inline receive r more memory. It reports false if r has been canceled.
func (rs *receives) postPiece(r *receive, buf []byte, partial bool) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if !r.canceled {
		rs.post(r, buf, partial)
	}
	return !r.canceled
}

// cancel has the oldest Receive with the given id answered now, if there is one.
func (rs *receives) cancel(id uint64) error {
	rs.mu.Lock()
	i := slices.IndexFunc(rs.queue, func(r *receive) bool { return r.id == id && r != &rs.own && !r.canceled })
	unposted := i >= rs.posted
	switch {
	case unposted:
		rs.remove(i)
	case i >= 0:
		rs.queue[i].canceled = true
		rs.h.qp.WithdrawRecv(rs.queue[i].key) // if it is too late, the completion is on its way
	}
	rs.mu.Unlock()
	if !unposted {
		return nil
	}
	return rs.h.send(&pb.OpenResponse{Event: &pb.OpenResponse_Message{Message: &pb.Message{ReceiveId: id, Canceled: true}}})
}

// find returns the posted receive that a completion is for.
func (rs *receives) find(key uint64) *receive {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.queue[slices.IndexFunc(rs.queue, func(r *receive) bool { return r.key == key })]
}

// finish takes out r, which has had its last completion, and lets the next ones go on.
func (rs *receives) finish(r *receive, failed bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.over = rs.over || failed
	rs.posted--
	rs.remove(slices.Index(rs.queue, r))
	rs.advance()
}

func (rs *receives) remove(i int) {
	rs.queue[i].region.release()
	if i > 0 || len(rs.queue) == 1 {
		rs.queue = slices.Delete(rs.queue, i, i+1)
	} else {
		rs.queue[0], rs.queue = nil, rs.queue[1:]
	}
}

// exhausted reports whether no message is left.
func (rs *receives) exhausted() bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.over
}

// discard frees the receives of a QP that has ended.
func (rs *receives) discard() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.queue {
		r.region.release()
	}
	rs.queue, rs.posted, rs.over = nil, 0, true
}
