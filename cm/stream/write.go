package stream

import "github.com/warpcm/warpcm/transport"

const (
	// maxPiece is the most bytes for one data message. The reader learns of bytes only
	// from that message, so a longer one would keep it idle.
	maxPiece = 512 << 10

	// maxQueuedPieces bounds the send queue, where each takes two requests. The rest of
	// the queue is for grants, of which few are due before the peer has had the first.
	maxQueuedPieces = 128
	sendDepth       = 2*maxQueuedPieces + 64

	// largePiece is the size from which a piece is worth a system call of its own.
	largePiece = 64 << 10
)

// A sender counts the pieces of Writes that are in the QP's send queue.
type sender struct {
	cq            *transport.CQ // has a completion for each piece, whose ID is its length
	limit         int           // on bytes
	bytes, pieces int
	message       [messageSize]byte
}

func (s *sender) full() bool { return s.bytes == s.limit || s.pieces == maxQueuedPieces }

// count notes what has left the queue. A failure shows as the end of the QP.
func (s *sender) count(completions []transport.Completion) {
	for i := range completions {
		if n := int(completions[i].ID); n > 0 {
			s.bytes, s.pieces = s.bytes-n, s.pieces-1
		}
	}
}

// reap counts the pieces that have left so far.
func (s *sender) reap() {
	var completions [16]transport.Completion
	for n := len(completions); n == len(completions); {
		n = s.cq.Take(completions[:])
		s.count(completions[:n])
	}
}

// post queues a piece, and keeps no reference to it.
func (s *sender) post(qp *transport.QP, piece []byte, place transport.Remote) error {
	s.bytes, s.pieces = s.bytes+len(piece), s.pieces+1
	order.PutUint32(s.message[:], uint32(kindData|message(len(piece))))
	defer qp.CopyUnsent()
	return qp.PostSendAll(
		transport.SendWR{Op: transport.Write, Flags: transport.Unsignaled, Buf: piece, Remote: place},
		transport.SendWR{Op: transport.Send, ID: uint64(len(piece)), Buf: s.message[:]})
}

// Write sends b, and waits only while the peer has no room for it or the network is
// slow to take it. The bytes that it counts will arrive unless the connection fails, even
// if it returns an error for the rest. Concurrent Writes are not interleaved.
func (c *Conn) Write(b []byte) (total int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for {
		place, err := c.reserve(len(b) - total)
		if n := int(place.Length); n > 0 {
			if err = c.sender.post(c.qp, b[total:][:n], place); err == nil {
				total += n
			} else {
				c.abort(err)
			}
		}
		if err != nil {
			return total, c.opError("write", err)
		}
		if total == len(b) {
			return total, nil
		}
	}
}

// reserve waits until some of n bytes can be posted, and returns their place at the peer.
func (c *Conn) reserve(n int) (transport.Remote, error) {
	// The engine writes the first post after a poll at once, and gathers those that follow.
	s := &c.sender
	if n >= largePiece || s.full() {
		s.reap()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch err := c.writeError(); {
		case err != nil:
			return transport.Remote{}, err
		case c.writeDeadline.passed():
			return transport.Remote{}, errDeadline
		case n == 0:
			return transport.Remote{}, nil
		case s.full():
			var completions [16]transport.Completion
			s.count(c.waitOn(s.cq, completions[:]))
		case c.out.hasRoom():
			return c.out.claim(min(n, maxPiece, s.limit-s.bytes)), nil
		default:
			c.awaitingRoom = true
			c.awaitPeer()
			c.awaitingRoom = false
		}
	}
}

// writeError returns why no more can be written, or nil.
func (c *Conn) writeError() error {
	switch {
	case c.closed:
		return errClosed
	case c.writeClosed:
		return errWriteClosed
	case c.peerClosed:
		return errPeerClosed
	default:
		return c.ended
	}
}
