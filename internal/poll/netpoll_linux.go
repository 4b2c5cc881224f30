package poll

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A netpollSet holds the sockets of the mode [Netpoll]. It is in no other set of ours. A goroutine
// waits for it in Go's netpoller, so a thread that runs out of goroutines finds the socket's
// work itself, where the dispatcher's thread would have to be woken and then wake it.
type netpollSet struct {
	open atomic.Bool // the fields below are set, and never change again

	mu   sync.Mutex // guards opening
	set  epoll
	file *os.File // owns set
}

// openNetpollSet returns the set, which is made for its first socket.
func (p *poller) openNetpollSet() (epoll, error) {
	n := &p.netpoll
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open.Load() {
		return n.set, nil
	}
	var fds descriptors
	set := fds.newEpoll()
	if fds.err != nil {
		return 0, fds.err
	}
	_ = unix.SetNonblock(int(set), true) // it cannot fail, and makes NewFile use the netpoller
	file := os.NewFile(uintptr(set), "epoll")
	if err := file.SetReadDeadline(time.Time{}); err != nil { // the netpoller has refused it
		_ = file.Close()
		return 0, err
	}
	n.set, n.file = set, file
	n.open.Store(true)
	p.acquire() // the caller's socket keeps p alive
	go p.dispatchNetpoll()
	return set, nil
}

// dispatchNetpoll is the dispatcher of the netpoll set. It runs until stop.
func (p *poller) dispatchNetpoll() {
	defer p.release()
	raw, _ := p.netpoll.file.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(uintptr) (done bool) {
		var batch eventBatch
		for more := true; more; { // the netpoller reports only new events
			events := Pending(int(p.netpoll.set), batch[:])
			more = len(events) == len(batch)
			p.report(events)
			p.serveReady()
		}
		return false
	})
}

// collectNetpoll is for a goroutine that keeps a thread from going to the netpoller.
func (p *poller) collectNetpoll() {
	if p.netpoll.open.Load() {
		p.collect(p.netpoll.set)
	}
}

func (n *netpollSet) stop() {
	if n.open.Load() {
		_ = n.file.SetReadDeadline(time.Now()) // it has worked before
	}
}

func (n *netpollSet) close() {
	if n.open.Load() {
		_ = n.file.Close()
	}
}
