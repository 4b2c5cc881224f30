package local

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/deadline"
)

// A request is a handshake in state awaitAnswer. Whoever claims it owns the
// handshake from then on.
type request struct {
	backend   *Backend
	listener  *listener     // nil in streaming mode
	queued    *list.Element // its place in listener.queue, under listener.mu
	summary   backend.RequestInfo
	task      task
	accepting call
	handshake handshake

	mu       sync.Mutex // guards the fields below
	timer    deadline.Timer
	timeout  time.Duration // timer's
	claimed  bool
	expiry   error // why it ended without an answer
	onExpiry []func(error)
}

// open starts the wait for an answer.
func (r *request) open(timeout time.Duration) {
	h := &r.handshake
	r.summary = backend.RequestInfo{Local: h.info.Local, Remote: h.info.Remote, Peer: h.peer}
	r.task.port.Store(int64(h.info.Path.PortIndex))
	r.task.owner = r

	r.mu.Lock()
	r.timeout = timeout
	r.timer.Start(timeout, r)
	tracked := r.backend.track(&r.task)
	r.mu.Unlock()
	if !tracked {
		go r.abort(backend.ManagerClosed(cmerr.PhaseHandshake)) // the listener's lock may be held
	}
}

// Expire implements [deadline.Expirer].
func (r *request) Expire() {
	r.abort(cmerr.New(cmerr.Timeout, cmerr.PhaseHandshake, "it was not answered within %v", r.timeout))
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
	r.backend.untrack(&r.task)
}

// refuse rejects a claimed request. Merely closing would be taken for a peer
// of revision 1, and draw a second request.
func (r *request) refuse(offer *backend.Offer) {
	h := &r.handshake
	h.step(event{trigger: reject, offer: offer})
	r.backend.takeLeave(h.socket, h.out)
	r.release()
}

// abort rejects the request, unless it has been answered.
func (r *request) abort(cause error) {
	cause = cmerr.Wrap(cause, cmerr.PhaseHandshake, "the request from %v has been rejected", r.summary.Remote)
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
	if r.listener != nil && h.peer.Nop != backend.NopNone {
		limit = r.listener.spec.HandshakeTimeout
	}
	r.accepting.port.Store(r.task.port.Load())
	ctx = b.begin(ctx, &r.accepting, limit)
	defer b.end(&r.accepting)
	start := deadline.Now()
	gone, err := r.prepareSocket(offer.DeadPeerTimeout)
	if err = cmp.Or(causeOf(ctx), err); err != nil {
		r.refuse(&backend.Offer{})
		return backend.Link{}, interrupted(err, cmerr.PhaseHandshake, "did not accept %v", h.remote)
	}
	defer r.release()

	h.offer = offer // which spares it an allocation
	h.step(event{trigger: accept, offer: &h.offer})
	h.drive(ctx)
	if h.nop == backend.NopNone {
		h.info.Steps.Handshake += deadline.Now() - start
	} else {
		h.info.Steps.Nop = deadline.Now() - start
	}
	if gone && h.state == established {
		h.fail(cmerr.New(cmerr.Reset, cmerr.PhaseHandshake, "%v closed the connection before it was accepted", h.remote))
	}
	return b.finish(h)
}

// prepareSocket sets a dead-peer limit other than the default, which the
// socket has already. Where no nop will show it, it also finds out whether the
// peer has given up.
func (r *request) prepareSocket(deadPeer time.Duration) (gone bool, err error) {
	d := r.handshake.descriptor
	if deadPeer != 0 {
		err = d.limitSilence(deadPeer)
	}
	return r.summary.Peer.Nop == backend.NopNone && d.peerHasGone(), err
}
