package local

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/resolver"
)

// Initiate implements [backend.Backend].
func (b *Backend) Initiate(ctx context.Context, s backend.Socket, offer backend.Offer) (backend.Link, error) {
	if err := offer.Check(offer.Enhanced()); err != nil {
		s.Close()
		return backend.Link{}, err
	}
	c := new(initiation)
	ctx = b.registry.Begin(ctx, &c.Call, 0)
	defer c.End()
	h := &c.handshake
	if err := b.convert(ctx, &c.Task, h, s, offer.DeadPeerTimeout); err != nil {
		return backend.Link{}, err
	}
	h.initiate(ctx, &offer, func() error { return nil })
	return b.finish(h)
}

// Respond implements [backend.Backend].
func (b *Backend) Respond(ctx context.Context, s backend.Socket) (backend.Request, error) {
	c := new(backend.Call)
	ctx = b.registry.Begin(ctx, c, 0)
	defer c.End()
	r := &request{backend: b}
	h := &r.handshake
	if err := b.convert(ctx, &c.Task, h, s, 0); err != nil {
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

// convert makes a caller's connected socket ready for a handshake.
func (b *Backend) convert(ctx context.Context, t *backend.Task, h *handshake, s backend.Socket, deadPeer time.Duration) error {
	d, err := adopt(s)
	if err != nil {
		return err
	}
	peer, err := d.peer()
	if err == nil {
		h.info.Remote = b.addrOf(peer)
		h.info.Local, err = b.localAddr(d)
	}
	if err = cmp.Or(err, backend.CauseOf(ctx), d.tune(deadPeer)); err != nil {
		d.close()
		return mpa.Interrupted(err, cmerr.PhaseTCP, "cannot turn the TCP connection to RDMA")
	}
	b.confirm(t, &h.info, d.query(h.info.Local.Addr().Is4()))
	h.own(d)
	return nil
}

// query reads back what steers the packets of a socket that others have set up.
func (d descriptor) query(ipv4 bool) resolver.Query {
	level, option := unix.IPPROTO_IPV6, unix.IPV6_TCLASS
	if ipv4 {
		level, option = unix.IPPROTO_IP, unix.IP_TOS
	}
	tos, _ := unix.GetsockoptInt(d.fd, level, option)
	mark, _ := unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_MARK)
	device, _ := unix.GetsockoptString(d.fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
	var stat unix.Stat_t
	owned := unix.Fstat(d.fd, &stat) == nil
	return resolver.Query{Device: device, Mark: uint32(mark), TOS: uint8(tos), UID: stat.Uid, HasUID: owned}
}
