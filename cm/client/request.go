package client

import (
	"context"
	"sync"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// A request stands for one that the daemon holds. It ends with its session.
type request struct {
	backend *daemonBackend
	session *session
	id      uint64
	info    backend.RequestInfo

	mu       sync.Mutex // guards the fields below
	answered bool
	cause    error // why it expired
	onExpiry []func(error)
}

func (s *session) newRequest(m *pb.Connection) *request {
	var d rpc.Decoder
	info := d.Connection(m).Info
	r := &request{session: s, id: m.GetId(), info: backend.RequestInfo{Local: info.Local, Remote: info.Remote, Peer: info.Peer}}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.cause = s.err; s.err == nil {
		s.requests[r.id] = r
	}
	return r
}

func (s *session) takeRequest(id uint64) *request {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.requests[id]
	delete(s.requests, id)
	return r
}

func (r *request) Info() backend.RequestInfo { return r.info }

// use uses the request up for an answer with offer.
func (r *request) use(offer *backend.Offer) error {
	if err := offer.Check(r.info.Peer.Enhanced); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.cause != nil:
		return r.cause
	case r.answered:
		return backend.Answered(r.info.Remote)
	}
	r.answered, r.onExpiry = true, nil
	return nil
}

// finish forgets an answered request. If the answer failed because it crossed
// the request's expiry, it returns the cause of that in place of err.
func (r *request) finish(err error) error {
	r.session.takeRequest(r.id)
	if cause := r.expired(); err != nil && cause != nil {
		return cause
	}
	return err
}

func (r *request) Accept(ctx context.Context, offer backend.Offer) (backend.Link, error) {
	if err := r.use(&offer); err != nil {
		return backend.Link{}, err
	}
	if ctx.Err() != nil {
		r.session.begin(r.rejection(nil), nil, nil)
		return backend.Link{}, r.finish(r.session.gaveUp(ctx.Err()))
	}
	m := &pb.Accept{RequestId: r.id, Offer: rpc.Offer(&offer), TimeoutUs: rpc.Micros(timeLeft(ctx))}
	link, err := r.backend.setUp(ctx, r.session, &pb.AttachRequest{Call: &pb.AttachRequest_Accept{Accept: m}}, nil)
	return link, r.finish(err)
}

// Reject waits for the daemon, so that a program may exit right after it.
func (r *request) Reject(offer backend.Offer) error {
	if err := r.use(&offer); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return r.finish(r.session.call(ctx, r.rejection(rpc.Offer(&offer)), nil).err)
}

// drop rejects a request that no caller will see, without waiting.
func (r *request) drop() {
	if r.use(&backend.Offer{}) == nil {
		r.session.takeRequest(r.id)
		r.session.begin(r.rejection(nil), nil, nil)
	}
}

func (r *request) rejection(offer *pb.Offer) *pb.AttachRequest {
	return &pb.AttachRequest{Call: &pb.AttachRequest_Reject{Reject: &pb.RejectRequest{RequestId: r.id, Offer: offer}}}
}

func (r *request) OnExpiry(f func(cause error)) {
	r.mu.Lock()
	cause, answered := r.cause, r.answered
	if cause == nil && !answered {
		r.onExpiry = append(r.onExpiry, f)
	}
	r.mu.Unlock()
	if cause != nil && !answered {
		f(cause)
	}
}

func (r *request) expire(cause error) {
	r.mu.Lock()
	callbacks := r.onExpiry
	r.cause, r.onExpiry = cause, nil
	r.mu.Unlock()
	for _, f := range callbacks {
		f(cause)
	}
}

func (r *request) expired() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cause
}
