package backend

import (
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/wire"
	"github.com/warpcm/warpcm/transport"
)

// MaxHolds is how many sockets a registry holds open at once for set-ups that
// have failed. Each costs a descriptor and some 20 KiB, or 100 KiB if its link
// has to be isolated.
const MaxHolds = 1024

// Hold runs f, which closes a socket within a few seconds, in a goroutine that
// [Registry.Wait] waits for. At the bound it reports false instead. A registry
// that is shut needs no bound: it makes no new sockets.
func (r *Registry) Hold(f func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds >= MaxHolds && !r.shut {
		return false
	}
	r.holds++
	go func() {
		f()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.holds--
		r.removed.Broadcast()
	}()
	return true
}

// Abandon ends a link that will get no engine, without harm to the peer and
// without waiting. cause is for the link's tracker, if it has one.
func (r *Registry) Abandon(link *Link, cause error) {
	if link.Tracker != nil {
		link.Tracker.Ended(cause)
	}
	held := *link
	if !held.Handover.HoldClose {
		held.Close()
	} else if !r.Hold(held.Close) {
		held.Socket.Close()
	}
}

// Close is [Registry.Abandon] for a caller that can wait, as one inside
// [Registry.Hold] can. It waits only if the link has HoldClose.
func (l *Link) Close() {
	h := &l.Handover
	if h.HoldClose {
		l.holdAndReset()
		return
	}
	// A responder without a nop may not send yet (RFC 5044, section 7.1.2). The
	// Terminate is lost if the socket has no room.
	if h.Passive && l.Info.Nop != mpa.NopNone {
		_, _ = l.Socket.Write(mpa.LocalTerminate(wire.Stream{CRC: h.CRC, Markers: h.MarkersOut, Offset: h.Sent.Offset}))
	}
	l.Socket.Close()
}

// holdAndReset leaves the link to the engine, which knows how to wait for a sign that
// the responder is established.
func (l *Link) holdAndReset() {
	stream := l.conn()
	if l.Isolate != nil {
		stream = l.Isolate()
	}
	transport.Abandon(stream, l.Handover)
}
