package poll

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// kernelSleep is how long a waiter may sleep in the kernel with nothing
// happening, if another wants its place. A timeout on every sleep would cost
// a tenth of the latency.
const kernelSleep = 20 * time.Millisecond

// A bell wakes a goroutine that sleeps in the kernel, and is its right to sleep
// there. It may ring for no reason.
type bell struct {
	// lastHeard is free, recalled, or the time when its holder last had work.
	lastHeard atomic.Int64

	// The context that rings it; only the holder touches these.
	done   <-chan struct{}
	detach func() bool

	mu   sync.Mutex // guards changes of the fields below, and keeps fd open during a ring
	fd   int        // an eventfd, made for the first holder
	open bool
}

const (
	free     = 0
	recalled = -1
)

// bells are all that a poller has to lend.
type bells []bell

// lend returns a bell, or nil if all are out. It then asks any holder that has
// been idle to give its bell back and park.
func (all bells) lend(now time.Duration) *bell {
	for i := range all {
		if b := &all[i]; b.lastHeard.Load() == free && b.lastHeard.CompareAndSwap(free, int64(now)) {
			if b.open || b.make() {
				return b
			}
			b.giveBack()
			return nil // out of descriptors; the waiter can still park
		}
	}
	for i := range all {
		b := &all[i]
		if last := b.lastHeard.Load(); last > 0 && now-time.Duration(last) > kernelSleep && b.lastHeard.CompareAndSwap(last, recalled) {
			b.ring()
		}
	}
	return nil
}

// close closes the bells for good, unless one is out.
func (all bells) close() bool {
	for i := range all {
		if !all[i].lastHeard.CompareAndSwap(free, recalled) {
			for j := range i {
				all[j].giveBack()
			}
			return false
		}
	}
	for i := range all {
		all[i].close()
	}
	return true
}

func (b *bell) make() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	b.fd, b.open = fd, err == nil
	return b.open
}

func (b *bell) giveBack()               { b.lastHeard.Store(free) }
func (b *bell) heard(now time.Duration) { b.lastHeard.Store(int64(now)) }
func (b *bell) recalled() bool          { return b.lastHeard.Load() == recalled }

func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open {
		count := [8]byte{3: 1}            // small, and not 0, in either byte order
		_, _ = unix.Write(b.fd, count[:]) // fails only if it is ringing already
	}
}

func (b *bell) silence() {
	var count [8]byte
	_, _ = unix.Read(b.fd, count[:]) // fails only if it is silent already
}

// follow makes the bell ring when ctx ends. The arrangement outlasts the wait,
// so that a loop that waits with one context allocates nothing.
func (b *bell) follow(ctx context.Context) {
	done := ctx.Done()
	if done == nil || done == b.done {
		return
	}
	if b.detach != nil {
		b.detach()
	}
	b.done, b.detach = done, context.AfterFunc(ctx, b.ring)
}

func (b *bell) close() {
	if b.detach != nil {
		b.detach()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open {
		b.open = false
		_ = unix.Close(b.fd)
	}
}
