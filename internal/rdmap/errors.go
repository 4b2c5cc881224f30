package rdmap

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
)

// The two orderly ends of a connection, and the error of a Read that it does not allow.
var (
	ErrClosed     = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the connection was closed by this side")
	ErrPeerClosed = &cmerr.Error{Code: cmerr.Closed, Phase: cmerr.PhaseData, Message: "the peer closed the connection", Err: io.EOF}
	ErrNoORD      = Invalid("Reads and atomics are not possible on this connection: its ORD is 0")
)

// ErrCut ends a connection that is reset on purpose, to imitate its loss.
var ErrCut = cmerr.New(cmerr.Reset, cmerr.PhaseData, "the connection was cut")

// ErrNotReading is in the chain of a timeout that a live peer has caused.
var ErrNotReading = errors.New("the peer is not reading")

// Invalid returns the error for a caller's mistake.
func Invalid(format string, args ...any) *cmerr.Error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseData, format, args...)
}

// failure returns an error that ends the connection, naming the peer if it is known.
func (c *Conn) failure(code cmerr.Code, format string, args ...any) *cmerr.Error {
	err := cmerr.New(code, cmerr.PhaseData, format, args...)
	if c.peer.IsValid() {
		err.Message = fmt.Sprintf("%v: %s", c.peer, err.Message)
	}
	return err
}

// explain says what the error of a read or a write means for the connection.
func (c *Conn) explain(err error) *cmerr.Error {
	// EPIPE means that our own output drew a reset after the peer's FIN.
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, io.ErrClosedPipe) {
		return ErrPeerClosed
	}
	switch cmerr.CodeOf(err) {
	case cmerr.Timeout, cmerr.Unreachable, cmerr.NoRoute: // TCP reports an ICMP error only when it gives up
		if c.peerNotReading() {
			return blameReader(c.failure(cmerr.Timeout, "the dead-peer limit has passed (%w)", err))
		}
		return c.failure(cmerr.Timeout, "the peer stopped answering: %w", err)
	default:
		return c.failure(cmerr.Reset, "the connection broke: %w", err)
	}
}

func (c *Conn) peerNotReading() bool {
	return c.Started() && c.closing.state != closed && c.host.PeerNotReading()
}

// explainWait adds to the error that ends a wait for the peer, if that is a timeout and
// the peer is not reading.
func (c *Conn) explainWait(err *cmerr.Error) *cmerr.Error {
	if err.Code == cmerr.Timeout && c.peerNotReading() {
		return blameReader(err)
	}
	return err
}

func blameReader(timeout *cmerr.Error) *cmerr.Error {
	e := *timeout
	e.Message += ": " + ErrNotReading.Error()
	e.Err = errors.Join(timeout, ErrNotReading)
	return &e
}
