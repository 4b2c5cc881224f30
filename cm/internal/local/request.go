package local

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
)

// A request is a handshake in state mpa.AwaitAnswer. Whoever claims it owns the
// handshake from then on.
type request struct {
	backend   *Handshaker
	listener  *listener     // nil in streaming mode
	queued    *list.Element // its place in listener.queue, under listener.mu
	summary   backend.RequestInfo
	task      backend.Task
	accepting backend.Call
	handshake handshake

	mu       sync.Mutex  // guards the fields below
	timer    *time.Timer // limits the wait for an answer
	claimed  bool
	expiry   error // why it ended without an answer
	onExpiry []func(error)
}

// open starts the wait for an answer.
func (r *request) open(timeout time.Duration) {
	h := &r.handshake
	r.summary = backend.RequestInfo{Local: h.info.Local, Remote: h.info.Remote, Peer: h.Peer()}
	r.task.DependOn(h.info.Dependence())
	r.task.Owner = r

	r.mu.Lock()
	r.timer = time.AfterFunc(timeout, func() {
		r.Abort(cmerr.New(cmerr.Timeout, cmerr.PhaseHandshake, "it was not answered within %v", timeout))
	})
	tracked := r.backend.registry.Add(&r.task)
	r.mu.Unlock()
	if !tracked {
		go r.Abort(backend.ManagerClosed(cmerr.PhaseHandshake)) // the listener's lock may be held
	}
}

// claim takes the one right to answer. expiry is the reason if there is to be
// no answer from the application.
func (r *request) claim(expiry error) (watchers []func(error), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.claimed {
		return nil, cmp.Or(r.expiry, backend.Answered(r.summary.Remote))
	}
	r.timer.Stop()
	watchers = r.onExpiry
	r.claimed, r.expiry, r.onExpiry = true, expiry, nil
	return watchers, nil
}

// release frees the request's place in the backlog.
func (r *request) release() {
	if r.listener != nil {
		r.listener.release(r)
	}
	r.backend.registry.Remove(&r.task)
}

// refuse rejects a claimed request. Merely closing would be taken for a peer
// of revision 1, and draw a second request.
func (r *request) refuse(offer *backend.Offer) {
	h := &r.handshake
	h.Reject(offer)
	r.backend.lingerClose(h)
	r.release()
}

// Abort rejects the request, unless it has been answered.
func (r *request) Abort(cause error) {
	cause = cmerr.Wrap(cause, cmerr.PhaseHandshake, "the request from %v has been rejected", mpa.Remote(r.summary.Remote))
	watchers, err := r.claim(cause)
	if err != nil {
		return
	}
	r.refuse(&backend.Offer{})
	for _, f := range watchers {
		f(cause)
	}
}

// Info implements [backend.Request].
func (r *request) Info() backend.RequestInfo { return r.summary }

// OnExpiry implements [backend.Request].
func (r *request) OnExpiry(f func(error)) {
	r.mu.Lock()
	expiry := r.expiry
	if !r.claimed {
		r.onExpiry = append(r.onExpiry, f)
	}
	r.mu.Unlock()
	if expiry != nil {
		f(expiry)
	}
}

// answer claims the request for the application, if offer can be sent.
func (r *request) answer(offer *backend.Offer) error {
	err := offer.Check(r.summary.Peer.Enhanced)
	if err == nil {
		_, err = r.claim(nil)
	}
	return err
}

// Reject implements [backend.Request].
func (r *request) Reject(offer backend.Offer) error {
	err := r.answer(&offer)
	if err == nil {
		r.refuse(&offer)
	}
	return err
}

// Accept implements [backend.Request].
func (r *request) Accept(ctx context.Context, offer backend.Offer) (backend.Link, error) {
	if err := r.answer(&offer); err != nil {
		return backend.Link{}, err
	}
	b, h := r.backend, &r.handshake
	var limit time.Duration
	if r.listener != nil && r.summary.Peer.PeerToPeer {
		limit = r.listener.spec.HandshakeTimeout
	}
	r.accepting.DependOn(h.info.Dependence())
	ctx = b.registry.BeginPart(ctx, &r.accepting, limit)
	defer r.accepting.End()
	start := time.Now()
	if offer.DeadPeerTimeout != 0 { // the socket has the default already
		h.socket.limitSilence(offer.DeadPeerTimeout)
	}
	gone := !r.summary.Peer.PeerToPeer && h.socket.peerHasGone() // no nop will show it
	if err := backend.CauseOf(ctx); err != nil {
		r.refuse(&backend.Offer{})
		return backend.Link{}, mpa.Interrupted(err, cmerr.PhaseHandshake, "did not accept %v", mpa.Remote(h.info.Remote))
	}
	defer r.release()

	h.Accept(&offer)
	h.drive(ctx)
	if !r.summary.Peer.PeerToPeer {
		h.info.Steps.Handshake += time.Since(start)
	} else {
		h.info.Steps.Nop = time.Since(start)
	}
	if gone && h.State() == mpa.Established {
		h.Broken(cmerr.New(cmerr.Reset, cmerr.PhaseHandshake, "it closed the connection before it was accepted"))
	}
	return b.finish(h)
}
