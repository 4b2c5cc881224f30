package transport

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// reclaimTick is how often the background checks whether a caller that
	// kept a source has stayed away.
	reclaimTick = time.Millisecond

	// promptLoans is how many loans end at once after a peer's Read.
	promptLoans = 1000
)

// A source is a descriptor in an epoll set: a socket, or a CQ's set of sockets.
//
// The background serves it, until a caller that would otherwise sleep borrows
// it. The caller mutes it in the background's set and polls it itself, so that
// the kernel wakes just the thread that wants the data.
//
// A caller that got what it waited for usually answers and waits again, so it
// keeps the source muted for a moment: otherwise a quick reply would wake the
// background. It does not if anyone else is likely to need the source.
type source struct {
	fd     int
	target interface{ ready(readiness) }
	set    *epoll
	id     int32

	mu       sync.Mutex // guards the fields below
	interest readiness  // what the target wants
	armed    readiness  // what the set watches for
	muted    bool
	retired  bool // the descriptor is closed, or about to be
	borrowed bool
	sleeper  *bell // rings the borrower out of the kernel; nil unless it is there

	parked int  // waiters that rely on others to do the work
	prompt int  // loans that are still to end at once
	shared bool // waiters elsewhere rely on the source, so all loans end at once

	// reclaim unmutes a source that a caller has kept.
	reclaim    *time.Timer
	reclaiming bool // the timer is running
	visited    bool // a caller has been here since the last tick
}

func (s *source) watch(interest readiness) {
	s.mu.Lock()
	if s.interest != interest {
		s.interest = interest
		s.arm()
		s.interrupt()
	}
	s.mu.Unlock()
}

func (s *source) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = true
	stopTimer(s.reclaim)
	s.interrupt()
}

func (s *source) interrupt() {
	if s.sleeper != nil {
		s.sleeper.ring()
	}
}

// arm brings the set in line with the source's state.
func (s *source) arm() {
	want := s.interest
	if s.muted {
		want = 0
	}
	if want != s.armed && !s.retired {
		s.armed = want
		_ = s.set.control(unix.EPOLL_CTL_MOD, s) // changing a member allocates nothing, and cannot fail
	}
}

func (s *source) borrow() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.borrowed || s.retired {
		return false
	}
	s.borrowed, s.muted = true, true
	s.arm()
	return true
}

// giveBack ends a loan. If the caller is expected back soon, the source stays
// muted until it has been away for a whole tick.
func (s *source) giveBack(soon bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.borrowed, s.visited = false, true
	s.prompt = max(s.prompt-1, 0)
	switch {
	case !soon || s.parked > 0 || s.prompt > 0 || s.shared:
		s.unmute()
	case s.reclaiming || s.retired:
	case s.reclaim == nil:
		s.reclaiming, s.reclaim = true, time.AfterFunc(reclaimTick, s.tick)
	default:
		s.reclaiming = true
		s.reclaim.Reset(reclaimTick)
	}
}

func (s *source) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.borrowed || s.retired:
		s.reclaiming = false
	case s.visited:
		s.visited = false
		s.reclaim.Reset(reclaimTick)
	default:
		s.reclaiming = false
		s.unmute()
	}
}

// unmute returns the source to the background, unless a caller is at it now.
func (s *source) unmute() {
	if !s.borrowed {
		s.muted = false
		s.arm()
	}
}

// expectUnattended says that there will be work that no caller waits for, such
// as a peer's Reads, which must not sit behind a kept source. It may be nil.
func (s *source) expectUnattended() {
	if s != nil {
		s.mu.Lock()
		s.prompt = promptLoans
		s.unmute()
		s.mu.Unlock()
	}
}

func (s *source) share() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared = true
}

// countParked adds n to the waiters that are parked.
func (s *source) countParked(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.parked += n; n > 0 {
		s.unmute()
	}
}
