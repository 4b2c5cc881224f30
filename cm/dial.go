package cm

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
)

// Dial connects to address, which is "host:port", "[v6]:port" or
// "[fe80::1%eth0]:port". When it returns, this side may send. So may the peer,
// if there was a nop ([Info.Nop]). Without one, as in MPA revision 1, the peer's
// messages wait until this side has sent its first.
//
// ctx bounds only the set-up; without a deadline, the bound is 30 seconds. A
// name's addresses are tried in turn until one takes the TCP connection. If the
// peer closes on an MPA revision 2 request, Dial tries once more with revision
// 1. A refusal is a cmerr.Rejected error that holds the peer's private data.
//
// A Dial whose ctx ends returns at once. The manager may keep its TCP connection
// for up to 4 more seconds, because a Linux responder does not survive an earlier
// end. A peer that accepts in that time sees the connection established and then
// reset.
func (m *Manager) Dial(ctx context.Context, address string, p Params) (*Conn, error) {
	return m.dial(ctx, address, &p, nil)
}

// dial connects from the binding, if there is one.
func (m *Manager) dial(ctx context.Context, address string, p *Params, from *Binding) (*Conn, error) {
	ctx, call := m.begin(ctx)
	defer call.End()
	if err := p.checkActive(); err != nil {
		return nil, err
	}
	spec := backend.ConnectSpec{
		SocketOptions: backend.SocketOptions{Device: p.Device, TOS: p.TOS, Mark: p.Mark},
		Offer:         p.activeOffer(),
	}
	var err error
	if from != nil {
		spec.Local = from.addr
	} else if spec.Local, err = parseSource(p.LocalAddr); err != nil {
		return nil, err
	}
	remotes, nameTime, err := lookupRemote(ctx, address, spec.Local.Addr())
	if err != nil {
		return nil, call.TraceFailure(&backend.Info{}, false, address, m.explain(err))
	}
	if from != nil {
		if spec.Bound, err = from.lend(&spec.SocketOptions); err != nil {
			return nil, err
		}
		remotes = remotes[:1] // a socket connects once
	}

	var failure error
	for i, remote := range remotes {
		spec.Remote, spec.TCPTimeout = remote, shareOfTime(ctx, len(remotes)-i)
		link, err := m.backend.Connect(ctx, spec)
		if err = m.explain(err); from != nil {
			from.takeBack(err)
		}
		link.Info.Remote, link.Info.Steps.Name = cmp.Or(link.Info.Remote, remote), nameTime
		if p.Trace != nil {
			closed := call.Yield(link, func() { p.Trace(infoOf(&link), err) })
			err = cmp.Or(err, closed)
		}
		if err == nil {
			return m.establish(call, &link, p)
		}
		if !worthAnotherAddress(call.TraceFailure(&link.Info, false, address, err)) {
			return nil, err
		}
		// An address that this host has no route to tells the least.
		if failure == nil || cmerr.CodeOf(failure) == cmerr.NoRoute {
			failure = err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil, failure
}

// shareOfTime returns how long the first of so many addresses may take to
// answer, so that a silent one cannot use all the time. The last has no limit
// of its own.
func shareOfTime(ctx context.Context, addresses int) time.Duration {
	const least = 1500 * time.Millisecond // enough to send a lost SYN again
	if addresses == 1 {
		return 0
	}
	deadline, _ := ctx.Deadline()
	return max(time.Until(deadline)/time.Duration(addresses), least)
}

// worthAnotherAddress reports whether err came before any peer was reached.
func worthAnotherAddress(err error) bool {
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok {
		return false
	}
	switch e.Phase {
	case cmerr.PhaseRoute, cmerr.PhaseNeighbor, cmerr.PhaseBind, cmerr.PhaseTCP:
		return e.Code != cmerr.Canceled && e.Code != cmerr.Closed
	default:
		return false
	}
}

// lookupRemote returns the addresses to try, of source's family if source is
// a specific address, and the time spent looking up a name.
func lookupRemote(ctx context.Context, address string, source netip.Addr) ([]netip.AddrPort, time.Duration, error) {
	host, port, err := splitAddress(ctx, address)
	if err != nil {
		return nil, 0, err
	}
	if port == 0 {
		return nil, 0, badAddress(address, "port 0 cannot be connected to")
	}
	if host == "" {
		return nil, 0, badAddress(address, "it names no host (this one is 127.0.0.1 or [::1])")
	}
	ips, elapsed, err := lookupHost(ctx, host)
	if err != nil {
		return nil, 0, err
	}
	if ips[0].IsUnspecified() {
		return nil, 0, badAddress(address, "a wildcard names no host (this one is 127.0.0.1 or [::1])")
	}
	anyFamily := !source.IsValid() || source == netip.IPv6Unspecified()
	remotes := make([]netip.AddrPort, 0, len(ips))
	for _, ip := range ips {
		if anyFamily || ip.Is4() == source.Is4() {
			remotes = append(remotes, netip.AddrPortFrom(ip, port))
		}
	}
	if len(remotes) == 0 {
		return nil, 0, badAddress(address, "it is not of the same IP version as the source "+source.String())
	}
	return remotes, elapsed, nil
}
