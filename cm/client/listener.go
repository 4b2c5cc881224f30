package client

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// restorePatience is how long a restored listener waits for its address, which
// a daemon that is still stopping may hold.
const restorePatience = 5 * time.Second

// A listener outlives sessions. In each, it is one listen call.
type listener struct {
	backend *daemonBackend
	spec    backend.ListenSpec
	addr    netip.AddrPort
	arrived chan struct{} // a request may be waiting
	ended   chan struct{} // closed once err is set

	mu      sync.Mutex // guards the fields below
	err     error
	waiting []*request // as many as the backlog allows
	session *session
	call    *listenCall // in session, or nil
}

type listenCall struct {
	session *session
	id      uint64
	over    chan struct{} // closed once the daemon has freed the address
}

func (b *daemonBackend) Listen(ctx context.Context, spec backend.ListenSpec) (backend.Listener, error) {
	ctx, cancel := withLimit(ctx, callTimeout)
	defer cancel()
	bound := spec.Bound
	spec.Device = b.device(spec.Device, bound)
	s, err := b.ready(ctx, bound, spec.Check())
	if err != nil {
		return nil, err
	}
	spec.Bound = nil
	l := &listener{backend: b, spec: spec, session: s, arrived: make(chan struct{}, 1), ended: make(chan struct{})}
	if l.addr, err = l.open(ctx, s, bound); err != nil {
		l.end(err)
		return nil, err
	}
	l.spec.Local = netip.AddrPortFrom(spec.Local.Addr(), l.addr.Port())

	b.mu.Lock()
	if l.failure() == nil {
		b.listeners[l] = struct{}{}
	}
	latest := b.session
	b.mu.Unlock()
	l.restore(latest, func() {}) // in case the daemon has been replaced already
	return l, nil
}

// open makes the listen call in s, and returns the bound address.
func (l *listener) open(ctx context.Context, s *session, bound backend.Socket) (netip.AddrPort, error) {
	c, first := &listenCall{session: s, over: make(chan struct{})}, newPromise()
	listening := false // only the stream's reader writes it, before it can see a failure
	m := &pb.AttachRequest{Call: &pb.AttachRequest_Listen{Listen: rpc.ListenRequest(&l.spec)}}
	c.id = s.begin(m, bound, func(a answer) {
		switch {
		case a.err != nil:
			first.keep(a)
			if a.AttachResponse != nil && listening && !errors.Is(a.err, cmerr.NoDaemon) {
				l.end(a.err)
			}
			close(c.over)
		case a.request != nil:
			l.push(a.request)
		case a.GetDropped() != nil:
			l.dropped(a.GetDropped())
		default:
			listening = first.keep(a)
		}
	})
	a := s.await(ctx, c.id, first)
	if a.err != nil {
		return netip.AddrPort{}, a.err
	}
	l.mu.Lock()
	l.call = c
	closed := l.err != nil
	l.mu.Unlock()
	var d rpc.Decoder
	addr, err := decoded(s.channel, &d, d.AddrPort("local", a.GetListening().GetLocal()))
	if err == nil && errors.Is(ctx.Err(), context.Canceled) { // await has cancelled the call, or could have
		err = s.gaveUp(ctx.Err())
	}
	if closed || err != nil {
		c.stop()
	}
	return addr, err
}

// stop ends the call and waits until the address is free.
func (c *listenCall) stop() {
	c.session.cancel(c.id)
	select {
	case <-c.over:
	case <-time.After(leaveTimeout):
	}
}

// restore listens in s too, unless it does already. It calls tried after the
// first attempt. If the address cannot be had, the listener ends.
func (l *listener) restore(s *session, tried func()) {
	defer tried()
	l.mu.Lock()
	needed := l.session != s && !l.session.live() && s.live()
	if needed {
		l.session = s
	}
	l.mu.Unlock()
	for start := time.Now(); needed && l.failure() == nil; {
		_, err := l.open(l.backend.alive, s, nil)
		tried()
		if err == nil || !s.live() || l.backend.alive.Err() != nil {
			return
		}
		if !errors.Is(err, cmerr.InUse) || time.Since(start) > restorePatience {
			l.end(cmerr.Wrap(err, cmerr.PhaseBind, "the daemon is back, but the listener on %v could not be restored", l.addr))
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-l.ended:
		case <-s.done:
		}
	}
}

func (l *listener) dropped(m *pb.Failed) {
	if l.spec.OnFailure != nil && l.failure() == nil {
		var d rpc.Decoder
		l.spec.OnFailure(d.AddrPort("remote", m.GetConnection().GetRemote()), rpc.ErrorOf(m.GetError()))
	}
}

func (l *listener) push(r *request) {
	r.backend = l.backend
	l.mu.Lock()
	closed := l.err != nil
	if !closed {
		l.skipExpired()
		l.waiting = append(l.waiting, r)
	}
	l.mu.Unlock()
	if closed {
		r.drop()
	}
	l.signal()
}

func (l *listener) signal() {
	select {
	case l.arrived <- struct{}{}:
	default:
	}
}

// skipExpired drops the expired requests, which are the oldest. The caller holds the lock.
func (l *listener) skipExpired() {
	for len(l.waiting) > 0 && l.waiting[0].expired() != nil {
		l.waiting[0], l.waiting = nil, l.waiting[1:]
	}
}

func (l *listener) pop() (r *request, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.skipExpired(); len(l.waiting) > 0 {
		r = l.waiting[0]
		l.waiting[0], l.waiting = nil, l.waiting[1:]
	}
	if len(l.waiting) > 0 {
		l.signal() // for another caller of Next
	}
	return r, l.err
}

func (l *listener) failure() error {
	select {
	case <-l.ended:
		return l.err
	default:
		return nil
	}
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Next(ctx context.Context) (backend.Request, error) {
	for {
		switch r, err := l.pop(); {
		case r != nil:
			return r, nil
		case err != nil:
			return nil, err
		}
		select {
		case <-l.arrived:
		case <-l.ended:
		case <-ctx.Done():
			return nil, cmerr.Wrap(ctx.Err(), cmerr.PhaseHandshake, "gave up waiting for a request on %v", l.addr)
		}
	}
}

// end makes err the listener's final error, and rejects the waiting requests.
func (l *listener) end(err error) {
	l.mu.Lock()
	waiting := l.waiting
	if l.waiting = nil; l.err == nil {
		l.err = err
		close(l.ended)
	}
	l.mu.Unlock()
	for _, r := range waiting {
		r.drop()
	}
	l.backend.mu.Lock()
	defer l.backend.mu.Unlock()
	delete(l.backend.listeners, l)
}

func (l *listener) Close() error {
	l.end(backend.ListenerClosed(l.addr))
	l.mu.Lock()
	c := l.call
	l.mu.Unlock()
	c.stop()
	return nil
}
