package transport

import "github.com/warpcm/warpcm/internal/poll"

// fallbackMSS fits IPv6's smallest MTU, with TCP timestamps. It stands in where
// the real one cannot be had.
const fallbackMSS = 1208

// A link is a QP's socket. None of its methods waits for the network. There is
// at most one read and one write at a time, and neither during or after close.
type link interface {
	// Read returns 0 if there is nothing yet, and fails with io.EOF or the
	// connection's error.
	Read(b []byte) (int, error)
	// Write returns how much there was room for. After 0, the next write has the
	// same bytes.
	Write(b []byte) (int, error)
	// Watch has QP.ready called for as long as the socket is ready in one of
	// these ways.
	Watch(interest poll.Readiness)
	mss() int
	closeWrite()
	// delivered reports, after closeWrite, whether the peer's TCP has
	// acknowledged every byte, as far as can be told.
	delivered() bool
	close(reset bool)
}
