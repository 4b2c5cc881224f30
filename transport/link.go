package transport

import "errors"

// A readiness is a set of things that a socket is ready for.
type readiness uint8

const (
	readable readiness = 1 << iota
	writable
	hangup // the peer has closed, or the connection has failed
)

// errAgain is the result of a read or write that would have to wait.
var errAgain = errors.New("the socket is not ready")

// fallbackMSS fits IPv6's smallest MTU, with TCP timestamps. It stands in where
// the real one cannot be had.
const fallbackMSS = 1208

// A link is a QP's socket. None of its methods waits for the network. There is
// at most one read and one write at a time, and neither during or after close.
type link interface {
	// read fails with errAgain, io.EOF or the connection's error.
	read(b []byte) (int, error)
	// write fails with errAgain or the connection's error. After errAgain,
	// the next write has the same bytes.
	write(b []byte) (int, error)
	// watch has QP.ready called for as long as the socket is ready in one of
	// these ways.
	watch(interest readiness)
	mss() int
	closeWrite()
	// delivered reports, after closeWrite, whether the peer's TCP has
	// acknowledged every byte, as far as can be told.
	delivered() bool
	close(reset bool)
}
