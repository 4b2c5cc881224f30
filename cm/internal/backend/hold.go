package backend

import (
	"context"

	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/wire"
	"github.com/warpcm/warpcm/transport"
)

// MaxHolds is how many sockets a registry holds open at once for set-ups that
// have failed. Each costs a descriptor, a goroutine and at most a queue pair,
// which makes some 20 MiB in all.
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
	switch h := &l.Handover; {
	case h.HoldClose:
		// The engine knows how to wait for a sign that the responder is established.
		if qp, err := transport.NewPD().NewQP(transport.QPConfig{}); err == nil && qp.Start(l.Socket, *h) == nil {
			qp.Abort(nil)
			_ = qp.WaitClosed(context.Background()) // the engine bounds it
			return
		}
	case h.Passive && l.Info.Nop != mpa.NopNone:
		// It is lost if the socket has no room. A responder without a nop may not
		// send at all yet (RFC 5044, section 7.1.2).
		_, _ = l.Socket.Write(mpa.LocalTerminate(wire.Stream{CRC: h.CRC, Markers: h.MarkersOut, Offset: h.Sent.Offset}))
	}
	l.Socket.Close()
}
