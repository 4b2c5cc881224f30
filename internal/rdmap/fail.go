package rdmap

import (
	"errors"
	"slices"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/wire"
)

// This file is about requests that are known to be bad, and fail when their turn
// comes. An adapter finds a bad local key at that point (RFC 5040, section 7).

// FailBuffers sets Failure in each request that has yet to use a buffer that match picks.
func (c *Conn) FailBuffers(match func([]byte) bool, err *cmerr.Error) {
	c.rq.posted.FailBuffers(match, err)
	c.sq.unsent.FailBuffers(match, err)
	c.rq.current.failBuffers(match, err)
	for i := range c.sq.responses.Len() {
		c.sq.responses.At(i).work.failBuffers(match, err)
	}
}

// FailBuffers is like [Conn.FailBuffers], for the requests in the list.
func (l *List) FailBuffers(match func([]byte) bool, err *cmerr.Error) {
	for w := l.first; w != nil; w = w.next {
		w.failBuffers(match, err)
	}
}

func (w *Work) failBuffers(match func([]byte) bool, err *cmerr.Error) {
	if w == nil || w.Failure != nil {
		return
	}
	if v := &w.data; len(v.head) > 0 && match(v.head) || slices.ContainsFunc(v.list[v.next:], match) {
		w.Failure = err
	}
}

// failedInTurn reports whether w, which is in the send queue and whose turn has come, has
// a Failure. If so the connection has ended, and w has completed.
func (c *Conn) failedInTurn(w *Work) bool {
	if w == nil || w.Failure == nil {
		return false
	}
	w.Err = w.Failure
	if errors.Is(w.Failure, ErrCut) {
		c.host.Release()
		c.Abort(ErrCut)
	} else {
		c.terminateForFault(c.failureError(w))
	}
	return true
}

// failReceiveInTurn fails w, which has a Failure, for the message that has reached it.
func (c *Conn) failReceiveInTurn(w *Work, segment []byte) {
	c.failReceive(w, w.Failure, c.failureError(w), wire.Malformed, segment)
}

func (c *Conn) failureError(w *Work) *cmerr.Error {
	return c.terminateError(wire.Malformed, "a work request failed: %v", w.Failure)
}
