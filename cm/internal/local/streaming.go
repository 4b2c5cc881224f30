package local

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
)

// A Handshaker runs handshakes on connections that exist already. It needs no
// resolver, so a daemon's client has one too, for what cannot go to the daemon.
type Handshaker struct {
	registry  *backend.Registry
	lingering atomic.Int32 // sockets in lingerClose
}

// NewHandshaker returns a handshaker whose work ends when r is shut.
func NewHandshaker(r *backend.Registry) *Handshaker { return &Handshaker{registry: r} }

// A converter gives h a caller's connection with its addresses, or closes that.
type converter func(t *backend.Task, h *handshake) error

// Initiate implements [backend.Backend].
func (b *Backend) Initiate(ctx context.Context, s backend.Socket, offer backend.Offer) (backend.Link, error) {
	if err := offer.Check(offer.Enhanced()); err != nil {
		s.Close()
		return backend.Link{}, err
	}
	return b.initiate(ctx, b.fromSocket(s), &offer)
}

// Respond implements [backend.Backend].
func (b *Backend) Respond(ctx context.Context, s backend.Socket) (backend.Request, error) {
	return b.respond(ctx, b.fromSocket(s))
}

// InitiateStream is [Backend.Initiate] on any connection. The offer has passed its Check.
func (b *Handshaker) InitiateStream(ctx context.Context, c net.Conn, offer backend.Offer) (backend.Link, error) {
	return b.initiate(ctx, b.fromStream(c), &offer)
}

// RespondStream is [Backend.Respond] on any connection.
func (b *Handshaker) RespondStream(ctx context.Context, c net.Conn) (backend.Request, error) {
	return b.respond(ctx, b.fromStream(c))
}

func (b *Backend) fromSocket(s backend.Socket) converter {
	return func(t *backend.Task, h *handshake) error {
		c, err := b.takeOver(s, &h.info)
		if err != nil {
			return err
		}
		if h.socket = c; b.inNamespace(c) {
			b.confirm(t, &h.info, c.query(h.info.Local.Addr().Is4()))
		}
		return nil
	}
}

// fromStream finds no path: the addresses may mean nothing to this host's routes.
func (b *Handshaker) fromStream(c net.Conn) converter {
	return func(_ *backend.Task, h *handshake) error {
		h.info.Local, h.info.Remote = addrPortOf(c.LocalAddr()), addrPortOf(c.RemoteAddr())
		h.socket = newStream(c, b.registry)
		return nil
	}
}

// addrPortOf returns the zero AddrPort unless a is an IP address and a port.
func addrPortOf(a net.Addr) netip.AddrPort {
	ap, _ := netip.ParseAddrPort(fmt.Sprint(a)) // a may be nil
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

func (b *Handshaker) initiate(ctx context.Context, from converter, offer *backend.Offer) (backend.Link, error) {
	c := new(initiation)
	ctx = b.registry.BeginPart(ctx, &c.Call, 0)
	defer c.End()
	h := &c.handshake
	if err := h.convert(ctx, &c.Task, from, offer.DeadPeerTimeout); err != nil {
		return backend.Link{}, err
	}
	h.initiate(ctx, offer, func() {})
	return b.finish(h)
}

func (b *Handshaker) respond(ctx context.Context, from converter) (backend.Request, error) {
	c := new(backend.Call)
	ctx = b.registry.BeginPart(ctx, c, 0)
	defer c.End()
	r := &request{backend: b}
	h := &r.handshake
	if err := h.convert(ctx, &c.Task, from, 0); err != nil {
		return nil, err
	}
	start := time.Now()
	h.Respond(h.info.Remote, 0)
	if h.drive(ctx); h.State() != mpa.AwaitAnswer {
		_, err := b.finish(h)
		return nil, err
	}
	h.info.Steps.Handshake = time.Since(start)
	r.open(backend.DefaultAnswerTimeout)
	return r, nil
}

// convert makes a caller's connection ready for a handshake, or closes it.
func (h *handshake) convert(ctx context.Context, t *backend.Task, from converter, deadPeer time.Duration) error {
	err := from(t, h)
	if err == nil {
		if err = backend.CauseOf(ctx); err == nil {
			h.socket.limitSilence(deadPeer)
			return nil
		}
		h.socket.Close()
	}
	return mpa.Interrupted(err, cmerr.PhaseTCP, "cannot turn the connection to RDMA")
}
