package cm

import (
	"context"
	"net/netip"

	"github.com/warpcm/warpcm/cm/internal/backend"
)

// A Request is a peer's wish to connect. It takes one answer. An answer with
// invalid arguments does not count; after any other, further ones fail with
// cmerr.Invalid. A request that is left for [ListenConfig.AnswerTimeout] is
// rejected, and a later answer fails with cmerr.Timeout.
type Request struct {
	manager *Manager
	backend backend.Request
}

// LocalAddr returns the address that the peer connected to.
func (r *Request) LocalAddr() netip.AddrPort { return r.backend.Info().Local }

// RemoteAddr returns the peer's TCP address.
func (r *Request) RemoteAddr() netip.AddrPort { return r.backend.Info().Remote }

// PrivateData returns what the peer sent with its request.
func (r *Request) PrivateData() []byte { return r.backend.Info().Peer.PrivateData }

// Peer returns the whole request, with the peer's own IRD and ORD.
func (r *Request) Peer() Peer { return peerOf(r.backend.Info().Peer) }

// Accept answers the request and waits for the peer's nop, if there is to be
// one. That takes a round trip, so a busy server calls it in a goroutine of its
// own. It waits until ctx's deadline, or 30 seconds if there is none, but never
// longer than its listener's [ListenConfig.HandshakeTimeout].
//
// When it returns, this side may send. Without a nop, what it sends waits in
// the queue for the peer's first message; see [Params.SendFirst].
func (r *Request) Accept(ctx context.Context, p Params) (*Conn, error) {
	ctx, call := r.manager.begin(ctx)
	defer call.End()
	offer := p.passiveOffer()
	if err := p.check(&offer, r.Peer().Enhanced); err != nil {
		return nil, err
	}
	link, err := r.backend.Accept(ctx, offer)
	if err != nil {
		link.Info.Local, link.Info.Remote = r.LocalAddr(), r.RemoteAddr()
		return nil, call.TraceFailure(&link.Info, true, "", r.manager.explain(err))
	}
	return r.manager.establish(call, &link, &p)
}

// Reject refuses the request. The peer gets privateData, which may be empty
// and has the limit of [Params.PrivateData]. Reject does not wait for the peer.
func (r *Request) Reject(privateData []byte) error {
	return r.RejectWith(Params{PrivateData: privateData})
}

// RejectWith is Reject with p's PrivateData, LongPrivateData, IRD and ORD. A
// server that needs more ORD than the peer's IRD allows states it here (RFC
// 6581, section 9.1).
func (r *Request) RejectWith(p Params) error {
	err := r.backend.Reject(backend.Offer{PrivateData: p.PrivateData, LongPrivateData: p.LongPrivateData, IRD: p.IRD, ORD: p.ORD})
	if err == nil {
		backend.TraceRejection(r.backend.Info())
	}
	return err
}
