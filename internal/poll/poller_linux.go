package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/fifo"
)

// The ids of the members of epoll sets that are not sockets.
const (
	wakeID int32 = -1 - iota
	busySetID
	leaseID
	leaderTimerID
	dispatcherTimerID
	mainSetID
)

// A poller is the process's epoll sets, and the queues of sockets that are due a turn.
//
//	the dispatcher sleeps on ─▶ its set: its timer, and ─┐ (muted while a caller leads)
//	a leader sleeps on ───────▶ the main set ◀───────────┘
//	                            sockets, wakeFD, the leader's and the lease's timers, and ─┐
//	a spinner polls ──────────▶ the busy set ◀─────────────────(muted during the lease) ───┘
//	Go's netpoller watches ───▶ the netpoll set
type poller struct {
	fds        descriptors
	set        epoll   // the main set
	wakeFD     int     // an eventfd in the main set
	dispatcher sleeper // its set holds the main set, which a leader mutes there
	leadership leadership
	busy       busySet
	netpoll    netpollSet

	worker, waker func() // work and wake, kept so that using them allocates nothing

	cores  atomic.Int32 // GOMAXPROCS, as last seen
	users  atomic.Int32 // see acquire
	queued atomic.Int32 // the length of ready and backlog together

	// wokenTasks counts the wakings of callers of Drive, until the dispatcher has found
	// no more to wake. Meanwhile nobody leads, since those callers need the thread.
	wokenTasks atomic.Uint32

	mu      sync.Mutex        // guards the fields below, and each socket's place
	sockets map[int32]*Socket // by an id, since descriptors are reused while old events are in flight
	lastID  int32
	ready   fifo.Queue[*Socket] // due a short turn
	backlog fifo.Queue[*Socket] // due a long turn
	workers int
}

func startPoller() (*poller, error) {
	p := &poller{sockets: map[int32]*Socket{}}
	fds, leader, dispatcher := &p.fds, &p.leadership.sleeper, &p.dispatcher
	p.set, dispatcher.set = fds.newEpoll(), fds.newEpoll()
	p.wakeFD = fds.newEventFD(p.set, wakeID)
	leader.set, leader.timer = p.set, fds.newTimer(p.set, leaderTimerID)
	dispatcher.timer = fds.newTimer(dispatcher.set, dispatcherTimerID)
	if fds.add(dispatcher.set, int(p.set), unix.EPOLLIN, mainSetID); fds.err != nil {
		fds.close()
		return nil, fds.err
	}
	p.worker, p.waker = p.work, p.wake
	p.users.Store(2)
	p.countCores()
	return p, nil
}

func (p *poller) close() {
	p.fds.close()
	p.busy.fds.close()
	p.netpoll.close()
	p.leadership.unfollow()
}

// dispatch is the goroutine that serves the sockets while no caller does.
func (p *poller) dispatch() {
	defer p.release()
	for l := &p.leadership; current.Load() == p; {
		if p.cores.Load() == 1 { // no timer will have it counted again
			p.countCores()
		}
		// While callers lead or workers run, it keeps no P. The runtime's monitor would take
		// that back, and then wake every 20 µs to look for more.
		for _, e := range p.dispatcher.sleep(p.cores.Load() > 1 && !l.taken.Swap(false) && !p.hasWorkers()) {
			if e.Fd == dispatcherTimerID {
				p.endKeeping(&p.dispatcher)
			} else {
				p.collectMain()
			}
		}
		p.serveReady()
		p.yieldToTasks()
	}
}

// collectMain is the dispatcher's look at the main set.
func (p *poller) collectMain() {
	if l := &p.leadership; p.collect(p.set) && l.mu.TryLock() { // else the wake-up is the leader's
		p.clearWake()
		l.mu.Unlock()
	}
}

// yieldToTasks lets the callers of Drive that have been woken run on the dispatcher's
// thread, and then looks for more. If it slept at once, another thread would have to be
// woken for them, and its own again for the answer to each.
func (p *poller) yieldToTasks() {
	for n := p.wokenTasks.Load(); n != 0; n = p.wokenTasks.Load() {
		runtime.Gosched()
		p.collectMain()
		p.serveReady()
		p.wokenTasks.CompareAndSwap(n, 0)
	}
}

// serveReady is a dispatcher's share of the work.
func (p *poller) serveReady() {
	p.startWorkers()
	p.runReady()
	p.startWorkers()
}

func (p *poller) endKeeping(s *sleeper) {
	s.keeping.Store(false)
	p.countCores()
}

func (p *poller) countCores() { p.cores.Store(int32(runtime.GOMAXPROCS(0))) }

// wake ends the sleep of the leader or, if there is none, of the dispatcher. It
// lasts until one of them calls clearWake, with the leadership.
func (p *poller) wake() {
	if p.acquire() {
		p.eventfdCall(unix.SYS_WRITE)
		p.release()
	}
}

func (p *poller) clearWake() { p.eventfdCall(unix.SYS_READ) }

func (p *poller) eventfdCall(number uintptr) {
	count := uint64(1)
	_, _, _ = syscall.RawSyscall(number, uintptr(p.wakeFD), uintptr(unsafe.Pointer(&count)), unsafe.Sizeof(count)) // fails only if there is nothing to do
}

// collect reports what has happened in a set, without waiting.
func (p *poller) collect(set epoll) (woken bool) {
	var batch eventBatch
	return p.report(Pending(int(set), batch[:]))
}

// report passes events to their sockets, and queues those. It returns whether one was a wake-up.
func (p *poller) report(events []unix.EpollEvent) (woken bool) {
	for _, e := range events {
		switch {
		case e.Fd == wakeID:
			woken = true
		case e.Fd == leaseID:
			p.endLease()
		case e.Fd == leaderTimerID:
			p.endKeeping(&p.leadership.sleeper)
		case e.Fd != busySetID:
			p.mu.Lock()
			if s := p.sockets[e.Fd]; s != nil && s.notify(readinessOf(e.Events)) {
				p.enqueue(s, &p.ready)
			}
			p.mu.Unlock()
		case p.busy.open.Load():
			p.collect(p.busy.set)
		}
	}
	return woken
}
