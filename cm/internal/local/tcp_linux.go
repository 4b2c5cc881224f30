package local

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/poll"
)

// connect makes the TCP connection to h.info.Remote. It gives d to h, or closes it.
func (b *Backend) connect(ctx context.Context, h *handshake, d descriptor, ipv4 bool) error {
	d.delayACKs()
	err := d.connect(addressFor(h.info.Remote, ipv4, h.info.Path.PortIndex))
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		d.close()
		return err
	}
	h.own(d)
	if h.info.Local, err = b.localAddr(d); err == nil {
		err = h.awaitTCP(ctx)
	}
	if err == nil && h.info.Local == h.info.Remote {
		err = unix.ECONNREFUSED // the kernel picked the very port that nobody listens on
	}
	switch {
	case err == nil:
	case ctx.Err() != nil && d.stopConnecting():
		b.closeOnceAccepted(h, acceptTime)
	default:
		h.socket.Close()
	}
	return err
}

// stopConnecting reports whether the connection has been made. If not, it never
// will be: a filter drops the peer's SYN-ACK, which could otherwise arrive
// between this look and the close.
func (d descriptor) stopConnecting() (connected bool) {
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	_ = unix.SetsockoptSockFprog(d.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	var info unix.TCPInfo
	if d.tcpInfo(&info) != nil || info.State != unix.BPF_TCP_ESTABLISHED {
		return false
	}
	_ = d.set(unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
	return true
}

// A synSent is the wait for the answer to a socket's SYN.
type synSent descriptor

func (s synSent) Step() poll.Readiness {
	var info unix.TCPInfo
	if descriptor(s).tcpInfo(&info) == nil && info.State == unix.BPF_TCP_SYN_SENT {
		return poll.Writable
	}
	return 0
}

// awaitTCP waits until the SYN has been answered. Within one host it already
// has been, and nothing is set up for a wait.
func (h *handshake) awaitTCP(ctx context.Context) error {
	var (
		d    = h.descriptor
		info unix.TCPInfo
		cut  error
	)
	err := d.tcpInfo(&info)
	if err == nil && info.State == unix.BPF_TCP_SYN_SENT {
		cut = cmp.Or(h.socket.Drive(ctx, poll.Writable, synSent(d)), backend.CauseOf(ctx))
		err = d.tcpInfo(&info)
	}
	if err != nil {
		return err
	}
	h.info.SYNRetries += int(info.Total_retrans)
	if cut != nil || info.State != unix.BPF_TCP_CLOSE {
		return cut
	}
	code, err := unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if errno := unix.Errno(code); err == nil && errno != 0 && errno != unix.ECONNRESET && errno != unix.EPIPE {
		return errno
	}
	return err // a reset came after the connection was made, so the handshake reports it
}

func connectError(err error, info *backend.Info) error {
	remote, path := info.Remote, &info.Path
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case errno == unix.ECONNREFUSED:
		return cmerr.Wrap(err, cmerr.PhaseTCP, "nothing listens on %v", remote)
	case path.Origin == "" && (errno == unix.EHOSTUNREACH || cmerr.CodeOf(err) == cmerr.Timeout):
		// The asking was left to the kernel, so the neighbour's time went into TCP's.
		info.Steps.Neighbor, info.Steps.TCP = info.Steps.Neighbor+info.Steps.TCP, 0
		e := cmerr.New(cmerr.CodeOf(err), cmerr.PhaseNeighbor, "cannot reach %v: the next hop %v does not answer ARP or NDP on %s", remote, path.NextHop, path.Port)
		e.Errno = errno
		return e
	case errno == unix.EADDRNOTAVAIL:
		return cmerr.New(cmerr.InUse, cmerr.PhaseBind, "cannot connect to %v: the source port, or every free one, already has a connection to it: %w", remote, err)
	case errno == unix.EINVAL: // as for a blackhole route
		return cmerr.New(cmerr.NoRoute, cmerr.PhaseTCP, "cannot connect to %v: the kernel no longer has a route to it from %v: %w", remote, path.Source, err)
	case cmerr.CodeOf(err) == cmerr.Timeout:
		return cmerr.New(cmerr.Timeout, cmerr.PhaseTCP, "%v did not answer the TCP connection in time (%d SYNs left by %s): it is down, or a firewall drops them", remote, info.SYNRetries+1, path.Port)
	default:
		return mpa.Interrupted(err, cmerr.PhaseTCP, "cannot connect to %v", remote)
	}
}
