//go:build !portable

package local

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

// A dialer is a socket that is ready to connect.
type dialer struct {
	descriptor
	ipv4 bool // its family
	q    resolver.Query
}

// newDialer returns a socket that has q's source and options.
func (b *Backend) newDialer(spec *backend.ConnectSpec, path *resolver.Path, q resolver.Query) (d dialer, err error) {
	d.q = q
	if spec.Bound != nil {
		_ = control(spec.Bound, func(bound descriptor) { // adoptBound reports a failure
			family, _ := unix.GetsockoptInt(bound.fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
			d.ipv4 = family == unix.AF_INET
		})
		if d.ipv4 && !path.Destination.Is4() {
			spec.Bound.Close()
			return d, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "an IPv4 socket cannot connect to %v", spec.Remote)
		}
		d.descriptor, err = b.adoptBound(spec.Bound, q)
		return d, err
	}
	d.ipv4 = path.Destination.Is4()
	if d.descriptor, err = b.newDescriptor(d.ipv4); err != nil {
		return d, cmerr.Wrap(err, cmerr.PhaseBind, "cannot make a socket for %v", spec.Remote)
	}
	source := sourceFor(path, q)
	if d.ipv4 && path.Predicted && !source.IsValid() && b.hasSeveralNextHops(path.Destination, q) {
		source = netip.AddrPortFrom(netip.IPv4Unspecified(), 0) // to get the port now; see below
	}
	if err = b.resolver.Control(poll.Descriptor(d.fd), q); err == nil && source.IsValid() {
		if source.Port() == 0 && !path.Predicted {
			// Let connect pick the port, so that it need only be unique per peer.
			// Not if the port may decide the route: Linux would route by another one.
			_ = d.set(unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
		} else {
			_ = d.reuseAddr(true)
		}
		err = d.bind(addressFor(source, d.ipv4, b.portIndex(source.Addr().Zone(), path)))
	}
	if err != nil {
		d.close()
		return d, sourceError(err, source, spec.Remote)
	}
	return d, nil
}

// hasSeveralNextHops reports whether the path would be in doubt even with a known source port.
func (b *Backend) hasSeveralNextHops(dst netip.Addr, q resolver.Query) bool {
	q.SourcePort = math.MaxUint16 // which no rule can select
	path, _ := b.resolver.Route(dst, q)
	return path.Predicted
}

// connect makes the TCP connection to h.info.Remote. It gives d to h, or closes it.
func (b *Backend) connect(ctx context.Context, h *handshake, d dialer) error {
	d.delayACKs()
	err := d.connect(addressFor(h.info.Remote, d.ipv4, b.portIndex(h.info.Remote.Addr().Zone(), &h.info.Path)))
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		d.close()
		return err
	}
	c := b.newConn(d.descriptor)
	h.socket = c
	if h.info.Local, err = b.localAddr(d.descriptor); err == nil {
		d.sendAtOnce()
		err = b.awaitTCP(ctx, c, &h.info, d.q)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil && d.stopConnecting():
		b.closeOnceAccepted(h, acceptTime)
	default:
		c.Close()
	}
	return err
}

// stopConnecting reports whether the connection has been made. If not, it never
// will be. A SYN-ACK could arrive between this look and the close, so the socket first
// demands a TTL that Linux's packets do not have. Unlike a filter, that needs no privilege.
func (d descriptor) stopConnecting() (connected bool) {
	demandTTL := func(ttl int) {
		_ = d.set(unix.IPPROTO_IP, unix.IP_MINTTL, ttl)
		_ = d.set(unix.IPPROTO_IPV6, unix.IPV6_MINHOPCOUNT, ttl)
	}
	demandTTL(math.MaxUint8)
	if state, _ := d.state(); state != unix.BPF_TCP_ESTABLISHED {
		return false
	}
	demandTTL(0)
	return true
}

// A synSent is the wait for the answer to a socket's SYN.
type synSent descriptor

func (s synSent) Step() poll.Readiness {
	if state, _ := descriptor(s).state(); state == unix.BPF_TCP_SYN_SENT {
		return poll.Writable
	}
	return 0
}

// state returns the TCP state of a socket that has begun to connect, and how many
// segments it has sent again. Without TCP_INFO it tells only three states apart.
func (d descriptor) state() (state uint8, retransmitted int) {
	var info unix.TCPInfo
	if d.tcpInfo(&info) == nil && info.State != 0 {
		return info.State, int(info.Total_retrans)
	}
	fds := []unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLOUT}}
	switch _, _ = unix.Poll(fds, 0); fds[0].Revents {
	case 0:
		return unix.BPF_TCP_SYN_SENT, 0
	case unix.POLLOUT:
		return unix.BPF_TCP_ESTABLISHED, 0
	default:
		return unix.BPF_TCP_CLOSE, 0
	}
}

// awaitTCP waits until the SYN has been answered. Within one host it already
// has been, and nothing is set up for a wait.
func (b *Backend) awaitTCP(ctx context.Context, c *tcpConn, info *backend.Info, q resolver.Query) (cut error) {
	state, retries := c.state()
	for state == unix.BPF_TCP_SYN_SENT && cut == nil {
		round, cancel := context.WithTimeout(ctx, time.Second)
		cut = cmp.Or(c.Drive(round, poll.Writable, synSent(c.descriptor)), backend.CauseOf(ctx))
		cancel()
		if state, retries = c.state(); state == unix.BPF_TCP_SYN_SENT && cut == nil {
			cut = b.checkSource(info, q)
		}
	}
	info.SYNRetries += retries
	if cut != nil || state != unix.BPF_TCP_CLOSE {
		return cut
	}
	code, err := unix.GetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if errno := unix.Errno(code); err == nil && errno != 0 && errno != unix.ECONNRESET && errno != unix.EPIPE {
		return errno
	}
	return err // a reset came after the connection was made, so the handshake reports it
}

// checkSource fails if the source that the kernel picked has been replaced by another.
// TCP would go on sending its SYN from the old one, and a new attempt need not.
func (b *Backend) checkSource(info *backend.Info, q resolver.Query) error {
	source, remote := info.Local.Addr(), info.Remote.Addr()
	if path, err := b.resolver.Route(remote, q); err != nil || path.Source == source {
		return nil
	}
	q.Source = source
	if _, err := b.resolver.Route(remote, q); !errors.Is(err, cmerr.Invalid) {
		return nil
	}
	return sourceError(unix.EADDRNOTAVAIL, info.Local, info.Remote)
}
