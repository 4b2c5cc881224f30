package local

import (
	"context"
	"io"
	"time"

	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
)

// This file closes the sockets of handshakes that have failed. No caller waits.

const (
	// withdrawTime is how long a request that has been given up waits for its
	// reply. Linux replies when its program accepts, which is usually at once.
	withdrawTime = 2 * time.Second

	// acceptTime is how long a peer is given to accept a new TCP connection. Linux's
	// siw loses its listener if one ends before its worker has accepted it.
	acceptTime = time.Second

	// A socket that has sent a reject or a Terminate waits this long for the
	// peer's close. At most so many wait at once; the rest close right away.
	lingerTime   = 2 * time.Second
	maxLingering = 256
)

// longAgo is a deadline that wakes whoever waits.
var longAgo = time.Unix(1, 0)

// dispose takes over a failed handshake. If an early end could harm the peer, the
// socket is held: closing the backend waits for it.
func (b *Handshaker) dispose(h *handshake) {
	switch {
	case h.GaveUpUnanswered():
		b.closeOnceAccepted(h, acceptTime-time.Since(h.connected))
	case h.State() == mpa.Closed && !h.PeerAwaitsNop():
		b.lingerClose(h)
	case !b.registry.Hold(h.withdraw):
		h.flush()
		h.socket.Close()
	}
}

// closeOnceAccepted holds h's socket until the peer sends a byte or closes, for at
// most limit. The rest of a reply stays unread, and makes the close a reset.
func (b *Handshaker) closeOnceAccepted(h *handshake, limit time.Duration) {
	socket := h.socket
	if limit <= 0 || !b.registry.Hold(func() { awaitByte(socket.blocking(), time.Now().Add(limit)) }) {
		h.closeNow()
	}
}

// awaitByte closes conn once it has input, or at the deadline.
func awaitByte(conn blockingConn, deadline time.Time) {
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	_, _ = conn.Read(make([]byte, 1))
}

// withdraw does what the peer is still owed, and closes the socket. It takes at
// most withdrawTime, and then the engine's hold or lingerTime.
func (h *handshake) withdraw() {
	ctx, cancel := context.WithTimeout(context.Background(), withdrawTime)
	defer cancel()
	if h.drive(ctx); h.State() == mpa.Abandoned {
		link := h.link()
		link.Close()
		return
	}
	if len(h.Output()) == 0 {
		h.closeNow()
		return
	}
	conn := h.socket.blocking()
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(lingerTime))
	awaitClose(conn, h.Output(), !h.PeerAwaitsNop())
}

// closeNow closes with a FIN. Unread input would turn that into a reset.
func (h *handshake) closeNow() {
	h.socket.discardInput()
	h.socket.Close()
}

// A lingeringSocket waits for the peer's close.
type lingeringSocket struct {
	backend.Task
	conn blockingConn
}

// Abort implements [backend.Aborter].
func (l *lingeringSocket) Abort(error) { _ = l.conn.SetDeadline(longAgo) }

// lingerClose sends h's reject or Terminate, if it has one, and closes the
// socket. Input that met a closed socket would draw a reset, which can overtake
// that message, so the socket lingers until the peer has closed too (RFC 5040,
// section 6.2.1). Closing the backend cuts the wait short.
func (b *Handshaker) lingerClose(h *handshake) {
	if len(h.Output()) == 0 {
		h.closeNow()
		return
	}
	h.flush()
	h.socket.discardInput()
	l, rest := &lingeringSocket{conn: h.socket.blocking()}, h.Output()
	l.Owner = l
	release := func() {
		l.conn.Close()
		b.lingering.Add(-1)
		b.registry.Remove(&l.Task)
	}
	_ = l.conn.SetDeadline(time.Now().Add(lingerTime))
	if b.lingering.Add(1) > maxLingering || !b.registry.Add(&l.Task) {
		if !b.registry.Hold(release) { // closing a stream waits for its writes
			release()
		}
		return
	}
	go func() {
		defer release()
		awaitClose(l.conn, rest, true)
	}()
}

// awaitClose writes out, with a FIN behind it if fin is set, and discards input
// until the peer's close or the conn's deadline.
func awaitClose(conn blockingConn, out []byte, fin bool) {
	if len(out) > 0 {
		_, _ = conn.Write(out)
	}
	if fin {
		_ = conn.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, struct{ io.Reader }{conn})
}
