package poll

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// promptLoans is how many loans end at once after [Source.ExpectUnattended].
const promptLoans = 1000

// A Source is what a caller waits on: a socket, or a group's set of sockets.
//
// The background serves it, until a caller that would otherwise sleep borrows
// it. The caller mutes it in its epoll set and polls it itself.
//
// A caller that got what it waited for usually answers and waits again, so it
// keeps the source muted for a moment: otherwise a quick reply would wake the
// background. It does not if anyone else is likely to need the source.
type Source struct {
	// These do not change once anybody can wait on the source.
	fd      int
	handler Handler
	poller  *poller
	group   *Group // that it is a member of, or the whole of; or nil
	demand  *demand

	interest atomic.Uint32        // the Readiness that the handler wants
	retired  atomic.Bool          // the descriptor is closed, or about to be
	sleeper  atomic.Pointer[bell] // rings the borrower out of the kernel; nil unless it is there

	mu       sync.Mutex // guards the fields below
	set      *epoll     // nil while it is in none
	id       int32
	entered  bool      // the kernel has it in the set
	armed    Readiness // what the set watches for, if so
	engine   Engine    // of a socket that is served; only those leave the kernel's set for a time
	muted    bool
	borrowed bool
	kept     bool // it is on the keeper's list
	visited  bool // a caller has been here since the keeper's last sweep
}

// demand tells whether others need a source while its last borrower is away. A
// group and its members have one between them.
type demand struct {
	parked atomic.Int32 // waiters that rely on others to do the work
	prompt atomic.Int32 // loans that are still to end at once
	shared atomic.Bool  // all loans end at once
}

// pressing is asked at the end of each loan.
func (d *demand) pressing() bool {
	if d.prompt.Load() > 0 {
		d.prompt.Add(-1)
		return true
	}
	return d.parked.Load() > 0 || d.shared.Load()
}

func (s *Source) wants() Readiness { return Readiness(s.interest.Load()) }

// watch changes the interest. Its calls do not overlap.
func (s *Source) watch(interest Readiness) {
	if s.wants() == interest {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interest.Store(uint32(interest))
	s.arm()
	s.interrupt()
}

func (s *Source) retire() {
	s.retired.Store(true)
	s.interrupt()
}

func (s *Source) interrupt() {
	if b := s.sleeper.Load(); b != nil {
		b.ring()
	}
}

// arm brings the set in line with the source's state.
func (s *Source) arm() {
	want := s.wants()
	if s.muted {
		want = 0
	}
	switch {
	case s.set == nil:
	case s.entered && want != s.armed:
		s.armed = want
		_ = s.set.control(unix.EPOLL_CTL_MOD, s) // changing a member allocates nothing, and cannot fail
	case !s.entered && !s.muted:
		if err := s.set.enter(s); err != nil {
			go s.engine.Lost(err)
		}
	}
}

// direct returns what a caller borrows to wait on s. For a group of one that is
// the member, which saves a level of epoll.
func (s *Source) direct() *Source {
	if s.group != nil {
		if only := s.group.only.Load(); only != nil {
			return only
		}
	}
	return s
}

// whole reports whether s has all the work that a waiter on it may need.
func (s *Source) whole() bool {
	return s.group == nil || s == s.group.only.Load() || s == s.group.all.Load()
}

func (s *Source) borrow() bool {
	s.mu.Lock()
	lent := !s.borrowed && !s.retired.Load()
	if lent {
		s.borrowed, s.visited = true, true
		switch {
		case !s.muted:
			s.muted = true
			s.arm()
		case s.entered && s.engine != nil:
			// A caller that is back will probably stay. Even for a muted socket, epoll
			// costs each packet a lock, and wakes the background for a FIN.
			s.set.leave(s)
		}
	}
	s.mu.Unlock()
	return lent
}

// giveBack ends a loan. If the caller is expected back soon, the source stays
// muted until the keeper finds that it has stayed away.
func (s *Source) giveBack(soon bool) {
	s.mu.Lock()
	s.borrowed, s.visited = false, true
	keep := !s.demand.pressing() && soon && s.set != nil && s.whole()
	list := keep && !s.kept
	if s.kept = s.kept || keep; !keep {
		s.unmute()
	}
	s.mu.Unlock()
	if list {
		s.poller.keeper.add(s)
	}
}

// inspect is the keeper's visit. It reports whether another is needed.
func (s *Source) inspect() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept, s.visited = s.visited && s.muted && s.set != nil, false; !s.kept {
		s.unmute()
	}
	return s.kept
}

// unmute returns the source to the background, unless a caller is at it now.
func (s *Source) unmute() {
	if !s.borrowed {
		s.muted = false
		s.arm()
	}
}

func (s *Source) reclaim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unmute()
}

// reclaimAll takes back whatever a caller has kept of s.
func (s *Source) reclaimAll() {
	s.reclaim()
	if only := s.direct(); only != s {
		only.reclaim()
	}
}

// ExpectUnattended says that there will be work that no caller waits for, such
// as a peer's Reads, which must not sit behind a kept source. s may be nil.
func (s *Source) ExpectUnattended() {
	if s != nil {
		s.demand.prompt.Store(promptLoans)
		s.reclaimAll()
		if !s.poller.unattended.Load() {
			s.poller.unattended.Store(true)
		}
	}
}
