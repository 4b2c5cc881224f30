package poll

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A detachment is the one busy socket that is in no epoll set, because a spinner keeps reading
// it anyway. Telling a set of each packet would cost a small message a fifteenth of its time.
//
// The socket goes back when the lease ends, when it has to wait for room, or when Spin is called
// twice with no read of it in between. The set then reports whatever it is ready for.
type detachment struct {
	socket  atomic.Pointer[Socket] // or nil; busySet.mu guards changes
	read    atomic.Bool            // it has been read since the last Spin
	allowed atomic.Bool            // once for each renewal of the lease: a short spin, or sockets that take turns, would lose by it
	failed  bool                   // it could not be put back; busySet.mu guards this
}

// ReadBySpinner says that a caller of [Spin] is about to read the socket without waiting to
// be told that it is readable. The socket must be served, and must not be waiting for room.
func (s *Socket) ReadBySpinner() {
	b := &s.poller.busy
	switch d := &b.detached; {
	case d.socket.Load() == s:
		d.read.Store(true)
	case s.busy && d.allowed.Load():
		b.mu.Lock()
		defer b.mu.Unlock()
		if d.allowed.Swap(false) && d.socket.CompareAndSwap(nil, s) {
			d.read.Store(true)
			_ = b.set.control(unix.EPOLL_CTL_DEL, s.fd, 0, 0) // removing a member cannot fail
		}
	}
}

// reattachIfUnread is part of each Spin.
func (p *poller) reattachIfUnread() {
	if b := &p.busy; b.detached.socket.Load() != nil && !b.detached.read.Swap(false) {
		b.mu.Lock()
		defer b.mu.Unlock()
		p.reattach()
	}
}

// reattachNow puts s back if it is detached.
func (s *Socket) reattachNow() {
	if b := &s.poller.busy; b.detached.socket.Load() == s {
		b.mu.Lock()
		defer b.mu.Unlock()
		s.poller.reattach()
	}
}

// forgetDetached keeps s, which is being closed, from being put back.
func (s *Socket) forgetDetached() {
	if b := &s.poller.busy; b.detached.socket.Load() == s {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.detached.socket.CompareAndSwap(s, nil)
	}
}

// reattach puts the detached socket back, if there is one. busySet.mu is held.
func (p *poller) reattach() {
	b := &p.busy
	s := b.detached.socket.Load()
	if s == nil {
		return
	}
	if b.set.control(unix.EPOLL_CTL_ADD, s.fd, eventsFor(b.detached.failed), s.id) == nil {
		b.detached.socket.Store(nil)
		b.detached.failed = false
		return
	}
	// The kernel is short of memory, or the user of epoll watches. Until that
	// passes, the socket gets a turn and another try at the end of each lease time.
	b.detached.failed = true
	b.timer.set(leaseTime)
	s.handler.Notify(Readable | Writable)
	s.Schedule(Short)
}
