package local

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"net/netip"
	"sync"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/resolver"
)

// A listener queues whole requests for Next. Its acceptor holds the connections
// that have yet to make one.
type listener struct {
	backend  *Backend
	spec     backend.ListenSpec // with the defaults filled in
	addr     netip.AddrPort
	task     backend.Task
	acceptor *acceptor

	ready   chan struct{} // holds a token when Next may find something
	failed  chan struct{} // closed when err is set
	stopped chan struct{} // closed when the address is free

	mu     sync.Mutex // guards the fields below
	queue  list.List  // of *request, oldest first
	handed int        // returned by Next, and not yet finished with
	err    error
}

// Listen implements [backend.Backend].
func (b *Backend) Listen(ctx context.Context, spec backend.ListenSpec) (backend.Listener, error) {
	if err := cmp.Or(spec.Check(), b.checkCall(ctx, spec.Local)); err != nil {
		if spec.Bound != nil {
			spec.Bound.Close()
		}
		return nil, err
	}
	socket, addr, err := b.listen(&spec)
	if err != nil {
		return nil, err
	}
	l := &listener{
		backend: b,
		spec:    withDefaults(spec),
		addr:    addr,
		ready:   make(chan struct{}, 1),
		failed:  make(chan struct{}),
		stopped: make(chan struct{}),
	}
	l.acceptor = &acceptor{listener: l, socket: socket, query: queryFor(&spec.SocketOptions)}
	l.task.Owner = l
	tracked := b.registry.Add(&l.task)
	go l.run()
	if !tracked {
		l.Close()
		return nil, backend.ManagerClosed(cmerr.PhaseBind)
	}
	if err := l.followPort(); err != nil {
		l.Close()
		return nil, mpa.Interrupted(err, cmerr.PhaseBind, "cannot listen on %v", l.addr)
	}
	return l, nil
}

// followPort ties a tracked listener to its address and device. It then looks at
// them, because the news of a removal may have come before the tie was made.
func (l *listener) followPort() error {
	b, ip := l.backend, l.addr.Addr()
	name := cmp.Or(l.spec.Device, ip.Zone())
	l.task.DependOn(backend.Dependence{Addrs: [2]netip.Addr{ip}, Device: b.portIndex(name, new(resolver.Path))})
	if name != "" {
		if _, err := b.resolver.Port(name); errors.Is(err, cmerr.Invalid) {
			return cmerr.New(cmerr.PortRemoved, cmerr.PhaseBind, "port %s was removed", name)
		}
		return nil
	}
	if ip.IsUnspecified() {
		return nil
	}
	// An address can be local without a port, by a route or ip_nonlocal_bind.
	d, err := b.bind(&backend.BindSpec{Local: netip.AddrPortFrom(ip, 0)})
	if err == nil {
		d.close()
	} else if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return cmerr.New(cmerr.PortRemoved, cmerr.PhaseBind, "the address, or the port that had it, was removed")
	}
	return nil
}

func withDefaults(spec backend.ListenSpec) backend.ListenSpec {
	spec.Backlog = cmp.Or(spec.Backlog, backend.DefaultBacklog)
	spec.MaxHandshakes = cmp.Or(spec.MaxHandshakes, backend.DefaultMaxHandshakes)
	spec.HandshakeTimeout = cmp.Or(spec.HandshakeTimeout, backend.DefaultHandshakeTimeout)
	spec.AnswerTimeout = cmp.Or(spec.AnswerTimeout, backend.DefaultAnswerTimeout)
	spec.MaxHandshakes = min(spec.MaxHandshakes, max(descriptorLimit()/2, 1))
	return spec
}

// run runs the acceptor until the listener fails, and then clears up.
func (l *listener) run() {
	l.acceptor.run()
	l.mu.Lock()
	var unseen []*request
	for e := l.queue.Front(); e != nil; e = e.Next() {
		unseen = append(unseen, e.Value.(*request))
	}
	cause := l.err
	l.mu.Unlock()
	for _, r := range unseen {
		r.Abort(cause)
	}
	close(l.stopped)
	l.backend.registry.Remove(&l.task)
}

// Abort implements [backend.Aborter].
func (l *listener) Abort(cause error) {
	l.fail(cmerr.Wrap(cause, cmerr.PhaseHandshake, "the listener on %v has stopped", l.addr))
}

func (l *listener) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = err
		close(l.failed)
		l.acceptor.wake()
	}
}

// Addr implements [backend.Listener].
func (l *listener) Addr() netip.AddrPort { return l.addr }

// Close implements [backend.Listener].
func (l *listener) Close() error {
	l.fail(backend.ListenerClosed(l.addr))
	<-l.stopped
	return nil
}

// Next implements [backend.Listener].
func (l *listener) Next(ctx context.Context) (backend.Request, error) {
	for {
		if err := ctx.Err(); err != nil {
			l.mu.Lock()
			l.signal() // this caller may have taken the token
			l.mu.Unlock()
			return nil, cmerr.Wrap(err, cmerr.PhaseHandshake, "stopped waiting for a request on %v", l.addr)
		}
		switch r, err := l.take(); {
		case err != nil:
			return nil, err
		case r != nil:
			return r, nil
		}
		select {
		case <-l.ready:
		case <-l.failed:
		case <-ctx.Done():
		}
	}
}

// take returns the oldest request, or nil if the queue is empty or the backlog
// is used up.
func (l *listener) take() (*request, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || !l.available() {
		return nil, l.err
	}
	r := l.queue.Remove(l.queue.Front()).(*request)
	r.queued = nil
	l.handed++
	l.signal()
	return r, nil
}

// available reports whether Next has a request to return. l.mu is held.
func (l *listener) available() bool { return l.queue.Len() > 0 && l.handed < l.spec.Backlog }

// signal wakes one caller of Next, if there is work. l.mu is held.
func (l *listener) signal() {
	if l.available() {
		select {
		case l.ready <- struct{}{}:
		default:
		}
	}
}

// enqueue queues a whole request.
func (l *listener) enqueue(r *request) {
	r.listener = l
	l.mu.Lock()
	defer l.mu.Unlock()
	// Under the lock, so that r cannot be released before it is queued.
	r.queued = l.queue.PushBack(r)
	r.open(l.spec.AnswerTimeout)
	l.signal()
}

// release forgets a request that has been answered or has expired.
func (l *listener) release(r *request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.queued != nil {
		l.queue.Remove(r.queued)
	} else {
		l.handed--
	}
	l.signal()
}

// overflow returns how many whole requests wait for a place in the backlog.
func (l *listener) overflow() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.queue.Len()+l.handed-l.spec.Backlog, 0)
}
