package transport

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A bell wakes a goroutine that sleeps in the kernel. It may ring for no reason.
type bell struct {
	fd int // an eventfd

	// The context that rings it; only the bell's holder touches these.
	done   <-chan struct{}
	detach func() bool

	lastHeard atomic.Int64 // when its holder last had work, since epoch; 0 once it is recalled

	mu     sync.Mutex // guards closed, and keeps fd open during a ring
	closed bool
}

func newBell() (*bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &bell{fd: fd}, nil
}

func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		count := [8]byte{3: 1}            // small, and not 0, in either byte order
		_, _ = unix.Write(b.fd, count[:]) // fails only if it is ringing already
	}
}

func (b *bell) silence() {
	var count [8]byte
	_, _ = unix.Read(b.fd, count[:]) // fails only if it is silent already
}

// kernelSleep is how long a waiter may sleep in the kernel with nothing
// happening, if another wants its place. A timeout on every sleep would cost
// a tenth of the latency.
const kernelSleep = 20 * time.Millisecond

func (b *bell) heard() { b.lastHeard.Store(int64(time.Since(epoch))) }

func (b *bell) recalled() bool { return b.lastHeard.Load() == 0 }

// recallIfIdle asks an idle holder to give the bell back and park.
func (b *bell) recallIfIdle() {
	last := b.lastHeard.Load()
	if last != 0 && time.Since(epoch)-time.Duration(last) > kernelSleep && b.lastHeard.CompareAndSwap(last, 0) {
		b.ring()
	}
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
	b.closed = true
	_ = unix.Close(b.fd)
}
