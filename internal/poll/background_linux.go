package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/deadline"
)

// backgroundLinger keeps the background running between connections that follow
// each other.
const backgroundLinger = 100 * time.Millisecond

// background does the socket work that no caller is waiting to do. It exists
// only while there are sockets.
var background struct {
	mu      sync.Mutex // guards the fields below
	poller  *poller    // nil while stopped
	sockets int
	idle    deadline.Timer
}

// A poller is one goroutine that serves an epoll set. It sleeps in the kernel and
// not in Go's netpoller, which goes unpolled for milliseconds while the
// application computes.
type poller struct {
	set    *epoll
	bells  bells
	keeper keeper

	// These decide on the relay.
	crowd       crowd
	relaying    atomic.Bool
	unattended  atomic.Bool   // there has been work that nobody waits for
	pausedUntil time.Duration // the goroutine's own
}

// holdBackground returns the poller, which then runs until releaseBackground.
func holdBackground() (p *poller, err error) {
	background.mu.Lock()
	defer background.mu.Unlock()
	if background.poller == nil {
		if background.poller, err = startPoller(); err != nil {
			return nil, err
		}
	}
	background.sockets++
	return background.poller, nil
}

func releaseBackground() {
	background.mu.Lock()
	defer background.mu.Unlock()
	if background.sockets--; background.sockets == 0 {
		background.idle.Start(backgroundLinger, idleBackground{})
	}
}

// idleBackground stops the background, if it is still idle.
type idleBackground struct{}

func (idleBackground) Expire() {
	background.mu.Lock()
	defer background.mu.Unlock()
	switch p := background.poller; {
	case p == nil || background.sockets > 0:
	case p.bells.close():
		p.keeper.close()
		background.poller = nil
	default: // a waiter is still on its way out
		background.idle.Start(backgroundLinger, idleBackground{})
	}
}

func startPoller() (*poller, error) {
	set, err := newEpoll()
	if err != nil {
		return nil, err
	}
	// A goroutine that sleeps in the kernel keeps its thread, and for a while
	// its right to run Go code, so most of those rights are left to others.
	p := &poller{set: set, bells: make(bells, max(1, runtime.GOMAXPROCS(0)/2))}
	k := &p.keeper
	if k.timer, err = newTimer(); err != nil {
		set.close()
		return nil, err
	}
	k.source.fd, k.source.handler = int(k.timer), k
	k.source.watch(Readable)
	if err := set.add(&k.source); err != nil {
		k.timer.close()
		set.close()
		return nil, err
	}
	go p.run()
	return p, nil
}

func (p *poller) run() {
	var batch eventBatch
	for !p.keeper.closed.Load() {
		n, _ := unix.EpollWait(p.set.fd, batch[:], -1) // fails only with EINTR
		p.set.serve(batch[:max(n, 0)])
		if p.crowd.formed() {
			p.relay()
		}
	}
	p.keeper.timer.close()
	p.set.close()
}

// lendBell returns what a waiter needs to sleep in the kernel, or nil if enough
// do. The relay counts as one of them.
func (p *poller) lendBell(now time.Duration) *bell {
	if p.relaying.Load() {
		return p.bells[1:].lend(now)
	}
	return p.bells.lend(now)
}
