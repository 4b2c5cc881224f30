package poll

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/fifo"
)

// shortPerWorker is how many short turns are worth the waking of another thread.
const shortPerWorker = 4

// Help gives the turns that are due now, on the caller's goroutine, and does not
// wait. It is for a caller that polls, and so may leave the dispatcher no core.
func Help() {
	if p := current.Load(); p.acquire() {
		p.collect(p.set)
		p.help()
		p.release()
	}
}

func (p *poller) help() {
	if p.queued.Load() == 0 {
		return
	}
	p.runReady()
	p.runBacklog(Short)
	p.startWorkers()
}

// serve is the dispatcher's share of the work.
func (p *poller) serve() {
	p.startWorkers()
	p.runReady()
	p.startWorkers()
}

// enqueue adds s to a queue, unless it is in one. p.mu is held.
func (p *poller) enqueue(s *Socket, q *fifo.Queue[*Socket]) {
	if !s.queued {
		s.queued = true
		q.Push(s)
		p.queued.Add(1)
	}
}

// runNext gives a turn to the first socket of q, and reports whether there was one.
func (p *poller) runNext(q *fifo.Queue[*Socket], turn Turn) bool {
	p.mu.Lock()
	if q.Len() == 0 {
		p.mu.Unlock()
		return false
	}
	s := q.Pop()
	s.queued = false
	p.queued.Add(-1)
	p.mu.Unlock()

	if s.handler.Run(turn) {
		p.mu.Lock()
		p.enqueue(s, &p.backlog)
		p.mu.Unlock()
	}
	return true
}

// runReady serves the sockets that are ready now, and not those that follow them.
func (p *poller) runReady() {
	for n := p.queued.Load(); n > 0 && p.runNext(&p.ready, Short); {
		n--
	}
}

func (p *poller) runBacklog(turn Turn) { p.runNext(&p.backlog, turn) }

// startWorkers starts one for each socket of the backlog and each few that are ready.
func (p *poller) startWorkers() {
	if p.queued.Load() == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for range p.backlog.Len() + p.ready.Len()/shortPerWorker {
		if !p.startWorker() {
			break
		}
	}
}

// startWorker reports false if every core has one. p.mu is held.
func (p *poller) startWorker() bool {
	if p.workers >= p.workMax || !p.acquire() {
		return false
	}
	p.workers++
	go p.worker()
	return true
}

// work is a worker. It leaves further turns to the dispatcher, which Go's scheduler
// reaches only by polling the network: a goroutine that went on, or merely yielded,
// would keep it from doing so for 10 ms.
func (p *poller) work() {
	defer p.release()
	p.runReady()
	p.runBacklog(Long)
	p.mu.Lock()
	p.workers--
	p.mu.Unlock()
	if p.queued.Load() > 0 {
		one := uint64(1) // the counter is never read, and cannot fill up
		_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(p.wakeFD), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	}
}
