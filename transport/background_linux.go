package transport

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// backgroundLinger keeps the background running between connections that follow
// each other.
const backgroundLinger = 100 * time.Millisecond

// background does the socket work that no caller is waiting to do. It exists
// only while there are sockets.
var background poller

// A poller is one goroutine that serves an epoll set. It sleeps in the kernel and
// not in Go's netpoller, which goes unpolled for milliseconds while the
// application computes.
type poller struct {
	mu    sync.Mutex // guards the fields below
	set   *epoll     // nil while stopped
	stop  *stopper
	idle  *time.Timer
	bells []*bell // for waiters, not in use
	lent  []*bell // in use
	limit int     // on lent
}

// A stopper is the member of a poller's set that ends its goroutine.
type stopper struct {
	source
	bell    *bell
	stopped bool // the goroutine's own
}

func (s *stopper) ready(readiness) { s.stopped = true }

func (p *poller) add(s *source) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.set == nil {
		if err := p.start(); err != nil {
			return err
		}
	}
	err := p.set.add(s)
	p.lingerIfEmpty()
	return err
}

func (p *poller) remove(s *source) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.set.remove(s)
	p.lingerIfEmpty()
}

func (p *poller) start() error {
	set, err := newEpoll()
	if err != nil {
		return err
	}
	bell, err := newBell()
	if err != nil {
		set.close()
		return err
	}
	stop := &stopper{bell: bell}
	stop.source = source{fd: bell.fd, target: stop, interest: readable}
	if err := set.add(&stop.source); err != nil {
		bell.close()
		set.close()
		return err
	}
	p.set, p.stop = set, stop
	// A goroutine that sleeps in the kernel keeps its thread, and for a while
	// its right to run Go code, so most of those rights are left to others.
	p.limit = max(1, runtime.GOMAXPROCS(0)/2)
	go serve(set, stop)
	return nil
}

func serve(set *epoll, stop *stopper) {
	var events [eventBatch]unix.EpollEvent
	for !stop.stopped {
		n, _ := unix.EpollWait(set.fd, events[:], -1) // fails only with EINTR
		set.serve(events[:max(n, 0)])
	}
	stop.bell.close()
	set.close()
}

// empty reports whether the poller runs with only its stopper to watch.
func (p *poller) empty() bool { return p.set != nil && p.set.size.Load() == 1 }

func (p *poller) lingerIfEmpty() {
	switch {
	case !p.empty():
	case p.idle == nil:
		p.idle = time.AfterFunc(backgroundLinger, p.stopIfEmpty)
	default:
		p.idle.Reset(backgroundLinger)
	}
}

func (p *poller) stopIfEmpty() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.empty() {
		return
	}
	p.stop.bell.ring()
	for _, b := range p.bells {
		b.close()
	}
	p.set, p.stop, p.bells = nil, nil, nil
}

// lendBell returns what a waiter needs to sleep in the kernel, or nil if enough do.
func (p *poller) lendBell() *bell {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.lent) >= p.limit {
		for _, b := range p.lent {
			b.recallIfIdle()
		}
		return nil
	}
	var b *bell
	if n := len(p.bells); n > 0 {
		b, p.bells = p.bells[n-1], p.bells[:n-1]
	} else if b, _ = newBell(); b == nil {
		return nil // out of descriptors; the waiter can still park
	}
	b.heard()
	p.lent = append(p.lent, b)
	return b
}

func (p *poller) returnBell(b *bell) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.lent, b)
	if p.lent = slices.Delete(p.lent, i, i+1); p.set == nil {
		b.close()
		return
	}
	p.bells = append(p.bells, b)
}
