package poll

import "github.com/warpcm/warpcm/internal/fifo"

// shortPerWorker is how many short turns are worth the waking of another thread.
const shortPerWorker = 4

// Help gives the turns that are due now, on the caller's goroutine, and does not
// wait. It is for a caller that polls, and so may leave the dispatcher no core.
func Help() {
	if p := current.Load(); p.acquire() {
		p.collect(p.set)
		p.collectNetpoll()
		p.help()
		p.release()
	}
}

func (p *poller) help() {
	if p.queued.Load() == 0 {
		return
	}
	p.runReady()
	p.run(p.pop(&p.backlog), Short)
	p.startWorkers()
}

// serveFor is the leader's share of the work. Since it would otherwise sleep, it gives
// long turns to the sockets that serve its owner, until f is set. It reports false
// if it is to stop leading.
func (p *poller) serveFor(owner any, f *Flag) bool {
	for n := p.queued.Load(); n > 0; n-- {
		s := p.pop(&p.ready)
		if s == nil {
			s = p.pop(&p.backlog)
		}
		if s == nil {
			break
		}
		if f.IsSet() || !s.handler.Serves(owner) {
			p.run(s, Short)
			p.runReady()
			return false
		}
		p.startWorkers()
		p.run(s, Long)
	}
	return true
}

// enqueue adds s to a queue, unless it is in one. p.mu is held.
func (p *poller) enqueue(s *Socket, q *fifo.Queue[*Socket]) {
	if !s.queued {
		s.queued = true
		q.Push(s)
		p.queued.Add(1)
	}
}

// pop removes the first socket of a queue, or returns nil.
func (p *poller) pop(q *fifo.Queue[*Socket]) *Socket {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q.Len() == 0 {
		return nil
	}
	s := q.Pop()
	s.queued = false
	p.queued.Add(-1)
	return s
}

// run gives s a turn, and reports false if s is nil.
func (p *poller) run(s *Socket, turn Turn) bool {
	if s != nil && s.handler.Run(turn) {
		p.mu.Lock()
		p.enqueue(s, &p.backlog)
		p.mu.Unlock()
	}
	return s != nil
}

// runReady serves the sockets that are ready now, and not those that follow them.
func (p *poller) runReady() {
	for n := p.queued.Load(); n > 0 && p.run(p.pop(&p.ready), Short); {
		n--
	}
}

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

func (p *poller) hasWorkers() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.workers > 0
}

// startWorker reports false if every core has one. p.mu is held.
func (p *poller) startWorker() bool {
	if p.workers >= int(p.cores.Load()) || !p.acquire() {
		return false
	}
	p.workers++
	go p.worker()
	return true
}

// work is a worker, which gives turns while any are due.
//
// Go's scheduler polls the application's own sockets only when a core has nothing to
// run. So if every core has a worker, each ends after its turn, and leaves it to the
// dispatcher to start another.
func (p *poller) work() {
	defer p.release()
	for more := true; more; {
		p.runReady()
		if p.run(p.pop(&p.backlog), Long) {
			p.collect(p.set)
			p.collectNetpoll()
		}
		p.mu.Lock()
		if more = p.queued.Load() > 0 && p.workers < int(p.cores.Load()); !more {
			p.workers--
		}
		p.mu.Unlock()
	}
	if p.queued.Load() > 0 {
		p.wake()
	}
}
