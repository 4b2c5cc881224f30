package poll

import (
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/deadline"
)

const (
	// A crowd forms with this many overlapping waits, and up to twice as many lone
	// ones disperse it.
	crowdSize = 4

	// The relay ends after half to all of relayIdle without a new waiter. It does not
	// start within relayPause of work that nobody waited for.
	relayIdle  = 20 * time.Millisecond
	relayPause = time.Second
)

// A crowd tells whether parked waiters are coming and going in numbers. It is
// only a hint, so its updates may overwrite each other.
type crowd struct {
	entered atomic.Uint32
	score   atomic.Int32
}

func (c *crowd) enter() (ticket uint32) { return c.entered.Add(1) }

func (c *crowd) leave(ticket uint32) {
	switch score, overlapped := c.score.Load(), c.entered.Load() != ticket; {
	case overlapped && score < 2*crowdSize:
		c.score.Store(score + 1)
	case !overlapped && score > 0:
		c.score.Store(score - 1)
	}
}

func (c *crowd) formed() bool    { return c.score.Load() >= crowdSize }
func (c *crowd) dispersed() bool { return c.score.Load() == 0 }

// relay serves the set from Go's netpoller, for as long as there is a crowd.
//
// A thread that sleeps in the kernel can pass a waiter on only by waking another
// thread, while the netpoller lets one run this and then the waiters. But it can go
// unpolled while the application computes, which a peer's Reads must not suffer.
func (p *poller) relay() {
	defer p.crowd.score.Store(0)
	now := deadline.Now()
	if p.unattended.Swap(false) {
		p.pausedUntil = now + relayPause
	}
	if now < p.pausedUntil {
		return
	}
	// While the netpoller has the set, each event wakes it. So it only gets a copy.
	fd, err := unix.FcntlInt(uintptr(p.set.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true) // which makes NewFile register it
	set := os.NewFile(uintptr(fd), "epoll")
	defer set.Close()
	if set.SetReadDeadline(time.Now().Add(relayIdle)) != nil {
		return
	}
	p.relaying.Store(true)
	defer p.relaying.Store(false)

	var batch eventBatch
	entered := p.crowd.entered.Load()
	raw, _ := set.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(uintptr) bool {
		for !p.crowd.dispersed() && !p.unattended.Load() && !p.keeper.closed.Load() {
			events := p.set.pending(&batch)
			if len(events) == 0 {
				return false
			}
			p.set.serve(events)
			runtime.Gosched() // the woken go first, while events gather
			if later := deadline.Now(); later-now > relayIdle/2 {
				if entered == p.crowd.entered.Load() {
					break
				}
				entered = p.crowd.entered.Load()
				now, _ = later, set.SetReadDeadline(time.Now().Add(relayIdle))
			}
		}
		return true
	})
}
