package poll

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/deadline"
)

const (
	// A crowd forms with this many overlapping waits, each ending within crowdGap
	// of the last. It takes up to twice as many lone ones to disperse it.
	crowdSize = 8
	crowdGap  = time.Millisecond

	// relayLimit is how long the relay may go without running, for want of work
	// or because nothing polls Go's netpoller, before the background takes over.
	relayLimit = 2 * time.Millisecond
)

// A crowd tells whether parked waiters are coming and going in numbers. It is
// only a hint, so its updates may overwrite each other.
type crowd struct {
	entered  atomic.Uint32
	lastLeft atomic.Int64
	score    atomic.Int32
}

func (c *crowd) enter() (ticket uint32) { return c.entered.Add(1) }

func (c *crowd) leave(ticket uint32) {
	now, score := int64(deadline.Now()), c.score.Load()
	switch {
	case now-c.lastLeft.Swap(now) > int64(crowdGap):
		score /= 2
	case c.entered.Load() != ticket:
		score = min(score+1, 2*crowdSize)
	default:
		score = max(score-1, 0)
	}
	c.score.Store(score)
}

func (c *crowd) formed() bool    { return c.score.Load() >= crowdSize }
func (c *crowd) dispersed() bool { return c.score.Load() == 0 }

// delegate has a relay serve the set for as long as there is a crowd.
//
// A thread that sleeps in the kernel can pass a waiter on only by waking another
// thread. The relay sleeps in Go's netpoller, so one thread runs it and then the
// waiters that it has woken. The background stands by, behind a timer.
func (p *poller) delegate() {
	defer p.crowd.score.Store(0)
	watchdog, err := newTimer()
	if err != nil {
		return // the background can do the work itself
	}
	defer watchdog.close()
	// While the netpoller has the set, each event wakes it too. So it gets a copy, for now.
	fd, err := unix.FcntlInt(uintptr(p.set.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true) // which makes NewFile register it
	set := os.NewFile(uintptr(fd), "epoll")

	p.relaying.Store(true)
	watchdog.set(relayLimit)
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.relay(set, watchdog)
		watchdog.set(atOnce)
	}()
	watchdog.wait()
	p.relaying.Store(false)
	set.Close()
	<-done
}

func (p *poller) relay(set *os.File, watchdog timer) {
	var (
		batch eventBatch
		fed   = deadline.Now()
	)
	raw, _ := set.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(uintptr) bool {
		for p.relaying.Load() && !p.crowd.dispersed() && !p.keeper.closed.Load() {
			if now := deadline.Now(); now-fed > relayLimit/4 {
				fed = now
				watchdog.set(relayLimit)
			}
			events := p.set.pending(&batch)
			if len(events) == 0 {
				return false
			}
			p.set.serve(events)
		}
		return true
	})
}
