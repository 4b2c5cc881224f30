package backend

import (
	"io"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/wire"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/transport"
)

// A Link is an established connection that has no engine yet. Its hand-over and
// info are plain data, which can go to another process with the socket.
type Link struct {
	Socket   Socket // has its options set, the dead-peer limit included; its Write never waits
	Handover transport.Handover
	Info     Info
	Tracker  Tracker // nil if the backend takes no further interest

	// Isolate is set if Socket came from the backend's caller. In a daemon that is
	// a client, which can make any call on it block, and so stall the poller that
	// all queue pairs share. Isolate turns Socket into a plain stream, which a queue
	// pair serves with goroutines of its own.
	Isolate func() io.ReadWriteCloser

	// Stream is set if Socket has no descriptor to give. A queue pair gets it in
	// Socket's place, and the link cannot go to another process.
	Stream io.ReadWriteCloser
}

// conn returns what a queue pair is to run on.
func (l *Link) conn() io.ReadWriteCloser {
	if l.Stream != nil {
		return l.Stream
	}
	return l.Socket
}

// SentNop reports whether this side is an initiator that has sent a nop, which
// is when the hand-over must have HoldClose.
func (l *Link) SentNop() bool { return !l.Handover.Passive && l.Info.Nop&mpa.NopAll != 0 }

// A Tracker lets a backend follow a link that it has handed out.
type Tracker interface {
	// Started names the queue pair that has got the link. The backend may inspect
	// it, and may begin its orderly close.
	Started(qp *transport.QP)
	// Ended is called by the link's owner when the connection is over. cause is
	// io.EOF for the peer's orderly close, a cmerr.Closed error for the owner's,
	// and otherwise the failure. It does not block or use the queue pair, whose lock
	// may be held. Only the first call counts.
	Ended(cause error)
}

// Info tells how a connection was made. What was agreed about CRCs, markers
// and depths is in [Link.Handover].
type Info struct {
	Local, Remote netip.AddrPort
	Path          resolver.Path
	Device        int           // the index of the port that the socket is bound to, or 0
	Peer          wire.MPAFrame // the peer's request or reply
	Nop           mpa.Nop       // the one kind that was used, or NopNone
	FellBack      bool          // the peer closed on revision 2 and took revision 1
	SYNRetries    int           // SYNs that had to be sent again
	Steps         Steps
}

// Steps converts to cm.Steps, which documents it. Package cm fills in Name, and
// a backend that forwards calls fills in Daemon with the time that this added.
type Steps struct {
	Name, Route, Neighbor, Bind, TCP, Handshake, Nop, Daemon time.Duration
}

// RequestInfo describes a connection request.
type RequestInfo struct {
	Local, Remote netip.AddrPort
	Peer          wire.MPAFrame
}

// Answered returns the error for a second answer to the request from remote.
func Answered(remote netip.AddrPort) error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, "the request from %v has already been answered", mpa.Remote(remote))
}

// ManagerClosed returns the error for a call that met a closed backend.
func ManagerClosed(phase cmerr.Phase) error {
	return cmerr.New(cmerr.Closed, phase, "the connection manager is closed")
}

// ListenerClosed returns the error of Next once the listener on addr is closed.
func ListenerClosed(addr netip.AddrPort) error {
	return cmerr.New(cmerr.Closed, cmerr.PhaseHandshake, "the listener on %v is closed", addr)
}
