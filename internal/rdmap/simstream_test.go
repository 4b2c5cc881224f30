package rdmap_test

import (
	"io"
	"syscall"
)

// A socket is one end of a simulated TCP connection, with Linux's ways of ending.
type socket struct {
	peer     *socket
	capacity int // of each buffer

	out     []byte // written, and not yet at the peer
	unacked int    // at the peer, whose acknowledgement is on its way
	in      []byte

	written, carried int // in all

	shut, finLeft bool // the FIN follows out; it has reached the peer
	closed        bool
	finCame       bool
	resetComing   bool  // a RST is on its way here
	dead          bool  // it has come
	err           error // reported once
}

func connect(capacity int) (a, b *socket) {
	a, b = &socket{capacity: capacity}, &socket{capacity: capacity}
	a.peer, b.peer = b, a
	return a, b
}

func (s *socket) hungUp() bool { return s.finCame || s.dead }

func (s *socket) readable() bool { return len(s.in) > 0 || s.hungUp() }

func (s *socket) writable() bool { return len(s.out) < s.capacity || s.dead }

func (s *socket) takeError(otherwise error) error {
	if err := s.err; err != nil {
		s.err = nil
		return err
	}
	return otherwise
}

func (s *socket) read(b []byte) (int, error) {
	switch {
	case len(s.in) > 0:
		n := copy(b, s.in)
		s.in = s.in[n:]
		return n, nil
	case s.finCame:
		return 0, io.EOF
	case s.dead:
		return 0, s.takeError(io.EOF)
	}
	return 0, nil
}

func (s *socket) write(b []byte) (int, error) {
	if s.dead {
		return 0, s.takeError(syscall.EPIPE)
	}
	n := min(len(b), s.capacity-len(s.out))
	s.out, s.written = append(s.out, b[:n]...), s.written+n
	return n, nil
}

func (s *socket) outstanding() int {
	n := len(s.out) + s.unacked
	if s.shut && !s.finLeft {
		n++
	}
	return n
}

func (s *socket) close(reset bool) {
	if s.closed, s.shut = true, true; reset || len(s.in) > 0 {
		s.sendReset()
	}
}

func (s *socket) sendReset() { s.dead, s.peer.resetComing = true, true }

// carry moves up to n bytes to the peer, or else whatever else is on its way. It
// reports whether anything moved.
func (s *socket) carry(n int) bool {
	p := s.peer
	n = min(n, len(s.out), p.capacity-len(p.in))
	switch {
	case s.resetComing && !s.dead:
		if s.dead, s.err = true, syscall.ECONNRESET; s.finCame {
			s.err = syscall.EPIPE
		}
	case s.dead:
		return false
	case len(s.out) > 0 && (p.closed || p.dead):
		p.sendReset()
	case n > 0:
		p.in, s.out, s.unacked = append(p.in, s.out[:n]...), s.out[n:], s.unacked+n
		s.carried += n
		p.unacked = 0 // every segment acknowledges what its sender has
	case len(s.out) == 0 && s.shut && !s.finLeft:
		s.finLeft, p.finCame, p.unacked = true, !p.dead, 0
	case s.unacked > 0:
		s.unacked = 0
	default:
		return false
	}
	return true
}
